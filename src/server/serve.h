/* The server, as its command sees it. docs/server.md is its manual. */
#ifndef ROTA_SERVER_SERVE_H
#define ROTA_SERVER_SERVE_H

#include "service/service.h"

#define CONTROL_SOCKET "control.sock"

typedef struct serve_options {
    service_options service;
    const char *state_directory;
    const char *host;
    uint16_t port;
    const char *token_file, *tls_certificate, *tls_key; /* each may be null */
    const char *allowed_hosts;                          /* with commas between, or null */

    const char *request_token_file; /* or null */
    size_t max_body, max_connections;
    uint64_t idle_ns;

    bool has_grpc;
    uint16_t grpc_port; /* on `host`; 0 is any free one */
} serve_options;

/* Serves until SIGTERM or SIGINT. Fails with whatever keeps it from starting. */
rota_status serve(const serve_options *options, rota_error *error);

/* places.c */

/* ROTA_STATE_DIR, or else under XDG_STATE_HOME or HOME. Fails if none of them is set. */
rota_status default_state_directory(char path[PATH_MAX], rota_error *error);

/* Where each of this user's servers leaves a link to its state directory, named server-PID. Returns
 * false if there is no such place that only this user can write. */
bool server_list(char path[PATH_MAX]);

#endif
