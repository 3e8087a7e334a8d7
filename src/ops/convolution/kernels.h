/* The f32 kernels of convolution and pooling. Except in `multiply_narrow`, each output has a lane
 * of its own, so its bits are the same with any instruction set that has fused multiply-add. */
#ifndef ROTA_OPS_CONVOLUTION_KERNELS_H
#define ROTA_OPS_CONVOLUTION_KERNELS_H

#include "ops/strip.h"

#define ROTA_PANEL_FLOATS (ROTA_PANEL_BYTES / sizeof(float))

#define ROTA_NARROW_FEATURES 4

/* Some features of some pixels of an output. Pixel `p` is at `data + p * step`. */
typedef struct rota_outputs {
    float *data;
    size_t step;
    const size_t *pixels;
    size_t count, columns;
} rota_outputs;

/* What follows a sum: min(max((sum - mean) * scale + bias + add, 0), ceiling). A pointer is null,
 * or is at the first of the columns. */
typedef struct rota_ending {
    const float *mean, *scale, *bias;
    const float *add;
    size_t add_step;
    bool relu;
    float ceiling;
} rota_ending;

/* Terms that are neighbours in both factors. Offsets count floats. */
typedef struct rota_terms {
    size_t a, b, count;
} rota_terms;

/* What a kernel prefetches while it multiplies. `at` moves on by `rate` sixteenths of a byte for
 * each term of each strip, or as fast as it can. If there are `pieces`, `end` ends the first,
 * and `at` goes from each to the next. */
typedef struct rota_prefetch {
    uintptr_t at;
    size_t rate;
    uintptr_t end;
    size_t pieces, piece, piece_step;
} rota_prefetch;

/* One chain of the sums of some pixels. The factors of the i-th lie around `a + a_offsets[i]`. */
typedef struct rota_chain {
    rota_outputs out;
    bool accumulates;
    const rota_ending *ending; /* or null */

    const float *a;
    const size_t *a_offsets;
    const float *b; /* whole panels */
    size_t b_panel;
    const rota_terms *terms;
    size_t term_runs;

    rota_prefetch ahead;
} rota_chain;

/* Winograd's F(2x2, 3x3) turns 4x4 inputs into 2x2 outputs, with 16 products for each channel. */
enum {
    ROTA_TILE_SIDE = 4,
    ROTA_TILE_POINTS = ROTA_TILE_SIDE * ROTA_TILE_SIDE,
    ROTA_TILE_OUTPUTS = 4,
    ROTA_TILE_TAPS = 9,
};

typedef struct rota_tile {
    const float *in[ROTA_TILE_POINTS];
    float *out[ROTA_TILE_OUTPUTS];
} rota_tile;

/* Some channels, or features, of a list of tiles, and their transforms. That of point `p` of tile
 * `t` is at `points + p * point_step + t * tile_step`, with room for whole vectors. */
typedef struct rota_tiles {
    const rota_tile *tiles;
    size_t count;
    size_t first, length;
    float *points;
    size_t point_step, tile_step;
} rota_tiles;

/* Some channels of one panel of a 3x3 kernel, and one row of the points of their transform. */
typedef struct rota_tile_weights {
    const float *taps;
    size_t channels;
    size_t row;
    float *points;
    size_t point_step;
} rota_tile_weights;

typedef enum rota_pooling_kind {
    ROTA_POOL_MAX,
    ROTA_POOL_MIN,
    ROTA_POOL_SUM,
} rota_pooling_kind;

typedef struct rota_line_tap {
    size_t input;
    ptrdiff_t weight;
} rota_line_tap;

/* Evenly spaced windows of one shape. Steps and offsets count floats, and channels are dense. */
typedef struct rota_line {
    size_t pixels, channels;
    const float *input, *weights;
    float *out;
    size_t input_step, out_step;
    const rota_line_tap *taps;
    size_t tap_count;
} rota_line;

typedef struct rota_convolution_kernels {
    size_t lanes, width; /* the columns in a vector, and in the registers, by whole panels */
    void (*multiply)(rota_chain *chain);
    /* For up to ROTA_NARROW_FEATURES, with panels of one column. */
    void (*multiply_narrow)(rota_chain *chain);
    void (*end)(const rota_outputs *out, const rota_ending *ending);

    void (*transform_inputs)(const rota_tiles *tiles);
    void (*transform_weights)(const rota_tile_weights *weights);
    /* Writes the tiles' outputs, or adds to them. Returns whether all are then finite. */
    bool (*transform_outputs)(const rota_tiles *tiles, bool accumulates);

    void (*pool)(const rota_line *line, rota_pooling_kind kind);
    void (*weigh)(const rota_line *line); /* sums each channel's inputs times its weights */
} rota_convolution_kernels;

extern const rota_convolution_kernels rota_convolution_avx512, rota_convolution_avx2,
    rota_convolution_neon, rota_convolution_portable;

#endif
