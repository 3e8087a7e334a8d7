/* Slow machines in the simulated fleet, and "auto". Times are simulated. */
#include "world/scenario.h"

TEST(runs_that_are_late_count_as_overruns_and_those_that_keep_failing_are_given_up) {
    begin_scenario(2, 0, AT_30_HZ);
    place(ROTA_PLACE_PIN, "0");
    replica *owner = world.nodes[0].replica;
    assert_int_equal(describe_replica(owner).overruns, 0);
    world.options.call_ns = AT_30_HZ * 3 / 2;
    pass_time(SECONDS(2));
    assert_in_range(describe_replica(owner).overruns, 29, 31);
    world.options.call_ns = 0;
    set_run_input(&world.nodes[1], FAILING_INPUT);
    pass_time(SECONDS(1));
    assert_non_null(strstr(describe_replica(owner).trouble, "10 runs in a row failed"));
    assert_false(is_serving(0) || is_serving(1) || is_answered(1));
    set_run_input(&world.nodes[1], 1);
    pass_time(SECONDS(1));
    replica_revive(owner, world.now);
    assert_in_range(frames_in(1, SECONDS(1)), 29, 31);
    assert_true(is_answered(1));
}

TEST(a_follower_that_hangs_is_left_out_until_its_part_ends) {
    begin_scenario(2, 4, AT_30_HZ);
    place(ROTA_PLACE_SPLIT, "0,1");
    world.nodes[1].part_ns = SECONDS(30);
    pass_time(SECONDS(4));
    world.nodes[1].part_ns = MILLISECONDS(2);
    assert_in_range(frames_in(0, SECONDS(1)), 29, 31);
    assert_string_equal(renderers(), "0000");
    pass_time(SECONDS(30));
    assert_string_equal(renderers(), "0011");
}

TEST(a_donor_in_a_long_step_is_waited_for) {
    begin_world((world_options){1, 2, 4, .stores_calls = true, .delay_ns = MILLISECONDS(2)});
    pass_time(SECONDS(1));
    world.nodes[1].part_ns = SECONDS(2);
    call_from(&world.nodes[1], 0, false);
    world.nodes[1].part_ns = MILLISECONDS(2);
    place(ROTA_PLACE_PIN, "1");
    pass_time(SECONDS(1));
    assert_true(world.answered == 1 && world.provisional == 0);
}

TEST(two_machines_render_twice_as_fast_and_a_slow_mirror_slows_nobody) {
    begin_scenario(3, 8, ROTA_BACK_TO_BACK);
    place(ROTA_PLACE_PIN, "0");
    uint64_t alone = frames_in(0, SECONDS(5));
    place(ROTA_PLACE_SPLIT, "0,1");
    uint64_t shared = frames_in(0, SECONDS(5));
    assert_true(shared > 1.9 * alone);
    world.nodes[2].message_ns = MILLISECONDS(400);
    assert_true(frames_in(0, SECONDS(5)) > 0.99 * shared);
    assert_in_range(frames_in(2, SECONDS(5)), 4, 10);
}

TEST(a_slow_follower_slows_the_rate_but_every_frame_is_shown) {
    begin_scenario(3, 4, ROTA_BACK_TO_BACK);
    place(ROTA_PLACE_SPLIT, "0,1");
    world.nodes[1].part_ns = SECONDS(1);
    pass_time(SECONDS(3));
    for (machine each = 0; each < 3; each++) {
        uint64_t number = world.nodes[each].shown_number;
        uint64_t shown = frames_in(each, SECONDS(20));
        assert_in_range(shown, 9, 11);
        assert_int_equal(world.nodes[each].shown_number - number, shown);
    }
}

static uint64_t best_by_hand(void) {
    uint64_t best = 0;
    for (unsigned choice = 0; choice < 18; choice++) {
        char text[16];
        sprintf(text, "%u:%u,%u:%u", choice % 2, choice / 2, 1 - choice % 2, 8 - choice / 2);
        place(ROTA_PLACE_SPLIT, text);
        best = rota_max(best, frames_in(0, SECONDS(5)));
    }
    return best;
}

static void check_balance(uint64_t best, machine owner) {
    pass_time(SECONDS(20));
    size_t epochs = world.epochs;
    assert_true(frames_in(0, SECONDS(100)) > 0.88 * 20 * best);
    assert_int_equal(world.epochs, epochs);
    assert_true(owner == NO_MACHINE || world.etcd.plan->layout.renderers[0] == owner);
}

TEST(auto_nears_the_best_assignment_and_follows_speeds_without_flapping) {
    for (int is_uneven = 0; is_uneven < 2; is_uneven++) {
        if (is_uneven)
            end_world();
        begin_scenario(2, 8, ROTA_BACK_TO_BACK);
        world.options.has_heavy_parts = is_uneven;
        uint64_t with_equals = best_by_hand();
        world.nodes[0].part_ns *= 3;
        uint64_t best = best_by_hand();
        place(ROTA_PLACE_SPLIT, "auto");
        check_balance(best, 1);
        world.nodes[0].part_ns /= 3;
        world.nodes[1].part_ns *= 3;
        check_balance(best, 0);
        world.nodes[1].part_ns /= 3;
        check_balance(with_equals, NO_MACHINE);
    }
}

TEST(auto_settles_as_quickly_each_time_that_it_is_asked_for) {
    begin_scenario(2, 8, ROTA_BACK_TO_BACK);
    world.nodes[1].part_ns *= 3;
    for (int round = 0; round < 8; round++) {
        place(ROTA_PLACE_SPLIT, "auto");
        pass_time(SECONDS(2));
        assert_string_equal(renderers(), "00000011");
    }
}

TEST(auto_drops_a_machine_whose_link_is_slow_and_takes_it_back) {
    begin_scenario(3, 6, ROTA_BACK_TO_BACK);
    world.nodes[2].message_ns = MILLISECONDS(40);
    place(ROTA_PLACE_SPLIT, "auto");
    pass_time(SECONDS(20));
    size_t epochs = world.epochs;
    pass_time(SECONDS(60));
    assert_string_equal(role_on(2), "mirror");
    assert_int_equal(world.epochs, epochs);
    world.nodes[2].message_ns = 0;
    pass_time(SECONDS(20));
    assert_non_null(strchr(renderers(), '2'));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(runs_that_are_late_count_as_overruns_and_those_that_keep_failing_are_given_up),
        SCENARIO(a_follower_that_hangs_is_left_out_until_its_part_ends),
        SCENARIO(a_donor_in_a_long_step_is_waited_for),
        SCENARIO(two_machines_render_twice_as_fast_and_a_slow_mirror_slows_nobody),
        SCENARIO(a_slow_follower_slows_the_rate_but_every_frame_is_shown),
        SCENARIO(auto_nears_the_best_assignment_and_follows_speeds_without_flapping),
        SCENARIO(auto_settles_as_quickly_each_time_that_it_is_asked_for),
        SCENARIO(auto_drops_a_machine_whose_link_is_slow_and_takes_it_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
