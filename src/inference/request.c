/* The rules for a request as a whole: its ports by name, its rows and sizes, and its limits. */
#include "formats/port_names.h"
#include "inference/rules.h"

#include <stdio.h>

enum {
    CLASS_BYTES = 48 /* about what one takes, while it is found and in the response */
};

static rota_status sort_names(inference *self, const rota_buffers *ports, port_names *sorted,
                              rota_error *error) {
    port_name *room;
    KEEP(self, room, ports->count, error);
    *sorted = sort_port_names(ports, room);
    return ROTA_OK;
}

/* `*index` comes as the name's place in the request, which is most often the port's too. The names
 * are sorted only once it is not. */
static rota_status find_port(inference *self, const rota_buffers *ports, port_names *sorted,
                             const char *what, rota_bytes name, size_t *index, rota_error *error) {
    if (*index < ports->count && is_text(name, ports->items[*index].port.name))
        return ROTA_OK;
    if (!name.data)
        return refuse(error, "each %s needs a \"name\"", what);
    if (!sorted->sorted)
        ROTA_TRY(sort_names(self, ports, sorted, error));
    if (!memchr(name.data, 0, name.size) &&
        (*index = find_port_name(*sorted, name.data, name.size)) != NO_PORT)
        return ROTA_OK;
    char names[256] = "none";
    for (size_t i = 0, used = 0; i < ports->count && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 ports->items[i].port.name);
    return refuse(error, "no %s is named \"%.*s\" (%ss: %s)", what, SHOWN(name), what, names);
}

/* Until an input is filled, its pointer only marks it as given. */
static rota_status match_inputs(inference *self, const given_request *given, rota_error *error) {
    const rota_buffers *ports = &self->entry->inputs;
    port_names sorted = {0};
    KEEP(self, self->inputs, ports->count, error);
    for (size_t i = 0; i < given->input_count; i++) {
        given_input *each = &given->inputs[i];
        each->port = i;
        ROTA_TRY(find_port(self, ports, &sorted, "input", each->name, &each->port, error));
        if (self->inputs[each->port])
            return refuse(error, "input \"%s\": it is given twice",
                          ports->items[each->port].port.name);
        self->inputs[each->port] = (char *)each;
    }
    for (size_t i = 0; i < ports->count; i++)
        if (!self->inputs[i])
            return refuse(error, "input \"%s\" is missing", ports->items[i].port.name);
    return ROTA_OK;
}

/* What the inputs so far have shown. One row may come with an axis in some, and none in others. */
typedef struct rows_seen {
    int64_t rows; /* or NO_ROWS before the first */
    bool has_axis, lacks_axis;
} rows_seen;

/* `row` gets the type that one row claims to have. */
static rota_status measure_input(const rota_entry *entry, given_input *given, rows_seen *seen,
                                 rota_type *row, rota_error *error) {
    const rota_port *port = &entry->inputs.items[given->port].port;
    if (given->form == IN_JSON_VALUE) {
        seen->lacks_axis = true;
        return entry->size_count ? json_port_type(given->json, port, given->dims, row, error)
                                 : ROTA_OK;
    }
    shape_reading reading;
    ROTA_TRY(read_shape(entry, port, given, &reading, error));
    *row = (rota_type){port->type.dtype, port->type.rank, given->dims + reading.start};
    int64_t rows = reading.axis == NO_ROWS ? 1 : reading.axis;
    if (seen->rows != NO_ROWS && seen->rows != rows)
        return refuse(error, "its leading axis differs from that of the input before it");
    seen->rows = rows;
    seen->lacks_axis |= reading.axis == NO_ROWS;
    /* A scalar comes as [1] from clients that have no other shape for one. */
    seen->has_axis |= reading.axis != NO_ROWS && given->rank > 1;
    return ROTA_OK;
}

static rota_status find_rows_and_sizes(inference *self, const given_request *given,
                                       rota_error *error) {
    const rota_entry *entry = self->entry;
    rota_tensor *claimed = NULL;
    if (entry->size_count > 0)
        KEEP(self, claimed, entry->inputs.count, error);
    rows_seen seen = {NO_ROWS};
    for (size_t i = 0; i < given->input_count; i++) {
        given_input *each = &given->inputs[i];
        ROTA_TRY_IN(measure_input(entry, each, &seen,
                                  claimed ? &claimed[each->port].type : &(rota_type){0}, error),
                    error, "input \"%s\"", entry->inputs.items[each->port].port.name);
    }
    self->axis = seen.lacks_axis && !seen.has_axis ? NO_ROWS : seen.rows;
    return claimed ? rota_find_sizes(entry, claimed, entry->inputs.count, &self->sizes, error)
                   : ROTA_OK;
}

/* Before any memory is taken for them. */
static rota_status add_bytes(inference *self, size_t of_a_row, rota_error *error) {
    size_t more = rota_mul_capped(of_a_row, self->rows);
    if (more > MAX_REQUEST_BYTES - self->bytes)
        return rota_fail(error, ROTA_LIMIT, "the inputs and outputs are past the limit of 2 GiB");
    self->bytes += more;
    if (self->bytes > self->most_bytes)
        return rota_fail(error, ROTA_FULL, "the server has 2 GiB of requests in flight");
    return ROTA_OK;
}

static rota_status count_rows(inference *self, rota_error *error) {
    self->rows = self->axis == NO_ROWS ? 1 : (size_t)self->axis;
    if (self->rows > self->most_rows)
        return rota_fail(error, ROTA_LIMIT, "%zu rows is past the program's queue of %zu",
                         self->rows, self->most_rows);
    size_t row = 0;
    for (size_t i = 0; i < self->entry->inputs.count; i++)
        row += true_size_in(self, &self->entry->inputs.items[i]);
    for (size_t i = 0; i < self->entry->outputs.count; i++)
        row += true_size_in(self, &self->entry->outputs.items[i]);
    return add_bytes(self, row, error);
}

static rota_status request_output(inference *self, const given_output *given, port_names *sorted,
                                  requested_output *into, rota_error *error) {
    const rota_buffers *ports = &self->entry->outputs;
    ROTA_TRY(find_port(self, ports, sorted, "output", given->name, &into->port, error));
    into->is_binary =
        self->is_all_binary || given->is_binary || (into->is_binary && !given->is_json);
    if (given->class_count == 0)
        return ROTA_OK;
    const rota_buffer *port = &ports->items[into->port];
    ROTA_TRY(check_can_classify(&port->port, error));
    size_t elements = true_size_in(self, port) / rota_dtype_size(port->port.type.dtype);
    into->is_classified = true;
    into->class_count = rota_min(given->class_count, elements);
    return add_bytes(self, into->class_count * CLASS_BYTES, error);
}

static rota_status choose_outputs(inference *self, const given_request *given, rota_error *error) {
    const rota_buffers *ports = &self->entry->outputs;
    if (given->output_count > ports->count)
        return refuse(error, "\"outputs\" must be a list of at most the program's %zu",
                      ports->count);
    self->requested_count = given->output_count ? given->output_count : ports->count;
    KEEP(self, self->requested, self->requested_count, error);
    KEEP(self, self->outputs, ports->count, error);
    for (size_t i = 0; i < self->requested_count; i++)
        self->requested[i] = (requested_output){
            i, .is_binary = self->is_all_binary || (self->prefers_binary && !self->is_plain)};
    port_names sorted = {0};
    for (size_t i = 0; i < given->output_count; i++)
        ROTA_TRY(request_output(self, &given->outputs[i], &sorted, &self->requested[i], error));
    for (size_t i = 0; i < ports->count; i++)
        KEEP(self, self->outputs[i], true_size_in(self, &ports->items[i]) * self->rows, error);
    return ROTA_OK;
}

rota_status inference_apply(inference *self, const given_request *given, rota_error *error) {
    ROTA_TRY(check_parameters(self, error));
    if (given->id.data)
        ROTA_TRY(keep_text(self, given->id, &self->id, error));
    ROTA_TRY(match_inputs(self, given, error));
    ROTA_TRY(find_rows_and_sizes(self, given, error));
    ROTA_TRY(count_rows(self, error));
    for (size_t i = 0; i < given->input_count; i++)
        ROTA_TRY_IN(fill_input(self, &given->inputs[i], error), error, "input \"%s\"",
                    self->entry->inputs.items[given->inputs[i].port].port.name);
    return choose_outputs(self, given, error);
}

rota_status inference_request_all(inference *self, bool is_binary, rota_error *error) {
    self->axis = NO_ROWS;
    self->prefers_binary = is_binary;
    ROTA_TRY(count_rows(self, error));
    return choose_outputs(self, &(given_request){0}, error);
}

void inference_free(inference *self) {
    rota_arena_free(&self->arena);
}
