/* Sessions, as a part of the replicated state. Every member has them all, and only the owner begins
 * and ends them. Updates and the disk get just those that have changed.
 *
 * Idle time is time for which this machine has served as the owner, so no two clocks are compared,
 * and a session does not expire while it cannot be called. */
#include "placement/replica_state.h"

#define MOST_KEPT_CHANGES 4096     /* a peer that lacks more gets all sessions */
#define MOST_GAP_NS (20 * TICK_NS) /* between events; in a longer one the process was frozen */

static session_limits limits_in_force(const replica *self) {
    session_limits limits = program_in_force(self)->sessions;
    limits.bytes = rota_min(limits.bytes, MAX_PLACED_SESSION_BYTES);
    return limits;
}

void count_idle_time(replica *self) {
    if (self->is_counting)
        self->served_ns += rota_min(self->now - self->counted_at, MOST_GAP_NS);
    self->counted_at = self->now;
    self->is_counting = may_change_state(self) && !why_refusing(self);
}

void forget_idle_times(replica *self) {
    session *each;
    TAILQ_FOREACH(each, &self->sessions->all, link) {
        each->used_at = self->served_ns;
    }
}

bool replica_copy_sessions(const replica *self, const session_id *only, session_table *into,
                           uint64_t now) {
    return select_sessions(into, self->sessions, only, now - self->served_ns);
}

/* The new ones go in first, with no state, since only that can fail. */
static bool make_room(session_table *live, const session_table *changes) {
    size_t before = live->count;
    const session *each;
    TAILQ_FOREACH(each, &changes->all, link) {
        if (!each->state || find_session(live, &each->id) || put_session(live, &each->id, NULL, 0))
            continue;
        while (live->count > before)
            drop_session(live, TAILQ_LAST(&live->all, session_list));
        return false;
    }
    return true;
}

/* Returns false, with nothing changed, if memory has run out. */
static bool take_changes(replica *self, const session_table *changes) {
    return make_room(self->sessions, changes) &&
           apply_sessions(self->sessions, changes, self->served_ns);
}

static void note_for_peers(replica *self, const session_table *changes, uint64_t step) {
    role *present = &self->role;
    const session *each;
    TAILQ_FOREACH(each, &changes->all, link) {
        session *noted = put_session(&present->changes, &each->id, each->state, 0);
        if (noted)
            noted->step = step;
        else
            present->forgotten_step = step;
    }
    while (present->changes.count > MOST_KEPT_CHANGES) {
        session *oldest = TAILQ_FIRST(&present->changes.all);
        present->forgotten_step = rota_max(present->forgotten_step, oldest->step);
        drop_session(&present->changes, oldest);
    }
}

static bool make_changes(replica *self, const session_table *changes) {
    if (!take_changes(self, changes))
        return false;
    if (self->role.others)
        note_for_peers(self, changes, self->step + 1);
    return true;
}

static bool has_waiting_input(const replica *self, const session_id *id) {
    EACH_INPUT (each, &self->role.queue)
        if (is_same_session(&each->session.id, id))
            return true;
    EACH_INPUT (each, &self->waiting)
        if (is_same_session(&each->session.id, id))
            return true;
    return false;
}

void expire_sessions(replica *self) {
    uint64_t idle_ns = limits_in_force(self).idle_ns;
    session_table ended;
    open_sessions(&ended);
    for (const session *each = TAILQ_FIRST(&self->sessions->all);
         each && self->is_counting && idle_ns && self->served_ns - each->used_at >= idle_ns;
         each = TAILQ_NEXT(each, link))
        if (!has_waiting_input(self, &each->id) && !put_session(&ended, &each->id, NULL, 0))
            break;
    if (ended.count > 0 && make_changes(self, &ended)) {
        self->step++;
        self->expired_sessions += ended.count;
        store_step(self, (state_change){.sessions = &ended, .is_awaited = true});
    }
    clear_sessions(&ended);
}

static size_t count_starts(const replica *self) {
    size_t count = 0;
    const job_input *taken = self->job.inputs;
    EACH_INPUT (each, &self->batch)
        count += (taken++)->status == ROTA_OK && each->session.starts &&
                 !find_session(self->sessions, &each->session.id);
    return count;
}

void lend_session(replica *self, const session_call *call, job_input *into) {
    session_limits limits = limits_in_force(self);
    rota_error refusal;
    if (check_session_call(self->sessions, call, &limits, self->sizes.session,
                           call->starts ? count_starts(self) : 0, &refusal) != ROTA_OK)
        fail_input(into, &refusal);
    else
        into->session = retain_blob(call->starts ? self->initial_session
                                                 : find_session(self->sessions, &call->id)->state);
}

bool settle_sessions(replica *self, session_table *changes) {
    const job_input *done = self->job.inputs;
    EACH_INPUT (each, &self->batch) {
        const job_input *result = done++;
        const session_call *call = &each->session;
        session *used = call->id.size ? find_session(self->sessions, &call->id) : NULL;
        if (used)
            touch_session(self->sessions, used, self->served_ns);
        if (call->id.size && result->status == ROTA_OK && is_change(each) &&
            !put_session(changes, &call->id, call->ends ? NULL : result->session, 0))
            return false;
    }
    return make_changes(self, changes);
}

bool list_changes(const replica *self, uint64_t after_step, session_table *into) {
    for (const session *each = TAILQ_LAST(&self->role.changes.all, session_list);
         each && each->step > after_step; each = TAILQ_PREV(each, session_list, link))
        if (!put_session(into, &each->id, each->state, 0))
            return false;
    return true;
}

/* Turns a table of all sessions into the changes that lead to it. */
static bool keep_differences(const session_table *live, session_table *wanted) {
    const session *each;
    TAILQ_FOREACH(each, &live->all, link) {
        session *next = find_session(wanted, &each->id);
        if (next && memcmp(next->state->data, each->state->data, each->state->size) == 0)
            drop_session(wanted, next);
        else if (!next && !put_session(wanted, &each->id, NULL, 0))
            return false;
    }
    return true;
}

bool replace_sessions(replica *self, session_table *given, bool are_all) {
    if ((are_all && !keep_differences(self->sessions, given)) || !take_changes(self, given))
        return false;
    if (are_all)
        forget_idle_times(self);
    return true;
}
