/* The "fork" step, which only the loader makes. */
#include "base/checked.h"
#include "program/fork.h"

typedef struct fork_result {
    _Atomic bool has_failed;
    rota_status status; /* of the first branch to fail */
} fork_result;

typedef struct fork_call {
    const rota_step *step;
    const rota_run *run;
    fork_result *result;
} fork_call;

/* A branch still has the pool, so threads that have no branch of their own help with its steps. */
static void run_branch(const void *context, size_t index, unsigned thread) {
    const fork_call *call = context;
    const rota_variant *variant = call->step->detail;
    rota_error error;
    rota_run run = *call->run;
    size_t threads = rota_pool_threads(run.pool);
    size_t copy = call->step->plan_count <= threads ? index : thread;
    run.shared_workspace += copy * variant->shared_workspace;
    run.thread_workspace += copy * threads * variant->thread_workspace;
    run.error = &error;
    run.is_branch = true;
    rota_status status = rota_run_plan(&call->step->plans[index], &run);
    if (status == ROTA_OK || atomic_exchange(&call->result->has_failed, true))
        return;
    call->result->status = status;
    if (call->run->error)
        *call->run->error = error;
}

static rota_status run_fork(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    (void)args;
    fork_result result = {false, ROTA_OK};
    rota_pool_for(run->pool, step->plan_count, run_branch, &(fork_call){step, run, &result}, step);
    return result.status;
}

void rota_make_fork_step(rota_variant *variant, const rota_plan *branches, size_t count,
                         rota_step *step) {
    *step = (rota_step){.function = run_fork,
                        .detail = variant,
                        .op = "fork",
                        .name = "",
                        .workgroups = count,
                        .plan_count = (uint32_t)count,
                        .plans = branches};
    variant->branches = rota_max(variant->branches, count);
    variant->is_parallel = true;
}
