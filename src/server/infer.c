/* Requests for inference over HTTP: bodies to the service's requests, and their ends to replies. */
#include "base/checked.h"
#include "formats/contents.h"
#include "inference/given.h"
#include "server/calls.h"
#include "server/routes.h"

#include <errno.h>
#include <stdlib.h>

#define EVENT_STREAM "text/event-stream"

typedef struct http_inference {
    request request;
    http_request *http;
    inference body;
    const char *header_length; /* or null */
    size_t max_body;
    size_t json_length; /* of the reply, if tensors follow that as bytes */
    bool may_be_plain, has_streamed;
} http_inference;

static http_inference *inference_of(request *base) {
    return ROTA_CONTAINER(base, http_inference, request);
}

static given_parameter parameter_in_query(const char *key, const char *text) {
    size_t size = strlen(text);
    bool is_quoted = size >= 2 && text[0] == '"' && text[size - 1] == '"';
    given_parameter given = {{key, strlen(key)},
                             TEXT_VALUE,
                             strcmp(text, "true") == 0,
                             {text + is_quoted, is_quoted ? size - 2 : size}};
    if (strcmp(key, "client_id") == 0)
        return given;
    if (strcmp(key, "sequence_id") != 0 && (given.number || strcmp(text, "false") == 0)) {
        given.kind = TRUTH_VALUE;
    } else if (size > 0 && strspn(text, "0123456789") == size && (*text != '0' || size == 1)) {
        errno = 0;
        given.number = strtoull(text, NULL, 10);
        given.kind = errno ? TEXT_VALUE : WHOLE_VALUE;
    }
    return given;
}

/* For bodies that have no place for parameters. */
static rota_status read_query(inference *body, const char *text, rota_error *error) {
    char query[MAX_HEADER_BYTES + 1];
    snprintf(query, sizeof query, "%s", text);
    for (char *rest = query, *value; (value = strsep(&rest, "&"));) {
        char *key = strsep(&value, "=");
        if (!value)
            continue;
        json_t *utf8 =
            http_unescape(key, true) && http_unescape(value, true) ? json_string(value) : NULL;
        if (!utf8)
            return rota_fail(error, ROTA_INVALID, "the query must be KEY=VALUE&... in UTF-8");
        json_decref(utf8);
        given_parameter given = parameter_in_query(key, value);
        ROTA_TRY(set_request_parameter(body, &given, error));
    }
    return ROTA_OK;
}

static rota_status decode(request *base, request_room room, rota_error *error) {
    http_inference *self = inference_of(base);
    inference *body = &self->body;
    begin_inference(body, room);
    body->most_unpacked = self->max_body;
    if (*http_query(self->http) && base->kind != GET_LATEST_RUN)
        ROTA_TRY(read_query(body, http_query(self->http), error));
    ROTA_TRY(
        base->kind == GET_LATEST_RUN
            ? inference_request_all(body, strcmp(http_query(self->http), "binary=true") == 0, error)
            : inference_read(body, http_body(self->http), self->header_length, self->may_be_plain,
                             error));
    return fill_request(base, body, error);
}

static void send_event(http_inference *self) {
    if (!self->has_streamed)
        http_add_header(self->http, "Cache-Control", "no-cache");
    self->has_streamed = true;
    buffer_add_text(http_output(self->http), "\n\n");
    http_send_chunk(self->http, EVENT_STREAM);
}

static rota_status stream_step(request *base, size_t row, uint64_t step, rota_error *error) {
    http_inference *self = inference_of(base);
    ROTA_TRY(check_backlog(http_unsent_bytes(self->http), error));
    response_labels labels = labels_of_step(base, row, step);
    buffer *event = http_output(self->http);
    buffer_add_text(event, "data: ");
    inference_write(&self->body, &labels, event);
    if (buffer_reserve(event, 2)) {
        send_event(self);
        return ROTA_OK;
    }
    buffer_free(event);
    return fail_to_write(error);
}

static void end_stream(http_inference *self, const rota_error *outcome) {
    if (outcome->status != ROTA_OK) {
        buffer *event = http_output(self->http);
        buffer_add_text(event, "data: ");
        buffer_add_json(event, json_pack("{so}", "error", json_text(outcome->message)));
        send_event(self);
    }
    http_end_chunks(self->http);
}

static rota_status encode(request *base, rota_error *error) {
    http_inference *self = inference_of(base);
    if (base->kind == SET_RUN_INPUT)
        return ROTA_OK;
    response_labels labels = labels_of_reply(base);
    buffer *output = http_output(self->http);
    self->json_length = inference_write(&self->body, &labels, output);
    return output->has_failed ? fail_to_write(error) : ROTA_OK;
}

static void send_outputs(const http_inference *self) {
    if (self->request.kind == GET_LATEST_RUN)
        http_add_header(self->http, "Cache-Control", "no-store");
    char text[24];
    if (self->json_length > 0) {
        snprintf(text, sizeof text, "%zu", self->json_length);
        http_add_header(self->http, "Inference-Header-Content-Length", text);
    }
    http_reply(self->http, 200,
               self->json_length ? "application/octet-stream" : "application/json");
}

static void reply(request *base, const rota_error *outcome) {
    http_inference *self = inference_of(base);
    if (self->has_streamed)
        end_stream(self, outcome);
    else if (outcome->status != ROTA_OK)
        reply_with_failure(self->http, outcome);
    else if (base->kind == SET_RUN_INPUT)
        http_reply_json(self->http, 200,
                        base->call.is_provisional
                            ? json_pack("{s{sb}}", "parameters", "provisional", true)
                            : json_object());
    else if (base->kind == STREAM)
        http_reply(self->http, 200, EVENT_STREAM);
    else
        send_outputs(self);
}

static void release(request *base) {
    http_inference *self = inference_of(base);
    release_inference(base, &self->body);
    http_release(self->http);
    free(self);
}

static void hear_hangup(http_request *asked, void *base) {
    (void)asked;
    cancel_request(base);
}

static void submit(const routed *asked, request_kind kind, bool may_be_plain) {
    static const request_handlers handlers = {decode, stream_step, encode, reply, release};
    http_inference *self = malloc(sizeof *self);
    if (!self) {
        http_reply_error(asked->http, 500, "out of memory");
        return;
    }
    *self = (http_inference){{&handlers, kind},
                             asked->http,
                             {0},
                             http_header(asked->http, "Inference-Header-Content-Length"),
                             asked->router->guard.options->max_body,
                             .may_be_plain = may_be_plain};
    self->request.body_size = inference_body_size(http_body(self->http), self->header_length);
    http_retain(self->http); /* binary inputs stay in its body */
    http_watch_hangup(self->http, hear_hangup, &self->request);
    submit_request(asked->model, asked->name, &self->request);
}

void handle_infer(const routed *asked) {
    const char *accepted = http_header(asked->http, "Accept");
    bool streams = accepted && strncmp(accepted, EVENT_STREAM, strlen(EVENT_STREAM)) == 0;
    submit(asked, streams ? STREAM : INFER, false);
}

void handle_generate(const routed *asked) {
    submit(asked, INFER, true);
}

void handle_generate_stream(const routed *asked) {
    submit(asked, STREAM, true);
}

void handle_set_inputs(const routed *asked) {
    submit(asked, SET_RUN_INPUT, true);
}

void handle_latest(const routed *asked) {
    submit(asked, GET_LATEST_RUN, false);
}
