/* The innermost parts of attention. Each takes one tile of keys into the running softmax of some
 * rows: it finds their scores, rescales what the rows have so far, and adds the weighted values. */
#ifndef ROTA_OPS_ATTENTION_KERNELS_H
#define ROTA_OPS_ATTENTION_KERNELS_H

#include <rota/tensor.h>

/* The sizes of tiles set the order of sums, so changing them changes results. */
#define ROTA_PANEL_TILE ((size_t)96)
#define ROTA_FEW_TILE ((size_t)32)
#define ROTA_FEW_LANES ((size_t)8)

#define ROTA_PANEL_VECTORS ((size_t)3)
#define ROTA_MOST_PANEL_ROWS (16 * ROTA_PANEL_VECTORS)
#define ROTA_MOST_FEW_ROWS ((size_t)16)

/* A kernel may read keys and values in whole groups of this many rows and columns. */
#define ROTA_TILE_GROUP ((size_t)8)

/* Some rows of a matrix whose columns are dense. */
typedef struct rota_tile {
    const char *data;
    size_t step; /* in bytes */
    rota_dtype dtype;
} rota_tile;

/* Many rows, one in each lane, so that no sum crosses lanes. Each array is transposed: it has one
 * line of the kernel's `panel_rows` numbers for each term, key or column. */
typedef struct rota_panel_turn {
    size_t vectors; /* that hold rows */
    size_t key_width, value_width;
    const float *queries;
    float *largest, *totals, *sums;

    rota_tile keys, values; /* of f32, and readable in whole groups */
    size_t first, count;    /* the tile's place among all the keys */
    float *scores;          /* room for a line for each key, in whole groups */

    const float *cap;             /* or null */
    const float *addends;         /* or null; for the scores */
    bool addends_are_shared;      /* one number for each key, rather than a line */
    const int32_t *starts, *ends; /* or null; other keys get no weight */
} rota_panel_turn;

/* A few rows, each with vectors of its own. Both widths are multiples of ROTA_FEW_LANES. */
typedef struct rota_few_turn {
    size_t rows;
    size_t key_width, value_width;
    const float *queries;
    float *largest, *totals, *sums; /* `totals` has ROTA_FEW_LANES for each row */

    rota_tile keys, values;
    size_t first, count;
    size_t ahead; /* the cache is asked for the keys and values that are this many further on */

    const float *cap;
    const float *const *addends;  /* or null; `count` for each row, or null */
    const int32_t *starts, *ends; /* or null */
} rota_few_turn;

typedef void rota_panel_kernel(const rota_panel_turn *turn);
typedef void rota_few_kernel(const rota_few_turn *turn);

/* Copies `count` rows as f32, with zeros up to a multiple of ROTA_TILE_GROUP columns. */
typedef void rota_widen_kernel(rota_tile from, size_t count, size_t width, float *to,
                               size_t to_step);

typedef struct rota_attention_kernels {
    size_t panel_rows;
    rota_panel_kernel *panel;
    rota_few_kernel *few;
    rota_widen_kernel *widen;
    bool few_widens; /* it takes f16 and bf16 as well */
} rota_attention_kernels;

/* Memory sets their pace, so AVX-512 uses these too. */
rota_few_kernel rota_attend_few_avx2;
rota_widen_kernel rota_widen_tile_avx2;

#endif
