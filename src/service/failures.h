/* What has gone wrong: counts by cause, the latest failures, and a few lines of log for them. */
#ifndef ROTA_SERVICE_FAILURES_H
#define ROTA_SERVICE_FAILURES_H

#include <rota/base.h>

#include <jansson.h>
#include <pthread.h>

#define KEPT_FAILURES 16
#define FAILURE_LOG_SECONDS 5
#define LOGGED_FAILURES 5 /* of one cause, in that time */

typedef struct service service;
typedef struct model model;

typedef enum failure_cause {
    CAUSE_BAD_REQUEST,
    CAUSE_NOT_FOUND,
    CAUSE_DENIED,
    CAUSE_TOO_LARGE,
    CAUSE_QUEUE_FULL,
    CAUSE_TIMEOUT,
    CAUSE_CANCELLED,
    CAUSE_KERNEL_ERROR,
    CAUSE_CRASH,
    CAUSE_NOT_READY,
    CAUSE_STORAGE,
    CAUSE_OUT_OF_MEMORY,
    CAUSE_INTERNAL,
    CAUSE_COUNT
} failure_cause;

failure_cause cause_of(rota_status status);
const char *cause_name(failure_cause cause);

/* For a message that is to be kept or logged, since its id is all that guards a session. */
void copy_without_session_id(char *into, size_t room, const char *message);

/* A failure and its repeats. */
typedef struct kept_failure {
    failure_cause cause;
    const char *model; /* or empty; it outlives the list */
    bool is_run;
    char message[sizeof((rota_error *)0)->message];

    uint64_t count, order;
    double first_time, time; /* in seconds since 1970 */
    bool is_logged;          /* in this period */
} kept_failure;

/* Zero it to start, which also suits the lock. Any thread may use it. */
typedef struct failure_list {
    pthread_mutex_t lock;
    _Atomic uint64_t counts[CAUSE_COUNT];
    uint64_t total;
    kept_failure kept[KEPT_FAILURES];
    size_t kept_count;
    unsigned logged[CAUSE_COUNT];  /* in this period */
    uint64_t omitted[CAUSE_COUNT]; /* from the log, and not yet owned up to */
} failure_list;

/* These three never wait for the log's reader. */

/* `name` is the one that was asked for, and lasts as long as the model. */
void note_failed_request(model *of, const char *name, failure_cause cause, const char *message);

/* For a request that reached no program. */
void note_refusal(service *in, failure_cause cause, const char *message);

/* A `rota_run_watcher`, whose context is the model. */
void note_failed_run(void *of, const rota_error *outcome);

/* Logs how many failures were left out of the log, and begins its next period. */
void end_log_period(failure_list *self, const char *program);

/* For all the service's lists. On the event loop, every FAILURE_LOG_SECONDS and at its end. */
void end_log_periods(service *in);

/* Which messages a reader may see. */
typedef enum disclosure {
    NO_MESSAGES,
    OWN_WORDS, /* those that cannot quote a client or a kernel */
    ALL_MESSAGES,
} disclosure;

/* With the `most` latest. The caller owns it, and it is null if memory has run out. */
json_t *describe_failures(failure_list *self, size_t most, disclosure shown);

#endif
