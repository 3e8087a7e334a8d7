/* What the files of this layer share. */
#ifndef ROTA_HTTP_CONNECTION_H
#define ROTA_HTTP_CONNECTION_H

#include "http/http.h"
#include "net/connection.h"

#include <llhttp.h>

typedef struct http_connection http_connection;

typedef enum http_input_state {
    HTTP_IN_HEAD,
    HTTP_IN_BODY,   /* which is dropped unless the request has asked for it */
    HTTP_IN_PAUSED, /* the next request waits until this one's reply has been sent */
    HTTP_IN_ENDED   /* no request follows, and all input is dropped */
} http_input_state;

/* The place in a chunk's first line. */
typedef enum http_chunk_state {
    HTTP_CHUNK_NONE,
    HTTP_CHUNK_SIZE,
    HTTP_CHUNK_SPACE,
    HTTP_CHUNK_EXTENSION
} http_chunk_state;

/* It is freed only by its own event, or by `net_close`. It outlives its socket while a handler
 * has its request. */
struct http_connection {
    net_connection net;
    http_server *server;
    http_request *request; /* until its reply has ended */

    llhttp_t parser;
    http_input_state input;
    http_chunk_state chunk;
    size_t head_bytes, header_count, body_bytes; /* of the request being parsed */
    buffer pipelined;                            /* read, and not yet parsed */

    bool is_last;       /* it closes after this reply */
    bool client_closes; /* the client said that this request is its last */
    bool awaits_continue;
};

typedef enum http_stage {
    HTTP_READING_HEAD,
    HTTP_READING_BODY,
    HTTP_HANDLING, /* a handler owes the reply */
    HTTP_STREAMING,
    HTTP_REPLIED
} http_stage;

struct http_request {
    http_server *server;
    http_connection *connection; /* null once the reply has ended */
    SLIST_ENTRY(http_request) link;
    unsigned references;
    http_stage stage;
    bool is_local, is_head, is_http_1_0, is_compressed, is_accepted;

    buffer head; /* the target, then each header's name and value, each ended by a 0 */
    const char *method, *path, *query, *authority, *headers;
    size_t text_start;     /* in `head`, of the name or value being parsed */
    uint64_t name_lengths; /* a bit for each, modulo 64: most lookups are of absent headers */

    buffer body;
    size_t declared_size; /* SIZE_MAX if the body is chunked */
    size_t counted_size;  /* its share of the server's `body_bytes` */

    http_handler *on_body, *on_hangup;
    void *body_context, *hangup_context;

    buffer reply_headers, output;
};

static inline bool http_is_handled(const http_connection *self) {
    return self->request && self->request->stage >= HTTP_HANDLING;
}

static inline size_t http_body_limit(const http_connection *self) {
    return self->net.is_local ? MAX_UPLOAD_BYTES : self->net.server->options.max_body;
}

/* parser.c */

void http_expect_request(http_connection *self);
size_t http_parse(http_connection *self, rota_bytes input); /* returns how much it took */

/* request.c */

http_request *http_begin_request(http_connection *connection); /* or null */
void http_end_request(http_request *self);                     /* parts it from its connection */

/* body.c. Each may refuse the request, which ends it. */

void http_add_to_body(http_request *self, rota_bytes piece);
void http_finish_body(http_request *self);

/* reply.c */

/* Ends the connection's input, and replies with this error unless a handler has had the request. */
ROTA_PRINTF(3) void http_refuse(http_connection *self, int code, const char *format, ...);

/* A whole 503, for when there is no memory or no room to make one. */
rota_bytes http_fixed_refusal(bool is_for_memory);

#endif
