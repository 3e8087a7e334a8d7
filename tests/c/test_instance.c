#include "random.h"
#include "support.h"

#include "base/checked.h"
#include "base/float_mode.h"
#include "base/tuning.h"

#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <stdalign.h>

static rota_program *program;
static rota_pool *pool;
static rota_instance *instance;

static int set_up(void **unused __attribute__((unused))) {
    pool = make_pool(2);
    assert_ok(rota_program_load(FIXTURE, &program, &error));
    assert_ok(rota_instance_create(program, pool, &instance, &error));
    return 0;
}

static int tear_down(void **unused __attribute__((unused))) {
    rota_program_release(program); /* before the instance, which must keep it alive */
    rota_instance_destroy(instance);
    rota_pool_destroy(pool);
    return 0;
}

static const rota_entry *entry(const char *name) {
    return rota_program_find_entry(program, name);
}

static rota_status call(const char *name, rota_tensor input, rota_tensor output) {
    return rota_call(instance, entry(name), &input, 1, &output, 1, NULL, &error);
}

static int32_t call_scalar(const char *name, int32_t input) {
    int32_t output = 0;
    assert_ok(call(name, ROTA_SCALAR(ROTA_I32, &input), ROTA_SCALAR(ROTA_I32, &output)));
    return output;
}

static int32_t total(void) {
    int32_t value = 0;
    assert_ok(rota_instance_get_state(instance, &ROTA_SCALAR(ROTA_I32, &value), 1, &error));
    return value;
}

TEST(a_program_describes_itself) {
    assert_int_equal(rota_program_entry_count(program), 9);
    assert_string_equal(rota_entry_name(rota_program_entry(program, 2)), "add");
    assert_string_equal(rota_entry_input(entry("choose"), 1)->name, "allowed");
    assert_string_equal(rota_type_text(rota_entry_output(entry("dense"), 1)->type).text,
                        "f32[4,2]");
    assert_string_equal(rota_program_state(program, 0)->name, "total");
    assert_null(entry("main"));
    assert_null(rota_program_entry(program, 9));
    assert_null(rota_entry_input(entry("add"), 1));
}

TEST(buffers_may_be_unaligned_or_overlap) {
    alignas(64) float memory[96];
    static const size_t places[][2] = {{0, 32}, {1, 48}, {0, 33}, {0, 0}, {16, 0}, {3, 5}, {0, 32}};
    for (size_t place = 0; place < 7; place++) {
        float *x = memory + places[place][0];
        float *y = memory + places[place][1];
        for (size_t i = 0; i < 32; i++)
            x[i] = (float)(i + place);
        assert_ok(call("reverse", ROTA_TENSOR(ROTA_F32, x, 32), ROTA_TENSOR(ROTA_F32, y, 32)));
        for (size_t i = 0; i < 32; i++)
            assert_true(y[i] == (float)(31 - i + place));
    }
}

TEST(aligned_buffers_are_used_in_place_and_instances_share_weights) {
    alignas(64) float x[1] = {0};
    alignas(64) uint64_t where[3];
    assert_ok(call("addresses", ROTA_TENSOR(ROTA_F32, x, 1), ROTA_TENSOR(ROTA_U64, where, 3)));
    assert_int_equal(where[0], (uintptr_t)x);
    assert_int_equal(where[2], (uintptr_t)where);

    rota_instance *other;
    assert_ok(rota_instance_create(program, NULL, &other, &error));
    const rota_tensor *inputs = rota_instance_inputs(other, entry("addresses"));
    const rota_tensor *outputs = rota_instance_outputs(other, entry("addresses"));
    assert_ok(rota_call(other, entry("addresses"), inputs, 1, outputs, 1, NULL, &error));
    assert_int_equal(((uint64_t *)outputs->data)[0], (uintptr_t)inputs->data);
    assert_int_equal(((uint64_t *)outputs->data)[1], where[1]);
    rota_instance_destroy(other);
}

TEST(wrong_tensors_are_named) {
    float x[32] = {0};
    rota_tensor good = ROTA_TENSOR(ROTA_F32, x, 32);
    assert_fails(call("reverse", ROTA_TENSOR(ROTA_F64, x, 2, 8), good), ROTA_INVALID,
                 "input \"x\": expected f32[32], got f64[2,8]");
    assert_fails(call("reverse", good, ROTA_TENSOR(ROTA_F32, x, 31)), ROTA_INVALID,
                 "output \"y\": expected f32[32], got f32[31]");
    assert_fails(call("reverse", ROTA_TENSOR(ROTA_F32, NULL, 32), good), ROTA_INVALID,
                 "\"x\": the data is null");
    assert_fails(call("absent", good, good), ROTA_INVALID, "entry is null");
    assert_fails(rota_call(instance, entry("reverse"), NULL, 0, &good, 1, NULL, &error),
                 ROTA_INVALID, "input \"x\" is missing");
    assert_fails(rota_call(instance, entry("forever"), &good, 1, NULL, 0, NULL, &error),
                 ROTA_INVALID, "too many");
    assert_fails(
        rota_call(instance, entry("reverse"), &good, 1, &good, 1, &(rota_call_options){0}, &error),
        ROTA_INVALID, "size");
    rota_tensor overlapping[] = {ROTA_TENSOR(ROTA_F32, x, 1, 4),
                                 ROTA_TENSOR(ROTA_F32, x + 3, 4, 2)};
    assert_fails(rota_call(instance, entry("dense"), &ROTA_TENSOR(ROTA_F32, x + 20, 1, 2), 1,
                           overlapping, 2, NULL, &error),
                 ROTA_INVALID, "\"y\" and \"flipped\" overlap");

    rota_program *twin;
    assert_ok(rota_program_load(FIXTURE, &twin, &error));
    assert_fails(rota_call(instance, rota_program_entry(twin, 0), &good, 1, &good, 1, NULL, &error),
                 ROTA_INVALID, "another program's");
    assert_null(rota_instance_inputs(instance, rota_program_entry(twin, 0)));
    rota_program_release(twin);
}

TEST(state_is_kept_read_set_and_reset) {
    assert_int_equal(call_scalar("add", 5), 15);
    assert_int_equal(call_scalar("add", 2), 17);
    assert_int_equal(total(), 17);
    int32_t value = 100;
    assert_ok(rota_instance_set_state(instance, &ROTA_SCALAR(ROTA_I32, &value), 1, &error));
    assert_fails(rota_instance_set_state(instance, &ROTA_SCALAR(ROTA_F32, &value), 1, &error),
                 ROTA_INVALID, "state \"total\": expected i32[]");
    assert_int_equal(call_scalar("add", 1), 101);
    assert_ok(rota_instance_reset(instance, &error));
    assert_int_equal(total(), 10);
}

TEST(a_failed_call_leaves_the_state) {
    assert_int_equal(call_scalar("add", 5), 15);
    int32_t amount = -3;
    int32_t sum;
    assert_fails(call("add", ROTA_SCALAR(ROTA_I32, &amount), ROTA_SCALAR(ROTA_I32, &sum)),
                 ROTA_FAILED, "kernel \"accumulate\": a negative amount");
    assert_int_equal(total(), 15);
}

TEST(loops_and_calls_run) {
    assert_int_equal(call_scalar("count_to", 50), 53);
    assert_int_equal(call_scalar("count_to", 0), 56);
}

TEST(conditionals_choose_as_xla_does) {
    static const int32_t cases[][2] = {{0, 7}, {1, 8}, {2, 9}, {3, 9}, {-1, 9}};
    int32_t index = 0;
    int32_t digit = 0;
    bool allowed = true;
    rota_tensor inputs[] = {ROTA_SCALAR(ROTA_I32, &index), ROTA_SCALAR(ROTA_BOOL, &allowed)};
    rota_tensor output = ROTA_SCALAR(ROTA_I32, &digit);
    for (size_t i = 0; i < 5; i++) {
        index = cases[i][0];
        assert_ok(rota_call(instance, entry("choose"), inputs, 2, &output, 1, NULL, &error));
        assert_int_equal(digit, cases[i][1]);
    }
    allowed = false;
    assert_fails(rota_call(instance, entry("choose"), inputs, 2, &output, 1, NULL, &error),
                 ROTA_FAILED, "not allowed");
}

TEST(matmul_and_transpose_steps_run) {
    float x[] = {1, 2};
    float y[4];
    float flipped[8];
    rota_tensor outputs[] = {ROTA_TENSOR(ROTA_F32, y, 1, 4), ROTA_TENSOR(ROTA_F32, flipped, 4, 2)};
    assert_ok(rota_call(instance, entry("dense"), &ROTA_TENSOR(ROTA_F32, x, 1, 2), 1, outputs, 2,
                        NULL, &error));
    assert_memory_equal(y, ((float[]){11, 0, 17, 21}), sizeof y);
    assert_memory_equal(flipped, ((float[]){1, 5, 2, 6, 3, 7, 4, 8}), sizeof flipped);
}

TEST(denormals_are_flushed_inside_a_call_only) {
    volatile float x = 1e-20F;
    float y = 1;
    assert_ok(call("square", ROTA_SCALAR(ROTA_F32, &x), ROTA_SCALAR(ROTA_F32, &y)));
    assert_true(y == 0 && x * x > 0);
}

/* Such calls take a shorter path. */
TEST(a_lone_kernel_called_again_on_the_same_memory_is_checked_as_ever) {
    alignas(64) float x = 0;
    alignas(64) float y = 1;
    rota_tensor input = ROTA_SCALAR(ROTA_F32, &x);
    rota_tensor output = ROTA_SCALAR(ROTA_F32, &y);
    for (int i = 0; i < 3; i++) {
        x = (float)i;
        assert_ok(call("square", input, output));
        assert_true(y == x * x);
    }
    assert_fails(call("square", ROTA_SCALAR(ROTA_I32, &x), output), ROTA_INVALID, "expected f32");
    assert_fails(call("square", input, ROTA_TENSOR(ROTA_F32, &y, 1)), ROTA_INVALID, "got f32[1]");
    assert_fails(rota_call(instance, entry("square"), &input, 1, &output, 0, NULL, &error),
                 ROTA_INVALID, "output");

    static const int modes[] = {FE_UPWARD, FE_UPWARD, FE_DOWNWARD, FE_TONEAREST};
    x = 1.1F;
    for (size_t i = 0; i < ROTA_COUNT(modes); i++) {
        fesetround(modes[i]);
        rota_float_mode before = rota_float_mode_get();
        rota_status status = call("square", input, output);
        rota_float_mode after = rota_float_mode_get();
        fesetround(FE_TONEAREST);
        assert_true(status == ROTA_OK && after == before && y == 1.1F * 1.1F);
    }
}

TEST(a_deadline_ends_an_endless_loop) {
    rota_deadline deadline = rota_after(2000000);
    assert_fails(rota_call(instance, entry("forever"), NULL, 0, NULL, 0,
                           ROTA_CALL_OPTIONS(.deadline = deadline), &error),
                 ROTA_EXPIRED, "deadline");
    assert_true(rota_now() >= deadline);
    assert_int_equal(total(), 10);
}

typedef struct meeting {
    rota_instance *instance;
    _Atomic int word;
    rota_cancel cancel;
    rota_status status;
    pthread_t thread;
} meeting;

static void *call_meet(void *argument) {
    meeting *self = argument;
    _Atomic int *address = &self->word;
    self->status = rota_call(self->instance, entry("meet"), &ROTA_SCALAR(ROTA_U64, &address), 1,
                             NULL, 0, ROTA_CALL_OPTIONS(.cancel = &self->cancel), NULL);
    return NULL;
}

static void begin(meeting *self) {
    assert_int_equal(pthread_create(&self->thread, NULL, call_meet, self), 0);
    await(self->word == 1);
}

static rota_status end(meeting *self) {
    self->word = 2;
    pthread_join(self->thread, NULL);
    return self->status;
}

TEST(a_cancel_lands_between_steps) {
    meeting one = {instance};
    begin(&one);
    rota_cancel_request(&one.cancel);
    assert_int_equal(end(&one), ROTA_CANCELLED);
    assert_int_equal(total(), 10);
}

TEST(instances_run_at_once_and_a_busy_one_says_so) {
    meeting one = {instance};
    meeting two = {0};
    assert_ok(rota_instance_create(program, pool, &two.instance, &error));
    begin(&one);
    begin(&two);
    assert_fails(rota_call(instance, entry("forever"), NULL, 0, NULL, 0, NULL, &error), ROTA_BUSY,
                 "another call");
    assert_fails(rota_instance_reset(instance, &error), ROTA_BUSY, "another call");
    assert_int_equal(end(&one), ROTA_OK);
    assert_int_equal(end(&two), ROTA_OK);
    assert_int_equal(total(), 12);
    rota_instance_destroy(two.instance);
}

enum {
    MANY = 3 * ROTA_FEW_OUTPUTS
};

static void print_ports(FILE *keys, char letter) {
    for (int i = 0; i < MANY; i++)
        fprintf(keys, "%s{'name': '%c%d', 'type': 'u8[%d]'}", i ? "," : "", letter, i, i % 4);
}

/* Copies each input to the output of its number. They have 0 to 3 bytes. */
static rota_program *load_many_copies(void) {
    char *text;
    size_t size;
    FILE *keys = open_memstream(&text, &size);
    fputs("'entries': [{'inputs': [", keys);
    print_ports(keys, 'x');
    fputs("], 'outputs': [", keys);
    print_ports(keys, 'y');
    fputs("], 'steps': [", keys);
    for (int i = 0; i < MANY; i++)
        fprintf(keys, "%s{'op': 'copy', 'from': 'x%d', 'to': 'y%d'}", i ? "," : "", i, i);
    fputs("]}]", keys);
    fclose(keys);
    rota_program *loaded = load_keys(text);
    free(text);
    return loaded;
}

TEST(overlaps_are_found_among_many_ports) {
    rota_program *copies = load_many_copies();
    const rota_entry *entry = rota_program_entry(copies, 0);
    rota_instance *copier;
    assert_ok(rota_instance_create(copies, NULL, &copier, &error));
    uint8_t memory[4 * MANY], before[sizeof memory];
    rota_tensor in[MANY], out[MANY];
    for (int round = 0; round < 200; round++) {
        for (size_t i = 0; i < sizeof memory; i++)
            before[i] = memory[i] = (uint8_t)random_below(256);
        for (size_t i = 0; i < MANY; i++) {
            rota_type type = rota_entry_input(entry, i)->type;
            size_t at = i % 4 ? 4 * ((7 * i + (size_t)round) % MANY) : random_below(sizeof memory);
            in[i] = (rota_tensor){type, memory + random_below(sizeof memory - 3)};
            out[i] = (rota_tensor){type, memory + at};
        }
        assert_ok(rota_call(copier, entry, in, MANY, out, MANY, NULL, &error));
        for (size_t i = 0; i < MANY; i++)
            assert_memory_equal(out[i].data, before + ((uint8_t *)in[i].data - memory), i % 4);

        size_t moved = 4 * random_below(MANY / 4) + 1, hit = 4 * random_below(MANY / 4) + 3;
        char words[64];
        snprintf(words, sizeof words, "\"y%zu\" and \"y%zu\" overlap", rota_min(moved, hit),
                 rota_max(moved, hit));
        out[moved].data = (char *)out[hit].data + random_below(3);
        assert_fails(rota_call(copier, entry, in, MANY, out, MANY, NULL, &error), ROTA_INVALID,
                     words);
    }
    rota_instance_destroy(copier);
    rota_program_release(copies);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_program_describes_itself, set_up, tear_down),
        cmocka_unit_test_setup_teardown(buffers_may_be_unaligned_or_overlap, set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            aligned_buffers_are_used_in_place_and_instances_share_weights, set_up, tear_down),
        cmocka_unit_test(overlaps_are_found_among_many_ports),
        cmocka_unit_test_setup_teardown(wrong_tensors_are_named, set_up, tear_down),
        cmocka_unit_test_setup_teardown(state_is_kept_read_set_and_reset, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_failed_call_leaves_the_state, set_up, tear_down),
        cmocka_unit_test_setup_teardown(loops_and_calls_run, set_up, tear_down),
        cmocka_unit_test_setup_teardown(conditionals_choose_as_xla_does, set_up, tear_down),
        cmocka_unit_test_setup_teardown(matmul_and_transpose_steps_run, set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            a_lone_kernel_called_again_on_the_same_memory_is_checked_as_ever, set_up, tear_down),
        cmocka_unit_test_setup_teardown(denormals_are_flushed_inside_a_call_only, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_deadline_ends_an_endless_loop, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancel_lands_between_steps, set_up, tear_down),
        cmocka_unit_test_setup_teardown(instances_run_at_once_and_a_busy_one_says_so, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
