/* Runs a call's rows on a batcher, each as a request of its own. All of this is for the thread of
 * the batcher's driver, apart from opening and closing. */
#ifndef ROTA_SERVICE_ROWS_H
#define ROTA_SERVICE_ROWS_H

#include "service/executor.h"

typedef struct row_runner {
    rota_batcher *batcher;          /* lent; set it before the first call */
    rota_tensor *tensors;           /* for one row's inputs and then its outputs */
    int64_t (*dims)[ROTA_MAX_RANK]; /* of those */
} row_runner;

/* Makes room for any entry of the program. Close it even after a failure, for lack of memory. */
rota_status open_row_runner(row_runner *self, const rota_program *program, rota_error *error);
void close_row_runner(row_runner *self);

typedef struct call_rows call_rows;

/* It is the `data` of the batcher's request. */
typedef struct row {
    call_rows *of;
    rota_handle handle;
} row;

struct call_rows {
    /* Set these, and zero the rest. */
    const row_runner *runner;
    executor_call *call; /* the first failure becomes its outcome, and cancels the other rows */
    row *items;          /* zeroed, one for each of its rows */
    void (*on_step)(call_rows *self, size_t row, uint64_t step); /* or null */
    void (*on_end)(call_rows *self); /* once, and perhaps before `start_rows` returns */

    size_t pending, succeeded;
};

/* `state` is null for the shared state, or else must last until `on_end`. */
void start_rows(call_rows *self, rota_session *state);

/* Makes `cause` the outcome, unless it has failed already or is not under way. */
void fail_rows(call_rows *self, const rota_error *cause);

#endif
