#include "server/repository.h"

#include "base/json.h"
#include "formats/contents.h"
#include "formats/reserve.h"
#include "inference/inference.h"
#include "server/metadata.h"
#include "server/model_config.h"
#include "store/models.h"

static rota_status read_config_text(job *wanted, const char *text, rota_error *error) {
    rota_bytes json = skip_byte_order_mark((rota_bytes){text, strlen(text)});
    if (json.size > MAX_JSON_BYTES)
        return rota_fail(error, ROTA_LIMIT, "the config is past the limit of 1 MiB");
    json_decref(wanted->config);
    wanted->config = NULL;
    if (json.size == 0)
        return ROTA_OK;
    rota_status status =
        ATTEMPT(rota_json_parse(json.data, json.size, 0, &wanted->config, error), error);
    if (status == ROTA_INVALID)
        rota_error_prefix(error, "the config must be JSON, and not the text of a config.pbtxt");
    return status;
}

rota_status set_load_parameter(job *wanted, const char *key, const char *text, rota_error *error) {
    if (strcmp(key, "config") == 0)
        return read_config_text(wanted, text, error);
    if (strcmp(key, "reset") == 0)
        return read_truth(key, text, &wanted->resets, error);
    if (!is_setting(key))
        return rota_fail(error, ROTA_INVALID, "no setting is named \"%s\"", key);
    if (json_object_set_new(wanted->settings, key, json_string(text)) != 0)
        return rota_fail(error, ROTA_INVALID, "setting \"%s\" is not UTF-8", key);
    return ROTA_OK;
}

static rota_status check_names_program(const service *in, const char *name, rota_error *error) {
    ROTA_TRY(check_program_name(name, error));
    const model *found = find_server_of(in, name);
    if (found && strcmp(found->name, name) != 0 && has_model(found->record, found->name, name))
        return rota_fail(error, ROTA_INVALID,
                         "the name \"%s\" is taken by an entry of the program \"%s\": control that "
                         "program, or give a new one another name",
                         name, found->name);
    return ROTA_OK;
}

static rota_status check_jobs_config(const job *self, const rota_program *program,
                                     rota_error *error) {
    return check_model_config(self->config, program, self->model->name, error);
}

/* What it has now says nothing, if other jobs come first. */
static rota_status apply_config(const service *in, const char *name, job *wanted,
                                rota_error *error) {
    const model *found = find_model(in, name);
    const char *model_name = json_string_value(json_object_get(wanted->config, "name"));
    json_t *present = NULL;
    if (found && STAILQ_EMPTY(&found->jobs))
        describe_model_config(found, model_name ? model_name : name, &present, &(rota_error){0});
    rota_status status = read_model_config(
        wanted->config, present, found ? json_object_get(found->record, "settings") : NULL,
        wanted->settings, error);
    json_decref(present);
    wanted->check_program = check_jobs_config;
    return status;
}

rota_status queue_clients_job(service *in, const char *name, job wanted, rota_error *error) {
    rota_status status = in->is_stopping
                             ? rota_fail(error, ROTA_CLOSED, "the server is shutting down")
                             : check_names_program(in, name, error);
    if (status == ROTA_OK && wanted.config)
        status = apply_config(in, name, &wanted, error);
    if (status == ROTA_OK)
        return queue_job(in, name, wanted, error);
    clear_job(&wanted);
    return status;
}
