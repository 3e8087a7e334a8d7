/* Changes of placement and failures, in the simulated fleet: pauses, failover and rolling back. */
#include "world/scenario.h"

static void forget_gaps(void) {
    for (machine each = 0; each < world.options.machines; each++)
        world.nodes[each].longest_gap = 0;
}

TEST(a_change_pauses_every_machine_for_at_most_three_frames) {
    begin_scenario(3, 4, AT_30_HZ);
    forget_gaps();
    place(ROTA_PLACE_SPLIT, "");
    assert_string_equal(renderers(), "0012");
    place(ROTA_PLACE_PIN, "m2");
    assert_string_equal(renderers(), "2222");
    assert_string_equal(role_on(0), "mirror");
    place(ROTA_PLACE_SPLIT, "1:1,0:3");
    assert_string_equal(renderers(), "1000");
    assert_string_equal(role_on(0), "follower");
    place(ROTA_PLACE_LOCAL, "");
    for (machine each = 0; each < 3; each++) {
        assert_string_equal(role_on(each), "local");
        assert_in_range(world.nodes[each].longest_gap, AT_30_HZ, 3 * AT_30_HZ);
    }
}

TEST(frames_resume_after_each_kind_of_machine_dies_and_it_gets_its_parts_back) {
    begin_scenario(3, 4, AT_30_HZ);
    machine leader = leader_in(&world.etcd);
    machine owner = (leader + 1) % 3;
    machine follower = (leader + 2) % 3;
    char text[8];
    sprintf(text, "%u,%u,%u", owner, follower, leader);
    place(ROTA_PLACE_SPLIT, text);
    const layout whole = world.etcd.plan->layout;
    const machine deaths[] = {follower, owner, leader};
    for (size_t i = 0; i < 3; i++) {
        forget_gaps();
        crash(&world.nodes[deaths[i]]);
        pass_time(SECONDS(4));
        const node *survivor = &world.nodes[(deaths[i] + 1) % 3];
        assert_true(world.now - survivor->shown_at <= 2 * AT_30_HZ);
        assert_true(survivor->longest_gap < (deaths[i] == leader ? LEASE_NS : 0) + SECONDS(1) / 2);
        boot(&world.nodes[deaths[i]]);
        pass_time(SECONDS(1));
        assert_memory_equal(world.etcd.plan->layout.renderers, whole.renderers, 4);
    }
}

TEST(without_etcd_frames_flow_and_input_is_acknowledged) {
    begin_scenario(3, 4, AT_30_HZ);
    place(ROTA_PLACE_SPLIT, "0,1");
    world.etcd_is_down = true;
    assert_in_range(frames_in(2, SECONDS(20)), 599, 601);
    call_from(&world.nodes[2], 1, false);
    pass_time(SECONDS(1));
    assert_true(world.answered == 1 && world.provisional == 0);
    world.etcd_is_down = false;
    pass_time(SECONDS(5));
    assert_int_equal(world.epochs, 1);
}

TEST(no_change_follows_when_all_leases_ran_out_and_members_come_back_one_by_one) {
    begin_scenario(3, 4, AT_30_HZ);
    place(ROTA_PLACE_SPLIT, "");
    for (int is_back = 0; is_back < 2; is_back++)
        for (machine each = 3; each-- > 0; pass_time(SECONDS(1)))
            world.nodes[each].lacks_etcd = !is_back;
    pass_time(SECONDS(5));
    assert_string_equal(renderers(), "0012");
    assert_true(world.nodes[1].longest_gap < SECONDS(2));
}

TEST(a_machine_that_is_cut_off_shows_frames_but_refuses_calls_and_input) {
    begin_scenario(3, 4, AT_30_HZ);
    place(ROTA_PLACE_PIN, "0");
    for (size_t from_etcd = 0; from_etcd < 2; from_etcd++) {
        cut_off(0, true, from_etcd);
        assert_true(describe_replica(world.nodes[0].replica).is_provisional && !is_serving(0));
        call_from(&world.nodes[0], 0, false);
        set_run_input(&world.nodes[0], 1);
        assert_int_equal(world.failed, 2 + 2 * from_etcd);
        assert_in_range(frames_in(0, SECONDS(1)), 29, 31);
        cut_off(0, false, false);
        assert_true(is_serving(0) && is_answered(0));
    }
    assert_int_equal(world.kept, 0);
}

TEST(a_machine_may_run_alone_and_its_copy_is_kept_when_it_takes_the_state_of_the_fleet) {
    begin_world((world_options){1, 3, 4, AT_30_HZ, ALONE_RUNS, .delay_ns = MILLISECONDS(2)});
    pass_time(SECONDS(1));
    place(ROTA_PLACE_PIN, "0");
    for (int from_etcd = 0; from_etcd < 2; from_etcd++) {
        cut_off(0, true, from_etcd);
        assert_string_equal(role_on(0), "alone");
        assert_int_equal(world.etcd.plan->layout.members, 6);
        call_from(&world.nodes[0], 0, false);
        call_from(&world.nodes[2], 0, false);
        assert_in_range(frames_in(0, SECONDS(1)), 30, 32);
        assert_true(world.answered == 2 * world.provisional && world.provisional == 1U + from_etcd);
        cut_off(0, false, false);
        assert_string_equal(role_on(0), "owner");
        check_lineage(world.nodes[0].shown_node);
        assert_int_equal(world.kept, 1 + from_etcd);
    }
}

TEST(a_program_can_stop_rather_than_run_alone) {
    begin_world((world_options){1, 3, 4, AT_30_HZ, ALONE_STOPS});
    pass_time(SECONDS(1));
    place(ROTA_PLACE_SPLIT, "");
    cut_off(1, true, true);
    assert_string_equal(role_on(1), "stopped");
    call_from(&world.nodes[1], 0, false);
    assert_int_equal(world.failed, 1);
    assert_int_equal(frames_in(1, SECONDS(1)), 0);
    cut_off(1, false, false);
    assert_string_equal(role_on(1), "follower");
}

static bool is_starting(void) {
    return world.etcd.plan->phase == STARTING;
}

TEST(a_change_whose_new_owner_dies_rolls_back) {
    begin_scenario(3, 4, AT_30_HZ);
    place(ROTA_PLACE_PIN, "1");
    world.nodes[2].message_ns = SECONDS(1);
    make_wish(ROTA_PLACE_PIN, "2", false);
    assert_true(pass_until(is_starting, SECONDS(5)));
    crash(&world.nodes[2]);
    assert_true(pass_until(has_answer, SECONDS(10)));
    assert_non_null(strstr(world.etcd.plan->refusal, "did not get from machine 1"));
    assert_string_equal(renderers(), "1111");
    wish_for(ROTA_PLACE_PIN, "2");
    assert_non_null(strstr(world.etcd.plan->refusal, "machine 2 cannot take part"));
    assert_in_range(frames_in(0, SECONDS(1)), 29, 31);
}

/* Machine 1 has the last state and its acknowledged input. Machine 2 has neither yet. */
static void go_half_way_to_local(void) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    world.nodes[2].message_ns = SECONDS(2);
    call_from(&world.nodes[1], 0, false);
    pass_time(MILLISECONDS(50));
    assert_true(world.inputs[1].is_acknowledged);
    make_wish(ROTA_PLACE_LOCAL, "", false);
    assert_true(pass_until(is_starting, SECONDS(1)));
    pass_time(MILLISECONDS(50));
}

static void check_that_going_local_takes_a_second_try(void) {
    assert_true(pass_until(has_answer, SECONDS(10)));
    assert_non_null(strstr(world.etcd.plan->refusal, "from machine 0 to the others"));
    world.nodes[2].cut_from = world.nodes[2].message_ns = 0;
    pass_time(SECONDS(5));
    place(ROTA_PLACE_LOCAL, "");
    check_lineage(stored_state(&world.nodes[2]));
}

TEST(going_local_rolls_back_if_the_source_dies_half_way) {
    go_half_way_to_local();
    crash(&world.nodes[0]);
    check_that_going_local_takes_a_second_try();
}

TEST(going_local_rolls_back_if_a_link_breaks_half_way) {
    go_half_way_to_local();
    world.nodes[2].cut_from = only(0);
    check_that_going_local_takes_a_second_try();
}

TEST(going_local_rolls_back_if_the_state_is_too_slow_to_reach_one) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    world.nodes[2].message_ns = 2 * HANDOVER_NS;
    wish_for(ROTA_PLACE_LOCAL, "");
    assert_non_null(strstr(world.etcd.plan->refusal, "from machine 0 to the others"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(a_change_pauses_every_machine_for_at_most_three_frames),
        SCENARIO(frames_resume_after_each_kind_of_machine_dies_and_it_gets_its_parts_back),
        SCENARIO(without_etcd_frames_flow_and_input_is_acknowledged),
        SCENARIO(no_change_follows_when_all_leases_ran_out_and_members_come_back_one_by_one),
        SCENARIO(a_machine_that_is_cut_off_shows_frames_but_refuses_calls_and_input),
        SCENARIO(a_machine_may_run_alone_and_its_copy_is_kept_when_it_takes_the_state_of_the_fleet),
        SCENARIO(a_program_can_stop_rather_than_run_alone),
        SCENARIO(a_change_whose_new_owner_dies_rolls_back),
        SCENARIO(going_local_rolls_back_if_the_source_dies_half_way),
        SCENARIO(going_local_rolls_back_if_a_link_breaks_half_way),
        SCENARIO(going_local_rolls_back_if_the_state_is_too_slow_to_reach_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
