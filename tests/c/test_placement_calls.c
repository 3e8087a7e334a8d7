/* Calls in the simulated fleet: their order, and that none is applied twice. */
#include "world/scenario.h"

TEST(a_call_whose_receipt_was_crowded_out_is_not_applied_again) {
    begin_scenario(3, 0, ROTA_NO_RUNS);
    place(ROTA_PLACE_PIN, "0");
    call_from(&world.nodes[2], 0, false);
    world.nodes[2].thaws_at = world.now + SECONDS(20);
    pass_time(SECONDS(5));
    for (size_t calls = 0; calls < MAX_CLIENTS + 256; calls++)
        call_as_stranger(&world.nodes[0]);
    pass_time(SECONDS(30));
    assert_true(world.calls_out == 0 && world.failed == 1 && is_answered(2));
    check_lineage(stored_state(&world.nodes[2]));
}

/* Returns the calls that were applied before it. */
static uint64_t rank_behind_slow_calls(node *origin, int32_t priority) {
    uint64_t before = world.history_count;
    for (int i = 0; i < 100; i++)
        call_with_priority(origin, 0);
    pass_time(MILLISECONDS(30));
    size_t input = world.input_count;
    call_with_priority(origin, priority);
    pass_time(SECONDS(5));
    return world.inputs[input].node - before;
}

TEST(an_urgent_call_passes_slow_ones_and_a_cancelled_one_is_not_applied) {
    begin_scenario(2, 0, ROTA_NO_RUNS);
    world.options.call_ns = MILLISECONDS(20);
    for (int is_placed = 0; is_placed < 2; is_placed++) {
        node *origin = &world.nodes[is_placed];
        assert_in_range(rank_behind_slow_calls(origin, 1), 2, 4);
        assert_int_equal(rank_behind_slow_calls(origin, 0), 100);
        uint64_t before = world.history_count;
        call_with_priority(origin, 0);
        call_with_priority(origin, 0);
        placed_call *abandoned = call_with_priority(origin, 0);
        pass_time(MILLISECONDS(25));
        replica_cancel(origin->replica, abandoned, world.now);
        pass_time(SECONDS(1));
        assert_int_equal(world.history_count, before + 2);
        place(ROTA_PLACE_PIN, "0");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(a_call_whose_receipt_was_crowded_out_is_not_applied_again),
        SCENARIO(an_urgent_call_passes_slow_ones_and_a_cancelled_one_is_not_applied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
