/* The service's start, its events and its end. */
#include "service/service.h"

#include "base/checked.h"
#include "base/ordering.h"
#include "batch/driver.h"
#include "service/actions.h"
#include "service/membership.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* A short step's answer comes sooner than the loop could be woken for it. */
    STEP_WAIT_NS = 40000,
    MOST_TURNS = 16,
    /* With this many requests under way, and a new one this recent, the sockets have work. */
    BUSY_REQUESTS = 8,
    RECENT_NS = 100000
};

/* While steps are short, the loop waits for them awake: by itself, or between its sockets' turns.
 */
static void run_batches(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    service *self = argument;
    uint64_t now = rota_now();
    bool is_busy = self->request_count >= BUSY_REQUESTS && now - self->last_arrival < RECENT_NS;
    if (is_busy && rota_driver_poll(self->driver))
        self->last_step = now = rota_now();
    if (is_busy && now - self->last_step < RECENT_NS)
        return;
    rota_deadline until = is_busy ? now : now + STEP_WAIT_NS;
    for (int turns = 0; rota_driver_run(self->driver, turns ? until : ROTA_NO_WAIT) &&
                        rota_now() < until && turns < MOST_TURNS;)
        turns++;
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
        if (each->record && is_loaded(each))
            self->failure.status = ROTA_OK;
    }
    self->on_started(self->context, &self->failure);
    if (was_stopping)
        stop_programs(self);
}

static void after_start(job *done) {
    done->model->is_starting = false;
    if (!done->has_thread)
        done->model->fault = done->outcome;
    if (count_off(done->model->service, &done->outcome))
        finish_starting(done->model->service);
}

void name_from_path(const char *path, char name[NAME_MAX + 1]) {
    const char *slash = strrchr(path, '/');
    snprintf(name, NAME_MAX + 1, "%s", slash ? slash + 1 : path);
    char *dot = strrchr(name, '.');
    if (dot && dot != name)
        *dot = '\0';
}

/* Before any is loaded, so that a mistyped name changes nothing. */
static rota_status add_named_model(service *self, const char *path, rota_error *error) {
    char name[NAME_MAX + 1];
    name_from_path(path, name);
    ROTA_TRY(check_program_name(name, error));
    if (find_model(self, name))
        return ROTA_OK;
    if (access(path, F_OK) != 0) {
        rota_file file;
        ROTA_TRY(rota_file_open(path, &file, error));
        rota_file_close(&file);
    }
    if (self->model_count >= MAX_PROGRAMS)
        return rota_fail(error, ROTA_LIMIT, "the server has %d programs, which is the limit",
                         MAX_PROGRAMS);
    return make_model(self, name) ? ROTA_OK : rota_fail_memory(error);
}

static rota_status add_models(service *self, rota_error *error) {
    const char *name;
    json_t *record;
    json_object_foreach(self->store->programs, name, record) {
        model *stored = make_model(self, name);
        if (!stored)
            return rota_fail_memory(error);
        stored->record = json_incref(record);
    }
    for (size_t i = 0; i < self->options->program_count; i++)
        ROTA_TRY_IN(add_named_model(self, self->options->programs[i], error), error, "%s",
                    self->options->programs[i]);
    return ROTA_OK;
}

static void start_model(model *of) {
    const service_options *options = of->service->options;
    job wanted = {start_up, .on_end = after_start};
    for (size_t i = 0; i < options->program_count && !wanted.is_named; i++) {
        char name[NAME_MAX + 1];
        name_from_path(options->programs[i], name);
        if (!(wanted.is_named = strcmp(name, of->name) == 0))
            continue;
        wanted.event = "load";
        wanted.owned = realpath(options->programs[i], NULL);
        wanted.source = wanted.owned ? wanted.owned : options->programs[i];
        wanted.settings = json_incref(options->settings);
        wanted.resets = options->resets;
    }
    of->is_starting = queue_job(of->service, of->name, wanted, NULL) == ROTA_OK;
    of->service->awaited_jobs += of->is_starting;
}

static bool add_event(const service *self, struct event **added, int fd, event_callback_fn callback,
                      void *argument) {
    struct timeval period = as_timeval(self->options->snapshot_ns);
    *added =
        event_new(self->base, fd, fd < 0 ? EV_PERSIST : EV_READ | EV_PERSIST, callback, argument);
    return *added && event_add(*added, fd < 0 ? &period : NULL) == 0;
}

rota_status service_open(service *self, rota_error *error) {
    TAILQ_INIT(&self->models);
    self->bundles = (bundle_table){PTHREAD_MUTEX_INITIALIZER};
    ROTA_TRY(inbox_open(&self->loop, error));
    ROTA_TRY(
        rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &self->driver, error));
    if (!add_event(self, &self->loop_event, self->loop.bell, run_inbox, &self->loop) ||
        !add_event(self, &self->driver_event, rota_driver_fd(self->driver), run_batches, self) ||
        !add_event(self, &self->upkeep_timer, -1, tick, self))
        return rota_fail_errno(error, "cannot start the server");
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
    fleet_close(self->fleet);
    struct event *events[] = {self->loop_event, self->driver_event, self->upkeep_timer};
    for (size_t i = 0; i < ROTA_COUNT(events); i++)
        if (events[i])
            event_free(events[i]);
    for (model *each = TAILQ_FIRST(&self->models), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        free_model(each);
    }
    rota_driver_destroy(self->driver);
    inbox_close(&self->loop);
}
