#include "random.h"
#include "support.h"

#include "program/rows.h"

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

/* Takes over the program. */
static rota_rows *make_rows(rota_program *program, rota_pool *pool) {
    rota_rows *rows;
    assert_ok(rota_rows_create(program, pool, &rows, &error));
    rota_program_release(program);
    return rows;
}

static rota_status enter(rota_rows *rows, size_t row, int32_t value) {
    return rota_rows_enter(rows, row, (const void *[]){&value}, NULL, &error);
}

static rota_status step(rota_rows *rows, size_t count) {
    return rota_rows_step(rows, count, NULL, &error);
}

static int32_t output(const rota_rows *rows, size_t row, size_t index) {
    return *(const int32_t *)rota_rows_output(rows, row, index);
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
    rota_instance *instance;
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
    assert_int_equal(rota_rows_capacity(rows), 8);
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
        assert_int_equal(output(rows, 0, SIZE), count == 1 ? 1 : count <= 4 ? 4 : 8);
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
    rota_rows_destroy(rows);
    rota_pool_destroy(pool);
}

TEST(padding_is_copied_only_when_it_must_be) {
    rota_rows *rows = make_rows(load(COUNTDOWN), NULL);
    for (size_t row = 0; row < 6; row++)
        assert_ok(enter(rows, row, 50));
    assert_ok(step(rows, 6));
    assert_int_equal(output(rows, 0, COPIED), 8);
    assert_ok(step(rows, 6));
    assert_int_equal(output(rows, 0, COPIED), 0);
    rota_rows_move(rows, 5, 2);
    assert_ok(step(rows, 5));
    assert_int_equal(output(rows, 0, COPIED), 2); /* the one that moved, and the row that it left */
    assert_ok(enter(rows, 0, 9));
    assert_ok(step(rows, 5));
    assert_int_equal(output(rows, 0, COPIED), 4);
    rota_rows_destroy(rows);
}

TEST(large_padding_that_can_do_no_harm_is_left_alone) {
    rota_rows *rows = make_rows(
        load_keys("'batch': [2], 'entries': [{'inputs': [{'name': 'x', 'type': 'i32[20000]'}],"
                  "'outputs': [{'name': 'y', 'type': 'i32[20000]'}],"
                  "'steps': [{'op': 'copy', 'from': 'x', 'to': 'y'}]}]"),
        NULL);
    static const int32_t x[20000] = {7};
    assert_ok(rota_rows_enter(rows, 0, (const void *[]){x}, NULL, &error));
    assert_ok(step(rows, 1));
    assert_int_equal(output(rows, 0, 0), 7);
    assert_int_equal(output(rows, 1, 0), 0);
    rota_rows_destroy(rows);
}

TEST(a_request_that_cannot_begin_fails_alone) {
    rota_rows *rows = make_rows(load(COUNTDOWN), NULL);
    assert_ok(enter(rows, 0, 3));
    assert_ok(enter(rows, 1, 5));
    assert_ok(step(rows, 2));
    assert_fails(enter(rows, 2, 0), ROTA_FAILED, "nothing to count");
    assert_fails(rota_rows_enter(rows, 3, NULL, NULL, &error), ROTA_INVALID, "\"start\"");
    assert_ok(step(rows, 2));
    assert_int_equal(output(rows, 0, TOTAL), 3 + 2);
    assert_int_equal(output(rows, 1, TOTAL), 5 + 4);
    rota_rows_destroy(rows);
}

TEST(rows_are_usable_after_a_failed_step) {
    rota_rows *rows = make_rows(load(COUNTDOWN), NULL);
    assert_ok(enter(rows, 0, 667));
    assert_ok(enter(rows, 1, 5));
    assert_ok(step(rows, 2));
    assert_fails(step(rows, 2), ROTA_FAILED, "cursed");
    assert_fails(rota_rows_step_alone(rows, 1, NULL, &error), ROTA_INVALID, "together");
    assert_fails(step(rows, 9), ROTA_INVALID, "capacity of 8");
    assert_ok(enter(rows, 0, 4));
    assert_ok(enter(rows, 1, 5));
    assert_ok(step(rows, 2));
    assert_int_equal(output(rows, 1, TOTAL), 5);
    assert_fails(rota_rows_step(rows, 2, ROTA_CALL_OPTIONS(.deadline = 1), &error), ROTA_EXPIRED,
                 "deadline");
    rota_rows_destroy(rows);
}

TEST(a_functions_bad_row_is_found_by_stepping_alone) {
    rota_rows *rows = make_rows(load(HALVE), NULL);
    assert_ok(enter(rows, 0, 10));
    assert_ok(enter(rows, 1, 12));
    assert_ok(enter(rows, 2, 7));
    assert_fails(step(rows, 3), ROTA_FAILED, "cannot be halved");
    assert_false(rota_rows_is_done(rows, 0));
    assert_ok(rota_rows_step_alone(rows, 1, NULL, &error));
    assert_fails(rota_rows_step_alone(rows, 2, NULL, &error), ROTA_FAILED, "cannot be halved");
    assert_ok(rota_rows_step_alone(rows, 0, NULL, &error));
    assert_int_equal(output(rows, 0, 0), 5);
    assert_int_equal(output(rows, 1, 0), 6);
    assert_true(rota_rows_is_done(rows, 1) && !rota_rows_is_done(rows, 2));

    /* A bad request does not linger in the padding. */
    assert_ok(enter(rows, 0, 7));
    assert_fails(step(rows, 1), ROTA_FAILED, "cannot be halved");
    assert_ok(enter(rows, 0, 8));
    assert_ok(step(rows, 1));
    assert_int_equal(output(rows, 0, 0), 4);
    assert_true(rota_rows_is_done(rows, 0));
    rota_rows_destroy(rows);
}

TEST(a_stateful_program_has_one_row) {
    rota_program *program = load_keys(
        "'state': [{'name': 'last', 'type': 'i32[]'}], 'entries': [{'name': 'delay',"
        "'inputs': [{'name': 'x', 'type': 'i32[]'}], 'outputs': [{'name': 'y', 'type': 'i32[]'}],"
        "'steps': [{'op': 'copy', 'from': 'last', 'to': 'y'},"
        "{'op': 'copy', 'from': 'x', 'to': 'last'}]}]");
    assert_int_equal(rota_program_kind(program), ROTA_KIND_STATEFUL);
    assert_int_equal(rota_program_batch_size(program, 0), 1);
    assert_port(rota_program_output(program, 0), "y", "i32[]");
    rota_rows *rows = make_rows(program, NULL);
    assert_int_equal(rota_rows_capacity(rows), 1);
    for (int32_t x = 1; x <= 3; x++) {
        assert_ok(enter(rows, 0, x));
        assert_ok(step(rows, 1));
        assert_true(rota_rows_is_done(rows, 0));
        assert_int_equal(output(rows, 0, 0), x - 1);
    }
    int32_t last = 0;
    assert_ok(rota_instance_get_state(rota_rows_instance(rows), &ROTA_SCALAR(ROTA_I32, &last), 1,
                                      &error));
    assert_int_equal(last, 3);
    rota_rows_destroy(rows);
}

TEST(a_program_with_no_main_has_no_rows) {
    rota_program *program = load(FIXTURE);
    rota_rows *rows;
    assert_int_equal(rota_program_input_count(program), 0);
    assert_fails(rota_rows_create(program, NULL, &rows, &error), ROTA_INVALID, "\"main\"");
    assert_null(rows);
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
        cmocka_unit_test(a_stateful_program_has_one_row),
        cmocka_unit_test(a_program_with_no_main_has_no_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
