#include "cli/header_structs.h"

#include <inttypes.h>

/* C promises 63 levels. The rest of a deeper name is one member's. */
#define MOST_STRUCT_DEPTH 32

/* The ports that share a struct, whose names agree up to `skipped`. */
typedef struct level {
    size_t first, end, skipped;
    int depth;
    const char *path; /* of the struct, with its dot */
} level;

/* One port, or those of a nested struct. */
typedef struct member {
    const char *key;
    size_t length, end;
    bool is_struct;
} member;

static bool any_has_data(const rota_buffers *ports, size_t first, size_t end) {
    while (first < end && ports->items[first].size == 0)
        first++;
    return first < end;
}

bool has_members(const port_struct *self) {
    return self->sized || any_has_data(self->ports, 0, self->ports->count);
}

static member member_at(const rota_buffers *ports, level in, size_t index) {
    const char *key = ports->items[index].port.name + in.skipped;
    size_t length = in.depth < MOST_STRUCT_DEPTH ? strcspn(key, ".") : strlen(key);
    member found = {key, length, index + 1, key[length] == '.'};
    while (found.is_struct && found.end < in.end &&
           strncmp(ports->items[found.end].port.name + in.skipped, key, length + 1) == 0)
        found.end++;
    return found;
}

/* C has no portable type for the others, so their members hold the bits. */
static const char *element_type(rota_dtype dtype) {
    static const char *const types[] = {
        [ROTA_BOOL] = "bool",    [ROTA_I8] = "int8_t",     [ROTA_I16] = "int16_t",
        [ROTA_I32] = "int32_t",  [ROTA_I64] = "int64_t",   [ROTA_U8] = "uint8_t",
        [ROTA_U16] = "uint16_t", [ROTA_U32] = "uint32_t",  [ROTA_U64] = "uint64_t",
        [ROTA_F16] = "uint16_t", [ROTA_BF16] = "uint16_t", [ROTA_F32] = "float",
        [ROTA_F64] = "double",   [ROTA_C64] = "float",     [ROTA_C128] = "double"};
    return dtype <= ROTA_C128 ? types[dtype] : "uint8_t";
}

/* Data is dense at its true shape, so an axis that varies is joined with those before it. */
static void add_dimensions(buffer *out, const rota_port *port) {
    uint32_t joined = 0;
    for (uint32_t axis = 0; axis < port->type.rank; axis++)
        if (rota_port_axis(port, axis))
            joined = axis;
    int64_t length = 1;
    for (uint32_t axis = 0; axis < port->type.rank; axis++) {
        length *= port->type.dims[axis];
        if (axis >= joined) {
            buffer_printf(out, "[%" PRId64 "]", length);
            length = 1;
        }
    }
    if (port->type.dtype == ROTA_C64 || port->type.dtype == ROTA_C128)
        buffer_add_text(out, "[2]");
}

static void add_port_comment(buffer *out, const rota_port *port, const char *remark) {
    rota_text type = rota_port_text(port);
    buffer_add_text(out, "/* ");
    add_quoted(out, port->name);
    buffer_add_text(out, ": ");
    add_escaped(out, type.text, strlen(type.text));
    buffer_printf(out, "%s */\n", remark);
}

static void set_path(json_t *paths, size_t index, level in, const char *name) {
    json_array_set_new(paths, index, json_sprintf("%s%s", in.path, name));
}

static void add_field(buffer *out, port_struct *self, level in, c_scope scope, size_t index,
                      const char *name) {
    const rota_buffer *port = &self->ports->items[index];
    buffer_printf(out, "%*sROTA_ALIGNED_FIELD %s %s", 4 * in.depth, "",
                  element_type(port->port.type.dtype), name);
    add_dimensions(out, &port->port);
    buffer_add_text(out, "; ");
    add_port_comment(out, &port->port, "");
    set_path(self->paths, index, in, name);
    if (port->kind != ROTA_OUTPUT || !port->axes)
        return;
    char key[sizeof(c_name) + 8];
    size_t length = (size_t)snprintf(key, sizeof key, "%s_shape", name);
    c_name shape = c_scope_take(scope, key, length, false);
    buffer_printf(out, "%*sint64_t %s[%" PRIu32 "]; /* as of the last call */\n", 4 * in.depth, "",
                  shape.text, port->port.type.rank);
    set_path(self->shape_paths, index, in, shape.text);
}

static void add_sizes(buffer *out, port_struct *self, c_scope outer) {
    const rota_entry *entry = self->sized;
    c_name group = c_scope_take(outer, "sizes", strlen("sizes"), false);
    c_scope scope = {json_object()};
    for (size_t i = 0; i < entry->size_count; i++)
        c_scope_promise(scope, entry->size_names[i], strlen(entry->size_names[i]));
    buffer_add_text(out, "    struct {\n");
    for (size_t i = 0; i < entry->size_count; i++) {
        c_name name = c_scope_take(scope, entry->size_names[i], strlen(entry->size_names[i]), true);
        buffer_printf(out, "        int32_t %s; /* at most %" PRId32 " */\n", name.text,
                      entry->bounds.of[i]);
        json_array_append_new(self->paths, json_sprintf("%s.%s", group.text, name.text));
    }
    buffer_printf(out, "    } %s;\n", group.text);
    json_decref(scope.names);
}

static void add_members(buffer *out, port_struct *self, level in);

static void add_nested(buffer *out, port_struct *self, level in, size_t first, member each,
                       const char *name) {
    json_t *path = json_sprintf("%s%s.", in.path, name);
    buffer_printf(out, "%*sstruct {\n", 4 * in.depth, "");
    add_members(out, self,
                (level){first, each.end, in.skipped + each.length + 1, in.depth + 1,
                        json_string_value(path)});
    buffer_printf(out, "%*s} %s;\n", 4 * in.depth, "", name);
    json_decref(path);
}

static void add_members(buffer *out, port_struct *self, level in) {
    const rota_buffers *ports = self->ports;
    c_scope scope = {json_object()};
    for (size_t i = in.first; i < in.end;) {
        member each = member_at(ports, in, i);
        c_scope_promise(scope, each.key, each.length);
        i = each.end;
    }
    for (size_t i = in.first; i < in.end;) {
        member each = member_at(ports, in, i);
        c_name name = c_scope_take(scope, each.key, each.length, true);
        if (!any_has_data(ports, i, each.end))
            for (; i < each.end; i++) {
                buffer_printf(out, "%*s", 4 * in.depth, "");
                add_port_comment(out, &ports->items[i].port, ", which is empty");
            }
        else if (each.is_struct)
            add_nested(out, self, in, i, each, name.text);
        else
            add_field(out, self, in, scope, i, name.text);
        i = each.end;
    }
    if (in.depth == 1 && self->sized)
        add_sizes(out, self, scope);
    json_decref(scope.names);
}

void add_struct(buffer *out, port_struct *self) {
    self->paths = json_array();
    self->shape_paths = json_array();
    size_t skipped = strlen(self->root);
    for (size_t i = 0; i < self->ports->count; i++) {
        json_array_append_new(self->paths, json_null());
        json_array_append_new(self->shape_paths, json_null());
        if (strncmp(self->ports->items[i].port.name, self->root, skipped) != 0)
            skipped = 0;
    }
    if (!has_members(self))
        return;
    buffer_printf(out, "typedef struct %s {\n", self->name.text);
    add_members(out, self, (level){0, self->ports->count, skipped, 1, ""});
    buffer_printf(out, "} %s;\n\n", self->name.text);
}
