/* What is particular to a device, on the back end that ROTA_TEST_BACKEND names, or else OpenCL. */
#include "banks.h"

#include <signal.h>

static bool has_left(void) {
    rota_resident_status now = status();
    return now.nodes_online == 0 && now.nodes_halted == now.nodes;
}

TEST(status_tells_of_the_device_and_its_sandbox) {
    START(PLAIN, .idle_ns = HOUR);
    for (int64_t i = 0; i < 100; i++)
        assert_int_equal(order(ECHO, i), i);
    rota_resident_status now = status();
    assert_true(now.is_persistent && now.device_launches == 1 &&
                now.sandbox & ROTA_SANDBOX_SECCOMP);
    assert_non_null(strstr(now.backend_reason, "with a persistent kernel"));
    await(status().nodes_online == now.nodes);
    end_resident(NULL);
    START(PLAIN);
    assert_non_null(strstr(status().backend_reason, "from the cache"));
}

/* With so short a wait, tickets keep coming while the kernel leaves. */
TEST(an_idle_kernel_leaves_and_the_next_task_brings_it_back) {
    START(TALLY, .idle_ns = 1);
    for (int64_t i = 1; i <= 200; i++) {
        assert_int_equal(order(ECHO, 0), i);
        if (i % 20 == 0)
            await(has_left());
        for (uint64_t until = rota_after((uint64_t)i % 20 * 60000); rota_now() < until;)
            sched_yield();
    }
    rota_resident_status now = status();
    assert_true(now.device_launches >= 10 && now.launches == 1 && now.crashes == 0);
    assert_int_equal(read_tally(), 200);
}

TEST(no_more_nodes_are_launched_than_can_run_at_once) {
    START(PLAIN, .nodes = ROTA_MAX_NODES, .idle_ns = HOUR);
    assert_int_equal(order(ECHO, 1), 1);
    await(status().nodes_online == status().nodes);
    assert_ok(rota_resident_halt(resident, ROTA_NO_DEADLINE, &error));
    assert_true(has_left());
}

TEST(a_task_past_its_deadline_ends_the_worker) {
    START(TALLY, .snapshot_ns = HOUR, .grace_ns = MILLISECOND);
    assert_int_equal(order(ECHO, 0), 1);
    assert_int_equal(read_tally(), 1);
    assert_int_equal(order(ECHO, 0), 2);
    rota_task *hung = publish(NULL, HOLD, 1, rota_after(500 * MILLISECOND));
    rota_task *queued = publish(NULL, ECHO, 0, ROTA_NO_DEADLINE);
    assert_fails(finish(hung), ROTA_EXPIRED, "its worker was killed");
    assert_int_equal(finish_well(queued).value, 3);
    assert_true(status().restores == 1 && status().spawns == 2);
}

TEST(a_fault_on_the_device_touches_one_program) {
    rota_resident *neighbour = create(PLAIN, ROTA_RESIDENT_OPTIONS());
    START(PLAIN);
    assert_fails(try_order(SEGFAULT, 8), ROTA_CRASHED, "the worker");
    assert_int_equal(order(ECHO, 3), 3);
    assert_ok(call_on(neighbour, ECHO, 0, &(result){0}, NULL, &error));
    assert_int_equal(status_of(neighbour).spawns, 1);
    rota_resident_destroy(neighbour);
}

TEST(state_on_the_device_is_snapshotted_while_calls_come) {
    START(TALLY, .snapshot_ns = 5 * MILLISECOND);
    assert_int_equal(order(ECHO, 0), 1);
    /* The next launch may follow a snapshot from before that call, but the one after cannot. */
    uint64_t goal = status().launches + 2;
    int64_t calls = 1;
    await(order(ECHO, 0) == ++calls && status().launches >= goal);
    assert_int_equal(kill(status().pid, SIGKILL), 0);
    await(status().crashes == 1);
    assert_int_equal(order(ECHO, 0), calls + 1);
}

TEST(without_live_memory_a_failed_call_on_state_in_place_is_undone_too) {
    setenv("ROTA_LIVE", "0", 1);
    START(LARGE_TALLY);
    unsetenv("ROTA_LIVE");
    assert_int_equal(order(COUNT, 4), 1);
    assert_fails(try_order(FAIL, 0), ROTA_FAILED, "as ordered");
    assert_int_equal(order(ECHO, 0), 2);
    assert_true(!status().is_persistent && status().counters[COUNTED] == 4);
}

TEST(without_live_memory_each_task_is_a_launch) {
    setenv("ROTA_LIVE", "0", 1);
    START(TALLY);
    unsetenv("ROTA_LIVE");
    assert_int_equal(order(COUNT, 4), 1);
    assert_fails(try_order(FAIL, 0), ROTA_FAILED, "kernel \"tally\": as ordered");
    assert_int_equal(order(COUNT, 5), 2);
    assert_int_equal(read_tally(), 2);
    rota_resident_status now = status();
    assert_true(!now.is_persistent && now.device_launches == 3 && now.counters[COUNTED] == 9);
    assert_non_null(strstr(now.backend_reason, "a launch for each task"));
    order(ASK, ROTA_ASK_STOP);
    await(status().state == ROTA_STOPPED);
}

TEST(back_ends_are_tried_in_order_and_status_says_why) {
    char list[64];
    snprintf(list, sizeof list, "%s:999, %s, process", backend, backend);
    START(TALLY, .backend = list);
    assert_string_equal(status().backend, backend);
    assert_non_null(strstr(status().backend_reason, "there is no device 999"));
    assert_true(status().crashes == 0 && order(ECHO, 0) == 1);

    /* The state moves to the CPU and back. */
    const char *device = backend;
    backend = "process";
    rota_bytes for_the_cpu = TALLY;
    backend = device;
    assert_ok(upgrade(for_the_cpu, NULL));
    assert_string_equal(status().backend, "process");
    assert_non_null(strstr(status().backend_reason, "do not include <rota/portable.h>"));
    assert_int_equal(order(ECHO, 0), 2);
    assert_ok(rota_resident_rollback(resident, NULL, &error));
    assert_string_equal(status().backend, backend);
    assert_int_equal(order(ECHO, 0), 3);

    rota_resident *other;
    snprintf(list, sizeof list, "%s:998,%s:999", backend, backend);
    assert_fails(try_create(PLAIN, ROTA_RESIDENT_OPTIONS(.backend = list), &other),
                 ROTA_UNSUPPORTED, "no device 998");
    assert_non_null(strstr(error.message, "no device 999"));
    assert_fails(try_create(PLAIN, ROTA_RESIDENT_OPTIONS(.backend = "opencl,thread"), &other),
                 ROTA_INVALID, "no sandbox");
}

static void assert_passed_over(rota_bytes file, const char *words) {
    char list[64];
    snprintf(list, sizeof list, "%s,process", backend);
    START(file, .backend = list);
    assert_string_equal(status().backend, "process");
    assert_non_null(strstr(status().backend_reason, words));
    end_resident(NULL);
}

TEST(what_only_the_cpu_has_is_named) {
    assert_passed_over(BUILD_BANK(.has_sessions = true), "only the CPU has \"sessions\"");
    assert_passed_over(BUILD_BANK(.has_sizes = true), "\"deposits\": only the CPU has \"sizes\"");
    char keys[] = "{'prepare': {'outputs': [{'name': 'again', 'type': 'u32[]'}], 'steps': "
                  "[{'op': 'copy', 'from': 'rate', 'to': 'again'}]}}";
    assert_passed_over(rebuild(BANK, keys), "only the CPU has \"prepare\"");
}

int main(void) {
    backend = getenv("ROTA_TEST_BACKEND") ? getenv("ROTA_TEST_BACKEND") : "opencl";
    const struct CMUnitTest tests[] = {
        resident_test(status_tells_of_the_device_and_its_sandbox),
        resident_test(an_idle_kernel_leaves_and_the_next_task_brings_it_back),
        resident_test(no_more_nodes_are_launched_than_can_run_at_once),
        resident_test(a_task_past_its_deadline_ends_the_worker),
        resident_test(a_fault_on_the_device_touches_one_program),
        resident_test(state_on_the_device_is_snapshotted_while_calls_come),
        resident_test(without_live_memory_a_failed_call_on_state_in_place_is_undone_too),
        resident_test(without_live_memory_each_task_is_a_launch),
        resident_test(back_ends_are_tried_in_order_and_status_says_why),
        resident_test(what_only_the_cpu_has_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
