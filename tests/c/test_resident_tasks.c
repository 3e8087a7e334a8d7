/* The conformance of every back end: tasks, windows and the ring. */
#include "residents.h"

#include "resident/resident.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

TEST(a_call_gives_its_result_or_its_error) {
    START(PLAIN);
    assert_int_equal(order(ECHO, 42), 42);
    result got = {7, 7};
    assert_fails(call_on(resident, FAIL, 0, &got, NULL, &error), ROTA_FAILED,
                 "\"obey\": as ordered");
    assert_int_equal(got.value, 7);
    assert_fails(try_order(FAIL, 1), ROTA_FAILED, "bad ?? bytes, caf\xC3\xA9");
    assert_int_equal(order(ECHO, -1), -1);
    rota_resident_status now = status();
    assert_string_equal(now.backend, backend);
    assert_string_equal(now.first_fault.message, "kernel \"obey\": as ordered");
    assert_true(now.is_serving && now.state == ROTA_RUNNING);
    assert_true(now.published == 4 && now.answered == 4 && now.failed == 2);
    assert_true(now.spawns == 1 && now.launches == 1 && now.crashes == 0 && now.version == 1);
    assert_int_equal(now.pid != 0, strcmp(backend, "thread") != 0);
    await(status().nodes_online + status().nodes_halted == now.nodes);
}

TEST(a_wrong_call_names_its_mistake) {
    START(PLAIN, .tasks = 1);
    int64_t data[3] = {0};
    rota_tensor right = ROTA_TENSOR(ROTA_I64, data, 2);
    rota_tensor wrong = ROTA_TENSOR(ROTA_I64, data, 3);
    assert_fails(rota_resident_call(resident, NULL, &wrong, 1, &right, 1, NULL, &error),
                 ROTA_INVALID, "input \"order\": expected i64[2], got i64[3]");
    assert_fails(rota_resident_call(resident, NULL, &right, 1, NULL, 0, NULL, &error), ROTA_INVALID,
                 "output \"result\" is missing");
    assert_fails(rota_resident_call(resident, "mian", &right, 1, &right, 1, NULL, &error),
                 ROTA_INVALID, "no entry is named \"mian\"");
    assert_fails(rota_resident_call(NULL, NULL, &right, 1, &right, 1, NULL, &error), ROTA_INVALID,
                 "null");
    rota_task *task;
    assert_ok(rota_task_open(resident, NULL, ROTA_NO_WAIT, &task, &error));
    assert_fails(finish(task), ROTA_INVALID, "not been published");

    rota_program *program = rota_resident_program(resident);
    rota_instance *instance;
    assert_string_equal(rota_program_input(program, 0)->name, "order");
    assert_fails(rota_instance_create(program, NULL, &instance, &error), ROTA_INVALID, "describes");
    rota_program_release(program);
}

TEST(a_resident_that_cannot_be_made_says_why) {
    const struct {
        rota_resident_options options;
        rota_status status;
        const char *words;
    } cases[] = {
        {{.backend = "abacus"}, ROTA_INVALID, "no back end is named \"abacus\""},
        {{.tasks = ROTA_MAX_TASKS + 1}, ROTA_LIMIT, "257 tasks"},
        {{.nodes = ROTA_MAX_NODES + 1}, ROTA_LIMIT, "257 nodes"},
        {{.policy = ROTA_PERIODIC}, ROTA_INVALID, "a period must be"},
        {{.period_ns = MILLISECOND}, ROTA_INVALID, "goes with the periodic"},
        {{.limits.nice = 20}, ROTA_INVALID, "nice"},
        {{.limits.cpu_share = -1}, ROTA_INVALID, "CPU share"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rota_resident_options options = cases[i].options;
        options.size = sizeof options;
        assert_fails(try_create(PLAIN, &options, &resident), cases[i].status, cases[i].words);
    }
    assert_fails(try_create((rota_bytes){"text", 4}, ROTA_RESIDENT_OPTIONS(), &resident),
                 ROTA_BAD_PROGRAM, "not a Rota program");
    assert_fails(try_create(BUILD(.kernel = "absent"), ROTA_RESIDENT_OPTIONS(), &resident),
                 ROTA_BAD_PROGRAM, "absent");
    assert_fails(rota_resident_create(UNRULY ".gone", NULL, &resident, &error), ROTA_NOT_FOUND,
                 ".gone");
    assert_fails(rota_resident_create(COUNTDOWN, ROTA_RESIDENT_OPTIONS(.policy = ROTA_CONTINUOUS),
                                      &resident, &error),
                 ROTA_INVALID, "it is iterative");
    assert_null(resident);
}

TEST(windows_are_filled_in_place_and_several_are_in_flight) {
    START(PLAIN, .tasks = ROTA_MAX_TASKS);
    static rota_task *tasks[ROTA_MAX_TASKS];
    for (int64_t i = 0; i < ROTA_MAX_TASKS; i++)
        tasks[i] = publish(NULL, ECHO, i, ROTA_NO_DEADLINE);
    rota_task *extra;
    assert_fails(rota_task_open(resident, NULL, rota_after(MILLISECOND), &extra, &error), ROTA_FULL,
                 "all 256");
    assert_fails(call_on(resident, ECHO, 0, &(result){0},
                         ROTA_CALL_OPTIONS(.deadline = rota_after(MILLISECOND)), &error),
                 ROTA_EXPIRED, "all 256");
    for (int64_t lap = 1; lap <= 5; lap++)
        for (int64_t i = ROTA_MAX_TASKS; i-- > 0;) {
            int64_t *given = rota_task_inputs(tasks[i])->data;
            const result *got = rota_task_outputs(tasks[i])->data;
            assert_int_equal(((uintptr_t)given | (uintptr_t)got) % ROTA_ALIGNMENT, 0);
            assert_ok(rota_task_wait(tasks[i], ROTA_NO_DEADLINE, &error));
            assert_int_equal(got->value, i + 1000 * (lap - 1));
            given[1] = i + 1000 * lap;
            assert_ok(rota_task_publish(tasks[i], ROTA_NO_DEADLINE, &error));
        }
}

/* The others go round the ring several times meanwhile. */
TEST(a_slow_task_does_not_hold_up_the_rest) {
    START(PLAIN, .nodes = is_on_device() ? 2 : 0);
    rota_task *slow = hold(ROTA_NO_DEADLINE);
    for (int64_t i = 0; i < 3 * ROTA_BLOCK_CELLS; i++)
        assert_int_equal(order(ECHO, i), i);
    assert_fails(rota_task_publish(slow, ROTA_NO_DEADLINE, &error), ROTA_BUSY, "still out");
    assert_fails(rota_task_wait(slow, rota_after(MILLISECOND), &error), ROTA_BUSY, "still out");
    let_go(slow);
    assert_ok(finish(slow));
}

TEST(a_task_that_is_only_polled_gets_past_a_slow_one) {
    START(PLAIN, .nodes = 3);
    await((ROTA_READ(resident->block->worker.presence.rest, RELAXED) & ROTA_ASLEEP_MASK) == 3);
    rota_task *slow[] = {hold(ROTA_NO_DEADLINE), hold(ROTA_NO_DEADLINE)};
    rota_task *quick = publish(NULL, ECHO, 5, ROTA_NO_DEADLINE);
    rota_point point = rota_task_point(quick);
    uint64_t value = 0;
    await(rota_timeline_query(point.timeline, &value, NULL) || value == point.value);
    assert_int_equal(finish_well(quick).value, 5);
    let_go(slow[0]);
    let_go(slow[1]);
}

static void await_completions(uint64_t count) {
    assert_ok(
        rota_timeline_wait(rota_resident_completions(resident), count, ROTA_NO_DEADLINE, &error));
}

static void *let_go_once_awaited(void *task) {
    await(ROTA_READ(resident->block->host.orders.rings_always, RELAXED));
    let_go(task);
    return NULL;
}

TEST(the_count_of_completions_drives_a_timeline) {
    START(PLAIN, .nodes = 1);
    rota_task *slow = hold(ROTA_NO_DEADLINE);
    for (int i = 0; i < 9; i++)
        publish(NULL, COUNT, 1, ROTA_NO_DEADLINE);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, let_go_once_awaited, slow), 0);
    await_completions(10);
    pthread_join(thread, NULL);
    assert_int_equal(status().counters[COUNTED], 9);
    assert_fails(rota_timeline_wait(rota_resident_completions(resident), 11, ROTA_NO_WAIT, &error),
                 ROTA_EXPIRED, "at 10");
    await(!ROTA_READ(resident->block->host.orders.rings_always, RELAXED));
}

TEST(tickets_and_the_trace_count_wrap) {
    START(PLAIN, .is_stopped = true);
    const uint32_t first = UINT32_MAX - 700;
    pthread_mutex_lock(&resident->lock);
    resident->ring.published = resident->block->worker.traced = first;
    pthread_mutex_unlock(&resident->lock);
    assert_ok(rota_resident_start(resident, ROTA_NO_DEADLINE, &error));
    for (int64_t i = 0; i < 1400; i += 2) {
        rota_task *task = publish(NULL, ECHO, i, ROTA_NO_DEADLINE);
        assert_int_equal(order(ECHO, i + 1), i + 1);
        assert_int_equal(finish_well(task).value, i);
    }
    assert_int_equal(ROTA_READ(resident->block->worker.head, RELAXED), first + 1400);
    await_completions(1400);
    static rota_trace_record records[ROTA_TRACE_LENGTH + 1];
    assert_int_equal(rota_resident_trace(resident, records, ROTA_TRACE_LENGTH + 1),
                     ROTA_TRACE_LENGTH);
    /* A node may write its record after its answer, so the other's can come later. */
    assert_true(records[ROTA_TRACE_LENGTH - 1].ticket == first + 1399 ||
                records[ROTA_TRACE_LENGTH - 2].ticket == first + 1399);
}

TEST(the_trace_has_each_task_with_its_node_and_times) {
    START(PLAIN, .nodes = 2);
    uint64_t began = rota_now();
    rota_task *slow = hold(ROTA_NO_DEADLINE);
    assert_fails(try_order(FAIL, 0), ROTA_FAILED, "");
    rota_trace_record records[4];
    await(rota_resident_trace(resident, records, 4) == 1); /* it may come after the answer */
    let_go(slow);
    assert_ok(finish(slow));
    await_completions(2);
    assert_int_equal(rota_resident_trace(resident, records, 4), 2);
    assert_true(records[0].ticket == 1 && records[0].status == ROTA_FAILED);
    assert_true(records[1].ticket == 0 && records[1].status == ROTA_OK && records[1].entry == 0);
    assert_int_equal(records[0].node + records[1].node, 1);
    /* A device's clock may be coarse. */
    assert_true(began < records[1].began && records[1].began <= records[0].began &&
                records[0].ended <= records[1].ended && records[1].ended < rota_now());
    assert_true(is_on_device() || records[0].began < records[0].ended);
    assert_int_equal(rota_resident_trace(resident, records, 1), 1);
    assert_int_equal(records[0].ticket, 0);
}

static void note_answer(rota_timepoint *timepoint, const rota_event *event) {
    (void)event;
    *(_Atomic rota_status *)timepoint->context =
        call_on(resident, ECHO, 0, &(result){0}, NULL, NULL);
}

TEST(each_slot_has_a_point_that_every_kind_of_wait_hears) {
    START(PLAIN, .nodes = 2);
    rota_task *tasks[] = {hold(ROTA_NO_DEADLINE), hold(ROTA_NO_DEADLINE)};
    rota_point points[] = {rota_task_point(tasks[0]), rota_task_point(tasks[1])};
    assert_fails(rota_wait_any(points, 2, rota_after(MILLISECOND), NULL, &error), ROTA_EXPIRED, "");
    rota_alarm *alarm;
    assert_ok(rota_alarm_create(&alarm, &error));
    assert_ok(rota_alarm_set(alarm, points[1], &error));
    let_go(tasks[1]);
    assert_int_equal(poll(&(struct pollfd){rota_alarm_fd(alarm), POLLIN}, 1, -1), 1);
    rota_alarm_destroy(alarm);
    assert_ok(rota_task_wait(tasks[1], ROTA_NO_WAIT, &error));

    _Atomic rota_status inner = ROTA_OK;
    rota_timepoint timepoint = {note_answer, &inner};
    assert_ok(rota_timeline_watch(points[0].timeline, points[0].value, 0, &timepoint, &error));
    let_go(tasks[0]);
    await(inner == ROTA_BUSY); /* a callback on the supervisor may not wait for it */

    /* A point is reached by a bad answer too, and the slot serves on. */
    *(int64_t *)rota_task_inputs(tasks[0])->data = FAIL;
    assert_ok(rota_task_publish(tasks[0], ROTA_NO_DEADLINE, &error));
    assert_int_equal(rota_task_point(tasks[0]).value, points[0].value + 1);
    assert_ok(rota_timeline_wait(points[0].timeline, points[0].value + 1, 0, &error));
    assert_fails(finish(tasks[0]), ROTA_FAILED, "as ordered");
}

TEST(a_queued_task_ends_at_its_deadline_and_never_runs) {
    START(PLAIN, .nodes = 1);
    rota_task *slow = hold(ROTA_NO_DEADLINE);
    assert_fails(finish(publish(NULL, COUNT, 1, rota_after(20 * MILLISECOND))), ROTA_EXPIRED,
                 "deadline");
    /* Their cells fill the ring, so the last task has to wait in the host. */
    for (int i = 0; i < ROTA_BLOCK_CELLS + 10; i++) {
        rota_task *task = publish(NULL, COUNT, 1, ROTA_NO_DEADLINE);
        rota_task_cancel(task);
        assert_fails(finish(task), ROTA_CANCELLED, "cancelled");
    }
    rota_task *last = publish(NULL, COUNT, 1000, ROTA_NO_DEADLINE);
    let_go(slow);
    assert_ok(finish(last));
    assert_int_equal(status().counters[COUNTED], 1000);
    assert_fails(call_on(resident, COUNT, 1, &(result){0},
                         ROTA_CALL_OPTIONS(.deadline = ROTA_NO_WAIT), &error),
                 ROTA_EXPIRED, "deadline");
    assert_int_equal(status().crashes, 0);
}

static void *cancel_when_held(void *cancel) {
    await(status().counters[HOLDS] > 0);
    rota_cancel_request(cancel);
    return NULL;
}

TEST(a_running_task_stops_between_steps_and_its_worker_lives) {
    START(PLAIN, .tasks = 1, .grace_ns = HOUR);
    rota_cancel cancel = {0};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_when_held, &cancel), 0);
    int64_t data[] = {HOLD, 0};
    rota_tensor tensor = ROTA_TENSOR(ROTA_I64, data, 2);
    assert_fails(rota_resident_call(resident, "spin", &tensor, 1, &tensor, 1,
                                    ROTA_CALL_OPTIONS(.cancel = &cancel), &error),
                 ROTA_CANCELLED, "cancelled");
    pthread_join(thread, NULL);
    assert_fails(finish(publish("spin", ECHO, 0, rota_after(20 * MILLISECOND))), ROTA_EXPIRED,
                 "deadline");
    assert_int_equal(order(ECHO, 3), 3);
    assert_int_equal(status().spawns, 1);
}

TEST(the_timeout_counts_running_and_not_queueing) {
    START(PLAIN, .nodes = 1, .timeout_ns = 100 * MILLISECOND, .grace_ns = HOUR);
    rota_task *endless[] = {publish("spin", ECHO, 0, 0), publish("spin", ECHO, 0, 0)};
    rota_task *queued = publish(NULL, ECHO, 8, ROTA_NO_DEADLINE);
    assert_fails(finish(endless[0]), ROTA_EXPIRED, "past its timeout of 0.1 s");
    assert_fails(finish(endless[1]), ROTA_EXPIRED, "timeout");
    assert_int_equal(finish_well(queued).value, 8);
}

TEST(a_task_that_is_closed_while_out_still_runs) {
    START(PLAIN, .tasks = 2);
    for (int i = 0; i < 200; i++)
        rota_task_close(publish(NULL, COUNT, 1, ROTA_NO_DEADLINE));
    await(status().answered == 200);
    assert_int_equal(status().counters[COUNTED], 200);
}

static void *call_many(void *argument) {
    for (int64_t i = 0; i < 2000; i++) {
        int64_t value = (int64_t)(intptr_t)argument * 10000 + i;
        result got;
        if (call_on(resident, ECHO, value, &got, NULL, NULL) != ROTA_OK || got.value != value)
            return argument;
    }
    return NULL;
}

TEST(more_threads_than_tasks_each_get_their_own_answers) {
    START(PLAIN, .tasks = 3);
    pthread_t threads[5];
    for (intptr_t i = 0; i < 5; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_many, (void *)(i + 1)), 0);
    for (size_t i = 0; i < 5; i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    assert_int_equal(status().answered, 10000);
}

TEST(destroying_answers_what_is_out_and_a_timeline_may_outlive_it) {
    START(PLAIN, .nodes = 1);
    publish("spin", HOLD, 0, ROTA_NO_DEADLINE);
    await(status().counters[HOLDS] == 1);
    rota_point point = rota_task_point(publish(NULL, ECHO, 0, ROTA_NO_DEADLINE));
    rota_timeline_retain(point.timeline);
    end_resident(NULL);
    uint64_t value;
    assert_fails(rota_timeline_query(point.timeline, &value, &error), ROTA_CLOSED, "destroyed");
    assert_int_equal(value, point.value);
    rota_timeline_release(point.timeline);
}

TEST(a_forked_child_is_refused_and_harms_nothing) {
    START(PLAIN);
    assert_int_equal(order(ECHO, 1), 1);
    pid_t child = fork_at_rest();
    if (child == 0) {
        bool is_refused = try_order(ECHO, 1) == ROTA_CLOSED && strstr(error.message, "parent");
        rota_resident_destroy(resident);
        _exit(!is_refused);
    }
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    assert_int_equal(order(ECHO, 2), 2);
    assert_int_equal(status().spawns, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        resident_test(a_call_gives_its_result_or_its_error),
        resident_test(a_wrong_call_names_its_mistake),
        resident_test(a_resident_that_cannot_be_made_says_why),
        resident_test(windows_are_filled_in_place_and_several_are_in_flight),
        resident_test(a_slow_task_does_not_hold_up_the_rest),
        resident_test(a_task_that_is_only_polled_gets_past_a_slow_one),
        resident_test(the_count_of_completions_drives_a_timeline),
        resident_test(tickets_and_the_trace_count_wrap),
        resident_test(the_trace_has_each_task_with_its_node_and_times),
        resident_test(each_slot_has_a_point_that_every_kind_of_wait_hears),
        resident_test(a_queued_task_ends_at_its_deadline_and_never_runs),
        resident_test(a_running_task_stops_between_steps_and_its_worker_lives),
        resident_test(the_timeout_counts_running_and_not_queueing),
        resident_test(a_task_that_is_closed_while_out_still_runs),
        resident_test(more_threads_than_tasks_each_get_their_own_answers),
        resident_test(destroying_answers_what_is_out_and_a_timeline_may_outlive_it),
        resident_test(a_forked_child_is_refused_and_harms_nothing),
    };
    return run_on_every_backend(tests);
}
