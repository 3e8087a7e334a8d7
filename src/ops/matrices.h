/* A view as a batch of matrices, which are its last two axes. */
#ifndef ROTA_OPS_MATRICES_H
#define ROTA_OPS_MATRICES_H

#include "ops/view.h"

static inline size_t row_count(rota_view view) {
    return (size_t)view.type.dims[view.type.rank - 2];
}

static inline size_t column_count(rota_view view) {
    return (size_t)view.type.dims[view.type.rank - 1];
}

static inline size_t row_step(rota_view view) {
    return (size_t)view.strides[view.type.rank - 2];
}

static inline size_t column_step(rota_view view) {
    return (size_t)view.strides[view.type.rank - 1];
}

/* The number of matrices, when those that repeat along a batch axis count once. */
size_t rota_distinct_matrices(rota_view view);

/* Which of them that batch has. */
size_t rota_distinct_index(rota_view view, size_t batch);

/* The offset, in elements, of the one with that index. */
size_t rota_distinct_offset(rota_view view, size_t index);

#endif
