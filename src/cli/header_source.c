#include "cli/header_source.h"

#include "base/checked.h"
#include "base/hash.h"
#include "cli/header_structs.h"
#include "program/instance.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

typedef struct writer {
    const rota_program *program;
    const char *prefix;
    c_scope scope;

    /* The parts of the header, in order. */
    buffer structs, dims, fields, signatures, functions;
    size_t dim_count, field_count;
} writer;

/* No entry gets these, whether or not this header has a use for them. */
static const char *const own_names[] = {
    "instance",  "open",   "load",       "load_embedded", "close", "state",  "get_state",
    "set_state", "params", "get_params", "with_params",   "dims",  "fields", "signatures"};

/* Adds the text, with the prefix in place of each @. */
static void add_template(const writer *self, buffer *out, const char *text) {
    for (; *text; text++)
        if (*text == '@')
            buffer_add_text(out, self->prefix);
        else
            buffer_add(out, text, 1);
}

static c_name take_name(const writer *self, const char *stem, const char *suffix) {
    char key[2 * sizeof(c_name)];
    size_t length = (size_t)snprintf(key, sizeof key, "%s%s", stem, suffix);
    return c_scope_take(self->scope, key, length, false);
}

static void add_field_row(writer *self, const rota_port *port, const char *text,
                          const port_struct *owner, size_t index) {
    buffer *out = &self->fields;
    buffer_add_text(out, "    {");
    add_quoted(out, port->name);
    buffer_add_text(out, ", ");
    add_quoted(out, text);
    buffer_add_text(out, ", {ROTA_");
    for (const char *letter = rota_dtype_name(port->type.dtype); *letter; letter++)
        buffer_printf(out, "%c", toupper((unsigned char)*letter));
    buffer_printf(out, ", %" PRIu32 ", %s_dims + %zu}, ", port->type.rank, self->prefix,
                  self->dim_count);
    const char *path = json_string_value(json_array_get(owner->paths, index));
    if (path)
        buffer_printf(out, "offsetof(%s, %s)},\n", owner->name.text, path);
    else
        buffer_add_text(out, "0},\n");
    for (uint32_t axis = 0; axis < port->type.rank; axis++)
        buffer_printf(&self->dims, "%s%" PRId64 ",", self->dim_count++ % 16 ? " " : "\n    ",
                      port->type.dims[axis]);
    self->field_count++;
}

/* Writes the struct and its rows of the table, and adds a rota_port_fields for those to `out`. */
static void add_ports(writer *self, port_struct *ports, buffer *out) {
    add_struct(&self->structs, ports);
    buffer_printf(out, "{%s_fields + %zu, %zu}", self->prefix, self->field_count,
                  ports->ports->count);
    for (size_t i = 0; i < ports->ports->count; i++) {
        const rota_port *port = &ports->ports->items[i].port;
        add_field_row(self, port, rota_port_text(port).text, ports, i);
    }
}

static void free_paths(const port_struct *ports) {
    json_decref(ports->paths);
    json_decref(ports->shape_paths);
}

static void add_signature(writer *self, const rota_entry *entry, port_struct *inputs,
                          port_struct *outputs) {
    buffer *out = &self->signatures;
    buffer_add_text(out, "    {");
    add_quoted(out, entry->name);
    buffer_add_text(out, ", ");
    add_ports(self, inputs, out);
    buffer_add_text(out, ", ");
    add_ports(self, outputs, out);
    buffer_printf(out, ", {%s_fields + %zu, %zu}},\n", self->prefix, self->field_count,
                  entry->size_count);
    for (size_t i = 0; i < entry->size_count; i++)
        add_field_row(self, &(rota_port){entry->size_names[i], {ROTA_I32}}, "i32[]", inputs,
                      entry->inputs.count + i);
}

static size_t varying_dim_count(const rota_buffers *ports) {
    size_t count = 0;
    for (size_t i = 0; i < ports->count; i++)
        count += ports->items[i].axes ? ports->items[i].port.type.rank : 0;
    return count;
}

static void add_sizing(buffer *out, const rota_entry *entry, const port_struct *inputs,
                       const port_struct *outputs) {
    buffer_add_text(out, "    const int32_t sizes[] = {");
    for (size_t i = 0; i < entry->size_count; i++)
        buffer_printf(out, "%sinputs->%s", i ? ", " : "",
                      json_string_value(json_array_get(inputs->paths, entry->inputs.count + i)));
    buffer_printf(
        out,
        "};\n"
        "    int64_t dims[%zu];\n"
        "    rota_status status =\n"
        "        rota_entry_set_types(self->entries[%" PRIu32 "], sizes, tensors, dims, error);\n"
        "    if (status != ROTA_OK)\n"
        "        return status;\n",
        varying_dim_count(&entry->inputs) + varying_dim_count(&entry->outputs), entry->index);
    for (size_t i = 0; i < entry->outputs.count; i++) {
        const char *path = json_string_value(json_array_get(outputs->shape_paths, i));
        if (path)
            buffer_printf(out,
                          "    memcpy(outputs->%s, tensors[%zu].type.dims, sizeof outputs->%s);\n",
                          path, entry->inputs.count + i, path);
    }
}

static const char *remark_on(const rota_entry *entry) {
    if (entry->kind == ROTA_KIND_ITERATIVE)
        return ", to its end";
    return entry->writes_state  ? ", which changes the state"
           : entry->reads_state ? ", which reads the state"
                                : "";
}

static void add_call(writer *self, const rota_entry *entry, const char *name,
                     const port_struct *inputs, const port_struct *outputs) {
    buffer *out = &self->functions;
    size_t input_count = entry->inputs.count;
    size_t output_count = entry->outputs.count;
    buffer_add_text(out, "/* Calls ");
    add_quoted(out, entry->name);
    buffer_printf(out, "%s, as rota_call does. `options` may be null. */\n", remark_on(entry));
    buffer_printf(out, "ROTA_GENERATED rota_status %s(\n    const %s_instance *self,", name,
                  self->prefix);
    if (has_members(inputs))
        buffer_printf(out, " const %s *inputs,", inputs->name.text);
    if (has_members(outputs))
        buffer_printf(out, " %s *outputs,", outputs->name.text);
    buffer_printf(out,
                  "\n    const rota_call_options *options, rota_error *error) {\n"
                  "    rota_tensor tensors[%zu]%s;\n",
                  rota_max(input_count + output_count, 1),
                  input_count + output_count ? "" : " = {{{ROTA_BOOL, 0, NULL}, NULL}}");
    if (input_count > 0)
        buffer_printf(out,
                      "    rota_fields_tensors(%s_signatures[%" PRIu32 "].inputs, %s, tensors);\n",
                      self->prefix, entry->index, has_members(inputs) ? "inputs" : "NULL");
    if (output_count > 0)
        buffer_printf(
            out,
            "    rota_fields_tensors(%s_signatures[%" PRIu32 "].outputs, %s, tensors + %zu);\n",
            self->prefix, entry->index, has_members(outputs) ? "outputs" : "NULL", input_count);
    if (entry->size_count > 0)
        add_sizing(out, entry, inputs, outputs);
    buffer_printf(out,
                  "    return rota_call(self->instance, self->entries[%" PRIu32
                  "], tensors, %zu, tensors + %zu, %zu, options,\n"
                  "                     error);\n}\n\n",
                  entry->index, input_count, output_count ? input_count : 0, output_count);
}

static void add_entry(writer *self, const rota_entry *entry, const char *function) {
    const char *stem = function + strlen(self->prefix) + 1;
    port_struct inputs = {&entry->inputs, entry->size_count ? entry : NULL, "",
                          take_name(self, stem, "_inputs")};
    port_struct outputs = {&entry->outputs, NULL, "out.", take_name(self, stem, "_outputs")};
    add_signature(self, entry, &inputs, &outputs);
    add_call(self, entry, function, &inputs, &outputs);
    free_paths(&inputs);
    free_paths(&outputs);
}

static rota_status add_entries(writer *self, rota_error *error) {
    const rota_program *program = self->program;
    c_name *functions = calloc(program->entry_count, sizeof *functions);
    if (!functions)
        return rota_fail_memory(error);
    const rota_entry *entries = program->entries;
    for (size_t i = 0; i < program->entry_count; i++)
        c_scope_promise(self->scope, entries[i].name, strlen(entries[i].name));
    for (size_t i = 0; i < program->entry_count; i++)
        functions[i] = c_scope_take(self->scope, entries[i].name, strlen(entries[i].name), true);
    for (size_t i = 0; i < program->entry_count; i++)
        add_entry(self, &entries[i], functions[i].text);
    free(functions);
    return ROTA_OK;
}

/* A function that hands all the state, or all the parameters, to one of the library's by name. */
typedef struct accessor {
    const char *head, *call;
} accessor;

static const accessor state_accessors[] = {
    {"/* Copy the state of `session`, or the instance's own if that is null. */\n"
     "ROTA_GENERATED rota_status @_get_state(\n"
     "    const @_instance *self, rota_session *session, @_state *values, rota_error *error)",
     "rota_session_get_state(session ? session : rota_instance_session(self->instance),\n"
     "                                  self->program, tensors, fields.count, error)"},
    {"ROTA_GENERATED rota_status @_set_state(\n"
     "    const @_instance *self, rota_session *session, const @_state *values, rota_error *error)",
     "rota_session_set_state(session ? session : rota_instance_session(self->instance),\n"
     "                                  self->program, tensors, fields.count, error)"},
};

static const accessor params_accessors[] = {
    {"ROTA_GENERATED rota_status @_get_params(\n"
     "    const @_instance *self, @_params *values, rota_error *error)",
     "rota_program_get_params(self->program, tensors, fields.count, error)"},
    {"/* Makes a program with these parameters, for @_open. The caller releases `*next`. */\n"
     "ROTA_GENERATED rota_status @_with_params(\n"
     "    const @_instance *self, const @_params *values, rota_program **next, rota_error *error)",
     "rota_program_with_params(self->program, tensors, fields.count, next, error)"},
};

static void add_group(writer *self, const rota_buffers *ports, const char *root,
                      const accessor accessors[2]) {
    port_struct group = {ports, NULL, root};
    snprintf(group.name.text, sizeof group.name.text, "%s_%.*s", self->prefix,
             (int)strlen(root) - 1, root);
    if (!has_members(&group))
        return;
    buffer fields = {0};
    add_ports(self, &group, &fields);
    buffer *out = &self->functions;
    for (size_t i = 0; i < 2; i++) {
        add_template(self, out, accessors[i].head);
        buffer_add_text(out, " {\n    const rota_port_fields fields = ");
        buffer_add(out, fields.data, fields.size);
        buffer_printf(out,
                      ";\n    rota_named_tensor tensors[%zu];\n"
                      "    rota_fields_named(fields, values, tensors);\n"
                      "    return %s;\n}\n\n",
                      ports->count, accessors[i].call);
    }
    out->has_failed |= fields.has_failed;
    buffer_free(&fields);
    free_paths(&group);
}

static const char opening[] =
    "/* Frees the instance, and leaves zeros. Those are also what a failure to load leaves. */\n"
    "ROTA_GENERATED void @_close(@_instance *self) {\n"
    "    rota_instance_destroy(self->instance);\n"
    "    memset(self, 0, sizeof *self);\n"
    "}\n\n"
    "/* Makes an instance, which keeps `program` alive. `pool` may be null. Fails as\n"
    " * rota_instance_create does, and with ROTA_INVALID if the ports are not this header's. */\n"
    "ROTA_GENERATED rota_status @_open(\n"
    "    @_instance *self, rota_program *program, rota_pool *pool, rota_error *error) {\n"
    "    rota_status status = ROTA_OK;\n"
    "    memset(self, 0, sizeof *self);\n"
    "    self->program = program;\n"
    "    for (size_t i = 0; status == ROTA_OK && i < sizeof self->entries / sizeof(void *); i++)\n"
    "        status = rota_signature_match(&@_signatures[i], program, &self->entries[i], error);\n"
    "    if (status == ROTA_OK)\n"
    "        status = rota_instance_create(program, pool, &self->instance, error);\n"
    "    if (status != ROTA_OK)\n"
    "        @_close(self);\n"
    "    return status;\n"
    "}\n\n"
    "/* The same for a file. Also fails as rota_program_load does. */\n"
    "ROTA_GENERATED rota_status @_load(\n"
    "    @_instance *self, const char *path, rota_pool *pool, rota_error *error) {\n"
    "    rota_program *program;\n"
    "    rota_status status = rota_program_load(path, &program, error);\n";

static const char end_of_loading[] = "    memset(self, 0, sizeof *self);\n"
                                     "    if (status == ROTA_OK)\n"
                                     "        status = @_open(self, program, pool, error);\n"
                                     "    rota_program_release(program);\n"
                                     "    return status;\n"
                                     "}\n\n";

/* Compilers read a string many times faster than a list of numbers. It lies inside the function, so
 * only the files that call that get a copy. */
static void add_embedded(const writer *self, buffer *out) {
    enum {
        BYTES_A_LINE = 256
    };
    add_template(self, out,
                 "/* As @_load, for the file that this header was made from. */\n"
                 "ROTA_GENERATED rota_status @_load_embedded(\n"
                 "    @_instance *self, rota_pool *pool, rota_error *error) {\n"
                 "    static const char file[] =");
    rota_bytes file = self->program->file.contents;
    for (size_t at = 0; at < file.size; at += BYTES_A_LINE) {
        buffer_add_text(out, "\n\"");
        add_escaped(out, file.data + at, rota_min(BYTES_A_LINE, file.size - at));
        buffer_add_text(out, "\"");
    }
    buffer_add_text(out, ";\n    rota_program *program;\n"
                         "    rota_status status = rota_program_load_memory(file, sizeof file - 1, "
                         "&program, error);\n");
    add_template(self, out, end_of_loading);
}

static void move_part(buffer *out, buffer *part) {
    buffer_add(out, part->data, part->size);
    out->has_failed |= part->has_failed;
    buffer_free(part);
}

/* The guard has a hash of the ports, so that two headers of one name clash, rather than one being
 * skipped. */
static void join_parts(writer *self, buffer *out, bool embeds) {
    uint64_t hash = rota_hash(self->fields.data, self->fields.size, 0);
    char guard[MOST_HEADER_NAME_BYTES + 40];
    snprintf(guard, sizeof guard, "ROTA_HEADER_%s_%016" PRIX64, self->prefix, hash);
    buffer_printf(out,
                  "/* Made by `rota header`. Do not edit. */\n"
                  "#ifndef %s\n#define %s\n\n"
                  "#include <rota/realtime.h>\n#include <rota/typed.h>\n\n#include <string.h>\n\n"
                  "#pragma GCC diagnostic push\n"
                  "#pragma GCC diagnostic ignored \"-Woverlength-strings\"\n\n",
                  guard, guard);
    move_part(out, &self->structs);
    add_template(self, out,
                 "/* An instance of a program that has these ports. One call at a time. */\n"
                 "typedef struct @_instance {\n"
                 "    rota_instance *instance;\n"
                 "    rota_program *program; /* the instance's reference */\n");
    buffer_printf(out, "    const rota_entry *entries[%zu];\n", self->program->entry_count);
    add_template(self, out, "} @_instance;\n\nstatic const int64_t @_dims[] = {");
    move_part(out, &self->dims);
    add_template(self, out, "\n    0};\n\nstatic const rota_port_field @_fields[] = {\n");
    move_part(out, &self->fields);
    if (self->field_count == 0) /* an array may not be empty */
        add_template(self, out, "    {\"\", \"\", {ROTA_BOOL, 0, @_dims}, 0},\n");
    add_template(self, out, "};\n\nstatic const rota_entry_signature @_signatures[] = {\n");
    move_part(out, &self->signatures);
    buffer_add_text(out, "};\n\n");
    add_template(self, out, opening);
    add_template(self, out, end_of_loading);
    move_part(out, &self->functions);
    if (embeds)
        add_embedded(self, out);
    buffer_add_text(out, "#pragma GCC diagnostic pop\n\n#endif\n");
}

static rota_status check_limits(const rota_program *program, bool embeds, rota_error *error) {
    size_t most =
        rota_max(rota_most_ports(program), rota_max(program->state.count, program->params.count));
    if (most > MOST_HEADER_PORTS)
        return rota_fail(error, ROTA_LIMIT,
                         "%zu arrays in an entry, the state or the parameters is past a header's "
                         "limit of %d: stack some, or use rota_entry_find_input and its kin",
                         most, MOST_HEADER_PORTS);
    if (embeds && program->file.contents.size > MOST_EMBEDDED_BYTES)
        return rota_fail(error, ROTA_LIMIT,
                         "the file is past the limit of 256 MiB for --embed: load it by its path");
    return ROTA_OK;
}

rota_status add_header(buffer *out, const rota_program *program, const char *prefix, bool embeds,
                       rota_error *error) {
    ROTA_TRY(check_limits(program, embeds, error));
    writer self = {program, prefix, {json_object(), prefix}};
    for (size_t i = 0; i < ROTA_COUNT(own_names); i++)
        take_name(&self, own_names[i], "");
    rota_status status = add_entries(&self, error);
    json_decref(self.scope.names);
    ROTA_TRY(status);
    add_group(&self, &program->state, "state.", state_accessors);
    add_group(&self, &program->params, "params.", params_accessors);
    join_parts(&self, out, embeds);
    return out->has_failed ? rota_fail_memory(error) : ROTA_OK;
}
