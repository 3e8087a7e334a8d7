/* Following the plan: stopping, entering an epoch, and running locally or alone. */
#include "placement/inside.h"

#include <stdlib.h>
#include <string.h>

/* A step on state that only the engine has cannot be taken back, so it is always seen through. */
static void drop_job(member *self) {
    if (self->purpose != NO_JOB && self->purpose != TO_REPLY && self->state)
        self->purpose = STALE_JOB;
}

void begin_term(member *self, standing next) {
    term *present = &self->term;
    if (self->standing == IN_EPOCH)
        self->report.position = self->position;
    drop_job(self);
    clear_inputs(&present->queue);
    clear_frames(self);
    memset(present, 0, sizeof *present);
    TAILQ_INIT(&present->queue);
    present->is_owner = present->has_begun = next == RUNS_LOCALLY || next == RUNS_ALONE;
    present->run_at = self->waiting_since = self->now;
    self->report.proposal.count = 0;
    self->standing = next;
    resend_calls(self);
}

void note_begun(member *self) {
    self->position = (position){self->term.epoch, self->step};
    if (!self->term.has_begun)
        self->report.position = self->position;
    self->term.has_begun = true;
}

static void begin_measuring(member *self) {
    if (!self->balancer)
        self->balancer = calloc(1, sizeof *self->balancer);
    if (!(self->term.is_measured = self->balancer != NULL))
        return;
    if (self->plan.balanced.count == 0) /* a user has just asked, which is no flapping */
        self->balancer->changes = 0;
    begin_balancing(self->balancer, self->term.layout.renderers, self->sizes.part_count,
                    self->term.layout.members, self->now);
}

static void enter_epoch(member *self) {
    begin_term(self, IN_EPOCH);
    term *fresh = &self->term;
    const layout *given = &self->plan.layout;
    fresh->epoch = self->plan.epoch;
    fresh->layout = *given;
    fresh->owner = given->renderers[0];
    fresh->is_owner = fresh->owner == self->self;
    fresh->others = given->members & ~only(self->self);
    for (unsigned part = 0; part < self->sizes.part_count; part++)
        fresh->own_parts |= (uint32_t)(given->renderers[part] == self->self) << part;
    if (fresh->own_parts)
        fresh->co_renderers = machines_in(given->renderers, self->sizes.part_count) & fresh->others;
    if (given->mode == ROTA_PLACE_SPLIT && served_wish(&self->plan)->spec.kind == MEASURED)
        begin_measuring(self);
    if (given->source == self->self) {
        self->step++; /* so that there is news for every peer, and nothing counts as witnessed */
        if (fresh->is_owner)
            note_begun(self);
    }
}

/* A member that has restarted since it reported has forgotten its stop, or lost its state. */
static bool may_enter(const member *self) {
    const layout *given = &self->plan.layout;
    return self->plan.phase != STOPPING && self->report.stopped == self->plan.epoch &&
           self->state && self->fault.status == ROTA_OK &&
           strcmp(planned_program(&self->plan)->hash, self->report.program.hash) == 0 &&
           is_among(self->self, given->members) &&
           (given->source != self->self || !is_before(self->position, given->from));
}

static void leave(member *self, standing next) {
    self->report.left = self->seen_epoch;
    begin_term(self, next);
}

static void meet_epoch(member *self) {
    self->seen_epoch = self->plan.epoch;
    if (may_enter(self))
        enter_epoch(self);
    else if (self->standing == IN_EPOCH)
        leave(self, WAITS);
    else
        self->report.left = self->seen_epoch;
    take_early_messages(self);
}

static bool has_drained(const member *self) {
    const term *present = &self->term;
    if (self->standing != IN_EPOCH || !present->is_owner ||
        present->co_renderers & ~reachable(self) || self->now - present->stopping_at >= DRAIN_NS)
        return true;
    EACH_MACHINE (each, present->co_renderers)
        if (present->peers[each].finished < present->frames_out[0])
            return false;
    return self->purpose != TO_STEP && finished_through(self) >= present->frames_out[0];
}

static void obey_stop(member *self) {
    if (!self->term.stopping_at)
        self->term.stopping_at = self->now;
    if (self->report.stopped == self->plan.revision || !self->state || !has_drained(self))
        return;
    if (self->standing == IN_EPOCH && self->purpose == TO_STEP)
        drop_job(self);
    self->report.stopped = self->plan.revision;
    self->report.position = self->position;
    take_early_messages(self);
}

static bool lacks_a_machine(const member *self) {
    const term *present = &self->term;
    machine_set needed =
        present->co_renderers | only(present->owner) |
        (present->is_owner && !present->has_begun ? only(present->layout.source) : 0);
    return (needed & present->others & ~reachable(self)) || (present->others && !reachable(self));
}

static bool is_cut_off(member *self) {
    term *present = &self->term;
    if (self->standing == WAITS) {
        bool is_hopeful = self->is_current && self->plan.phase != RUNNING;
        return self->now - self->waiting_since >= (is_hopeful ? STALL_NS : ALONE_NS);
    }
    if (self->plan.phase == STOPPING)
        return self->now - present->stopping_at >= (self->is_current ? STALL_NS : ALONE_NS);
    if (!lacks_a_machine(self) && present->layout.mode != ROTA_PLACE_LOCAL)
        present->cut_off_at = 0;
    else if (!present->cut_off_at)
        present->cut_off_at = self->now;
    return !self->is_current && present->cut_off_at && self->now - present->cut_off_at >= ALONE_NS;
}

static void run_locally(member *self) {
    self->seen_epoch = self->plan.epoch;
    if (self->standing != RUNS_LOCALLY) {
        begin_term(self, RUNS_LOCALLY);
        take_early_messages(self);
    }
    self->position = self->report.position = (position){0};
}

void follow_plan(member *self) {
    if (self->knows_plan && is_local(&self->plan)) {
        run_locally(self);
        return;
    }
    if (self->standing == RUNS_LOCALLY)
        begin_term(self, WAITS);
    if (self->knows_plan && self->plan.epoch != self->seen_epoch)
        meet_epoch(self);
    if (self->fault.status != ROTA_OK) {
        if (self->standing != WAITS)
            leave(self, WAITS);
        return;
    }
    if (self->knows_plan && self->plan.phase == STOPPING)
        obey_stop(self);
    if (!self->state) /* its own long step is no sign of being cut off */
        self->waiting_since = self->now;
    if ((self->standing == WAITS || self->standing == IN_EPOCH) && self->state && is_cut_off(self))
        leave(self, program_in_force(self)->stops_alone ? HAS_HALTED : RUNS_ALONE);
}

/* With no lease, those that it cannot reach may have gone on without it. */
bool is_provisional(const member *self) {
    const term *present = &self->term;
    if (self->standing != IN_EPOCH)
        return self->standing == RUNS_ALONE;
    return !present->others || (!self->is_current && reachable(self) != present->others);
}
