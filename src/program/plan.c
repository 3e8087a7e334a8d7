/* Loads a list of steps, and runs one. */
#include "base/checked.h"
#include "base/clock.h"
#include "base/thread.h"
#include "base/tuning.h"
#include "program/cost.h"
#include "program/finite.h"
#include "program/fork.h"
#include "program/sources.h"
#include "program/step.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *op;
    rota_step_loader *load;
} ops[] = {
    {"attention", rota_load_attention_step},
    {"kernel", rota_load_kernel_step},
    {"copy", rota_load_copy_step},
    {"matmul", rota_load_matmul_step},
    {"convolution", rota_load_convolution_step},
    {"lapack", rota_load_lapack_step},
    {"sort", rota_load_sort_step},
    {"top_k", rota_load_top_k_step},
    {"softmax", rota_load_softmax_step},
    {"fft", rota_load_fft_step},
    {"counter", rota_load_counter_step},
    {"while", rota_load_while_step},
    {"conditional", rota_load_conditional_step},
    {"lookup", rota_load_lookup_step},
    {"call", rota_load_call_step},
    {"fail", rota_load_fail_step},
    {"update", rota_load_update_step},
    {"zeros", rota_load_zeros_step},
    {"pooling", rota_load_pooling_step},
    {"fusion", rota_load_fusion_step},
    {"cumulative", rota_load_cumulative_step},
    {"elementary", rota_load_elementary_step},
    {"extreme", rota_load_extreme_step},
};

static rota_status load_step(rota_loader *loader, json_t *json, rota_step *step) {
    rota_variant *variant = loader->variant;
    if (variant->step_count == ROTA_MAX_STEPS)
        return rota_fail(loader->error, ROTA_LIMIT, "past the limit of %d steps", ROTA_MAX_STEPS);
    const char *op = json_string_value(json_object_get(json, "op"));
    if (!op)
        return rota_refuse(loader, "a step is an object with an \"op\", such as \"kernel\"");
    size_t kind = 0;
    while (kind < ROTA_COUNT(ops) && strcmp(ops[kind].op, op) != 0)
        kind++;
    if (kind == ROTA_COUNT(ops))
        return rota_fail(loader->error, ROTA_UNSUPPORTED, "this Rota has no op \"%s\"", op);

    step->op = ops[kind].op;
    step->name = json_string_value(json_object_get(json, "name"));
    step->number = (uint32_t)variant->step_count++;
    step->first_operand = (uint32_t)variant->operand_count;
    ROTA_TRY(rota_load_step_sources(loader, json_object_get(json, "source"), step));
    ROTA_TRY(ops[kind].load(loader, json, step));
    variant->is_parallel |= step->workgroups > 1 && !step->is_guest;
    variant->calls_outside |= step->outside != NULL;
    if (!step->name)
        step->name = "";
    return rota_keep_text(loader, &step->name);
}

rota_status rota_load_plan(rota_loader *loader, json_t *list, rota_plan *plan) {
    rota_step *steps;
    ROTA_KEEP(loader, steps, json_array_size(list));
    *plan = (rota_plan){steps, json_array_size(list), 1};
    bool fits = ++loader->depth <= ROTA_MAX_NESTING;
    for (size_t i = 0; fits && i < plan->count; i++) {
        ROTA_TRY_IN(load_step(loader, json_array_get(list, i), &steps[i]), loader->error,
                    "step %zu", i);
        rota_add_step_cost(loader->variant, &steps[i], plan);
        /* A plan that was loaded for an earlier call brings its depth with it. */
        for (uint32_t inner = 0; inner < steps[i].plan_count; inner++)
            plan->depth = (unsigned)rota_max(plan->depth, steps[i].plans[inner].depth + 1);
        fits = plan->depth <= ROTA_MAX_NESTING;
    }
    loader->depth--;
    if (!fits)
        return rota_fail(loader->error, ROTA_LIMIT, "steps are nested past the limit of %d",
                         ROTA_MAX_NESTING);
    return rota_find_branches(loader, plan);
}

/* Any of a module's functions may trap. In a guest it may also not end, and can be stopped. */
void rota_note_module_call(rota_loader *loader, rota_step *step) {
    loader->variant->may_fail |= loader->program->code.module != NULL;
    if (!rota_has_guests(loader->program))
        return;
    step->is_guest = loader->variant->enters_guest = loader->variant->may_not_end = true;
    loader->most_guest_operands = rota_max(loader->most_guest_operands, step->operand_count);
}

void rota_reserve_workspace(rota_loader *loader, size_t shared, size_t each_thread) {
    rota_variant *variant = loader->variant;
    variant->shared_workspace =
        rota_max(variant->shared_workspace, rota_round_up(shared, ROTA_LINE));
    variant->thread_workspace =
        rota_max(variant->thread_workspace, rota_round_up(each_thread, ROTA_LINE));
}

static inline rota_status run_step(const rota_step *step, rota_run *run) {
    const rota_kernel_arg *args = run->args + step->first_operand;
    if (!step->lone_kernel)
        return step->function(step, args, run);
    return rota_run_lone_kernel(step, args, run->error);
}

rota_status rota_check_stop(const rota_run *run) {
    if (rota_is_cancelled(run->cancel) ||
        (run->stop_test && run->stop_test->must_stop(run->stop_test->context)))
        return rota_fail(run->error, ROTA_CANCELLED, "the call was cancelled");
    if (run->deadline != ROTA_NO_DEADLINE && rota_now() >= run->deadline)
        return rota_fail(run->error, ROTA_EXPIRED, "the call's deadline passed");
    return ROTA_OK;
}

/* A step whose kernel polls, while it runs on this thread. */
typedef struct polled_step {
    const rota_run *run;
    rota_status status;
} polled_step;

static ROTA_THREAD_LOCAL polled_step *polled;

double rota_poll_stop(double x, double y) {
    if (!isnan(x))
        return fmod(x, y);
    if (polled && polled->status == ROTA_OK)
        polled->status = rota_check_stop(polled->run);
    return polled && polled->status != ROTA_OK ? 0 : x;
}

void rota_poll_forget(void) {
    polled = NULL;
}

static rota_status run_polled(const rota_step *step, rota_run *run) {
    polled_step self = {run, ROTA_OK};
    polled = &self;
    rota_status status = run_step(step, run);
    polled = NULL;
    return status ? status : self.status;
}

/* A run never pauses on its way back down, nor before it has made progress. */
static rota_status check_pause(rota_run_pause *pause) {
    if (!pause || pause->count > 0 || !pause->has_stepped || !rota_has_passed(pause->at))
        return ROTA_OK;
    pause->is_paused = true;
    return ROTA_BUSY;
}

static rota_status run_watched_step(const rota_step *step, rota_run *run) {
    rota_run_pause *pause = run->pause;
    ROTA_TRY(rota_check_stop(run));
    ROTA_TRY(check_pause(pause));
    bool is_checked = run->check && step->plan_count == 0;
    if (is_checked)
        rota_check_before_step(step, run);
    uint64_t began = run->times ? rota_now() : 0;
    run->pause = step->is_resumable ? pause : NULL;
    rota_status status = step->polls ? run_polled(step, run) : run_step(step, run);
    run->pause = pause;
    ROTA_TRY(status);
    if (pause)
        pause->has_stepped = true;
    if (run->times) {
        run->times[step->number].nanoseconds += rota_now() - began;
        run->times[step->number].runs++;
    }
    return is_checked ? rota_check_after_step(step, run) : ROTA_OK;
}

static __attribute__((noinline)) rota_status run_watched(const rota_plan *plan, rota_run *run) {
    if (run->checked && !run->check)
        return rota_run_checked(run);
    if (plan->count == 0) /* or a loop with nothing in it could not be stopped */
        return rota_check_stop(run);
    for (size_t i = rota_resume_place(run->pause, 0); i < plan->count; i++)
        ROTA_TRY(rota_keep_place(run->pause, i, run_watched_step(&plan->steps[i], run)));
    return ROTA_OK;
}

rota_status rota_run_plan(const rota_plan *plan, rota_run *run) {
    if (__builtin_expect(plan->forked != NULL, 0) && rota_may_fork(run))
        plan = plan->forked;
    if (run->is_watched)
        return run_watched(plan, run);
    const rota_step *end = plan->steps + plan->count;
    for (const rota_step *step = plan->steps; step < end; step++)
        ROTA_TRY(run_step(step, run));
    return ROTA_OK;
}
