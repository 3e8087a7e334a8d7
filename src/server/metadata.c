#include "server/metadata.h"

#include "formats/contents.h"
#include "inference/datatype.h"
#include "server/model_config.h"
#include "service/watcher.h"
#include "store/models.h"

#include <inttypes.h>

static rota_status check_is_served(const model *found, const char *name, name_kind kind,
                                   rota_error *error) {
    bool is_own_name = strcmp(found->name, name) == 0;
    bool has_main = found->deployment && found->deployment->program->main;
    if ((is_own_name && (has_main || kind != A_MODEL)) || !found->record ||
        has_model(found->record, found->name, name))
        return ROTA_OK;
    return fail_no_model(found, name, error);
}

rota_status find_served(const service *in, const char *name, name_kind kind, const char *version,
                        model **found, rota_error *error) {
    const model *of = *found = (kind == A_PROGRAM ? find_model : find_server_of)(in, name);
    if (!of || !(is_loaded(of) || (of->is_starting && !of->record)))
        return rota_fail(error, ROTA_NOT_FOUND, "no program named \"%.200s\" is loaded", name);
    ROTA_TRY(check_is_served(of, name, kind, error));
    if (!version || !*version)
        return ROTA_OK;
    char serving[24];
    snprintf(serving, sizeof serving, "%" PRIu64, version_in(of->record));
    if (strcmp(serving, version) != 0)
        return rota_fail(error, ROTA_NOT_FOUND, "\"%s\" is at version %s, not %.40s", of->name,
                         serving, version);
    return ROTA_OK;
}

static const char *why_not_ready(const model_status *now) {
    return now->is_ready                        ? NULL
           : now->reason.status                 ? now->reason.message
           : strcmp(now->state, "running") == 0 ? "its worker is restarting"
                                                : now->state;
}

/* A program that was stopped on purpose does not count. */
const char *why_server_not_ready(const service *in) {
    const char *why_not = in->is_stopping  ? "the server is shutting down"
                          : in->is_started ? NULL
                                           : "the server is starting";
    model *each;
    TAILQ_FOREACH(each, &in->models, link) {
        model_status now;
        get_model_status(each, &now);
        bool is_meant_to_run =
            strcmp(now.state, "running") == 0 || strcmp(now.state, "failed") == 0;
        if (!why_not && is_meant_to_run && !now.is_ready && each->admission != REFUSES)
            why_not = now.is_storage_ok
                          ? "a program is not ready"
                          : "a program's state cannot be stored: its disk is full, or has failed";
    }
    return why_not;
}

const char *why_model_not_ready(const model *of, model_status *now) {
    get_model_status(of, now);
    return of->service->is_stopping ? "the server is shutting down" : why_not_ready(now);
}

json_t *describe_server(void) {
    return json_pack("{ss ss s[ssssssss]}", "name", "rota", "version", ROTA_VERSION, "extensions",
                     "binary_tensor_data", "classification", "generate", "model_configuration",
                     "model_repository", "schedule_policy", "sequence", "statistics");
}

static json_t *version_of(const model *of) {
    return json_sprintf("%lld", (json_int_t)version_in(of->record));
}

json_t *describe_ports(const rota_entry *entry, const rota_buffers *ports, uint32_t scalar_rank) {
    json_t *list = json_array();
    for (size_t i = 0; i < ports->count; i++) {
        wire_type wire =
            declared_wire(&ports->items[i].port, entry->is_batched ? ANY_ROWS : NO_ROWS);
        widen_scalar(&wire, ports->items[i].port.type, scalar_rank);
        json_array_append_new(list, json_pack("{ss ss so}", "name", ports->items[i].port.name,
                                              "datatype", wire.name, "shape", wire_shape(&wire)));
    }
    return list;
}

static rota_status find_entry(const model *of, const char *name, const rota_entry **entry,
                              rota_error *error) {
    if (!of->deployment || !(*entry = entry_of_model(of->deployment->program, of->name, name)))
        return rota_fail(error, ROTA_CLOSED, "the program %s%s",
                         of->fault.status ? "has failed: " : "is starting", of->fault.message);
    return ROTA_OK;
}

rota_status describe_model(const model *of, const char *name, json_t **json, rota_error *error) {
    const rota_entry *entry = NULL;
    ROTA_TRY(find_entry(of, name, &entry, error));
    uint32_t scalar_rank = of->deployment->scalar_rank;
    *json = json_pack("{ss s[o] ss so so}", "name", name, "versions", version_of(of), "platform",
                      "rota", "inputs", describe_ports(entry, &entry->inputs, scalar_rank),
                      "outputs", describe_ports(entry, &entry->outputs, scalar_rank));
    return *json ? ROTA_OK : rota_fail_memory(error);
}

rota_status describe_model_config(const model *of, const char *name, json_t **json,
                                  rota_error *error) {
    const rota_entry *entry = NULL;
    ROTA_TRY(find_entry(of, name, &entry, error));
    return (*json = make_model_config(of, name, entry)) ? ROTA_OK : rota_fail_memory(error);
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
