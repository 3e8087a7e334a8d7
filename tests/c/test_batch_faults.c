/* Faults that engines like this one have had, each by its name. */
#include "batch_rig.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PRODUCERS = 4
};

/* A group with a thread of its own, and threads that submit to it. */
static struct crowd {
    rota_group *group;
    pthread_t producers[PRODUCERS];
    _Atomic pid_t waiters[PRODUCERS];
    _Atomic size_t waiter_count;
    _Atomic uint64_t accepted, completed, full, closed, late;
    _Atomic bool is_closed, must_stop;
} crowd;

static void count_completion(void *context, const rota_result *result) {
    (void)context, (void)result;
    crowd.completed++;
}

static void open_crowd(uint32_t capacity, rota_step_callback *step) {
    crowd = (struct crowd){0};
    assert_ok(rota_group_create(
        ROTA_GROUP_OPTIONS(.capacity = capacity, .step = step, .complete = count_completion),
        &crowd.group, &error));
}

static void start_producers(void *(*produce)(void *)) {
    for (size_t i = 0; i < PRODUCERS; i++)
        crowd.producers[i] = start_thread(produce, NULL);
}

static void join_producers(void) {
    for (size_t i = 0; i < PRODUCERS; i++)
        pthread_join(crowd.producers[i], NULL);
}

static rota_status offer(rota_deadline until) {
    bool was_closed = crowd.is_closed;
    rota_handle handle = 0;
    rota_status status = rota_group_submit(crowd.group, ROTA_REQUEST(), until, &handle, NULL);
    crowd.late += was_closed && (status != ROTA_CLOSED || handle != 0);
    ++*(status == ROTA_OK ? &crowd.accepted : status == ROTA_FULL ? &crowd.full : &crowd.closed);
    if (status != ROTA_OK)
        sched_yield();
    return status;
}

static void *retry_until_stopped(void *unused) {
    while (!crowd.must_stop)
        offer(ROTA_NO_WAIT);
    return unused;
}

static void *wait_until_closed(void *unused) {
    crowd.waiters[crowd.waiter_count++] = gettid();
    while (offer(ROTA_NO_DEADLINE) == ROTA_OK) {
    }
    return unused;
}

static void await_sleeping_waiters(void) {
    for (size_t i = 0; i < PRODUCERS; i++)
        await(crowd.waiters[i] && is_asleep(crowd.waiters[i]));
}

static void close_crowd(rota_closing how) {
    rota_point closed = rota_group_close(crowd.group, how);
    crowd.is_closed = true;
    assert_ok(rota_wait_all(&closed, 1, ROTA_NO_DEADLINE, &error));
}

TEST(an_accepted_submit_is_not_dropped_when_full) {
    open_crowd(3, finish_all);
    start_producers(retry_until_stopped);
    await(crowd.accepted > 500 && crowd.full > 500);
    crowd.must_stop = true;
    join_producers();
    close_crowd(ROTA_DRAIN);
    rota_group_stats stats = stats_of(crowd.group);
    assert_int_equal(crowd.completed, crowd.accepted);
    assert_int_equal(stats.completed, crowd.accepted);
    assert_int_equal(stats.rejected, crowd.full);
    rota_group_destroy(crowd.group);
}

TEST(no_handle_is_issued_after_close) {
    for (uint64_t round = 0; round < 40; round++) {
        open_crowd(256, finish_all);
        start_producers(wait_until_closed);
        await(crowd.accepted > round * 10);
        close_crowd(round % 2 ? ROTA_DRAIN : ROTA_CANCEL_ALL);
        uint64_t completed_at_close = crowd.completed;
        assert_int_equal(offer(ROTA_NO_WAIT), ROTA_CLOSED);
        join_producers();
        assert_int_equal(crowd.late, 0);
        assert_int_equal(crowd.accepted, completed_at_close);
        rota_group_destroy(crowd.group);
    }
}

TEST(producers_that_retry_do_not_block_shutdown) {
    open_crowd(2, block_all);
    start_producers(retry_until_stopped);
    await(crowd.full > 100);
    close_crowd(ROTA_CANCEL_ALL);
    await(crowd.closed > 100);
    crowd.must_stop = true;
    join_producers();
    assert_int_equal(crowd.late, 0);
    assert_int_equal(crowd.completed, 2);
    rota_group_destroy(crowd.group);
}

TEST(stale_cancels_do_not_crowd_out_real_ones) {
    open_rig(.capacity = 2);
    add_job('a', "d");
    add_job('b', "d");
    expect_rest("step:ab a=ok b=ok");
    add_job('c', "b"); /* in the seat that a had */
    add_job('d', "b");
    expect_rest("step:cd");
    for (uint64_t i = 0; i < 100000; i++) {
        assert_false(cancel_job('a') || resume_job('b'));
        assert_false(rota_group_cancel(rig.group, rota_mix(i)));
        /* The handle with bits that do not fit a seat's word. */
        assert_false(rota_group_cancel(rig.group, JOB('c')->handle | (uint64_t)1 << 63));
    }
    assert_false(is_readable(rota_driver_fd(rig.driver)));
    assert_true(cancel_job('d'));
    expect_rest("d=cancelled");
}

TEST(waiting_submits_leave_room_for_a_cancel) {
    open_crowd(1, block_all);
    rota_handle first;
    assert_ok(rota_group_submit(crowd.group, ROTA_REQUEST(), ROTA_NO_WAIT, &first, &error));
    start_producers(wait_until_closed);
    await_sleeping_waiters();
    assert_true(rota_group_cancel(crowd.group, first));
    await(crowd.completed == 1 && crowd.accepted == 1);
    await_sleeping_waiters();
    rota_group_close(crowd.group, ROTA_DRAIN); /* which frees no room, and must still wake them */
    join_producers();
    assert_int_equal(crowd.closed, PRODUCERS);
    rota_group_destroy(crowd.group);
}

static void expect_lost(rota_operation operation, const char *status, const char *words) {
    open_split();
    rig.operation = operation;
    add_job('a', "d");
    char log[64];
    snprintf(log, sizeof log, "start:a lost:a a=%s,in-use reclaim:unknown", status);
    expect_rest(log);
    assert_non_null(strstr(JOB('a')->message, words));
    assert_int_equal(rig_stats().offload_errors, 1);
}

TEST(a_bad_fence_is_not_taken_for_success) {
    expect_lost((rota_operation){ROTA_ON_FD, -1}, "system", "cannot poll descriptor -1");
    expect_lost((rota_operation){ROTA_ON_FD, 999}, "system", "cannot poll descriptor 999");
    int file = memfd_create("always-readable", MFD_CLOEXEC);
    expect_lost((rota_operation){ROTA_ON_FD, file}, "system", "cannot poll");
    close(file);
    for (int end = 0; end < 2; end++) {
        int ends[2];
        assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
        close(ends[!end]);
        expect_lost((rota_operation){ROTA_ON_FD, ends[end]}, "system", end ? "error" : "closed");
        close(ends[end]);
    }
    int sockets[2]; /* at its end a socket is readable, unlike a pipe */
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets), 0);
    close(sockets[1]);
    expect_lost((rota_operation){ROTA_ON_FD, sockets[0]}, "system", "nothing to read");
    close(sockets[0]);

    rota_timeline *failed = make_timeline(NULL);
    rota_timeline_fail(failed, ROTA_NOT_FOUND, "the device is gone");
    expect_lost((rota_operation){ROTA_ON_POINT, .point = {failed, 1}}, "not-found", "is gone");
    rota_timeline_release(failed);
    expect_lost((rota_operation){ROTA_ON_POINT}, "invalid", "no timeline");
    expect_lost((rota_operation){ROTA_ON_HELPER}, "invalid", "no `perform`");
    expect_lost((rota_operation){(rota_fence)9}, "invalid", "no kind of fence");
}

TEST(a_timed_out_member_is_not_rerun_over_live_buffers) {
    for (rota_fence fence = ROTA_ON_FD; fence <= ROTA_ON_HELPER; fence++) {
        open_fenced(fence, .timeout_ns = 100);
        add_job('a', "c"); /* collect asks for another step */
        expect_rest("start:a");
        rig.now += 100;
        add_job('b', "d");
        expect_rest("timed-out:a a=expired,in-use");
        end_operation();
        expect_rest("reclaim:safe start:b");
        end_operation();
        expect_rest("finished:b b=ok");
    }
}

static rota_status start_what_never_ends(void *context, rota_member *members, size_t count,
                                         rota_operation *operation, rota_error *cause) {
    (void)members, (void)count, (void)cause;
    *operation = *(rota_operation *)context;
    return ROTA_OK;
}

static rota_status collect_nothing(void *context, rota_member *members, size_t count,
                                   rota_ending ending, rota_error *cause) {
    (void)context, (void)members, (void)count, (void)ending, (void)cause;
    return ROTA_OK;
}

static void perform_until_signalled(void *context, rota_member *members, size_t count) {
    (void)members, (void)count;
    rota_wait_all(&((rota_operation *)context)->point, 1, ROTA_NO_DEADLINE, NULL);
}

TEST(a_cancel_close_ends_a_stuck_wait) {
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    for (rota_fence fence = ROTA_ON_FD; fence <= ROTA_ON_HELPER; fence++) {
        rota_operation stuck = {fence, ends[0], {make_timeline(NULL), 1}};
        crowd = (struct crowd){0};
        assert_ok(rota_group_create(
            ROTA_GROUP_OPTIONS(.context = &stuck, .start = start_what_never_ends,
                               .collect = collect_nothing, .perform = perform_until_signalled,
                               .complete = count_completion),
            &crowd.group, &error));
        assert_ok(offer(ROTA_NO_WAIT));
        await(stats_of(crowd.group).offloads == 1);
        await(crowd.group->options.driver->sleep != ROTA_AWAKE);
        close_crowd(ROTA_CANCEL_ALL);
        assert_int_equal(stats_of(crowd.group).cancelled, 1);
        rota_timeline_signal(stuck.point.timeline, 1, NULL);
        rota_group_destroy(crowd.group);
        rota_timeline_release(stuck.point.timeline);
    }
    close(ends[0]);
    close(ends[1]);
}

TEST(nobody_spins_on_a_preempted_producers_half_written_slot) {
    open_rig();
    rota_seat *halfway;
    JOB('a')->verdicts = "d";
    assert_ok(rota_group_reserve(rig.group, ROTA_REQUEST(.data = JOB('a')), ROTA_NO_WAIT, &halfway,
                                 &error));
    add_job('b', "d");
    expect_rest("step:b b=ok");
    rota_point closed = rota_group_close(rig.group, ROTA_CANCEL_ALL);
    expect_rest("");
    assert_false(is_readable(rota_driver_fd(rig.driver)));
    assert_false(is_reached(closed));
    rota_group_post(rig.group, halfway, &JOB('a')->handle);
    assert_true(is_readable(rota_driver_fd(rig.driver)));
    expect_rest("a=cancelled");
    assert_true(is_reached(closed));
}

/* For all whole pages of an array, but for its first items. */
static void protect_tail(void *array, size_t item_size, size_t count, int access) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t from = ((uintptr_t)array + 64 * item_size + page) / page * page;
    uintptr_t to = ((uintptr_t)array + count * item_size) / page * page;
    assert_int_equal(mprotect((void *)from, to - from, access), 0);
}

static void protect_unused(int access) {
    size_t capacity = rig.group->options.capacity;
    protect_tail(rig.group->hand_in.seats, sizeof(rota_seat), capacity, access);
    protect_tail(rig.group->lane->vector.members, sizeof(rota_member), capacity, access);
    protect_tail(rig.group->lane->vector.seats, sizeof(rota_seat *), capacity, access);
}

TEST(a_step_does_not_scan_the_whole_capacity) {
    open_rig(.capacity = 65536, .budget = 10);
    protect_unused(PROT_NONE);
    add_job('a', "cbd", .charge = 1);
    add_job('b', "b");
    add_job('c', "b", .deadline = 1100, .charge = 1);
    JOB('a')->next_charge = 10;
    expect_rest("step:abc preempt:c,1 step:a");
    rig.now = 1100;
    assert_true(resume_job('a') && cancel_job('b'));
    expect_rest("b=cancelled c=expired step:a a=ok");
    protect_unused(PROT_READ | PROT_WRITE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(an_accepted_submit_is_not_dropped_when_full),
        RIG_TEST(no_handle_is_issued_after_close),
        RIG_TEST(producers_that_retry_do_not_block_shutdown),
        RIG_TEST(stale_cancels_do_not_crowd_out_real_ones),
        RIG_TEST(waiting_submits_leave_room_for_a_cancel),
        RIG_TEST(a_bad_fence_is_not_taken_for_success),
        RIG_TEST(a_timed_out_member_is_not_rerun_over_live_buffers),
        RIG_TEST(a_cancel_close_ends_a_stuck_wait),
        RIG_TEST(nobody_spins_on_a_preempted_producers_half_written_slot),
        RIG_TEST(a_step_does_not_scan_the_whole_capacity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
