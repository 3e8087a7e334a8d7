/* Programs by name, with their versions, their state and the requests for them. It knows no socket:
 * a transport finds a model, and gives it requests (request.h) and jobs (jobs.h).
 *
 * It belongs to the thread of its event loop, which never waits for another. */
#ifndef ROTA_SERVICE_SERVICE_H
#define ROTA_SERVICE_SERVICE_H

#include "service/bundles.h"
#include "service/model.h"
#include "threads/work_queue.h"

#include <event2/event.h>

#define SECOND_NS ((uint64_t)1000000000)
#define MAX_PROGRAMS 256

/* The descriptors that it may need. */
#define SERVICE_DESCRIPTORS (22 * MAX_PROGRAMS + FLEET_DESCRIPTORS)

typedef struct service_options {
    json_t *paths;        /* an array of what `describe_path` makes */
    json_t *settings;     /* of their programs */
    json_t *own_settings; /* by name, all those of a program that has a section in `config` */
    const char *config;   /* the file's path, or null */
    bool resets;
    uint64_t watch_ns; /* between looks at the paths, or 0 for none */
    uint64_t snapshot_ns, drain_ns;
    fleet_options fleet;
    bool is_wasm_only; /* every program runs on the back end "wasm", or is refused */
} service_options;

/* It runs on the loop. */
typedef void service_callback(void *context, const rota_error *outcome);

struct service {
    /* Set these, and zero the rest. They outlive it. */
    const service_options *options;
    struct event_base *base;
    work_queue *work;
    store *store;
    const char *url;
    service_callback *on_started, *on_stopped;
    void *context;

    inbox loop;
    rota_driver *driver;
    fleet *fleet; /* or null */
    struct watcher *watcher;
    json_t *paths; /* the options', with the names that are stored. Any thread. */
    bundle_table bundles;
    char instance[96];
    struct event *loop_event, *driver_event, *upkeep_timer, *log_timer;
    inbox_item upkeep;
    _Atomic bool is_upkeep_requested;

    TAILQ_HEAD(, model) models;
    size_t model_count, client_jobs, request_count, bytes_in_flight;

    uint64_t last_arrival, last_step;
    size_t last_batch;     /* the requests that the latest step answered, if it answered any */
    failure_list refusals; /* of requests that reached no program */

    bool is_started, is_stopping;
    size_t awaited_jobs; /* of the start, or of the stop */
    rota_error failure;  /* the first among those */
};

/* Begins to bring back the stored programs and to load the named ones; `on_started` follows. Its
 * outcome is a failure only if a named program failed, there is no other, and none may come. Close
 * the service even if this fails. */
rota_status service_open(service *self, rota_error *error);

/* Lets requests finish, stores all state and ends every program; `on_stopped` follows. */
void service_stop(service *self);

/* After `on_stopped`, or a failure to open. */
void service_close(service *self);

/* Has the loop look for programs that need upkeep. Any thread. */
void request_upkeep(service *self);

static inline rota_deadline after_drain(const service *self) {
    return rota_after(self->options->drain_ns);
}

static inline struct timeval as_timeval(uint64_t nanoseconds) {
    return (struct timeval){(time_t)(nanoseconds / SECOND_NS),
                            (suseconds_t)(nanoseconds % SECOND_NS / 1000)};
}

#endif
