/* Frames programs: the frame number, the entries "advance" and "part", and the "main" that the
 * loader makes of them. */
#include "base/checked.h"
#include "base/tensor.h"
#include "program/step_frames.h"

#include <string.h>

#define FRAME_NUMBER "frame_number"

static rota_status check_name_is_free(rota_loader *loader, json_t *state) {
    for (size_t i = 0; i < json_array_size(state); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(state, i), "name"));
        if (name && strcmp(name, FRAME_NUMBER) == 0)
            return rota_refuse(loader, "state \"" FRAME_NUMBER "\" is added by the loader: use it "
                                       "without declaring it");
    }
    return ROTA_OK;
}

rota_status rota_load_frames_state(rota_loader *loader, json_t *manifest) {
    rota_program *program = loader->program;
    json_int_t parts = json_integer_value(json_object_get(manifest, "parts"));
    if (parts == 0)
        return rota_refuse(loader, "\"parts\" must be 1 or more");
    if (parts > ROTA_MAX_PARTS)
        return rota_fail(loader->error, ROTA_LIMIT, "%lld parts is past the limit of %d",
                         (long long)parts, ROTA_MAX_PARTS);
    bool has_member = json_object_get(manifest, "member");
    if (has_member || json_object_get(manifest, "batch"))
        return rota_refuse(loader, "\"%s\" cannot go with \"parts\": frames come one at a time",
                           has_member ? "member" : "batch");
    json_t *declared = json_object_get(manifest, "state");
    ROTA_TRY(check_name_is_free(loader, declared));

    json_t *state = declared ? json_copy(declared) : json_array();
    json_t *number = json_pack("{ss ss}", "name", FRAME_NUMBER, "type", "u64[]");
    rota_status status = json_array_append_new(state, number) == 0
                             ? rota_load_buffers(loader, state, ROTA_STATE, &program->state)
                             : rota_fail_memory(loader->error);
    json_decref(state);
    ROTA_TRY(status);
    program->frames.part_count = (size_t)parts;
    program->frames.number = &program->state.items[program->state.count - 1];
    return ROTA_OK;
}

/* Steps are numbered in the order that they are listed, each before those inside it. */
static rota_step next_step(rota_loader *loader) {
    return (rota_step){.name = "", .number = (uint32_t)loader->variant->step_count++};
}

static rota_status join_plans(rota_loader *loader, rota_plan first, rota_plan second,
                              rota_plan *joined) {
    rota_step *steps;
    ROTA_KEEP(loader, steps, first.count + second.count);
    memcpy(steps, first.steps, first.count * sizeof *steps);
    memcpy(steps + first.count, second.steps, second.count * sizeof *steps);
    *joined = (rota_plan){steps, first.count + second.count,
                          (unsigned)rota_max(first.depth, second.depth)};
    return ROTA_OK;
}

/* The number rises last, so a failure leaves it even if the state is in place. */
static rota_status load_advance(rota_loader *loader, json_t *json) {
    rota_variant *variant = loader->variant;
    if (json_array_size(json_object_get(json, "outputs")) > 0)
        return rota_refuse(loader, "it writes the state, and has no outputs: \"part\" gives those");
    ROTA_TRY(rota_load_variant(loader, json));
    rota_step step = next_step(loader);
    ROTA_TRY(rota_make_next_frame_step(loader, &step));
    return join_plans(loader, variant->plan, (rota_plan){&step, 1, 1}, &variant->plan);
}

static rota_status load_part_body(rota_loader *loader, json_t *json) {
    const rota_variant *variant = loader->variant;
    loader->is_in_part = true;
    ROTA_TRY(rota_load_variant(loader, json));
    loader->is_in_part = false;
    if (variant->inputs.count != 1 ||
        !rota_same_type(variant->inputs.items[0].port.type, (rota_type){ROTA_I32, 0, NULL}))
        return rota_refuse(loader, "its one input must be an i32[], the index of the part");
    if (variant->outputs.count == 0)
        return rota_refuse(loader, "it has no outputs");
    return ROTA_OK;
}

static rota_status load_part(rota_loader *loader, json_t *json) {
    rota_variant *variant = loader->variant;
    rota_step step = next_step(loader);
    ROTA_TRY(load_part_body(loader, json));
    ROTA_TRY(rota_make_check_index_step(loader, &step, variant->inputs.items));
    return join_plans(loader, (rota_plan){&step, 1, 1}, variant->plan, &variant->plan);
}

/* The parts are joined along their first axis, and scalars stack. */
static rota_status join_type(rota_loader *loader, rota_type part, rota_type *whole) {
    uint32_t rank = part.rank > 0 ? part.rank : 1;
    int64_t *dims;
    ROTA_KEEP(loader, dims, rank);
    dims[0] = 1;
    for (uint32_t axis = 0; axis < part.rank; axis++)
        dims[axis] = part.dims[axis];
    dims[0] *= (int64_t)loader->program->frames.part_count;
    *whole = (rota_type){part.dtype, rank, dims};
    return rota_type_check_size(*whole, loader->error);
}

static rota_status join_outputs(rota_loader *loader, const rota_buffers *parts,
                                rota_buffers *wholes) {
    *wholes = (rota_buffers){.count = parts->count};
    ROTA_KEEP(loader, wholes->items, parts->count);
    for (size_t i = 0; i < parts->count; i++) {
        rota_port port = parts->items[i].port;
        ROTA_TRY_IN(join_type(loader, port.type, &port.type), loader->error, "output \"%s\"",
                    port.name);
        /* Any address will do, since the step looks at that of each part. */
        wholes->items[i] = (rota_buffer){port, ROTA_OUTPUT, rota_type_size(port.type), wholes->size,
                                         .alignment = 1};
        wholes->size += rota_round_up(wholes->items[i].size, ROTA_ALIGNMENT);
    }
    return ROTA_OK;
}

static void move_to_scratch(rota_variant *variant, const rota_buffers *ports) {
    for (size_t i = 0; i < ports->count; i++) {
        ports->items[i].kind = ROTA_SCRATCH;
        ports->items[i].offset += variant->scratch.size;
    }
    variant->scratch.size += ports->size;
}

/* Both definitions are loaded again, into one variant. They share its scratch memory, and their
 * code and packed weights are those of the other two entries. */
static rota_status load_main(rota_loader *loader, json_t *advance, json_t *part) {
    rota_variant *variant = loader->variant;
    ROTA_TRY(load_advance(loader, advance));
    rota_variant advancing = *variant;

    variant->inputs = variant->outputs = variant->scratch = (rota_buffers){0};
    rota_step step = next_step(loader);
    loader->depth++;
    ROTA_TRY(load_part_body(loader, part));
    loader->depth--;
    rota_buffers index = variant->inputs;
    rota_buffers parts = variant->outputs;
    move_to_scratch(variant, &index);
    move_to_scratch(variant, &parts);

    variant->inputs = advancing.inputs;
    variant->scratch.size = rota_max(variant->scratch.size, advancing.scratch.size);
    variant->work_varies |= advancing.work_varies;
    variant->may_not_end |= advancing.may_not_end;
    ROTA_TRY(join_outputs(loader, &parts, &variant->outputs));
    ROTA_TRY(rota_make_parts_step(loader, &step, variant->plan, index.items, &parts));
    return join_plans(loader, advancing.plan, (rota_plan){&step, 1, variant->plan.depth + 1},
                      &variant->plan);
}

static rota_status add_entry(rota_loader *loader, const char *name) {
    ROTA_TRY(rota_add_entry(loader, name));
    return rota_add_variant(loader, &loader->entry->variants, 0);
}

static rota_status load_stage(rota_loader *loader, json_t *definition, bool is_part) {
    if (json_object_get(definition, "sizes") || json_object_get(definition, "batch"))
        return rota_refuse(loader, "frames have one shape, and come one at a time: it cannot have "
                                   "\"sizes\" or \"batch\"");
    loader->entry->is_stage = true;
    ROTA_TRY(is_part ? load_part(loader, definition) : load_advance(loader, definition));
    return rota_complete_entry(loader);
}

rota_status rota_load_frames_stage(rota_loader *loader, json_t *definition) {
    rota_frames *frames = &loader->program->frames;
    const char *name = rota_declared_entry_name(definition);
    bool is_part = strcmp(name, "part") == 0;
    ROTA_TRY(add_entry(loader, name));
    *(is_part ? &frames->part : &frames->advance) = loader->entry;
    ROTA_TRY_IN(load_stage(loader, definition, is_part), loader->error, "entry \"%s\"", name);
    return ROTA_OK;
}

rota_status rota_add_frames_main(rota_loader *loader, json_t *advance, json_t *part) {
    if (!advance || !part)
        return rota_refuse(loader, "a frames program needs an entry \"%s\"",
                           advance ? "part" : "advance");
    ROTA_TRY(add_entry(loader, "main"));
    ROTA_TRY_IN(load_main(loader, advance, part), loader->error, "entry \"main\"");
    ROTA_TRY(rota_complete_entry(loader));
    loader->entry->kind = ROTA_KIND_FRAMES;
    return ROTA_OK;
}
