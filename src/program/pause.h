/* A run that stops between two steps, at any depth of loops and branches, and goes on later.
 *
 * As a run pauses, each plan and each control step that it leaves pushes its place. Running the
 * same plan again pops them on the way down, and so arrives at the step that was next. All else
 * that the run needs is in its buffers, which the caller leaves alone meanwhile. */
#ifndef ROTA_PROGRAM_PAUSE_H
#define ROTA_PROGRAM_PAUSE_H

#include "program/program.h"

/* Zero it before a run's first part. */
typedef struct rota_run_pause {
    rota_deadline at; /* from then on it pauses, once it has taken a step */
    bool has_stepped;
    bool is_paused; /* the run's failure was only this, and has no message */
    size_t count;
    size_t places[2 * ROTA_MAX_NESTING];
} rota_run_pause;

/* Before each part of a run. */
static inline void rota_pause_at(rota_run_pause *pause, rota_deadline at) {
    pause->at = at;
    pause->has_stepped = pause->is_paused = false;
}

/* Where a plan or a control step is to start: where it paused, or else at `fresh`. `pause` may be
 * null, here and below. */
static inline size_t rota_resume_place(rota_run_pause *pause, size_t fresh) {
    return pause && pause->count > 0 ? pause->places[--pause->count] : fresh;
}

/* Hands on the status of what was run at `place`. */
static inline rota_status rota_keep_place(rota_run_pause *pause, size_t place, rota_status status) {
    if (status != ROTA_OK && pause && pause->is_paused)
        pause->places[pause->count++] = place;
    return status;
}

#endif
