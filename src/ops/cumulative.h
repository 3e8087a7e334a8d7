/* Running sums, products, maxima and minima along an axis.
 *
 * A running sum of f32 is kept in f64, and one of f64 is compensated, so neither drifts however
 * long the axis is. A NaN stays in all later results. */
#ifndef ROTA_OPS_CUMULATIVE_H
#define ROTA_OPS_CUMULATIVE_H

#include <rota/pool.h>
#include <rota/tensor.h>

typedef enum rota_reducer {
    ROTA_RUNNING_SUM,
    ROTA_RUNNING_PRODUCT,
    ROTA_RUNNING_MAX,
    ROTA_RUNNING_MIN,
    ROTA_REDUCERS,
} rota_reducer;

/* Does `width` neighbouring lines, whose elements are `step` apart. */
typedef void rota_lines_kernel(const void *input, void *out, size_t length, ptrdiff_t step,
                               size_t width);

typedef struct rota_cumulative {
    rota_lines_kernel *kernel;
    size_t element;
    size_t planes, length, width; /* the axes before the one, it, and those after it */
    bool is_reversed;
    size_t planes_per_task, band, bands, tasks; /* a band is some of a plane's width */
} rota_cumulative;

/* Returns false if the type has no such reducer. */
bool rota_cumulative_prepare(rota_cumulative *cumulative, rota_type type, size_t axis,
                             rota_reducer reducer, bool is_reversed);

/* Both are dense, and they do not overlap. */
void rota_cumulative_run(const rota_cumulative *cumulative, const void *input, void *out,
                         rota_pool *pool);

#endif
