/* The "pooling" step. */
#include "base/checked.h"
#include "ops/convolution/pooling.h"
#include "program/step_windows.h"

#include <string.h>

static rota_status run_pooling(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    rota_pooling_run(step->detail, args[0].data, args[1].data, run->pool);
    return ROTA_OK;
}

static rota_status load_kind(rota_loader *loader, const char *name, rota_pooling_kind *kind) {
    static const char *const names[] = {
        [ROTA_POOL_MAX] = "max", [ROTA_POOL_MIN] = "min", [ROTA_POOL_SUM] = "sum"};
    for (*kind = 0; *kind < ROTA_COUNT(names); ++*kind)
        if (strcmp(name, names[*kind]) == 0)
            return ROTA_OK;
    return rota_refuse(loader, "\"kind\" must be \"max\", \"min\" or \"sum\"");
}

rota_status rota_load_pooling_step(rota_loader *loader, json_t *json, rota_step *step) {
    rota_pooling *self;
    ROTA_KEEP(loader, self, 1);
    json_t *operands[2] = {NULL};
    json_t *windows = NULL;
    json_t *shape = NULL;
    const char *kind = NULL;
    ROTA_TRY(rota_read_fields(
        json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(ANY, "input", &operands[0]),
        ROTA_NEEDS(ANY, "out", &operands[1]), ROTA_NEEDS(TEXT, "kind", &kind),
        ROTA_NEEDS(LIST, "shape", &shape), ROTA_NEEDS(LIST, "windows", &windows)));
    rota_operand input;
    rota_operand out;
    ROTA_TRY(rota_load_operand(loader, step, "input", operands[0], ROTA_STRIDED, &input));
    ROTA_TRY(rota_load_operand(loader, step, "out", operands[1], ROTA_WRITES, &out));
    if (rota_operands_overlap(&input, &out))
        return rota_refuse(loader, "\"out\" overlaps \"input\"");
    self->input = input.view;
    self->out = out.view.type;
    ROTA_TRY(load_kind(loader, kind, &self->kind));
    ROTA_TRY(rota_load_windows(loader, windows, (size_t)self->out.rank - 2, self->windows));
    size_t axes = json_array_size(windows);
    if (json_array_size(shape) != axes)
        return rota_refuse(loader, "\"shape\" needs a length for each window");
    int64_t taps[ROTA_CONVOLUTION_AXES];
    ROTA_TRY(rota_read_integers(shape, "shape", 1, axes, taps, loader->error));
    for (size_t i = 0; i < axes; i++)
        self->windows[ROTA_CONVOLUTION_AXES - axes + i].taps = taps[i];
    ROTA_TRY(rota_pooling_prepare(self, NULL, loader->error));
    step->workgroups = self->most_tasks;
    step->detail = self;
    step->function = run_pooling;
    return ROTA_OK;
}
