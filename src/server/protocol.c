/* The Open Inference Protocol's health and metadata, with Triton's extensions. */
#include "base/json.h"
#include "formats/contents.h"
#include "formats/reserve.h"
#include "inference/inference.h"
#include "server/routes.h"
#include "service/watcher.h"
#include "store/models.h"

#include <string.h>

static void reply_yes_or_no(http_request *asked, const char *key, const char *why_not) {
    http_reply_json(
        asked, why_not ? 400 : 200,
        json_pack("{sb so*}", key, !why_not, "error", why_not ? json_text(why_not) : NULL));
}

static const char *why_not_ready(const model_status *now) {
    return now->is_ready                        ? NULL
           : now->reason.status                 ? now->reason.message
           : strcmp(now->state, "running") == 0 ? "its worker is restarting"
                                                : now->state;
}

void handle_live(const routed *asked) {
    reply_yes_or_no(asked->http, "live", NULL);
}

/* Anyone may ask, so the answer names no program. One that was stopped on purpose does not count.
 */
void handle_ready(const routed *asked) {
    const service *self = asked->router->service;
    const char *why_not = self->is_stopping  ? "the server is shutting down"
                          : self->is_started ? NULL
                                             : "the server is starting";
    model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        model_status now;
        get_model_status(each, &now);
        bool is_meant_to_run =
            strcmp(now.state, "running") == 0 || strcmp(now.state, "failed") == 0;
        if (!why_not && is_meant_to_run && !now.is_ready && each->admission != REFUSES)
            why_not = now.is_storage_ok
                          ? "a program is not ready"
                          : "a program's state cannot be stored: its disk is full, or has failed";
    }
    reply_yes_or_no(asked->http, "ready", why_not);
}

void handle_model_ready(const routed *asked) {
    model_status now;
    get_model_status(asked->model, &now);
    reply_yes_or_no(asked->http, "ready",
                    asked->router->service->is_stopping ? "the server is shutting down"
                                                        : why_not_ready(&now));
}

void handle_server_metadata(const routed *asked) {
    http_reply_json(asked->http, 200,
                    json_pack("{ss ss s[sssssss]}", "name", "rota", "version", ROTA_VERSION,
                              "extensions", "binary_tensor_data", "generate", "model_configuration",
                              "model_repository", "schedule_policy", "sequence", "statistics"));
}

static json_t *version_of(const model *of) {
    return json_sprintf("%lld", (json_int_t)version_in(of->record));
}

json_t *describe_ports(const rota_entry *entry, const rota_buffers *ports) {
    json_t *list = json_array();
    for (size_t i = 0; i < ports->count; i++) {
        wire_type wire =
            declared_wire(&ports->items[i].port, entry->is_batched ? ANY_ROWS : NO_ROWS);
        json_array_append_new(list, json_pack("{ss ss so}", "name", ports->items[i].port.name,
                                              "datatype", wire.name, "shape", wire_shape(&wire)));
    }
    return list;
}

/* Returns null once it has refused the request. */
static const rota_entry *entry_of(const routed *asked) {
    const model *of = asked->model;
    const rota_entry *entry =
        of->deployment ? entry_of_model(of->deployment->program, of->name, asked->name) : NULL;
    if (!entry)
        http_reply_error(asked->http, 503, "the program %s%s",
                         of->fault.status ? "has failed: " : "is starting", of->fault.message);
    return entry;
}

void handle_model_metadata(const routed *asked) {
    const rota_entry *entry = entry_of(asked);
    if (entry)
        http_reply_json(asked->http, 200,
                        json_pack("{ss s[o] ss so so}", "name", asked->name, "versions",
                                  version_of(asked->model), "platform", "rota", "inputs",
                                  describe_ports(entry, &entry->inputs), "outputs",
                                  describe_ports(entry, &entry->outputs)));
}

static json_t *configure_ports(const rota_buffers *ports) {
    json_t *list = json_array();
    for (size_t i = 0; i < ports->count; i++) {
        wire_type wire = declared_wire(&ports->items[i].port, NO_ROWS);
        json_array_append_new(list, json_pack("{ss so so}", "name", ports->items[i].port.name,
                                              "data_type", json_sprintf("TYPE_%s", wire.name),
                                              "dims", wire_shape(&wire)));
    }
    return list;
}

/* Triton's "oldest" strategy is the one that batches the calls of different sequences. */
static json_t *configure_sequences(const deployment *serving) {
    size_t most = most_sessions(&serving->session_limits, serving->program->state.size);
    return json_pack("{sI s{sI}}", "max_sequence_idle_microseconds",
                     (json_int_t)(serving->session_limits.idle_ns / 1000), "oldest",
                     "max_candidate_sequences", (json_int_t)most);
}

void handle_model_config(const routed *asked) {
    const rota_entry *entry = entry_of(asked);
    if (!entry)
        return;
    const deployment *serving = asked->model->deployment;
    bool needs_session = serving->program->has_sessions && entry->reads_state;
    http_reply_json(
        asked->http, 200,
        json_pack("{ss ss ss sI so so so* so*}", "name", asked->name, "platform", "rota", "backend",
                  "rota", "max_batch_size", (json_int_t)(entry->is_batched ? serving->capacity : 0),
                  "input", configure_ports(&entry->inputs), "output",
                  configure_ports(&entry->outputs), "dynamic_batching",
                  entry->is_batched && !needs_session ? json_object() : NULL, "sequence_batching",
                  needs_session ? configure_sequences(serving) : NULL));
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

static void add_to_index(json_t *list, const char *name, json_t *version, const char *why_not) {
    json_array_append_new(list, json_pack("{ss so* ss so}", "name", name, "version", version,
                                          "state", why_not ? "UNAVAILABLE" : "READY", "reason",
                                          json_text(why_not ? why_not : "")));
}

json_t *describe_repository(const service *in, bool wants_ready) {
    json_t *list = json_array();
    model *each;
    TAILQ_FOREACH(each, &in->models, link) {
        model_status now;
        get_model_status(each, &now);
        bool is_listed = (each->record || is_loaded(each)) && (now.is_ready || !wants_ready);
        for (size_t i = 0; is_listed && i < count_models(each->record); i++)
            add_to_index(list, model_at(each->record, each->name, i), version_of(each),
                         why_not_ready(&now));
    }
    json_t *unloaded = wants_ready ? NULL : unloaded_sources(in), *reason;
    const char *name;
    json_object_foreach(unloaded, name, reason) {
        add_to_index(list, name, NULL, json_string_value(reason));
    }
    json_decref(unloaded);
    return list;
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
