/* What joins an `inference` to the service's `request`, for any transport. */
#ifndef ROTA_SERVER_CALLS_H
#define ROTA_SERVER_CALLS_H

#include "inference/inference.h"
#include "service/request.h"

#define MAX_STREAM_BACKLOG (16 << 20)

/* These two begin and end a `decode`, and the transport's reader goes between them. */
static inline void begin_inference(inference *body, request_room room) {
    *body = (inference){room.entry, room.rows, room.bytes};
}

rota_status fill_request(request *self, const inference *body, rota_error *error);

/* For `encode` and for `on_step`. */
response_labels labels_of_reply(const request *self);
response_labels labels_of_step(const request *self, size_t row, uint64_t step);

/* For `on_step`. Fails with ROTA_CANCELLED if the reader is too far behind. */
rota_status check_backlog(size_t unsent_bytes, rota_error *error);

/* Fails with ROTA_NO_MEMORY, and says that the program has run. */
rota_status fail_to_write(rota_error *error);

/* For `on_release`. If `decode` may never have run, zero the arena beforehand. */
void release_inference(const request *self, inference *body);

#endif
