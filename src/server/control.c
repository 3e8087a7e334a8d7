/* The routes that change something: each becomes a job, and is answered when that is done. */
#include "base/checked.h"
#include "base/json.h"
#include "formats/reserve.h"
#include "server/repository.h"
#include "server/routes.h"
#include "service/named_tensors.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

static bool changes_version(const job *self) {
    return self->action == load_program || self->action == roll_back || self->action == set_params;
}

static void answer(job *done) {
    http_request *asked = done->context;
    model *of = done->model;
    if (done->outcome.status != ROTA_OK) {
        reply_with_failure(asked, &done->outcome);
    } else if (done->reply_type) {
        buffer_add(http_output(asked), done->reply.data, done->reply.size);
        buffer_add(http_output(asked), done->made.data, done->made_size);
        http_add_header(asked, "Cache-Control", "no-store");
        http_reply(asked, 200, done->reply_type);
    } else {
        json_t *json = of->record ? describe_program(of) : json_object();
        if (changes_version(done) &&
            json_object_set_new(json, "kept_state", json_boolean(done->kept_state)) != 0) {
            json_decref(json);
            json = NULL;
        }
        http_reply_json(asked, 200, json);
    }
}

static rota_status read_form(const char *text, reply_form *form, rota_error *error) {
    static const char *const names[] = {[AS_SAFETENSORS] = "safetensors",
                                        [AS_NPZ] = "npz",
                                        [AS_JSON] = "json",
                                        [AS_TYPES] = "types"};
    for (*form = AS_SAFETENSORS; *form < ROTA_COUNT(names); ++*form)
        if (strcmp(text, names[*form]) == 0)
            return ROTA_OK;
    return rota_fail(error, ROTA_INVALID,
                     "format must be safetensors, npz, json or types, not \"%s\"", text);
}

static rota_status take_piece(job *wanted, const char *name, rota_error *error) {
    free(wanted->piece);
    return (wanted->piece = strdup(name)) ? ROTA_OK : rota_fail_memory(error);
}

static rota_status take_tensor_key(job *wanted, const char *key, const char *value,
                                   rota_error *error) {
    action *work = wanted->action;
    bool gets = work == save_state || work == get_params;
    bool sets = work == restore_state || work == set_params;
    if (gets && strcmp(key, "format") == 0)
        return read_form(value, &wanted->form, error);
    if ((gets || sets) && strcmp(key, "name") == 0)
        return take_piece(wanted, value, error);
    if (sets && strcmp(key, "whole") == 0)
        return read_truth(key, value, &wanted->is_whole, error);
    if (work == restore_state && strcmp(key, "start") == 0)
        return read_truth(key, value, &wanted->session.starts, error);
    if ((work == save_state || work == restore_state || work == end_one_session) &&
        strcmp(key, "session") == 0)
        return parse_session_id(value, &wanted->session.id, error);
    return rota_fail(error, ROTA_INVALID, "no setting is named \"%s\"", key);
}

static rota_status take_key(job *wanted, const char *key, const char *value, rota_error *error) {
    if (wanted->action == load_program || (changes_version(wanted) && strcmp(key, "reset") == 0))
        return set_load_parameter(wanted, key, value, error);
    return take_tensor_key(wanted, key, value, error);
}

static rota_status read_query(job *wanted, const char *text, rota_error *error) {
    char query[MAX_HEADER_BYTES + 1];
    snprintf(query, sizeof query, "%s", text);
    for (char *rest = query, *value; (value = strsep(&rest, "&")) && (*value || rest);) {
        char *key = strsep(&value, "=");
        if (!value || !http_unescape(key, true) || !http_unescape(value, true))
            return rota_fail(error, ROTA_INVALID, "the query is not of the form KEY=VALUE&...");
        ROTA_TRY(take_key(wanted, key, value, error));
    }
    return ROTA_OK;
}

static rota_status decode_file(job *wanted, json_t *encoded, rota_error *error) {
    size_t length = json_string_length(encoded);
    const char *text = json_string_value(encoded);
    if (wanted->owned)
        return rota_fail(error, ROTA_INVALID, "a program is one file, and several were sent");
    if (!(wanted->owned = malloc(length + 1)))
        return rota_fail_memory(error);
    int size = text && length < INT_MAX
                   ? EVP_DecodeBlock(wanted->owned, (const unsigned char *)text, (int)length)
                   : -1;
    if (size < 0)
        return rota_fail(error, ROTA_INVALID, "the file is not in base64");
    for (int padding = 0; padding < 2 && size > 0 && text[--length] == '='; padding++)
        size--;
    wanted->bytes = (rota_bytes){wanted->owned, (size_t)size};
    return ROTA_OK;
}

/* A value that is not a string stands for its own text. */
static rota_status read_parameter(job *wanted, const char *key, json_t *value, rota_error *error) {
    if (strncmp(key, "file:", 5) == 0)
        return decode_file(wanted, value, error);
    if (json_is_string(value))
        return set_load_parameter(wanted, key, json_string_value(value), error);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    rota_status status =
        text ? set_load_parameter(wanted, key, text, error) : rota_fail_memory(error);
    free(text);
    return status;
}

static rota_status read_parameters(job *wanted, json_t *body, rota_error *error) {
    json_t *parameters = json_object_get(body, "parameters"), *value;
    if (!json_is_object(body) || json_object_get(body, "config") ||
        (parameters && !json_is_object(parameters) && !json_is_null(parameters)))
        return rota_fail(
            error, ROTA_INVALID,
            "the body must be empty, or {\"parameters\": {...}} with any \"config\" among those");
    const char *key;
    json_object_foreach(parameters, key, value) {
        if (!json_is_null(value))
            ROTA_TRY(read_parameter(wanted, key, value, error));
    }
    return ROTA_OK;
}

static rota_status read_load_request(job *wanted, rota_error *error) {
    rota_bytes text = wanted->bytes;
    wanted->bytes = (rota_bytes){0};
    if (text.size == 0)
        return ROTA_OK;
    json_t *body;
    rota_status status = ATTEMPT(rota_json_parse(text.data, text.size, 0, &body, error), error);
    if (status == ROTA_OK)
        status = read_parameters(wanted, body, error);
    else if (status == ROTA_INVALID)
        rota_error_prefix(error, "the body is not valid JSON");
    json_decref(body);
    return status;
}

typedef enum body_kind {
    IGNORED,
    A_FILE,
    A_LOAD_REQUEST
} body_kind;

/* Only all of the state is restored. A part of it, or one session, is set between two calls. */
static rota_status choose_edit(job *wanted, rota_error *error) {
    if (wanted->session.starts && wanted->session.id.size == 0)
        return rota_fail(error, ROTA_INVALID, "start needs a session");
    if (wanted->session.id.size > 0 || (has_given_tensors(wanted) && !wanted->is_whole)) {
        wanted->action = edit_state;
        wanted->event = "set-state";
    }
    return ROTA_OK;
}

static rota_status fill_job(const routed *asked, body_kind body, job *wanted, rota_error *error) {
    ROTA_TRY(read_query(wanted, http_query(asked->http), error));
    if (body != IGNORED)
        wanted->bytes = http_body(asked->http);
    return wanted->action == restore_state ? choose_edit(wanted, error) : ROTA_OK;
}

/* Takes over what `wanted` owns. */
static void queue_or_refuse(service *in, const char *name, job wanted, rota_error *error) {
    if (error->status != ROTA_OK)
        clear_job(&wanted);
    else if (queue_clients_job(in, name, wanted, error) == ROTA_OK)
        return;
    reply_with_failure(wanted.context, error);
}

/* A load request whose file, in base64, would hold up the loop. */
typedef struct large_load {
    work_item work;
    service *service;
    job wanted;
    rota_error outcome;
    char name[];
} large_load;

static void read_large_load(work_item *work) {
    large_load *self = ROTA_CONTAINER(work, large_load, work);
    self->outcome.status = read_load_request(&self->wanted, &self->outcome);
}

static void queue_large_load(work_item *work) {
    large_load *self = ROTA_CONTAINER(work, large_load, work);
    queue_or_refuse(self->service, self->name, self->wanted, &self->outcome);
    free(self);
}

static void post_large_load(service *in, const char *name, job wanted) {
    size_t size = strlen(name) + 1;
    large_load *self = sure_malloc(sizeof *self + size);
    *self = (large_load){.service = in, .wanted = wanted};
    memcpy(self->name, name, size);
    work_queue_post(in->work, &self->work, wanted.bytes.size, read_large_load, queue_large_load);
}

static void begin(const routed *asked, action *work, const char *event, body_kind body) {
    service *in = asked->router->service;
    job wanted = clients_job(work, event, answer, asked->http);
    rota_error error;
    error.status = fill_job(asked, body, &wanted, &error);
    if (error.status == ROTA_OK && body == A_LOAD_REQUEST) {
        if (wanted.bytes.size >= LARGE_WORK_BYTES) {
            post_large_load(in, asked->name, wanted);
            return;
        }
        error.status = read_load_request(&wanted, &error);
    }
    queue_or_refuse(in, asked->name, wanted, &error);
}

#define HANDLE_BY(handler, work, event, body)                                                      \
    void handler(const routed *asked) {                                                            \
        begin(asked, work, event, body);                                                           \
    }

HANDLE_BY(handle_upload, load_program, "load", A_FILE)
HANDLE_BY(handle_repository_load, load_program, "load", A_LOAD_REQUEST)
HANDLE_BY(handle_unload, unload_program, "unload", IGNORED)
HANDLE_BY(handle_forget, forget_program, "forget", IGNORED)
HANDLE_BY(handle_start, start_program, "start", IGNORED)
HANDLE_BY(handle_stop, stop_program, "stop", IGNORED)
HANDLE_BY(handle_reset, reset_state, "reset", IGNORED)
HANDLE_BY(handle_rollback, roll_back, "rollback", IGNORED)
HANDLE_BY(handle_get_state, save_state, "save", IGNORED)
HANDLE_BY(handle_set_state, restore_state, "restore", A_FILE)
HANDLE_BY(handle_get_params, get_params, NULL, IGNORED)
HANDLE_BY(handle_set_params, set_params, "params", A_FILE)
HANDLE_BY(handle_get_sessions, list_sessions, NULL, IGNORED)
HANDLE_BY(handle_end_session, end_one_session, "end-session", IGNORED)
