/* The "lookup" step. */
#include "base/tensor.h"
#include "program/step_weights.h"

enum {
    INDICES,
    TABLE,
    OUT
};

typedef struct lookup_step {
    rota_weights weights;
    rota_step_weights b;
    const rota_packed_matrix *copies[ROTA_WEIGHT_PARTS];
    size_t count;
} lookup_step;

static rota_status run_lookup(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    const lookup_step *self = step->detail;
    rota_lookup lookup = {&self->weights, .indices = args[INDICES].data, self->count,
                          args[OUT].data};
    for (size_t i = 0; i < ROTA_WEIGHT_PARTS; i++)
        lookup.sources[i] = rota_packed_or(self->copies[i], args[self->b.places[i]].data);
    rota_lookup_run(&lookup, run->pool);
    return ROTA_OK;
}

static rota_status check_operands(rota_loader *loader, const rota_step *step, lookup_step *self) {
    const rota_operand *operands = rota_step_operand(loader, step, 0);
    rota_type indices = operands[INDICES].view.type;
    if (indices.dtype != ROTA_I32 || indices.rank != 1)
        return rota_refuse(loader, "\"indices\" is %s, and must be a vector of i32",
                           rota_type_text(indices).text);
    self->count = (size_t)indices.dims[0];
    if (!self->weights.format->decode || (self->weights.n == 0 && self->count > 0))
        return rota_refuse(loader, "no column of f32 can be looked up in %s",
                           rota_type_text(operands[TABLE].view.type).text);
    rota_type out = {ROTA_F32, 2, (int64_t[]){indices.dims[0], (int64_t)self->weights.k}};
    if (!rota_same_type(operands[OUT].view.type, out))
        return rota_refuse(loader, "\"out\": expected %s, got %s", rota_type_text(out).text,
                           rota_type_text(operands[OUT].view.type).text);
    for (size_t i = 0; i < OUT; i++)
        if (rota_operands_overlap(&operands[i], &operands[OUT]))
            return rota_refuse(loader, "\"out\" overlaps \"%s\"", i == TABLE ? "b" : "indices");
    return ROTA_OK;
}

rota_status rota_load_lookup_step(rota_loader *loader, json_t *json, rota_step *step) {
    json_t *indices = NULL;
    json_t *out = NULL;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_STEP_FIELDS, ROTA_WEIGHT_FIELDS,
                              ROTA_NEEDS(ANY, "indices", &indices), ROTA_NEEDS(ANY, "out", &out)));
    rota_operand table;
    ROTA_TRY(rota_load_operand(loader, step, "indices", indices, ROTA_READS, NULL));
    ROTA_TRY(
        rota_load_operand(loader, step, "b", json_object_get(json, "b"), ROTA_STRIDED, &table));
    ROTA_TRY(rota_load_operand(loader, step, "out", out, ROTA_WRITES, NULL));
    if (table.view.type.rank != 2)
        return rota_refuse(loader, "\"b\" is %s, which is not a matrix",
                           rota_type_text(table.view.type).text);
    lookup_step *self;
    ROTA_KEEP(loader, self, 1);
    self->weights.arrays[ROTA_VALUES].view = table.view;
    self->b = (rota_step_weights){&self->weights, {TABLE}};
    ROTA_TRY(rota_load_weights(loader, json, step, OUT, &self->b));
    ROTA_TRY(check_operands(loader, step, self));
    for (rota_weight_part part = 0; part < ROTA_WEIGHT_PARTS; part++)
        if (rota_weights_have(&self->weights, part))
            ROTA_TRY(rota_ask_for_packed(loader,
                                         rota_step_operand(loader, step, self->b.places[part]),
                                         &self->copies[part]));
    step->workgroups = rota_lookup_tasks(&self->weights, self->count);
    step->detail = self;
    step->function = run_lookup;
    return ROTA_OK;
}
