/* Copies that put attention's operands in the layouts that its kernels read. */
#ifndef ROTA_OPS_ATTENTION_TILES_H
#define ROTA_OPS_ATTENTION_TILES_H

#include "ops/attention/rows.h"

/* Floats from one packed row to the next: an odd number of cache lines, so that a column is spread
 * over all the sets of the cache. */
static inline size_t rota_packed_step(size_t width) {
    return ((width + 15) / 16 | 1) * 16;
}

/* Copies those rows as f32, with zeros up to a multiple of ROTA_TILE_GROUP columns. */
void rota_pack_tile(const rota_attention_kernels *kernels, rota_matrix from, rota_range rows,
                    float *to, size_t to_step);

/* lines[i * step + row] = rows[row][i] * factors[row], for i below `width`. A null row gives zeros,
 * and so do those from `count` up to `padded`, which is a multiple of 4. `factors` may be null. */
void rota_rows_to_lines(const float *const *rows, const float *factors, size_t count, size_t padded,
                        size_t width, float *lines, size_t step);

/* rows[row][i] = lines[i * step + row] / divisors[row]. Sets probes[row] to 0 if those are all
 * finite, and otherwise to NaN. Lines, divisors and probes have a multiple of 4 numbers. */
void rota_lines_to_rows(const float *lines, size_t step, const float *divisors, size_t count,
                        size_t width, float *const *rows, float *probes);

#endif
