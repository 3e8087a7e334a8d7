/* The checking mode, on C kernels. tests/python/test_check_finite.py has exported programs. */
#include "support.h"

#include "program/survey.h"

#include <math.h>

static rota_status push(rota_instance *instance, const rota_program *program, float miss,
                        const rota_call_options *options, float *pushed) {
    return rota_call(instance, rota_program_main(program), &ROTA_SCALAR(ROTA_F32, &miss), 1,
                     &ROTA_SCALAR(ROTA_F32, pushed), 1, options, &error);
}

TEST(a_checked_call_names_the_kernel_or_the_input) {
    rota_program *program;
    rota_instance *instance;
    assert_ok(rota_program_load(GAINS, &program, &error));
    assert_ok(rota_instance_create(program, NULL, &instance, &error));
    const rota_call_options *checked = ROTA_CALL_OPTIONS(.check_finite = true);
    float pushed = NAN;
    assert_ok(push(instance, program, 4, checked, &pushed));
    assert_true(pushed == 6);
    assert_fails(push(instance, program, 3e38F, checked, &pushed), ROTA_FAILED,
                 "kernel \"accelerate\" made an infinity");
    assert_fails(push(instance, program, NAN, checked, &pushed), ROTA_FAILED,
                 "input \"miss\" has a NaN");
    assert_fails(push(instance, program, INFINITY, checked, &pushed), ROTA_FAILED,
                 "input \"miss\" has an infinity");
    assert_int_equal(rota_call(instance, rota_program_main(program),
                               &ROTA_SCALAR(ROTA_F32, &(float){3e38F}), 1,
                               &ROTA_SCALAR(ROTA_F32, &pushed), 1, checked, NULL),
                     ROTA_FAILED);

    rota_call_options older = *checked;
    older.size = offsetof(rota_call_options, check_finite);
    assert_ok(push(instance, program, 3e38F, &older, &pushed));
    assert_true(isinf(pushed));
    rota_instance_destroy(instance);
    rota_program_release(program);
}

TEST(a_resident_refuses_to_check) {
    rota_resident *resident;
    rota_resident_options options = {.size = sizeof options, .backend = "thread"};
    assert_ok(rota_resident_create(GAINS, &options, &resident, &error));
    float value = 1;
    assert_fails(rota_resident_call(resident, NULL, &ROTA_SCALAR(ROTA_F32, &value), 1,
                                    &ROTA_SCALAR(ROTA_F32, &value), 1,
                                    ROTA_CALL_OPTIONS(.check_finite = true), &error),
                 ROTA_INVALID, "use rota_call");
    rota_resident_destroy(resident);
}

TEST(a_survey_reads_and_replaces_only_what_the_view_has) {
    double numbers[] = {1, NAN, 2, -INFINITY, NAN, 3, NAN, 0x1p1023};
    rota_view view = {{ROTA_F64, 2, (const int64_t[]){2, 2}}, (const int64_t[]){4, 3}};
    rota_survey found = rota_survey_view(view, numbers, ROTA_NAN);
    assert_int_equal(found.kinds, ROTA_NOT_FINITE);
    assert_true(found.first[0] == 1 && found.first[1] == 2);
    assert_true(numbers[4] == 1 && isinf(numbers[3]) && isnan(numbers[1]) && isnan(numbers[6]));
    assert_int_equal(rota_survey_view(view, numbers, 0).kinds, ROTA_INFINITY);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checked_call_names_the_kernel_or_the_input),
        cmocka_unit_test(a_resident_refuses_to_check),
        cmocka_unit_test(a_survey_reads_and_replaces_only_what_the_view_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
