/* The routes that change something: each becomes a job, and is answered when that is done. */
#include "base/json.h"
#include "server/actions.h"
#include "server/membership.h"
#include "server/settings.h"

#include <event2/keyvalq_struct.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

static const char *name_of(const job *done) {
    static const struct {
        action *work;
        const char *name;
    } names[] = {{load_program, "load"},     {roll_back, "rollback"},  {unload_program, "unload"},
                 {forget_program, "forget"}, {start_program, "start"}, {stop_program, "stop"},
                 {reset_program, "reset"},   {write_state, "restore"}};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].work == done->action)
            return names[i].name;
    return "save";
}

static void send_snapshot(const job *done) {
    rota_error error;
    begin_attempt();
    evbuffer_add(evhttp_request_get_output_buffer(done->request), done->snapshot.data,
                 done->snapshot_size);
    if (end_attempt(ROTA_OK, &error) == ROTA_OK)
        send_reply(done->request, HTTP_OK, "application/octet-stream");
    else
        reply_with_failure(done->request, &error);
}

static void answer(job *done) {
    char event[32];
    snprintf(event, sizeof event, "%s%s", name_of(done), done->outcome.status ? "-failed" : "");
    log_event(event, done->name, done->outcome.status ? done->outcome.message : NULL);
    model *of = find_model(done->server, done->name);
    if (done->outcome.status != ROTA_OK) {
        reply_with_failure(done->request, &done->outcome);
    } else if (done->snapshot.data) {
        send_snapshot(done);
    } else {
        reply_with_json(done->request, HTTP_OK, of ? describe_program(of) : json_object());
    }
}

static rota_status take_key(job *wanted, const char *key, const char *value, rota_error *error) {
    bool changes_version = wanted->action == load_program || wanted->action == roll_back;
    if (changes_version && strcmp(key, "reset") == 0) {
        wanted->resets = strcmp(value, "true") == 0 || strcmp(value, "1") == 0;
        if (!wanted->resets && strcmp(value, "false") != 0 && strcmp(value, "0") != 0)
            return rota_fail(error, ROTA_INVALID, "reset must be true or false");
        return ROTA_OK;
    }
    if (wanted->action != load_program || !is_setting(key))
        return rota_fail(error, ROTA_INVALID, "no setting is named \"%s\"", key);
    if (json_object_set_new(wanted->settings, key, json_string(value)) != 0)
        return rota_fail(error, ROTA_INVALID, "setting \"%s\" is not UTF-8", key);
    return ROTA_OK;
}

static rota_status read_query(job *wanted, rota_error *error) {
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(wanted->request));
    struct evkeyvalq pairs;
    if (evhttp_parse_query_str(query, &pairs) != 0)
        return rota_fail(error, ROTA_INVALID, "the query is not of the form KEY=VALUE&...");
    rota_status status = ROTA_OK;
    for (const struct evkeyval *pair = pairs.tqh_first; pair && !status; pair = pair->next.tqe_next)
        status = take_key(wanted, pair->key, pair->value, error);
    evhttp_clear_headers(&pairs);
    return status;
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

/* Clients have to send Triton's "config" with a file, and Rota has no use for it. */
static rota_status read_parameters(job *wanted, json_t *parameters, rota_error *error) {
    const char *key;
    json_t *value;
    json_object_foreach(parameters, key, value) {
        if (strncmp(key, "file:", 5) == 0)
            ROTA_TRY(decode_file(wanted, value, error));
        else if (json_is_string(value) && strcmp(key, "config") != 0)
            ROTA_TRY(take_key(wanted, key, json_string_value(value), error));
        else if (strcmp(key, "config") != 0)
            return rota_fail(error, ROTA_INVALID, "parameter \"%s\" must be a string", key);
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
        status = read_parameters(wanted, json_object_get(body, "parameters"), error);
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

static rota_status fill_job(const call *asked, body_kind body, job *wanted, rota_error *error) {
    ROTA_TRY(check_name(asked->name, error));
    snprintf(wanted->name, sizeof wanted->name, "%s", asked->name);
    ROTA_TRY(read_query(wanted, error));
    if (body != IGNORED)
        ROTA_TRY(read_body(asked->server, asked->request, &wanted->bytes, error));
    return body == A_LOAD_REQUEST ? read_load_request(wanted, error) : ROTA_OK;
}

static void begin(const call *asked, action *work, body_kind body) {
    job wanted = {.work = act_beside_fleet,
                  .action = work,
                  .finish = answer,
                  .request = asked->request,
                  .settings = json_object()};
    rota_error error;
    if (fill_job(asked, body, &wanted, &error) != ROTA_OK) {
        json_decref(wanted.settings);
        free(wanted.owned);
        reply_with_failure(asked->request, &error);
    } else if (queue_job(asked->server, wanted, &error) != ROTA_OK) {
        reply_with_failure(asked->request, &error);
    }
}

#define HANDLE_BY(handler, work, body)                                                             \
    void handler(const call *asked) {                                                              \
        begin(asked, work, body);                                                                  \
    }

HANDLE_BY(handle_upload, load_program, A_FILE)
HANDLE_BY(handle_repository_load, load_program, A_LOAD_REQUEST)
HANDLE_BY(handle_unload, unload_program, IGNORED)
HANDLE_BY(handle_forget, forget_program, IGNORED)
HANDLE_BY(handle_start, start_program, IGNORED)
HANDLE_BY(handle_stop, stop_program, IGNORED)
HANDLE_BY(handle_reset, reset_program, IGNORED)
HANDLE_BY(handle_rollback, roll_back, IGNORED)
HANDLE_BY(handle_get_state, read_state, IGNORED)
HANDLE_BY(handle_set_state, write_state, A_FILE)
