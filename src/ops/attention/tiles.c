#include "ops/attention/tiles.h"

#include "base/checked.h"
#include "ops/vectors.h"

/* This file has the portable set's vectors, which every CPU can shuffle cheaply. */
_Static_assert(FLOAT_LANES == 4, "blocks are 4 by 4");

static const float zeros[ROTA_MAX_HEAD_WIDTH];

INLINE void transpose(floats x[4]) {
    floats low01 = {x[0][0], x[1][0], x[0][1], x[1][1]};
    floats low23 = {x[2][0], x[3][0], x[2][1], x[3][1]};
    floats high01 = {x[0][2], x[1][2], x[0][3], x[1][3]};
    floats high23 = {x[2][2], x[3][2], x[2][3], x[3][3]};
    x[0] = (floats){low01[0], low01[1], low23[0], low23[1]};
    x[1] = (floats){low01[2], low01[3], low23[2], low23[3]};
    x[2] = (floats){high01[0], high01[1], high23[0], high23[1]};
    x[3] = (floats){high01[2], high01[3], high23[2], high23[3]};
}

void rota_rows_to_lines(const float *const *rows, const float *factors, size_t count, size_t padded,
                        size_t width, float *lines, size_t step) {
    for (size_t row = 0; row < padded; row += 4) {
        const float *from[4];
        floats factor;
        EACH(j, 4) {
            from[j] = row + j < count && rows[row + j] ? rows[row + j] : zeros;
            factor[j] = row + j < count && factors ? factors[row + j] : 1;
        }
        float *to = lines + row;
        size_t at = 0;
        for (; at + 4 <= width; at += 4, to += 4 * step) {
            floats x[4];
            EACH(j, 4) x[j] = load_floats(from[j] + at, 4);
            transpose(x);
            EACH(j, 4) store_floats(to + j * step, x[j] * factor, 4);
        }
        for (; at < width; at++, to += step)
            store_floats(to, (floats){from[0][at], from[1][at], from[2][at], from[3][at]} * factor,
                         4);
    }
}

void rota_lines_to_rows(const float *lines, size_t step, const float *divisors, size_t count,
                        size_t width, float *const *rows, float *probes) {
    float spare[ROTA_MAX_HEAD_WIDTH];
    for (size_t row = 0; row < count; row += 4) {
        float *to[4];
        EACH(j, 4) to[j] = row + j < count ? rows[row + j] : spare;
        const floats factor = 1 / load_floats(divisors + row, 4);
        const float *from = lines + row;
        floats probe = {0};
        size_t at = 0;
        for (; at + 4 <= width; at += 4, from += 4 * step) {
            floats x[4];
            EACH(j, 4) x[j] = load_floats(from + j * step, 4) * factor;
            probe += ((x[0] + x[1]) + (x[2] + x[3])) * 0;
            transpose(x);
            EACH(j, 4) store_floats(to[j] + at, x[j], 4);
        }
        for (; at < width; at++, from += step) {
            floats x = load_floats(from, 4) * factor;
            probe += x * 0;
            EACH(j, 4) to[j][at] = x[j];
        }
        store_floats(probes + row, probe, 4);
    }
}

/* For a matrix that is stored by columns: each is widened, and then they are transposed. */
static void pack_columns(const rota_attention_kernels *kernels, rota_matrix from, size_t count,
                         float *to, size_t to_step) {
    float widened[ROTA_TILE_GROUP][ROTA_PANEL_TILE];
    const float *columns[ROTA_TILE_GROUP];
    for (size_t at = 0; at < from.width; at += ROTA_TILE_GROUP) {
        size_t some = rota_min(ROTA_TILE_GROUP, from.width - at);
        rota_tile tile = {from.data + at * from.column_step, from.column_step, from.dtype};
        bool is_wide = from.dtype == ROTA_F32;
        if (!is_wide)
            kernels->widen(tile, some, count, widened[0], ROTA_PANEL_TILE);
        for (size_t i = 0; i < some; i++)
            columns[i] = is_wide ? (const float *)(tile.data + i * tile.step) : widened[i];
        rota_rows_to_lines(columns, NULL, some, ROTA_TILE_GROUP, count, to + at, to_step);
    }
}

static void pack_scattered(const rota_attention_kernels *kernels, rota_matrix from, size_t count,
                           float *to, size_t to_step) {
    union {
        uint32_t wide[ROTA_MAX_HEAD_WIDTH];
        uint16_t narrow[ROTA_MAX_HEAD_WIDTH];
    } dense;
    for (size_t row = 0; row < count; row++, from.data += from.step, to += to_step) {
        for (size_t i = 0; i < from.width; i++)
            if (from.dtype == ROTA_F32)
                memcpy(&dense.wide[i], from.data + i * from.column_step, sizeof *dense.wide);
            else
                memcpy(&dense.narrow[i], from.data + i * from.column_step, sizeof *dense.narrow);
        kernels->widen((rota_tile){(const char *)&dense, 0, from.dtype}, 1, from.width, to, 0);
    }
}

void rota_pack_tile(const rota_attention_kernels *kernels, rota_matrix from, rota_range rows,
                    float *to, size_t to_step) {
    size_t size = from.dtype == ROTA_F32 ? 4 : 2;
    size_t count = rota_range_length(rows);
    from.data += (size_t)rows.first * from.step;
    if (from.column_step == size)
        kernels->widen((rota_tile){from.data, from.step, from.dtype}, count, from.width, to,
                       to_step);
    else if (from.step == size)
        pack_columns(kernels, from, count, to, to_step);
    else
        pack_scattered(kernels, from, count, to, to_step);
}
