/* A gRPC server over HTTP/2. It knows nothing of programs, and nothing of what a message holds. All
 * of it belongs to the loop's thread, apart from `grpc_new_reply`.
 *
 * A call is shown as soon as its headers have come, and its messages are read only if it is
 * accepted. No handler runs inside a function of this header. */
#ifndef ROTA_GRPC_GRPC_H
#define ROTA_GRPC_GRPC_H

#include "net/net.h"

#define MAX_CALLS_PER_CONNECTION 1024

/* With this much of a call's replies unsent, or of its connection's, its next message waits. */
#define MAX_UNSENT_BEFORE_PAUSE (1 << 20)
#define MAX_UNSENT_PER_CONNECTION (256 << 20)

/* Of calls that anyone may make: a connection's own, and the further ones of all connections. */
#define OWN_PUBLIC_CALLS 16
#define MAX_FURTHER_PUBLIC_CALLS 4096

typedef enum grpc_code {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
} grpc_code;

typedef struct grpc_call grpc_call;
typedef struct grpc_message grpc_message;

typedef void grpc_handler(grpc_call *call, void *context);

/* Its memory is the caller's, and must outlive `net_close`. By then, every call and message must
 * have been released. */
typedef struct grpc_server {
    net_transport transport; /* for `net_listen` */
    grpc_handler *on_call;
    void *context;

    /* Null, or it is told of each `grpc_refuse`, this layer's own too. */
    void (*on_refusal)(void *context, grpc_code code, const char *text);

    size_t further_public_count;
} grpc_server;

/* `on_call` must accept the call or refuse it before it returns. */
void grpc_open(grpc_server *self, net_server *net, grpc_handler *on_call, void *context);

/* Only inside `on_call`. The name is in lower case, and ":path" is the method. Null if absent. */
const char *grpc_header(const grpc_call *self, const char *name);

/* Only `on_close` runs once the call has ended. All but the first may be null. */
typedef struct grpc_handlers {
    /* In order, whole and inflated. It takes over the message. */
    void (*on_message)(grpc_call *call, grpc_message *message, void *context);

    /* After the last message. Without this, the call takes exactly one. */
    grpc_handler *on_last;

    /* Once, and last: its status has been sent, or its client has gone. */
    grpc_handler *on_close;

    grpc_handler *on_drain; /* the server is shutting down */
} grpc_handlers;

/* A message of more than `most_bytes`, or than the server's `max_body`, ends the call. Returns
 * false if there was no room for the call, which is then refused. */
bool grpc_accept(grpc_call *self, size_t most_bytes, const grpc_handlers *handlers, void *context);

/* Before accepting a call that anyone may make, so that such calls cannot take the room for bodies.
 * Returns false if there are too many, and the call is then refused. */
bool grpc_count_public(grpc_call *self);

void grpc_set_handlers(grpc_call *self, const grpc_handlers *handlers, void *context);

rota_deadline grpc_deadline(const grpc_call *self); /* from grpc-timeout, or 0 */

/* While it is paused, messages wait, and flow control holds the client back. */
void grpc_pause(grpc_call *self, bool is_paused);

/* A call lives until `on_close` returns, or for as long as it is retained. Once it has ended,
 * whatever is sent is dropped. */
void grpc_retain(grpc_call *self);
void grpc_release(grpc_call *self);

/* A message retains its call, and counts among the bodies that the server holds. */
rota_bytes grpc_bytes(const grpc_message *self);
void grpc_free_message(grpc_message *self);

/* One block, which `free` frees. */
typedef struct grpc_reply {
    STAILQ_ENTRY(grpc_reply) link;
    size_t size; /* of `data` */
    uint8_t prefix[5];
    uint8_t data[];
} grpc_reply;

/* Null if there is no memory, or if no message can be that large. Any thread. */
grpc_reply *grpc_new_reply(size_t size);

/* Takes over the reply. Those of one turn of the loop share a write. */
void grpc_send(grpc_call *self, grpc_reply *reply);
size_t grpc_unsent_bytes(const grpc_call *self);

/* Each ends the call, after what has been sent. The text may be null. */
void grpc_finish(grpc_call *self, grpc_code code, const char *text);
ROTA_PRINTF(3) void grpc_refuse(grpc_call *self, grpc_code code, const char *format, ...);

#endif
