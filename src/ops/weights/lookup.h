/* Row i of `out` is column indices[i] of the widened weights. An index is clamped to the columns.
 */
#ifndef ROTA_OPS_WEIGHTS_LOOKUP_H
#define ROTA_OPS_WEIGHTS_LOOKUP_H

#include "ops/weights/weights.h"

#include <rota/pool.h>

/* Where one of the weights' arrays is read. */
typedef struct rota_lookup_source {
    const char *data;
    const rota_layout *layout; /* of `data`, or null if it lies as its view says */
} rota_lookup_source;

typedef struct rota_lookup {
    const rota_weights *weights; /* one matrix, which has columns and can be decoded */
    rota_lookup_source sources[ROTA_WEIGHT_PARTS];
    const int32_t *indices;
    size_t count;
    float *out;
} rota_lookup;

size_t rota_lookup_tasks(const rota_weights *weights, size_t count);

void rota_lookup_run(const rota_lookup *lookup, rota_pool *pool);

#endif
