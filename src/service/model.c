#include "service/model.h"

#include "service/request.h"
#include "service/service.h"
#include "store/models.h"

#include <stdlib.h>
#include <string.h>

uint64_t version_in(json_t *record) {
    return (uint64_t)json_integer_value(json_object_get(record, "version"));
}

bool has_status(json_t *record, const char *status) {
    return strcmp(record_text(record, "status"), status) == 0;
}

bool is_loaded(const model *self) {
    return self->record ? !has_status(self->record, "unloaded") : self->fault.status != ROTA_OK;
}

model *find_model(const service *in, const char *name) {
    model *each;
    TAILQ_FOREACH(each, &in->models, link) {
        if (strcmp(each->name, name) == 0)
            break;
    }
    return each;
}

model *make_model(service *in, const char *name) {
    model *self = find_model(in, name);
    if (self || !(self = calloc(1, sizeof *self)))
        return self;
    self->service = in;
    snprintf(self->name, sizeof self->name, "%s", name);
    TAILQ_INIT(&self->held);
    STAILQ_INIT(&self->jobs);
    pthread_mutex_init(&self->lock, NULL);
    TAILQ_INSERT_TAIL(&in->models, self, link);
    in->model_count++;
    return self;
}

static bool is_under(const char *name, const model *of) {
    size_t length = strlen(of->name);
    return strncmp(name, of->name, length) == 0 && (!name[length] || name[length] == '.');
}

model *find_server_of(const service *in, const char *name) {
    model *nearest = find_model(in, name), *each;
    if (nearest && nearest->record)
        return nearest;
    TAILQ_FOREACH(each, &in->models, link) {
        if (!is_under(name, each))
            continue;
        if (each->record && has_model(each->record, each->name, name))
            return each;
        if (!nearest || strlen(each->name) > strlen(nearest->name))
            nearest = each;
    }
    return nearest;
}

rota_status fail_no_model(const model *self, const char *name, rota_error *error) {
    char names[sizeof error->message] = "";
    for (size_t i = 0, used = 0; i < count_models(self->record) && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 model_at(self->record, self->name, i));
    return rota_fail(
        error, ROTA_NOT_FOUND, "no model is named \"%.150s\"%s: the program's models are %s", name,
        strcmp(name, self->name) == 0 ? ", since it has no entry \"main\"" : "", names);
}

void free_model(model *self) {
    end_log_period(&self->failures, self->name);
    free_counts(self);
    json_decref(self->record);
    free(self);
}

void free_model_if_unused(model *self) {
    if (self->record || self->fault.status != ROTA_OK || !STAILQ_EMPTY(&self->jobs))
        return;
    TAILQ_REMOVE(&self->service->models, self, link);
    self->service->model_count--;
    free_model(self);
}

static void add_deployment_status(const deployment *serving, model_status *status) {
    executor *running = serving->executor;
    rota_resident_get_status(serving->resident, &status->worker, NULL);
    if (running)
        status->executor = running->methods->get_status(running, &status->worker);
    status->state = rota_run_state_name(status->worker.state);
    status->reason = status->worker.reason;
    status->is_ready = status->worker.is_serving && !status->executor.refusal;
    if (status->executor.refusal && status->worker.state == ROTA_RUNNING)
        rota_error_set(&status->reason, ROTA_CLOSED, "%s", status->executor.refusal);
    if (status->executor.failure.status != ROTA_OK && status->worker.state == ROTA_RUNNING) {
        status->state = rota_run_state_name(ROTA_GIVEN_UP);
        status->reason = status->executor.failure;
    }
    journal_status disk = journal_get_status(serving->journal);
    status->is_storage_ok = disk.fault.status == ROTA_OK && disk.snapshot_fault.status == ROTA_OK;
    if (!status->is_storage_ok)
        status->reason = disk.fault.status ? disk.fault : disk.snapshot_fault;
    if (disk.fault.status != ROTA_OK && serving->is_durable && rota_keeps_state(serving->program))
        status->is_ready = false;
}

void get_model_status(const model *self, model_status *status) {
    *status = (model_status){is_loaded(self) ? "running" : "unloaded", .is_storage_ok = true,
                             .worker.size = sizeof status->worker};
    if (self->deployment)
        add_deployment_status(self->deployment, status);
    if (self->admission == REFUSES)
        status->is_ready = false;
    if (self->fault.status != ROTA_OK) {
        status->state = "failed";
        status->reason = self->fault;
        status->is_ready = false;
        status->is_storage_ok &= !has_storage_fault(self);
    }
    status->executor.steps += self->steps;
    status->executor.stepped_rows += self->stepped_rows;
    status->executor.expired_sessions += self->expired_sessions;
}

static void grant_targets(const model *of) {
    const char *names = record_text(json_object_get(of->record, "settings"), "controls");
    for (unsigned target = 1; of->deployment && target < ROTA_MAX_TARGETS; target++) {
        char name[MAX_PROGRAM_NAME + 1];
        size_t length = strcspn(names, ",");
        snprintf(name, sizeof name, "%.*s", (int)length, names);
        names += length + (names[length] == ',');
        const model *other = *name ? find_model(of->service, name) : NULL;
        rota_resident_grant(of->deployment->resident, target,
                            other && other->deployment ? other->deployment->resident : NULL, NULL);
    }
}

/* What a job hands to the loop. */
typedef struct model_change {
    model *model;
    json_t *record;
    deployment *deployment;
    rota_error error;
} model_change;

static void swap_in(void *argument) {
    const model_change *given = argument;
    model *self = given->model;
    json_incref(given->record);
    json_decref(self->record);
    self->record = given->record;
    self->deployment = given->deployment;
    self->fault = given->error;
    self->admission = ADMITS;
    const model *each;
    TAILQ_FOREACH(each, &self->service->models, link) {
        if (each == self || json_object_get(json_object_get(each->record, "settings"), "controls"))
            grant_targets(each);
    }
    admit_held_requests(self);
}

void install(model *self, json_t *record, deployment *serving, const rota_error *fault) {
    inbox_call(&self->service->loop, swap_in,
               &(model_change){self, record, serving, fault ? *fault : (rota_error){0}});
}

static void set_admission(void *argument) {
    const model_change *given = argument;
    model *self = given->model;
    self->refusal = given->error;
    self->admission = given->error.status == ROTA_OK ? HOLDS : REFUSES;
    admit_held_requests(self);
}

void hold_requests(model *self) {
    inbox_call(&self->service->loop, set_admission, &(model_change){self});
}

void refuse_requests(model *self, const rota_error *reason) {
    inbox_call(&self->service->loop, set_admission, &(model_change){self, .error = *reason});
}
