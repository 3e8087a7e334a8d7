/* What the files of this layer share. */
#ifndef ROTA_INFERENCE_RULES_H
#define ROTA_INFERENCE_RULES_H

#include "base/checked.h"
#include "inference/given.h"

#define refuse(error, ...) rota_fail(error, ROTA_INVALID, __VA_ARGS__)

/* The arguments of a "%.*s" for text from the client. */
#define SHOWN(bytes) (int)rota_min((bytes).size, 100), (bytes).data

#define KEEP(request, pointer, count, error)                                                       \
    do {                                                                                           \
        if (!((pointer) = rota_arena_alloc(&(request)->arena, count, sizeof *(pointer))))          \
            return rota_fail_memory(error);                                                        \
    } while (0)

/* parameters.c */
rota_status keep_text(inference *self, rota_bytes text, const char **kept, rota_error *error);
rota_status check_parameters(const inference *self, rota_error *error);

/* shapes.c: finds the rows, and where the port's own axes begin in the given shape. */
typedef struct shape_reading {
    int64_t axis; /* the leading one's length, or NO_ROWS */
    size_t start;
} shape_reading;

rota_status read_shape(const rota_entry *entry, const rota_port *port, const given_input *given,
                       shape_reading *reading, rota_error *error);

/* contents.c: once the rows and sizes are known. */
rota_status fill_input(inference *self, const given_input *given, rota_error *error);

/* classification.c */
rota_status check_can_classify(const rota_port *port, rota_error *error);

/* Appends the `count` greatest of a row's elements, as the protocol's BYTES. */
void add_classes(buffer *to, rota_dtype dtype, rota_bytes row, size_t count);

/* The readers of HTTP's bodies. */
rota_status read_json_request(inference *self, const json_outline *outline, rota_bytes binary,
                              bool may_be_plain, rota_error *error);
rota_status read_array_request(inference *self, rota_bytes body, rota_error *error);

#endif
