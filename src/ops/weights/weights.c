/* Checks weights, and packs their arrays. */
#include "ops/weights/weights.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"

static rota_status check_blocks(const rota_weights *self, rota_weight_part part, size_t blocks,
                                rota_error *error) {
    const char *key = part == ROTA_SCALES ? "scales" : self->has_offsets ? "offsets" : "zeros";
    rota_view view = self->arrays[part].view;
    rota_type values = self->arrays[ROTA_VALUES].view.type;
    rota_dtype dtype = view.type.dtype;
    if (dtype != ROTA_F32 && dtype != ROTA_F16 && dtype != ROTA_BF16)
        return rota_fail(error, ROTA_INVALID, "\"%s\" is %s, and must be f32, f16 or bf16", key,
                         rota_type_text(view.type).text);
    if (!rota_same_type((rota_type){dtype, view.type.rank - 2, view.type.dims},
                        (rota_type){dtype, values.rank - 2, values.dims}) ||
        column_count(view) != self->n)
        return rota_fail(error, ROTA_INVALID,
                         "\"%s\" is %s, and must have the batches and columns of \"b\", %s", key,
                         rota_type_text(view.type).text, rota_type_text(values).text);
    if (row_count(view) != blocks)
        return rota_fail(error, ROTA_INVALID, "\"%s\" has %zu blocks, and \"scales\" has %zu", key,
                         row_count(view), blocks);
    if (blocks == 0 ? self->k != 0 : self->k % blocks != 0)
        return rota_fail(error, ROTA_INVALID, "\"%s\" has %zu blocks, which must divide %zu terms",
                         key, blocks, self->k);
    return ROTA_OK;
}

rota_status rota_weights_prepare(rota_weights *self, rota_error *error) {
    rota_view values = self->arrays[ROTA_VALUES].view;
    self->k = row_count(values) * self->format->terms;
    self->n = column_count(values);
    self->block = rota_max(self->k, 1);
    rota_view first =
        self->arrays[rota_weights_have(self, ROTA_SCALES) ? ROTA_SCALES : ROTA_SHIFTS].view;
    for (rota_weight_part part = ROTA_SCALES; part < ROTA_WEIGHT_PARTS; part++) {
        if (!rota_weights_have(self, part))
            continue;
        ROTA_TRY(check_blocks(self, part, row_count(first), error));
        if (self->k > 0 && row_step(self->arrays[part].view) != 0)
            self->block = self->k / row_count(first);
    }
    return ROTA_OK;
}

void rota_weights_lay_out(rota_weights *self, bool is_for_dots) {
    const rota_weight_format *format = self->format;
    for (rota_weight_part part = 0; part < ROTA_WEIGHT_PARTS; part++) {
        if (!rota_weights_have(self, part))
            continue;
        rota_view view = self->arrays[part].view;
        rota_layout layout = {rota_dtype_size(view.type.dtype), 1, format->columns, 1};
        if (part == ROTA_VALUES) {
            layout.word = format->word;
            layout.padding = is_for_dots ? ROTA_GROUP_TERMS / format->terms : format->word;
            layout.may_be_dealt = format->kind != ROTA_WEIGHT_F32;
            layout.flip = is_for_dots != format->is_excess ? format->flip : 0;
        } else {
            layout.has_one_row = row_step(view) == 0;
            layout.has_one_panel = column_step(view) == 0;
        }
        rota_layout_measure(&layout, view);
        self->arrays[part].layout = layout;
    }
}

size_t rota_weight_array_size(const rota_weight_array *self) {
    return rota_mul_capped(rota_distinct_matrices(self->view), self->layout.matrix_bytes);
}

void rota_weight_array_pack(const rota_weight_array *self, const void *data, char *packed) {
    const rota_layout *layout = &self->layout;
    for (size_t i = 0; layout->matrix_bytes && i < rota_distinct_matrices(self->view); i++)
        rota_layout_pack(layout, self->view,
                         (const char *)data + rota_distinct_offset(self->view, i) * layout->element,
                         packed + i * layout->matrix_bytes);
}

void rota_weight_array_unpack(const rota_weight_array *self, const char *packed, void *data) {
    const rota_layout *layout = &self->layout;
    for (size_t i = 0; layout->matrix_bytes && i < rota_distinct_matrices(self->view); i++)
        rota_layout_unpack(layout, self->view, packed + i * layout->matrix_bytes,
                           (char *)data + rota_distinct_offset(self->view, i) * layout->element);
}

const char *rota_weight_array_matrix(const rota_weight_array *self, const void *data,
                                     size_t batch) {
    if (!self->view.strides || self->layout.matrix_bytes == 0)
        return NULL;
    if (self->is_packed)
        return self->packed + rota_distinct_index(self->view, batch) * self->layout.matrix_bytes;
    return (const char *)data +
           rota_view_offset(self->view, self->view.type.rank - 2, batch) * self->layout.element;
}
