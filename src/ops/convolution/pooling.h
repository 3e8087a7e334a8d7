/* The maximum, minimum or sum of each window of f32, in up to three dimensions:
 *
 *   out[n, p..., c] = kind over q... of input[n, x..., c], with x as in window.h
 *
 * Padding and holes are left out. A window with nothing else gives -inf, inf or 0. */
#ifndef ROTA_OPS_CONVOLUTION_POOLING_H
#define ROTA_OPS_CONVOLUTION_POOLING_H

#include "ops/convolution/lines.h"
#include "ops/view.h"

#include <rota/pool.h>

typedef struct rota_pooling {
    /* The caller sets these, and each window's `taps`. `out` is dense, and so is the last axis of
     * `input`. With fewer than three axes, the last windows are used. */
    rota_pooling_kind kind;
    rota_view input;
    rota_type out;
    rota_window windows[ROTA_CONVOLUTION_AXES];

    /* The rest is rota_pooling_prepare's. */
    const rota_convolution_kernels *kernels;
    size_t pixels, channels, most_tasks;
} rota_pooling;

/* `kernels` may be null for the fastest. Refuses shapes and types that do not fit together. */
rota_status rota_pooling_prepare(rota_pooling *pooling, const rota_strip_kernels *kernels,
                                 rota_error *error);

void rota_pooling_run(const rota_pooling *pooling, const float *input, float *out, rota_pool *pool);

#endif
