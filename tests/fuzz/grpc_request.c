/* A ModelInferRequest, after a byte that chooses the program. Raw inputs that are read in place
 * must give what they give through protobuf-c, and every answer must unpack. */
#include "rig/fuzz.h"
#include "server/grpc/infer_messages.h"

enum {
    MOST_ROWS = 8
};

static const struct {
    const char *keys, *entry_keys, *types[2];
} shapes[] = {
    {"", "", {"f32[2]", "i64[]"}},
    {"'batch':[1,4],", "", {"i8[2]", "bool[]"}},
    {"'batch':[1,4],", "'sizes':{'n':3},", {"f32[n]", "u16[]"}},
};

static const rota_entry *entry_for(size_t index) {
    static rota_program *programs[ROTA_COUNT(shapes)];
    if (!programs[index]) {
        const char *const *types = shapes[index].types;
        char keys[1024];
        snprintf(
            keys, sizeof keys,
            "%s'entries':[{%s'inputs':[{'name':'x','type':'%s'},{'name':'y','type':'%s'}],"
            "'outputs':[{'name':'z','type':'%s'}],'steps':[{'op':'copy','from':'x','to':'z'}]}]",
            shapes[index].keys, shapes[index].entry_keys, types[0], types[1], types[0]);
        programs[index] = program_with(keys);
    }
    return programs[index]->main;
}

/* Returns the answer, or null if the request is refused. */
static grpc_reply *answer(const rota_entry *entry, rota_bytes message, bool is_in_place) {
    char *copy = memcpy(exact_memory(message.size), message.data, message.size);
    inference body = {entry, MOST_ROWS, MAX_REQUEST_BYTES};
    envelope given;
    grpc_reply *reply = NULL;
    bool is_read = succeeds(read_envelope((rota_bytes){copy, message.size}, &given, &error));
    if (is_read && !is_in_place)
        given = (envelope){.id = given.id, .head = {copy, message.size}};
    if (is_read && succeeds(read_infer_request(&body, &given, &(bool){0}, &error))) {
        ensure(body.rows <= MOST_ROWS);
        memcpy(body.outputs[0], body.inputs[0],
               body.rows * true_size_in(&body, entry->inputs.items));
        reply =
            write_infer_response(&body, &(response_labels){"echo", 1}, given.id, STREAM_RESPONSE);
        ensure(reply);
    }
    inference_free(&body);
    free(copy);
    return reply;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 1)
        return 0;
    const rota_entry *entry = entry_for(*data % ROTA_COUNT(shapes));
    rota_bytes message = {(const char *)data + 1, size - 1};
    grpc_reply *in_place = answer(entry, message, true), *copied = answer(entry, message, false);
    ensure(!copied || in_place);
    if (copied) {
        ensure(in_place->size == copied->size &&
               !memcmp(in_place->data, copied->data, copied->size));
        Pb__StreamResponse *read = pb__stream_response__unpack(NULL, copied->size, copied->data);
        ensure(read && read->response->n_outputs == read->response->n_raw_outputs);
        pb__stream_response__free_unpacked(read, NULL);
        accepted_count++;
    }
    free(in_place);
    free(copied);
    return 0;
}

#define ADD_SEED(text) add_seed((rota_bytes){text, sizeof(text) - 1})

void make_seeds(void) {
    /* Raw, with an id and a priority. */
    ADD_SEED("\0\x0a\x01m\x1a\x01i\x22\x0e\x0a\x08priority\x12\x02\x10\x01"
             "\x2a\x0c\x0a\x01x\x12\x04"
             "FP32\x1a\x01\x02\x2a\x0a\x0a\x01y\x12\x05INT64"
             "\x3a\x08\0\0\x80\x3f\0\0\0\x40\x3a\x08\x07\0\0\0\0\0\0\0");
    /* Typed, with a classification. */
    ADD_SEED("\x01\x2a\x12\x0a\x01x\x12\x04INT8\x1a\x01\x02\x2a\x04\x12\x02\x05\x06"
             "\x2a\x0e\x0a\x01y\x12\x04"
             "BOOL\x2a\x03\x0a\x01\x01"
             "\x32\x19\x0a\x01z\x12\x14\x0a\x0e"
             "classification\x12\x02\x10\x01");
    /* With a size, and a sequence. */
    ADD_SEED("\x02\x22\x12\x0a\x0bsequence_id\x12\x03\x1a\x01s"
             "\x2a\x15\x0a\x01x\x12\x04"
             "FP32\x1a\x02\x01\x01\x2a\x06\x32\x04\0\0\x80\x3f"
             "\x2a\x13\x0a\x01y\x12\x06UINT16\x1a\x01\x01\x2a\x03\x22\x01\x09");
}
