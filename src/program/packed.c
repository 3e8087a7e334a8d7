#include "program/packed.h"

#include "base/error.h"

#include <string.h>

static bool has_sizes_line(const rota_entry *entry, const rota_buffers *ports) {
    return entry->size_count > 0 && ports == &entry->inputs;
}

size_t rota_packed_size(const rota_entry *entry, const rota_buffers *ports,
                        const rota_sizes *sizes) {
    if (entry->size_count == 0)
        return ports->size;
    size_t size = has_sizes_line(entry, ports) ? ROTA_ALIGNMENT : 0;
    for (size_t i = 0; i < ports->count; i++)
        size += rota_packed_room(rota_true_size(entry, &ports->items[i], sizes));
    return size;
}

void rota_pad_packed(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes,
                     char *packed) {
    for (size_t i = 0; i < ports->count; i++) {
        size_t size = rota_true_size(entry, &ports->items[i], sizes);
        memset(packed + size, 0, rota_packed_room(size) - size);
        packed += rota_packed_room(size);
    }
    if (has_sizes_line(entry, ports))
        memcpy(memset(packed, 0, ROTA_ALIGNMENT), sizes, entry->size_count * sizeof *sizes->of);
}

void rota_pack(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes,
               const char *window, char *packed) {
    rota_pad_packed(entry, ports, sizes, packed);
    for (size_t i = 0; i < ports->count; i++) {
        size_t size = rota_true_size(entry, &ports->items[i], sizes);
        memcpy(packed, window + ports->items[i].offset, size);
        packed += rota_packed_room(size);
    }
}

rota_sizes rota_packed_sizes(const rota_entry *entry, rota_bytes inputs) {
    rota_sizes sizes = {0};
    if (entry->size_count > 0)
        memcpy(&sizes, inputs.data + inputs.size - ROTA_ALIGNMENT,
               entry->size_count * sizeof *sizes.of);
    return sizes;
}

void rota_unpack_inputs(const rota_entry *entry, rota_bytes inputs, char *window) {
    rota_sizes sizes = rota_packed_sizes(entry, inputs);
    const char *packed = inputs.data;
    for (size_t i = 0; i < entry->inputs.count; i++) {
        const rota_buffer *port = &entry->inputs.items[i];
        size_t room = rota_packed_room(rota_true_size(entry, port, &sizes));
        if (room > 0)
            memcpy(window + port->offset, packed, room);
        packed += room;
    }
    if (entry->size_count > 0)
        memcpy((char *)rota_sizes_in(entry, window), packed, ROTA_ALIGNMENT);
}

rota_status rota_check_packed_inputs(const rota_entry *entry, rota_bytes inputs,
                                     rota_error *error) {
    if (entry->size_count == 0 || inputs.size >= ROTA_ALIGNMENT) {
        rota_sizes sizes = rota_packed_sizes(entry, inputs);
        ROTA_TRY(rota_check_sizes(entry, &sizes, error));
        if (inputs.size == rota_packed_size(entry, &entry->inputs, &sizes))
            return ROTA_OK;
    }
    return rota_fail(error, ROTA_INVALID, "%zu bytes are not the inputs of entry \"%s\"",
                     inputs.size, entry->name);
}
