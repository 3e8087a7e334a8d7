/* What the simulated fleet waits for before it answers, and what it has after a power cut. */
#include "world/scenario.h"

TEST(a_stale_disk_is_not_taken_for_the_state_until_a_user_names_it) {
    begin_scenario(2, 0, AT_30_HZ);
    place(ROTA_PLACE_PIN, "0");
    for (machine each = 2; each-- > 0; pass_time(SECONDS(4)))
        crash(&world.nodes[each]);
    boot(&world.nodes[1]);
    pass_time(SECONDS(30));
    assert_string_equal(role_on(1), "alone");
    assert_false(is_answered(1));
    make_wish(ROTA_PLACE_PIN, "1", false);
    pass_time(SECONDS(5));
    assert_non_null(strstr(world.etcd.plan->refusal, "known only to m0: bring them back, or name"));
    place_from("1");
    assert_true(is_answered(1));
    boot(&world.nodes[0]);
    pass_time(SECONDS(2));
    assert_string_equal(role_on(0), "mirror");
    assert_int_equal(world.kept, 1);
}

TEST(a_machine_that_missed_an_epoch_does_not_replace_what_was_acknowledged_in_it) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    cut_off(2, true, true);
    call_from(&world.nodes[1], 0, false);
    pass_time(SECONDS(20));
    crash(&world.nodes[0]);
    crash(&world.nodes[1]);
    cut_off(2, false, false);
    pass_time(SECONDS(20));
    assert_string_equal(role_on(2), "alone");
    boot(&world.nodes[0]);
    pass_time(SECONDS(10));
    call_from(&world.nodes[2], 0, false);
    pass_time(SECONDS(1));
    assert_true(world.answered == 2 && world.provisional == 0);
    check_lineage(world.nodes[2].shown_node);
}

/* Machines 2 and 1 alone hold an input. 2 restarts, and 1 reaches etcd late. */
static void check_that_the_last_holder_is_waited_for(uint64_t outage_ns, uint64_t lateness_ns) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    machine leader = leader_in(&world.etcd);
    node *holder = &world.nodes[(leader + 1) % 3];
    node *owner = &world.nodes[(leader + 2) % 3];
    place(ROTA_PLACE_PIN, (char[]){(char)('0' + owner->number), '\0'});
    world.nodes[leader].message_ns = SECONDS(60);
    call_from(holder, 0, false);
    pass_time(MILLISECONDS(50));
    assert_true(world.inputs[1].is_acknowledged);
    world.nodes[leader].message_ns = 0;
    holder->lacks_etcd = true;
    crash(owner);
    assert_true(pass_until(is_stopping, SECONDS(1)));
    pass_time(MILLISECONDS(50));
    world.etcd_is_down = outage_ns > 0;
    holder->cut_from = UINT64_MAX;
    pass_time(outage_ns);
    world.etcd_is_down = false;
    boot(owner);
    pass_time(lateness_ns);
    holder->lacks_etcd = false;
    holder->cut_from = 0;
    pass_time(SECONDS(5));
    check_lineage(stored_state(owner));
}

TEST(an_owner_that_has_restarted_has_what_it_answered) {
    check_that_the_last_holder_is_waited_for(0, SECONDS(60));
}

TEST(an_outage_of_etcd_during_a_stop_loses_nothing) {
    check_that_the_last_holder_is_waited_for(SECONDS(10), MILLISECONDS(2500));
}

TEST(a_reply_waits_for_its_own_disk_and_in_an_epoch_for_the_owners_and_another) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    for (int is_placed = 0; is_placed < 2; is_placed++) {
        world.nodes[0].sync_ns = SECONDS(40);
        assert_false(is_answered(is_placed));
        world.nodes[0].sync_ns = 0;
        pass_time(SECONDS(60));
        assert_int_equal(world.answered, 1 + is_placed);
        place(ROTA_PLACE_PIN, "0");
    }
    world.nodes[1].sync_ns = SECONDS(400);
    assert_true(is_answered(0));
    world.nodes[2].sync_ns = SECONDS(400);
    assert_false(is_answered(0));
}

TEST(with_two_machines_gone_the_third_waits_for_as_long_as_it_takes) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    world.nodes[2].message_ns = SECONDS(60);
    assert_true(is_answered(1));
    crash_all();
    world.nodes[2].message_ns = 0;
    boot(&world.nodes[2]);
    pass_time(SECONDS(600));
    assert_false(is_serving(2) || is_answered(2));
    boot(&world.nodes[1]);
    pass_time(SECONDS(1));
    assert_true(is_answered(2));
    check_lineage(stored_state(&world.nodes[2]));
}

TEST(a_member_with_an_empty_disk_is_no_witness) {
    begin_scenario(2, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    assert_true(is_answered(0));
    crash_all();
    erase_disk(&world.nodes[0]);
    boot(&world.nodes[0]);
    pass_time(SECONDS(60));
    assert_false(is_answered(0));
    boot_all();
    assert_true(is_answered(0));
    check_lineage(stored_state(&world.nodes[0]));
}

TEST(the_input_of_runs_outlasts_a_power_cut_local_or_placed) {
    begin_scenario(2, 0, AT_30_HZ);
    for (uint64_t is_placed = 0; is_placed < 2; is_placed++) {
        set_run_input(&world.nodes[1], 70 + is_placed);
        pass_time(MILLISECONDS(50));
        assert_int_equal(world.answered, 1 + is_placed);
        crash_all();
        boot_all();
        assert_int_equal(world.history[world.nodes[1].shown_node].input,
                         RUN_INPUT | (70 + is_placed));
        place(ROTA_PLACE_PIN, "1");
    }
}

TEST(a_server_that_starts_without_etcd_takes_calls_only_if_its_copy_was_local) {
    begin_scenario(2, 0, ROTA_NO_RUNS);
    for (int is_placed = 0; is_placed < 2; is_placed++) {
        crash_all();
        world.etcd_is_down = true;
        boot_all();
        assert_int_equal(is_answered(0), !is_placed);
        world.etcd_is_down = false;
        pass_time(SECONDS(1));
        place(ROTA_PLACE_PIN, "0");
    }
    assert_int_equal(world.provisional, 0);
}

TEST(a_placement_that_etcd_has_lost_comes_back_once_all_its_members_have) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "1");
    assert_true(is_answered(0));
    uint64_t epoch = world.etcd.plan->epoch;
    crash_all();
    lose_etcd_data();
    boot(&world.nodes[0]);
    boot(&world.nodes[1]);
    pass_time(SECONDS(60));
    assert_false(is_answered(0) || is_answered(1));
    boot_all();
    assert_true(is_answered(2) && world.etcd.plan->epoch > epoch);
    assert_string_equal(role_on(1), "owner");
    check_lineage(stored_state(&world.nodes[2]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(a_stale_disk_is_not_taken_for_the_state_until_a_user_names_it),
        SCENARIO(a_machine_that_missed_an_epoch_does_not_replace_what_was_acknowledged_in_it),
        SCENARIO(an_owner_that_has_restarted_has_what_it_answered),
        SCENARIO(an_outage_of_etcd_during_a_stop_loses_nothing),
        SCENARIO(a_reply_waits_for_its_own_disk_and_in_an_epoch_for_the_owners_and_another),
        SCENARIO(with_two_machines_gone_the_third_waits_for_as_long_as_it_takes),
        SCENARIO(a_member_with_an_empty_disk_is_no_witness),
        SCENARIO(the_input_of_runs_outlasts_a_power_cut_local_or_placed),
        SCENARIO(a_server_that_starts_without_etcd_takes_calls_only_if_its_copy_was_local),
        SCENARIO(a_placement_that_etcd_has_lost_comes_back_once_all_its_members_have),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
