/* rota call. Tensors travel as binary data, so they arrive bit for bit. */
#include "base/json.h"
#include "base/stream.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/server/client.h"
#include "cli/server/display.h"
#include "cli/server/signature.h"
#include "inference/datatype.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SEQUENCE 1000000000000000000LL /* leaves room for any stack */

typedef struct remote_call {
    client *server;
    const options *given;
    signature signature;
    stack requests;

    json_int_t sequence; /* of the first request, or 0 without --client */
    size_t provisional_count;

    /* The requests that are on their way. */
    size_t first, count;
} remote_call;

static json_t *describe_tensors(const remote_call *self, const rota_buffers *ports) {
    json_t *list = json_array();
    for (const rota_buffer *each = ports->items; each < ports->items + ports->count; each++) {
        bool has_axis = self->requests.has_axis && self->signature.is_batched;
        wire_type wire = to_wire(each->port.type, has_axis ? (int64_t)self->count : NO_ROWS);
        size_t size = each->size * self->count;
        json_array_append_new(list, json_pack("{ss ss so s{sI}}", "name", each->port.name,
                                              "datatype", wire.name, "shape", wire_shape(&wire),
                                              "parameters", "binary_data_size", (json_int_t)size));
    }
    return list;
}

static rota_status write_body(const remote_call *self, rota_bytes *body, long *json_length,
                              rota_error *error) {
    FILE *stream = rota_open_memory_stream((char **)&body->data, &body->size);
    if (!stream)
        return rota_fail_memory(error);
    const rota_buffers *ports = &self->signature.entry.inputs;
    json_t *json =
        json_pack("{so s{sb sI}}", "inputs", describe_tensors(self, ports), "parameters",
                  "binary_data_output", 1, "timeout", (json_int_t)ceil(self->given->timeout * 1e6));
    if (self->sequence)
        json_object_update_new(json_object_get(json, "parameters"),
                               json_pack("{ss sI}", "client_id", own_value(self->given, "client"),
                                         "sequence_number",
                                         self->sequence + (json_int_t)self->first));
    bool is_whole = json_dumpf(json, stream, JSON_COMPACT) == 0;
    json_decref(json);
    *json_length = ftell(stream);
    for (size_t i = 0; is_whole && i < ports->count; i++) {
        size_t row = ports->items[i].size;
        is_whole = fwrite((char *)self->requests.inputs.whole[i].data + self->first * row, 1,
                          self->count * row, stream) == self->count * row;
    }
    return fclose(stream) == 0 && is_whole ? ROTA_OK : rota_fail_memory(error);
}

/* Reads the JSON before the tensors. Returns whether it describes the outputs that are expected. */
static bool read_head(remote_call *self, const char *text, size_t length) {
    json_t *json;
    rota_json_parse(text, length, 0, &json, NULL);
    json_t *expected = describe_tensors(self, &self->signature.entry.outputs);
    bool is_same = json_equal(json_object_get(json, "outputs"), expected);
    if (json_is_true(json_object_get(json_object_get(json, "parameters"), "provisional")))
        self->provisional_count += self->count;
    json_decref(expected);
    json_decref(json);
    return is_same;
}

static rota_status read_reply(remote_call *self, rota_error *error) {
    const rota_buffers *ports = &self->signature.entry.outputs;
    rota_bytes reply = self->server->reply;
    size_t binary_size = 0;
    for (size_t i = 0; i < ports->count; i++)
        binary_size += ports->items[i].size * self->count;
    if (binary_size > reply.size || !read_head(self, reply.data, reply.size - binary_size))
        return rota_fail(error, ROTA_FAILED,
                         "the outputs are not those that the program had before the call");
    const char *from = reply.data + reply.size - binary_size;
    for (size_t i = 0; i < ports->count; i++) {
        size_t row = ports->items[i].size;
        memcpy((char *)self->requests.outputs.whole[i].data + self->first * row, from,
               self->count * row);
        from += self->count * row;
    }
    return ROTA_OK;
}

static exit_code infer(remote_call *self) {
    char header[64];
    client_request asked = {"POST",  "v2/models",      self->given->operands[0],
                            "infer", .header = header, .gives_bytes = true};
    long json_length = 0;
    rota_error error;
    rota_status status = write_body(self, &asked.body, &json_length, &error);
    snprintf(header, sizeof header, "Inference-Header-Content-Length: %ld", json_length);
    exit_code code =
        status ? report(EXIT_FAILED, &error) : ask_server(self->server, &asked, EXIT_BAD_INPUT);
    free((void *)asked.body.data);
    if (code == EXIT_DONE && read_reply(self, &error) != ROTA_OK)
        return report(EXIT_FAILED, &error);
    return code;
}

static exit_code prepare(remote_call *self) {
    const options *given = self->given;
    const rota_entry *entry = &self->signature.entry;
    exit_code code = ask_server(
        self->server, &(client_request){"GET", "v2/models", given->operands[0]}, EXIT_FAILED);
    if (code != EXIT_DONE)
        return code;
    rota_error error;
    if (read_signature(self->server->json, &self->requests.arena, &self->signature, &error) ||
        begin_stack(&self->requests, entry, NULL, NULL, &error))
        return report_foreign(EXIT_FAILED, &error);
    if (read_inputs(&self->requests, true, given->operands + 1, given->operand_count - 1, &error) ||
        find_stack_sizes(&self->requests, &error))
        return report_foreign(EXIT_BAD_INPUT, &error);
    if (make_outputs(&self->requests, &error) ||
        (given->output && make_output_directory(given->output, &error)))
        return report_foreign(EXIT_FAILED, &error);
    return EXIT_DONE;
}

/* A program that does not batch takes a stack's requests one at a time, in order. */
static exit_code infer_all(remote_call *self) {
    self->count = self->signature.is_batched ? self->requests.count : 1;
    for (; self->first < self->requests.count; self->first += self->count) {
        exit_code code = infer(self);
        if (code != EXIT_DONE && self->count < self->requests.count)
            fprintf(stderr, "rota: that was request %zu, and none after it was sent\n",
                    self->first);
        if (code != EXIT_DONE)
            return code;
    }
    return EXIT_DONE;
}

static exit_code deliver(const remote_call *self) {
    rota_error error;
    if (!self->given->output)
        print_outputs(&self->requests, NULL);
    else if (write_outputs(self->given->output, &self->requests, &error) != ROTA_OK)
        return report_foreign(EXIT_FAILED, &error);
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

static exit_code call_program(client *server, const options *given) {
    remote_call self = {server, given, .sequence = first_sequence(given)};
    exit_code code = prepare(&self);
    if (code == EXIT_DONE)
        code = infer_all(&self);
    warn_if_provisional(&self);
    if (code == EXIT_DONE)
        code = deliver(&self);
    rota_arena_free(&self.requests.arena);
    return code;
}

static exit_code run(const options *given) {
    const char *id = own_value(given, "client");
    const char *sequence = own_value(given, "sequence");
    if (!id != !sequence)
        return misuse(&call_command, "--client and --sequence go together");
    json_t *text = json_string(id);
    bool is_named = json_string_length(text) > 0;
    json_decref(text);
    if (id && !is_named)
        return misuse(&call_command, "--client needs a name, in UTF-8");
    if (sequence && !first_sequence(given))
        return misuse(&call_command, "--sequence needs a whole number from 1 to %lld, not \"%s\"",
                      MAX_SEQUENCE, sequence);
    return with_client(given, call_program);
}

static const own_option call_options[] = {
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
        "The outputs are printed as JSON, or with -o written as DIR/NAME.npy.\n"
        "If every input has an extra leading axis, it is a stack of requests.\n\n" INPUTS_HELP,
    .option_letters = "oT",
    .own_options = call_options,
    .takes_inputs = true,
    .run = run,
};
