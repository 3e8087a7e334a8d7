/* Which local copy the simulated fleet goes on from, and which it refuses to replace. */
#include "world/scenario.h"

TEST(a_copy_that_has_taken_calls_is_replaced_only_if_a_user_names_another) {
    begin_scenario(3, 0, AT_30_HZ);
    assert_true(is_answered(0) && is_answered(2));
    wish_for(ROTA_PLACE_PIN, "1");
    assert_non_null(strstr(world.etcd.plan->refusal, "the state on m0 and m2 with that on m1"));
    assert_true(world.epochs == 0 && world.kept == 0);
    place_from("0");
    assert_int_equal(world.kept, 1);
    place(ROTA_PLACE_LOCAL, "");
    place(ROTA_PLACE_PIN, "1");
    assert_int_equal(world.kept, 1);
    check_nothing_is_lost();
}

TEST(a_call_that_comes_between_the_check_and_the_stop_gets_the_placement_refused) {
    begin_scenario(2, 0, ROTA_NO_RUNS);
    machine late = 1 - leader_in(&world.etcd);
    world.nodes[late].lacks_etcd = true;
    make_wish(ROTA_PLACE_PIN, late ? "0" : "1", false);
    assert_true(pass_until(is_stopping, SECONDS(1)) && is_answered(late));
    world.nodes[late].lacks_etcd = false;
    await_answer();
    assert_non_null(strstr(world.etcd.plan->refusal, late ? "state on m1" : "state on m0"));
    assert_string_equal(role_on(late), "local");
}

TEST(a_donor_that_was_away_from_the_last_placement_does_not_replace_its_state) {
    begin_scenario(2, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    crash(&world.nodes[1]);
    pass_time(SECONDS(4));
    assert_true(is_answered(0));
    place(ROTA_PLACE_LOCAL, "");
    boot_all();
    wish_for(ROTA_PLACE_PIN, "1");
    assert_non_null(strstr(world.etcd.plan->refusal, "the state on m0"));
}

TEST(a_machine_that_is_away_keeps_a_program_local_unless_a_copy_is_named) {
    begin_scenario(2, 0, ROTA_NO_RUNS);
    crash(&world.nodes[1]);
    pass_time(SECONDS(4));
    wish_for(ROTA_PLACE_PIN, "0");
    assert_non_null(strstr(world.etcd.plan->refusal, "taken on m1, away at present"));
    place_from("0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(a_copy_that_has_taken_calls_is_replaced_only_if_a_user_names_another),
        SCENARIO(a_call_that_comes_between_the_check_and_the_stop_gets_the_placement_refused),
        SCENARIO(a_donor_that_was_away_from_the_last_placement_does_not_replace_its_state),
        SCENARIO(a_machine_that_is_away_keeps_a_program_local_unless_a_copy_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
