#include "batch/roster.h"
#include "program/rows.h"

#include "random.h"
#include "support.h"

/* The outputs of the countdown program. */
enum {
    TOTAL,
    SIZE,
    COPIED
};

static rota_program *load(const char *path) {
    rota_program *program;
    assert_ok(rota_program_load(path, &program, &error));
    return program;
}

static rota_instance *instance;
static const rota_entry *entry;
static const rota_call_extras no_extras;

/* Takes over the program. */
static rota_rows *make_rows(rota_program *program, rota_pool *pool) {
    assert_ok(rota_instance_create(program, pool, &instance, &error));
    entry = rota_program_main(program);
    rota_program_release(program);
    return instance->entries[entry->index].rows;
}

static rota_status enter(rota_rows *rows, size_t row, int32_t value) {
    return rota_rows_enter(rows, row, &(rota_arguments){entry, (const void *[]){&value}}, NULL,
                           &no_extras, &error);
}

static rota_status step(rota_rows *rows, size_t count) {
    return rota_rows_step(rows, count, NULL, &no_extras, &error);
}

static int32_t output(const rota_rows *rows, size_t row, size_t index) {
    int32_t all[3];
    assert_ok(rota_rows_copy_outputs(
        rows, row, &(rota_arguments){entry, NULL, (void *[]){all, all + 1, all + 2}}, &error));
    return all[index];
}

/* Requests of one i32 in and one out, in one step of a roster. A failed one gives -1. */
static void step_function(rota_roster *roster, size_t count, const int32_t *inputs,
                          const int32_t *expected) {
    int32_t outputs[4];
    void *ports[4][2];
    rota_member_order orders[4];
    rota_member members[4];
    for (size_t i = 0; i < count; i++) {
        ports[i][0] = (void *)&inputs[i];
        ports[i][1] = &outputs[i];
        orders[i] = (rota_member_order){
            {rota_roster_instance(roster)->program->main, (const void **)ports[i], ports[i] + 1}};
        members[i] = (rota_member){&orders[i], i + 1};
    }
    rota_roster_step(roster, members, count, NULL);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(members[i].verdict == ROTA_DONE ? outputs[i] : -1, expected[i]);
}

static rota_roster *make_roster(rota_program *program) {
    rota_roster *roster;
    rota_instance *stepped;
    assert_ok(rota_instance_create(program, NULL, &stepped, &error));
    assert_ok(rota_roster_create(stepped, 4, &roster, &error));
    rota_program_release(program);
    return roster;
}

static void assert_port(const rota_port *port, const char *name, const char *type) {
    assert_string_equal(port->name, name);
    assert_string_equal(rota_type_text(port->type).text, type);
}

TEST(an_iterative_program_describes_one_request) {
    rota_program *program = load(COUNTDOWN);
    assert_int_equal(rota_program_kind(program), ROTA_KIND_ITERATIVE);
    assert_int_equal(rota_program_max_steps(program), 100);
    assert_false(rota_program_is_invariant(program));
    assert_int_equal(rota_program_batch_size_count(program), 3);
    assert_int_equal(rota_program_batch_size(program, 2), 8);
    assert_int_equal(rota_program_batch_size(program, 3), 0);
    assert_int_equal(rota_program_input_count(program), 1);
    assert_port(rota_program_input(program, 0), "start", "i32[]");
    assert_int_equal(rota_program_output_count(program), 3);
    assert_port(rota_program_output(program, TOTAL), "total", "i32[]");
    assert_null(rota_program_output(program, 3));
    assert_port(rota_program_state(program, 1), "sums", "i32[8,3]");
    assert_port(rota_entry_output(rota_program_find_entry(program, "step@4"), 3), "done",
                "bool[4]");
    rota_program_release(program);
}

TEST(a_batched_function_takes_one_request_at_main) {
    rota_program *program = load(HALVE);
    assert_int_equal(rota_program_kind(program), ROTA_KIND_FUNCTION);
    assert_int_equal(rota_program_max_steps(program), 1);
    assert_true(rota_program_is_invariant(program));
    assert_port(rota_program_input(program, 0), "x", "i32[]");
    assert_ok(rota_instance_create(program, NULL, &instance, &error));
    int32_t x = 14;
    int32_t half = 0;
    assert_ok(rota_call(instance, rota_program_find_entry(program, "main"),
                        &ROTA_SCALAR(ROTA_I32, &x), 1, &ROTA_SCALAR(ROTA_I32, &half), 1, NULL,
                        &error));
    assert_int_equal(half, 7);
    rota_instance_destroy(instance);
    rota_program_release(program);
}

/* The kernel fails if padding is ever empty, finished or half copied. */
TEST(requests_come_and_go_at_random) {
    rota_pool *pool = make_pool(2);
    rota_rows *rows = make_rows(load(COUNTDOWN), pool);
    assert_int_equal(entry->most_rows, 8);
    int32_t starts[8];
    int32_t taken[8];
    size_t count = 0;
    size_t finished = 0;
    while (finished < 5000) {
        while (count == 0 || (count < 8 && random_below(2))) {
            starts[count] = 1 + (int32_t)random_below(9);
            taken[count] = 0;
            assert_ok(enter(rows, count, starts[count]));
            count++;
        }
        assert_ok(step(rows, count));
        assert_int_equal(output(rows, 0, SIZE), ((int32_t[]){1, 4, 4, 4, 4, 8, 8, 8})[count - 1]);
        for (size_t row = 0; row < count;) {
            int32_t steps = ++taken[row];
            assert_int_equal(output(rows, row, TOTAL), steps * (2 * starts[row] - steps + 1) / 2);
            assert_int_equal(rota_rows_is_done(rows, row), steps == starts[row]);
            bool is_cancelled = random_below(20) == 0;
            if (!rota_rows_is_done(rows, row) && !is_cancelled) {
                row++;
                continue;
            }
            rota_rows_move(rows, --count, row);
            starts[row] = starts[count];
            taken[row] = taken[count];
            finished++;
        }
    }
    rota_instance_destroy(instance);
    rota_pool_destroy(pool);
}

TEST(padding_is_copied_only_when_it_must_be) {
    rota_rows *rows = make_rows(load(COUNTDOWN), NULL);
    for (size_t row = 0; row < 7; row++)
        assert_ok(enter(rows, row, 50));
    assert_ok(step(rows, 7));
    assert_int_equal(output(rows, 0, COPIED), 8);
    assert_ok(step(rows, 7));
    assert_int_equal(output(rows, 0, COPIED), 0);
    rota_rows_move(rows, 6, 2);
    assert_ok(step(rows, 6));
    assert_int_equal(output(rows, 0, COPIED), 2); /* the one that moved, and the row that it left */
    assert_ok(enter(rows, 0, 9));
    assert_ok(step(rows, 6));
    assert_int_equal(output(rows, 0, COPIED), 3);
    rota_instance_destroy(instance);
}

TEST(large_padding_that_can_do_no_harm_is_left_alone) {
    rota_rows *rows = make_rows(
        load_keys("'batch': [2], 'max_steps': 1, 'member': [{'name': 'm', 'type': 'i32[20000]'}],"
                  "'entries': [{'name': 'begin', 'inputs': [{'name': 'x', 'type': 'i32[20000]'}],"
                  "'steps': [{'op': 'copy', 'from': 'x', 'to': 'm'}]},"
                  "{'name': 'step', 'outputs': [{'name': 'done', 'type': 'bool[]'}], 'steps':"
                  "[{'op': 'copy', 'from': {'buffer': 'm', 'type': 'bool[2]'}, 'to': 'done'}]}]"),
        NULL);
    static const int32_t x[20000] = {1};
    assert_ok(rota_rows_enter(rows, 0, &(rota_arguments){entry, (const void *[]){x}}, NULL,
                              &no_extras, &error));
    assert_ok(step(rows, 1));
    const int32_t *members = (const int32_t *)instance->session.state;
    assert_int_equal(members[0], 1);
    assert_int_equal(members[20000], 0);
    rota_instance_destroy(instance);
}

TEST(a_request_that_cannot_begin_fails_alone) {
    rota_rows *rows = make_rows(load(COUNTDOWN), NULL);
    assert_ok(enter(rows, 0, 3));
    assert_ok(enter(rows, 1, 5));
    assert_ok(step(rows, 2));
    assert_fails(enter(rows, 2, 0), ROTA_FAILED, "nothing to count");
    assert_ok(step(rows, 2));
    assert_int_equal(output(rows, 0, TOTAL), 3 + 2);
    assert_int_equal(output(rows, 1, TOTAL), 5 + 4);
    rota_instance_destroy(instance);
}

TEST(rows_are_usable_after_a_failed_step) {
    rota_rows *rows = make_rows(load(COUNTDOWN), NULL);
    assert_ok(enter(rows, 0, 667));
    assert_ok(enter(rows, 1, 5));
    assert_ok(step(rows, 2));
    assert_fails(step(rows, 2), ROTA_FAILED, "cursed");
    assert_ok(enter(rows, 0, 4));
    assert_ok(enter(rows, 1, 5));
    assert_ok(step(rows, 2));
    assert_int_equal(output(rows, 1, TOTAL), 5);
    assert_fails(rota_rows_step(rows, 2, NULL, &(rota_call_extras){.deadline = 1}, &error),
                 ROTA_EXPIRED, "deadline");
    rota_instance_destroy(instance);
}

TEST(a_functions_bad_row_is_found_by_stepping_alone) {
    rota_roster *roster = make_roster(load(HALVE));
    step_function(roster, 3, (int32_t[]){10, 12, 7}, (int32_t[]){5, 6, -1});
    /* A bad request does not linger in the padding. */
    step_function(roster, 4, (int32_t[]){7, 7, 7, 7}, (int32_t[]){-1, -1, -1, -1});
    step_function(roster, 3, (int32_t[]){8, 4, 2}, (int32_t[]){4, 2, 1});
    rota_roster_destroy(roster);
}

TEST(writers_of_one_state_take_turns) {
    rota_program *program = load_keys(
        "'state': [{'name': 'last', 'type': 'i32[]'}], 'entries': [{'name': 'delay',"
        "'inputs': [{'name': 'x', 'type': 'i32[]'}], 'outputs': [{'name': 'y', 'type': 'i32[]'}],"
        "'steps': [{'op': 'copy', 'from': 'last', 'to': 'y'},"
        "{'op': 'copy', 'from': 'x', 'to': 'last'}]}]");
    assert_int_equal(rota_program_kind(program), ROTA_KIND_STATEFUL);
    assert_int_equal(rota_program_batch_size(program, 0), 1);
    assert_port(rota_program_output(program, 0), "y", "i32[]");
    rota_roster *roster = make_roster(program);
    step_function(roster, 3, (int32_t[]){1, 2, 3}, (int32_t[]){0, 1, 2});
    int32_t last = 0;
    assert_ok(rota_instance_get_state(rota_roster_instance(roster), &ROTA_SCALAR(ROTA_I32, &last),
                                      1, &error));
    assert_int_equal(last, 3);
    rota_roster_destroy(roster);
}

TEST(a_program_may_have_no_main) {
    rota_program *program = load(FIXTURE);
    assert_null(rota_program_main(program));
    assert_int_equal(rota_program_input_count(program), 0);
    assert_int_equal(rota_program_batch_size(program, 0), 1);
    rota_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_iterative_program_describes_one_request),
        cmocka_unit_test(a_batched_function_takes_one_request_at_main),
        cmocka_unit_test(requests_come_and_go_at_random),
        cmocka_unit_test(padding_is_copied_only_when_it_must_be),
        cmocka_unit_test(large_padding_that_can_do_no_harm_is_left_alone),
        cmocka_unit_test(a_request_that_cannot_begin_fails_alone),
        cmocka_unit_test(rows_are_usable_after_a_failed_step),
        cmocka_unit_test(a_functions_bad_row_is_found_by_stepping_alone),
        cmocka_unit_test(writers_of_one_state_take_turns),
        cmocka_unit_test(a_program_may_have_no_main),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
