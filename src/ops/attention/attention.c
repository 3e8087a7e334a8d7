#include "ops/attention/attention.h"

#include "ops/attention/ways.h"

#include <math.h>

enum {
    LEAST_PANEL_ROWS = 8,
    LEAST_KEYS_TO_CUT = 256
};

/* In between, what counts is that only the way for few rows can share out one head's keys. */
static bool has_few_rows(const rota_attention *self) {
    return self->rows < LEAST_PANEL_ROWS ||
           (self->rows <= ROTA_MOST_FEW_ROWS && self->keys >= LEAST_KEYS_TO_CUT);
}

void rota_attention_prepare(rota_attention *self, const rota_strip_kernels *kernels) {
    self->kernels = (kernels ? kernels : rota_strip_kernels_here(0))->attention;
    rota_view query = self->views[ROTA_QUERY];
    uint32_t axes = self->batch_axes = query.type.rank - 3;
    self->heads = rota_view_leading(query, axes);
    self->rows = (size_t)query.type.dims[axes] * (size_t)query.type.dims[axes + 1];
    self->keys = (size_t)self->views[ROTA_KEY].type.dims[axes];
    self->key_width = (size_t)query.type.dims[axes + 2];
    self->value_width = (size_t)self->views[ROTA_VALUE].type.dims[axes + 1];
    (has_few_rows(self) ? rota_prepare_few_rows : rota_prepare_many_rows)(self);
}

void rota_attention_run(const rota_attention *self, const rota_attention_data *data,
                        rota_pool *pool) {
    const float *fill = data->operands[ROTA_FILL];
    rota_attending call = {self, data, data->operands[ROTA_CAP], fill ? *fill : -INFINITY};
    (has_few_rows(self) ? rota_attend_few_rows : rota_attend_many_rows)(&call, pool);
}
