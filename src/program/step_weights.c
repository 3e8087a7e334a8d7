#include "program/step_weights.h"

#include "base/tensor.h"
#include "program/packing.h"
#include "program/step_product.h"

#include <stdio.h>

bool rota_describes_weights(json_t *json) {
    return json_object_get(json, "format") || json_object_get(json, "scales") ||
           json_object_get(json, "zeros") || json_object_get(json, "offsets") ||
           json_object_get(json, "round_b");
}

static rota_status load_factors(rota_loader *loader, json_t *json, rota_step *step, size_t out,
                                rota_step_weights *self, rota_weight_part part, const char *key) {
    if (!json_object_get(json, key))
        return ROTA_OK;
    self->places[part] = step->operand_count;
    rota_operand operand;
    ROTA_TRY(
        rota_load_operand(loader, step, key, json_object_get(json, key), ROTA_STRIDED, &operand));
    rota_type values = self->weights->arrays[ROTA_VALUES].view.type;
    if (operand.view.type.rank < 2 || operand.view.type.rank > values.rank)
        return rota_refuse(loader, "\"%s\" is %s, and must be [..., blocks, columns] for %s", key,
                           rota_type_text(operand.view.type).text, rota_type_text(values).text);
    if (rota_operands_overlap(&operand, rota_step_operand(loader, step, out)))
        return rota_refuse(loader, "\"out\" overlaps \"%s\"", key);
    self->weights->arrays[part].view = operand.view;
    return rota_broadcast(loader, &self->weights->arrays[part].view, values);
}

rota_status rota_load_weights(rota_loader *loader, json_t *json, rota_step *step, size_t out,
                              rota_step_weights *self) {
    rota_weights *weights = self->weights;
    const char *name = json_string_value(json_object_get(json, "format"));
    rota_dtype dtype = weights->arrays[ROTA_VALUES].view.type.dtype;
    weights->format = rota_find_weight_format(name, dtype);
    if (!weights->format)
        return rota_fail(loader->error, ROTA_UNSUPPORTED,
                         "there are no weights of %s%s%s: \"b\" is f32, bf16, f16 or i8, or u8 "
                         "with the format \"int4\", \"excess8\" or \"excess128\"",
                         rota_dtype_name(dtype), name ? " in the format " : "", name ? name : "");
    weights->has_offsets = json_object_get(json, "offsets") != NULL;
    if (weights->has_offsets && json_object_get(json, "zeros"))
        return rota_refuse(loader, "give \"zeros\" or \"offsets\", not both");
    ROTA_TRY(load_factors(loader, json, step, out, self, ROTA_SCALES, "scales"));
    ROTA_TRY(load_factors(loader, json, step, out, self, ROTA_SHIFTS,
                          weights->has_offsets ? "offsets" : "zeros"));
    return rota_weights_prepare(weights, loader->error);
}

static void pack(const void *array, const void *data, char *packed) {
    rota_weight_array_pack(array, data, packed);
}

static void unpack(const void *array, const char *packed, void *data) {
    rota_weight_array_unpack(array, packed, data);
}

rota_status rota_pack_weight_arrays(rota_loader *loader, const rota_step *step,
                                    const rota_step_weights *self) {
    for (rota_weight_part part = 0; part < ROTA_WEIGHT_PARTS; part++) {
        rota_weight_array *array = &self->weights->arrays[part];
        if (!array->is_packed)
            continue;
        rota_layout layout = array->layout;
        char name[96];
        snprintf(name, sizeof name, "words %zu %zu %d %d %d %d", layout.word, layout.padding,
                 layout.may_be_dealt, layout.flip, layout.has_one_row, layout.has_one_panel);
        const rota_operand *operand = rota_step_operand(loader, step, self->places[part]);
        rota_packer packer = {name, rota_weight_array_size(array), array, pack, unpack};
        ROTA_TRY(rota_pack_later(loader, operand, packer, &array->packed));
        if (packer.size > 0)
            ROTA_TRY(rota_offer_packed(loader, operand, layout, &array->packed));
    }
    return ROTA_OK;
}

/* An operand of a lookup that was loaded before the offer. */
typedef struct waiting_operand {
    struct waiting_operand *next;
    rota_variant *variant;
    size_t index;
} waiting_operand;

struct rota_packed_matrix {
    rota_layout layout;
    const char *const *packed; /* null until it is offered */
    waiting_operand *waiting;
};

static rota_status find_matrix(rota_loader *loader, const rota_operand *operand,
                               rota_packed_matrix **matrix) {
    rota_view view = operand->view;
    char key[160];
    /* The stride of an axis of one index says nothing. */
    snprintf(key, sizeof key, "matrix %p %zu %d %zu:%zu %zu:%zu", (const void *)operand->buffer,
             operand->offset, view.type.dtype, row_count(view),
             row_count(view) > 1 ? row_step(view) : 0, column_count(view),
             column_count(view) > 1 ? column_step(view) : 0);
    *matrix = rota_table_get(loader->packed_keys, key);
    if (*matrix)
        return ROTA_OK;
    ROTA_KEEP(loader, *matrix, 1);
    return rota_table_set(loader, loader->packed_keys, key, *matrix);
}

rota_status rota_offer_packed(rota_loader *loader, const rota_operand *operand, rota_layout layout,
                              const char *const *packed) {
    rota_packed_matrix *matrix;
    ROTA_TRY(find_matrix(loader, operand, &matrix));
    if (matrix->packed)
        return ROTA_OK;
    for (const waiting_operand *each = matrix->waiting; each; each = each->next)
        each->variant->operands[each->index].is_packed = true;
    *matrix = (rota_packed_matrix){layout, packed};
    return ROTA_OK;
}

rota_status rota_ask_for_packed(rota_loader *loader, const rota_operand *operand,
                                const rota_packed_matrix **found) {
    /* "prepare" runs before anything is packed. */
    if (operand->buffer->kind != ROTA_CONSTANT || loader->variant == loader->program->prepare)
        return ROTA_OK;
    rota_packed_matrix *matrix;
    ROTA_TRY(find_matrix(loader, operand, &matrix));
    waiting_operand *waiting;
    ROTA_KEEP(loader, waiting, 1);
    *waiting = (waiting_operand){matrix->waiting, loader->variant,
                                 (size_t)(operand - loader->variant->operands)};
    matrix->waiting = waiting;
    loader->variant->operands[waiting->index].is_packed = matrix->packed != NULL;
    *found = matrix;
    return ROTA_OK;
}

rota_lookup_source rota_packed_or(const rota_packed_matrix *matrix, const void *data) {
    return matrix && matrix->packed ? (rota_lookup_source){*matrix->packed, &matrix->layout}
                                    : (rota_lookup_source){data};
}
