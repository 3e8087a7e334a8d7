/* This machine's part in the upgrade of a placed program. The host's job stages, drains and
 * switches, and waits here between those for the leader's word.
 *
 * No state depends on it. A machine that gives up at any point is like one that was away, and
 * fetches the new version if the fleet goes on to it. */
#include "base/wait.h"
#include "fleet/fleet_state.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST_WAIT_NS (2 * NAMED_FETCH_NS)

struct fleet_upgrade {
    fleet *fleet;
    char name[MAX_PROGRAM_NAME + 1];
    placement *placement; /* null if the fleet has no room for it */
    shared_file file;
    uint64_t id; /* 0 until its own order is written */

    bool is_own, resets;
    bool is_waiting, is_switching;
    upgrade_stage stage;
    rota_deadline until;
    rota_error outcome;
    sem_t has_turn;

    bool is_ordered;
    _Atomic bool has_answer;
    rota_error answer;
    sem_t is_answered;
};

static bool is_pending(const placement *self) {
    return has_open_upgrade(self) && self->wish.id != self->plan.trying.id &&
           self->wish.id != self->upgrade && !is_local(&self->plan) && !self->upgrading;
}

bool wants_upgrade(const placement *self) {
    return is_pending(self) && self->hosted && self->wish.donor != self->fleet->self;
}

bool is_switching(const placement *self) {
    return self->upgrading && self->upgrading->is_switching;
}

const shared_file *staged_file(const placement *self) {
    return self->upgrading ? &self->upgrading->file : NULL;
}

static void set_stage(placement *self, uint64_t id, upgrade_stage stage, const char *failure) {
    self->upgrade = id;
    self->stage = stage;
    snprintf(self->upgrade_failure, REASON_ROOM, "%.*s", REASON_ROOM - 1, failure);
    self->has_news = true;
}

/* A host that succeeded without staging had this version and these settings already. */
void note_upgrade_loaded(placement *self, uint64_t id, const rota_error *outcome) {
    if (self->upgrade != id)
        set_stage(self, id, outcome->status ? CANNOT_UPGRADE : DRAINED, outcome->message);
}

static const char *why_off(const fleet_upgrade *self, upgrade_turn turn) {
    const fleet *in = self->fleet;
    if (in->is_leaving)
        return "the server is shutting down";
    if (turn == UNSTAGE || self->has_answer)
        return "the fleet has called the upgrade off";
    if (self->id && !in->is_current)
        return "this machine has lost etcd";
    return in->now >= self->until ? "the fleet has not gone on with the upgrade in time" : NULL;
}

static void tell_host(fleet_upgrade *self, upgrade_turn turn) {
    bool may_go_on = turn == SWITCH || (turn == DRAIN && self->stage == STAGED);
    const char *why = may_go_on ? NULL : why_off(self, turn);
    self->is_switching |= turn == SWITCH;
    if (!self->is_waiting || (!may_go_on && !why))
        return;
    if (why)
        rota_error_set(&self->outcome, ROTA_CLOSED, "%s", why);
    self->is_waiting = false;
    sem_post(&self->has_turn);
}

/* The same upgrade, asked of several machines at once, is made once for all who asked. */
static void follow_same_wish(fleet_upgrade *self, const plan *now, const wish *latest) {
    if (self->is_own && self->id && latest->id > self->id && latest->id > now->answered &&
        !self->outcome.status && turn_of_upgrade(self->id, now, latest) != SWITCH &&
        !self->is_switching && latest->is_upgrade && latest->resets == self->resets &&
        is_same_offer(&latest->program, &self->file.program))
        self->id = latest->id;
}

void tend_upgrade(placement *self) {
    fleet_upgrade *going = self->upgrading;
    if (going)
        follow_same_wish(going, &self->plan, &self->wish);
    if (going && going->id && (going->id != self->upgrade || going->stage != self->stage))
        set_stage(self, going->id, going->stage, "");
    if (is_pending(self) && self->wish.donor == self->fleet->self)
        set_stage(self, self->wish.id, CANNOT_UPGRADE, "it no longer has the file");
    /* Its own wish may be written before the watch brings it. */
    bool is_known = self->upgrade && !(going && (!going->id || going->id > self->wish.id));
    upgrade_turn turn =
        is_known ? turn_of_upgrade(self->upgrade, &self->plan, &self->wish) : KEEP_STAGED;
    if (going)
        tell_host(going, turn);
    else if (turn == UNSTAGE || turn == SWITCH)
        self->stage = NOT_STAGED;
    if (!going && turn == UNSTAGE)
        self->upgrade = 0;
}

static void begin_waiting(void *argument) {
    fleet_upgrade *self = argument;
    if (!(self->placement = make_placement(self->fleet, self->name)))
        return;
    self->placement->upgrading = self;
    self->placement->has_news = self->is_waiting = true;
    self->stage = self->stage == NOT_STAGED ? STAGED : DRAINED;
    self->until = rota_after(MOST_WAIT_NS);
}

static rota_status await_turn(fleet_upgrade *self, rota_error *error) {
    rota_await_semaphore(&self->has_turn);
    if (self->outcome.status != ROTA_OK)
        *error = self->outcome;
    return self->outcome.status;
}

static void hear_answer(void *context, const rota_error *outcome, json_t *description) {
    (void)description;
    fleet_upgrade *self = context;
    self->answer = *outcome;
    self->has_answer = true;
    sem_post(&self->is_answered);
}

rota_status fleet_stage_upgrade(fleet *in, const program_version *next, uint64_t id, bool resets,
                                fleet_upgrade **begun, rota_error *error) {
    fleet_upgrade *self = *begun = malloc(sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    *self = (fleet_upgrade){in, .id = id, .is_own = !id, resets};
    snprintf(self->name, sizeof self->name, "%s", next->name);
    sem_init(&self->has_turn, 0, 0);
    sem_init(&self->is_answered, 0, 0);
    ROTA_TRY(open_shared_file(&self->file, next, error));
    ROTA_TRY(check_sizes(next->program, error));
    inbox_call(&in->box, begin_waiting, self);
    if (!self->placement)
        return rota_fail_memory(error);
    if (!id) {
        wish wanted = {.program = self->file.program, .is_upgrade = true, resets};
        ROTA_TRY(order_upgrade(in, self->name, &wanted, next->base, &self->id, hear_answer, self,
                               error));
        self->is_ordered = true;
    }
    return await_turn(self, error);
}

rota_status fleet_await_switch(fleet_upgrade *self, rota_error *error) {
    inbox_call(&self->fleet->box, begin_waiting, self);
    return await_turn(self, error);
}

typedef struct ending {
    const fleet_upgrade *upgrade;
    const rota_error *outcome;
} ending;

static void end_upgrade(void *argument) {
    const ending *given = argument;
    const fleet_upgrade *self = given->upgrade;
    self->placement->upgrading = NULL;
    if (self->id)
        set_stage(self->placement, self->id, given->outcome->status ? CANNOT_UPGRADE : NOT_STAGED,
                  given->outcome->message);
}

rota_status fleet_end_upgrade(fleet_upgrade *self, rota_error *outcome) {
    if (!self)
        return outcome->status;
    if (self->placement)
        inbox_call(&self->fleet->box, end_upgrade, &(ending){self, outcome});
    if (self->is_ordered) {
        rota_await_semaphore(&self->is_answered);
        if (self->answer.status != ROTA_OK)
            *outcome = self->answer;
    }
    close_shared_file(&self->file);
    free(self);
    return outcome->status;
}
