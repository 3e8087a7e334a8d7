/* Attention: softmax(query . key) . value, by tiles of keys and with a running softmax, so that the
 * scores are never stored.
 *
 * A head is one index of the batch axes. Its rows, which have two axes of their own, share its keys
 * and values. A key is hidden from a row if it is outside the row's range, if the mask is false, or
 * if the bias is ROTA_HIDING_BIAS or less. A hidden key is left out wherever its weight is 0, and
 * then nothing that it or its value holds can reach the result. */
#ifndef ROTA_OPS_ATTENTION_H
#define ROTA_OPS_ATTENTION_H

#include "ops/live.h"
#include "ops/strip.h"
#include "ops/view.h"

#include <rota/pool.h>

#define ROTA_MAX_HEAD_WIDTH 512
#define ROTA_MAX_KEYS (1 << 30)
#define ROTA_HIDING_BIAS (-1e9F)

/* With B for the batch axes, and T and G for those of the rows. */
typedef enum rota_attention_operand {
    ROTA_QUERY,   /* f32[B, T, G, D] */
    ROTA_KEY,     /* [B, S, D] of f32, f16 or bf16 */
    ROTA_VALUE,   /* [B, S, E] of f32, f16 or bf16 */
    ROTA_RESULT,  /* f32[B, T, G, E] */
    ROTA_SCALE,   /* f32[B, T, G]; this and those that follow are optional */
    ROTA_CAP,     /* f32[]: the scaled product x becomes cap * tanh(x) */
    ROTA_BIAS,    /* f32[B, T, G, S] */
    ROTA_MASK,    /* bool[B, T, G, S] */
    ROTA_STARTS,  /* i32[B, T, G] */
    ROTA_ENDS,    /* i32[B, T, G] */
    ROTA_FILL,    /* f32[]; -inf by default */
    ROTA_LENGTHS, /* i32[B]: the keys past it do not exist, whatever the masking */
    ROTA_ATTENTION_OPERANDS
} rota_attention_operand;

/* What the mask and the range do to the score of a key that they hide. */
typedef enum rota_masking {
    ROTA_REPLACE,             /* it is the fill */
    ROTA_REPLACE_BEFORE_BIAS, /* it is the fill plus the bias */
    ROTA_ADD,                 /* the fill is added */
    ROTA_DROP,                /* there is none, and a row without keys gives zeros */
} rota_masking;

typedef struct rota_attention {
    /* The caller sets these. An absent operand has null strides. The last stride of the query, the
     * result, the bias and the mask is 1. No size is 0. */
    rota_view views[ROTA_ATTENTION_OPERANDS];
    rota_masking masking;

    /* The rest is rota_attention_prepare's. */
    const struct rota_attention_kernels *kernels;
    uint32_t batch_axes;
    size_t heads, rows, keys, key_width, value_width;
    size_t most_tasks;
    size_t shared_workspace, thread_workspace; /* in bytes */

    /* For few rows. A unit is some neighbouring heads, whose keys are cut into parts. */
    size_t unit_heads, most_parts;

    /* For many rows. A block is some of a head's panels, which go over its keys together. */
    size_t panels, most_block_panels;
} rota_attention;

typedef struct rota_attention_data {
    void *operands[ROTA_ATTENTION_OPERANDS]; /* null if absent; the result overlaps no other */

    /* Or null. The address of each index of the first batch axis, in place of its stride. */
    char *const *key_table, *const *value_table;

    const rota_live *live;                     /* or null; its axes are over batches and rows */
    char *shared_workspace, *thread_workspace; /* aligned to 64 */
} rota_attention_data;

/* `kernels` may be null for the fastest. */
void rota_attention_prepare(rota_attention *attention, const rota_strip_kernels *kernels);

/* The result's bits depend neither on the pool, nor on which fused instruction set runs it. */
void rota_attention_run(const rota_attention *attention, const rota_attention_data *data,
                        rota_pool *pool);

#endif
