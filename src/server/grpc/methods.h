/* The calls that the server takes over gRPC. All of this is for the event loop. */
#ifndef ROTA_SERVER_GRPC_METHODS_H
#define ROTA_SERVER_GRPC_METHODS_H

#include "grpc/grpc.h"
#include "server/metadata.h"
#include "server/routes.h"

#define MAX_PROBE_BYTES (1 << 10)     /* of a health check, which needs no token */
#define MAX_QUESTION_BYTES (16 << 10) /* of another message that holds no tensor or file */
#define MAX_HEALTH_WATCHES (1 << 14)
#define MODEL_NAME_ROOM MAX_HEADER_BYTES

/* A stream reads on only while it has fewer requests under way, and they hold less. */
#define MAX_STREAM_REQUESTS 256
#define MAX_STREAM_BYTES (16 << 20)

typedef struct grpc_router {
    grpc_server server;
    const router *router;
    LIST_HEAD(, health_watch) watches;
    size_t watch_count;
    struct event *watch_timer; /* null while there are none */
} grpc_router;

/* It needs no closing, apart from `net_close`. */
void grpc_router_open(grpc_router *self, const router *shared, net_server *net);

grpc_code grpc_code_for(rota_status status);

/* Each takes over the message of a call that has one. The context is the `grpc_router`. */
typedef void unary_handler(grpc_call *call, grpc_message *message, void *context);

/* Ends the call with this reply, which it takes over, or with an error if that is null. */
void finish_with(grpc_call *call, grpc_reply *reply);

void refuse_with(grpc_call *call, const rota_error *error);

/* The model that a message names, whose name goes to `found_name`. Fails with ROTA_NOT_FOUND. */
rota_status find_named_model(const grpc_router *self, rota_bytes name, rota_bytes version,
                             name_kind kind, char found_name[MODEL_NAME_ROOM], model **found,
                             rota_error *error);

/* infer.c */
unary_handler answer_infer;
grpc_handler begin_infer_stream;

/* health.c */
unary_handler answer_health_check, answer_health_watch;

/* descriptions.c */
unary_handler answer_live, answer_ready, answer_model_ready, answer_server_metadata,
    answer_model_metadata, answer_model_config, answer_statistics, answer_index;

/* control.c */
unary_handler answer_load, answer_unload;

#endif
