/* The body of a request for inference: a line that chooses the program, the JSON, and perhaps a 0
 * and then binary tensors. If that line ends in "r" the body is raw, and in "f" it is a file. The
 * programs echo their inputs, so an answer can be asked again. */
#include "formats/npy.h"
#include "formats/npz.h"
#include "inference/inference.h"
#include "rig/fuzz.h"

#include <math.h>

enum {
    MOST_ROWS = 8
};

static const struct {
    const char *batch, *types[2], *sizes;
} shapes[] = {
    {"", {"f32[2,3]", "i64[]"}},
    {"'batch':[1,4],", {"f32[3]", "bool[]"}},
    {"", {"f64[2]", "u64[2]"}},
    {"'batch':[2],", {"c64[]", "f16[2,1]"}},
    {"", {"bf16[2]", "i8[0,3]"}},
    {"'batch':[1],", {"f8e5m2[2]", "u16[]"}},
    {"'batch':[1,4],", {"f32[n,2]", "c64[m,n + 1]"}, "'sizes':{'n':3,'m':2},"},
    {"'batch':[1,4],", {"f32[n,2]"}, "'sizes':{'n':3},"},
    {"", {"i8[2,3]"}},
};

#define PORT(name, id) "{'name':'" name "','id':'" name id "','type':'%s'}"
#define COPY(name) "{'op':'copy','from':'" name "','to':'" name "2'}"
#define ENTRY(inputs, outputs, steps)                                                              \
    "%s'entries':[{%s'inputs':[" inputs "],'outputs':[" outputs "],'steps':[" steps "]}]"

static const rota_entry *entry_for(size_t index) {
    static rota_program *programs[ROTA_COUNT(shapes)];
    if (!programs[index]) {
        const char *const *types = shapes[index].types;
        const char *batch = shapes[index].batch,
                   *sizes = shapes[index].sizes ? shapes[index].sizes : "";
        char keys[1024];
        if (types[1])
            snprintf(keys, sizeof keys,
                     ENTRY(PORT("x", "") "," PORT("data", ""), PORT("x", "2") "," PORT("data", "2"),
                           COPY("x") "," COPY("data")),
                     batch, sizes, types[0], types[1], types[0], types[1]);
        else
            snprintf(keys, sizeof keys, ENTRY(PORT("x", ""), PORT("x", "2"), COPY("x")), batch,
                     sizes, types[0], types[0]);
        programs[index] = program_with(keys);
    }
    return programs[index]->main;
}

#define RAW SIZE_MAX

/* `json_size` is 0 if there is no header, or it is RAW. As in the server, a 0 follows the body. */
static bool read_body_into(inference *asked, rota_bytes body, size_t json_size) {
    char length[24];
    snprintf(length, sizeof length, "%zu", json_size == RAW ? 0 : json_size);
    asked->most_unpacked = 1 << 16;
    asked->most_rows = MOST_ROWS;
    asked->most_bytes = MAX_REQUEST_BYTES;
    return succeeds(inference_read(asked, body, json_size ? length : NULL, true, &error));
}

/* The caller frees the answer. */
static rota_bytes answer_to(const inference *asked, size_t *json_size) {
    buffer text = {0};
    *json_size = inference_write(asked, &(response_labels){"echo", 1}, &text);
    ensure(!text.has_failed);
    rota_bytes answer = {as_text(text.data, text.size), text.size};
    buffer_free(&text);
    return answer;
}

static void rename_outputs(rota_bytes answer) {
    static const char fresh[11] = "\"inputs\" :[";
    char *key = memmem(answer.data, answer.size, "\"outputs\":[", sizeof fresh);
    ensure(key);
    memcpy(key, fresh, sizeof fresh);
}

static rota_tensor all_rows(const inference *asked, size_t port, int64_t *count) {
    int64_t dims[ROTA_MAX_RANK];
    rota_type type = true_type_in(asked, &asked->entry->inputs.items[port], dims);
    *count = (int64_t)(rota_type_count(type) * asked->rows);
    return (rota_tensor){{type.dtype, 1, count}, asked->inputs[port]};
}

static bool has_every_tensor(const inference *asked) {
    unsigned ports = 0;
    for (size_t i = 0; i < asked->requested_count; i++)
        ports |= (unsigned)!asked->requested[i].is_classified << asked->requested[i].port;
    return ports + 1 == 1U << asked->entry->outputs.count;
}

static void check_echo(inference *asked) {
    int64_t count;
    for (size_t port = 0; port < asked->entry->inputs.count; port++)
        memcpy(asked->outputs[port], asked->inputs[port],
               rota_type_size(all_rows(asked, port, &count).type));
    size_t json_size;
    rota_bytes answer = answer_to(asked, &json_size);
    json_t *json =
        json_loadb(answer.data, json_size ? json_size : answer.size, JSON_DECODE_INT_AS_REAL, NULL);
    ensure(json);
    json_decref(json);
    if (!asked->is_plain && has_every_tensor(asked)) {
        rename_outputs(answer);
        inference again = {asked->entry};
        ensure(read_body_into(&again, answer, json_size) && again.rows == asked->rows);
        for (size_t port = 0; port < asked->entry->inputs.count; port++)
            ensure(have_same_values(all_rows(asked, port, &count), again.inputs[port]));
        inference_free(&again);
    }
    free((void *)answer.data);
}

/* Our reader of floats agrees with the C library's, and takes the list that a JSON parser would. */
static void compare_floats(json_t *list, const float **next) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        if (json_is_array(item)) {
            compare_floats(item, next);
            continue;
        }
        double ours = *(*next)++;
        double exact = json_number_value(item);
        double other = nextafterf((float)ours, exact > ours ? INFINITY : -INFINITY);
        ensure(!json_is_number(item) || fabs(exact - ours) <= fabs(exact - other));
    }
}

static void compare_with_jansson(const inference *asked, rota_bytes text) {
    if (asked->is_plain || asked->entry->inputs.items->port.type.dtype != ROTA_F32)
        return;
    json_t *body = json_loadb(text.data, text.size, JSON_DECODE_INT_AS_REAL, NULL);
    json_t *inputs = json_object_get(body, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        json_t *input = json_array_get(inputs, i);
        json_t *list = json_object_get(input, "data");
        const float *first = (const float *)asked->inputs[0];
        const float *next = first;
        if (!json_is_array(list) ||
            strcmp(json_string_value(json_object_get(input, "name")), "x") != 0)
            continue;
        int64_t count;
        all_rows(asked, 0, &count);
        compare_floats(list, &next);
        ensure(next - first == count);
    }
    json_decref(body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    char *body = as_text(data + 2, size -= 2);
    bool is_raw = data[1] == 'r';
    size_t json_size = is_raw || data[1] == 'f' ? size : strlen(body);
    bool has_binary = json_size < size;
    if (has_binary)
        body[json_size++] = ' ';
    inference asked = {entry_for((uint8_t)(*data - '0') % ROTA_COUNT(shapes))};
    if (read_body_into(&asked, (rota_bytes){body, size},
                       is_raw       ? RAW
                       : has_binary ? json_size
                                    : 0)) {
        ensure(asked.rows <= MOST_ROWS);
        if (!is_raw)
            compare_with_jansson(&asked, (rota_bytes){body, json_size});
        check_echo(&asked);
        accepted_count++;
    }
    inference_free(&asked);
    free(body);
    return 0;
}

static void add_answer(size_t index, bool is_binary) {
    inference asked = {entry_for(index), MOST_ROWS, MAX_REQUEST_BYTES};
    asked.sizes = asked.entry->bounds;
    ensure(succeeds(inference_request_all(&asked, is_binary, &error)));
    for (size_t port = 0; port < asked.entry->outputs.count; port++)
        memset(asked.outputs[port], 0x41, asked.entry->outputs.items[port].size);
    size_t json_size;
    rota_bytes answer = answer_to(&asked, &json_size);
    rename_outputs(answer);
    json_size = json_size ? json_size : answer.size;
    char seed[1024];
    size_t used =
        (size_t)snprintf(seed, sizeof seed, "%zu\n%.*s", index, (int)json_size, answer.data);
    memcpy(seed + used + 1, answer.data + json_size, answer.size - json_size);
    add_seed((rota_bytes){seed, used + is_binary + answer.size - json_size});
    free((void *)answer.data);
    inference_free(&asked);
}

static void add_file_seeds(void) {
    static int64_t values[6] = {1, 2, 3, 4, 5, -6};
    rota_tensor grid = {{ROTA_I64, 2, (int64_t[]){2, 3}}, values};
    buffer files[2] = {0};
    buffer_add_text(&files[0], "8f");
    write_npy_header(&files[0], grid.type);
    buffer_add(&files[0], values, sizeof values);
    buffer_add_text(&files[1], "0f");
    rota_named_tensor both[] = {{"arr_0", grid}, {"data", {{ROTA_I64}, values}}};
    ensure(succeeds(write_npz(&files[1], both, 2, &error)));
    for (size_t i = 0; i < 2; i++) {
        add_seed((rota_bytes){files[i].data, files[i].size});
        buffer_free(&files[i]);
    }
}

void make_seeds(void) {
    add_file_seeds();
    add_quoted_seed("7rtwo rows of two.");
    add_quoted_seed("8rsix i8");
    add_quoted_seed(
        "1\n{'id':null,'parameters':null,'inputs':[{'name':'x','datatype':'FP64','shape':[3,1],'"
        "data':[1,null,3],'parameters':{'content_type':'np'}},{'name':'data','datatype':'BOOL','"
        "shape':[1],'data':true,'parameters':null}],'outputs':[{'name':'x','parameters':{'"
        "classification':2,'binary_data':true}},{'name':'x','parameters':{'classification':9}}]}");
    add_quoted_seed("7\n{'inputs':[{'name':'x','datatype':'INT64','shape':[2,1,2,1],'data':[1,2,3,"
                    "4]}],'outputs':null}");
    for (size_t i = 0; i < 2 * ROTA_COUNT(shapes); i++)
        add_answer(i / 2, i % 2);
    add_quoted_seed("0\n{'x':[[1,2.5,NaN],[4,5e3,-6]],'data':7,'id':'a'}");
    add_quoted_seed("6\n{'x':[[1,2]],'data':[[[1,0],[2,0]]],'parameters':{'sequence_id':'a',"
                    "'sequence_start':true,'sequence_end':false}}");
    add_quoted_seed("3\n{'x':[1,2],'data':[[0.5],[1]],'parameters':{'timeout':5}}");
    add_quoted_seed(
        "1\n{'id':'a\\'[','parameters':{'priority':3,'timeout':9,'client_id':'c','sequence_number':"
        "1,'binary_data_output':true,'sequence_id':0},'inputs':[{'name':'data','datatype':'BOOL',"
        "'shape':[2,1],'data':[true,0]},{'name':'x','datatype':'FP32','shape':[2,3],'data':"
        "[[0.1,-2.75,16777217],[1e-3,'NaN',8388608.5]]}],'outputs':[{'name':'data'},{'name':'x',"
        "'parameters':{'binary_data':false}}]}");
}
