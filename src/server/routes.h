/* The server's routes, which docs/openapi.json describes. All of this is for the event loop. */
#ifndef ROTA_SERVER_ROUTES_H
#define ROTA_SERVER_ROUTES_H

#include "http/http.h"
#include "server/guard.h"
#include "server/metadata.h"

/* What every route may use. */
typedef struct router {
    service *service;
    http_server *http;
    guard guard;
    uint64_t started;
} router;

/* An `http_handler`, whose context is the router. */
void route_request(http_request *asked, void *self);

/* The HTTP server's `on_refusal`, with the same context. */
void hear_refusal(void *self, const http_request *asked, int code, const char *text);

/* Of a refusal that a client may try again after, by any transport. */
failure_cause cause_of_unavailable(const service *in, const char *text);

/* A request whose body has come, and what its path names. `model` is null unless the route needs
 * one that is loaded. Under /v2/models, `name` may be that of any of its entries. */
typedef struct routed {
    const router *router;
    http_request *http;
    const char *name;
    model *model;
} routed;

typedef void handler(const routed *asked);

/* With the status code that suits it. */
void reply_with_failure(http_request *asked, const rota_error *error);

/* infer.c */
handler handle_infer, handle_generate, handle_generate_stream, handle_set_inputs, handle_latest;

/* placing.c */
handler handle_fleet, handle_get_placement, handle_place, handle_forget_machine;

/* protocol.c */
handler handle_live, handle_ready, handle_server_metadata, handle_model_ready,
    handle_model_metadata, handle_model_config, handle_model_stats, handle_all_stats, handle_index;

/* overview.c */
handler handle_programs, handle_program, handle_trace;

json_t *describe_program(model *of);

/* profile.c */
handler handle_profile;

/* metrics.c */
handler handle_metrics;

/* control.c */
handler handle_upload, handle_repository_load, handle_unload, handle_forget, handle_start,
    handle_stop, handle_reset, handle_rollback, handle_get_state, handle_set_state,
    handle_get_params, handle_set_params, handle_get_sessions, handle_end_session;

/* assets.c */
handler handle_asset;

#endif
