/* The jobs of an engine whose calls run at once. They go to the resident's batcher. */
#ifndef ROTA_FLEET_ENGINE_BATCH_H
#define ROTA_FLEET_ENGINE_BATCH_H

#include "fleet/packing.h"
#include "program/session.h"
#include "resident/watching.h"
#include "threads/inbox.h"

#include <rota/batcher.h>

#include <semaphore.h>

typedef struct engine_batch engine_batch;

/* One input of the job, while the batcher has it. */
typedef struct batch_row {
    engine_batch *batch;
    job_input *input;
    rota_session session; /* over its input's */
    rota_handle handle;
    bool is_submitted, is_cancelled;
    blob *held;     /* the outputs of a stream's latest step, which may be its last */
    uint64_t steps; /* of that stream */
    rota_step_meter meter;
} batch_row;

struct engine_batch {
    /* Set these, and zero the rest. */
    const rota_program *program;
    rota_batcher *batcher; /* null if the program has no such calls */
    inbox *driver_box;     /* of the thread that drives it */
    void (*on_output)(engine_batch *self, size_t index, step_output given); /* on that thread */

    engine_job *job;
    request_tensors tensors;
    sem_t ended;
    pthread_mutex_t lock; /* for each row's handle and flags */
    batch_row rows[MAX_CALLS_OUT];
};

/* Close it even after a failure, which is for lack of memory. */
rota_status open_engine_batch(engine_batch *self, rota_error *error);
void close_engine_batch(engine_batch *self);

/* Takes the next job, while it has none. Its inputs can be cancelled from then on. */
void reset_engine_batch(engine_batch *self, engine_job *job);

/* Returns once all the job's inputs have ended. Not on the driver's thread. Fails if the resident
 * refuses any, and the job then counts as not done. */
rota_status run_engine_batch(engine_batch *self, rota_error *error);

/* Any thread. */
void cancel_in_batch(engine_batch *self, size_t index);

#endif
