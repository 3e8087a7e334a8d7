/* Following the plan: stopping, entering an epoch, and running locally or alone. */
#include "placement/replica_state.h"

#include <stdlib.h>

/* A step on state that only the engine has cannot be taken back, so it is always seen through. */
static void drop_job(replica *self) {
    if (self->purpose == NO_JOB || self->purpose == TO_REPLY ||
        (!self->state && self->job.kind != CALLS_AT_ONCE))
        return;
    self->purpose = STALE_JOB;
    if (!self->is_closed)
        withdraw_batch(self);
}

void take_role(replica *self, role_kind next) {
    role *present = &self->role;
    drop_job(self);
    clear_inputs(&present->queue);
    clear_frames(self);
    clear_sessions(&present->changes);
    memset(present, 0, sizeof *present);
    open_sessions(&present->changes);
    open_queue(&present->queue);
    present->kind = next;
    present->is_owner = present->has_begun = next == RUNS_LOCALLY || next == RUNS_ALONE;
    self->waiting_since = self->now;
    rota_run_schedule_stop(&self->schedule);
    self->report.proposal.count = 0;
    resend_calls(self);
    if (present->has_begun) /* receipts that it has already are answered from this */
        store_change(self, (state_change){.is_awaited = true});
}

void store_step(replica *self, state_change change) {
    role *present = &self->role;
    bool is_first = present->kind == IN_EPOCH && !present->has_begun;
    if (present->kind == IN_EPOCH) {
        position reached = {present->epoch, self->step};
        ROTA_ASSERT(is_before(self->position, reached) && self->obeyed == present->epoch);
        self->position = reached;
        self->has_own_calls = self->is_kept = false;
        self->has_new_provenance = present->has_begun = true;
    }
    store_change(self, change);
    if (is_first)
        report_once_stored(self);
}

void note_own_call(replica *self) {
    self->has_new_provenance |= !self->has_own_calls;
    self->has_own_calls = true;
    self->is_kept = false;
}

/* The user has begun afresh without this copy, which may have calls that no other has. */
static void begin_era(replica *self, const plan *first) {
    if (self->role.kind == IN_EPOCH)
        take_role(self, WAITS);
    if (self->position.epoch)
        note_own_call(self);
    self->position = (position){0};
    self->unreported = (unreported){0};
    self->obeyed = self->seen_epoch = self->report.left = 0;
    self->report.since = first->serial;
}

void learn_plan(replica *self, const plan *given) {
    bool is_forgotten = has_forgotten(given, &self->plan);
    if (is_forgotten != (self->report.remembered.era != 0))
        self->report.remembered = is_forgotten ? self->plan : (plan){0};
    self->knows_plan |= !is_forgotten || is_local(&self->plan);
    self->is_current &= !is_forgotten;
    if (is_forgotten || (given->era == self->plan.era && given->serial == self->plan.serial))
        return;
    if (given->era != self->plan.era)
        begin_era(self, given);
    self->plan = *given;
    self->report.number = self->self;
    self->has_new_provenance = true;
    store_change(self, (state_change){.is_awaited = true});
}

static void begin_measuring(replica *self) {
    if (!self->balancer)
        self->balancer = calloc(1, sizeof *self->balancer);
    if (!(self->role.is_measured = self->balancer != NULL))
        return;
    if (self->plan.balanced.count == 0) /* a user has just asked, which is no flapping */
        self->balancer->changes = 0;
    begin_balancing(self->balancer, self->role.layout.renderers, self->sizes.part_count,
                    self->role.layout.members, self->now);
}

/* Returns false, with a fault, if memory has run out. */
static bool reset_state(replica *self) {
    session_table ended;
    open_sessions(&ended);
    blob *initial = self->sizes.has_sessions ? retain_blob(self->state)
                                             : self->host.make_initial_state(self->host.context);
    bool has_room = initial && replace_sessions(self, &ended, true);
    if (has_room) {
        replace_blob(&self->state, initial);
        clear_ledger(&self->ledger);
        self->position = (position){0};
        self->has_own_calls = false;
        self->has_new_provenance = true;
        store_change(self, (state_change){shared_state(self), .replaces_receipts = true,
                                          .sessions = &ended});
    }
    release_blob(initial);
    clear_sessions(&ended);
    return has_room || !rota_fail_memory(&self->fault);
}

static void enter_epoch(replica *self) {
    take_role(self, IN_EPOCH);
    role *fresh = &self->role;
    const layout *given = &self->plan.layout;
    ROTA_ASSERT(is_before(self->position, (position){self->plan.epoch, 0}));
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
    if (given->source != self->self || (given->resets && !reset_state(self)))
        return;
    self->step++; /* so that there is news for every peer */
    if (fresh->is_owner)
        store_step(self, (state_change){0});
}

/* A replica that has restarted since it reported has forgotten its stop. */
static bool may_enter(const replica *self) {
    const layout *given = &self->plan.layout;
    return self->plan.phase != STOPPING && self->obeyed == self->plan.epoch && self->state &&
           self->fault.status == ROTA_OK &&
           strcmp(planned_program(&self->plan)->hash, self->report.program.hash) == 0 &&
           is_among(self->self, given->members) &&
           (given->source != self->self || !is_before(self->position, given->from));
}

/* A state from before the fleet's line began may have calls that the line lacks. */
bool must_keep_copy(const replica *self) {
    const plan *now = &self->plan;
    position at = self->position;
    bool is_apart = at.epoch && at.epoch < now->origin && !is_same_position(at, now->base);
    return self->knows_plan && !is_local(now) && now->epoch != self->seen_epoch && !self->is_kept &&
           (self->has_own_calls || is_apart) &&
           (now->layout.source != self->self || now->layout.resets) && may_enter(self);
}

static void leave(replica *self, role_kind next) {
    self->report.left = self->seen_epoch;
    take_role(self, next);
}

static void meet_epoch(replica *self) {
    self->seen_epoch = self->plan.epoch;
    if (may_enter(self))
        enter_epoch(self);
    else if (self->role.kind == IN_EPOCH)
        leave(self, WAITS);
    else
        self->report.left = self->seen_epoch;
    take_early_messages(self);
}

static bool has_drained(const replica *self) {
    const role *present = &self->role;
    if (present->kind != IN_EPOCH || !present->is_owner ||
        present->co_renderers & ~reachable(self) || self->now - present->stopping_at >= DRAIN_NS)
        return true;
    EACH_MACHINE (each, present->co_renderers)
        if (present->peers[each].finished < present->frames_out[0])
            return false;
    return self->purpose != TO_STEP && finished_through(self) >= present->frames_out[0];
}

static void obey_stop(replica *self) {
    if (!self->role.stopping_at)
        self->role.stopping_at = self->now;
    if (self->obeyed == self->plan.serial || !self->state || !has_drained(self))
        return;
    if (self->role.kind == IN_EPOCH && self->purpose == TO_STEP)
        drop_job(self);
    self->obeyed = self->plan.serial;
    report_once_stored(self);
    take_early_messages(self);
}

static bool lacks_a_machine(const replica *self) {
    const role *present = &self->role;
    machine_set needed =
        present->co_renderers | only(present->owner) |
        (present->is_owner && !present->has_begun ? only(present->layout.source) : 0);
    return (needed & present->others & ~reachable(self)) || (present->others && !reachable(self));
}

static bool is_cut_off(replica *self) {
    role *present = &self->role;
    if (present->kind == WAITS) {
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

/* A copy that was local when it was stored does not wait long for etcd. */
static void run_locally(replica *self) {
    self->seen_epoch = self->plan.epoch;
    if (self->role.kind != RUNS_LOCALLY &&
        (self->knows_plan || self->now - self->created_at >= PATIENCE_NS)) {
        take_role(self, RUNS_LOCALLY);
        take_early_messages(self);
    }
}

void follow_plan(replica *self) {
    if (is_local(&self->plan)) {
        run_locally(self);
        return;
    }
    bool is_keeping = must_keep_copy(self);
    if (self->role.kind == RUNS_LOCALLY || (is_keeping && self->role.kind != WAITS))
        take_role(self, WAITS);
    if (is_keeping)
        return;
    if (self->knows_plan && self->plan.epoch != self->seen_epoch)
        meet_epoch(self);
    if (self->fault.status != ROTA_OK) {
        if (self->role.kind != WAITS)
            leave(self, WAITS);
        return;
    }
    if (self->knows_plan && self->plan.phase == STOPPING)
        obey_stop(self);
    if (!self->state) /* its own long step is no sign of being cut off */
        self->waiting_since = self->now;
    if ((self->role.kind == WAITS || self->role.kind == IN_EPOCH) && self->state &&
        is_cut_off(self))
        leave(self, policy_alone(self) == ALONE_STOPS ? HAS_HALTED : RUNS_ALONE);
}

alone_policy policy_alone(const replica *self) {
    alone_policy planned = program_in_force(self)->alone;
    if (planned != ALONE_UNSTATED)
        return planned;
    return self->report.program.alone == ALONE_RUNS ? ALONE_RUNS : ALONE_SHOWS;
}
