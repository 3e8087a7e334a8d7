/* The "matmul" step. */
#include "base/tensor.h"
#include "ops/complex_matmul.h"
#include "program/step_live.h"
#include "program/step_product.h"

typedef struct matmul_step {
    rota_matmul matmul;
    const rota_padding *padding; /* or null */
} matmul_step;

static rota_status run_matmul(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    const matmul_step *self = step->detail;
    rota_matmul_data data = rota_product_data(step, args, run);
    rota_live live;
    if (self->padding)
        data.live = rota_find_live(self->padding, run, &live);
    rota_matmul_run(&self->matmul, &data, run->pool);
    return ROTA_OK;
}

static bool skips(const void *matmul, rota_padded_axis axis) {
    return rota_matmul_skips(matmul, axis);
}

rota_status rota_load_matmul_step(rota_loader *loader, json_t *json, rota_step *step) {
    matmul_step *self;
    ROTA_KEEP(loader, self, 1);
    rota_matmul *matmul = &self->matmul;
    json_t *live = NULL;
    ROTA_TRY(rota_read_fields(
        json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(ANY, "a", NULL),
        ROTA_NEEDS(ANY, "b", NULL), ROTA_NEEDS(ANY, "out", NULL), ROTA_MAY_HAVE(ANY, "add", NULL),
        ROTA_MAY_HAVE(FLAG, "relu", &matmul->relu), ROTA_MAY_HAVE(LIST, "live", &live)));
    ROTA_TRY(
        rota_load_product(loader, json, step, (const char *[]){"a", "b", "out", "add"},
                          (rota_view *[]){&matmul->a, &matmul->b, &matmul->out, &matmul->add}));
    matmul->b_is_packed = rota_product_has_weights(loader, step);
    rota_type out = matmul->out.type;
    size_t parts = rota_dtype_kind(matmul->b.type.dtype) == 'c' ? 2 : 1;
    if (parts == 2) {
        rota_complex_matmul *storage;
        ROTA_KEEP(loader, storage, 1);
        ROTA_TRY(rota_matmul_make_real(matmul, storage, loader->error));
    }
    ROTA_TRY(rota_matmul_prepare(matmul, NULL, loader->error));
    rota_product_axes axes = {out, matmul->batch_axes, matmul->k / parts, parts, skips, matmul};
    ROTA_TRY(rota_load_live(loader, live, axes, step, &self->padding));
    ROTA_TRY(rota_pack_weights(loader, step, "panels", matmul));
    rota_reserve_workspace(loader, 0, matmul->workspace);
    step->workgroups = matmul->most_tasks;
    step->detail = self;
    step->function = run_matmul;
    return ROTA_OK;
}
