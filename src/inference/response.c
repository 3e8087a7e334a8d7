#include "formats/json_tensor.h"
#include "inference/inference.h"

static void add_string(buffer *to, const char *before, const char *text) {
    buffer_add_text(to, before);
    write_json_string(to, text);
}

static void add_count(buffer *to, const char *before, uint64_t count) {
    buffer_add_text(to, before);
    write_json_tensor(to, (rota_tensor){{ROTA_U64}, &count}, false);
}

static rota_bytes bytes_of(const inference *self, const response_labels *labels, size_t index) {
    size_t size = true_size_in(self, &self->entry->outputs.items[index]);
    if (labels->is_one_row)
        return (rota_bytes){self->outputs[index] + labels->row * size, size};
    return (rota_bytes){self->outputs[index], size * self->rows};
}

static void add_parameters(const response_labels *labels, buffer *to) {
    if (!labels->counter && !labels->is_provisional)
        return;
    buffer_add_text(to, ",\"parameters\":{");
    if (labels->counter) {
        write_json_string(to, labels->counter);
        add_count(to, ":", labels->count);
        add_count(to, ",\"row\":", labels->row);
    }
    if (labels->counter && labels->frame) {
        add_count(to, ",\"epoch\":", labels->frame->epoch);
        buffer_add_text(to, ",\"machines\":\"");
        for (size_t part = 0; part < labels->frame->part_count; part++)
            add_count(to, part ? "," : "", labels->frame->renderers[part]);
        buffer_add_text(to, "\"");
    }
    if (labels->is_provisional)
        buffer_add_text(to, labels->counter ? ",\"provisional\":true" : "\"provisional\":true");
    buffer_add_text(to, "}");
}

static void add_plain_outputs(const inference *self, const response_labels *labels, buffer *to) {
    for (size_t i = 0; i < self->requested_count; i++) {
        size_t index = self->requested[i].port;
        const rota_buffer *port = &self->entry->outputs.items[index];
        int64_t dims[ROTA_MAX_RANK];
        void *data = (void *)bytes_of(self, labels, index).data;
        add_string(to, ",", port->port.name);
        buffer_add_text(to, ":");
        write_json_tensor(to, (rota_tensor){true_type_in(self, port, dims), data}, true);
    }
}

static void add_output(const inference *self, const rota_buffer *port, int64_t axis,
                       rota_bytes bytes, bool is_binary, buffer *to) {
    int64_t dims[ROTA_MAX_RANK];
    wire_type wire = to_wire(true_type_in(self, port, dims), axis);
    int64_t rank = wire.rank;
    int64_t count = (int64_t)rota_type_count(wire_tensor_type(&wire));
    add_string(to, "{\"name\":", port->port.name);
    add_string(to, ",\"datatype\":", wire.name);
    buffer_add_text(to, ",\"shape\":");
    write_json_tensor(to, (rota_tensor){{ROTA_I64, 1, &rank}, wire.dims}, false);
    if (is_binary) {
        add_count(to, ",\"parameters\":{\"binary_data_size\":", bytes.size);
        buffer_add_text(to, "}");
    } else {
        buffer_add_text(to, ",\"data\":");
        write_json_tensor(to, (rota_tensor){{wire.dtype, 1, &count}, (void *)bytes.data}, false);
    }
    buffer_add_text(to, "}");
}

/* Returns whether any is binary. */
static bool add_outputs(const inference *self, const response_labels *labels, buffer *to) {
    int64_t axis = labels->is_one_row && self->axis != NO_ROWS ? 1 : self->axis;
    bool has_binary = false;
    buffer_add_text(to, ",\"outputs\":[");
    for (size_t i = 0; i < self->requested_count; i++) {
        size_t index = self->requested[i].port;
        bool is_binary = self->requested[i].is_binary && !labels->is_one_row;
        has_binary |= is_binary;
        buffer_add(to, ",", i > 0);
        add_output(self, &self->entry->outputs.items[index], axis, bytes_of(self, labels, index),
                   is_binary, to);
    }
    buffer_add_text(to, "]");
    return has_binary;
}

size_t inference_reply_size(const inference *self) {
    enum {
        ELEMENT_WORK = 32
    };
    size_t total = 0;
    for (size_t i = 0; i < self->requested_count; i++) {
        const rota_buffer *port = &self->entry->outputs.items[self->requested[i].port];
        size_t size = true_size_in(self, port) * self->rows;
        total += self->requested[i].is_binary
                     ? size / BINARY_SPEEDUP
                     : size / rota_dtype_size(port->port.type.dtype) * ELEMENT_WORK;
    }
    return total;
}

size_t inference_write(const inference *self, const response_labels *labels, buffer *to) {
    size_t start = to->size;
    add_string(to, "{\"model_name\":", labels->name);
    add_count(to, ",\"model_version\":\"", labels->version);
    buffer_add_text(to, "\"");
    if (self->id)
        add_string(to, ",\"id\":", self->id);
    add_parameters(labels, to);
    bool has_binary = false;
    if (self->is_plain)
        add_plain_outputs(self, labels, to);
    else
        has_binary = add_outputs(self, labels, to);
    buffer_add_text(to, "}");
    size_t json_length = has_binary ? to->size - start : 0;
    for (size_t i = 0; has_binary && i < self->requested_count; i++)
        if (self->requested[i].is_binary) {
            rota_bytes bytes = bytes_of(self, labels, self->requested[i].port);
            buffer_add(to, bytes.data, bytes.size);
        }
    return json_length;
}
