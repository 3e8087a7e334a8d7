/* The calls of a placed executor. One that uses no state runs on this machine's batcher, and each
 * row of any other goes to the replica. All of this is for the event loop. */
#ifndef ROTA_SERVICE_PLACED_CALLS_H
#define ROTA_SERVICE_PLACED_CALLS_H

#include "service/rows.h"

typedef struct call_router {
    hosted *hosted;
    row_runner runner;
    size_t direct_rows; /* that the batcher has */
} call_router;

/* As an executor's `submit` and `cancel`. */
void route_call(call_router *self, executor_call *given);
void cancel_routed_call(executor_call *given);

#endif
