/* Parameters, and "prepare". */
#include "base/checked.h"
#include "base/cpu.h"
#include "program/bundle.h"
#include "program/params.h"
#include "random.h"
#include "resident/hosting.h"
#include "support.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    N = 256,
    MATRIX = N * N * 4,
};

/* The pieces of the data, in order. */
enum {
    W,       /* packed as it is, and transposed */
    HALF,    /* only half of its columns are packed */
    FIXED,   /* a constant that is packed */
    TAPS,    /* a convolution's kernel */
    COMPLEX, /* packed in a form that is not unpacked */
    FOLDED,  /* read by "prepare" alone */
    BIAS,
    GAIN, /* read by "prepare" alone */
    PIECES
};

static const struct {
    const char *name, *type;
    size_t size;
} pieces[PIECES] = {{"w", "f32[256,256]", MATRIX},       {"half", "f32[256,256]", MATRIX},
                    {"fixed", "f32[256,256]", MATRIX},   {"taps", "f32[1,4,64,256]", MATRIX},
                    {"complex", "c64[128,256]", MATRIX}, {"folded", "f32[16,256]", MATRIX / 16},
                    {"layer.bias", "f32[256]", 4 * N},   {"gain", "f32[16,16]", 4 * N}};

#define CPU "'cpu': {'arch': '" ROTA_ARCH "', 'features': []}"
#define ROW(index) "{'buffer': 'y', 'type': 'f32[1,256]', 'offset': " #index "}"

static const char *const body =
    "'prepare': {'outputs': [{'name': 'scaled', 'id': 'p0', 'type': 'f32[16,256]'}], 'scratch': "
    "[{'name': 't', 'type': 'f32[16,256]'}], 'plans': {'home': [{'op': 'copy', 'from': 't', 'to': "
    "'p0'}]}, 'steps': [{'op': 'matmul', 'a': 'gain', 'b': 'folded', 'out': 't'}, {'op': 'call', "
    "'plan': 'home'}]},"
    "'entries': [{'inputs': [{'name': 'x', 'type': 'f32[1,256]'}], 'outputs': [{'name': 'y', "
    "'type': 'f32[8,256]'}], 'steps': ["
    "{'op': 'matmul', 'a': 'x', 'b': 'w', 'add': 'layer.bias', 'out': " ROW(
        0) "},"
           "{'op': 'matmul', 'a': 'x', 'b': {'buffer': 'w', 'strides': [1, 256]}, 'out': " ROW(
               1024) "},"
                     "{'op': 'matmul', 'a': 'x', 'b': 'fixed', 'out': " ROW(
                         2048) "},"
                               "{'op': 'matmul', 'a': {'buffer': 'x', 'type': 'f32[1,16]'}, 'b': "
                               "'p0', 'out': " ROW(
                                   3072) "},"
                                         "{'op': 'convolution', 'input': {'buffer': 'x', 'type': "
                                         "'f32[1,1,4,64]'}, 'kernel': 'taps', "
                                         "'out': {'buffer': 'y', 'type': 'f32[1,1,1,256]', "
                                         "'offset': 4096}, 'windows': [{'reversed': "
                                         "true}]},"
                                         "{'op': 'matmul', 'a': {'buffer': 'x', 'type': "
                                         "'c64[1,128]'}, 'b': 'complex', 'out': "
                                         "{'buffer': 'y', 'type': 'c64[1,256]', 'offset': 5120}},"
                                         "{'op': 'matmul', 'a': {'buffer': 'x', 'type': "
                                         "'f32[2,256]', 'strides': [0, 1]}, 'b': "
                                         "{'buffer': 'half', 'type': 'f32[256,128]', 'strides': "
                                         "[256, 1]}, 'out': {'buffer': 'y', "
                                         "'type': 'f32[2,128]', 'offset': 7168}}]}]";

static float values[PIECES][N * N];

/* Small whole numbers, whose sums are exact. */
static void shuffle(size_t piece) {
    for (size_t i = 0; i < pieces[piece].size / 4; i++)
        values[piece][i] = (float)random_below(9) - 4;
}

typedef struct made_file {
    rota_pages pages;
    size_t size;
} made_file;

static made_file make_file(void) {
    char lists[2][1024] = {"", ""};
    rota_bytes data[PIECES];
    size_t offset = 0;
    for (size_t i = 0; i < PIECES; offset += pieces[i++].size) {
        char *list = lists[i == FIXED];
        snprintf(list + strlen(list), sizeof *lists - strlen(list),
                 "%s{'name': '%s', 'type': '%s', 'value': {'offset': %zu, 'size': %zu}}",
                 *list ? "," : "", pieces[i].name, pieces[i].type, offset, pieces[i].size);
        data[i] = (rota_bytes){(const char *)values[i], pieces[i].size};
    }
    char text[4096];
    snprintf(text, sizeof text, "{" CPU ", 'params': [%s], 'constants': [%s], %s}", lists[0],
             lists[1], body);
    swap_quotes(text);
    made_file file;
    assert_ok(rota_file_assemble((rota_bytes){text, strlen(text)}, data, PIECES, &file.pages,
                                 &file.size, &error));
    return file;
}

static rota_program *load_values(rota_load_purpose purpose) {
    made_file made = make_file();
    rota_file file;
    rota_program *program;
    assert_ok(rota_file_copy((rota_bytes){made.pages.data, made.size}, &file, &error));
    assert_ok(rota_program_from_file(&file, purpose, &program, &error));
    rota_pages_unmap(&made.pages);
    return program;
}

static rota_program *load_fresh(rota_load_purpose purpose) {
    for (size_t piece = 0; piece < PIECES; piece++)
        shuffle(piece);
    return load_values(purpose);
}

static rota_named_tensor named(const rota_program *program, size_t piece, void *data) {
    const rota_port *port = rota_program_param(program, piece - (piece > FIXED));
    return (rota_named_tensor){port->name, {port->type, data}};
}

static void call(rota_program *program, const float *input, float *output) {
    rota_instance *instance;
    const rota_entry *entry = rota_program_main(program);
    assert_ok(rota_instance_create(program, NULL, &instance, &error));
    assert_ok(
        rota_call(instance, entry, &(rota_tensor){rota_entry_input(entry, 0)->type, (void *)input},
                  1, &(rota_tensor){rota_entry_output(entry, 0)->type, output}, 1, NULL, &error));
    rota_instance_destroy(instance);
}

static void assert_computes_with_values(rota_program *program) {
    float x[N];
    float y[8][N];
    float due[8][N] = {{0}};
    for (size_t i = 0; i < N; i++)
        x[i] = (float)random_below(5);
    call(program, x, *y);
    for (size_t j = 0; j < N; j++) {
        due[0][j] = values[BIAS][j];
        for (size_t k = 0; k < N; k++) {
            due[0][j] += x[k] * values[W][k * N + j];
            due[1][j] += x[k] * values[W][j * N + k];
            due[2][j] += x[k] * values[FIXED][k * N + j];
            due[3][j] += x[k / 16] * values[GAIN][k] * values[FOLDED][k % 16 * N + j];
            due[4][j] += x[k] * values[TAPS][((3 - k / 64) * 64 + k % 64) * N + j];
            const float *b = &values[COMPLEX][(k / 2 * N + j) * 2];
            due[5 + j / 128][j % 128 * 2] += x[k] * (k % 2 ? -b[1] : b[0]);
            due[5 + j / 128][j % 128 * 2 + 1] += x[k] * (k % 2 ? b[0] : b[1]);
            due[7][j] += x[k] * values[HALF][k * N + j % 128];
        }
    }
    assert_memory_equal(y, due, sizeof y);
}

static void assert_holds_values(const rota_program *program) {
    static float got[N * N];
    for (size_t piece = 0; piece < PIECES; piece++) {
        if (piece == FIXED)
            continue;
        rota_named_tensor tensor = named(program, piece, memset(got, 0x55, sizeof got));
        assert_ok(rota_program_get_params(program, &tensor, 1, &error));
        assert_memory_equal(got, values[piece], pieces[piece].size);
    }
    made_file due = make_file();
    made_file again;
    assert_ok(rota_file_with_params(program, NULL, 0, &again.pages, &again.size, &error));
    assert_int_equal(again.size, due.size);
    assert_memory_equal(again.pages.data, due.pages.data, due.size);
    rota_pages_unmap(&due.pages);
    rota_pages_unmap(&again.pages);
}

/* Gives that piece new values, and lets the old program go. */
static rota_program *replace(rota_program *program, size_t piece) {
    static float given[N * N];
    shuffle(piece);
    rota_named_tensor tensor = named(program, piece, memcpy(given, values[piece], sizeof given));
    rota_program *next;
    assert_ok(rota_program_with_params(program, &tensor, 1, &next, &error));
    memset(given, 0, sizeof given);
    rota_program_release(program);
    return next;
}

static size_t resident_bytes(const char *data, size_t size) {
    size_t page = rota_page_size();
    unsigned char is_resident[MATRIX / 4096 + 2];
    size_t skipped = (uintptr_t)data % page;
    assert_int_equal(mincore((char *)data - skipped, size + skipped, is_resident), 0);
    size_t bytes = 0;
    for (size_t i = 0; i * page < size + skipped; i++)
        bytes += is_resident[i] & 1 ? page : 0;
    return bytes;
}

TEST(weights_are_held_once_and_come_back_exactly) {
    rota_program *program = load_fresh(ROTA_TO_RUN);
    assert_computes_with_values(program);
    assert_holds_values(program);
    const size_t packed[] = {W, FIXED, TAPS};
    for (size_t i = 0; i < 3; i++)
        assert_in_range(resident_bytes(program->file.data.data + packed[i] * MATRIX, MATRIX), 0,
                        2 * rota_page_size());
    assert_in_range(resident_bytes(program->prepared_pages.data, MATRIX / 16), 0,
                    MATRIX / 16 % rota_page_size() ? rota_page_size() : 0);
    rota_program_release(program);
}

TEST(any_bits_come_back) {
    for (size_t piece = 0; piece < PIECES; piece++)
        for (size_t i = 0; i < pieces[piece].size; i++)
            ((unsigned char *)values[piece])[i] = random_below(3) ? 0xff : random_below(256);
    rota_program *program = load_values(ROTA_TO_RUN);
    assert_holds_values(program);
    rota_program_release(program);
}

TEST(parameters_are_replaced_in_any_order) {
    rota_program *program = load_fresh(ROTA_TO_RUN);
    for (size_t round = 0; round < 40; round++) {
        size_t piece = random_below(2) ? FOLDED + random_below(3) : random_below(PIECES);
        program = replace(program, piece == FIXED ? W : piece);
        assert_computes_with_values(program);
        assert_holds_values(program);
    }
    rota_program_release(program);
}

TEST(a_small_change_shares_the_rest_and_a_large_one_keeps_nothing_alive) {
    rota_program *first = load_fresh(ROTA_TO_RUN);
    rota_program_retain(first);
    rota_program *next = replace(replace(first, BIAS), BIAS);
    assert_ptr_equal(next->overlay.origin, first);
    assert_int_equal(next->packed.pages.size + next->prepared_pages.size, 0);
    next = replace(next, GAIN);
    assert_ptr_equal(next->overlay.origin, first);
    assert_in_range(next->packed.pages.size, MATRIX / 16, MATRIX / 4);
    next = replace(next, W);
    assert_int_equal(first->references, 1);
    rota_program_release(first);
    assert_computes_with_values(next);
    rota_program_release(next);
}

TEST(the_old_program_keeps_its_parameters) {
    rota_program *program = load_fresh(ROTA_TO_RUN);
    static float zeros[N * N];
    const rota_named_tensor given[] = {named(program, GAIN, zeros), named(program, W, zeros)};
    for (size_t count = 0; count <= 2; count++) {
        rota_program *next;
        assert_ok(rota_program_with_params(program, given, count, &next, &error));
        rota_program_release(next);
        assert_computes_with_values(program);
        assert_holds_values(program);
    }
    rota_program_release(program);
}

TEST(a_program_that_is_only_inspected_takes_new_parameters) {
    rota_program *program = load_fresh(ROTA_TO_INSPECT);
    assert_holds_values(program);
    program = replace(replace(program, BIAS), W);
    assert_false(program->is_runnable);
    assert_holds_values(program);
    rota_program_release(program);
}

static const char *const backends[] = {"process", "thread"};

static rota_resident *host_fresh(const char *backend, rota_origin origin) {
    rota_resident *host;
    rota_program_release(load_fresh(ROTA_TO_INSPECT));
    made_file file = make_file();
    origin.bytes = (rota_bytes){file.pages.data, file.size};
    assert_ok(rota_resident_create_from(origin, ROTA_RESIDENT_OPTIONS(.backend = backend), &host,
                                        &error));
    rota_pages_unmap(&file.pages);
    return host;
}

/* A new worker has nothing but the bundle. */
static void assert_hosts_values(rota_resident *host) {
    assert_ok(rota_resident_stop(host, ROTA_NO_DEADLINE, &error));
    assert_ok(rota_resident_start(host, ROTA_NO_DEADLINE, &error));
    rota_program *program = rota_resident_program(host);
    rota_program *local = load_values(ROTA_TO_RUN);
    float x[N];
    float y[2][8 * N];
    for (size_t i = 0; i < N; i++)
        x[i] = (float)random_below(5);
    call(local, x, y[0]);
    assert_ok(rota_resident_call(host, NULL, &(rota_tensor){rota_program_input(local, 0)->type, x},
                                 1, &(rota_tensor){rota_program_output(local, 0)->type, y[1]}, 1,
                                 NULL, &error));
    assert_memory_equal(y[0], y[1], sizeof *y);
    assert_holds_values(program);
    rota_program_release(local);
    rota_program_release(program);
}

TEST(a_resident_keeps_every_value_through_replacements_and_rollbacks) {
    static float before[N * N];
    for (size_t i = 0; i < ROTA_COUNT(backends); i++) {
        rota_resident *host = host_fresh(backends[i], (rota_origin){0});
        rota_program *program = rota_resident_program(host);
        assert_hosts_values(host);
        const size_t changed[] = {W, GAIN};
        for (size_t each = 0; each < ROTA_COUNT(changed); each++) {
            size_t piece = changed[each];
            memcpy(before, values[piece], sizeof before);
            shuffle(piece);
            rota_named_tensor tensor = named(program, piece, values[piece]);
            assert_ok(rota_resident_set_params(host, &tensor, 1, NULL, &error));
            assert_hosts_values(host);
            assert_ok(rota_resident_rollback(host, NULL, &error));
            memcpy(values[piece], before, sizeof before);
            assert_hosts_values(host);
        }
        rota_program_release(program);
        rota_resident_destroy(host);
    }
}

static int bundle_fresh(bool drops_params) {
    int fd = -1;
    rota_resident_destroy(
        host_fresh("thread", (rota_origin){.bundle = &fd, .drops_params = drops_params}));
    return fd;
}

TEST(a_bundle_has_the_weights_once_and_cannot_be_changed) {
    for (int drops_params = 0; drops_params < 2; drops_params++) {
        int fd = bundle_fresh(drops_params);
        rota_file file;
        rota_program *program;
        struct stat facts;
        assert_ok(rota_bundle_map(fd, &file, &error));
        assert_ok(rota_program_from_file(&file, ROTA_TO_RUN, &program, &error));
        assert_computes_with_values(program);
        assert_int_equal(program->packed.pages.size + program->prepared_pages.size, 0);
        assert_int_equal(fstat(fd, &facts), 0);
        size_t not_unpackable = drops_params ? 0 : 2 * MATRIX + MATRIX / 16;
        assert_in_range((size_t)facts.st_blocks * 512 - program->packed.size, not_unpackable,
                        not_unpackable + 10 * rota_page_size());
        if (drops_params)
            assert_fails(rota_program_get_params(program, NULL, 0, &error), ROTA_UNSUPPORTED,
                         "in its file");
        else
            assert_holds_values(program);
        assert_int_equal(fcntl(fd, F_GET_SEALS) & 15,
                         F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
        rota_program_release(program);
        close(fd);
    }
}

TEST(a_worker_that_would_pack_otherwise_refuses_the_bundle) {
    int fd = bundle_fresh(false);
    rota_file file;
    rota_program *program;
    assert_ok(rota_bundle_map(fd, &file, &error));
    file.derived.layout++;
    assert_fails(rota_program_from_file(&file, ROTA_TO_RUN, &program, &error), ROTA_UNSUPPORTED,
                 "one build");
    close(fd);
}

static void assert_refused(const rota_program *program, const rota_named_tensor *given,
                           size_t count, const char *words) {
    rota_program *next = (rota_program *)program;
    made_file file;
    assert_fails(rota_program_with_params(program, given, count, &next, &error), ROTA_INVALID,
                 words);
    assert_null(next);
    assert_fails(rota_file_with_params(program, given, count, &file.pages, &file.size, &error),
                 ROTA_INVALID, words);
    assert_fails(rota_program_get_params(program, given, count, &error), ROTA_INVALID, words);
}

TEST(a_wrong_tensor_is_named_and_changes_nothing) {
    rota_program *program = load_fresh(ROTA_TO_RUN);
    static float first[N];
    static float second[N];
    rota_named_tensor given[] = {named(program, GAIN, first), named(program, BIAS, second)};
    const rota_named_tensor right = given[1];
    given[1].name = "fixed";
    assert_refused(program, given, 2, "no parameter is named \"fixed\"");
    given[1] = given[0];
    given[1].name = "params.gain";
    assert_refused(program, given, 2, "\"gain\" is given twice");
    given[1] = right;
    given[1].tensor.type = given[0].tensor.type;
    assert_refused(program, given, 2, "\"layer.bias\": expected f32[256], got f32[16,16]");
    given[1] = right;
    given[1].tensor.type.dtype = ROTA_I32;
    assert_refused(program, given, 2, "\"layer.bias\": expected f32[256], got i32[256]");
    given[1] = right;
    given[1].tensor.data = NULL;
    assert_refused(program, given, 2, "\"layer.bias\": the data is null");
    assert_refused(program, NULL, 1, "null");
    assert_refused(NULL, given, 1, "the program is null");
    assert_memory_equal(first, second, sizeof first);
    assert_holds_values(program);
    rota_program_release(program);
}

static float push(rota_program *program) {
    float result;
    call(program, &(float){10}, &result);
    return result;
}

static rota_status set(rota_program *program, const char *name, float value, rota_program **next) {
    return rota_program_with_params(program, &(rota_named_tensor){name, {{ROTA_F32}, &value}}, 1,
                                    next, &error);
}

TEST(c_kernels_have_parameters_and_may_refuse_them) {
    rota_program *programs[4];
    assert_ok(rota_program_load(GAINS, &programs[0], &error));
    assert_ok(set(programs[0], "kp", 5, &programs[1]));
    assert_ok(set(programs[1], "params.mass", 4, &programs[2]));
    assert_fails(set(programs[2], "mass", 0, &programs[3]), ROTA_FAILED,
                 "\"prepare\": kernel \"invert\": the mass is zero");
    assert_null(programs[3]);
    const float due[] = {15, 25, 12.5F};
    for (size_t i = 0; i < 3; i++) {
        assert_true(push(programs[i]) == due[i]);
        rota_program_release(programs[i]);
    }
}

static rota_status try_keys(const char *keys) {
    char text[1024];
    snprintf(text, sizeof text, "{" CPU ", %s}", keys);
    swap_quotes(text);
    made_file file;
    assert_ok(rota_file_assemble((rota_bytes){text, strlen(text)},
                                 &(rota_bytes){(const char *)values, 512}, 1, &file.pages,
                                 &file.size, &error));
    rota_program *program;
    rota_status status = rota_program_load_memory(file.pages.data, file.size, &program, &error);
    rota_program_release(program);
    rota_pages_unmap(&file.pages);
    return status;
}

#define BYTES(name, offset, size)                                                                  \
    "{'name': '" name "', 'type': 'u8[" #size "]', 'value': {'offset': " #offset                   \
    ", 'size': " #size "}}"
#define NO_STEPS "'entries': [{'steps': []}]"
#define PREPARE(step)                                                                              \
    "'prepare': {'outputs': [{'name': 'p', 'type': 'u8[8]'}], 'steps': [" step "]},"
#define COPY(from, to) "{'op': 'copy', 'from': '" from "', 'to': '" to "'}"
#define PARAM "'params': [" BYTES("a", 64, 8) "],"

TEST(a_parameter_has_its_name_and_its_bytes_to_itself) {
    assert_ok(try_keys("'constants': [" BYTES("b", 0, 64) "," BYTES("c", 0, 64) "," BYTES(
        "d", 64, 0) "]," PARAM NO_STEPS));
    const char *const sharing[] = {
        "'params': [" BYTES("a", 64, 8) "," BYTES("b", 64, 8) "]," NO_STEPS,
        "'constants': [" BYTES("b", 0, 65) "," BYTES("c", 0, 1) "]," PARAM NO_STEPS,
        "'state': [" BYTES("b", 64, 8) "]," PARAM NO_STEPS,
        "'params': [" BYTES("a", 0, 128) "], 'state': [" BYTES("b", 64, 8) "]," NO_STEPS};
    for (size_t i = 0; i < 4; i++)
        assert_fails(try_keys(sharing[i]), ROTA_BAD_PROGRAM, "parameter \"a\" shares its bytes");
    assert_fails(
        try_keys("'params': [" BYTES("a", 0, 8) ", {'id': 'b', 'name': 'a', 'type': 'u8[0]', "
                                                "'value': {'offset': 0, 'size': 0}}]," NO_STEPS),
        ROTA_BAD_PROGRAM, "two are named \"a\"");
}

TEST(prepare_reads_only_what_never_changes_and_gives_constants) {
    assert_ok(try_keys(PARAM PREPARE(COPY("a", "p")) NO_STEPS));
    assert_fails(try_keys(PARAM PREPARE("") NO_STEPS), ROTA_BAD_PROGRAM, "no step writes output");
    assert_fails(try_keys(PARAM PREPARE(COPY("p", "a")) NO_STEPS), ROTA_BAD_PROGRAM,
                 "cannot be written");
    assert_fails(try_keys("'state': [" BYTES("s", 0, 8) "]," PREPARE(COPY("s", "p")) NO_STEPS),
                 ROTA_BAD_PROGRAM, "only parameters and constants, not \"s\"");
    assert_fails(
        try_keys(PARAM PREPARE(COPY("a", "p")) "'entries': [{'steps': [" COPY("a", "p") "]}]"),
        ROTA_BAD_PROGRAM, "constant \"p\" cannot be written");
    assert_fails(try_keys("'prepare': {'inputs': [], 'outputs': [], 'steps': []}," NO_STEPS),
                 ROTA_BAD_PROGRAM, "\"inputs\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_held_once_and_come_back_exactly),
        cmocka_unit_test(any_bits_come_back),
        cmocka_unit_test(parameters_are_replaced_in_any_order),
        cmocka_unit_test(a_small_change_shares_the_rest_and_a_large_one_keeps_nothing_alive),
        cmocka_unit_test(the_old_program_keeps_its_parameters),
        cmocka_unit_test(a_program_that_is_only_inspected_takes_new_parameters),
        cmocka_unit_test(a_resident_keeps_every_value_through_replacements_and_rollbacks),
        cmocka_unit_test(a_bundle_has_the_weights_once_and_cannot_be_changed),
        cmocka_unit_test(a_worker_that_would_pack_otherwise_refuses_the_bundle),
        cmocka_unit_test(a_wrong_tensor_is_named_and_changes_nothing),
        cmocka_unit_test(c_kernels_have_parameters_and_may_refuse_them),
        cmocka_unit_test(a_parameter_has_its_name_and_its_bytes_to_itself),
        cmocka_unit_test(prepare_reads_only_what_never_changes_and_gives_constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
