/* The service's start, its events and its end. */
#include "service/service.h"

#include "base/checked.h"
#include "base/ordering.h"
#include "batch/driver.h"
#include "service/actions.h"
#include "service/log.h"
#include "service/membership.h"
#include "service/watcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* A short step's answer comes sooner than the loop could be woken for it. */
    STEP_WAIT_NS = 40000,
    MOST_TURNS = 16,
    /* After a step with this many answers, and a new request this recent, the sockets have work. */
    BUSY_BATCH = 3,
    RECENT_NS = 100000
};

/* `before` is how many requests were under way before a turn of the driver. */
static void note_answers(service *self, size_t before) {
    if (self->request_count < before)
        self->last_batch = before - self->request_count;
}

/* While steps are short, the loop waits for them awake: by itself, or between its sockets' turns.
 */
static void run_batches(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    service *self = argument;
    uint64_t now = rota_now();
    size_t before = self->request_count;
    bool is_busy = self->last_batch >= BUSY_BATCH && now - self->last_arrival < RECENT_NS;
    if (is_busy && rota_driver_poll(self->driver)) {
        note_answers(self, before);
        self->last_step = now = rota_now();
    }
    if (is_busy && now - self->last_step < RECENT_NS)
        return;
    rota_deadline until = is_busy ? now : now + STEP_WAIT_NS;
    for (int turns = 0;; turns++) {
        before = self->request_count;
        bool has_more = rota_driver_run(self->driver, turns ? until : ROTA_NO_WAIT);
        note_answers(self, before);
        if (!has_more || turns == MOST_TURNS || rota_now() >= until)
            return;
    }
}

static void run_inbox(evutil_socket_t fd, short what, void *loop) {
    (void)fd;
    (void)what;
    inbox_run(loop);
}

static void after_upkeep(job *done) {
    model *of = done->model;
    journal_status disk = journal_get_status(of->deployment ? of->deployment->journal : NULL);
    of->has_upkeep = false;
    /* For what came up meanwhile. What has failed waits for the timer. */
    if (done->outcome.status == ROTA_OK || (done->has_thread && disk.is_broken))
        request_upkeep(of->service);
}

static void queue_upkeep(service *self, bool is_periodic) {
    model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        if (!self->is_stopping && !each->has_upkeep && needs_upkeep(each, is_periodic))
            each->has_upkeep = queue_job(self, each->name, (job){do_upkeep, .on_end = after_upkeep},
                                         NULL) == ROTA_OK;
    }
}

static void take_upkeep_request(inbox_item *item) {
    service *self = ROTA_CONTAINER(item, service, upkeep);
    ROTA_STORE_FIRST(&self->is_upkeep_requested, false);
    queue_upkeep(self, false);
}

void request_upkeep(service *self) {
    if (!atomic_exchange(&self->is_upkeep_requested, true))
        inbox_post(&self->loop, &self->upkeep, take_upkeep_request);
}

static void tick(evutil_socket_t fd, short what, void *self) {
    (void)fd;
    (void)what;
    queue_upkeep(self, true);
}

static void tend_log(evutil_socket_t fd, short what, void *self) {
    (void)fd;
    (void)what;
    end_log_periods(self);
}

/* Returns whether it was the last. */
static bool count_off(service *self, const rota_error *outcome) {
    if (outcome->status != ROTA_OK && self->failure.status == ROTA_OK)
        self->failure = *outcome;
    return --self->awaited_jobs == 0;
}

static void after_shutdown(job *done) {
    service *self = done->model->service;
    if (count_off(self, &done->outcome))
        self->on_stopped(self->context, &self->failure);
}

static void stop_programs(service *self) {
    self->failure = (rota_error){0};
    model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        self->awaited_jobs +=
            queue_job(self, each->name, (job){shut_down, .on_end = after_shutdown}, NULL) ==
            ROTA_OK;
    }
    if (self->awaited_jobs == 0)
        self->on_stopped(self->context, &self->failure);
}

void service_stop(service *self) {
    if (self->is_stopping)
        return;
    self->is_stopping = true;
    if (self->fleet)
        fleet_begin_leaving(self->fleet);
    if (self->is_started)
        stop_programs(self);
}

static void finish_starting(service *self) {
    bool was_stopping = self->is_stopping;
    self->is_started = true;
    const model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        if (self->options->watch_ns || (each->record && is_loaded(each)))
            self->failure.status = ROTA_OK;
    }
    begin_watching(self);
    self->on_started(self->context, &self->failure);
    if (was_stopping)
        stop_programs(self);
}

static void after_start(job *done) {
    done->model->is_starting = false;
    if (!done->has_thread)
        done->model->fault = done->outcome;
    note_first_load(done);
    if (count_off(done->model->service, &done->outcome))
        finish_starting(done->model->service);
}

/* Before any is loaded, so that a mistyped name changes nothing. */
static rota_status add_named_model(service *self, const char *name, const char *path,
                                   rota_error *error) {
    ROTA_TRY(check_program_name(name, error));
    if (find_model(self, name))
        return ROTA_OK;
    if (access(path, F_OK) != 0)
        return rota_fail_errno(error, "cannot open");
    if (self->model_count >= MAX_PROGRAMS)
        return rota_fail(error, ROTA_LIMIT, "the server has %d programs, which is the limit",
                         MAX_PROGRAMS);
    return make_model(self, name) ? ROTA_OK : rota_fail_memory(error);
}

static rota_status check_sections(const service *self, rota_error *error) {
    const service_options *options = self->options;
    const char *name;
    json_t *section;
    json_object_foreach(options->own_settings, name, section) {
        if (find_model(self, name))
            continue;
        if (!options->watch_ns || !serves_directory(self))
            return rota_fail(error, ROTA_INVALID,
                             "%s: it has a section for \"%s\", but no such program is in its paths "
                             "or stored: give that a \"path\", or watch a directory",
                             options->config, name);
        log_event("awaited", name, "it has settings, but is in no directory yet");
    }
    return ROTA_OK;
}

static rota_status add_models(service *self, rota_error *error) {
    const char *name;
    json_t *each;
    json_object_foreach(self->store->programs, name, each) {
        model *stored = make_model(self, name);
        if (!stored)
            return rota_fail_memory(error);
        stored->record = json_incref(each);
    }
    self->paths = paths_as_stored(self);
    ROTA_TRY(watcher_open(self, error));
    const listing *found = latest_listing(self);
    if (found->failure.status != ROTA_OK && self->model_count == 0)
        return (*error = found->failure).status;
    json_object_foreach(found->sources, name, each) {
        const char *path = record_text(each, "path");
        ROTA_TRY_IN(add_named_model(self, name, path, error), error, "%s", path);
    }
    return check_sections(self, error);
}

static void start_model(model *of) {
    const service_options *options = of->service->options;
    json_t *source = json_object_get(latest_listing(of->service)->sources, of->name);
    job wanted = {start_up, .on_end = after_start, .source = json_incref(source),
                  .resets = source && options->resets,
                  .is_named = source || json_object_get(options->own_settings, of->name) ||
                              has_lost_section(of)};
    wanted.event = wanted.is_named ? "load" : NULL;
    of->is_starting = queue_job(of->service, of->name, wanted, NULL) == ROTA_OK;
    of->service->awaited_jobs += of->is_starting;
}

static bool add_reader(const service *self, struct event **added, int fd,
                       event_callback_fn callback, void *argument) {
    *added = event_new(self->base, fd, EV_READ | EV_PERSIST, callback, argument);
    return *added && event_add(*added, NULL) == 0;
}

static bool add_timer(service *self, struct event **added, uint64_t period_ns,
                      event_callback_fn callback) {
    struct timeval period = as_timeval(period_ns);
    *added = event_new(self->base, -1, EV_PERSIST, callback, self);
    return *added && event_add(*added, &period) == 0;
}

rota_status service_open(service *self, rota_error *error) {
    TAILQ_INIT(&self->models);
    self->bundles = (bundle_table){PTHREAD_MUTEX_INITIALIZER};
    ROTA_TRY(inbox_open(&self->loop, error));
    ROTA_TRY(
        rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &self->driver, error));
    if (!add_reader(self, &self->loop_event, self->loop.bell, run_inbox, &self->loop) ||
        !add_reader(self, &self->driver_event, rota_driver_fd(self->driver), run_batches, self) ||
        !add_timer(self, &self->upkeep_timer, self->options->snapshot_ns, tick) ||
        !add_timer(self, &self->log_timer, FAILURE_LOG_SECONDS * SECOND_NS, tend_log))
        return rota_fail_errno(error, "cannot start the server");
    if (*self->store->anchor)
        log_event("private-state", NULL, self->store->path);
    ROTA_TRY(add_models(self, error));
    ROTA_TRY(begin_membership(self, error));
    model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        start_model(each);
    }
    if (self->awaited_jobs == 0)
        finish_starting(self);
    return ROTA_OK;
}

void service_close(service *self) {
    self->is_stopping = true;
    watcher_close(self);
    json_decref(self->paths);
    fleet_close(self->fleet);
    struct event *events[] = {self->loop_event, self->driver_event, self->upkeep_timer,
                              self->log_timer};
    for (size_t i = 0; i < ROTA_COUNT(events); i++)
        if (events[i])
            event_free(events[i]);
    end_log_periods(self);
    for (model *each = TAILQ_FIRST(&self->models), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        free_model(each);
    }
    rota_driver_destroy(self->driver);
    inbox_close(&self->loop);
}
