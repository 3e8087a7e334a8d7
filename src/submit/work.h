/* What every submission does: wait, take its turn, run, and signal. */
#ifndef ROTA_SUBMIT_WORK_H
#define ROTA_SUBMIT_WORK_H

#include "pool/tasks.h"

#include <rota/submit.h>

#include <stdatomic.h>

/* In this process. */
extern _Atomic size_t rota_unfinished_work;

typedef struct rota_work rota_work;

typedef struct rota_work_kind {
    size_t size; /* of the struct that starts with a rota_work */
    rota_status (*run)(rota_work *work, rota_error *error);
    void (*release)(rota_work *work); /* may be null */
} rota_work_kind;

struct rota_work {
    const rota_work_kind *kind;
    rota_pool *pool;
    rota_turns *turns; /* null if it need not wait for one */
    rota_deadline deadline;
    const rota_cancel *cancel;
    rota_finished *finished;
    void *context;

    rota_chore task;
    rota_timepoint *waits;
    rota_point *signals;
    uint16_t wait_count, signal_count;
    _Atomic uint16_t unsettled; /* waits, and one for the submitter */
    /* The first wait that went wrong. Its timeline keeps the message. */
    _Atomic uint8_t outcome;
    rota_timeline *culprit;
};

/* Copies a caller's options, which may be another release's. */
rota_status rota_read_submit_options(const rota_submit_options *given, rota_submit_options *copy,
                                     rota_error *error);

/* Checks that copy, and allocates the work with `extra` bytes straight after the kind's struct.
 */
rota_status rota_work_create(const rota_work_kind *kind, size_t extra, rota_pool *pool,
                             const rota_submit_options *options, rota_work **work,
                             rota_error *error);

/* From here on the work frees itself, perhaps before this returns. */
void rota_work_start(rota_work *work, const rota_submit_options *options);

/* Whether its deadline has passed or it has been cancelled. */
rota_status rota_work_check(const rota_work *work, rota_error *error);

#endif
