/* A response as JSON, which tensors may follow as bytes. */
#include "formats/json_tensor.h"
#include "formats/number_text.h"
#include "inference/inference.h"

/* Inline, so that the length of `before` is known. */
static inline void add_string(buffer *to, const char *before, const char *text) {
    buffer_add_text(to, before);
    write_json_string(to, text);
}

static inline void add_count(buffer *to, const char *before, uint64_t count) {
    buffer_add_text(to, before);
    char *at = buffer_reserve(to, LONGEST_NUMBER);
    if (at)
        to->size = (size_t)(number_to_text(at, ROTA_U64, &count) - to->data);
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
    bool has_rows = self->axis != NO_ROWS && !labels->is_one_row;
    for (size_t i = 0; i < self->requested_count; i++) {
        const rota_buffer *port = &self->entry->outputs.items[self->requested[i].port];
        int64_t dims[1 + ROTA_MAX_RANK];
        rota_type type = true_type_in(self, port, dims + 1);
        if (has_rows) {
            for (uint32_t axis = 0; axis < type.rank; axis++)
                dims[1 + axis] = type.dims[axis];
            dims[0] = self->axis;
            type = (rota_type){type.dtype, type.rank + 1, dims};
        }
        add_string(to, ",", port->port.name);
        buffer_add_text(to, ":");
        write_json_tensor(
            to, (rota_tensor){type, (void *)inference_output_bytes(self, labels, i).data}, true);
    }
}

/* Takes the first element off a tensor of BYTES. */
static rota_bytes take_element(const char **at) {
    uint32_t size;
    memcpy(&size, *at, sizeof size);
    *at += sizeof size + size;
    return (rota_bytes){*at - size, size};
}

/* They hold nothing that needs an escape. */
static void add_class_list(rota_bytes classes, buffer *to) {
    buffer_add_text(to, "[");
    for (const char *at = classes.data; at < classes.data + classes.size;) {
        buffer_add_text(to, at == classes.data ? "\"" : ",\"");
        rota_bytes text = take_element(&at);
        buffer_add(to, text.data, text.size);
        buffer_add_text(to, "\"");
    }
    buffer_add_text(to, "]");
}

static void add_output(const response_output *output, bool is_binary, buffer *to) {
    const wire_type *wire = &output->type;
    add_string(to, "{\"name\":", output->name);
    buffer_add_text(to, ",\"datatype\":\"");
    buffer_add_text(to, wire->name);
    buffer_add_text(to, "\",\"shape\":[");
    int64_t count = 1;
    for (uint32_t axis = 0; axis < wire->rank; count *= wire->dims[axis++]) {
        buffer_add(to, ",", axis > 0);
        add_count(to, "", (uint64_t)wire->dims[axis]);
    }
    buffer_add_text(to, "]");
    if (is_binary) {
        add_count(to, ",\"parameters\":{\"binary_data_size\":", output->bytes.size);
        buffer_add_text(to, "}}");
        return;
    }
    buffer_add_text(to, ",\"data\":");
    if (wire->dtype)
        write_json_tensor(to, (rota_tensor){{wire->dtype, 1, &count}, (void *)output->bytes.data},
                          false);
    else
        add_class_list(output->bytes, to);
    buffer_add_text(to, "}");
}

/* Returns whether any is binary. `classes` keeps the classifications that are. */
static bool add_outputs(const inference *self, const response_labels *labels, buffer *classes,
                        buffer *to) {
    bool has_binary = false;
    buffer_add_text(to, ",\"outputs\":[");
    for (size_t i = 0; i < self->requested_count; i++) {
        bool is_binary = self->requested[i].is_binary && !labels->is_one_row;
        size_t kept = classes->size;
        response_output output;
        inference_output(self, labels, i, classes, &output);
        buffer_add(to, ",", i > 0);
        add_output(&output, is_binary, to);
        has_binary |= is_binary;
        classes->size = is_binary ? classes->size : kept;
    }
    buffer_add_text(to, "]");
    to->has_failed |= classes->has_failed;
    return has_binary;
}

static void add_binary(const inference *self, const response_labels *labels, const char *classes,
                       buffer *to) {
    for (size_t i = 0; i < self->requested_count; i++) {
        const requested_output *each = &self->requested[i];
        if (!each->is_binary)
            continue;
        rota_bytes bytes = inference_output_bytes(self, labels, i);
        if (each->is_classified) {
            bytes.data = classes;
            for (size_t left = each->class_count * self->rows; left > 0; left--)
                take_element(&classes);
            bytes.size = (size_t)(classes - bytes.data);
        }
        buffer_add(to, bytes.data, bytes.size);
    }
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
    buffer classes = {0};
    if (self->is_plain)
        add_plain_outputs(self, labels, to);
    else
        has_binary = add_outputs(self, labels, &classes, to);
    buffer_add_text(to, "}");
    size_t json_length = has_binary ? to->size - start : 0;
    if (has_binary && !to->has_failed)
        add_binary(self, labels, classes.data ? classes.data : "", to);
    if (classes.data)
        buffer_free(&classes);
    return json_length;
}
