/* Requests to a server, for the commands that control it. */
#ifndef ROTA_CLI_SERVER_CLIENT_H
#define ROTA_CLI_SERVER_CLIENT_H

#include "cli/server/address.h"
#include "program/file.h"

#include <curl/curl.h>

extern const own_option client_options[]; /* ADDRESS_OPTIONS alone */

typedef struct client {
    address address;
    CURL *curl;

    /* Of the latest request. They last until the next. */
    long http_status; /* 0 if there was no answer */
    rota_bytes reply;
    json_t *json; /* the reply, if it is JSON */
} client;

/* Its path is COLLECTION[/NAME[/ACTION]]. */
typedef struct client_request {
    const char *method, *collection, *name, *action;
    json_t *query; /* strings by name, or null */
    rota_bytes body;
    const char *header; /* one more, or null */
    long timeout_ms;    /* 0 for none */
    bool gives_bytes;   /* otherwise, the reply must be a JSON object */
} client_request;

/* Finds the server, hands it to `use`, and frees everything. */
exit_code with_client(const options *given, exit_code (*use)(client *self, const options *given));

/* Fails unless the server answers 200. */
rota_status send_request(client *self, const client_request *request, rota_error *error);

/* The same, and reports a failure. `if_refused` is the code for an answer of 400, unless the
 * query names a session or a piece of state: then that is a wrong input. */
exit_code ask_server(client *self, const client_request *request, exit_code if_refused);

/* Gets what `rota ps` shows. */
rota_status fetch_programs(client *self, long timeout_ms, rota_error *error);

#endif
