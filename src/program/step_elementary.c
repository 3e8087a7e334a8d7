/* The "elementary" step. */
#include "base/tensor.h"
#include "ops/elementary/elementary.h"
#include "program/step.h"

#include <string.h>

typedef struct elementary_step {
    rota_elementary_kernel *kernel;
    rota_elementary_function function;
} elementary_step;

/* The operands are `out`, `x` and perhaps `y`. */
static rota_status run_elementary(const rota_step *step, const rota_kernel_arg *args,
                                  rota_run *run) {
    const elementary_step *self = step->detail;
    const rota_kernel_arg *y = &args[step->operand_count - 1];
    size_t size = args[0].size;
    rota_elements elements = {self->function, args[1].data,         y->data,
                              args[0].data,   size / sizeof(float), args[1].size == size,
                              y->size == size};
    rota_elementary_run(self->kernel, &elements, run->pool);
    return ROTA_OK;
}

static rota_status load_argument(rota_loader *loader, rota_step *step, const char *key,
                                 json_t *json, const rota_operand *out) {
    rota_operand argument;
    ROTA_TRY(rota_load_operand(loader, step, key, json, ROTA_READS, &argument));
    rota_type type = argument.view.type;
    if (!rota_same_type(type, out->view.type) && !rota_same_type(type, (rota_type){ROTA_F32}))
        return rota_refuse(loader, "\"%s\": expected %s or f32[], got %s", key,
                           rota_type_text(out->view.type).text, rota_type_text(type).text);
    if (rota_operands_overlap(&argument, out))
        return rota_refuse(loader, "\"out\" overlaps \"%s\"", key);
    return ROTA_OK;
}

rota_status rota_load_elementary_step(rota_loader *loader, json_t *json, rota_step *step) {
    static const char *const names[] = {"sin", "cos", "tan", "atan2", "pow"};
    const char *name = NULL;
    json_t *x = NULL;
    json_t *y = NULL;
    json_t *result = NULL;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_STEP_FIELDS,
                              ROTA_NEEDS(TEXT, "function", &name), ROTA_NEEDS(ANY, "x", &x),
                              ROTA_MAY_HAVE(ANY, "y", &y), ROTA_NEEDS(ANY, "out", &result)));
    rota_elementary_function function = 0;
    while (function < ROTA_ELEMENTARY_FUNCTIONS && strcmp(name, names[function]) != 0)
        function++;
    if (function == ROTA_ELEMENTARY_FUNCTIONS)
        return rota_fail(loader->error, ROTA_UNSUPPORTED, "this Rota has no function \"%s\"", name);
    if ((function >= ROTA_ATAN2) != (y != NULL))
        return rota_refuse(loader, "%s takes %s \"y\"", name, y ? "no" : "a");

    rota_operand out;
    ROTA_TRY(rota_load_operand(loader, step, "out", result, ROTA_WRITES, &out));
    if (out.view.type.dtype != ROTA_F32)
        return rota_refuse(loader, "\"out\" is %s, and must be f32",
                           rota_type_text(out.view.type).text);
    ROTA_TRY(load_argument(loader, step, "x", x, &out));
    if (y)
        ROTA_TRY(load_argument(loader, step, "y", y, &out));
    step->workgroups = rota_elementary_tasks(rota_type_count(out.view.type));
    elementary_step *self;
    ROTA_KEEP(loader, self, 1);
    *self = (elementary_step){rota_strip_kernels_here(0)->elementary, function};
    step->detail = self;
    step->function = run_elementary;
    return ROTA_OK;
}
