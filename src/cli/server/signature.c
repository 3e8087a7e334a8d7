#include "cli/server/signature.h"

#include "base/error.h"
#include "base/tensor.h"
#include "inference/datatype.h"

#include <string.h>

static bool find_dtype(const char *wire_name, rota_dtype *dtype) {
    static const rota_dtype sent[] = {ROTA_BOOL, ROTA_I8,  ROTA_I16, ROTA_I32, ROTA_I64,
                                      ROTA_U8,   ROTA_U16, ROTA_U32, ROTA_U64, ROTA_F16,
                                      ROTA_BF16, ROTA_F32, ROTA_F64};
    for (size_t i = 0; wire_name && i < sizeof sent / sizeof *sent; i++) {
        *dtype = sent[i];
        if (strcmp(to_wire((rota_type){*dtype}, NO_ROWS).name, wire_name) == 0)
            return true;
    }
    return false;
}

static rota_status read_axes(json_t *texts, rota_arena *arena, rota_buffer *into,
                             rota_error *error) {
    size_t rank = into->port.type.rank;
    const rota_expression **axes =
        (const rota_expression **)rota_arena_alloc(arena, rank + 1, sizeof(void *));
    rota_expression *each = rota_arena_alloc(arena, rank + 1, sizeof *each);
    if (!axes || !each)
        return rota_fail_memory(error);
    for (size_t axis = 0; axis < rank; axis++) {
        const char *text = json_string_value(json_array_get(texts, axis));
        if (text && !(each[axis].text = rota_arena_copy_text(arena, text)))
            return rota_fail_memory(error);
        axes[axis] = text ? &each[axis] : NULL;
    }
    into->axes = axes;
    return ROTA_OK;
}

static rota_status read_port(json_t *json, rota_arena *arena, rota_buffer *into,
                             rota_error *error) {
    const char *name = json_string_value(json_object_get(json, "name"));
    json_t *shape = json_object_get(json, "shape");
    json_t *axes = json_object_get(json, "axes");
    rota_type *type = &into->port.type;
    size_t rank = json_array_size(shape);
    if (!name || rank > ROTA_MAX_RANK ||
        !find_dtype(json_string_value(json_object_get(json, "datatype")), &type->dtype))
        return rota_fail(error, ROTA_UNSUPPORTED, "a port lacks a name, or a type that Rota has");
    int64_t *dims = rota_arena_alloc(arena, rank + 1, sizeof *dims);
    if (!dims || !(into->port.name = rota_arena_copy_text(arena, name)))
        return rota_fail_memory(error);
    for (size_t axis = 0; axis < rank; axis++)
        if ((dims[axis] = json_integer_value(json_array_get(shape, axis))) < 0)
            return rota_fail(error, ROTA_UNSUPPORTED, "\"%s\" has no fixed shape, and no bound",
                             name);
    *type = (rota_type){type->dtype, (uint32_t)rank, dims};
    ROTA_TRY(rota_type_check_size(*type, error));
    into->size = rota_type_size(*type);
    return axes ? read_axes(axes, arena, into, error) : ROTA_OK;
}

static rota_status read_ports(json_t *list, rota_arena *arena, rota_buffers *ports,
                              rota_error *error) {
    if (!json_is_array(list))
        return rota_fail(error, ROTA_INVALID, "it lacks the inputs or the outputs");
    ports->count = json_array_size(list);
    if (!(ports->items = rota_arena_alloc(arena, ports->count + 1, sizeof *ports->items)))
        return rota_fail_memory(error);
    for (size_t i = 0; i < ports->count; i++)
        ROTA_TRY(read_port(json_array_get(list, i), arena, &ports->items[i], error));
    return ROTA_OK;
}

static bool has_free_port(json_t *ports) {
    for (size_t i = 0; i < json_array_size(ports); i++) {
        json_t *shape = json_object_get(json_array_get(ports, i), "shape");
        for (size_t axis = 0; axis < json_array_size(shape); axis++)
            if (json_integer_value(json_array_get(shape, axis)) < 0)
                return true;
    }
    return false;
}

bool has_free_axis(json_t *metadata) {
    return has_free_port(json_object_get(metadata, "inputs")) ||
           has_free_port(json_object_get(metadata, "outputs"));
}

static bool has_text(json_t *object, const char *key, const char *text) {
    const char *found = json_string_value(json_object_get(object, key));
    return found && strcmp(found, text) == 0;
}

/* A lone entry is also served under its program's name. */
json_t *find_described_entry(json_t *overview, const char *model) {
    size_t index, place;
    json_t *program, *entry;
    json_array_foreach(json_object_get(overview, "programs"), index, program) {
        json_t *entries = json_object_get(program, "entries");
        bool is_lone = json_array_size(entries) == 1 && has_text(program, "name", model);
        json_array_foreach(entries, place, entry) {
            if (is_lone || has_text(entry, "model", model))
                return entry;
        }
    }
    return NULL;
}

rota_status read_signature(json_t *entry, rota_arena *arena, signature *self, rota_error *error) {
    *self = (signature){.is_batched = json_array_size(json_object_get(entry, "batch_sizes")) > 0};
    ROTA_TRY_IN(read_ports(json_object_get(entry, "inputs"), arena, &self->entry.inputs, error),
                error, "the program's metadata");
    ROTA_TRY_IN(read_ports(json_object_get(entry, "outputs"), arena, &self->entry.outputs, error),
                error, "the program's metadata");
    return ROTA_OK;
}
