/* Filters, as the kernel reads them. Each is tried in a child, on calls that ignore arguments. */
#include "support.h"

#include "base/checked.h"
#include "worker/filter.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define HIGH ((uint64_t)1 << 32)

static const filter_rule rules[] = {
    {SECCOMP_RET_ERRNO | 1, SYS_getppid, {{0, UINT64_MAX, HIGH + 5}, {5, UINT64_MAX, HIGH + 6}}},
    {SECCOMP_RET_ERRNO | 2, SYS_getppid, {{1, 0xF0, 0x30}}},
    {SECCOMP_RET_ALLOW, SYS_getppid, {{2, HIGH, HIGH}}},
    {SECCOMP_RET_ERRNO | 3, SYS_getppid},
    {SECCOMP_RET_ALLOW, SYS_exit_group},
};

/* The call's errno, or 0, or minus the signal that it died of. */
static int outcome(long call, const uint64_t given[6]) {
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
        prctl(PR_SET_DUMPABLE, 0UL);
        if (install_filter(rules, ROTA_COUNT(rules), SECCOMP_RET_ERRNO | 4, NULL) != ROTA_OK)
            _exit(99);
        long result = syscall(call, given[0], given[1], given[2], given[3], given[4], given[5]);
        syscall(SYS_exit_group, result < 0 ? errno : 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

#define OUTCOME(call, ...) outcome(call, (const uint64_t[6]){__VA_ARGS__})

TEST(both_halves_of_both_conditions_must_hold) {
    assert_int_equal(OUTCOME(SYS_getppid, HIGH + 5, [5] = HIGH + 6), 1);
    assert_int_equal(OUTCOME(SYS_getppid, 5, [5] = HIGH + 6), 3);
    assert_int_equal(OUTCOME(SYS_getppid, HIGH, [5] = HIGH + 6), 3);
    assert_int_equal(OUTCOME(SYS_getppid, HIGH + 5, [5] = 6), 3);
    assert_int_equal(OUTCOME(SYS_getppid, HIGH + 5, [5] = HIGH), 3);
}

TEST(bits_outside_a_mask_do_not_count) {
    assert_int_equal(OUTCOME(SYS_getppid, [1] = HIGH + 0x13F), 2);
    assert_int_equal(OUTCOME(SYS_getppid, [1] = 0x70), 3);
    assert_int_equal(OUTCOME(SYS_getppid, [2] = UINT64_MAX), 0);
    assert_int_equal(OUTCOME(SYS_getppid, [2] = ~HIGH), 3);
}

TEST(the_first_rule_that_fits_decides) {
    assert_int_equal(OUTCOME(SYS_getppid, HIGH + 5, 0x30, HIGH, [5] = HIGH + 6), 1);
    assert_int_equal(OUTCOME(SYS_getppid, 0, 0x30, HIGH), 2);
    assert_int_equal(OUTCOME(SYS_getuid, 0, 0x30, HIGH), 4);
}

TEST(a_call_by_its_x32_number_is_fatal) {
    assert_int_equal(OUTCOME(0x40000000 | SYS_getppid, [2] = HIGH), -SIGSYS);
}

TEST(too_many_rules_are_refused) {
    static const filter_rule many[101];
    assert_int_equal(install_filter(many, ROTA_COUNT(many), SECCOMP_RET_ALLOW, NULL), ROTA_LIMIT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_halves_of_both_conditions_must_hold),
        cmocka_unit_test(bits_outside_a_mask_do_not_count),
        cmocka_unit_test(the_first_rule_that_fits_decides),
        cmocka_unit_test(a_call_by_its_x32_number_is_fatal),
        cmocka_unit_test(too_many_rules_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
