/* The "convolution" step. */
#include "base/checked.h"
#include "ops/convolution.h"
#include "program/step_live.h"
#include "program/step_product.h"

#include <stdio.h>

typedef struct convolution_step {
    rota_convolution convolution;
    const rota_padding *padding; /* or null */
} convolution_step;

static rota_status run_convolution(const rota_step *step, const rota_kernel_arg *args,
                                   rota_run *run) {
    const convolution_step *self = step->detail;
    rota_matmul_data data = rota_product_data(step, args, run);
    rota_live live;
    if (self->padding)
        data.live = rota_find_live(self->padding, run, &live);
    rota_convolution_run(&self->convolution, &data, run->shared_workspace, run->pool);
    return ROTA_OK;
}

static bool skips(const void *convolution, rota_padded_axis axis) {
    return rota_convolution_skips(convolution, axis);
}

static rota_status load_window(rota_loader *loader, json_t *json, rota_window *window) {
    *window = (rota_window){.stride = 1, .input_dilation = 1, .kernel_dilation = 1};
    ROTA_TRY(rota_read_fields(json, loader->error,
                              ROTA_MAY_HAVE(INTEGER, "stride", &window->stride),
                              ROTA_MAY_HAVE(INTEGER, "padding", &window->padding),
                              ROTA_MAY_HAVE(INTEGER, "input_dilation", &window->input_dilation),
                              ROTA_MAY_HAVE(INTEGER, "kernel_dilation", &window->kernel_dilation),
                              ROTA_MAY_HAVE(FLAG, "reversed", &window->is_reversed)));
    if (window->stride < 1 || window->input_dilation < 1 || window->kernel_dilation < 1)
        return rota_refuse(loader, "strides and dilations must be 1 or more");
    if (window->padding < -(int64_t)ROTA_MAX_TENSOR_BYTES ||
        window->padding > (int64_t)ROTA_MAX_TENSOR_BYTES)
        return rota_fail(loader->error, ROTA_LIMIT, "the padding is past the limit of 2^40");
    return ROTA_OK;
}

rota_status rota_load_convolution_step(rota_loader *loader, json_t *json, rota_step *step) {
    convolution_step *self;
    ROTA_KEEP(loader, self, 1);
    rota_convolution *convolution = &self->convolution;
    json_t *live = NULL;
    json_t *windows = NULL;
    ROTA_TRY(rota_read_fields(
        json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(ANY, "input", NULL),
        ROTA_NEEDS(ANY, "kernel", NULL), ROTA_NEEDS(ANY, "out", NULL),
        ROTA_MAY_HAVE(ANY, "add", NULL), ROTA_MAY_HAVE(FLAG, "relu", &convolution->relu),
        ROTA_NEEDS(LIST, "windows", &windows), ROTA_MAY_HAVE(LIST, "live", &live)));
    ROTA_TRY(rota_load_product(loader, json, step,
                               (const char *[]){"input", "kernel", "out", "add"},
                               (rota_view *[]){&convolution->input, &convolution->kernel,
                                               &convolution->out, &convolution->add}));
    size_t axes = json_array_size(windows);
    if (axes > ROTA_CONVOLUTION_AXES || axes + 3 != convolution->out.type.rank)
        return rota_refuse(loader,
                           "\"windows\" needs an object for each of up to three spatial axes");
    char layout[32];
    unsigned reversals = 0;
    for (size_t i = 0; i < axes; i++) {
        rota_window *window = &convolution->windows[ROTA_CONVOLUTION_AXES - axes + i];
        ROTA_TRY_IN(load_window(loader, json_array_get(windows, i), window), loader->error,
                    "window %zu", i);
        reversals = 2 * reversals + window->is_reversed;
    }
    snprintf(layout, sizeof layout, "taps reversed %u", reversals);

    convolution->kernel_is_constant = rota_product_has_weights(loader, step);
    ROTA_TRY(rota_convolution_prepare(convolution, NULL, loader->error));
    rota_product_axes loops = {convolution->out.type,        1, 0, 1, skips, convolution,
                               convolution->shared_workspace};
    ROTA_TRY(rota_load_live(loader, live, loops, step, &self->padding));
    ROTA_TRY(rota_pack_weights(loader, step, layout, &convolution->matmul));
    rota_reserve_workspace(loader, convolution->shared_workspace, convolution->workspace);
    step->workgroups = convolution->most_tasks;
    step->detail = self;
    step->function = run_convolution;
    return ROTA_OK;
}
