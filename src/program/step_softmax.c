/* The "softmax" step. */
#include "base/tensor.h"
#include "ops/softmax.h"
#include "program/step_live.h"

typedef struct softmax_step {
    rota_softmax softmax;
    const rota_padding *padding; /* or null */
    uint32_t scale, lengths;     /* their places among the operands, or 0 */
} softmax_step;

static rota_status run_softmax(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    const softmax_step *self = step->detail;
    rota_live live;
    rota_softmax_data data = {args[0].data, args[1].data,
                              self->scale ? *(const float *)args[self->scale].data : 1,
                              self->lengths ? args[self->lengths].data : NULL,
                              self->padding ? rota_find_live(self->padding, run, &live) : NULL};
    rota_softmax_run(&self->softmax, &data, run->pool);
    return ROTA_OK;
}

static bool skips(const void *softmax, rota_padded_axis axis) {
    (void)softmax;
    return axis.loop == ROTA_OVER_ROWS;
}

/* Takes the operand under `key`, if there is one, and sets its place. */
static rota_status load_more(rota_loader *loader, json_t *json, rota_step *step, const char *key,
                             unsigned access, rota_type type, uint32_t *place) {
    if (!json_object_get(json, key))
        return ROTA_OK;
    *place = step->operand_count;
    rota_operand operand;
    ROTA_TRY(rota_load_operand(loader, step, key, json_object_get(json, key), access, &operand));
    if (!rota_same_type(operand.view.type, type))
        return rota_refuse(loader, "\"%s\": expected %s, got %s", key, rota_type_text(type).text,
                           rota_type_text(operand.view.type).text);
    /* The place of "out" is 1. */
    if (rota_operands_overlap(&operand, rota_step_operand(loader, step, *place > 1)))
        return rota_refuse(loader, "\"out\" overlaps \"%s\"", *place > 1 ? key : "input");
    return ROTA_OK;
}

rota_status rota_load_softmax_step(rota_loader *loader, json_t *json, rota_step *step) {
    json_t *given = NULL;
    json_t *live = NULL;
    ROTA_TRY(
        rota_read_fields(json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(ANY, "input", &given),
                         ROTA_NEEDS(ANY, "out", NULL), ROTA_MAY_HAVE(ANY, "scale", NULL),
                         ROTA_MAY_HAVE(ANY, "lengths", NULL), ROTA_MAY_HAVE(LIST, "live", &live)));
    rota_operand input;
    ROTA_TRY(rota_load_operand(loader, step, "input", given, ROTA_READS, &input));
    rota_type type = input.view.type;
    if (type.dtype != ROTA_F32 || type.rank == 0)
        return rota_refuse(loader, "\"input\" is %s, and must be rows of f32",
                           rota_type_text(type).text);
    softmax_step *self;
    ROTA_KEEP(loader, self, 1);
    rota_type rows = {ROTA_I32, type.rank - 1, type.dims};
    ROTA_TRY(load_more(loader, json, step, "out", ROTA_WRITES, type, &(uint32_t){0}));
    ROTA_TRY(
        load_more(loader, json, step, "scale", ROTA_READS, (rota_type){ROTA_F32}, &self->scale));
    ROTA_TRY(load_more(loader, json, step, "lengths", ROTA_STRIDED, rows, &self->lengths));
    self->softmax = (rota_softmax){rota_type_count(rows), (size_t)type.dims[rows.rank]};
    if (self->lengths)
        self->softmax.lengths = rota_step_operand(loader, step, self->lengths)->view;
    rota_softmax_prepare(&self->softmax, NULL);
    ROTA_TRY(rota_load_live(loader, live, (rota_product_axes){type, .parts = 1, .skips = skips},
                            step, &self->padding));
    step->workgroups = self->softmax.most_tasks;
    step->detail = self;
    step->function = run_softmax;
    return ROTA_OK;
}
