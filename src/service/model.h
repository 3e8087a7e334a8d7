/* A name that the service knows, and the version that serves under it.
 *
 * All of it belongs to the event loop. Only the model's own job changes its record, deployment and
 * fault, and it does so on the loop, so it may read them from its own thread. */
#ifndef ROTA_SERVICE_MODEL_H
#define ROTA_SERVICE_MODEL_H

#include "service/counting.h"
#include "service/executor.h"
#include "service/failures.h"

#define KEPT_CRASHES 8

TAILQ_HEAD(request_list, request);

/* One version of a program, with its worker. */
typedef struct deployment {
    model *model;
    rota_resident *resident;
    rota_program *program;
    struct bundle *bundle;
    journal *journal;   /* null if it has neither state nor runs */
    executor *executor; /* null while it changes version, or if its state could not be had */
    uint64_t version;
    uint32_t capacity;
    bool is_durable;
    session_limits session_limits;
    uint32_t scalar_rank;
    session_table sessions; /* its executor's, while it has one */
    bool has_state;         /* its resident has what the journal holds */

    struct request_list requests; /* from their admission to their end */
    struct request_list arrivals; /* those that are being decoded, or wait for one that is */
    size_t rows;
    _Atomic uint32_t request_count; /* a job may sleep on this until it is 0 */
} deployment;

typedef struct crash {
    double time; /* in seconds since 1970 */
    rota_error cause;
} crash;

typedef enum admission {
    ADMITS,
    HOLDS, /* requests wait while its version or its state changes */
    REFUSES,
} admission;

struct model {
    TAILQ_ENTRY(model) link;
    service *service;
    char name[MAX_PROGRAM_NAME + 1];
    json_t *record;         /* as in the index; null if it has never loaded */
    deployment *deployment; /* null if it is unloaded, or could not be opened */
    rota_error fault;       /* why it does not serve as its record says */
    bool is_starting;       /* it has not come back from the state directory yet */

    admission admission;
    rota_error refusal; /* with REFUSES */
    struct request_list held;
    size_t held_count;
    model_counts *counts;
    failure_list failures;                          /* any thread */
    uint64_t steps, stepped_rows, expired_sessions; /* of earlier executors */

    STAILQ_HEAD(, job) jobs;       /* the first is running */
    bool has_upkeep;               /* among those */
    _Atomic bool has_logged_fault; /* of its journal */

    pthread_mutex_t lock; /* for these two, which supervisors write */
    crash crashes[KEPT_CRASHES];
    _Atomic uint64_t crash_count;
};

/* What is to be told of a program at this instant. */
typedef struct model_status {
    const char *state; /* "running", "stopped", "failed" or "unloaded" */
    rota_error reason; /* why it has failed, or refuses requests */
    bool is_ready, is_storage_ok;
    rota_resident_status worker;
    executor_status executor; /* its steps and expiries are those of all versions */
} model_status;

void get_model_status(const model *self, model_status *status);

/* Whether it has a record or a fault to show, and has not been unloaded. */
bool is_loaded(const model *self);

/* Whether the disk, or a shortage, keeps it from opening. That is tried again. */
static inline bool has_storage_fault(const model *self) {
    return self->fault.status == ROTA_SYSTEM;
}

/* Whether only a shortage kept it from getting an executor. The next request has that tried again.
 */
static inline bool lacks_only_executor(const model *self) {
    return self->deployment && self->deployment->has_state && !self->deployment->executor &&
           (self->fault.status == ROTA_NO_MEMORY || self->fault.status == ROTA_SYSTEM);
}

uint64_t version_in(json_t *record);
bool has_status(json_t *record, const char *status);

/* Null if there is none. */
model *find_model(const service *in, const char *name);
model *make_model(service *in, const char *name);

/* The one that serves an entry as `name`, or as far as is known may come to. Otherwise the one
 * whose own name `name` is or begins with, or null. */
model *find_server_of(const service *in, const char *name);

/* Fails with ROTA_NOT_FOUND, and lists the models that it has. */
rota_status fail_no_model(const model *self, const char *name, rota_error *error);

void free_model(model *self);

/* Frees it if it has no record, fault or job. */
void free_model_if_unused(model *self);

/* The functions below are for the model's job. */

/* Gives it this record, deployment and fault, each of which may be null, and admits requests. */
void install(model *self, json_t *record, deployment *serving, const rota_error *fault);

/* Until the next install. */
void hold_requests(model *self);
void refuse_requests(model *self, const rota_error *reason);

#endif
