/* Functions of f32 elements that XLA's kernels would ask libm for, one element at a time.
 *
 * Each is worked out in f64 and rounded once, so its error is under 0.51 of the last place. No
 * multiply-add is fused, so every instruction set gives the same bits. Arguments that are huge, not
 * finite or otherwise special go to libm. */
#ifndef ROTA_OPS_ELEMENTARY_ELEMENTARY_H
#define ROTA_OPS_ELEMENTARY_ELEMENTARY_H

#include "ops/strip.h"

#include <rota/pool.h>

typedef enum rota_elementary_function {
    ROTA_SIN,
    ROTA_COS,
    ROTA_TAN,
    ROTA_ATAN2, /* from here on they take two arguments */
    ROTA_POW,
    ROTA_ELEMENTARY_FUNCTIONS,
} rota_elementary_function;

/* out[i] = f(x[i * x_step], y[i * y_step]), where a step is 1 or 0. `y` is never null. */
typedef struct rota_elements {
    rota_elementary_function function;
    const float *x, *y;
    float *out;
    size_t count, x_step, y_step;
} rota_elements;

typedef void rota_elementary_kernel(const rota_elements *elements);

rota_elementary_kernel rota_elementary_avx512, rota_elementary_avx2, rota_elementary_neon,
    rota_elementary_portable;

size_t rota_elementary_tasks(size_t count);

/* `out` overlaps neither argument. */
void rota_elementary_run(rota_elementary_kernel *kernel, const rota_elements *elements,
                         rota_pool *pool);

#endif
