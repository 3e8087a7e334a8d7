/* Upgrades of the simulated fleet. */
#include "world/scenario.h"

TEST(an_upgrade_fails_no_call_and_a_machine_that_was_away_catches_up) {
    begin_scenario(3, 4, AT_30_HZ);
    place(ROTA_PLACE_SPLIT, "");
    crash(&world.nodes[2]);
    pass_time(SECONDS(4));
    ask_for_upgrade(&world.nodes[1], false, false);
    for (int calls = 0; calls < 400; calls++, pass_time(MILLISECONDS(20)))
        call_from(&world.nodes[calls % 2], 0, false);
    boot_all();
    for (machine each = 0; each < 3; each++)
        assert_int_equal(world.nodes[each].version, 1);
    assert_string_equal(renderers(), "0012");
    assert_int_equal(world.failed + world.calls_out + world.kept, 0);
    assert_int_equal(world.upgrades, 1);
    check_lineage(world.nodes[2].shown_node);
}

TEST(an_upgrade_that_one_member_cannot_stage_changes_nothing) {
    begin_scenario(3, 0, AT_30_HZ);
    place(ROTA_PLACE_PIN, "0");
    world.nodes[2].cannot_stage = true;
    ask_for_upgrade(&world.nodes[0], false, false);
    await_answer();
    assert_string_equal(world.etcd.plan->refusal,
                        "m2 cannot take the new version: it does not load");
    assert_true(world.epochs == 1 && world.nodes[0].version == 0 && is_answered(1));
}

TEST(an_upgrade_that_every_machine_loses_in_a_power_cut_is_undone) {
    begin_scenario(2, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    assert_true(is_answered(0));
    ask_for_upgrade(&world.nodes[0], true, false);
    assert_true(pass_until(is_stopping, SECONDS(10)));
    crash_all();
    boot_all();
    assert_string_equal(world.etcd.plan->refusal, "no machine kept the new version");
    assert_true(is_answered(1));
    check_lineage(stored_state(&world.nodes[1]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(an_upgrade_fails_no_call_and_a_machine_that_was_away_catches_up),
        SCENARIO(an_upgrade_that_one_member_cannot_stage_changes_nothing),
        SCENARIO(an_upgrade_that_every_machine_loses_in_a_power_cut_is_undone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
