#include "base/checked.h"
#include "base/tensor.h"
#include "formats/json_tensor.h"
#include "formats/port_names.h"
#include "inference/inference.h"

#include <rota/batch.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    USUAL_PRIORITY = 10
};

typedef struct parsing {
    inference *request;
    const rota_entry *ports;
    port_names input_names;
    rota_bytes binary; /* what no input has taken yet */
    size_t data_bytes; /* of the lists that were read as tensors */
    rota_error *error;
} parsing;

#define refuse(self, ...) rota_fail((self)->error, ROTA_INVALID, __VA_ARGS__)
#define KEEP(self, pointer, count)                                                                 \
    do {                                                                                           \
        if (!((pointer) = rota_arena_alloc(&(self)->request->arena, count, sizeof *(pointer))))    \
            return rota_fail_memory((self)->error);                                                \
    } while (0)

/* The arguments of a "%.*s" for text from the client. */
#define SHOWN(bytes) (int)rota_min((bytes).size, 100), (bytes).data

static bool is_true(const json_node *object, const char *key) {
    return node_is(node_get(object, key), 't');
}

static bool read_scalar(const json_node *value, rota_dtype dtype, void *to) {
    return read_json_tensor(value, (rota_tensor){{dtype}, to}, NULL) == ROTA_OK;
}

static rota_status read_count(parsing *self, const json_node *object, const char *key,
                              uint64_t *count) {
    const json_node *value = node_get(object, key);
    *count = 0;
    if (value && (!read_scalar(value, ROTA_U64, count) || *count > INT64_MAX))
        return refuse(self, "\"%s\" must be a whole number, 0 or more", key);
    return ROTA_OK;
}

static rota_status keep_string(parsing *self, rota_bytes string, const char **kept) {
    char *copy;
    KEEP(self, copy, string.size + 1);
    *kept = memcpy(copy, string.data, string.size);
    return ROTA_OK;
}

/* In a plain request, an input of that name comes first. */
static const json_node *own_field(const parsing *self, const json_node *body, const char *key) {
    const json_node *field = node_get(body, key);
    bool is_input = field && self->request->is_plain &&
                    find_port_name(self->input_names, key, strlen(key)) != NO_PORT;
    return is_input ? NULL : field;
}

static rota_status read_client(parsing *self, const json_node *parameters) {
    inference *request = self->request;
    const json_node *client = node_get(parameters, "client_id");
    ROTA_TRY(read_count(self, parameters, "sequence_number", &request->sequence));
    if (!client && !node_get(parameters, "sequence_number"))
        return ROTA_OK;
    if (node_string(client).size == 0 || request->sequence == 0)
        return refuse(
            self,
            "\"client_id\", a string that is not empty, goes with \"sequence_number\", 1 or more");
    return keep_string(self, client->string, &request->client);
}

static bool is_in_sequence(const json_node *parameters) {
    const json_node *id = node_get(parameters, "sequence_id");
    double number = 0;
    return node_string(id).size > 0 || (id && read_scalar(id, ROTA_F64, &number) && number != 0) ||
           is_true(parameters, "sequence_start") || is_true(parameters, "sequence_end");
}

static rota_status read_parameters(parsing *self, const json_node *body) {
    inference *request = self->request;
    const json_node *id = own_field(self, body, "id");
    const json_node *parameters = own_field(self, body, "parameters");
    if (id && !id->string.data)
        return refuse(self, "\"id\" must be a string");
    if (id)
        ROTA_TRY(keep_string(self, id->string, &request->id));
    if (!parameters)
        return ROTA_OK;
    if (!node_is(parameters, '{'))
        return refuse(self, "\"parameters\" must be an object");
    if (is_in_sequence(parameters))
        return refuse(self, "sequences are not supported: state belongs to the program, and all "
                            "its callers share it");
    ROTA_TRY(read_client(self, parameters));
    uint64_t priority;
    uint64_t microseconds;
    ROTA_TRY(read_count(self, parameters, "priority", &priority));
    ROTA_TRY(read_count(self, parameters, "timeout", &microseconds));
    request->priority =
        priority ? USUAL_PRIORITY - (int32_t)rota_min(priority, ROTA_MAX_PRIORITY) : 0;
    request->timeout_ns = rota_mul_capped(microseconds, 1000);
    return ROTA_OK;
}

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

/* Once the number of rows is known, and before any memory is taken for them. */
static rota_status set_rows(parsing *self, int64_t axis) {
    inference *request = self->request;
    request->axis = axis;
    request->rows = axis == NO_ROWS ? 1 : (size_t)axis;
    if (request->rows > request->most_rows)
        return rota_fail(self->error, ROTA_LIMIT, "%zu rows is past the program's queue of %zu",
                         request->rows, request->most_rows);
    size_t row = 0;
    for (size_t i = 0; i < self->ports->inputs.count; i++)
        row += self->ports->inputs.items[i].size;
    for (size_t i = 0; i < self->ports->outputs.count; i++)
        row += self->ports->outputs.items[i].size;
    request->bytes = rota_mul_capped(row, request->rows);
    if (request->bytes > MAX_BYTES_IN_FLIGHT)
        return rota_fail(self->error, ROTA_LIMIT,
                         "the inputs and outputs are past the limit of 2 GiB");
    if (request->bytes > request->most_bytes)
        return rota_fail(self->error, ROTA_FULL, "the server has 2 GiB of requests in flight");
    return ROTA_OK;
}

static rota_status refuse_shape(parsing *self, rota_type type, const json_node *shape) {
    wire_type declared = to_wire(type, self->ports->is_batched ? ANY_ROWS : NO_ROWS);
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

/* A batched program takes a request without the leading axis too, and a scalar may come as [1]. */
static rota_status check_shape(parsing *self, const json_node *shape, rota_type type, bool is_first,
                               wire_type *wire) {
    int64_t dims[JSON_MAX_RANK] = {0};
    int64_t rank = node_is(shape, '[') ? (int64_t)shape->count : INT64_MAX;
    *wire = to_wire(type, NO_ROWS);
    if (rank > JSON_MAX_RANK ||
        read_json_tensor(shape, (rota_tensor){{ROTA_I64, 1, &rank}, dims}, NULL) != ROTA_OK)
        return refuse_shape(self, type, shape);
    bool has_axis = self->ports->is_batched && rank > wire->rank && dims[0] >= 0;
    int64_t axis = has_axis ? dims[0] : NO_ROWS;
    *wire = to_wire(type, axis);
    if (type.rank == 0 && rank == wire->rank + 1)
        wire->dims[wire->rank++] = 1;
    if (!rota_same_shape((rota_type){ROTA_I64, (uint32_t)rank, dims}, wire_tensor_type(wire)))
        return refuse_shape(self, type, shape);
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
    const rota_buffer *port = &self->ports->inputs.items[index];
    char **data = &self->request->inputs[index];
    wire_type wire;
    if (*data)
        return refuse(self, "it is given twice");
    ROTA_TRY(check_shape(self, node_get(input, "shape"), port->port.type, is_first, &wire));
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
        return take_binary(self, parameters, port->size * self->request->rows, wire.dtype, data);
    return read_data(self, list, wire_tensor_type(&wire), data);
}

static rota_status read_inputs(parsing *self, const json_node *list) {
    const rota_buffers *ports = &self->ports->inputs;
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

static rota_status read_plain_inputs(parsing *self, const json_node *body) {
    const rota_buffers *ports = &self->ports->inputs;
    ROTA_TRY(set_rows(self, NO_ROWS));
    for (const json_node *each = body->first; each; each = each->next) {
        bool is_field = is_text(each->key, "id") || is_text(each->key, "parameters");
        if (is_field &&
            find_port_name(self->input_names, each->key.data, each->key.size) == NO_PORT)
            continue;
        size_t index;
        ROTA_TRY(find_port(self, ports, self->input_names, "input", each->key, &index));
        const rota_port *port = &ports->items[index].port;
        ROTA_TRY_IN(read_tensor(self, each, port->type, &self->request->inputs[index]), self->error,
                    "input \"%s\"", port->name);
    }
    return ROTA_OK;
}

static rota_status read_outputs(parsing *self, const json_node *list) {
    const rota_buffers *ports = &self->ports->outputs;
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
    const rota_buffers *ports = &self->ports->outputs;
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
        KEEP(self, request->outputs[i], ports->items[i].size * request->rows);
    return ROTA_OK;
}

static rota_status read_json(parsing *self, const json_outline *outline, bool may_be_plain) {
    inference *request = self->request;
    const rota_buffers *ports = &self->ports->inputs;
    const json_node *body = outline->root;
    if (!node_is(body, '{'))
        return refuse(self, "the body must be a JSON object");
    const json_node *inputs = node_get(body, "inputs");
    bool lists_objects = node_is(inputs, '[') && inputs->first;
    request->is_plain = may_be_plain && !lists_objects && (ports->count > 0 || !inputs);
    KEEP(self, request->inputs, ports->count);
    ROTA_TRY(sort_names(self, ports, &self->input_names));
    ROTA_TRY(read_parameters(self, body));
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
    parsing reader = {self, self->program->main, .error = error};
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
    parsing reader = {self, self->program->main, .error = error};
    ROTA_TRY(set_rows(&reader, NO_ROWS));
    return choose_outputs(&reader, NULL, is_binary);
}

void inference_free(inference *self) {
    rota_arena_free(&self->arena);
}
