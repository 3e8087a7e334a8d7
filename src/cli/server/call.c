/* rota call */
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/server/client.h"
#include "cli/server/display.h"
#include "cli/server/exchange.h"
#include "cli/server/signature.h"
#include "state/sessions.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SEQUENCE 1000000000000000000LL /* leaves room for any stack */

typedef struct remote_call {
    client *server;
    const options *given;
    json_t *model; /* its name */
    rota_arena arena;
    signature signature;
    stack requests;

    json_int_t sequence; /* of the first request, or 0 without --client */
    session_id session;
    size_t provisional_count;
} remote_call;

static void add_session(const remote_call *self, const exchange *sent, buffer *to) {
    bool starts = own_value(self->given, "start") && sent->first == 0;
    bool ends = own_value(self->given, "end") && sent->first + 1 == self->requests.count;
    buffer_printf(to, ",\"sequence_start\":%s,\"sequence_end\":%s,\"sequence_id\":",
                  starts ? "true" : "false", ends ? "true" : "false");
    if (self->session.is_text)
        buffer_add_json(to, json_stringn(self->session.bytes, self->session.size));
    else
        buffer_add(to, self->session.bytes, self->session.size);
}

/* As text, since a session's number may be past those of jansson. */
static void write_parameters(const remote_call *self, const exchange *sent, buffer *to) {
    buffer_printf(to, "{\"binary_data_output\":true,\"timeout\":%.0f",
                  ceil(self->given->timeout * 1e6));
    if (self->sequence) {
        buffer_printf(to, ",\"sequence_number\":%lld,\"client_id\":",
                      self->sequence + (json_int_t)sent->first);
        buffer_add_json(to, json_string(own_value(self->given, "client")));
    }
    if (self->session.size > 0)
        add_session(self, sent, to);
    buffer_add(to, "}", sizeof "}");
}

static exit_code infer(remote_call *self, exchange *sent) {
    char header[64];
    buffer parameters = {0}, body = {0};
    write_parameters(self, sent, &parameters);
    size_t json_length = parameters.has_failed ? 0 : write_exchange(sent, parameters.data, &body);
    snprintf(header, sizeof header, "Inference-Header-Content-Length: %zu", json_length);
    client_request asked = {"POST",
                            "v2/models",
                            json_string_value(self->model),
                            "infer",
                            .body = {body.data, body.size},
                            header,
                            .gives_bytes = true};
    rota_error error = {ROTA_NO_MEMORY, "out of memory"};
    exit_code code = parameters.has_failed || body.has_failed
                         ? report(EXIT_FAILED, &error)
                         : ask_server(self->server, &asked, EXIT_BAD_INPUT);
    buffer_free(&parameters);
    buffer_free(&body);
    if (code == EXIT_DONE && read_exchange(sent, self->server->reply, &error) != ROTA_OK)
        return report(EXIT_FAILED, &error);
    self->provisional_count += code == EXIT_DONE && sent->is_provisional ? sent->count : 0;
    return code;
}

/* Metadata has neither the names nor the bounds of axes that vary. */
static exit_code fetch_signature(remote_call *self) {
    const char *model = json_string_value(self->model);
    TRY_EXIT(ask_server(self->server, &(client_request){"GET", "v2/models", model}, EXIT_FAILED));
    json_t *metadata = json_incref(self->server->json);
    rota_error error;
    json_t *entry = has_free_axis(metadata) && fetch_programs(self->server, 0, &error) == ROTA_OK
                        ? find_described_entry(self->server->json, model)
                        : NULL;
    rota_status status =
        read_signature(entry ? entry : metadata, &self->arena, &self->signature, &error);
    json_decref(metadata);
    return status ? report_foreign(EXIT_FAILED, &error) : EXIT_DONE;
}

static exit_code prepare(remote_call *self) {
    const options *given = self->given;
    const rota_entry *entry = &self->signature.entry;
    TRY_EXIT(fetch_signature(self));
    rota_error error;
    if (begin_stack(&self->requests, entry, NULL, NULL, &error))
        return report_foreign(EXIT_FAILED, &error);
    if (read_inputs(&self->requests, true, given->operands + 1, given->operand_count - 1, &error))
        return report_foreign(EXIT_BAD_INPUT, &error);
    if (given->output && make_output_directory(given->output, &error))
        return report_foreign(EXIT_FAILED, &error);
    return EXIT_DONE;
}

/* A stack goes as one message if it can, and otherwise one request at a time, in order. */
static exit_code infer_all(remote_call *self) {
    stack *requests = &self->requests;
    bool has_rows = requests->has_axis && self->signature.is_batched && !requests->is_ragged &&
                    self->session.size == 0;
    exchange sent = {requests, 0, has_rows ? requests->count : 1, has_rows};
    for (; sent.first < requests->count; sent.first += sent.count) {
        exit_code code = infer(self, &sent);
        if (code != EXIT_DONE && sent.count < requests->count)
            fprintf(stderr, "rota: that was request %zu, and none after it was sent\n", sent.first);
        TRY_EXIT(code);
    }
    return EXIT_DONE;
}

static exit_code deliver(remote_call *self) {
    const char *directory = self->given->output;
    rota_error error;
    if (join_outputs(&self->requests, &error) ||
        (directory && write_outputs(directory, &self->requests, &error)))
        return report_foreign(EXIT_FAILED, &error);
    if (!directory)
        print_outputs(&self->requests, NULL);
    return EXIT_DONE;
}

static void warn_if_provisional(const remote_call *self) {
    if (self->provisional_count == 0)
        return;
    if (self->requests.count == 1)
        fputs("rota: the answer is provisional", stderr);
    else
        fprintf(stderr, "rota: %zu of %zu answers are provisional", self->provisional_count,
                self->requests.count);
    fputs(": no second machine holds the input, so its effect may be lost\n", stderr);
}

/* 0 if there is none, or it is not a whole number in range. */
static json_int_t first_sequence(const options *given) {
    const char *text = own_value(given, "sequence");
    char *end = NULL;
    json_int_t number = text ? strtoll(text, &end, 10) : 0;
    return number > 0 && number <= MAX_SEQUENCE && !*end ? number : 0;
}

static json_t *model_of(const options *given) {
    bool is_main = !given->entry || strcmp(given->entry, "main") == 0;
    return is_main ? json_string_nocheck(given->operands[0])
                   : json_sprintf("%s.%s", given->operands[0], given->entry);
}

static exit_code call_program(client *server, const options *given) {
    remote_call self = {server, given, model_of(given), .sequence = first_sequence(given)};
    if (!self.model)
        return misuse(&call_command, "NAME and --entry must be UTF-8");
    if (own_value(given, "session"))
        parse_session_id(own_value(given, "session"), &self.session, NULL);
    exit_code code = prepare(&self);
    if (code == EXIT_DONE)
        code = infer_all(&self);
    warn_if_provisional(&self);
    if (code == EXIT_DONE)
        code = deliver(&self);
    rota_arena_free(&self.requests.arena);
    rota_arena_free(&self.arena);
    json_decref(self.model);
    return code;
}

static bool is_name(const char *text) {
    json_t *checked = json_string(text);
    bool is_valid = json_string_length(checked) > 0;
    json_decref(checked);
    return is_valid;
}

static exit_code check_session(const options *given) {
    const char *id = own_value(given, "session");
    rota_error error;
    if (!id && (own_value(given, "start") || own_value(given, "end")))
        return misuse(&call_command, "--start and --end need --session");
    if (id && parse_session_id(id, &(session_id){0}, &error) != ROTA_OK)
        return misuse(&call_command, "%s", error.message);
    return EXIT_DONE;
}

static exit_code run(const options *given) {
    const char *id = own_value(given, "client");
    const char *sequence = own_value(given, "sequence");
    if (!id != !sequence)
        return misuse(&call_command, "--client and --sequence go together");
    if (id && !is_name(id))
        return misuse(&call_command, "--client needs a name, in UTF-8");
    if (sequence && !first_sequence(given))
        return misuse(&call_command, "--sequence needs a whole number from 1 to %lld, not \"%s\"",
                      MAX_SEQUENCE, sequence);
    TRY_EXIT(check_session(given));
    return with_client(given, call_program);
}

static const own_option call_options[] = {
    {"session", "ID", "the session to call on: a number, or text"},
    {"start", NULL, "begin that session with the first request"},
    {"end", NULL, "end it with the last"},
    {"client", "ID", "who calls, so that a fleet applies a repeated request once"},
    {"sequence", "N", "that client's number for the request; a stack takes N, N+1, ..."},
    ADDRESS_OPTIONS,
    {0},
};

const command call_command = {
    .name = "call",
    .usage = "NAME [INPUT...] [-o DIR]",
    .summary = "Send one request, or a stack of them, to a served program",
    .details =
        "NAME may be PROGRAM.ENTRY. The outputs are printed as JSON, or with -o written\n"
        "as DIR/NAME.npy.\n"
        "If every input has an extra leading axis, it is a stack of requests.\n\n" INPUTS_HELP,
    .option_letters = "oeT",
    .own_options = call_options,
    .takes_inputs = true,
    .run = run,
};
