/* The steps of a stream, kept back until the writes that they show are safe. For the event loop. */
#ifndef ROTA_SERVICE_HELD_STEPS_H
#define ROTA_SERVICE_HELD_STEPS_H

#include "service/executor.h"

#define MAX_HELD_STEP_BYTES ((size_t)64 << 20) /* of one stream, apart from its latest step */

/* Zero it to start. */
typedef struct held_steps {
    struct held_step *first, *last;
    size_t bytes;
    bool has_had_any;
} held_steps;

/* Copies the row's outputs. Serials do not fall. Fails with ROTA_FULL or ROTA_NO_MEMORY. */
rota_status hold_step(held_steps *self, const executor_call *call, size_t row, uint64_t step,
                      uint64_t serial, rota_error *error);

/* Has the latest step, if it is still held, wait for this later serial. */
void delay_last_step(held_steps *self, uint64_t serial);

/* Gives the call's `on_step` each step whose serial is safe. This writes over the call's outputs,
 * so it must not run within a callback of the batcher's for a call that goes on. */
void show_steps(held_steps *self, executor_call *call, uint64_t safe_serial);

void drop_steps(held_steps *self);

#endif
