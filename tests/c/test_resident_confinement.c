/* A worker's sandbox and its limits. */
#include "residents.h"

#include "base/directory.h"
#include "base/numa.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define MEGABYTE ((uint64_t)1 << 20)

TEST(the_sandbox_holds_in_a_kernel_and_in_a_constructor) {
    setenv("TEST_SECRET", "1", 1);
    assert_int_equal(dup2(STDERR_FILENO, LEAKED_DESCRIPTOR), LEAKED_DESCRIPTOR);
    START(PLAIN);
    close(LEAKED_DESCRIPTOR);
    for (int64_t attempt = 0; attempt < FORBIDDEN_ATTEMPTS; attempt++) {
        int expected = attempt == FIND_SECRET            ? ENOENT
                       : attempt == USE_HOSTS_DESCRIPTOR ? EBADF
                                                         : EPERM;
        assert_int_equal(order(TRY, attempt), expected);
        assert_int_equal(order(TRIED, attempt), attempt == OPEN_AS_LOADER ? EBADF : expected);
    }
    assert_int_equal(order(TRY, START_THREAD), 0);
    assert_int_equal(order(TRIED, START_THREAD), 0);
    assert_true(status().sandbox & ROTA_SANDBOX_SECCOMP);
}

TEST(what_a_worker_prints_comes_as_news) {
    START(PLAIN);
    order(PRINT, 12);
    await(news_count(ROTA_NEWS_OUTPUT) > 0);
    assert_string_equal(last_news(ROTA_NEWS_OUTPUT), "told to say 12");
}

TEST(scheduling_limits_are_set_and_read_back) {
    rota_cpus allowed = rota_cpus_allowed();
    rota_limits limits = {.nice = 19, .is_idle = true};
    limits.cpus.words[0] = allowed.words[0] & -allowed.words[0];
    limits.cpus.words[63] = 1; /* no such CPU */
    for (int is_thread = 0; is_thread < 2; is_thread++) {
        START(PLAIN, .backend = is_thread ? "thread" : "process", .limits = limits);
        assert_int_equal(order(ECHO, 1), 1);
        rota_resident_status now = status();
        assert_true(now.limits.nice == 19 && now.limits.is_idle);
        assert_true(now.limits.cpus.words[0] == limits.cpus.words[0] && !now.limits.cpus.words[63]);
        assert_int_equal(sched_getscheduler(now.pid), is_thread ? SCHED_OTHER : SCHED_IDLE);
        assert_true(is_thread ? now.sandbox == 0 : now.cpu_ns > 0 && now.resident_bytes > 100000);
        end_resident(NULL);
    }
}

TEST(a_limit_that_does_not_hold_is_not_reported) {
    rota_limits limits = {.cpu_share = 0.5};
    limits.cpus.words[63] = 1;
    START(PLAIN, .limits = limits, .cgroup = "/");
    rota_resident_status now = status();
    assert_true(now.limits.cpu_share == 0 && !now.has_cgroup && !now.limits.cpus.words[63]);
    end_resident(NULL);
    START(PLAIN, .backend = "thread", .limits.memory_bytes = MEGABYTE);
    assert_int_equal(status().limits.memory_bytes, 0);
}

/* A sanitizer's shadow memory is past any limit. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST(without_a_cgroup_memory_is_held_by_an_rlimit) {
    START(TALLY, .limits.memory_bytes = 64 * MEGABYTE, .cgroup = "/");
    struct rlimit limit;
    assert_int_equal(prlimit(status().pid, RLIMIT_DATA, NULL, &limit), 0);
    assert_int_equal(limit.rlim_max, 64 * MEGABYTE);
    assert_int_equal(status().limits.memory_bytes, 64 * MEGABYTE);
    assert_int_equal(order(DEVOUR, 16 * MEGABYTE), 1);
    assert_fails(try_order(DEVOUR, 64 * MEGABYTE), ROTA_NO_MEMORY,
                 "past the memory limit of 67108864");
    assert_int_equal(order(DEVOUR, 48 * MEGABYTE), 2);
    assert_fails(try_order(SEGFAULT, 0), ROTA_CRASHED, "SIGSEGV");
    assert_fails(upgrade(BUILD(10000000), ROTA_UPGRADE_OPTIONS(.resets = true)), ROTA_NO_MEMORY,
                 "past the memory limit");
    assert_int_equal(order(ECHO, 0), 3);
}
#endif

static char parent[] = "/tmp/rota-cgroup-XXXXXX";

static const char *path_in(pid_t pid, const char *name) {
    static char path[128];
    snprintf(path, sizeof path, pid ? "%1$s/rota-%3$d/%2$s" : "%s/%s", parent, name, pid);
    return path;
}

static void put(const char *path, const char *text) {
    FILE *file = fopen(path, "we");
    fputs(text, file);
    fclose(file);
}

/* Removes the file, as the kernel would with its directory. */
static void assert_holds(const char *path, const char *expected) {
    char text[64] = "";
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    assert_non_null(fgets(text, sizeof text, file));
    fclose(file);
    assert_string_equal(text, expected);
    unlink(path);
}

TEST(a_delegated_cgroup_holds_memory_and_the_cpu_share) {
    assert_non_null(mkdtemp(parent));
    put(path_in(0, "cgroup.subtree_control"), "cpuset cpu memory\n");
    assert_int_equal(mkdir(path_in(INT32_MAX, ""), 0755), 0);
    START(PLAIN, .limits = {.memory_bytes = 64 * MEGABYTE, .cpu_share = 0.25}, .cgroup = parent);
    assert_int_equal(access(path_in(INT32_MAX, ""), F_OK), -1);
    rota_resident_status now = status();
    assert_true(now.has_cgroup && now.limits.cpu_share == 0.25);
    assert_int_equal(now.limits.memory_bytes, 64 * MEGABYTE);

    put(path_in(now.pid, "memory.events"), "low 0\nhigh 0\nmax 9\noom 1\noom_kill 1\n");
    rota_task *task = hold(ROTA_NO_DEADLINE);
    assert_int_equal(kill(now.pid, SIGKILL), 0);
    assert_fails(finish(task), ROTA_NO_MEMORY, "past the memory limit of 67108864 bytes");
    assert_int_equal(order(ECHO, 1), 1);

    pid_t pid = status().pid;
    char number[16];
    snprintf(number, sizeof number, "%d\n", pid);
    assert_holds(path_in(pid, "cgroup.procs"), number);
    assert_holds(path_in(pid, "memory.max"), "67108864\n");
    assert_holds(path_in(pid, "memory.swap.max"), "0\n");
    assert_holds(path_in(pid, "cpu.max"), "25000 100000\n");
    end_resident(NULL);
    assert_int_equal(access(path_in(pid, ""), F_OK), -1);

    put(path_in(0, "cgroup.subtree_control"), "cpuset\n");
    START(PLAIN, .limits.cpu_share = 0.25, .cgroup = parent);
    assert_true(!status().has_cgroup && status().limits.cpu_share == 0);
    assert_true(rota_remove_directory(parent));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        resident_test(the_sandbox_holds_in_a_kernel_and_in_a_constructor),
        resident_test(what_a_worker_prints_comes_as_news),
        resident_test(scheduling_limits_are_set_and_read_back),
        resident_test(a_limit_that_does_not_hold_is_not_reported),
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
        resident_test(without_a_cgroup_memory_is_held_by_an_rlimit),
#endif
        resident_test(a_delegated_cgroup_holds_memory_and_the_cpu_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
