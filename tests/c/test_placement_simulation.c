/* Seeded schedules of faults, wishes and calls. ROTA_SCHEDULES says how many, and ROTA_SEED where
 * they begin. The world checks frames, owners, replies and lineage as it goes. */
#include "placement/recovery.h"
#include "world/world.h"

#if defined(__SANITIZE_THREAD__)
#define USUAL_SCHEDULES 20 /* it has one thread */
#elif defined(__SANITIZE_ADDRESS__)
#define USUAL_SCHEDULES 100
#else
#define USUAL_SCHEDULES 500
#endif

static uint64_t setting(const char *name, uint64_t usual) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : usual;
}

static node *any_node(void) {
    return &world.nodes[below(world.options.machines)];
}

/* The leader and the owner matter most. */
static node *victim(void) {
    machine chosen = below(2) ? leader_in(&world.etcd) : world.etcd.plan->layout.renderers[0];
    return chosen != NO_MACHINE && below(3) ? &world.nodes[chosen] : any_node();
}

static void wish_to_place(bool is_forced) {
    char text[400] = "";
    unsigned kind = world.options.parts ? below(5) : 0;
    for (unsigned i = 0, count = kind == 1 ? world.options.parts : kind == 0; i < count; i++)
        sprintf(text + strlen(text), "%s%u", i ? "," : "", any_node()->number);
    if (kind == 2)
        sprintf(text, "m%u,m0", 1 + (unsigned)below(world.options.machines - 1));
    make_wish(kind ? ROTA_PLACE_SPLIT : ROTA_PLACE_PIN, kind == 3 ? "auto" : text, is_forced);
}

static void cancel_at_times(node *origin, placed_call *call) {
    if (call && below(2)) {
        replica_cancel(origin->replica, call, world.now);
        after_event(origin);
    }
}

static void use_shared_state(void) {
    if (below(20) == 0)
        set_run_input(any_node(), below(1000));
    for (uint64_t calls = 1 + below(3); calls > 0; calls--)
        call_from(any_node(), below(2) ? 0 : (unsigned)below(8), below(30) == 0);
    node *hasty = any_node();
    cancel_at_times(hasty, below(8) ? NULL : call_with_priority(hasty, (int32_t)below(5) - 2));
    if (world.options.form == SHARED_MODULE) {
        read_from(any_node(), READS, false);
        cancel_at_times(hasty, below(2) ? NULL : read_from(hasty, ITERATES, below(2)));
    }
}

static void keep_busy_for(uint64_t nanoseconds) {
    for (uint64_t until = world.now + nanoseconds; world.now < until;) {
        if (world.options.form != SESSIONS_MODULE)
            use_shared_state();
        else
            for (uint64_t calls = 1 + below(3); calls > 0; calls--)
                use_any_session(any_node());
        pass_time(rota_min(until - world.now, below(MILLISECONDS(below(4) ? 120 : 4))));
    }
}

static void strike(node *struck) {
    switch (below(7)) {
    case 0:
    case 1:
        crash(struck);
        if (below(3) == 0)
            revoke_lease(struck->number);
        break;
    case 2:
        struck->thaws_at = world.now + below(MILLISECONDS(4000));
        break;
    case 3:
        struck->cut_from |= only(any_node()->number);
        break;
    case 4:
        struck->lacks_etcd = true;
        break;
    default:
        struck->cut_from = UINT64_MAX;
        struck->lacks_etcd = below(2);
    }
}

/* Of all machines or of some, at once or nearly. */
static void cut_power_widely(void) {
    bool is_total = below(2);
    for (machine each = 0; each < world.options.machines; each++) {
        if (is_total || below(2))
            crash(&world.nodes[each]);
        if (below(4) == 0)
            keep_busy_for(below(4 * world.options.delay_ns));
    }
}

/* So that those with the latest state are often the last. */
static void boot_some(void) {
    for (machine each = 0; each < world.options.machines; each++)
        if (below(2))
            boot(&world.nodes[each]);
}

static void upgrade(bool may_reset) {
    bool resets = may_reset && below(3) == 0;
    any_node()->cannot_stage = below(8) == 0;
    ask_for_upgrade(any_node(), resets, resets && below(2));
}

static void heal(void) {
    world.etcd_is_down = false;
    for (node *each = world.nodes; each < world.nodes + world.options.machines; each++) {
        each->cut_from = 0;
        each->lacks_etcd = each->cannot_stage = false;
        boot(each);
    }
}

/* The last wish has its answer, and every machine is up and in its place. */
static bool is_whole(void) {
    const plan *last = world.etcd.plan;
    if (last->phase != RUNNING || last->answered < world.etcd.wish->id)
        return false;
    for (const node *each = world.nodes; each < world.nodes + world.options.machines; each++) {
        const report *said = replica_report(each->replica);
        const char *role = describe_replica(each->replica).role;
        if (each->thaws_at > world.now || !is_current(each) || each->upgrade ||
            (is_local(last) ? strcmp(role, "local") != 0
                            : said->position.epoch != last->epoch || said->left == last->epoch))
            return false;
    }
    return true;
}

static bool is_quiet(void) {
    return is_whole() && world.calls_out == 0;
}

static uint64_t marked_at;

static bool all_have_shown(void) {
    for (machine each = 0; each < world.options.machines; each++)
        if (world.nodes[each].shown_at <= marked_at)
            return false;
    return true;
}

/* With every machine back, a user is needed only after etcd has lost its data. */
static bool needs_a_user(void) {
    fleet_view view = view_from(&world.etcd);
    return is_plan_lost(&view) && !recover_plan(&view, &(plan){0});
}

static size_t losses, user_decisions, streamed, expired, crowded_out;

static void settle(bool (*is_so)(void)) {
    if (!pass_until(is_so, MILLISECONDS(12000)) && needs_a_user()) {
        user_decisions++;
        world.has_one_line = false;
        make_wish(ROTA_PLACE_PIN, "0", true);
    }
    ensure(pass_until(is_so, MILLISECONDS(120000)));
}

static void place_until_granted(rota_place mode) {
    for (int tries = 0; tries == 0 || *world.etcd.plan->refusal; tries++) {
        ensure(tries < 5);
        pass_time(tries ? 2 * TICK_NS : 0); /* for links that have just healed */
        if (mode == ROTA_PLACE_LOCAL)
            make_wish(mode, "", false);
        else
            wish_to_place(is_local(world.etcd.plan));
        settle(is_quiet);
    }
}

static void check_that_it_mends(void) {
    heal();
    world.options.reorders = false; /* real lanes never do, and an overtaken part counts as lost */
    settle(is_quiet);
    marked_at = world.now;
    if (world.options.period_ns)
        ensure(pass_until(all_have_shown, MILLISECONDS(10000)));
}

/* Going local leaves every machine with everything, but for one that dies meanwhile. */
static void check_going_local(void) {
    if (is_local(world.etcd.plan))
        place_until_granted(ROTA_PLACE_PIN);
    node *dead = below(2) ? victim() : NULL;
    make_wish(ROTA_PLACE_LOCAL, "", false);
    pass_time(below(3 * world.options.delay_ns));
    if (dead)
        crash(dead);
    pass_time(below(MILLISECONDS(4000)));
    heal();
    settle(is_quiet);
    place_until_granted(ROTA_PLACE_LOCAL);
    for (node *each = world.nodes; each < world.nodes + world.options.machines; each++) {
        crash(each);
        if (each != dead)
            check_lineage(stored_state(each));
        if (each != dead && world.has_one_line)
            check_live_sessions(stored_sessions(each));
    }
}

static world_options options_for(uint64_t seed) {
    uint64_t bits = rota_mix(seed + 1);
    unsigned machines = seed % 100 == 99 ? 64 : seed % 25 == 24 ? 7 + bits % 20 : 2 + bits % 4;
    unsigned parts = (unsigned[]){0, 0, 1, 4, 4, 5, 8, machines > 6 ? 32 : 3}[bits >> 8 & 7];
    return (world_options){seed,
                           machines,
                           parts,
                           .period_ns = bits >> 12 & 3 ? MILLISECONDS(100) : ROTA_NO_RUNS,
                           .alone = (alone_policy[]){ALONE_SHOWS, ALONE_SHOWS, ALONE_RUNS,
                                                     ALONE_STOPS}[bits >> 16 & 3],
                           .stores_calls = bits >> 18 & 1,
                           .call_ns = bits >> 19 & 1 ? MILLISECONDS(1) : 0,
                           .loss = (unsigned[]){0, 0, 10, parts > 8 ? 2 : 50}[bits >> 20 & 3],
                           .delay_ns = MILLISECONDS(bits >> 24 & 1 ? 2 : 40),
                           .reorders = (bits >> 28 & 3) == 0,
                           .has_failing_parts = parts <= 8 && (bits >> 32 & 3) == 0,
                           .form = (bits >> 40 & 3) > (parts ? 2 : 0) ? SHARED_MODULE : ONE_ENTRY};
}

static void begin_with_shared_state(uint64_t seed) {
    begin_world(options_for(seed));
    if (below(2))
        keep_busy_for(MILLISECONDS(200));
}

static void begin_with_sessions(uint64_t seed) {
    world_options chosen = options_for(seed);
    chosen.form = SESSIONS_MODULE;
    chosen.parts = chosen.period_ns = chosen.stores_calls = 0;
    chosen.sessions = (session_limits){seed % 3 ? 64 : ROBOTS - 2, 1 << 20,
                                       MILLISECONDS(seed % 2 ? 600 : 600000)};
    begin_world(chosen);
}

/* A provisional answer may be taken back, and so may any before the first placement. */
static void begin_with_placed_sessions(uint64_t seed) {
    begin_with_sessions(seed);
    pass_time(MILLISECONDS(200));
    place_until_granted(ROTA_PLACE_PIN);
    world.has_one_line = world.options.alone != ALONE_RUNS;
}

static void for_each_seed(void (*begin)(uint64_t seed), void (*run)(void), uint64_t one_in) {
    uint64_t first = setting("ROTA_SEED", 0);
    uint64_t count = setting("ROTA_SCHEDULES", USUAL_SCHEDULES);
    count = (count + one_in - 1) / one_in;
    size_t answered = 0, provisional = 0, epochs = 0, upgrades = 0, recoveries = 0, kept = 0;
    losses = user_decisions = streamed = expired = crowded_out = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        begin(seed);
        run();
        check_nothing_is_lost();
        answered += world.answered;
        provisional += world.provisional;
        epochs += world.epochs;
        upgrades += world.upgrades;
        recoveries += world.recoveries;
        kept += world.kept;
        streamed += world.streamed;
        expired += world.expired;
        crowded_out += world.crowded_out;
        end_world();
    }
    print_message("%ju schedules: %zu epochs, %zu upgrades, %zu answers (%zu provisional), %zu "
                  "copies kept; %zu losses of etcd, %zu recovered and %zu left to a user\n",
                  count, epochs, upgrades, answered, provisional, kept, losses, recoveries,
                  user_decisions);
    print_message("%zu steps streamed, %zu sessions found expired, %zu starts refused\n", streamed,
                  expired, crowded_out);
    assert_true(count < 100 || streamed >= count);
    assert_true(count < 100 || world.options.form != SESSIONS_MODULE ||
                (expired >= count / 4 && crowded_out >= count));
    assert_true(count < 100 || (epochs >= 2 * count && upgrades >= count / 20 &&
                                provisional < answered / 4 && user_decisions < recoveries / 4));
}

static void lose_etcd(void) {
    losses++;
    lose_etcd_data();
}

/* No user overrules anything here, so one line of states must get through it all. */
static void fail_in_rounds(void) {
    for (int round = 0; round < 3; round++) {
        keep_busy_for(below(MILLISECONDS(400)));
        uint64_t choice = below(8);
        if (is_local(world.etcd.plan) || choice < 3)
            wish_to_place(is_local(world.etcd.plan) && below(8));
        else if (choice < 6)
            upgrade(false);
        keep_busy_for(below(below(2) ? 4 * world.options.delay_ns : MILLISECONDS(600)));
        world.etcd_is_down = below(6) == 0;
        if (below(10) == 0)
            lose_etcd();
        if (below(3) == 0)
            cut_power_widely();
        for (uint64_t strikes = below(3); strikes > 0; strikes--)
            strike(victim());
        keep_busy_for(below(MILLISECONDS(1000)));
        boot_some();
        keep_busy_for(below(MILLISECONDS(below(3) ? 1500 : 7000)));
        heal();
        keep_busy_for(below(MILLISECONDS(300)));
        settle(is_whole);
    }
    check_that_it_mends();
    check_going_local();
}

static void split_in_two(void) {
    machine_set side = below(UINT64_MAX);
    bool one_side_lacks_etcd = below(2);
    for (node *each = world.nodes; each < world.nodes + world.options.machines; each++) {
        each->cut_from = is_among(each->number, side) ? ~side : side;
        each->lacks_etcd = one_side_lacks_etcd && is_among(each->number, side);
    }
}

static void do_anything(void) {
    wish_to_place(below(4));
    for (int round = 0; round < 12; round++) {
        keep_busy_for(below(below(3) ? 6 * world.options.delay_ns : MILLISECONDS(4000)));
        uint64_t choice = below(20);
        if (choice < 4)
            strike(victim());
        else if (choice < 7)
            wish_to_place(below(2));
        else if (choice == 7)
            make_wish(ROTA_PLACE_LOCAL, "", below(4) == 0);
        else if (choice == 8)
            split_in_two();
        else if (choice == 9)
            world.etcd_is_down = !world.etcd_is_down;
        else if (choice == 10)
            cut_power_widely();
        else if (choice == 11 && below(2))
            lose_etcd();
        else if (choice < 15)
            upgrade(true);
        else if (choice < 17)
            boot_some();
        else
            heal();
    }
    check_that_it_mends();
    check_going_local();
}

TEST(answered_input_is_applied_once_through_any_crashes_and_upgrades) {
    for_each_seed(begin_with_shared_state, fail_in_rounds, 1);
}

TEST(whatever_a_user_replaces_is_kept_and_the_fleet_mends_after_any_faults) {
    for_each_seed(begin_with_shared_state, do_anything, 1);
}

TEST(each_session_goes_on_from_its_last_answer_through_any_crashes_and_upgrades) {
    for_each_seed(begin_with_placed_sessions, fail_in_rounds, 2);
}

TEST(sessions_keep_their_limit_and_match_the_disk_whatever_a_user_replaces) {
    for_each_seed(begin_with_sessions, do_anything, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answered_input_is_applied_once_through_any_crashes_and_upgrades),
        cmocka_unit_test(whatever_a_user_replaces_is_kept_and_the_fleet_mends_after_any_faults),
        cmocka_unit_test(
            each_session_goes_on_from_its_last_answer_through_any_crashes_and_upgrades),
        cmocka_unit_test(sessions_keep_their_limit_and_match_the_disk_whatever_a_user_replaces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
