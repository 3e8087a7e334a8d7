#include "server/grpc/messages.h"

#include "base/checked.h"
#include "base/utf8.h"

/* protobuf-c allocates by the counts that a message claims, and copies a field that comes twice. */
typedef struct allowance {
    rota_arena *arena;
    size_t left;
    rota_status failure;
} allowance;

static void *allocate(void *context, size_t size) {
    allowance *self = context;
    if (size > self->left) {
        self->failure = ROTA_LIMIT;
        return NULL;
    }
    self->left -= rota_min(self->left, rota_round_up(size, sizeof(max_align_t) / 2));
    void *block = rota_arena_alloc(self->arena, size, 1);
    if (!block)
        self->failure = ROTA_NO_MEMORY;
    return block;
}

static void keep(void *context, void *block) {
    (void)context;
    (void)block;
}

rota_status unpack_message(const ProtobufCMessageDescriptor *type, rota_bytes bytes,
                           rota_arena *arena, void **message, rota_error *error) {
    allowance allowed = {arena, MAX_UNPACKED_RATIO * bytes.size + MAX_UNPACKED_EXTRA_BYTES};
    *message = protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, keep, &allowed},
                                         bytes.size, (const uint8_t *)bytes.data);
    if (allowed.failure == ROTA_NO_MEMORY)
        return rota_fail_memory(error);
    if (allowed.failure == ROTA_LIMIT)
        return rota_fail(error, ROTA_LIMIT,
                         "the message would unpack to more than %d times its size: send numbers "
                         "packed, or as raw contents",
                         MAX_UNPACKED_RATIO);
    return *message
               ? ROTA_OK
               : rota_fail(error, ROTA_INVALID, "the message is not valid protobuf for this call");
}

grpc_reply *pack_message(const ProtobufCMessage *message) {
    grpc_reply *reply = grpc_new_reply(protobuf_c_message_get_packed_size(message));
    if (reply)
        protobuf_c_message_pack(message, reply->data);
    return reply;
}

rota_status check_text(rota_bytes text, const char *what, rota_error *error) {
    for (size_t at = 0, length; at < text.size; at += length) {
        char next[5] = {0};
        memcpy(next, text.data + at, rota_min(text.size - at, sizeof next - 1));
        if (!*next || !(length = rota_utf8_read(next, &(uint32_t){0})))
            return rota_fail(error, ROTA_INVALID, "%s must be UTF-8, with no 0", what);
    }
    return ROTA_OK;
}

static void *make_message(const ProtobufCMessageDescriptor *type, const json_t *json,
                          rota_arena *arena);

static size_t size_of_value(ProtobufCType type) {
    return type == PROTOBUF_C_TYPE_STRING || type == PROTOBUF_C_TYPE_MESSAGE ? sizeof(void *)
           : type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_UINT64 ? sizeof(int64_t)
                                                                             : sizeof(int32_t);
}

/* These return false if memory has run out. */

static bool set_value(const ProtobufCFieldDescriptor *field, const json_t *json, void *to,
                      rota_arena *arena) {
    const char *text = json_is_string(json) ? json_string_value(json) : "";
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return (*(void **)to = make_message(field->descriptor, json, arena));
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        *(const char **)to = text;
    } else if (field->type == PROTOBUF_C_TYPE_ENUM) {
        const ProtobufCEnumValue *named =
            protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, text);
        *(int32_t *)to = named ? named->value : 0;
    } else if (size_of_value(field->type) == sizeof(int64_t)) {
        *(int64_t *)to = json_integer_value(json);
    } else {
        *(int32_t *)to = json_is_true(json) ? 1 : (int32_t)json_integer_value(json);
    }
    return true;
}

static bool set_list(const ProtobufCFieldDescriptor *field, json_t *json, char *message,
                     rota_arena *arena) {
    size_t count = json_array_size(json), size = size_of_value(field->type);
    char *items = rota_arena_alloc(arena, count, size);
    if (!items)
        return false;
    *(size_t *)(message + field->quantifier_offset) = count;
    *(void **)(message + field->offset) = items;
    for (size_t i = 0; i < count; i++)
        if (!set_value(field, json_array_get(json, i), items + i * size, arena))
            return false;
    return true;
}

static void *make_message(const ProtobufCMessageDescriptor *type, const json_t *json,
                          rota_arena *arena) {
    char *message = rota_arena_alloc(arena, 1, type->sizeof_message);
    if (!message)
        return NULL;
    protobuf_c_message_init(type, message);
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        json_t *value = json_object_get(json, field->name);
        if (value && !(field->label == PROTOBUF_C_LABEL_REPEATED
                           ? set_list(field, value, message, arena)
                           : set_value(field, value, message + field->offset, arena)))
            return NULL;
    }
    return message;
}

grpc_reply *pack_json(const ProtobufCMessageDescriptor *type, const json_t *json) {
    rota_arena arena = {0};
    const ProtobufCMessage *message = json ? make_message(type, json, &arena) : NULL;
    grpc_reply *reply = message ? pack_message(message) : NULL;
    rota_arena_free(&arena);
    return reply;
}
