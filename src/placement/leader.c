#include "placement/leader.h"

#include "base/error.h"
#include "placement/survey.h"
#include "placement/timing.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct deciding {
    const fleet_view *view;
    const plan *now;
    plan *next;
    uint64_t plan_age, wish_age;
} deciding;

static bool grant(plan *next, wish granted) {
    next->wish = granted;
    next->trying = (wish){0};
    next->answered = granted.id;
    next->refusal[0] = '\0';
    return true;
}

ROTA_PRINTF(3) static bool refuse(plan *next, uint64_t id, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(next->refusal, sizeof next->refusal, format, args);
    va_end(args);
    next->trying = (wish){0};
    next->answered = id;
    return true;
}

static bool refuse_for(const deciding *self, uint64_t id, machine_set lacking) {
    machine number = first_machine(lacking);
    return refuse(self->next, id, "machine %u cannot take part: %s", number,
                  why_left_out(self->view, number));
}

static bool stop(const deciding *self) {
    self->next->phase = STOPPING;
    return true;
}

static bool run_locally(plan *next) {
    next->phase = RUNNING;
    next->layout = (layout){0};
    return true;
}

static machine_set needed_for(const deciding *self, const wish *asked) {
    return (machines_in(asked->spec.machines, asked->spec.count) & ~joining_later(self->view)) |
           (self->now->wish.mode == ROTA_PLACE_LOCAL ? only(asked->donor) : 0);
}

/* The program runs on undisturbed while machines fetch it. */
static bool consider_wish(const deciding *self) {
    const wish *asked = self->view->wish;
    const wish *in_force = &self->now->wish;
    if (asked->mode == ROTA_PLACE_LOCAL && in_force->mode == ROTA_PLACE_LOCAL)
        return grant(self->next, *asked);
    if (asked->mode != ROTA_PLACE_LOCAL) {
        if (in_force->mode != ROTA_PLACE_LOCAL &&
            strcmp(asked->program.hash, in_force->program.hash) != 0)
            return refuse(self->next, asked->id, "another version was placed meanwhile");
        machine_set able = able_machines(self->view, &asked->program);
        machine_set preparing =
            preparing_machines(self->view, &asked->program) & ~joining_later(self->view);
        machine_set lacking = needed_for(self, asked) & ~able;
        if (lacking & ~preparing)
            return refuse_for(self, asked->id, lacking & ~preparing);
        if (preparing && self->wish_age < (lacking ? NAMED_FETCH_NS : FETCH_NS))
            return false;
        if (lacking)
            return refuse_for(self, asked->id, lacking);
    }
    self->next->trying = *asked;
    return stop(self);
}

/* Members of the layout that can run, and are still in its epoch. */
static machine_set sound_members(const deciding *self) {
    const plan *now = self->now;
    machine_set sound = now->layout.members & able_machines(self->view, planned_program(now));
    EACH_MACHINE (each, sound)
        if (self->view->reports[each]->left == now->epoch)
            sound &= ~only(each);
    return sound;
}

/* After an outage of etcd, members come back to it one by one, and have run on all the while. */
static bool awaits_return(const deciding *self, leader_clock *clock, uint64_t time,
                          machine_set lost) {
    machine_set absent = 0;
    EACH_MACHINE (each, lost & self->view->hears)
        absent |= self->view->reports[each] ? 0 : only(each);
    if (!absent || absent != lost)
        clock->absence_seen_at = 0;
    else if (!clock->absence_seen_at)
        clock->absence_seen_at = time;
    return clock->absence_seen_at && time - clock->absence_seen_at < PATIENCE_NS;
}

static bool note_witness(const deciding *self) {
    if (count_machines(in_epoch(self->view, self->now->epoch, self->now->layout.members)) > 1)
        self->next->witnessed = self->now->epoch;
    return self->next->witnessed != self->now->witnessed;
}

static bool rebalance(const deciding *self) {
    const plan *now = self->now;
    const spec *proposal = &self->view->reports[now->layout.renderers[0]]->proposal;
    if (now->wish.spec.kind != MEASURED || !has_owner(self->view, now->layout.members) ||
        proposal->count != now->wish.program.part_count)
        return false;
    self->next->balanced = *proposal;
    return stop(self);
}

static bool watch_running(const deciding *self, leader_clock *clock, uint64_t time) {
    bool is_asked = self->view->wish->id > self->now->answered;
    if (is_local(self->now))
        return is_asked && consider_wish(self);
    machine_set members = self->now->layout.members;
    machine_set lost = members & ~sound_members(self);
    bool has_new_witness = note_witness(self);
    if (awaits_return(self, clock, time, lost))
        return has_new_witness;
    if (lost || !are_all_linked(self->view, members))
        return stop(self);
    return (is_asked && consider_wish(self)) || (has_newcomer(self->view) && stop(self)) ||
           rebalance(self) || has_new_witness;
}

static bool give_up_start(const deciding *self) {
    self->next->is_undoing = self->now->trying.id != 0;
    return stop(self);
}

/* Nothing is mirrored afterwards, so a member that went on without the state would never get it. */
static bool watch_going_local(const deciding *self, machine_set sound) {
    machine_set behind = sound & ~in_epoch(self->view, self->now->epoch, sound);
    if (!behind)
        return grant(self->next, self->now->trying) && run_locally(self->next);
    bool can_arrive = linked_to(self->view, self->now->layout.source, behind) == behind;
    return (!can_arrive || self->plan_age >= HANDOVER_NS) && give_up_start(self);
}

static bool watch_starting(const deciding *self) {
    const plan *now = self->now;
    machine_set sound = sound_members(self);
    if (has_owner(self->view, sound)) {
        if (now->layout.mode == ROTA_PLACE_LOCAL)
            return watch_going_local(self, sound);
        self->next->phase = RUNNING;
        return !now->trying.id || grant(self->next, now->trying);
    }
    machine_set pair = only(now->layout.source) | only(now->layout.renderers[0]);
    bool can_arrive = !(pair & ~sound) && are_all_linked(self->view, pair);
    return (!can_arrive || self->plan_age >= HANDOVER_NS) && give_up_start(self);
}

/* Whether every report has come that could hold an acknowledged input, or is worth a wait. */
static bool have_gathered(const deciding *self, machine_set stopped) {
    const fleet_view *view = self->view;
    const plan *now = self->now;
    machine_set awaited = able_machines(view, planned_program(now)) & ~stopped;
    machine_set missing = now->layout.members & ~stopped;
    bool is_owned = has_owner(view, stopped);
    if (!now->layout.members && is_among(now->trying.donor, awaited)) /* it is in a long step */
        return self->plan_age >= HANDOVER_NS;
    machine_set heard = 0;
    EACH_MACHINE (each, is_owned ? only(now->layout.renderers[0]) : stopped)
        heard |= view->reports[each]->hears;
    if (awaited & heard && self->plan_age < PATIENCE_NS)
        return false;
    if ((missing & awaited || !are_all_linked(view, now->layout.members & stopped)) &&
        self->plan_age < GRACE_NS)
        return false;
    machine_set fresh = freshest(view, stopped);
    uint64_t epoch = fresh ? view->reports[first_machine(fresh)]->position.epoch : 0;
    /* A member that has restarted has forgotten whatever input it held. */
    machine_set restarted = in_epoch(view, 0, now->layout.members & stopped);
    bool lacks_several = count_machines(missing | restarted) > 1;
    if (is_owned || !missing || (epoch == now->epoch && !lacks_several))
        return true;
    return !(missing & awaited) && (self->plan_age >= PATIENCE_NS || (fresh && !lacks_several));
}

/* An owner that began may have acknowledged input, and then there is no way back. */
static void settle_failed_start(const deciding *self, machine_set stopped) {
    const plan *now = self->now;
    machine_set fresh = freshest(self->view, stopped);
    if (now->trying.mode != ROTA_PLACE_LOCAL && fresh &&
        self->view->reports[first_machine(fresh)]->position.epoch == now->epoch)
        grant(self->next, now->trying);
    else
        refuse(self->next, now->trying.id, "the state did not get from machine %u to %s",
               now->layout.source,
               now->trying.mode == ROTA_PLACE_LOCAL ? "the others" : "the new owner");
    self->next->is_undoing = false;
}

static bool start(const deciding *self, const wish *served, machine source, machine_set members) {
    plan *next = self->next;
    layout *made = &next->layout;
    *made = (layout){served->mode, members, source, self->view->reports[source]->position};
    const spec *shares = served->spec.kind == MEASURED ? &next->balanced : &served->spec;
    if (next->trying.id)
        next->balanced = (spec){0};
    if (served->mode == ROTA_PLACE_SPLIT)
        assign_parts(shares, members, served->program.part_count, made->renderers);
    else
        memset(made->renderers,
               shares->count && is_among(shares->machines[0], members) ? shares->machines[0]
                                                                       : source,
               sizeof made->renderers);
    next->phase = STARTING;
    next->epoch = self->now->revision;
    return true;
}

/* Returns false, with the wish refused, if it cannot be tried. */
static bool try_wish(const deciding *self, machine source, machine_set stopped) {
    const wish *trying = &self->next->trying;
    machine_set members =
        is_among(source, stopped) ? group_around(self->view, source, &trying->spec, stopped) : 0;
    machine_set lacking = (needed_for(self, trying) | only(source)) & ~members;
    if (!lacking)
        return start(self, trying, source, members);
    return !refuse_for(self, trying->id, is_among(source, lacking) ? only(source) : lacking);
}

/* With the state nowhere to be had, a user who asks again accepts the donor's. */
static bool overrule(const deciding *self, machine_set stopped) {
    const wish *asked = self->view->wish;
    if (self->next->trying.id)
        return refuse(self->next, self->next->trying.id, "the machines with the state have gone");
    if (asked->id <= self->next->answered)
        return false;
    if (asked->mode == ROTA_PLACE_LOCAL)
        return grant(self->next, *asked) && run_locally(self->next);
    if (strcmp(asked->program.hash, self->now->wish.program.hash) != 0) {
        self->next->wish = (wish){0}; /* the wish is then taken up from there */
        return run_locally(self->next);
    }
    self->next->trying = *asked;
    try_wish(self, asked->donor, stopped);
    return true;
}

static bool watch_stopping(const deciding *self) {
    plan *next = self->next;
    machine_set stopped = stopped_machines(self->view);
    if (!have_gathered(self, stopped))
        return false;
    if (next->is_undoing)
        settle_failed_start(self, stopped);
    if (next->wish.mode == ROTA_PLACE_LOCAL)
        return (next->trying.id && try_wish(self, next->trying.donor, stopped)) ||
               run_locally(next);
    machine source =
        choose_source(self->view, stopped, next->trying.id ? &next->trying.spec : &next->wish.spec);
    if (source == NO_MACHINE)
        return overrule(self, stopped) || self->now->is_undoing;
    return (next->trying.id && try_wish(self, source, stopped)) ||
           start(self, &next->wish, source,
                 group_around(self->view, source, &next->wish.spec, stopped));
}

bool decide(const fleet_view *view, leader_clock *clock, uint64_t now, plan *next) {
    if (!clock->plan_seen_at || clock->revision != view->plan->revision)
        *clock = (leader_clock){view->plan->revision, now, clock->wish, clock->wish_seen_at};
    if (clock->wish != view->wish->id) {
        clock->wish = view->wish->id;
        clock->wish_seen_at = now;
    }
    *next = *view->plan;
    deciding self = {view, view->plan, next, now - clock->plan_seen_at, now - clock->wish_seen_at};
    switch (view->plan->phase) {
    case STOPPING:
        return watch_stopping(&self);
    case STARTING:
        return watch_starting(&self);
    default:
        return watch_running(&self, clock, now);
    }
}
