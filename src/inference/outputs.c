/* What any response says of its outputs. */
#include "inference/rules.h"

rota_bytes inference_output_bytes(const inference *self, const response_labels *labels,
                                  size_t index) {
    size_t port = self->requested[index].port;
    size_t size = true_size_in(self, &self->entry->outputs.items[port]);
    if (labels->is_one_row)
        return (rota_bytes){self->outputs[port] + labels->row * size, size};
    return (rota_bytes){self->outputs[port], size * self->rows};
}

void inference_output(const inference *self, const response_labels *labels, size_t index,
                      buffer *classes, response_output *output) {
    const requested_output *asked = &self->requested[index];
    const rota_buffer *port = &self->entry->outputs.items[asked->port];
    int64_t axis = response_axis(self, labels), dims[ROTA_MAX_RANK];
    output->name = port->port.name;
    output->bytes = inference_output_bytes(self, labels, index);
    if (!asked->is_classified) {
        output->type = to_wire(true_type_in(self, port, dims), axis);
        widen_scalar(&output->type, port->port.type, labels->scalar_rank);
        return;
    }
    dims[0] = (int64_t)asked->class_count;
    output->type = to_wire((rota_type){ROTA_U8, 1, dims}, axis);
    output->type.name = "BYTES";
    output->type.dtype = 0;
    size_t start = classes->size, size = true_size_in(self, port);
    for (size_t at = 0; at < output->bytes.size; at += size)
        add_classes(classes, port->port.type.dtype, (rota_bytes){output->bytes.data + at, size},
                    asked->class_count);
    bool has_any = !classes->has_failed && classes->size > start;
    output->bytes =
        has_any ? (rota_bytes){classes->data + start, classes->size - start} : (rota_bytes){"", 0};
}

size_t inference_reply_size(const inference *self) {
    enum {
        ELEMENT_WORK = 32,
        CLASS_WORK = 256
    };
    size_t total = 0;
    for (const requested_output *each = self->requested;
         each < self->requested + self->requested_count; each++) {
        const rota_buffer *port = &self->entry->outputs.items[each->port];
        size_t size = true_size_in(self, port) * self->rows;
        total += each->is_binary && !each->is_classified
                     ? size / BINARY_SPEEDUP
                     : size / rota_dtype_size(port->port.type.dtype) * ELEMENT_WORK;
        total += each->class_count * self->rows * CLASS_WORK;
    }
    return total;
}
