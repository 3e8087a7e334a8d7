/* The two ways to run attention. Which is taken depends only on the shapes. */
#ifndef ROTA_OPS_ATTENTION_WAYS_H
#define ROTA_OPS_ATTENTION_WAYS_H

#include "ops/attention/rows.h"

/* Lays out a workspace. With a `base` of 0, it serves to count the bytes. */
typedef struct rota_carver {
    uintptr_t base;
    size_t used;
} rota_carver;

static inline void *rota_carve(rota_carver *carver, size_t size) {
    void *piece = (void *)(carver->base + carver->used);
    carver->used += (size + 63) / 64 * 64;
    return piece;
}

/* few.c: up to ROTA_MOST_FEW_ROWS, as in decoding, where reading the keys takes the time. */
void rota_prepare_few_rows(rota_attention *attention);
void rota_attend_few_rows(const rota_attending *call, rota_pool *pool);

/* many.c: more, where the products take the time. */
void rota_prepare_many_rows(rota_attention *attention);
void rota_attend_many_rows(const rota_attending *call, rota_pool *pool);

#endif
