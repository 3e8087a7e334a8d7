/* Does a replica's jobs on a resident, on a thread of its own. */
#ifndef ROTA_FLEET_ENGINE_H
#define ROTA_FLEET_ENGINE_H

#include "fleet/engine_batch.h"

#include <rota/resident.h>

#include <semaphore.h>

typedef struct engine {
    /* Set these, and zero the rest. */
    rota_resident *resident;
    const rota_program *program;
    inbox *box;
    void (*on_done)(inbox_item *done);
    rota_status (*keep)(struct engine *self, const blob *state, rota_error *error);
    engine_batch batch;

    inbox_item done;
    pthread_t thread;
    bool has_thread;
    sem_t has_job;
    engine_job *_Atomic job;    /* until it is done */
    _Atomic uint32_t jobs_done; /* for a halt to sleep on */
    rota_cancel cancel;
    rota_tensor *tensors; /* of the state */
    request_tensors request;
    blob *loaded;    /* the state that the worker has, if that is known */
    uint64_t number; /* the worker's frame number */
    bool knows_number;
    blob *observed; /* room for a small state, which the resident gives with each answer */
    bool has_observed;
    uint64_t fetch_ns; /* that getting the state last took */
} engine;

/* End it even after a failure. */
rota_status start_engine(engine *self, rota_error *error);
void end_engine(engine *self);

/* Waits for its last job, and at `until` cancels it. Its letter is posted all the same. */
void halt_engine(engine *self, rota_deadline until);

void give_job(engine *self, engine_job *job);

#endif
