#include "ops/weights/lookup.h"

#include "base/checked.h"
#include "base/tensor.h"
#include "base/tuning.h"
#include "ops/copy.h"
#include "pool/pool.h"

enum {
    PIECE = 512 /* terms that are widened at once */
};

/* Widens those terms of a column of one array. Scales may begin inside a packed word, if a matmul
 * has the same matrix as its weights. */
static void read_column(const rota_lookup *self, rota_weight_part part, rota_span terms,
                        size_t column, float *to) {
    rota_view view = self->weights->arrays[part].view;
    const rota_weight_format *format = part == ROTA_VALUES
                                           ? self->weights->format
                                           : rota_find_weight_format(NULL, view.type.dtype);
    rota_lookup_source source = self->sources[part];
    rota_span rows = {terms.first / format->terms, terms.count / format->terms};
    size_t element = rota_dtype_size(view.type.dtype);
    size_t early = source.layout ? rows.first % source.layout->word : 0;
    float elements[PIECE + 1];
    if (source.layout)
        rota_layout_read_column(source.layout, source.data,
                                (rota_span){rows.first - early, rows.count + early}, column,
                                (char *)elements, 1);
    else
        rota_copy_plane(source.data +
                            (rows.first * row_step(view) + column * column_step(view)) * element,
                        elements, (rota_copy_axis){1},
                        (rota_copy_axis){rows.count, row_step(view) * element, element}, element);
    format->decode((const char *)elements + early * element, terms.count, to);
}

/* Multiplies those terms by their scales, or adds their offsets, or subtracts their zeros. */
static void apply(const rota_lookup *self, rota_weight_part part, rota_span terms, size_t column,
                  float *to) {
    if (!rota_weights_have(self->weights, part))
        return;
    size_t block = self->weights->block;
    size_t first = terms.first / block;
    rota_span blocks = {first, (terms.first + terms.count - 1) / block + 1 - first};
    float factors[PIECE];
    read_column(self, part, blocks, column, factors);
    for (size_t i = 0, at = 0; i < blocks.count; i++) {
        size_t end = rota_min((first + i + 1) * block - terms.first, terms.count);
        float factor = part == ROTA_SCALES || self->weights->has_offsets ? factors[i] : -factors[i];
        for (; at < end; at++)
            to[at] = part == ROTA_SCALES ? to[at] * factor : to[at] + factor;
    }
}

static size_t rows_per_task(const rota_weights *weights) {
    return rota_div_up(ROTA_LOOKUP_TASK_ELEMENTS, weights->k + 1);
}

static void lookup_task(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const rota_lookup *self = context;
    const rota_weights *weights = self->weights;
    size_t rows = rows_per_task(weights);
    for (size_t row = task * rows; row < rota_min((task + 1) * rows, self->count); row++) {
        int32_t index = self->indices[row];
        size_t column = index < 0 ? 0 : rota_min((size_t)index, weights->n - 1);
        for (size_t term = 0; term < weights->k; term += PIECE) {
            rota_span terms = {term, rota_min(PIECE, weights->k - term)};
            float *to = self->out + row * weights->k + term;
            read_column(self, ROTA_VALUES, terms, column, to);
            apply(self, weights->has_offsets ? ROTA_SCALES : ROTA_SHIFTS, terms, column, to);
            apply(self, weights->has_offsets ? ROTA_SHIFTS : ROTA_SCALES, terms, column, to);
        }
    }
}

size_t rota_lookup_tasks(const rota_weights *weights, size_t count) {
    return weights->k ? rota_div_up(count, rows_per_task(weights)) : 0;
}

void rota_lookup_run(const rota_lookup *self, rota_pool *pool) {
    rota_pool_for(pool, rota_lookup_tasks(self->weights, self->count), lookup_task, self,
                  self->weights);
}
