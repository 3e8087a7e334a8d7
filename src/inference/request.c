#include "base/checked.h"
#include "base/tensor.h"
#include "inference/parsing.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The arguments of a "%.*s" for text from the client. */
#define SHOWN(bytes) (int)rota_min((bytes).size, 100), (bytes).data

static rota_status sort_names(parsing *self, const rota_buffers *ports, port_names *sorted) {
    port_name *room;
    KEEP(self, room, ports->count);
    *sorted = sort_port_names(ports, room);
    return ROTA_OK;
}

static rota_status find_port(parsing *self, const rota_buffers *ports, port_names sorted,
                             const char *what, rota_bytes name, size_t *index) {
    if (!name.data)
        return refuse(self, "each %s needs a \"name\"", what);
    if ((*index = find_port_name(sorted, name.data, name.size)) != NO_PORT)
        return ROTA_OK;
    char names[256] = "none";
    for (size_t i = 0, used = 0; i < ports->count && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 ports->items[i].port.name);
    return refuse(self, "no %s is named \"%.*s\" (%ss: %s)", what, SHOWN(name), what, names);
}

/* Once the number of rows and the sizes are known, and before any memory is taken for them. */
static rota_status set_rows(parsing *self, int64_t axis) {
    inference *request = self->request;
    request->axis = axis;
    request->rows = axis == NO_ROWS ? 1 : (size_t)axis;
    if (request->rows > request->most_rows)
        return rota_fail(self->error, ROTA_LIMIT, "%zu rows is past the program's queue of %zu",
                         request->rows, request->most_rows);
    size_t row = 0;
    for (size_t i = 0; i < self->entry->inputs.count; i++)
        row += true_size_in(self->request, &self->entry->inputs.items[i]);
    for (size_t i = 0; i < self->entry->outputs.count; i++)
        row += true_size_in(self->request, &self->entry->outputs.items[i]);
    request->bytes = rota_mul_capped(row, request->rows);
    if (request->bytes > MAX_REQUEST_BYTES)
        return rota_fail(self->error, ROTA_LIMIT,
                         "the inputs and outputs are past the limit of 2 GiB");
    if (request->bytes > request->most_bytes)
        return rota_fail(self->error, ROTA_FULL, "the server has 2 GiB of requests in flight");
    return ROTA_OK;
}

static rota_status refuse_shape(parsing *self, const rota_buffer *port, const json_node *shape) {
    wire_type declared = declared_wire(&port->port, self->entry->is_batched ? ANY_ROWS : NO_ROWS);
    char given[128] = "null";
    size_t used = 0;
    for (size_t i = 0; shape && i < shape->text.size && used < sizeof given - 1; i++)
        if ((unsigned char)shape->text.data[i] > ' ') {
            given[used++] = shape->text.data[i];
            given[used] = '\0';
        }
    return refuse(self, "expected the shape %s, got %s",
                  strchr(rota_type_text(wire_tensor_type(&declared)).text, '['),
                  used < sizeof given - 1 ? given : "a long one");
}

static bool read_shape(const json_node *shape, int64_t dims[JSON_MAX_RANK], int64_t *rank) {
    *rank = node_is(shape, '[') ? (int64_t)shape->count : INT64_MAX;
    return *rank <= JSON_MAX_RANK &&
           read_json_tensor(shape, (rota_tensor){{ROTA_I64, 1, rank}, dims}, NULL) == ROTA_OK;
}

/* A batched entry takes a request without the leading axis too, and a scalar may come as [1]. */
static rota_status check_shape(parsing *self, const json_node *shape, const rota_buffer *port,
                               bool is_first, wire_type *wire) {
    int64_t dims[JSON_MAX_RANK] = {0}, true_dims[ROTA_MAX_RANK], rank;
    rota_type type = true_type_in(self->request, port, true_dims);
    *wire = to_wire(type, NO_ROWS);
    if (!read_shape(shape, dims, &rank))
        return refuse_shape(self, port, shape);
    bool has_axis = self->entry->is_batched && rank > wire->rank && dims[0] >= 0;
    int64_t axis = has_axis ? dims[0] : NO_ROWS;
    *wire = to_wire(type, axis);
    if (type.rank == 0 && rank == wire->rank + 1)
        wire->dims[wire->rank++] = 1;
    if (!rota_same_shape((rota_type){ROTA_I64, (uint32_t)rank, dims}, wire_tensor_type(wire)))
        return refuse_shape(self, port, shape);
    if (is_first)
        return set_rows(self, axis);
    if (axis != self->request->axis)
        return refuse(self, "its leading axis differs from that of the input before it");
    return ROTA_OK;
}

static rota_status take_binary(parsing *self, const json_node *parameters, size_t size,
                               rota_dtype dtype, char **data) {
    uint64_t given;
    ROTA_TRY(read_count(self, parameters, "binary_data_size", &given));
    if (given != size)
        return refuse(self, "its shape needs %zu bytes, but binary_data_size is %" PRIu64, size,
                      given);
    if (size > self->binary.size)
        return refuse(self, "it needs %zu bytes, and only %zu follow the JSON", size,
                      self->binary.size);
    *data = (char *)self->binary.data;
    self->binary = (rota_bytes){self->binary.data + size, self->binary.size - size};
    for (size_t i = 0; dtype == ROTA_BOOL && i < size; i++)
        (*data)[i] = (char)((*data)[i] != 0);
    return ROTA_OK;
}

static rota_status read_tensor(parsing *self, const json_node *json, rota_type type, char **data) {
    KEEP(self, *data, rota_type_size(type));
    self->data_bytes += node_is(json, '[') ? json->text.size : 0;
    return read_json_tensor(json, (rota_tensor){type, *data}, self->error);
}

/* The list is flat, or nested as the shape is. */
static rota_status read_data(parsing *self, const json_node *list, rota_type type, char **data) {
    if (type.rank > 1 && *rota_json_skip_spaces(list->text.data + 1) == '[')
        return read_tensor(self, list, type, data);
    int64_t count = (int64_t)rota_type_count(type);
    if (list->count != (size_t)count)
        return refuse(self, "expected a list of %" PRId64 ", got one of %zu", count, list->count);
    return read_tensor(self, list, (rota_type){type.dtype, 1, &count}, data);
}

static rota_status read_input(parsing *self, const json_node *input, bool is_first, size_t index) {
    const rota_buffer *port = &self->entry->inputs.items[index];
    char **data = &self->request->inputs[index];
    wire_type wire;
    if (*data)
        return refuse(self, "it is given twice");
    ROTA_TRY(check_shape(self, node_get(input, "shape"), port, is_first, &wire));
    rota_bytes datatype = node_string(node_get(input, "datatype"));
    if (!datatype.data)
        datatype = (rota_bytes){"none", 4};
    if (!is_text(datatype, wire.name))
        return refuse(self, "expected the datatype %s, got %.*s", wire.name, SHOWN(datatype));
    const json_node *parameters = node_get(input, "parameters");
    const json_node *list = node_get(input, "data");
    bool is_binary = node_get(parameters, "binary_data_size");
    if (is_binary ? list != NULL : !node_is(list, '['))
        return refuse(self, "it needs either a list of \"data\", or a binary_data_size");
    if (is_binary)
        return take_binary(self, parameters,
                           true_size_in(self->request, port) * self->request->rows, wire.dtype,
                           data);
    return read_data(self, list, wire_tensor_type(&wire), data);
}

static rota_status read_inputs(parsing *self, const json_node *list) {
    const rota_buffers *ports = &self->entry->inputs;
    if (!node_is(list, '[') && (list || ports->count > 0))
        return refuse(self, "the body needs a list of \"inputs\"");
    const json_node *input = list ? list->first : NULL;
    for (size_t place = 0; list && place < list->count; place++, input = input->next) {
        size_t index;
        ROTA_TRY(find_port(self, ports, self->input_names, "input",
                           node_string(node_get(input, "name")), &index));
        ROTA_TRY_IN(read_input(self, input, place == 0, index), self->error, "input \"%s\"",
                    ports->items[index].port.name);
    }
    return ports->count == 0 ? set_rows(self, NO_ROWS) : ROTA_OK;
}

static bool is_own_field(const parsing *self, const json_node *member) {
    return (is_text(member->key, "id") || is_text(member->key, "parameters")) &&
           find_port_name(self->input_names, member->key.data, member->key.size) == NO_PORT;
}

static rota_status read_plain_inputs(parsing *self, const json_node *body) {
    const rota_buffers *ports = &self->entry->inputs;
    ROTA_TRY(set_rows(self, NO_ROWS));
    for (const json_node *each = body->first; each; each = each->next) {
        if (is_own_field(self, each))
            continue;
        size_t index;
        ROTA_TRY(find_port(self, ports, self->input_names, "input", each->key, &index));
        int64_t dims[ROTA_MAX_RANK];
        rota_type type = true_type_in(self->request, &ports->items[index], dims);
        ROTA_TRY_IN(read_tensor(self, each, type, &self->request->inputs[index]), self->error,
                    "input \"%s\"", ports->items[index].port.name);
    }
    return ROTA_OK;
}

/* The type that one row of a varying input claims to have. */
static rota_status find_claimed_type(parsing *self, const json_node *input, const rota_buffer *port,
                                     rota_type *type) {
    int64_t *dims, rank;
    KEEP(self, dims, JSON_MAX_RANK);
    if (self->request->is_plain)
        return json_port_type(input, &port->port, dims, type, self->error);
    const json_node *shape = node_get(input, "shape");
    int64_t extra = read_shape(shape, dims, &rank) ? rank - to_wire(*type, NO_ROWS).rank : -1;
    if (extra < 0 || extra > self->entry->is_batched)
        return refuse_shape(self, port, shape);
    type->dims = dims + extra;
    return ROTA_OK;
}

/* A first pass over the inputs, since the sizes decide how much memory each may take. */
static rota_status find_sizes(parsing *self, const json_node *first) {
    inference *request = self->request;
    const rota_buffers *ports = &self->entry->inputs;
    rota_tensor *claimed;
    bool *is_given;
    KEEP(self, claimed, ports->count);
    KEEP(self, is_given, ports->count);
    for (const json_node *each = first; each; each = each->next) {
        if (request->is_plain && is_own_field(self, each))
            continue;
        size_t index;
        rota_bytes name = request->is_plain ? each->key : node_string(node_get(each, "name"));
        ROTA_TRY(find_port(self, ports, self->input_names, "input", name, &index));
        const rota_buffer *port = &ports->items[index];
        is_given[index] = true;
        claimed[index].type = port->port.type;
        if (port->axes)
            ROTA_TRY_IN(find_claimed_type(self, each, port, &claimed[index].type), self->error,
                        "input \"%s\"", port->port.name);
    }
    for (size_t i = 0; i < ports->count; i++)
        if (!is_given[i])
            return refuse(self, "input \"%s\" is missing", ports->items[i].port.name);
    return rota_find_sizes(self->entry, claimed, ports->count, &request->sizes, self->error);
}

static rota_status read_outputs(parsing *self, const json_node *list) {
    const rota_buffers *ports = &self->entry->outputs;
    port_names names;
    ROTA_TRY(sort_names(self, ports, &names));
    const json_node *output = list->first;
    for (size_t i = 0; i < list->count; i++, output = output->next) {
        requested_output *into = &self->request->requested[i];
        ROTA_TRY(find_port(self, ports, names, "output", node_string(node_get(output, "name")),
                           &into->port));
        const json_node *parameters = node_get(output, "parameters");
        if (node_get(parameters, "binary_data"))
            into->is_binary = is_true(parameters, "binary_data");
        if (node_get(parameters, "classification") || node_get(parameters, "shared_memory_region"))
            return refuse(self, "classification and shared memory are not supported");
    }
    return ROTA_OK;
}

static rota_status choose_outputs(parsing *self, const json_node *list, bool is_binary) {
    inference *request = self->request;
    const rota_buffers *ports = &self->entry->outputs;
    if (list && (!node_is(list, '[') || list->count > ports->count))
        return refuse(self, "\"outputs\" must be a list of at most the program's %zu",
                      ports->count);
    request->requested_count = list && list->count ? list->count : ports->count;
    KEEP(self, request->requested, request->requested_count);
    KEEP(self, request->outputs, ports->count);
    for (size_t i = 0; i < request->requested_count; i++)
        request->requested[i] = (requested_output){i, is_binary};
    if (list)
        ROTA_TRY(read_outputs(self, list));
    for (size_t i = 0; i < ports->count; i++)
        KEEP(self, request->outputs[i],
             true_size_in(self->request, &ports->items[i]) * request->rows);
    return ROTA_OK;
}

static rota_status read_json(parsing *self, const json_outline *outline, bool may_be_plain) {
    inference *request = self->request;
    const rota_buffers *ports = &self->entry->inputs;
    const json_node *body = outline->root;
    if (!node_is(body, '{'))
        return refuse(self, "the body must be a JSON object");
    const json_node *inputs = node_get(body, "inputs");
    bool lists_objects = node_is(inputs, '[') && inputs->first;
    request->is_plain = may_be_plain && !lists_objects && (ports->count > 0 || !inputs);
    KEEP(self, request->inputs, ports->count);
    ROTA_TRY(sort_names(self, ports, &self->input_names));
    ROTA_TRY(read_request_parameters(self, body));
    if (self->entry->size_count > 0)
        ROTA_TRY(find_sizes(self, request->is_plain ? body->first
                                  : lists_objects   ? inputs->first
                                                    : NULL));
    ROTA_TRY(request->is_plain ? read_plain_inputs(self, body) : read_inputs(self, inputs));
    ROTA_TRY(outline_check_size(outline, self->data_bytes));
    for (size_t i = 0; i < ports->count; i++)
        if (!request->inputs[i])
            return refuse(self, "input \"%s\" is missing", ports->items[i].port.name);
    if (self->binary.size > 0)
        return refuse(self, "%zu bytes after the JSON belong to no input", self->binary.size);
    if (request->is_plain)
        return choose_outputs(self, NULL, false);
    return choose_outputs(self, node_get(body, "outputs"),
                          is_true(node_get(body, "parameters"), "binary_data_output"));
}

static rota_status split_body(parsing *self, rota_bytes body, const char *header_length) {
    char *end = NULL;
    size_t length = header_length ? strtoull(header_length, &end, 10) : body.size;
    if (header_length && (!isdigit((unsigned char)*header_length) || *end || length > body.size))
        return refuse(self,
                      "Inference-Header-Content-Length must be from 0 to the body's %zu bytes",
                      body.size);
    self->binary = (rota_bytes){body.data + length, body.size - length};
    return ROTA_OK;
}

/* The outline needs a 0 after the JSON, where binary data may begin. */
static rota_status outline_body(const parsing *self, rota_bytes body, json_outline *outline) {
    if (self->binary.size == 0)
        return outline_read(outline, body, self->error);
    char *end = (char *)self->binary.data;
    char saved = *end;
    *end = '\0';
    rota_status status =
        outline_read(outline, (rota_bytes){body.data, body.size - self->binary.size}, self->error);
    *end = saved;
    return status;
}

rota_status inference_read(inference *self, rota_bytes body, const char *header_length,
                           bool may_be_plain, rota_error *error) {
    parsing reader = {self, self->entry, .error = error};
    body.data = body.size ? body.data : "";
    ROTA_TRY(split_body(&reader, body, header_length));
    json_outline outline = {MAX_JSON_DEPTH, MAX_JSON_BYTES};
    rota_status status = outline_body(&reader, body, &outline);
    if (status == ROTA_OK)
        status = read_json(&reader, &outline, may_be_plain);
    outline_free(&outline);
    return status;
}

rota_status inference_request_all(inference *self, bool is_binary, rota_error *error) {
    parsing reader = {self, self->entry, .error = error};
    ROTA_TRY(set_rows(&reader, NO_ROWS));
    return choose_outputs(&reader, NULL, is_binary);
}

void inference_free(inference *self) {
    rota_arena_free(&self->arena);
}
