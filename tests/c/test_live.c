/* The "live" key of a product, and the sizes and rows that a call gives it. */
#include "program/cost.h"
#include "program/instance.h"
#include "support.h"

#include <stdalign.h>

enum {
    ROWS = 4,
    RUNG = 16,
    WIDTH = 8
};

#define PORTS                                                                                      \
    "'sizes': {'n': 16}, 'inputs': [{'name': 'x', 'type': 'f32[n,8]'}], "                          \
    "'outputs': [{'name': 'y', 'type': 'f32[n,8]'}]"
#define FLAT(buffer) "{'buffer': '" buffer "', 'type': 'f32[64,8]'}"
#define REQUESTS "{'axis': -2, 'size': 'rows', 'step': 16}"
#define LENGTHS "{'axis': -2, 'size': 'n', 'of': 16}"

/* Every element of the product is 8, if `x` is all ones. */
static rota_status try_live(const char *live, const char *more, rota_program **program) {
    char keys[2048];
    snprintf(keys, sizeof keys,
             "'entries': [{'batch': [1, 4], 'rows': 1, " PORTS ", 'steps': [{'op': 'copy', 'from': "
             "'x', 'to': 'y'}]}, {'rows': 4, " PORTS ", %s 'steps': [{'op': 'matmul', 'a': " FLAT(
                 "x") ", 'b': {'buffer': 'x', 'type': "
                      "'f32[8,8]', 'strides': [0, 1]}, "
                      "'out': " FLAT("y") ", 'live': [%s]}]}]",
             more, live);
    return try_load_keys(keys, program);
}

/* Checks how many positions of each row are computed. The rest must be zeros. */
static void assert_computes(const char *live, const char *more, size_t live_rows,
                            const size_t due[ROWS]) {
    static const int32_t sizes[ROWS] = {3, 16, 9, 5};
    rota_program *program;
    rota_instance *instance;
    assert_ok(try_live(live, more, &program));
    assert_ok(rota_instance_create(program, NULL, &instance, &error));
    alignas(64) float x[ROWS * RUNG * WIDTH];
    alignas(64) float y[ROWS * RUNG * WIDTH];
    for (size_t i = 0; i < sizeof x / sizeof *x; i++)
        x[i] = y[i] = 1;
    assert_ok(rota_call_variant(instance, program->variants.items[1], (void *[]){x, y}, sizes,
                                live_rows, &(rota_call_extras){0}, &error));
    for (size_t i = 0; i < sizeof y / sizeof *y; i++)
        assert_int_equal(y[i], i / WIDTH % RUNG < due[i / WIDTH / RUNG] ? WIDTH : 0);
    rota_instance_destroy(instance);
    rota_program_release(program);
}

TEST(each_request_has_its_own_length) {
    assert_computes(LENGTHS "," REQUESTS, "", 4, (size_t[]){3, 16, 9, 5});
    assert_computes(REQUESTS ", {'axis': -2, 'size': '2 * n - 1', 'of': 16}", "", 4,
                    (size_t[]){5, 16, 16, 9});
}

TEST(with_no_place_for_the_requests_all_have_the_longest) {
    assert_computes(LENGTHS, "", 4, (size_t[]){16, 16, 16, 16});
    assert_computes("{'axis': -2, 'size': 'mod(n, 8)', 'of': 16}", "", 4, (size_t[]){5, 5, 5, 5});
}

TEST(a_length_that_has_no_value_skips_nothing) {
    assert_computes(REQUESTS ", {'axis': -2, 'size': 'floordiv(20, n - 5)', 'of': 16}", "", 4,
                    (size_t[]){16, 1, 5, 16});
}

TEST(spare_rows_are_skipped_unless_a_loop_could_see_them) {
    assert_computes(REQUESTS, "", 3, (size_t[]){16, 16, 16, 0});
    assert_computes(REQUESTS "," LENGTHS, "", 2, (size_t[]){3, 16, 0, 0});
    assert_computes(REQUESTS, "'work_varies': true,", 1, (size_t[]){16, 16, 16, 16});
    assert_computes(REQUESTS "," LENGTHS, "'work_varies': true,", 1, (size_t[]){3, 16, 9, 5});
}

TEST(a_wrong_key_is_refused) {
    static const char *const wrong[][2] = {
        {"{'axis': 0, 'size': 'n'}", "count back from -1"},
        {"{'axis': -3, 'size': 'n'}", "count back from -1"},
        {"{'axis': 'k', 'size': 'n'}", "or be \"terms\""},
        {"{'axis': -2, 'size': 'n', 'step': 0}", "must divide the axis, which has 64"},
        {"{'axis': -2, 'size': 'n', 'step': 65}", "must divide"},
        {"{'axis': -2, 'size': 'n', 'step': 4, 'of': 3}", "must divide"},
        {"{'axis': -2, 'size': 'n', 'step': 4294967296, 'of': 4294967296}", "must divide"},
        {"{'axis': -2, 'size': 'rows'}", "a place in \"out\" for each row"},
        {"{'axis': 'terms', 'size': 'rows', 'step': 2}", "a place in \"out\" for each row"},
        {"{'axis': -2, 'size': 'm'}", "\"live\" 0"},
    };
    rota_program *program;
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        assert_fails(try_live(wrong[i][0], "", &program), ROTA_BAD_PROGRAM, wrong[i][1]);
    assert_fails(try_live("1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17", "", &program), ROTA_LIMIT,
                 "16 axes");
}

/* The rows of the first call, for nine requests that each multiply by a 256 x 256 matrix. */
static size_t rows_for_nine(const char *live) {
    char keys[1024];
    snprintf(keys, sizeof keys,
             "'state': [{'name': 'w', 'type': 'f32[256,256]'}], 'entries': [{'batch': [1, 4, 16], "
             "'inputs': [{'name': 'x', 'type': 'f32[256]'}], 'outputs': [{'name': 'y', 'type': "
             "'f32[256]'}], 'steps': [{'op': 'matmul', 'a': 'x', 'b': 'w', 'out': 'y', 'live': "
             "[%s]}]}]",
             live);
    rota_program *program = load_keys(keys);
    rota_split splits[10];
    rota_split_requests(program->main->variants, NULL, 9, SIZE_MAX, splits);
    size_t rows = splits[0].variant->rows;
    rota_program_release(program);
    return rows;
}

TEST(rows_that_are_skipped_are_not_paid_for) {
    assert_int_equal(rows_for_nine(""), 4);
    assert_int_equal(rows_for_nine("{'axis': -2, 'size': 'rows'}"), 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_request_has_its_own_length),
        cmocka_unit_test(with_no_place_for_the_requests_all_have_the_longest),
        cmocka_unit_test(a_length_that_has_no_value_skips_nothing),
        cmocka_unit_test(spare_rows_are_skipped_unless_a_loop_could_see_them),
        cmocka_unit_test(a_wrong_key_is_refused),
        cmocka_unit_test(rows_that_are_skipped_are_not_paid_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
