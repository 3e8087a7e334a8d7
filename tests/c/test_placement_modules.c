/* Entries that only read, streams and sessions, in the simulated fleet. */
#include "world/scenario.h"

#define IDLE_NS SECONDS(60)

static void begin_pinned(program_form form, size_t most_sessions) {
    begin_world((world_options){1, 3, .delay_ns = MILLISECONDS(2), .form = form,
                                .sessions = {most_sessions, 1 << 20, IDLE_NS}});
    pass_time(SECONDS(1));
    place(ROTA_PLACE_PIN, "0");
    world.has_one_line = true;
}

static size_t count_on(machine number) {
    return sessions_on(&world.nodes[number])->count;
}

/* Returns whether it was answered with success. */
static bool use(machine on, unsigned robot, unsigned entry, bool starts) {
    size_t before = world.answered;
    call_on_session(&world.nodes[on], robot, entry, starts, false);
    pass_time(MILLISECONDS(100));
    assert_int_equal(world.calls_out, 0);
    return world.answered > before;
}

TEST(a_reader_sees_every_answered_write_and_neither_sends_nor_stores_the_state) {
    begin_pinned(SHARED_MODULE, 0);
    world.nodes[2].message_ns = MILLISECONDS(200);
    call_from(&world.nodes[1], 0, false);
    pass_time(MILLISECONDS(20));
    assert_int_equal(world.answered, 1);
    read_from(&world.nodes[2], READS, false);
    pass_time(SECONDS(1));
    size_t stored = world.states_stored, sent = world.states_sent;
    for (machine each = 0; each < 3; each++)
        read_from(&world.nodes[each], READS, false);
    pass_time(SECONDS(1));
    assert_int_equal(world.answered, 5);
    assert_true(world.states_stored == stored && world.states_sent == sent);
}

TEST(an_owner_that_has_been_replaced_answers_no_reader) {
    begin_pinned(SHARED_MODULE, 0);
    world.nodes[0].thaws_at = world.now + SECONDS(6);
    pass_time(SECONDS(4));
    assert_true(is_answered(1));
    world.nodes[0].cut_from = UINT64_MAX;
    world.nodes[0].lacks_etcd = true;
    pass_time(SECONDS(1));
    read_from(&world.nodes[0], READS, false);
    pass_time(SECONDS(5));
    assert_true(world.answered == 1 && world.failed == 1);
}

TEST(a_local_reader_writes_nothing_and_does_not_set_its_copy_apart) {
    begin_world((world_options){1, 2, .stores_calls = true, .form = SHARED_MODULE});
    pass_time(SECONDS(1));
    world.nodes[1].sync_ns = SECONDS(400);
    read_from(&world.nodes[1], READS, false);
    pass_time(MILLISECONDS(10));
    assert_int_equal(world.answered, 1);
    world.nodes[1].sync_ns = 0;
    place(ROTA_PLACE_PIN, "0");
    assert_int_equal(world.kept, 0);
}

TEST(a_stream_goes_on_where_it_was_when_its_owner_dies) {
    begin_pinned(SHARED_MODULE, 0);
    world.options.call_ns = MILLISECONDS(100);
    const placed_call *call = read_from(&world.nodes[1], ITERATES, true);
    pass_time(MILLISECONDS(250));
    assert_int_equal(call->stream.delivered, 2);
    crash(&world.nodes[0]);
    pass_time(SECONDS(5));
    assert_true(world.answered == 1 && world.streamed == ITERATIONS - 1);
}

TEST(a_stream_that_loses_a_step_fails) {
    begin_pinned(SHARED_MODULE, 0);
    world.options.call_ns = MILLISECONDS(100);
    for (unsigned lost = 1; lost <= ITERATIONS; lost++) {
        read_from(&world.nodes[1], ITERATES, true);
        pass_time(MILLISECONDS(100 * lost - 50));
        world.options.loss = 1000;
        pass_time(MILLISECONDS(100));
        world.options.loss = 0;
        pass_time(SECONDS(2));
        assert_true(world.failed == lost && world.calls_out == 0);
    }
}

TEST(the_limit_holds_for_starts_that_come_at_once_from_all_members) {
    begin_pinned(SESSIONS_MODULE, 4);
    world.options.call_ns = MILLISECONDS(10);
    for (unsigned robot = 0; robot < 6; robot++)
        call_on_session(&world.nodes[robot % 3], robot, WRITES, true, false);
    pass_time(SECONDS(1));
    assert_true(world.answered == 4 && world.crowded_out == 2 && world.largest_batch == 5);
    for (machine each = 0; each < 3; each++)
        assert_int_equal(count_on(each), 4);
}

TEST(calls_of_one_session_keep_their_order_and_hold_up_no_other) {
    begin_pinned(SESSIONS_MODULE, 4);
    assert_true(use(1, 0, WRITES, true) && use(1, 1, WRITES, true));
    burst_on_session(&world.nodes[1], 0, 200);
    call_on_session(&world.nodes[1], 1, WRITES, false, true);
    pass_time(MILLISECONDS(30));
    assert_true(count_on(1) == 1 && world.calls_out > 150);
    pass_time(SECONDS(5));
    assert_int_equal(world.answered, 203);
}

TEST(only_the_sessions_that_change_are_stored) {
    begin_pinned(SESSIONS_MODULE, ROBOTS);
    for (unsigned robot = 0; robot < ROBOTS; robot++)
        assert_true(use(0, robot, WRITES, true));
    size_t stored = world.sessions_stored;
    assert_true(use(1, 0, WRITES, false) && use(2, 1, READS, false));
    place(ROTA_PLACE_PIN, "2");
    assert_int_equal(world.sessions_stored, stored + 3);
}

TEST(a_session_expires_on_every_member_unless_it_is_read_or_cannot_be_called) {
    begin_pinned(SESSIONS_MODULE, 4);
    assert_true(use(1, 0, WRITES, true) && use(2, 1, WRITES, true));
    pass_time(IDLE_NS - SECONDS(1));
    assert_true(use(2, 0, READS, false) && count_on(2) == 2);
    pass_time(SECONDS(2));
    assert_true(count_on(0) == 1 && count_on(1) == 1 && count_on(2) == 1);
    crash_all();
    boot(&world.nodes[1]);
    pass_time(3 * IDLE_NS);
    boot_all();
    assert_true(use(1, 0, WRITES, false));
    assert_false(use(1, 1, WRITES, false));
}

TEST(changes_of_epoch_do_not_keep_an_idle_session_alive) {
    begin_pinned(SESSIONS_MODULE, 4);
    assert_true(use(1, 0, WRITES, true));
    for (int round = 0; round < 8; round++) {
        crash(&world.nodes[2]);
        pass_time(SECONDS(4));
        boot_all();
    }
    assert_true(world.epochs > 3 && count_on(1) == 0);
}

TEST(a_member_that_lacks_more_changes_than_are_kept_gets_all_sessions) {
    begin_pinned(SESSIONS_MODULE, 4);
    assert_true(use(1, 0, WRITES, true) && use(1, 1, WRITES, true));
    world.nodes[2].message_ns = SECONDS(15);
    assert_true(use(0, 1, WRITES, false) && use(0, 1, WRITES, false));
    call_on_session(&world.nodes[0], 1, WRITES, false, true);
    for (uint64_t until = world.answered + 5000; world.answered < until;) {
        abandon_sessions();
        call_on_session(&world.nodes[0], 2, WRITES, true, true);
        while (world.calls_out > 0)
            pass_time(MILLISECONDS(1) / 4);
    }
    world.nodes[2].message_ns = 0;
    pass_time(SECONDS(30));
    assert_true(count_on(2) == 1 && world.epochs == 1);
    assert_true(has_same_sessions(sessions_on(&world.nodes[0]), stored_sessions(&world.nodes[2])));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(a_reader_sees_every_answered_write_and_neither_sends_nor_stores_the_state),
        SCENARIO(an_owner_that_has_been_replaced_answers_no_reader),
        SCENARIO(a_local_reader_writes_nothing_and_does_not_set_its_copy_apart),
        SCENARIO(a_stream_goes_on_where_it_was_when_its_owner_dies),
        SCENARIO(a_stream_that_loses_a_step_fails),
        SCENARIO(the_limit_holds_for_starts_that_come_at_once_from_all_members),
        SCENARIO(calls_of_one_session_keep_their_order_and_hold_up_no_other),
        SCENARIO(only_the_sessions_that_change_are_stored),
        SCENARIO(a_session_expires_on_every_member_unless_it_is_read_or_cannot_be_called),
        SCENARIO(changes_of_epoch_do_not_keep_an_idle_session_alive),
        SCENARIO(a_member_that_lacks_more_changes_than_are_kept_gets_all_sessions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
