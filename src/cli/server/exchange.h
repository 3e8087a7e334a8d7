/* The bodies of `rota call`: some requests of a stack as one message, and the reply to that.
 * Tensors travel as binary data, so they arrive bit for bit. */
#ifndef ROTA_CLI_SERVER_EXCHANGE_H
#define ROTA_CLI_SERVER_EXCHANGE_H

#include "cli/stack.h"
#include "formats/buffer.h"

typedef struct exchange {
    stack *requests;
    size_t first, count;
    bool has_rows;       /* its tensors have a leading axis, of `count` */
    bool is_provisional; /* as the reply says */
} exchange;

/* `parameters` is the text of a JSON object. Returns the length of the body's JSON. */
size_t write_exchange(const exchange *self, const char *parameters, buffer *body);

/* Gives each of its requests outputs of their own, with the reply's shapes. Fails with ROTA_FAILED
 * if those do not fit the entry, or with ROTA_NO_MEMORY. */
rota_status read_exchange(exchange *self, rota_bytes reply, rota_error *error);

/* After the last reply: makes one tensor of each output whose requests agree on its shape. */
rota_status join_outputs(stack *requests, rota_error *error);

#endif
