/* What a server can watch of a resident's work: the times of steps, and runs that fail. */
#ifndef ROTA_RESIDENT_WATCHING_H
#define ROTA_RESIDENT_WATCHING_H

#include <rota/batcher.h>
#include <rota/resident.h>

/* A step that the worker finished. The times are by `rota_now`, and are the worker's own word. A
 * device gives none, so there they are those of the whole trip. */
typedef struct rota_metered_step {
    uint64_t began, ended;
    size_t rows;
    bool is_first; /* no other meter has been told of this step */
} rota_metered_step;

typedef struct rota_step_meter {
    void (*note)(struct rota_step_meter *self, const rota_metered_step *step);
} rota_step_meter;

/* The meter is told of each step of that request of a resident's batcher, and must last until it
 * completes. On the batcher's driver, just after the submission. */
void rota_meter_request(rota_batcher *batcher, rota_handle handle, rota_step_meter *meter);

typedef void rota_run_watcher(void *context, const rota_error *failure);

/* The watcher gets each run that fails, on the supervisor. Call it while runs are suspended. */
void rota_resident_watch_runs(rota_resident *resident, rota_run_watcher *watcher, void *context);

#endif
