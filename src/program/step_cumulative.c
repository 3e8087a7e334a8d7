/* The "cumulative" step. */
#include "base/tensor.h"
#include "ops/cumulative.h"
#include "program/step.h"

#include <string.h>

static rota_status run_cumulative(const rota_step *step, const rota_kernel_arg *args,
                                  rota_run *run) {
    rota_cumulative_run(step->detail, args[0].data, args[1].data, run->pool);
    return ROTA_OK;
}

rota_status rota_load_cumulative_step(rota_loader *loader, json_t *json, rota_step *step) {
    static const char *const names[ROTA_REDUCERS] = {"sum", "product", "max", "min"};
    json_t *source = NULL;
    json_t *result = NULL;
    const char *name = NULL;
    size_t axis = 0;
    bool is_reversed = false;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_STEP_FIELDS,
                              ROTA_NEEDS(ANY, "input", &source), ROTA_NEEDS(ANY, "out", &result),
                              ROTA_NEEDS(TEXT, "reducer", &name), ROTA_NEEDS(SIZE, "axis", &axis),
                              ROTA_MAY_HAVE(FLAG, "reversed", &is_reversed)));
    rota_operand input;
    rota_operand out;
    ROTA_TRY(rota_load_operand(loader, step, "input", source, ROTA_READS, &input));
    ROTA_TRY(rota_load_operand(loader, step, "out", result, ROTA_WRITES, &out));
    rota_type type = input.view.type;
    if (!rota_same_type(type, out.view.type))
        return rota_refuse(loader, "\"out\": expected %s, got %s", rota_type_text(type).text,
                           rota_type_text(out.view.type).text);
    if (rota_operands_overlap(&input, &out))
        return rota_refuse(loader, "\"out\" overlaps \"input\"");
    if (axis >= type.rank)
        return rota_refuse(loader, "%s has no axis %zu", rota_type_text(type).text, axis);

    rota_reducer reducer = 0;
    while (reducer < ROTA_REDUCERS && strcmp(name, names[reducer]) != 0)
        reducer++;
    rota_cumulative *cumulative;
    ROTA_KEEP(loader, cumulative, 1);
    if (reducer == ROTA_REDUCERS ||
        !rota_cumulative_prepare(cumulative, type, axis, reducer, is_reversed))
        return rota_fail(loader->error, ROTA_UNSUPPORTED, "there is no cumulative \"%s\" of %s",
                         name, rota_dtype_name(type.dtype));
    step->workgroups = cumulative->tasks;
    step->detail = cumulative;
    step->function = run_cumulative;
    return ROTA_OK;
}
