/* The protocol's health, metadata and index over HTTP. */
#include "base/json.h"
#include "formats/contents.h"
#include "formats/reserve.h"
#include "inference/inference.h"
#include "server/routes.h"
#include "service/watcher.h"

#include <string.h>

static void reply_yes_or_no(http_request *asked, const char *key, const char *why_not) {
    http_reply_json(
        asked, why_not ? 400 : 200,
        json_pack("{sb so*}", key, !why_not, "error", why_not ? json_text(why_not) : NULL));
}

void handle_live(const routed *asked) {
    reply_yes_or_no(asked->http, "live", NULL);
}

void handle_ready(const routed *asked) {
    reply_yes_or_no(asked->http, "ready", why_server_not_ready(asked->router->service));
}

void handle_model_ready(const routed *asked) {
    model_status now;
    reply_yes_or_no(asked->http, "ready", why_model_not_ready(asked->model, &now));
}

void handle_server_metadata(const routed *asked) {
    http_reply_json(asked->http, 200, describe_server());
}

static void reply_with(const routed *asked, rota_status (*describe)(const model *, const char *,
                                                                    json_t **, rota_error *)) {
    json_t *json;
    rota_error error;
    if (describe(asked->model, asked->name, &json, &error) == ROTA_OK)
        http_reply_json(asked->http, 200, json);
    else
        reply_with_failure(asked->http, &error);
}

void handle_model_metadata(const routed *asked) {
    reply_with(asked, describe_model);
}

void handle_model_config(const routed *asked) {
    reply_with(asked, describe_model_config);
}

static rota_status read_wants_ready(const routed *asked, bool *wants, rota_error *error) {
    rota_bytes body = http_body(asked->http);
    json_t *json = NULL;
    if (body.size > 0 && body.size <= MAX_JSON_BYTES &&
        ATTEMPT(rota_json_parse(body.data, body.size, 0, &json, error), error) == ROTA_NO_MEMORY)
        return ROTA_NO_MEMORY;
    bool is_valid = body.size == 0 || json_is_object(json);
    *wants = json_is_true(json_object_get(json, "ready"));
    json_decref(json);
    return is_valid ? ROTA_OK
                    : rota_fail(error, ROTA_INVALID,
                                "the body must be empty, or an object such as {\"ready\": true}");
}

static void reply_with_index(const service *in, void *asked) {
    http_reply_json(asked, 200, describe_repository(in, false));
}

void handle_index(const routed *asked) {
    rota_error error;
    bool wants_ready;
    if (read_wants_ready(asked, &wants_ready, &error) != ROTA_OK)
        reply_with_failure(asked->http, &error);
    else if (wants_ready)
        http_reply_json(asked->http, 200, describe_repository(asked->router->service, true));
    else
        after_listing(asked->router->service, reply_with_index, asked->http);
}
