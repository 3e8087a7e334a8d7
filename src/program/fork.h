/* Independent branches of a plan, run at once.
 *
 * A sort, a factorization or a loop of small steps cannot use the pool by itself. The loader finds
 * those that share no memory that either writes, and gives the plan a second order of steps, in
 * which a "fork" step runs them on different threads. Results have the same bits either way. */
#ifndef ROTA_PROGRAM_FORK_H
#define ROTA_PROGRAM_FORK_H

#include "program/step.h"

/* branches.c: sets `plan->forked`, if there is anything to gain. */
rota_status rota_find_branches(rota_loader *loader, rota_plan *plan);

/* step_fork.c: makes `step` run the plans at once. They live as long as the program. */
void rota_make_fork_step(rota_variant *variant, const rota_plan *branches, size_t count,
                         rota_step *step);

/* A stop test is for the calling thread alone, a pause keeps a place in the plan's own order, the
 * times of steps must add up, and a check names the first. */
static inline bool rota_may_fork(const rota_run *run) {
    return !run->is_branch && !run->stop_test && !run->pause && !run->times && !run->checked &&
           rota_pool_threads(run->pool) > 1;
}

#endif
