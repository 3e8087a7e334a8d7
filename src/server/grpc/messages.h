/* Between protobuf's bytes and the structs of inference.proto. Any thread. */
#ifndef ROTA_SERVER_GRPC_MESSAGES_H
#define ROTA_SERVER_GRPC_MESSAGES_H

#include "grpc/grpc.h"

#include <inference.pb-c.h>

/* What a message may unpack to: so many times its size, and so much more. */
#define MAX_UNPACKED_RATIO 9
#define MAX_UNPACKED_EXTRA_BYTES (4 << 20)

/* The struct is in `arena`. Fails with ROTA_INVALID, ROTA_LIMIT or ROTA_NO_MEMORY. */
rota_status unpack_message(const ProtobufCMessageDescriptor *type, rota_bytes bytes,
                           rota_arena *arena, void **message, rota_error *error);

/* The caller owns what these return, which is null if memory has run out. */
grpc_reply *pack_message(const ProtobufCMessage *message);

/* Each field is filled from the key of its name. */
grpc_reply *pack_json(const ProtobufCMessageDescriptor *type, const json_t *json);

static inline rota_bytes bytes_of_field(ProtobufCBinaryData field) {
    return (rota_bytes){field.len ? (const char *)field.data : "", field.len};
}

static inline ProtobufCBinaryData field_of_bytes(rota_bytes bytes) {
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

static inline ProtobufCBinaryData field_of_text(const char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static inline bool field_is(ProtobufCBinaryData field, const char *text) {
    return field.len == strlen(text) && starts_with(bytes_of_field(field), text);
}

/* Fails with ROTA_INVALID unless it is UTF-8 with no 0. */
rota_status check_text(rota_bytes text, const char *what, rota_error *error);

#endif
