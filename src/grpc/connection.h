/* What the files of this layer share. */
#ifndef ROTA_GRPC_CONNECTION_H
#define ROTA_GRPC_CONNECTION_H

#include "grpc/grpc.h"
#include "net/connection.h"

#include <nghttp2/nghttp2.h>

enum {
    PREFIX_BYTES = 5,
    CALL_BYTES = 1 << 10,   /* what a call counts as among the bodies that are held, */
    MESSAGE_BYTES = 1 << 7, /* and a message beside its own */
    CALL_WINDOW_BYTES = 4 << 20,
    OUTPUT_BYTES = 256 << 10 /* that are framed ahead of the socket */
};

/* A GOAWAY that names no stream goes first, so that calls which are on their way still get in. */
typedef enum grpc_farewell {
    GRPC_STAYING,
    GRPC_WARNED,
    GRPC_GONE_AWAY
} grpc_farewell;

/* It outlives its socket while it has calls. */
typedef struct grpc_connection {
    net_connection net;
    grpc_server *server;
    nghttp2_session *session; /* null once no more is to be said */
    size_t preface_bytes;     /* that have come */
    TAILQ_HEAD(, grpc_call) calls;
    size_t open_count;   /* of calls whose stream is open */
    size_t public_count; /* of those, that anyone may make */

    buffer headers; /* of the call that is beginning: names and values, each ended by a 0 */
    bool has_long_headers;

    size_t held_bytes, counted_bytes; /* by its calls; its share of the server's `body_bytes` */
    size_t unsent_bytes;              /* of its calls' replies */
    size_t large_count;               /* of messages that are arriving */
    bool has_due_calls;               /* whose messages have waited, and need not any longer */

    grpc_farewell farewell;
    rota_deadline farewell_at; /* of its next step */
} grpc_connection;

struct grpc_message {
    STAILQ_ENTRY(grpc_message) link;
    grpc_call *call;
    buffer bytes;
    size_t size; /* that its prefix declares */
    size_t held_bytes;
    bool is_compressed;
};

struct grpc_call {
    grpc_connection *connection;
    TAILQ_ENTRY(grpc_call) link;
    int32_t id; /* of its stream, or 0 once that has closed */
    unsigned references;
    const grpc_handlers *handlers; /* null until it is accepted */
    void *context;
    rota_deadline deadline;
    uint64_t input_stalled_at, output_stalled_at; /* when a sweep first saw that, or 0 */
    size_t most_bytes;

    uint8_t prefix[PREFIX_BYTES];
    size_t prefix_size;
    grpc_message *arriving;
    STAILQ_HEAD(, grpc_message) waiting;
    size_t withheld_bytes; /* of its window */

    STAILQ_HEAD(, grpc_reply) replies;
    size_t sent_of_first, unsent_bytes;
    grpc_code code;
    char *text; /* of its status, percent-encoded, or null */

    bool may_be_compressed, has_message, is_input_whole, has_told_last;
    bool is_public, is_paused, is_inflating, is_due;
    bool has_answered; /* with headers */
    bool has_ended;
};

/* connection.c */

void grpc_say_farewell(grpc_connection *self); /* takes its next step */

/* session.c */

bool grpc_begin_session(grpc_connection *self);

/* call.c */

grpc_call *grpc_begin_call(grpc_connection *connection, int32_t id); /* or null */
void grpc_show_call(grpc_call *self);                                /* its headers have come */
void grpc_close_call(grpc_call *self);                               /* its stream has gone */
void grpc_sweep_call(grpc_call *self, uint64_t now);
void grpc_each_call(grpc_connection *connection, void (*visit)(grpc_call *, uint64_t),
                    uint64_t now);

/* input.c */

rota_status grpc_hold(grpc_connection *self, size_t more, rota_error *error); /* or ROTA_FULL */
void grpc_let_go(grpc_connection *self, size_t bytes);

void grpc_take_data(grpc_call *self, rota_bytes data);
void grpc_end_input(grpc_call *self);
void grpc_deliver(grpc_call *self);
void grpc_make_due(grpc_call *self); /* has the connection's event deliver its messages */
void grpc_drop_input(grpc_call *self);
bool grpc_awaits_input(const grpc_call *self); /* part of a message, or a call's only one */

/* output.c */

void grpc_copy_replies(grpc_call *self, size_t size, buffer *to);
void grpc_drop_replies(grpc_call *self);
void grpc_send_status(grpc_call *self, const char *http_status);

#endif
