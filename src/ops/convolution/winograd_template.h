/* The transforms of F(2x2, 3x3). Along one axis, with inputs d and taps g:
 *
 *   m0 = (d0 - d2) g0                 y0 = m0 + (m1 + m2) / 2
 *   m1 = (d1 + d2) (g0 + g2 + g1)     y1 = (m1 - m2) / 2 - m3
 *   m2 = (d2 - d1) (g0 + g2 - g1)
 *   m3 = (d1 - d3) g2
 *
 * So y0 does not read d3, nor y1 d0: an output depends on its own window alone. */
#include "ops/convolution/kernels.h"
#include "ops/vectors.h"

#define TILES_AHEAD 4

INLINE void input_points(floats d0, floats d1, floats d2, floats d3, floats *points) {
    points[0] = d0 - d2;
    points[1] = d1 + d2;
    points[2] = d2 - d1;
    points[3] = d1 - d3;
}

INLINE void input_row(const rota_tile *tile, size_t row, size_t at, size_t lanes, floats *points) {
    floats d[ROTA_TILE_SIDE];
    EACH(j, ROTA_TILE_SIDE) d[j] = load_floats(tile->in[row * ROTA_TILE_SIDE + j] + at, lanes);
    input_points(d[0], d[1], d[2], d[3], points);
}

/* The rows are taken in an order that keeps only three of them in registers. */
INLINE void transform_input(const rota_tile *tile, size_t at, size_t lanes, float *to,
                            size_t step) {
    floats upper[ROTA_TILE_SIDE];
    floats lower[ROTA_TILE_SIDE];
    floats outer[ROTA_TILE_SIDE];
    input_row(tile, 0, at, lanes, outer);
    input_row(tile, 2, at, lanes, lower);
    EACH(j, ROTA_TILE_SIDE) * (floats *)(to + j * step) = outer[j] - lower[j];
    input_row(tile, 1, at, lanes, upper);
    EACH(j, ROTA_TILE_SIDE) * (floats *)(to + (4 + j) * step) = upper[j] + lower[j];
    EACH(j, ROTA_TILE_SIDE) * (floats *)(to + (8 + j) * step) = lower[j] - upper[j];
    input_row(tile, 3, at, lanes, outer);
    EACH(j, ROTA_TILE_SIDE) * (floats *)(to + (12 + j) * step) = upper[j] - outer[j];
}

static void transform_inputs(const rota_tiles *given) {
    const rota_tiles all = *given;
    for (size_t t = 0; t < all.count; t++) {
        float *to = all.points + t * all.tile_step;
        size_t at = 0;
        for (; at + FLOAT_LANES <= all.length; at += FLOAT_LANES)
            transform_input(&all.tiles[t], all.first + at, FLOAT_LANES, to + at, all.point_step);
        if (at < all.length)
            transform_input(&all.tiles[t], all.first + at, all.length - at, to + at,
                            all.point_step);
    }
}

#define PANEL_VECTORS (ROTA_PANEL_FLOATS / FLOAT_LANES)

/* Each cache line is read whole at once, since the taps compete for the same sets. */
INLINE void transform_weight_row(const rota_tile_weights *all, bool is_inner) {
    const size_t length = all->channels * ROTA_PANEL_FLOATS;
    const float *taps = all->taps + (is_inner ? 0 : 2 * all->row * length);
    const floats sign = splat(all->row == 1 ? 1 : -1);
#define TAP(index) (*(const floats *)(taps + (index)*length + at + v * FLOAT_LANES))
    for (size_t at = 0; at < length; at += ROTA_PANEL_FLOATS) {
        floats g[PANEL_VECTORS][3];
        EACH(j, 3) EACH(v, PANEL_VECTORS) {
            g[v][j] = TAP(j);
            if (is_inner)
                g[v][j] = fused(TAP(3 + j), sign, g[v][j] + TAP(6 + j));
        }
        floats *to = (floats *)(all->points + at);
        const size_t step = all->point_step / FLOAT_LANES;
        EACH(v, PANEL_VECTORS) to[v] = g[v][0];
        EACH(v, PANEL_VECTORS) to[step + v] = g[v][0] + g[v][2] + g[v][1];
        EACH(v, PANEL_VECTORS) to[2 * step + v] = g[v][0] + g[v][2] - g[v][1];
        EACH(v, PANEL_VECTORS) to[3 * step + v] = g[v][2];
    }
#undef TAP
}

static void transform_weights(const rota_tile_weights *given) {
    const rota_tile_weights all = *given;
    if (all.row == 1 || all.row == 2)
        transform_weight_row(&all, true);
    else
        transform_weight_row(&all, false);
}

INLINE void output_pair(floats m0, floats m1, floats m2, floats m3, floats *y) {
    y[0] = fused(m1 + m2, splat(0.5F), m0);
    y[1] = fused(m1 - m2, splat(0.5F), -m3);
}

/* Returns the sum of the outputs, which is finite only if they all are. */
INLINE floats transform_output(const rota_tile *tile, size_t at, size_t lanes, const float *from,
                               size_t step, bool accumulates) {
    floats rows[ROTA_TILE_SIDE][2];
#define POINT(j) (*(const floats *)(from + (i * ROTA_TILE_SIDE + (j)) * step))
    EACH(i, ROTA_TILE_SIDE) output_pair(POINT(0), POINT(1), POINT(2), POINT(3), rows[i]);
#undef POINT
    floats total = splat(0);
    EACH(j, 2) {
        floats y[2];
        output_pair(rows[0][j], rows[1][j], rows[2][j], rows[3][j], y);
        EACH(i, 2) {
            float *to = tile->out[2 * i + j] + at;
            if (accumulates)
                y[i] += load_floats(to, lanes);
            store_floats(to, y[i], lanes);
        }
        total += y[0] + y[1];
    }
    if (lanes < FLOAT_LANES)
        total = choose(first_lanes(lanes), total, splat(0));
    return total;
}

static bool transform_outputs(const rota_tiles *given, bool accumulates) {
    const rota_tiles all = *given;
    floats spoiled = splat(0); /* zeros, or NaN */
    for (size_t t = 0; t < all.count; t++) {
        const rota_tile *tile = &all.tiles[t];
        const float *from = all.points + t * all.tile_step;
        /* Outputs are too far apart for the processor's own prefetching. */
        for (size_t at = 0; t + TILES_AHEAD < all.count && at < all.length; at += ROTA_PANEL_FLOATS)
            EACH(i, ROTA_TILE_OUTPUTS)
        __builtin_prefetch(tile[TILES_AHEAD].out[i] + all.first + at, 1);
        size_t at = 0;
        for (; at + FLOAT_LANES <= all.length; at += FLOAT_LANES)
            spoiled += 0 * transform_output(tile, all.first + at, FLOAT_LANES, from + at,
                                            all.point_step, accumulates);
        if (at < all.length)
            spoiled += 0 * transform_output(tile, all.first + at, all.length - at, from + at,
                                            all.point_step, accumulates);
    }
    bool is_finite = true;
    for (size_t i = 0; i < FLOAT_LANES; i++)
        is_finite &= spoiled[i] == 0;
    return is_finite;
}
