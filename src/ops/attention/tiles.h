/* Copies keys and values, however they are stored, to the layout that attention's kernels read. */
#ifndef ROTA_OPS_ATTENTION_TILES_H
#define ROTA_OPS_ATTENTION_TILES_H

#include "ops/attention/rows.h"

extern const float rota_zero_row[ROTA_MAX_HEAD_WIDTH];

/* Floats from one packed row to the next: an odd number of cache lines, so that a column is spread
 * over all the sets of the cache. */
static inline size_t rota_packed_step(size_t width) {
    return ((width + 15) / 16 | 1) * 16;
}

/* Copies those rows as f32, with zeros up to a multiple of ROTA_TILE_GROUP columns. */
void rota_pack_tile(const rota_attention_kernels *kernels, rota_matrix from, rota_range rows,
                    float *to, size_t to_step);

#endif
