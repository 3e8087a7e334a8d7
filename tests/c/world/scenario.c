#include "scenario.h"

void begin_scenario(unsigned machines, unsigned parts, uint64_t period_ns) {
    begin_world((world_options){1, machines, parts, period_ns, .delay_ns = MILLISECONDS(2)});
    pass_time(SECONDS(1));
}

int end_scenario(void **unused) {
    (void)unused;
    end_world();
    return 0;
}

bool has_answer(void) {
    return world.etcd.plan->phase == RUNNING && world.etcd.plan->answered == world.etcd.wish->id;
}

void await_answer(void) {
    assert_true(pass_until(has_answer, SECONDS(30)));
    pass_time(MILLISECONDS(200));
}

void wish_for(rota_place mode, const char *text) {
    make_wish(mode, text, false);
    await_answer();
}

void place_from(const char *machine_text) {
    make_wish(ROTA_PLACE_PIN, machine_text, true);
    await_answer();
    assert_string_equal(world.etcd.plan->refusal, "");
}

void place(rota_place mode, const char *text) {
    wish_for(mode, text);
    assert_string_equal(world.etcd.plan->refusal, "");
}

const char *renderers(void) {
    static char text[ROTA_MAX_PARTS + 1];
    memset(text, 0, sizeof text);
    for (unsigned part = 0; part < world.options.parts; part++)
        text[part] = (char)('0' + world.etcd.plan->layout.renderers[part]);
    return text;
}

const char *role_on(machine number) {
    return describe_replica(world.nodes[number].replica).role;
}

uint64_t frames_in(machine number, uint64_t nanoseconds) {
    uint64_t before = world.nodes[number].frames;
    pass_time(nanoseconds);
    return world.nodes[number].frames - before;
}

void cut_off(machine number, bool is_cut, bool from_etcd) {
    world.nodes[number].cut_from = is_cut ? UINT64_MAX : 0;
    world.nodes[number].lacks_etcd = is_cut && from_etcd;
    pass_time(SECONDS(5));
}

bool is_serving(machine number) {
    return describe_replica(world.nodes[number].replica).is_serving;
}

bool is_answered(machine number) {
    size_t before = world.answered;
    call_from(&world.nodes[number], 0, false);
    pass_time(SECONDS(1));
    return world.answered > before;
}

bool is_stopping(void) {
    return world.etcd.plan->phase == STOPPING;
}

void crash_all(void) {
    for (machine each = 0; each < world.options.machines; each++)
        crash(&world.nodes[each]);
}

void boot_all(void) {
    for (machine each = 0; each < world.options.machines; each++)
        boot(&world.nodes[each]);
    pass_time(SECONDS(5));
}
