/* The memory that bodies take. */
#include "net/connection.h"

#include <stdlib.h>

rota_status net_check_room(const net_server *self, size_t counted, size_t size, rota_error *error) {
    size_t most = rota_max(MAX_BODY_BYTES_HELD, self->options.max_body);
    if (size <= SMALL_BODY_BYTES || self->body_bytes - counted + size <= most)
        return ROTA_OK;
    return rota_fail(error, ROTA_FULL, "the server holds its limit of %zu MiB of request bodies",
                     most >> 20);
}

bool net_append(buffer *body, rota_bytes piece, size_t most) {
    size_t size = body->size + piece.size;
    if (size >= body->room) {
        size_t room = rota_max(size, rota_min(2 * body->room, most)) + 1;
        char *data = realloc(body->data, room);
        if (!data)
            return false;
        body->data = data;
        body->room = room;
    }
    memcpy(body->data + body->size, piece.data, piece.size);
    body->data[body->size = size] = '\0';
    return true;
}

void net_empty_buffer(net_server *self, buffer *used) {
    used->size = 0;
    used->has_failed = false;
    if (used->room <= KEPT_BUFFER_BYTES)
        return;
    self->freed_bytes += used->room;
    work_queue_free(self->is_open ? self->options.work : NULL, used->data, used->room);
    *used = (buffer){0};
    net_start_sweep(self);
}
