/* Plans whose independent branches run at once. */
#include "random.h"
#include "support.h"

#include "program/program.h"

enum {
    LENGTH = 12000, /* a sort of this many is worth a branch */
    PARTS = 6,
};

typedef struct text {
    char chars[32768];
    size_t length;
} text;

#define APPEND(to, ...)                                                                            \
    ((to)->length +=                                                                               \
     (size_t)snprintf((to)->chars + (to)->length, sizeof(to)->chars - (to)->length, __VA_ARGS__))

#define PART "{'buffer': 'y', 'type': 'i32[%d]', 'offset': %zu}"
#define COPY_IN "{'op': 'copy', 'from': 'x', 'to': 'y'}"

/* `first` counts halves of a part, so that steps may overlap by half. */
static void append_sort(text *steps, size_t first, bool descending) {
    APPEND(steps,
           "{'op': 'sort', 'axis': 0, 'order': 'numeric', 'descending': %s, 'operands': [" PART
           "]}",
           descending ? "true" : "false", LENGTH, first * LENGTH * 2);
}

static void append_sorts(text *steps, const size_t *firsts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        APPEND(steps, ", ");
        append_sort(steps, firsts[i], false);
    }
}

static rota_program *load(const text *steps) {
    static text keys;
    keys.length = 0;
    APPEND(&keys,
           "'entries': [{'inputs': [{'name': 'x', 'type': 'i32[%d]'}], "
           "'outputs': [{'name': 'y', 'type': 'i32[%d]'}], 'steps': [" COPY_IN "%s]}]",
           PARTS * LENGTH, PARTS * LENGTH, steps->chars);
    return load_keys(keys.chars);
}

/* The most that any fork runs at once. */
static size_t branches_of(const text *steps) {
    rota_program *program = load(steps);
    size_t branches = program->main->plain->branches;
    rota_program_release(program);
    return branches;
}

TEST(only_steps_that_share_no_memory_are_branches) {
    text apart = {0};
    append_sorts(&apart, (size_t[]){0, 2, 4, 0}, 4);
    assert_int_equal(branches_of(&apart), 3);

    text chained = {0};
    append_sorts(&chained, (size_t[]){0, 1, 2, 3}, 4);
    assert_int_equal(branches_of(&chained), 0);
}

TEST(no_step_moves_past_one_that_fails) {
    text steps = {0};
    append_sorts(&steps, (size_t[]){0}, 1);
    APPEND(&steps, ", {'op': 'while', 'count': 0, 'body': [{'op': 'fail', 'message': 'no'}]}");
    append_sorts(&steps, (size_t[]){2}, 1);
    assert_int_equal(branches_of(&steps), 0);
}

static int32_t given[PARTS * LENGTH];

static rota_status call(rota_program *program, rota_pool *pool, int32_t *result,
                        const rota_call_options *options) {
    rota_instance *instance;
    assert_ok(rota_instance_create(program, pool, &instance, &error));
    rota_type type = program->main->inputs.items->port.type;
    rota_status status = rota_call(instance, program->main, &(rota_tensor){type, given}, 1,
                                   &(rota_tensor){type, result}, 1, options, &error);
    rota_instance_destroy(instance);
    return status;
}

static void append_random_step(text *steps) {
    size_t first = random_below(2 * PARTS - 1);
    size_t kind = random_below(4);
    if (kind == 0) {
        APPEND(steps, ", {'op': 'copy', 'from': " PART ", 'to': " PART "}", LENGTH / 3,
               random_below(2 * PARTS - 1) * LENGTH * 2, LENGTH / 3, first * LENGTH * 2);
        return;
    }
    APPEND(steps, kind == 1 ? ", {'op': 'while', 'count': 2, 'body': [" : ", ");
    append_sort(steps, first, random_below(2));
    APPEND(steps, "%s", kind == 1 ? "]}" : "");
}

TEST(any_plan_gives_the_results_of_its_own_order) {
    static int32_t alone[PARTS * LENGTH];
    static int32_t shared[PARTS * LENGTH];
    for (size_t i = 0; i < (size_t)PARTS * LENGTH; i++)
        given[i] = (int32_t)random_below(60000);
    rota_pool *pools[] = {make_pool(2), make_pool(5)};
    size_t forked = 0;
    for (size_t round = 0; round < 12; round++) {
        text steps = {0};
        for (size_t i = 0; i < 14; i++)
            append_random_step(&steps);
        rota_program *program = load(&steps);
        forked += program->main->plain->branches > 1;
        assert_ok(call(program, NULL, alone, NULL));
        assert_ok(call(program, pools[round % 2], shared, NULL));
        assert_memory_equal(alone, shared, sizeof alone);
        rota_program_release(program);
    }
    assert_true(forked >= 10);
    rota_pool_destroy(pools[0]);
    rota_pool_destroy(pools[1]);
}

TEST(a_deadline_stops_every_branch) {
    static int32_t result[PARTS * LENGTH];
    text steps = {0};
    for (size_t i = 0; i < 3; i++) {
        APPEND(&steps, ", {'op': 'while', 'count': 1000000000, 'body': [");
        append_sort(&steps, 2 * i, false);
        APPEND(&steps, "]}");
    }
    rota_program *program = load(&steps);
    assert_int_equal(program->main->plain->branches, 3);
    rota_pool *pool = make_pool(2);
    rota_call_options options = {sizeof options, .deadline = rota_now() + 20000000};
    assert_fails(call(program, pool, result, &options), ROTA_EXPIRED, "deadline");
    rota_pool_destroy(pool);
    rota_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_steps_that_share_no_memory_are_branches),
        cmocka_unit_test(no_step_moves_past_one_that_fails),
        cmocka_unit_test(any_plan_gives_the_results_of_its_own_order),
        cmocka_unit_test(a_deadline_stops_every_branch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
