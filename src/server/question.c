/* Tensors' data is most of a body, so it is cut out and read straight into place. Only what is left
 * goes through the JSON parser. */
#include "server/question.h"

#include "base/checked.h"
#include "base/tensor.h"
#include "formats/json_tensor.h"
#include "formats/port_names.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    USUAL_PRIORITY = 10
};

typedef struct parsing {
    question *question;
    const rota_batching *ports;
    port_names input_names;
    rota_bytes text, binary;
    rota_bytes *data; /* by place in "inputs" */
    char *rest;
    size_t rest_size;
    rota_error *error;
} parsing;

#define refuse(self, ...) rota_fail((self)->error, ROTA_INVALID, __VA_ARGS__)
#define KEEP(self, pointer, count)                                                                 \
    do {                                                                                           \
        if (!((pointer) = rota_arena_alloc(&(self)->question->arena, count, sizeof *(pointer))))   \
            return rota_fail_memory((self)->error);                                                \
    } while (0)

/* Each returns the place after what begins at `at`, or past the end if that never ends. */

static size_t skip_string(rota_bytes text, size_t at) {
    for (at++; at < text.size && text.data[at] != '"'; at++)
        at += text.data[at] == '\\';
    return at + 1;
}

static size_t skip_list(rota_bytes text, size_t at) {
    for (size_t depth = 0; at < text.size;) {
        at += strcspn(text.data + at, "[]\"");
        if (at >= text.size)
            break;
        char found = text.data[at];
        depth += (size_t)(found == '[') - (size_t)(found == ']');
        at = found == '"' ? skip_string(text, at) : at + 1;
        if (depth == 0)
            return at;
    }
    return text.size + 1;
}

static bool is_key(rota_bytes key, const char *quoted) {
    return key.size == strlen(quoted) && memcmp(key.data, quoted, key.size) == 0;
}

/* Appends an empty list with the same lines and columns, and returns its end for appending. */
static rota_bytes blank_out(parsing *self, rota_bytes list) {
    self->rest[self->rest_size++] = '[';
    for (size_t i = 1; i + 1 < list.size; i++)
        self->rest[self->rest_size++] = list.data[i] == '\n' ? '\n' : ' ';
    return (rota_bytes){"]", 1};
}

static rota_status cut_out_data(parsing *self, bool keeps_places) {
    rota_bytes text = self->text;
    size_t room = keeps_places ? text.size : rota_min(text.size, MAX_JSON_BYTES);
    KEEP(self, self->data, self->ports->inputs.count);
    if (!(self->rest = malloc(room + 1)))
        return rota_fail_memory(self->error);
    rota_bytes key = {0};
    bool is_in_inputs = false;
    size_t depth = 0;
    size_t place = 0;
    for (size_t at = 0, end; at < text.size; at = end) {
        char first = text.data[at];
        end = rota_min(first == '"' ? skip_string(text, at) : at + 1, text.size);
        rota_bytes piece = {text.data + at, end - at};
        if (first == '"') {
            key = piece;
        } else if (first == '[' && depth == 3 && is_in_inputs && is_key(key, "\"data\"")) {
            if ((end = skip_list(text, at)) > text.size)
                return refuse(self, "the body is not valid JSON: a list of data never ends");
            if (place < self->ports->inputs.count)
                self->data[place] = (rota_bytes){text.data + at, end - at};
            piece = keeps_places ? blank_out(self, (rota_bytes){text.data + at, end - at})
                                 : (rota_bytes){"[]", 2};
        } else if (first == '[' || first == '{') {
            if (++depth == 2)
                is_in_inputs = is_key(key, "\"inputs\"");
            if (depth > MAX_JSON_DEPTH)
                return rota_fail(self->error, ROTA_LIMIT, "the JSON is nested past the limit of %d",
                                 MAX_JSON_DEPTH);
        } else if (first == ']' || first == '}') {
            depth -= depth > 0;
        } else {
            place += first == ',' && depth == 2 && is_in_inputs;
        }
        if (piece.size > room - self->rest_size)
            return rota_fail(self->error, ROTA_LIMIT,
                             "apart from the inputs' data, the JSON is past the limit of 1 MiB");
        memcpy(self->rest + self->rest_size, piece.data, piece.size);
        self->rest_size += piece.size;
    }
    return ROTA_OK;
}

static rota_status parse_all_but_data(parsing *self, bool keeps_places, json_t **json) {
    self->rest = NULL;
    self->rest_size = 0;
    rota_status status = cut_out_data(self, keeps_places);
    if (status == ROTA_OK)
        status = parse_json((rota_bytes){self->rest, self->rest_size}, json, self->error);
    free(self->rest);
    return status;
}

static rota_status read_count(parsing *self, json_t *object, const char *key, uint64_t *count) {
    json_t *value = json_object_get(object, key);
    if (value && (!json_is_integer(value) || json_integer_value(value) < 0))
        return refuse(self, "\"%s\" must be a whole number, 0 or more", key);
    *count = (uint64_t)json_integer_value(value);
    return ROTA_OK;
}

/* In a plain request, an input of that name comes first. */
static json_t *own_field(const parsing *self, json_t *body, const char *key) {
    bool is_input =
        self->question->is_plain && find_port_name(self->input_names, key, strlen(key)) != NO_PORT;
    return is_input ? NULL : json_object_get(body, key);
}

static rota_status read_client(parsing *self, json_t *parameters) {
    question *asked = self->question;
    asked->client = json_incref(json_object_get(parameters, "client_id"));
    ROTA_TRY(read_count(self, parameters, "sequence_number", &asked->sequence));
    if ((asked->client || json_object_get(parameters, "sequence_number")) &&
        (json_string_length(asked->client) == 0 || asked->sequence == 0))
        return refuse(
            self,
            "\"client_id\", a string that is not empty, goes with \"sequence_number\", 1 or more");
    return ROTA_OK;
}

static rota_status read_parameters(parsing *self, json_t *body) {
    question *asked = self->question;
    json_t *parameters = own_field(self, body, "parameters");
    asked->id = json_incref(own_field(self, body, "id"));
    if (asked->id && !json_is_string(asked->id))
        return refuse(self, "\"id\" must be a string");
    if (!parameters)
        return ROTA_OK;
    if (!json_is_object(parameters))
        return refuse(self, "\"parameters\" must be an object");
    json_t *sequence = json_object_get(parameters, "sequence_id");
    if (json_number_value(sequence) != 0 || json_string_length(sequence) > 0 ||
        json_is_true(json_object_get(parameters, "sequence_start")) ||
        json_is_true(json_object_get(parameters, "sequence_end")))
        return refuse(self, "sequences are not supported: state belongs to the program, and all "
                            "its callers share it");
    ROTA_TRY(read_client(self, parameters));
    uint64_t priority;
    uint64_t microseconds;
    ROTA_TRY(read_count(self, parameters, "priority", &priority));
    ROTA_TRY(read_count(self, parameters, "timeout", &microseconds));
    asked->priority =
        priority ? USUAL_PRIORITY - (int32_t)rota_min(priority, ROTA_MAX_PRIORITY) : 0;
    asked->timeout_ns = rota_mul_capped(microseconds, 1000);
    return ROTA_OK;
}

static rota_status sort_names(parsing *self, const rota_buffers *ports, port_names *sorted) {
    port_name *room;
    KEEP(self, room, ports->count);
    *sorted = sort_port_names(ports, room);
    return ROTA_OK;
}

static rota_status find_port(parsing *self, const rota_buffers *ports, port_names sorted,
                             const char *what, const char *name, size_t *index) {
    if (!name)
        return refuse(self, "each %s needs a \"name\"", what);
    if ((*index = find_port_name(sorted, name, strlen(name))) != NO_PORT)
        return ROTA_OK;
    char names[256] = "none";
    for (size_t i = 0, used = 0; i < ports->count && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 ports->items[i].port.name);
    return refuse(self, "no %s is named \"%.100s\" (%ss: %s)", what, name, what, names);
}

/* Once the number of rows is known, and before any memory is taken for them. */
static rota_status set_rows(parsing *self, int64_t axis) {
    question *asked = self->question;
    asked->axis = axis;
    asked->rows = axis == NO_ROWS ? 1 : (size_t)axis;
    if (asked->rows > asked->most_rows)
        return rota_fail(self->error, ROTA_LIMIT, "%zu rows is past the program's queue of %zu",
                         asked->rows, asked->most_rows);
    size_t row = 0;
    for (size_t i = 0; i < self->ports->inputs.count; i++)
        row += self->ports->inputs.items[i].size;
    for (size_t i = 0; i < self->ports->outputs.count; i++)
        row += self->ports->outputs.items[i].size;
    asked->bytes = rota_mul_capped(row, asked->rows);
    if (asked->bytes > MAX_BYTES_IN_FLIGHT)
        return rota_fail(self->error, ROTA_LIMIT,
                         "the inputs and outputs are past the limit of 2 GiB");
    if (asked->bytes > asked->most_bytes)
        return rota_fail(self->error, ROTA_FULL, "the server has 2 GiB of requests in flight");
    return ROTA_OK;
}

static bool has_dims(json_t *shape, const wire_type *type) {
    bool has = json_array_size(shape) == type->rank;
    for (uint32_t axis = 0; has && axis < type->rank; axis++)
        has = json_is_integer(json_array_get(shape, axis)) &&
              json_integer_value(json_array_get(shape, axis)) == type->dims[axis];
    return has;
}

/* A batched program takes a request without the leading axis too, and a scalar may come as [1]. */
static rota_status check_shape(parsing *self, json_t *shape, rota_type type, bool is_first,
                               wire_type *wire) {
    bool is_batched = self->ports->is_declared;
    *wire = to_wire(type, NO_ROWS);
    bool has_axis = is_batched && json_array_size(shape) > wire->rank;
    int64_t axis = has_axis ? json_integer_value(json_array_get(shape, 0)) : NO_ROWS;
    *wire = to_wire(type, axis);
    if (type.rank == 0 && json_array_size(shape) == wire->rank + 1)
        wire->dims[wire->rank++] = 1;
    if (!json_is_array(shape) || !has_dims(shape, wire) || (has_axis && axis < 0)) {
        wire_type declared = to_wire(type, is_batched ? ANY_ROWS : NO_ROWS);
        json_t *pair = json_pack("[oO?]", wire_shape(&declared), shape);
        char texts[2][128] = {"", ""};
        for (size_t i = 0; i < 2; i++)
            if (json_dumpb(json_array_get(pair, i), texts[i], sizeof *texts - 1,
                           JSON_COMPACT | JSON_ENCODE_ANY) >= sizeof *texts)
                strcpy(texts[i], "a long one");
        json_decref(pair);
        return refuse(self, "expected the shape %s, got %s", texts[0], texts[1]);
    }
    if (is_first)
        return set_rows(self, axis);
    if (axis != self->question->axis)
        return refuse(self, "its leading axis differs from that of the input before it");
    return ROTA_OK;
}

static rota_status take_binary(parsing *self, json_t *parameters, size_t size, rota_dtype dtype,
                               char **data) {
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

static rota_status read_input(parsing *self, json_t *input, size_t place, size_t index) {
    question *asked = self->question;
    const rota_buffer *port = &self->ports->inputs.items[index];
    json_t *parameters = json_object_get(input, "parameters");
    wire_type wire;
    if (asked->inputs[index])
        return refuse(self, "it is given twice");
    ROTA_TRY(
        check_shape(self, json_object_get(input, "shape"), port->port.type, place == 0, &wire));
    const char *datatype = json_string_value(json_object_get(input, "datatype"));
    if (!datatype || strcmp(datatype, wire.name) != 0)
        return refuse(self, "expected the datatype %s, got %.40s", wire.name,
                      datatype ? datatype : "none");
    bool is_binary = json_object_get(parameters, "binary_data_size");
    if (is_binary ? json_object_get(input, "data") != NULL : !self->data[place].data)
        return refuse(self, "it needs either a list of \"data\", or a binary_data_size");
    size_t size = port->size * asked->rows;
    if (is_binary)
        return take_binary(self, parameters, size, wire.dtype, &asked->inputs[index]);
    KEEP(self, asked->inputs[index], size);
    return read_wire_data(self->data[place], &wire, asked->inputs[index], self->error);
}

static rota_status read_inputs(parsing *self, json_t *list) {
    const rota_buffers *ports = &self->ports->inputs;
    if (!json_is_array(list) && (list || ports->count > 0))
        return refuse(self, "the body needs a list of \"inputs\"");
    for (size_t place = 0; place < json_array_size(list); place++) {
        json_t *input = json_array_get(list, place);
        const char *name = json_string_value(json_object_get(input, "name"));
        size_t index;
        ROTA_TRY(find_port(self, ports, self->input_names, "input", name, &index));
        ROTA_TRY_IN(read_input(self, input, place, index), self->error, "input \"%s\"", name);
    }
    return ports->count == 0 ? set_rows(self, NO_ROWS) : ROTA_OK;
}

static rota_status read_plain_inputs(parsing *self, json_t *body) {
    question *asked = self->question;
    ROTA_TRY(set_rows(self, NO_ROWS));
    const char *name;
    json_t *value;
    json_object_foreach(body, name, value) {
        size_t index;
        rota_status found =
            find_port(self, &self->ports->inputs, self->input_names, "input", name, &index);
        if (found != ROTA_OK && (strcmp(name, "id") == 0 || strcmp(name, "parameters") == 0))
            continue;
        ROTA_TRY(found);
        const rota_buffer *port = &self->ports->inputs.items[index];
        KEEP(self, asked->inputs[index], port->size);
        ROTA_TRY_IN(read_json_tensor(value, (rota_tensor){port->port.type, asked->inputs[index]},
                                     self->error),
                    self->error, "input \"%s\"", name);
    }
    return ROTA_OK;
}

static rota_status choose_outputs(parsing *self, json_t *list, bool is_binary) {
    question *asked = self->question;
    const rota_buffers *ports = &self->ports->outputs;
    if ((list && !json_is_array(list)) || json_array_size(list) > ports->count)
        return refuse(self, "\"outputs\" must be a list of at most the program's %zu",
                      ports->count);
    asked->wanted_count = json_array_size(list) ? json_array_size(list) : ports->count;
    KEEP(self, asked->wanted, asked->wanted_count);
    KEEP(self, asked->outputs, ports->count);
    port_names names = {0};
    if (list)
        ROTA_TRY(sort_names(self, ports, &names));
    for (size_t i = 0; i < asked->wanted_count; i++) {
        json_t *output = json_array_get(list, i);
        json_t *parameters = json_object_get(output, "parameters");
        json_t *own = json_object_get(parameters, "binary_data");
        asked->wanted[i] = (wanted_output){i, own ? json_is_true(own) : is_binary};
        if (output)
            ROTA_TRY(find_port(self, ports, names, "output",
                               json_string_value(json_object_get(output, "name")),
                               &asked->wanted[i].port));
        if (json_object_get(parameters, "classification") ||
            json_object_get(parameters, "shared_memory_region"))
            return refuse(self, "classification and shared memory are not supported");
    }
    for (size_t i = 0; i < ports->count; i++)
        KEEP(self, asked->outputs[i], ports->items[i].size * asked->rows);
    return ROTA_OK;
}

static rota_status read_json(parsing *self, json_t *body, bool may_be_plain) {
    question *asked = self->question;
    const rota_buffers *ports = &self->ports->inputs;
    if (!json_is_object(body))
        return refuse(self, "the body must be a JSON object");
    json_t *inputs = json_object_get(body, "inputs");
    asked->is_plain =
        may_be_plain && !json_is_object(json_array_get(inputs, 0)) && (ports->count > 0 || !inputs);
    KEEP(self, asked->inputs, ports->count);
    ROTA_TRY(sort_names(self, ports, &self->input_names));
    ROTA_TRY(read_parameters(self, body));
    ROTA_TRY(asked->is_plain ? read_plain_inputs(self, body) : read_inputs(self, inputs));
    for (size_t i = 0; i < ports->count; i++)
        if (!asked->inputs[i])
            return refuse(self, "input \"%s\" is missing", ports->items[i].port.name);
    if (self->binary.size > 0)
        return refuse(self, "%zu bytes after the JSON belong to no input", self->binary.size);
    bool is_binary =
        json_is_true(json_object_get(json_object_get(body, "parameters"), "binary_data_output"));
    return choose_outputs(self, asked->is_plain ? NULL : json_object_get(body, "outputs"),
                          is_binary && !asked->is_plain);
}

static rota_status split_body(parsing *self, rota_bytes body, const char *header_length) {
    char *end = NULL;
    size_t length = header_length ? strtoull(header_length, &end, 10) : body.size;
    if (header_length && (!isdigit((unsigned char)*header_length) || *end || length > body.size))
        return refuse(self,
                      "Inference-Header-Content-Length must be from 0 to the body's %zu bytes",
                      body.size);
    self->text = (rota_bytes){body.data, length};
    self->binary = (rota_bytes){body.data + length, body.size - length};
    return ROTA_OK;
}

rota_status read_question(question *asked, rota_bytes body, const char *header_length,
                          bool may_be_plain, rota_error *error) {
    parsing self = {asked, &asked->program->batching, .error = error};
    ROTA_TRY(split_body(&self, body, header_length));
    json_t *json = NULL;
    rota_status status = parse_all_but_data(&self, false, &json);
    if (status == ROTA_INVALID) /* again, for the message's line and column */
        status = parse_all_but_data(&self, true, &json);
    if (status == ROTA_OK)
        status = read_json(&self, json, may_be_plain);
    json_decref(json);
    return status;
}

rota_status ask_for_everything(question *asked, bool is_binary, rota_error *error) {
    parsing self = {asked, &asked->program->batching, .error = error};
    ROTA_TRY(set_rows(&self, NO_ROWS));
    return choose_outputs(&self, NULL, is_binary);
}

void free_question(question *self) {
    json_decref(self->id);
    json_decref(self->client);
    rota_arena_free(&self->arena);
}
