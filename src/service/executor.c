#include "service/executor.h"

static blob *pack(const executor_call *call, const rota_buffers *ports, char *const *data,
                  size_t row) {
    blob *made = new_blob(ports->size);
    if (!made)
        return NULL;
    size_t end = 0;
    for (size_t i = 0; i < ports->count; i++) {
        const rota_buffer *port = &ports->items[i];
        size_t size = rota_true_size(call->entry, port, &call->sizes);
        memset(made->data + end, 0, port->offset - end);
        memcpy(made->data + port->offset, data[i] + row * size, size);
        end = port->offset + size;
    }
    memset(made->data + end, 0, made->size - end);
    return made;
}

blob *pack_inputs(const executor_call *call, size_t row) {
    blob *made = pack(call, &call->entry->inputs, call->inputs, row);
    if (made && call->entry->size_count > 0)
        memcpy(rota_sizes_in(call->entry, made->data), &call->sizes, sizeof call->sizes);
    return made;
}

blob *pack_outputs(const executor_call *call, size_t row) {
    return pack(call, &call->entry->outputs, call->outputs, row);
}

void unpack_outputs(const executor_call *call, size_t row, const char *bytes) {
    const rota_buffers *ports = &call->entry->outputs;
    for (size_t i = 0; i < ports->count; i++) {
        size_t size = rota_true_size(call->entry, &ports->items[i], &call->sizes);
        memcpy(call->outputs[i] + row * size, bytes + ports->items[i].offset, size);
    }
}
