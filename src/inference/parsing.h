/* What the parts of a request's reader share. */
#ifndef ROTA_INFERENCE_PARSING_H
#define ROTA_INFERENCE_PARSING_H

#include "formats/json_tensor.h"
#include "formats/port_names.h"
#include "inference/inference.h"

typedef struct parsing {
    inference *request;
    const rota_entry *entry;
    port_names input_names;
    rota_bytes binary; /* what no input has taken yet */
    size_t data_bytes; /* of the lists that were read as tensors */
    rota_error *error;
} parsing;

#define refuse(self, ...) rota_fail((self)->error, ROTA_INVALID, __VA_ARGS__)
#define KEEP(self, pointer, count)                                                                 \
    do {                                                                                           \
        if (!((pointer) = rota_arena_alloc(&(self)->request->arena, count, sizeof *(pointer))))    \
            return rota_fail_memory((self)->error);                                                \
    } while (0)

static inline bool is_true(const json_node *object, const char *key) {
    return node_is(node_get(object, key), 't');
}

/* `*count` is 0 if the object lacks that key. */
rota_status read_count(parsing *self, const json_node *object, const char *key, uint64_t *count);

/* The body's "id" and "parameters". */
rota_status read_request_parameters(parsing *self, const json_node *body);

#endif
