/* Calls of a hosted program. These are for the host's thread, and never wait. */
#ifndef ROTA_FLEET_HOSTED_CALLS_H
#define ROTA_FLEET_HOSTED_CALLS_H

#include "fleet/fleet.h"
#include "fleet/packing.h"

typedef struct hosted_call {
    placed_input input; /* up to `streams` */
    int32_t priority;
    rota_deadline deadline;

    /* What they get is lent. A stream's last step is not among its steps, but is the reply. */
    void (*on_step)(void *context, step_output given);
    void (*on_end)(void *context, const placed_call *answered);
    void *context;
} hosted_call;

/* It lasts until `on_end`. */
typedef struct submitted_call submitted_call;

/* Takes over the input's data. Fails with ROTA_NO_MEMORY, also if that is null, and then never
 * calls back. */
rota_status hosted_submit(hosted *self, const hosted_call *wanted, submitted_call **submitted,
                          rota_error *error);

/* It then ends soon. It is not applied if it is still queued. */
void hosted_cancel(submitted_call *call);

#endif
