/* A matrix of weights [..., k, n] in one of the formats, with its scales and shifts by blocks. */
#ifndef ROTA_OPS_WEIGHTS_WEIGHTS_H
#define ROTA_OPS_WEIGHTS_WEIGHTS_H

#include "ops/weights/layout.h"
#include "ops/weights/tile.h"

/* A row of the table of formats. `kind` indexes each instruction set's kernels. */
typedef struct rota_weight_format {
    const char *name;
    rota_weight_kind kind;
    rota_dtype dtype; /* of its elements */
    size_t terms;     /* in an element */
    size_t word;      /* elements in a packed word */
    size_t columns;   /* in a panel */
    uint8_t flip;     /* for the dot kernels, which read integers as unsigned */
    uint32_t bias;    /* what that adds to each */

    /* Widens `count` neighbouring terms of a column. */
    void (*decode)(const void *elements, size_t count, float *to);
    bool is_excess; /* it is stored with `flip` applied, so the widening kernels need that undone */
} rota_weight_format;

/* The format of that name whose elements are `dtype`, or null. Without a name, an element is one
 * term. */
const rota_weight_format *rota_find_weight_format(const char *name, rota_dtype dtype);

typedef enum rota_weight_part {
    ROTA_VALUES,
    ROTA_SCALES,
    ROTA_SHIFTS, /* zeros or offsets */
    ROTA_WEIGHT_PARTS
} rota_weight_part;

typedef struct rota_weight_array {
    rota_view view; /* zeroed if there is no such array */
    bool is_packed; /* it never changes, so it will be packed once */
    rota_layout layout;
    const char *packed; /* set from rota_weight_array_pack, before the first run */
} rota_weight_array;

/* A weight is (value - zero) * scale, or value * scale + offset. */
typedef struct rota_weights {
    const rota_weight_format *format;
    rota_weight_array arrays[ROTA_WEIGHT_PARTS]; /* scales and shifts are [..., blocks, n] */
    bool has_offsets;
    const rota_weight_format *rounded_to; /* bf16 or f16, if a matmul then rounds the weight */

    /* The rest is rota_weights_prepare's. */
    size_t k, n;
    size_t block; /* terms that share a scale and a shift */
} rota_weights;

static inline bool rota_weights_have(const rota_weights *weights, rota_weight_part part) {
    return weights->arrays[part].view.strides != NULL;
}

/* Refuses arrays that do not fit together. They have the same rank, of two or more. */
rota_status rota_weights_prepare(rota_weights *weights, rota_error *error);

/* Chooses the layouts, for the dot kernels or else for widening. */
void rota_weights_lay_out(rota_weights *weights, bool is_for_dots);

/* A matrix that repeats along a batch axis is packed once. `packed` is aligned and has that size.
 */
size_t rota_weight_array_size(const rota_weight_array *array);
void rota_weight_array_pack(const rota_weight_array *array, const void *data, char *packed);

/* The reverse, which gives the same bits. */
void rota_weight_array_unpack(const rota_weight_array *array, const char *packed, void *data);

/* Where that batch's matrix begins: in the packed copy if there is one, and otherwise in `data`. */
const char *rota_weight_array_matrix(const rota_weight_array *array, const void *data,
                                     size_t batch);

#endif
