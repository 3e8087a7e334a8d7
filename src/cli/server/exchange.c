#include "cli/server/exchange.h"

#include "base/tensor.h"
#include "formats/port_shapes.h"
#include "inference/datatype.h"

static json_t *describe_tensor(const exchange *self, const char *name, rota_type one) {
    wire_type wire = to_wire(one, self->has_rows ? (int64_t)self->count : NO_ROWS);
    return json_pack("{ss ss so s{sI}}", "name", name, "datatype", wire.name, "shape",
                     wire_shape(&wire), "parameters", "binary_data_size",
                     (json_int_t)rota_type_size(one) * (json_int_t)self->count);
}

/* The requests of one message have the same shapes, and lie side by side. */
static rota_tensor first_input(const exchange *self, size_t port) {
    return request_tensor(self->requests, &self->requests->inputs, port, self->first);
}

size_t write_exchange(const exchange *self, const char *parameters, buffer *body) {
    const rota_buffers *ports = &self->requests->entry->inputs;
    json_t *inputs = json_array();
    for (size_t i = 0; i < ports->count; i++)
        json_array_append_new(
            inputs, describe_tensor(self, ports->items[i].port.name, first_input(self, i).type));
    buffer_printf(body, "{\"parameters\":%s,\"inputs\":", parameters);
    buffer_add_json(body, inputs);
    buffer_add_text(body, "}");
    size_t json_length = body->size;
    for (size_t i = 0; i < ports->count; i++) {
        rota_tensor first = first_input(self, i);
        buffer_add(body, first.data, rota_type_size(first.type) * self->count);
    }
    return json_length;
}

static rota_status fail_other_outputs(rota_error *error) {
    return rota_fail(error, ROTA_FAILED,
                     "the outputs are not those that the program had before the call");
}

/* The type of one request's output. */
static rota_status read_type(const exchange *self, json_t *output, const rota_port *port,
                             int64_t dims[ROTA_MAX_RANK], rota_type *one, rota_error *error) {
    json_t *shape = json_object_get(output, "shape");
    for (uint32_t axis = 0; axis < port->type.rank; axis++)
        if ((dims[axis] = json_integer_value(json_array_get(shape, axis + self->has_rows))) < 0)
            return fail_other_outputs(error);
    *one = (rota_type){port->type.dtype, port->type.rank, dims};
    json_t *expected = port_admits(port, *one) ? describe_tensor(self, port->name, *one) : NULL;
    bool is_same = json_equal(output, expected);
    json_decref(expected);
    return is_same ? ROTA_OK : fail_other_outputs(error);
}

static rota_status read_output(const exchange *self, json_t *output, size_t port, rota_bytes *rest,
                               rota_error *error) {
    stack *requests = self->requests;
    int64_t dims[ROTA_MAX_RANK];
    rota_type one;
    ROTA_TRY(
        read_type(self, output, &requests->entry->outputs.items[port].port, dims, &one, error));
    size_t size = rota_type_size(one);
    if (size * self->count > rest->size)
        return fail_other_outputs(error);
    for (size_t i = self->first; i < self->first + self->count; i++) {
        ROTA_TRY(make_ragged(requests, &requests->outputs, port, i, one, error));
        memcpy(requests->outputs.ragged[port][i].data, rest->data, size);
        *rest = (rota_bytes){rest->data + size, rest->size - size};
    }
    return ROTA_OK;
}

rota_status read_exchange(exchange *self, rota_bytes reply, rota_error *error) {
    size_t count = self->requests->entry->outputs.count;
    json_error_t end;
    json_t *head = json_loadb(reply.data, reply.size, JSON_DISABLE_EOF_CHECK, &end);
    json_t *outputs = json_object_get(head, "outputs");
    self->is_provisional =
        json_is_true(json_object_get(json_object_get(head, "parameters"), "provisional"));
    rota_bytes rest = {reply.data + end.position, reply.size - (size_t)end.position};
    rota_status status =
        outputs && json_array_size(outputs) == count ? ROTA_OK : fail_other_outputs(error);
    for (size_t i = 0; status == ROTA_OK && i < count; i++)
        status = read_output(self, json_array_get(outputs, i), i, &rest, error);
    json_decref(head);
    return status == ROTA_OK && rest.size > 0 ? fail_other_outputs(error) : status;
}

static rota_status join_output(stack *requests, size_t port, rota_error *error) {
    const rota_tensor *each = requests->outputs.ragged[port];
    rota_type one = each ? each->type : requests->entry->outputs.items[port].port.type;
    for (size_t i = 1; each && i < requests->count; i++)
        if (!rota_same_shape(one, each[i].type))
            return ROTA_OK;
    requests->outputs.ragged[port] = NULL;
    ROTA_TRY(make_whole(requests, &requests->outputs, port, one, error));
    for (size_t i = 0; each && i < requests->count; i++)
        memcpy(request_tensor(requests, &requests->outputs, port, i).data, each[i].data,
               rota_type_size(one));
    return ROTA_OK;
}

rota_status join_outputs(stack *requests, rota_error *error) {
    for (size_t i = 0; i < requests->entry->outputs.count; i++)
        ROTA_TRY(join_output(requests, i, error));
    return ROTA_OK;
}
