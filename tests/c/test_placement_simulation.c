/* Seeded schedules of faults, wishes and calls. ROTA_SCHEDULES says how many, and ROTA_SEED where
 * they begin. The world checks frames, owners and replies as it goes. */
#include "world/world.h"

#if defined(__SANITIZE_THREAD__)
#define USUAL_SCHEDULES 20 /* it has one thread */
#elif defined(__SANITIZE_ADDRESS__)
#define USUAL_SCHEDULES 150
#else
#define USUAL_SCHEDULES 1000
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

static void wish_to_place(void) {
    char text[400] = "";
    unsigned kind = world.options.parts ? below(5) : 0;
    for (unsigned i = 0, count = kind == 1 ? world.options.parts : kind == 0; i < count; i++)
        sprintf(text + strlen(text), "%s%u", i ? "," : "", any_node()->number);
    if (kind == 2)
        sprintf(text, "m%u,m0", 1 + (unsigned)below(world.options.machines - 1));
    make_wish(kind ? ROTA_PLACE_SPLIT : ROTA_PLACE_PIN, kind == 3 ? "auto" : text);
}

static void keep_busy_for(uint64_t nanoseconds) {
    for (uint64_t until = world.now + nanoseconds; world.now < until;) {
        if (below(20) == 0)
            set_run_input(any_node());
        for (uint64_t calls = 1 + below(3); calls > 0; calls--)
            call_from(any_node(), below(2) ? 0 : (unsigned)below(8), below(30) == 0);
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

static void heal(void) {
    world.etcd_is_down = false;
    for (node *each = world.nodes; each < world.nodes + world.options.machines; each++) {
        each->cut_from = 0;
        each->lacks_etcd = false;
        boot(each);
    }
}

/* The last wish has its answer, and every machine is up and in its place. */
static bool is_whole(void) {
    const plan *last = world.etcd.plan;
    if (last->phase != RUNNING || last->answered != world.etcd.wish->id)
        return false;
    for (const node *each = world.nodes; each < world.nodes + world.options.machines; each++) {
        const report *said = member_report(each->member);
        const char *role = describe_member(each->member).role;
        if (each->thaws_at > world.now || !is_current(each) ||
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

static void place_until_granted(rota_place mode) {
    for (int tries = 0; tries == 0 || *world.etcd.plan->refusal; tries++) {
        ensure(tries < 5);
        if (mode == ROTA_PLACE_LOCAL)
            make_wish(mode, "");
        else
            wish_to_place();
        ensure(pass_until(is_quiet, MILLISECONDS(60000)));
    }
}

static void check_that_it_mends(void) {
    heal();
    world.options.reorders = false; /* real lanes never do, and an overtaken part counts as lost */
    ensure(pass_until(is_quiet, MILLISECONDS(60000)));
    marked_at = world.now;
    if (world.options.period_ns)
        ensure(pass_until(all_have_shown, MILLISECONDS(10000)));
}

/* Going local leaves every machine with everything, but for one that dies meanwhile. */
static void check_going_local(void) {
    node *dead = below(2) ? victim() : NULL;
    make_wish(ROTA_PLACE_LOCAL, "");
    pass_time(below(3 * world.options.delay_ns));
    if (dead)
        crash(dead);
    pass_time(below(MILLISECONDS(4000)));
    heal();
    ensure(pass_until(is_quiet, MILLISECONDS(60000)));
    place_until_granted(ROTA_PLACE_LOCAL);
    for (machine each = 0; each < world.options.machines; each++)
        member_want_state(world.nodes[each].member, world.now);
    pass_time(MILLISECONDS(300));
    for (machine each = 0; each < world.options.machines; each++)
        if (&world.nodes[each] != dead)
            check_lineage(world.nodes[each].stored_state);
}

static void begin_schedule(uint64_t seed) {
    uint64_t bits = rota_mix(seed + 1);
    unsigned machines = seed % 100 == 99 ? 64 : seed % 25 == 24 ? 7 + bits % 20 : 2 + bits % 4;
    unsigned parts = (unsigned[]){0, 0, 1, 4, 4, 5, 8, machines > 6 ? 32 : 3}[bits >> 8 & 7];
    begin_world((world_options){
        seed, machines, parts, .period_ns = bits >> 12 & 3 ? MILLISECONDS(100) : NO_RUNS,
        .stops_alone = (bits >> 16 & 7) == 0,
        .loss = (unsigned[]){0, 0, 10, parts > 8 ? 2 : 50}[bits >> 20 & 3],
        .delay_ns = MILLISECONDS(bits >> 24 & 1 ? 2 : 40), .reorders = (bits >> 28 & 3) == 0,
        .has_failing_parts = parts <= 8 && (bits >> 32 & 3) == 0});
    keep_busy_for(MILLISECONDS(200));
}

static void for_each_seed(void (*run)(void)) {
    uint64_t first = setting("ROTA_SEED", 0);
    uint64_t count = setting("ROTA_SCHEDULES", USUAL_SCHEDULES);
    size_t answered = 0;
    size_t provisional = 0;
    size_t epochs = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        begin_schedule(seed);
        run();
        answered += world.answered;
        provisional += world.provisional;
        epochs += world.epochs;
        end_world();
    }
    print_message("%ju schedules: %zu epochs, %zu answers, %zu of them provisional\n", count,
                  epochs, answered, provisional);
    assert_true(epochs >= 2 * count && provisional < answered / 2);
}

static void lose_one_at_a_time(void) {
    for (int round = 0; round < 3; round++) {
        keep_busy_for(below(MILLISECONDS(400)));
        if (is_local(world.etcd.plan) || below(2))
            wish_to_place();
        keep_busy_for(below(4 * world.options.delay_ns));
        world.etcd_is_down = below(6) == 0;
        if (!world.etcd_is_down || below(2))
            strike(victim());
        keep_busy_for(below(MILLISECONDS(below(3) ? 2500 : 7000)));
        heal();
        keep_busy_for(below(MILLISECONDS(300)));
        ensure(pass_until(is_whole, MILLISECONDS(60000)));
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
    wish_to_place();
    for (int round = 0; round < 10; round++) {
        keep_busy_for(below(below(3) ? 6 * world.options.delay_ns : MILLISECONDS(3000)));
        uint64_t choice = below(12);
        if (choice < 4)
            strike(victim());
        else if (choice < 7)
            wish_to_place();
        else if (choice == 7)
            make_wish(ROTA_PLACE_LOCAL, "");
        else if (choice == 8)
            split_in_two();
        else if (choice == 9)
            world.etcd_is_down = !world.etcd_is_down;
        else
            heal();
    }
    check_that_it_mends();
    place_until_granted(ROTA_PLACE_LOCAL);
}

TEST(acknowledged_input_is_applied_once_through_the_loss_of_any_one_machine) {
    for_each_seed(lose_one_at_a_time);
}

TEST(frames_are_whole_and_the_fleet_mends_after_any_faults) {
    for_each_seed(do_anything);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(acknowledged_input_is_applied_once_through_the_loss_of_any_one_machine),
        cmocka_unit_test(frames_are_whole_and_the_fleet_mends_after_any_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
