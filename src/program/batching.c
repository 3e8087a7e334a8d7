/* The manifest's batch sizes, and the entries that serve requests at each of them. */
#include "base/checked.h"
#include "base/tensor.h"
#include "program/loader.h"

#include <stdio.h>
#include <string.h>

static rota_status load_sizes(rota_loader *loader, json_t *list) {
    rota_batching *batching = &loader->program->batching;
    batching->size_count = json_array_size(list);
    if (batching->size_count == 0)
        return rota_refuse(loader, "\"batch\" is empty");
    if (batching->size_count > ROTA_MAX_BATCH_SIZES)
        return rota_fail(loader->error, ROTA_LIMIT, "%zu batch sizes is past the limit of %d",
                         batching->size_count, ROTA_MAX_BATCH_SIZES);
    int64_t sizes[ROTA_MAX_BATCH_SIZES];
    ROTA_TRY(rota_read_integers(list, "batch", 1, ROTA_MAX_BATCH_SIZES, sizes, loader->error));
    for (size_t i = 0; i < batching->size_count; i++) {
        batching->sizes[i] = (size_t)sizes[i];
        if (sizes[i] > ROTA_MAX_BATCH)
            return rota_fail(loader->error, ROTA_LIMIT, "a batch of %zu is past the limit of %d",
                             batching->sizes[i], ROTA_MAX_BATCH);
        if (i > 0 && sizes[i] <= sizes[i - 1])
            return rota_refuse(loader, "the sizes in \"batch\" must rise");
    }
    return ROTA_OK;
}

/* The members of an instance are its state, with a row for each. */
static rota_status load_member(rota_loader *loader, json_t *max_steps) {
    rota_program *program = loader->program;
    rota_batching *batching = &program->batching;
    if (json_integer_value(max_steps) < 1)
        return rota_refuse(loader, "an iterative program needs a \"max_steps\" of 1 or more");
    batching->kind = ROTA_KIND_ITERATIVE;
    batching->max_steps = (uint64_t)json_integer_value(max_steps);
    program->in_place = true;
    loader->rows = batching->sizes[batching->size_count - 1];
    ROTA_TRY_IN(rota_load_buffers(loader, loader->member, ROTA_STATE, &program->state),
                loader->error, "\"member\"");
    return ROTA_OK;
}

static rota_kind unbatched_kind(const rota_program *program) {
    if (program->frames.part_count > 0)
        return ROTA_KIND_FRAMES;
    return program->state.count > 0 ? ROTA_KIND_STATEFUL : ROTA_KIND_FUNCTION;
}

rota_status rota_load_batching(rota_loader *loader, json_t *manifest) {
    rota_program *program = loader->program;
    json_t *sizes = json_object_get(manifest, "batch");
    json_t *max_steps = json_object_get(manifest, "max_steps");
    loader->member = json_object_get(manifest, "member");
    rota_batching *batching = &program->batching;
    *batching = (rota_batching){
        .kind = unbatched_kind(program),
        .is_declared = sizes || loader->member,
        .is_invariant = json_is_true(json_object_get(manifest, "invariant")),
        .max_steps = 1,
        .size_count = 1,
        .sizes = {1},
    };
    if (batching->is_declared && program->state.count > 0)
        return rota_refuse(loader, "\"%s\" cannot go with \"state\", which requests use in turn",
                           loader->member ? "member" : "batch");
    if (batching->is_invariant && !batching->is_declared)
        return rota_refuse(loader, "\"invariant\" goes with \"batch\"");
    if (max_steps && !loader->member)
        return rota_refuse(loader, "\"max_steps\" goes with \"member\"");
    if (sizes)
        ROTA_TRY(load_sizes(loader, sizes));
    return loader->member ? load_member(loader, max_steps) : ROTA_OK;
}

/* The entry of that name which says that it is for `rows`, or else the one that names no size. */
static json_t *find_definition(json_t *list, const char *name, size_t rows) {
    json_t *general = NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i);
        json_t *size = json_object_get(entry, "rows");
        if (strcmp(rota_declared_entry_name(entry), name) != 0)
            continue;
        if (json_integer_value(size) == (json_int_t)rows)
            return entry;
        if (!size && !general)
            general = entry;
    }
    return general;
}

static rota_status check_is_used(rota_loader *loader, json_t *list, size_t index) {
    const rota_batching *batching = &loader->program->batching;
    json_t *entry = json_array_get(list, index);
    const char *name = rota_declared_entry_name(entry);
    bool is_used = !loader->member && find_definition(list, name, 1) == entry;
    for (size_t i = 0; i < batching->size_count; i++)
        is_used |= find_definition(list, name, batching->sizes[i]) == entry;
    if (!is_used)
        return rota_refuse(loader,
                           "entry %zu, \"%s\", is for no size in \"batch\" that the others lack",
                           index, name);
    return ROTA_OK;
}

static rota_status load_at_size(rota_loader *loader, json_t *list, const char *name, size_t rows,
                                const char *loaded_name) {
    json_t *definition = find_definition(list, name, rows);
    if (!definition)
        return rota_refuse(loader, "there is no entry \"%s\" for a batch of %zu", name, rows);
    return rota_load_entry(loader, definition, loaded_name, rows);
}

/* Makes `one` describe a single row of the first `count` buffers of `batched`. */
static rota_status take_row(rota_loader *loader, const rota_buffers *batched, size_t count,
                            rota_buffers *one) {
    ROTA_KEEP(loader, one->items, count);
    one->count = count;
    for (size_t i = 0; i < count; i++) {
        rota_port port = {batched->items[i].port.name, rota_item_type(batched->items[i].port.type)};
        one->items[i] = (rota_buffer){port, batched->items[i].kind, rota_type_size(port.type)};
    }
    return ROTA_OK;
}

static bool have_same_rows(const rota_buffers *a, const rota_buffers *b) {
    bool is_same = a->count == b->count;
    for (size_t i = 0; is_same && i < a->count; i++) {
        rota_port first = a->items[i].port;
        rota_port second = b->items[i].port;
        is_same = strcmp(first.name, second.name) == 0 &&
                  rota_same_type(rota_item_type(first.type), rota_item_type(second.type));
    }
    return is_same;
}

static rota_status check_same_ports(rota_loader *loader, const rota_entry *a, const rota_entry *b) {
    bool has_same_inputs = have_same_rows(&a->inputs, &b->inputs);
    if (!has_same_inputs || !have_same_rows(&a->outputs, &b->outputs))
        return rota_refuse(loader, "entries \"%s\" and \"%s\" have different %s", a->name, b->name,
                           has_same_inputs ? "outputs" : "inputs");
    return ROTA_OK;
}

static rota_status load_every_size(rota_loader *loader, json_t *list, const char *name) {
    rota_batching *batching = &loader->program->batching;
    for (size_t i = 0; i < batching->size_count; i++) {
        char sized[32];
        snprintf(sized, sizeof sized, "%s@%zu", name, batching->sizes[i]);
        ROTA_TRY(load_at_size(loader, list, name, batching->sizes[i], sized));
        batching->by_size[i] = loader->entry;
        ROTA_TRY(check_same_ports(loader, batching->by_size[0], loader->entry));
    }
    return ROTA_OK;
}

/* "main" is a batch of one, whose callers do not see the axis. */
static rota_status load_function(rota_loader *loader, json_t *list) {
    ROTA_TRY(load_at_size(loader, list, "main", 1, "main"));
    rota_entry *alone = loader->entry;
    ROTA_TRY(load_every_size(loader, list, "main"));
    ROTA_TRY(check_same_ports(loader, alone, loader->entry));
    alone->rows = 0;
    for (size_t i = 0; i < alone->inputs.count; i++)
        alone->inputs.items[i].port.type = rota_item_type(alone->inputs.items[i].port.type);
    for (size_t i = 0; i < alone->outputs.count; i++)
        alone->outputs.items[i].port.type = rota_item_type(alone->outputs.items[i].port.type);
    return ROTA_OK;
}

static rota_status load_iteration(rota_loader *loader, json_t *list) {
    rota_batching *batching = &loader->program->batching;
    batching->alone = rota_program_find_entry(loader->program, "begin");
    if (!batching->alone)
        return rota_refuse(loader, "an iterative program needs an entry \"begin\"");
    batching->inputs = batching->alone->inputs;
    ROTA_TRY(load_every_size(loader, list, "step"));
    if (loader->entry->inputs.count > 0)
        return rota_refuse(loader, "entry \"step\" takes no inputs: keep them in \"member\"");
    const rota_buffers *outputs = &loader->entry->outputs;
    const rota_port *done = outputs->count ? &outputs->items[outputs->count - 1].port : NULL;
    if (!done || done->type.dtype != ROTA_BOOL || done->type.rank != 1)
        return rota_refuse(loader, "the last output of entry \"step\" must be a bool[], which "
                                   "says that the request is done");
    return take_row(loader, outputs, outputs->count - 1, &batching->outputs);
}

static void find_main(rota_program *program) {
    rota_batching *batching = &program->batching;
    batching->alone =
        program->entry_count == 1 ? program->entries : rota_program_find_entry(program, "main");
    if (!batching->is_declared)
        batching->by_size[0] = batching->alone;
    if (batching->alone) {
        batching->inputs = batching->alone->inputs;
        batching->outputs = batching->alone->outputs;
    }
}

rota_status rota_load_entries(rota_loader *loader, json_t *list) {
    rota_program *program = loader->program;
    bool is_batched = program->batching.is_declared;
    size_t count = json_array_size(list);
    if (count == 0)
        return rota_refuse(loader, "\"entries\" is empty");
    if (count > ROTA_MAX_ENTRIES)
        return rota_fail(loader->error, ROTA_LIMIT, "%zu entries is past the limit of %d", count,
                         ROTA_MAX_ENTRIES);
    ROTA_KEEP(loader, program->entries, count + program->batching.size_count);
    if (program->batching.kind == ROTA_KIND_FRAMES) {
        ROTA_TRY(rota_load_frames_entries(loader, list));
        find_main(program);
        return ROTA_OK;
    }
    for (size_t i = 0; i < count; i++) {
        json_t *json = json_array_get(list, i);
        if (is_batched &&
            strcmp(rota_declared_entry_name(json), loader->member ? "step" : "main") == 0)
            ROTA_TRY(check_is_used(loader, list, i));
        else
            ROTA_TRY(rota_load_entry(loader, json, rota_declared_entry_name(json), 0));
    }
    if (loader->member)
        return load_iteration(loader, list);
    if (is_batched)
        ROTA_TRY(load_function(loader, list));
    find_main(program);
    return ROTA_OK;
}
