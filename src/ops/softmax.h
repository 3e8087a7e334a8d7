/* The softmax of each row of floats, in one visit: while a row is in the cache, and only as much of
 * it as is not padding. */
#ifndef ROTA_OPS_SOFTMAX_H
#define ROTA_OPS_SOFTMAX_H

#include "ops/live.h"
#include "ops/strip.h"
#include "ops/view.h"

#include <rota/pool.h>

typedef struct rota_softmax {
    /* The caller sets these. */
    size_t rows, width;
    rota_view lengths; /* an i32 for each row; or zeroed, if all are whole */

    /* The rest is rota_softmax_prepare's. */
    rota_softmax_kernel *kernel;
    size_t rows_per_length; /* neighbours that read the same one */
    size_t most_tasks;
} rota_softmax;

/* `input` and `out` are dense, and do not overlap. */
typedef struct rota_softmax_data {
    const float *input;
    float *out;
    float scale;
    const int32_t *lengths;
    const rota_live *live; /* or null; its axes are over rows */
} rota_softmax_data;

/* `kernels` may be null for the fastest. */
void rota_softmax_prepare(rota_softmax *softmax, const rota_strip_kernels *kernels);
void rota_softmax_run(const rota_softmax *softmax, const rota_softmax_data *data, rota_pool *pool);

#endif
