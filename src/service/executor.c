#include "service/executor.h"

static blob *pack(const executor_call *call, const rota_buffers *ports, char *const *data,
                  size_t row) {
    blob *made = new_packed(call->entry, ports, &call->sizes);
    for (size_t i = 0, at = 0; made && i < ports->count; i++) {
        size_t size = rota_true_size(call->entry, &ports->items[i], &call->sizes);
        memcpy(made->data + at, data[i] + row * size, size);
        at += rota_packed_room(size);
    }
    return made;
}

blob *pack_inputs(const executor_call *call, size_t row) {
    return pack(call, &call->entry->inputs, call->inputs, row);
}

blob *pack_outputs(const executor_call *call, size_t row) {
    return pack(call, &call->entry->outputs, call->outputs, row);
}

void unpack_outputs(const executor_call *call, size_t row, const char *bytes) {
    const rota_buffers *ports = &call->entry->outputs;
    for (size_t i = 0; i < ports->count; i++) {
        size_t size = rota_true_size(call->entry, &ports->items[i], &call->sizes);
        memcpy(call->outputs[i] + row * size, bytes, size);
        bytes += rota_packed_room(size);
    }
}
