#include "service/jobs.h"

#include "base/checked.h"
#include "base/thread.h"
#include "formats/reserve.h"
#include "service/log.h"
#include "service/membership.h"
#include "service/service.h"

#include <stdlib.h>

void clear_job(job *self) {
    json_decref(self->settings);
    json_decref(self->config);
    json_decref(self->source);
    free(self->owned);
    free(self->piece);
    rota_pages_unmap(&self->made);
    buffer_free(&self->reply);
}

static void begin(job *self);

static void log_outcome(const job *self) {
    bool has_failed = self->outcome.status != ROTA_OK;
    char event[32], cause[sizeof self->outcome.message];
    copy_without_session_id(cause, sizeof cause, has_failed ? self->outcome.message : "");
    snprintf(event, sizeof event, "%s%s", self->event, has_failed ? "-failed" : "");
    log_event(event, self->model->name,
              !has_failed && self->kept_state ? "the state was carried over" : cause);
}

static void finish(inbox_item *done) {
    job *self = ROTA_CONTAINER(done, job, done);
    model *of = self->model;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    if (self->event)
        log_outcome(self);
    of->service->client_jobs -= self->is_clients;
    if (self->on_end)
        self->on_end(self);
    STAILQ_REMOVE_HEAD(&of->jobs, link);
    clear_job(self);
    free(self);
    if (STAILQ_EMPTY(&of->jobs))
        free_model_if_unused(of);
    else
        begin(STAILQ_FIRST(&of->jobs));
}

static void *work(void *argument) {
    job *self = argument;
    self->outcome.status = act_beside_fleet(self, &self->outcome);
    inbox_post(&self->model->service->loop, &self->done, finish);
    return NULL;
}

static void begin(job *self) {
    rota_error error;
    if (!(self->has_thread =
              rota_thread_start(&self->thread, "rota-control", work, self, &error) == ROTA_OK)) {
        self->outcome = error;
        inbox_post(&self->model->service->loop, &self->done, finish);
    }
}

static rota_status find_room(service *in, const char *name, job *wanted, rota_error *error) {
    if (wanted->is_clients && in->client_jobs >= MAX_JOBS)
        return rota_fail(error, ROTA_FULL, "%d control actions are waiting already", MAX_JOBS);
    if (in->model_count >= MAX_PROGRAMS && !find_model(in, name))
        return rota_fail(error, ROTA_LIMIT, "the server has %d programs, which is the limit",
                         MAX_PROGRAMS);
    return (wanted->model = make_model(in, name)) ? ROTA_OK : rota_fail_memory(error);
}

rota_status queue_job(service *in, const char *name, job wanted, rota_error *error) {
    rota_status status = find_room(in, name, &wanted, error);
    if (status != ROTA_OK) {
        clear_job(&wanted);
        return status;
    }
    job *self = sure_malloc(sizeof *self);
    *self = wanted;
    in->client_jobs += self->is_clients;
    STAILQ_INSERT_TAIL(&self->model->jobs, self, link);
    if (self == STAILQ_FIRST(&self->model->jobs))
        begin(self);
    return ROTA_OK;
}
