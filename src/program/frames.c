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
    return (rota_step){.name = "", .number = (uint32_t)loader->entry->step_count++};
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
    rota_entry *entry = loader->entry;
    if (json_array_size(json_object_get(json, "outputs")) > 0)
        return rota_refuse(loader, "it writes the state, and has no outputs: \"part\" gives those");
    ROTA_TRY(rota_load_entry_body(loader, json));
    rota_step step = next_step(loader);
    ROTA_TRY(rota_make_next_frame_step(loader, &step));
    return join_plans(loader, entry->plan, (rota_plan){&step, 1, 1}, &entry->plan);
}

static rota_status load_part_body(rota_loader *loader, json_t *json) {
    const rota_entry *entry = loader->entry;
    loader->is_in_part = true;
    ROTA_TRY(rota_load_entry_body(loader, json));
    loader->is_in_part = false;
    if (entry->inputs.count != 1 ||
        !rota_same_type(entry->inputs.items[0].port.type, (rota_type){ROTA_I32, 0, NULL}))
        return rota_refuse(loader, "its one input must be an i32[], the index of the part");
    if (entry->outputs.count == 0)
        return rota_refuse(loader, "it has no outputs");
    return ROTA_OK;
}

static rota_status load_part(rota_loader *loader, json_t *json) {
    rota_entry *entry = loader->entry;
    rota_step step = next_step(loader);
    ROTA_TRY(load_part_body(loader, json));
    ROTA_TRY(rota_make_check_index_step(loader, &step, entry->inputs.items));
    return join_plans(loader, (rota_plan){&step, 1, 1}, entry->plan, &entry->plan);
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

static void move_to_scratch(rota_entry *entry, const rota_buffers *ports) {
    for (size_t i = 0; i < ports->count; i++) {
        ports->items[i].kind = ROTA_SCRATCH;
        ports->items[i].offset += entry->scratch.size;
    }
    entry->scratch.size += ports->size;
}

/* Both definitions are loaded again, into one entry. They share its scratch memory, and their code
 * and packed weights are those of the other two entries. */
static rota_status load_main(rota_loader *loader, json_t *advance, json_t *part) {
    rota_entry *entry = loader->entry;
    ROTA_TRY(load_advance(loader, advance));
    rota_entry advancing = *entry;

    entry->inputs = entry->outputs = entry->scratch = (rota_buffers){0};
    rota_step step = next_step(loader);
    loader->depth++;
    ROTA_TRY(load_part_body(loader, part));
    loader->depth--;
    rota_buffers index = entry->inputs;
    rota_buffers parts = entry->outputs;
    move_to_scratch(entry, &index);
    move_to_scratch(entry, &parts);

    entry->inputs = advancing.inputs;
    entry->scratch.size = rota_max(entry->scratch.size, advancing.scratch.size);
    entry->work_varies |= advancing.work_varies;
    entry->may_not_end |= advancing.may_not_end;
    ROTA_TRY(join_outputs(loader, &parts, &entry->outputs));
    ROTA_TRY(rota_make_parts_step(loader, &step, entry->plan, index.items, &parts));
    return join_plans(loader, advancing.plan, (rota_plan){&step, 1, entry->plan.depth + 1},
                      &entry->plan);
}

rota_status rota_load_frames_entries(rota_loader *loader, json_t *list) {
    rota_frames *frames = &loader->program->frames;
    json_t *advance = NULL;
    json_t *part = NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *json = json_array_get(list, i);
        const char *name = rota_declared_entry_name(json);
        if (strcmp(name, "main") == 0)
            return rota_refuse(loader, "with \"parts\", the loader makes entry \"main\": give it "
                                       "the entries \"advance\" and \"part\"");
        ROTA_TRY(rota_add_entry(loader, name, 0));
        rota_status (*load)(rota_loader *, json_t *) = rota_load_entry_body;
        if (strcmp(name, "advance") == 0) {
            frames->advance = loader->entry;
            advance = json;
            load = load_advance;
        } else if (strcmp(name, "part") == 0) {
            frames->part = loader->entry;
            part = json;
            load = load_part;
        }
        ROTA_TRY_IN(load(loader, json), loader->error, "entry \"%s\"", name);
    }
    if (!advance || !part)
        return rota_refuse(loader, "a frames program needs an entry \"%s\"",
                           advance ? "part" : "advance");
    ROTA_TRY(rota_add_entry(loader, "main", 0));
    ROTA_TRY_IN(load_main(loader, advance, part), loader->error, "entry \"main\"");
    return ROTA_OK;
}
