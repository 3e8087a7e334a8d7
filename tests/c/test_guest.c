/* Kernels in wasmtime: what they can reach, how they fail, and how they are stopped. Each call here
 * also checks our declarations of wasmtime's C API against the library itself. */
#include "guests.h"

#include "base/float_mode.h"

#include <glob.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define MILLISECOND UINT64_C(1000000)

/* On the instance's own tensors. */
static rota_status call_with(rota_instance *instance, const rota_call_options *options) {
    const rota_entry *entry = rota_program_main(instance->program);
    return rota_call(instance, entry, rota_instance_inputs(instance, entry), entry->inputs.count,
                     rota_instance_outputs(instance, entry), entry->outputs.count, options, &error);
}

static void *input(rota_instance *instance, size_t index) {
    return rota_instance_inputs(instance, rota_program_main(instance->program))[index].data;
}

static void *output(rota_instance *instance, size_t index) {
    return rota_instance_outputs(instance, rota_program_main(instance->program))[index].data;
}

/* A kernel "k" with one output. */
#define SIMPLE                                                                                     \
    "'entries': [{'outputs': [{'name': 'y', 'type': 'i32[4]'}], "                                  \
    "'steps': [{'op': 'kernel', 'kernel': 'k', 'outputs': ['y']}]}]"

/* A call adds 1 to the state twice, once by a kernel and once by a copy, and then does as its input
 * says. If it lives it gives a sum of all that a failure must not have changed. */
/* clang-format off */
#define WHEN(number, body) "(if (i32.eq (i32.load ARG0) (i32.const " #number ")) (then " body "))"
#define SPOIL                                                                                      \
    "(global.set $own (i32.const 9)) (table.fill (global.get $table) (ref.null func) (i32.const 1))" \
    "(memory.fill (i32.const 0) (i32.const 0x55) (i32.mul (memory.size) (i32.const 65536)))"
static const char unruly_module[] = DYLINK LINKED
    "(global $own (mut i32) (i32.const 1000))"
    "(data (global.get $data) '\\20\\4e\\00\\00\\00\\00\\00\\00it says no\\00')" /* 20000, and 0 */
    "(elem (global.get $table) func $zero)"
    "(func $zero (result i32) i32.const 0)"
    "(func $deep (call $deep))"
    "(func $wide (global.set $sp (i32.sub (global.get $sp) (i32.const 100000)))"
    "  (i32.store (global.get $sp) (i32.const 1)) (call $wide))"
    KERNEL("k",
        "(i32.store ARG3 (i32.add (i32.load ARG3) (i32.const 1)))"
        WHEN(1, SPOIL "unreachable")
        WHEN(2, SPOIL "(drop (i32.load (i32.mul (memory.size) (i32.const 65536))))")
        WHEN(3, "(i32.store offset=0xfffffff0 (i32.const -1) (i32.const 0))")
        WHEN(4, "(memory.fill (i32.const 1) (i32.const 0) (i32.const -1))")
        WHEN(5, "(drop (i32.div_s (i32.const 1) (i32.load offset=4 (global.get $data))))")
        WHEN(6, "(call $deep)")
        WHEN(7, "(call $wide)")
        WHEN(8, "(drop (call_indirect (result i32) (i32.const 0)))")
        WHEN(9, "(drop (i32.trunc_f32_s (f32.const 1e30)))")
        WHEN(10, "(return (i32.add (global.get $data) (i32.const 8)))")
        WHEN(11, "(return (i32.const -4))")
        WHEN(12, "(i32.store (i32.sub (i32.mul (memory.size) (i32.const 65536)) (i32.const 4))"
                 "  (i32.const 0x21646e65))"
                 "(return (i32.sub (i32.mul (memory.size) (i32.const 65536)) (i32.const 4)))")
        WHEN(13, SPOIL FOR_EVER)
        "(i32.store ARG4 (i32.load ARG1) (i32.load ARG2) i32.add (global.get $own) i32.add"
        "  (i32.load (global.get $data)) i32.add (i32.load offset=4 (global.get $data)) i32.add"
        "  (call_indirect (result i32) (global.get $table)) i32.add)");
/* clang-format on */

enum {
    BEHAVE = 0,
    SPIN = 13,
    WHOLE = 7 + 100 + 1000 + 20000
};

static rota_instance *unruly(bool in_place) {
    char keys[1024];
    snprintf(keys, sizeof keys,
             "'constants': [{'name': 'c', 'type': 'i32[]', 'value': {'offset': 0, 'size': 4}}], "
             "'params': [{'name': 'p', 'type': 'i32[]', 'value': {'offset': 64, 'size': 4}}], "
             "'state': [{'name': 'count', 'type': 'i32[]'}, {'name': 'last', 'type': 'i32[]'}], "
             "'in_place': %s, 'entries': [{'inputs': [{'name': 'x', 'type': 'i32[]'}], "
             "'outputs': [{'name': 'y', 'type': 'i32[]'}], "
             "'steps': [{'op': 'copy', 'from': 'x', 'to': 'last'}, {'op': 'kernel', 'kernel': 'k', "
             "'inputs': ['x', 'c', 'p'], 'outputs': ['count', 'y']}]}]",
             in_place ? "true" : "false");
    return instance_of(unruly_module, (wasm_program){keys});
}

static rota_status order(rota_instance *instance, int32_t what, const rota_call_options *options) {
    *(int32_t *)input(instance, 0) = what;
    return call_with(instance, options);
}

static int32_t piece(const rota_instance *instance, size_t index) {
    return *(int32_t *)(instance->session.state + instance->program->state.items[index].offset);
}

/* The state is as `calls` good calls have left it, and one more is right. */
static void assert_unharmed(rota_instance *instance, int32_t calls) {
    assert_int_equal(piece(instance, 0), calls);
    assert_int_equal(piece(instance, 1), BEHAVE);
    assert_ok(order(instance, BEHAVE, NULL));
    assert_int_equal(*(int32_t *)output(instance, 0), WHOLE);
    assert_int_equal(piece(instance, 0), calls + 1);
}

static void assert_each_failure_costs_one_call(void) {
    static const char *const causes[] = {
        "kernel \"k\": wasm trap: unreachable code was reached",
        "kernel \"k\": wasm trap: memory access out of bounds",
        "kernel \"k\": wasm trap: memory access out of bounds",
        "kernel \"k\": wasm trap: memory access out of bounds",
        "kernel \"k\": wasm trap: integer division by zero",
        "kernel \"k\": wasm trap: stack overflow: its calls are nested too deeply",
        "kernel \"k\": wasm trap: stack overflow: its variables take more than 2 MiB",
        "kernel \"k\": wasm trap: call through a bad function pointer",
        "kernel \"k\": wasm trap: integer overflow",
        "kernel \"k\": it says no",
        "kernel \"k\": it failed, with a message outside its memory",
        "kernel \"k\": end!",
    };
    rota_float_mode mode = rota_float_mode_get();
    for (int in_place = 0; in_place < 2; in_place++) {
        rota_instance *instance = unruly(in_place);
        for (int32_t i = 0; i < (int32_t)ROTA_COUNT(causes); i++) {
            assert_fails(order(instance, i + 1, NULL), ROTA_FAILED, "");
            assert_string_equal(error.message, causes[i]);
            assert_unharmed(instance, i);
        }
        rota_instance_destroy(instance);
    }
    assert_int_equal(rota_float_mode_get() >> 6, mode >> 6); /* less the flags of exceptions */
}

static volatile sig_atomic_t faults_of_the_host;

static void count_fault(int number) {
    (void)number;
    faults_of_the_host++;
}

static bool has_our_handler(void) {
    struct sigaction action;
    sigaction(SIGSEGV, NULL, &action);
    return action.sa_handler == count_fault;
}

/* These two come first, since the choice is made once in a process. */
TEST(a_failure_costs_one_call_where_signals_find_the_traps) {
    assert_null(rota_wasmtime.engine);
    pid_t child = fork_at_rest();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGSEGV, count_fault);
        rota_guests_take_signals();
        assert_each_failure_costs_one_call();
        assert_false(has_our_handler());
        assert_int_equal(faults_of_the_host, 0);
        raise(SIGSEGV);
        _exit(faults_of_the_host != 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST(a_failure_costs_one_call_with_the_hosts_signals_left_alone) {
    assert_null(rota_wasmtime.engine);
    signal(SIGSEGV, count_fault);
    assert_each_failure_costs_one_call();
    assert_true(has_our_handler());
    assert_int_equal(faults_of_the_host, 0);
}

TEST(traps_leave_nothing_behind) {
    rota_instance *instance = unruly(false);
    size_t before = 0;
    for (int i = 0; i < 400; i++) {
        before = i == 100 ? mallinfo2().uordblks : before;
        assert_fails(order(instance, 5, NULL), ROTA_FAILED, "division");
    }
    assert_in_range(mallinfo2().uordblks, 0, before + 2048);
    rota_instance_destroy(instance);
}

TEST(instances_share_no_memory_and_new_parameters_need_no_compiler) {
    rota_instance *first = unruly(false);
    rota_program *changed;
    int32_t value = 300;
    assert_ok(rota_program_with_params(
        first->program, &(rota_named_tensor){"p", {{ROTA_I32}, &value}}, 1, &changed, &error));
    rota_instance *second;
    assert_ok(rota_instance_create(changed, NULL, &second, &error));
    rota_program_release(changed);
    assert_ptr_equal(changed->code.module, first->program->code.module);
    assert_ok(order(second, BEHAVE, NULL));
    assert_fails(order(first, 1, NULL), ROTA_FAILED, "unreachable");
    assert_unharmed(first, 0);
    rota_instance_destroy(first);
    assert_ok(order(second, BEHAVE, NULL));
    assert_int_equal(*(int32_t *)output(second, 0), WHOLE + 200);
    rota_instance_destroy(second);
}

/* The plan asks twice, so a later question comes from inside the loop. */
static bool is_fifth_question(void *count) {
    return ++*(int *)count % 5 == 0;
}

static void *cancel_once_busy(void *both) {
    void **parts = both;
    await(((rota_instance *)parts[0])->is_busy);
    rota_cancel_request(parts[1]);
    return NULL;
}

TEST(a_loop_is_stopped_in_every_way) {
    rota_instance *instance = unruly(true);
    assert_fails(order(instance, SPIN, ROTA_CALL_OPTIONS(.deadline = rota_after(5 * MILLISECOND))),
                 ROTA_EXPIRED, "the call's deadline passed");
    assert_unharmed(instance, 0);

    instance->stop_test = &(rota_stop_test){is_fifth_question, &(int){0}};
    assert_fails(order(instance, SPIN, NULL), ROTA_CANCELLED, "the call was cancelled");
    instance->stop_test = NULL;
    assert_unharmed(instance, 1);

    rota_cancel cancel = {0};
    pthread_t thread;
    void *both[] = {instance, &cancel};
    assert_int_equal(pthread_create(&thread, NULL, cancel_once_busy, (void *)both), 0);
    assert_fails(order(instance, SPIN, ROTA_CALL_OPTIONS(.cancel = &cancel)), ROTA_CANCELLED, "");
    pthread_join(thread, NULL);
    assert_unharmed(instance, 2);
    rota_instance_destroy(instance);
}

static void assert_stops(const char *module, wasm_program how) {
    rota_instance *instance = instance_of(module, how);
    instance->stop_test = &(rota_stop_test){is_fifth_question, &(int){0}};
    for (int i = 0; i < 2; i++)
        assert_fails(call_with(instance, NULL), ROTA_CANCELLED, "the call was cancelled");
    rota_instance_destroy(instance);
}

#define SORT(comparator)                                                                           \
    "'entries': [{'inputs': [{'name': 'x', 'type': 'i32[2,4]'}], "                                 \
    "'outputs': [{'name': 'y', 'type': 'i32[2,4]'}], 'steps': [{'op': 'copy', 'from': 'x', "       \
    "'to': 'y'}, {'op': 'sort', 'name': 's', 'operands': ['y'], 'axis': 1, " comparator "}]}]"

TEST(no_code_escapes_being_stopped) {
    assert_stops(DYLINK "(func $s " FOR_EVER ") (start $s)" KERNEL("k", ""),
                 (wasm_program){SIMPLE});
    assert_stops(DYLINK "(func (export '__wasm_call_ctors') " FOR_EVER ")" KERNEL("k", ""),
                 (wasm_program){SIMPLE});
    assert_stops(DYLINK KERNEL("k", ""),
                 (wasm_program){"'entries': [{'steps': [{'op': 'kernel', 'kernel': 'k', "
                                "'grid': [65536, 65536, 65536]}]}]"});
    assert_stops(DYLINK KERNEL("k", FOR_EVER),
                 (wasm_program){SORT("'comparator': 'k', 'returns': true"), "{'k': {}}"});
    assert_stops(DYLINK
                 "(import 'env' 'rota_poll_stop' (func $poll (param f64 f64) (result f64)))" KERNEL(
                     "k", "(loop $on (br_if $on (f64.ne (f64.const 0) "
                          "(call $poll (f64.const nan) (f64.const 1)))))"),
                 (wasm_program){"'entries': [{'steps': [{'op': 'kernel', 'kernel': 'k', "
                                "'polls': true}]}]",
                                "{'k': {}}"});
}

/* Whether the ticker is in a wait for a futex that has no time limit, which is its fourth argument.
 * -1 if there is no such thread. */
static int is_ticker_asleep(void) {
    glob_t found;
    int answer = -1;
    assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char text[256] = "";
        FILE *file = fopen(found.gl_pathv[i], "r");
        bool is_ticker = file && fgets(text, sizeof text, file) && !strcmp(text, "rota-ticker\n");
        snprintf(text, sizeof text, "%.*ssyscall", (int)strlen(found.gl_pathv[i]) - 4,
                 found.gl_pathv[i]);
        char limit[32];
        if (is_ticker && (file = freopen(text, "r", file)))
            answer = fscanf(file, "%*s %*s %*s %*s %31s", limit) == 1 && !strcmp(limit, "0x0");
        if (file)
            fclose(file);
    }
    globfree(&found);
    return answer;
}

TEST(the_ticker_sleeps_between_calls_and_ends_with_the_last_program) {
    rota_instance *instance = unruly(false);
    for (int i = 0; i < 2; i++) {
        await(is_ticker_asleep() == 1);
        instance->stop_test = &(rota_stop_test){is_fifth_question, &(int){0}};
        assert_fails(order(instance, SPIN, NULL), ROTA_CANCELLED, "");
    }
    rota_instance_destroy(instance);
    rota_deadline patience = rota_after(10000 * MILLISECOND); /* a failed test leaves a program */
    await(is_ticker_asleep() == -1 || rota_now() > patience);
    assert_int_equal(is_ticker_asleep(), -1);
}

TEST(a_forked_child_can_trap_and_be_stopped) {
    rota_instance *instance = unruly(false);
    assert_ok(order(instance, BEHAVE, ROTA_CALL_OPTIONS(.cancel = &(rota_cancel){0})));
    await(is_ticker_asleep() == 1);
    pid_t child = fork_at_rest();
    if (child == 0) {
        bool is_right = order(instance, 2, NULL) == ROTA_FAILED;
#ifndef __SANITIZE_THREAD__ /* which forbids a thread in the child of a process that has several   \
                             */
        instance->stop_test = &(rota_stop_test){is_fifth_question, &(int){0}};
        is_right &= order(instance, SPIN, NULL) == ROTA_CANCELLED;
#endif
        rota_instance_destroy(instance);
        _exit(!is_right);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_unharmed(instance, 1);
    rota_instance_destroy(instance);
}

static void *trap_and_spin(void *program) {
    rota_instance *instance;
    if (rota_instance_create(program, NULL, &instance, NULL) != ROTA_OK)
        return NULL;
    instance->stop_test = &(rota_stop_test){is_fifth_question, &(int){0}};
    const rota_entry *entry = rota_program_main(program);
    bool is_right = true;
    for (int i = 0; i < 8; i++) {
        *(int *)instance->stop_test->context = 0;
        *(int32_t *)input(instance, 0) = i % 2 ? SPIN : 6;
        rota_status status = rota_call(instance, entry, rota_instance_inputs(instance, entry), 1,
                                       rota_instance_outputs(instance, entry), 1, NULL, NULL);
        is_right &= status == ROTA_CANCELLED || (status == ROTA_FAILED && i % 2 == 0);
    }
    is_right &= piece(instance, 0) == 0;
    rota_instance_destroy(instance);
    return is_right ? program : NULL;
}

TEST(threads_fail_at_once_in_instances_of_one_program) {
    rota_instance *instance = unruly(false);
    pthread_t threads[4];
    for (size_t i = 0; i < ROTA_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, trap_and_spin, instance->program), 0);
    for (size_t i = 0; i < ROTA_COUNT(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    rota_instance_destroy(instance);
}

TEST(initializers_run_in_order_and_their_trap_is_named) {
#define NOTE(digit)                                                                                \
    "(i32.store (global.get $data) (i32.add (i32.const " #digit ") "                               \
    "(i32.mul (i32.load (global.get $data)) (i32.const 10))))"
    /* clang-format off */
    const char *module = DYLINK LINKED
        "(func (export '__wasm_call_ctors') " NOTE(3) ")"
        "(func (export '__wasm_apply_data_relocs') " NOTE(2) ")"
        "(func $s " NOTE(1) ") (start $s)"
        KERNEL("k", "(i32.store ARG0 (i32.load (global.get $data)))");
    /* clang-format on */
    rota_instance *instance = instance_of(module, (wasm_program){SIMPLE});
    for (int i = 0; i < 2; i++) {
        assert_ok(call_with(instance, NULL));
        assert_int_equal(*(int32_t *)output(instance, 0), 123);
    }
    rota_instance_destroy(instance);
    instance = instance_of(DYLINK "(func $s unreachable) (start $s)" KERNEL("k", ""),
                           (wasm_program){SIMPLE});
    assert_fails(call_with(instance, NULL), ROTA_FAILED, "starting the module: wasm trap: unreach");
    rota_instance_destroy(instance);
}

/* Callers take it that such an entry cannot fail, and they may give it no way to be stopped. */
TEST(an_entry_without_kernels_runs_none_of_the_module) {
    rota_instance *instance = instance_of(
        DYLINK "(func $s unreachable) (start $s)" KERNEL("k", ""),
        (wasm_program){"'state': [{'name': 'n', 'type': 'i32[]'}], 'entries': ["
                       "{'name': 'main', 'inputs': [{'name': 'x', 'type': 'i32[]'}], "
                       "'steps': [{'op': 'copy', 'from': 'x', 'to': 'n'}]}, "
                       "{'name': 'other', "
                       "'steps': [{'op': 'kernel', 'kernel': 'k', 'outputs': ['n']}]}]"});
    assert_true(instance->program->state.items->is_in_guest);
    assert_ok(order(instance, 5, ROTA_CALL_OPTIONS(.deadline = rota_after(60000 * MILLISECOND))));
    assert_int_equal(piece(instance, 0), 5);
    rota_instance_destroy(instance);
}

/* Nothing would notice, so every later call would be wrong. */
TEST(a_kernel_that_overruns_the_state_spoils_no_constant) {
    const char *module = DYLINK LINKED KERNEL("read", "(i32.store ARG1 (i32.load ARG0))")
        KERNEL("overrun", "(memory.fill ARG1 (i32.const 1) (i32.load ARG0))");
    rota_instance *instance = instance_of(
        module,
        (wasm_program){
            "'constants': [{'name': 'c', 'type': 'i32[]', 'value': {'offset': 0, 'size': 4}}], "
            "'state': [{'name': 'n', 'type': 'i32[]'}], 'entries': [{"
            "'inputs': [{'name': 'x', 'type': 'i32[]'}], "
            "'outputs': [{'name': 'y', 'type': 'i32[]'}], 'steps': ["
            "{'op': 'kernel', 'kernel': 'overrun', 'inputs': ['x'], 'outputs': ['n']}, "
            "{'op': 'kernel', 'kernel': 'read', 'inputs': ['c'], 'outputs': ['y']}]}]"});
    assert_ok(order(instance, 1024, NULL));
    assert_ok(order(instance, 4, NULL));
    assert_int_equal(*(int32_t *)output(instance, 0), 7);
    rota_instance_destroy(instance);
}

TEST(nothing_grows) {
    rota_instance *instance =
        instance_of(DYLINK LINKED KERNEL(
                        "k", "(i32.store ARG0 (memory.grow (i32.const 1)))"
                             "(i32.store offset=4 ARG0 (table.grow (ref.null func) (i32.const 1)))"
                             "(i32.store offset=8 ARG0 (memory.size))"),
                    (wasm_program){SIMPLE});
    assert_ok(call_with(instance, NULL));
    const int32_t pages = ROTA_MODULE_STACK_BYTES / 65536 + 1;
    assert_memory_equal(output(instance, 0), ((int32_t[]){-1, -1, pages}), 12);
    rota_instance_destroy(instance);
}

static rota_status try_room(const char *module, const char *keys, size_t limit) {
    rota_program *program;
    rota_instance *instance;
    assert_ok(try_load_text(module, (wasm_program){keys, .limit = limit}, &program));
    rota_status status = rota_instance_create(program, NULL, &instance, &error);
    rota_instance_destroy(instance);
    rota_program_release(program);
    return status;
}

#define WITH_SCRATCH(bytes)                                                                        \
    "'entries': [{'scratch': [{'name': 's', 'type': 'u8[" #bytes "]'}], "                          \
    "'steps': [{'op': 'kernel', 'kernel': 'k', 'outputs': ['s']}]}]"

TEST(memory_has_a_limit) {
    const char *plain = DYLINK KERNEL("k", "");
    assert_ok(try_room(plain, WITH_SCRATCH(1000000000), 0));
    assert_fails(try_room(plain, WITH_SCRATCH(1073741824), 0), ROTA_NO_MEMORY,
                 "need 1027 MiB of memory, which is past the limit of 1024 MiB");
    assert_ok(try_room(plain, WITH_SCRATCH(1073741824), (size_t)2 << 30));
    assert_fails(try_room(plain, WITH_SCRATCH(10000000), 8 << 20), ROTA_NO_MEMORY, "of 8 MiB");
    assert_fails(try_room(plain, WITH_SCRATCH(4294967296), SIZE_MAX), ROTA_NO_MEMORY, "3072 MiB");
    assert_fails(
        try_room("(@dylink.0 (mem-info (memory 4294967295 0)))" KERNEL("k", ""), SIMPLE, 0),
        ROTA_NO_MEMORY, "past the limit");
    assert_fails(
        try_room(DYLINK "(import 'env' 'memory' (memory 65536))" KERNEL("k", ""), SIMPLE, 0),
        ROTA_NO_MEMORY, "past the limit");
}

TEST(a_guest_sees_no_address_of_the_hosts) {
    rota_instance *instance = unruly(false);
    assert_ok(order(instance, BEHAVE, NULL));
    const uint64_t *words = (const uint64_t *)rota_guest_memory(instance->guest);
    for (size_t i = 0; i < (ROTA_MODULE_STACK_BYTES + 65536) / sizeof *words; i++)
        if (i * sizeof *words - ROTA_MODULE_STACK_BYTES >= 64) /* past the module's own text */
            assert_int_equal(words[i] >> 32, 0);
    rota_instance_destroy(instance);
}

TEST(a_frame_has_the_64_bit_layout) {
    /* Each workgroup stores its place, the grid, the count and the second argument's size. */
    const char *module = DYLINK LINKED KERNEL(
        "k", "(local $at i32) (local $to i32)"
             "(local.set $at (i32.load offset=8 (local.get $f)))"
             "(i32.load (local.get $at))"
             "(i32.mul (i32.const 2) (i32.load offset=8 (local.get $at))) i32.add"
             "(i32.mul (i32.const 6) (i32.load offset=16 (local.get $at))) i32.add"
             "(i32.mul (i32.const 64)) (i32.add ARG1) (local.set $to)"
             "(memory.copy (local.get $to) (local.get $at) (i32.const 24))"
             "(memory.copy (i32.add (local.get $to) (i32.const 24))"
             "  (i32.load (local.get $f)) (i32.const 24))"
             "(i64.store offset=48 (local.get $to) (i64.load offset=16 (local.get $f)))"
             "(i64.store offset=56 (local.get $to)"
             "  (i64.load offset=24 (i32.load offset=24 (local.get $f))))");
    rota_instance *instance = instance_of(
        module,
        (wasm_program){"'entries': [{'inputs': [{'name': 'x', 'type': 'u8[]'}], 'outputs': "
                       "[{'name': 'y', 'type': 'u64[24,8]'}], 'steps': [{'op': 'kernel', 'kernel': "
                       "'k', 'grid': [2, 3, 4], 'inputs': ['x'], 'outputs': ['y']}]}]"});
    assert_ok(call_with(instance, NULL));
    for (uint64_t i = 0; i < 24; i++)
        assert_memory_equal((uint64_t *)output(instance, 0) + 8 * i,
                            ((uint64_t[]){i % 2, i / 2 % 3, i / 6, 2, 3, 4, 2, 1536}), 64);
    assert_false(rota_program_is_parallel(instance->program));
    rota_instance_destroy(instance);
}

static const char *wasm_type_name(char letter) {
    return letter == 'i' ? "i32" : letter == 'l' ? "i64" : letter == 'f' ? "f32" : "f64";
}

/* Calls it with -6, 3 and 2, and gives the result as a double. */
static double call_import(const char *name) {
    const char *type = rota_find_import(name)->type;
    char parameters[32] = "";
    char arguments[96] = "";
    for (size_t i = 1; i < 4 && type[i]; i++) {
        sprintf(strchr(parameters, 0), " %s", wasm_type_name(type[i]));
        sprintf(strchr(arguments, 0), "(%s.const %d)", wasm_type_name(type[i]),
                (int[]){0, -6, 3, 2}[i]);
    }
    char module[1024];
    snprintf(module, sizeof module,
             DYLINK LINKED "(import 'env' '%s' (func $it (param%s) (result %s)))" KERNEL(
                 "k", "(f64.store ARG0 (call $it %s) %s)"),
             name, parameters, wasm_type_name(*type), arguments,
             *type == 'i'   ? "f64.convert_i32_s"
             : *type == 'l' ? "f64.convert_i64_s"
             : *type == 'f' ? "f64.promote_f32"
                            : "");
    rota_instance *instance = instance_of(module, (wasm_program){SIMPLE});
    assert_ok(call_with(instance, NULL));
    double result = *(double *)output(instance, 0);
    rota_instance_destroy(instance);
    return result;
}

TEST(imports_of_every_type_give_libms_answers) {
    static const struct {
        const char *name;
        double expected;
    } cases[] = {{"fabs", 6},   {"pow", -216}, {"fma", -16},   {"ldexp", -48},
                 {"lrint", -6}, {"ilogb", 2},  {"llround", -6}};
    for (size_t i = 0; i < ROTA_COUNT(cases); i++) {
        char narrow[16];
        snprintf(narrow, sizeof narrow, "%sf", cases[i].name);
        assert_true(call_import(cases[i].name) == cases[i].expected);
        assert_true(call_import(narrow) == cases[i].expected);
    }
    assert_true(call_import("sin") == sin(-6));
    assert_true(call_import("__powidf2") == -216);
}

TEST(guests_flush_denormals_whatever_the_mode_of_the_compilers_thread) {
    for (int is_flushing = 0; is_flushing < 2; is_flushing++) {
        rota_float_mode mode = is_flushing ? rota_float_mode_enter() : rota_float_mode_get();
        rota_instance *instance =
            instance_of(DYLINK LINKED KERNEL(
                            "k", "(f32.store ARG0 (f32.mul (f32.const 0x1p-126) (f32.const 0.5)))"
                                 "(f32.store offset=4 ARG0 (f32.mul (f32.const 0x1p-126) (f32.add "
                                 "(f32.const 0.5) (f32.load (global.get $data)))))"),
                        (wasm_program){SIMPLE});
        assert_int_equal(rota_float_mode_get() >> 6,
                         (is_flushing ? rota_float_mode_for_kernels(0) : mode) >> 6);
        rota_float_mode_set(mode);
        assert_ok(call_with(instance, NULL));
        /* The first product is folded by the compiler, and the second is made in the call. */
        assert_memory_equal(output(instance, 0), ((uint32_t[]){0x400000, 0}), 8);
        rota_instance_destroy(instance);
    }
}

TEST(comparators_of_both_kinds_sort_and_may_trap) {
    /* clang-format off */
#define KEY(at, elements) "(i32.div_s (i32.const 120) (i32.load (i32.load offset=" #at " " elements ")))"
#define IS_MORE(elements) "(i32.gt_s " KEY(0, elements) KEY(8, elements) ")"
    const char *module = DYLINK LINKED
        "(func (export 'r') (param i32) (result i32) " IS_MORE("(local.get 0)") ")"
        "(func (export 's') (param i32 i32 i32 i32 i32 i32)"
        "  (i32.store8 (local.get 0) " IS_MORE("(local.get 2)") "))";
    /* clang-format on */
    const char *keys[] = {SORT("'comparator': 'r', 'returns': true"), SORT("'comparator': 's'")};
    for (size_t i = 0; i < ROTA_COUNT(keys); i++) {
        rota_instance *instance =
            instance_of(module, (wasm_program){keys[i], "{'r': {}, 's': {}}"});
        memcpy(input(instance, 0), (int32_t[]){3, 1, 4, 2, 0, 6, 10, 5}, 32);
        assert_fails(call_with(instance, NULL), ROTA_FAILED,
                     "the comparator of sort \"s\": wasm trap: integer division by zero");
        ((int32_t *)input(instance, 0))[4] = 8;
        assert_ok(call_with(instance, NULL));
        assert_memory_equal(output(instance, 0), ((int32_t[]){1, 2, 3, 4, 5, 6, 8, 10}), 32);
        rota_instance_destroy(instance);
    }
}

TEST(the_mailbox_gets_what_a_kernel_adds_unless_it_traps) {
    rota_instance *instance = instance_of(
        DYLINK LINKED KERNEL(
            "k", "(i64.store offset=8 ARG1 (i64.add (i64.load offset=8 ARG1) (i64.const 5)))"
                 "(i32.store offset=132 ARG1 (i32.add (i32.load offset=132 ARG1) (i32.const "
                 "0x101)))" WHEN(1, "unreachable")),
        (wasm_program){"'entries': [{'inputs': [{'name': 'x', 'type': 'i32[]'}], 'steps': [{'op': "
                       "'kernel', 'kernel': 'k', 'inputs': ['x'], 'outputs': ['@mailbox']}]}]"});
    rota_mailbox mailbox = {{1, 2}};
    rota_instance_use_mailbox(instance, &mailbox);
    assert_ok(order(instance, 0, NULL));
    assert_fails(order(instance, 1, NULL), ROTA_FAILED, "unreachable");
    assert_memory_equal(&mailbox, (&(rota_mailbox){{1, 7}, {0, 0x100 + ROTA_ASK_STOP}}),
                        sizeof mailbox);
    rota_instance_destroy(instance);
}

TEST(a_loop_of_kernels_works_in_the_guests_memory_and_is_timed) {
    rota_instance *instance = instance_of(
        DYLINK LINKED KERNEL("k", "(i32.store ARG0 (i32.add (i32.load ARG0) (i32.const 1)))"),
        (wasm_program){"'entries': [{'outputs': [{'name': 'y', 'type': 'i32[4096]'}], 'steps': ["
                       "{'op': 'zeros', 'out': 'y'}, {'op': 'while', 'count': 9, 'body': "
                       "[{'op': 'kernel', 'kernel': 'k', 'outputs': ['y']}]}]}]"});
    const rota_entry *entry = rota_program_main(instance->program);
    rota_step_time times[3] = {0};
    instance->times = times;
    assert_ok(rota_call_unchecked(instance, entry, NULL, rota_instance_outputs(instance, entry),
                                  &(rota_call_extras){0}, &error));
    assert_int_equal(*(int32_t *)output(instance, 0), 9);
    assert_int_equal(times[2].runs, 9);
    const rota_kernel_arg *args = instance->frames[0].args;
    assert_ptr_equal(args[0].data, args[1].data);
    assert_ptr_equal(args[0].data,
                     rota_guest_memory(instance->guest) + instance->program->guest_layout.borrowed);
    rota_instance_destroy(instance);
}

/* "fill" sets every byte that it can reach to its input. Native steps then take an index, a branch
 * and a window's start from there, and "check" traps if the bytes are zeros. */
TEST(native_steps_trust_nothing_and_a_cache_is_put_back) {
    /* clang-format off */
    const char *module = DYLINK LINKED
        KERNEL("fill", "(memory.fill (i32.const 0) (i32.load ARG0) (i32.mul (memory.size) (i32.const 65536)))")
        KERNEL("check", "(if (i32.eqz (i32.load ARG0)) (then unreachable))");
    /* clang-format on */
    rota_instance *instance = instance_of(
        module,
        (wasm_program){
            "'constants': [{'name': 'c', 'type': 'i32[1,1,1]', 'value': {'offset': 0, 'size': 4}}],"
            "'state': [{'name': 'cache', 'type': 'i32[1,65536]'}], 'entries': [{"
            "'inputs': [{'name': 'x', 'type': 'i32[]'}, {'name': 'b', 'type': 'f32[1,2]'}],"
            "'outputs': [{'name': 'y', 'type': 'f32[1,1]'}],"
            "'scratch': [{'name': 'at', 'type': 'i32[1,1,1]'}, {'name': 'i', 'type': 'i32[1]'}],"
            "'steps': [{'op': 'kernel', 'kernel': 'fill', 'inputs': ['x'], 'outputs': ['at', 'i']},"
            "{'op': 'lookup', 'indices': 'i', 'b': 'b', 'out': 'y'},"
            "{'op': 'conditional', 'condition': 'i', 'branches': [[], []]},"
            "{'op': 'update', 'target': 'cache', 'starts': 'at', 'values': 'c'},"
            "{'op': 'kernel', 'kernel': 'check', 'inputs': ['at']}]}]"});
    const rota_buffer *cache = instance->program->state.items;
    assert_true(cache->is_sparse && !cache->is_in_guest);
    assert_fails(order(instance, 0, NULL), ROTA_FAILED, "kernel \"check\": wasm trap");
    static const int32_t bytes[] = {0x01, 0x7F, 0x80, 0xFF};
    for (size_t i = 0; i < ROTA_COUNT(bytes); i++)
        assert_ok(order(instance, bytes[i], NULL));
    for (size_t i = 0; i < cache->size; i++)
        assert_int_equal(instance->session.state[i], 0);
    rota_instance_destroy(instance);
}

TEST(prepare_runs_in_a_guest_of_its_own) {
#define PREPARED(kernel)                                                                           \
    "'params': [{'name': 'p', 'type': 'i32[]', 'value': {'offset': 64, 'size': 4}}], 'prepare': "  \
    "{'outputs': [{'name': 'q', 'type': 'i32[]'}], 'steps': [{'op': 'kernel', 'kernel': '" kernel  \
    "', 'inputs': ['p', 'p'], 'outputs': ['q']}]}, 'entries': [{'outputs': [{'name': 'y', "        \
    "'type': 'i32[]'}], 'steps': [{'op': 'kernel', 'kernel': 'add', 'inputs': ['q', 'p'], "        \
    "'outputs': ['y']}]}]"
    const char *module = DYLINK LINKED KERNEL("trap", "unreachable")
        KERNEL("add", "(i32.store ARG2 (i32.add (i32.load ARG0) (i32.load ARG1)))");
    rota_instance *instance = instance_of(module, (wasm_program){PREPARED("add")});
    assert_ok(call_with(instance, NULL));
    assert_int_equal(*(int32_t *)output(instance, 0), 300);
    rota_instance_destroy(instance);
    assert_fails(try_load_text(module, (wasm_program){PREPARED("trap")}, &(rota_program *){0}),
                 ROTA_FAILED, "\"prepare\": kernel \"trap\": wasm trap: unreachable");
}

static void assert_refused(const char *module, rota_load_purpose purpose, rota_status status,
                           const char *words) {
    assert_fails(
        try_load_text(module, (wasm_program){SIMPLE, .purpose = purpose}, &(rota_program *){0}),
        status, words);
}

TEST(what_a_module_may_not_have_is_refused_without_the_engine) {
    static const struct {
        const char *module;
        rota_status status;
        const char *words;
    } cases[] = {
        {DYLINK "(import 'wasi_snapshot_preview1' 'fd_write' (func))", ROTA_UNSUPPORTED,
         "imports \"wasi_snapshot_preview1.fd_write\""},
        {DYLINK "(import 'other' 'sin' (func (param f64) (result f64)))", ROTA_UNSUPPORTED,
         "other.sin"},
        {DYLINK "(import 'env' 'malloc' (func (param i32) (result i32)))", ROTA_UNSUPPORTED,
         "env.malloc"},
        {DYLINK "(import 'env' 'frexp' (func (param f64 i32) (result f64)))", ROTA_UNSUPPORTED,
         "env.frexp"},
        {DYLINK "(import 'env' 'sin' (func (param f32) (result f32)))", ROTA_BAD_PROGRAM,
         "\"env.sin\" with the wrong type"},
        {DYLINK "(import 'env' 'memory' (memory 1 1 shared))", ROTA_BAD_PROGRAM, "wrong type"},
        {DYLINK "(import 'env' 'memory' (memory i64 1))", ROTA_BAD_PROGRAM, "wrong type"},
        {DYLINK "(import 'env' '__memory_base' (global (mut i32)))", ROTA_BAD_PROGRAM,
         "wrong type"},
        {DYLINK "(memory 1)", ROTA_BAD_PROGRAM, "a memory or a table of its own"},
        {DYLINK "(table 1 funcref)", ROTA_BAD_PROGRAM, "a memory or a table of its own"},
        {"(@dylink.0 (mem-info (table 65537 0)))", ROTA_LIMIT, "limit of 65536 elements"},
        {"(@dylink.0 (mem-info (memory 1 13)))", ROTA_LIMIT, "alignment"},
        {KERNEL("k", ""), ROTA_BAD_PROGRAM, "dylink.0"},
        {DYLINK "(global (export 'k') i32 (i32.const 0))", ROTA_BAD_PROGRAM,
         "defines a function \"k\""},
        {DYLINK "(func (export 'k') (param i64) (result i32) i32.const 0)", ROTA_BAD_PROGRAM,
         "function \"k\" must take"},
        {DYLINK "(func (export '__wasm_call_ctors') (param i32))", ROTA_BAD_PROGRAM,
         "must take and return nothing"},
    };
    for (size_t i = 0; i < ROTA_COUNT(cases); i++)
        assert_refused(cases[i].module, ROTA_TO_INSPECT, cases[i].status, cases[i].words);

    size_t size = ROTA_MAX_MODULE_BYTES + 1;
    rota_pages large;
    assert_ok(rota_pages_map(size, &large, &error));
    assert_fails(rota_module_read((rota_bytes){large.data, size}, NULL, NULL, &error), ROTA_LIMIT,
                 "past the limit of 64 MiB");
    rota_pages_unmap(&large);
}

TEST(proposals_that_kernels_do_not_need_are_off) {
    static const char *const bodies[] = {
        "(drop (i32.atomic.load (i32.const 0)))",
        "(return_call 0 (local.get 0))",
        "(drop (i32x4.relaxed_trunc_f32x4_s (v128.const i64x2 0 0)))",
        "(drop (ref.i31 (i32.const 0)))",
        "(drop (ref.null extern))",
        "(try_table)",
        "(block (result i32 i32) i32.const 0 i32.const 0) drop drop",
        "(drop (i64.const 0) (i32.add))",
    };
    for (size_t i = 0; i < ROTA_COUNT(bodies); i++) {
        char module[1024];
        snprintf(module, sizeof module, DYLINK LINKED KERNEL("k", "%s"), bodies[i]);
        assert_refused(module, ROTA_TO_RUN, ROTA_BAD_PROGRAM, "wasmtime refuses the module: ");
    }
}

/* Each is read from memory of exactly its size, for the sanitizer. */
static rota_status try_read(const char *bytes, size_t size) {
    char *exact = memcpy(malloc(size + !size), bytes, size);
    rota_arena arena = {0};
    rota_status status =
        rota_module_read((rota_bytes){exact, size}, &arena, &(rota_module){0}, &error);
    rota_arena_free(&arena);
    free(exact);
    assert_true(status == ROTA_OK || status == ROTA_BAD_PROGRAM || status == ROTA_UNSUPPORTED ||
                status == ROTA_LIMIT);
    return status;
}

TEST(a_damaged_module_is_read_safely) {
    wasm_vector module = assemble(unruly_module);
    char *bytes = module.data;
    size_t accepted = 0;
    for (size_t at = 0; at < module.size; at++) {
        accepted += try_read(bytes, at) == ROTA_OK;
        for (unsigned bit = 0; bit < 8; bit++) {
            bytes[at] = (char)(bytes[at] ^ 1 << bit);
            try_read(bytes, module.size);
            bytes[at] = (char)(bytes[at] ^ 1 << bit);
        }
    }
    assert_in_range(accepted, 1, 12); /* those that end where a section does */
    free(bytes);
}

/* The host would keep several times the section's size for them. */
TEST(a_module_has_at_most_a_million_types_functions_or_exports) {
    static const char head[] = "\0asm\1\0\0\0\0\11\10dylink.0"
                               "?\304\204\75\301\204\75"; /* 1,000,004 bytes, and 1,000,001 items */
    size_t size = sizeof head - 1 + 1000001;
    char *bytes = memcpy(calloc(size, 1), head, sizeof head);
    for (const char *id = "\1\3\7"; *id; id++) {
        bytes[sizeof head - 8] = *id;
        assert_fails(try_read(bytes, size), ROTA_LIMIT, "past the limit of 1000000");
    }
    free(bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_costs_one_call_where_signals_find_the_traps),
        cmocka_unit_test(a_failure_costs_one_call_with_the_hosts_signals_left_alone),
        cmocka_unit_test(traps_leave_nothing_behind),
        cmocka_unit_test(instances_share_no_memory_and_new_parameters_need_no_compiler),
        cmocka_unit_test(a_loop_is_stopped_in_every_way),
        cmocka_unit_test(no_code_escapes_being_stopped),
        cmocka_unit_test(the_ticker_sleeps_between_calls_and_ends_with_the_last_program),
        cmocka_unit_test(a_forked_child_can_trap_and_be_stopped),
        cmocka_unit_test(threads_fail_at_once_in_instances_of_one_program),
        cmocka_unit_test(initializers_run_in_order_and_their_trap_is_named),
        cmocka_unit_test(an_entry_without_kernels_runs_none_of_the_module),
        cmocka_unit_test(a_kernel_that_overruns_the_state_spoils_no_constant),
        cmocka_unit_test(nothing_grows),
        cmocka_unit_test(memory_has_a_limit),
        cmocka_unit_test(a_guest_sees_no_address_of_the_hosts),
        cmocka_unit_test(a_frame_has_the_64_bit_layout),
        cmocka_unit_test(imports_of_every_type_give_libms_answers),
        cmocka_unit_test(guests_flush_denormals_whatever_the_mode_of_the_compilers_thread),
        cmocka_unit_test(comparators_of_both_kinds_sort_and_may_trap),
        cmocka_unit_test(the_mailbox_gets_what_a_kernel_adds_unless_it_traps),
        cmocka_unit_test(a_loop_of_kernels_works_in_the_guests_memory_and_is_timed),
        cmocka_unit_test(native_steps_trust_nothing_and_a_cache_is_put_back),
        cmocka_unit_test(prepare_runs_in_a_guest_of_its_own),
        cmocka_unit_test(what_a_module_may_not_have_is_refused_without_the_engine),
        cmocka_unit_test(proposals_that_kernels_do_not_need_are_off),
        cmocka_unit_test(a_damaged_module_is_read_safely),
        cmocka_unit_test(a_module_has_at_most_a_million_types_functions_or_exports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
