/* Work that a replica gives to its program. */
#ifndef ROTA_PLACEMENT_JOB_H
#define ROTA_PLACEMENT_JOB_H

#include "placement/timing.h"
#include "state/blob.h"

typedef enum job_kind {
    /* They write the state. The host stops early once it has taken long enough that a more urgent
     * call may have come. With none, the job only gives the state. */
    CALLS_IN_TURN,

    /* Each only reads the state, or has a session that no other has. The host does them all. */
    CALLS_AT_ONCE,

    EDITS,   /* its one input is an edit of the state */
    RENDERS, /* `parts` */
    KEEPS,   /* it stores `state` as a snapshot, since that is about to be replaced */
} job_kind;

/* When an input's first step began, by the host's clock, and that plus the time of all its steps.
 * It decides nothing. */
typedef struct step_span {
    uint64_t began, ended;
} step_span;

/* It holds references. */
typedef struct job_input {
    const rota_entry *entry; /* null for an edit */
    blob *data;
    blob *session; /* the state of its session, or null. The host replaces it with the next. */
    bool streams;

    /* An input that fails leaves no trace. The host passes over one that has failed already. */
    rota_status status;
    blob *reply; /* the outputs, or the message of a failure; null if there is neither */
    step_span span;
} job_input;

/* What an iterative call gives after one of its steps. */
typedef struct step_output {
    uint64_t number; /* from 1 */
    bool is_last;
    blob *outputs; /* lent */
} step_output;

/* It depends on nothing but what is here, unless `state` is null. It holds references. */
typedef struct engine_job {
    job_kind kind;
    blob *state;      /* to begin from, or null for whatever the last job left */
    uint32_t parts;   /* to render */
    bool is_whole;    /* its inputs give outputs; or else they go to "advance" */
    bool gives_state; /* as `next_state` */
    size_t count;
    job_input inputs[MAX_CALLS_OUT];

    /* The host fills these in. A failure with none done means that the program cannot run here. Any
     * other is that of a part. */
    size_t done;
    rota_error outcome;
    blob *rendered[ROTA_MAX_PARTS];
    blob *next_state;
    uint64_t number; /* of the frame */
    uint64_t nanoseconds;
} engine_job;

void clear_engine_job(engine_job *self);

void fail_input(job_input *self, const rota_error *cause);

/* ROTA_OK unless it has failed. */
rota_error failure_of(const job_input *self);

#endif
