/* Steps that choose what runs next: "while", "conditional", "call" and "fail". */
#include "program/step.h"

#include <string.h>

/* Runs one of the step's plans. A run that pauses in it will come back to `place`. */
static rota_status run_at(const rota_plan *plan, size_t place, rota_run *run) {
    return rota_keep_place(run->pause, place, rota_run_plan(plan, run));
}

static rota_status run_counted(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    (void)args;
    for (size_t left = rota_resume_place(run->pause, *(const size_t *)step->detail); left > 0;
         left--)
        ROTA_TRY(run_at(&step->plans[0], left, run));
    return ROTA_OK;
}

static rota_status run_tested(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    for (size_t is_body = rota_resume_place(run->pause, 0);; is_body ^= 1) {
        ROTA_TRY(run_at(&step->plans[is_body], is_body, run));
        if (!is_body && !*(const char *)args[0].data)
            return ROTA_OK;
    }
}

/* A branch that was paused may have written over its condition. */
static rota_status run_branch(const rota_step *step, size_t chosen, rota_run *run) {
    size_t branch = rota_resume_place(run->pause, chosen);
    return run_at(&step->plans[branch], branch, run);
}

static rota_status run_by_truth(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    return run_branch(step, *(const char *)args[0].data ? 0 : 1, run);
}

static rota_status run_by_index(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    uint32_t index; /* a negative one is out of range too */
    memcpy(&index, args[0].data, sizeof index);
    return run_branch(step, index < step->plan_count ? index : step->plan_count - 1, run);
}

static rota_status run_call(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    (void)args;
    return rota_run_plan(&step->plans[0], run);
}

static rota_status run_fail(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    (void)args;
    return rota_fail(run->error, ROTA_FAILED, "%s", (const char *)step->detail);
}

static rota_status make_plans(rota_loader *loader, rota_step *step, size_t count,
                              rota_plan **plans) {
    ROTA_KEEP(loader, *plans, count);
    step->plans = *plans;
    step->plan_count = (uint32_t)count;
    return ROTA_OK;
}

/* Sets `*dtype` to that of the condition, which has one element. */
static rota_status load_condition(rota_loader *loader, rota_step *step, json_t *json,
                                  rota_dtype *dtype) {
    rota_operand condition;
    ROTA_TRY(rota_load_operand(loader, step, "condition", json, ROTA_READS, &condition));
    *dtype = condition.view.type.dtype;
    if (rota_type_count(condition.view.type) != 1)
        return rota_refuse(loader, "\"condition\" must be a scalar, not %s",
                           rota_type_text(condition.view.type).text);
    loader->variant->work_varies = true;
    return ROTA_OK;
}

rota_status rota_load_while_step(rota_loader *loader, json_t *json, rota_step *step) {
    size_t *count;
    ROTA_KEEP(loader, count, 1);
    json_t *condition = NULL;
    json_t *test = NULL;
    json_t *body = NULL;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_STEP_FIELDS,
                              ROTA_MAY_HAVE(SIZE, "count", count),
                              ROTA_MAY_HAVE(ANY, "condition", &condition),
                              ROTA_MAY_HAVE(LIST, "test", &test), ROTA_NEEDS(LIST, "body", &body)));
    if (json_object_get(json, "count") ? condition || test : !condition)
        return rota_refuse(loader,
                           "a while has either a \"count\", or a \"condition\" and its \"test\"");
    loader->variant->may_not_end |= condition != NULL;
    step->detail = count;
    step->is_resumable = true;
    step->function = condition ? run_tested : run_counted;
    rota_plan *plans;
    ROTA_TRY(make_plans(loader, step, condition ? 2 : 1, &plans));
    if (condition) {
        rota_dtype dtype;
        ROTA_TRY(load_condition(loader, step, condition, &dtype));
        if (dtype != ROTA_BOOL)
            return rota_refuse(loader, "\"condition\" must be bool, not %s",
                               rota_dtype_name(dtype));
        ROTA_TRY_IN(rota_load_plan(loader, test, plans++), loader->error, "test");
    }
    ROTA_TRY_IN(rota_load_plan(loader, body, plans), loader->error, "body");
    return ROTA_OK;
}

rota_status rota_load_conditional_step(rota_loader *loader, json_t *json, rota_step *step) {
    json_t *condition = NULL;
    json_t *branches = NULL;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_STEP_FIELDS,
                              ROTA_NEEDS(ANY, "condition", &condition),
                              ROTA_NEEDS(LIST, "branches", &branches)));
    rota_dtype dtype;
    ROTA_TRY(load_condition(loader, step, condition, &dtype));
    size_t count = json_array_size(branches);
    if (dtype == ROTA_BOOL ? count != 2 : dtype != ROTA_I32 || count == 0)
        return rota_refuse(loader,
                           "a conditional has a bool and two branches, or an i32 and at least "
                           "one; this has %s and %zu",
                           rota_dtype_name(dtype), count);
    step->function = dtype == ROTA_BOOL ? run_by_truth : run_by_index;
    step->is_resumable = true;
    rota_plan *plans;
    ROTA_TRY(make_plans(loader, step, count, &plans));
    for (size_t i = 0; i < count; i++) {
        json_t *branch = json_array_get(branches, i);
        if (!json_is_array(branch))
            return rota_refuse(loader, "branch %zu must be a list of steps", i);
        ROTA_TRY_IN(rota_load_plan(loader, branch, &plans[i]), loader->error, "branch %zu", i);
    }
    return ROTA_OK;
}

rota_status rota_load_call_step(rota_loader *loader, json_t *json, rota_step *step) {
    const char *name = NULL;
    ROTA_TRY(
        rota_read_fields(json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(TEXT, "plan", &name)));
    step->name = step->name ? step->name : name;
    step->function = run_call;
    step->is_resumable = true;
    step->plan_count = 1;
    step->plans = rota_table_get(loader->loaded_plans, name);
    if (step->plans)
        return ROTA_OK;
    if (json_object_get(loader->loaded_plans, name))
        return rota_refuse(loader, "plan \"%s\" calls itself", name);
    json_t *steps = json_object_get(loader->plans, name);
    if (!json_is_array(steps))
        return rota_refuse(loader, "\"plans\" has no list of steps named \"%s\"", name);
    rota_plan *plan;
    ROTA_TRY(make_plans(loader, step, 1, &plan));
    ROTA_TRY(rota_table_set(loader, loader->loaded_plans, name, NULL));
    ROTA_TRY_IN(rota_load_plan(loader, steps, plan), loader->error, "plan \"%s\"", name);
    return rota_table_set(loader, loader->loaded_plans, name, plan);
}

rota_status rota_load_fail_step(rota_loader *loader, json_t *json, rota_step *step) {
    const char *message = NULL;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_STEP_FIELDS,
                              ROTA_NEEDS(TEXT, "message", &message)));
    ROTA_TRY(rota_keep_text(loader, &message));
    step->detail = message;
    step->function = run_fail;
    loader->variant->may_fail = true;
    return ROTA_OK;
}
