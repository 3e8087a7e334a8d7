/* What becomes of each member after a remote step.
 *
 * A member may sit out an iteration: while an upgrade waits for those that have begun, when a step
 * missed its version or was stopped for another's sake, or while suspects are tried one by one.
 * An iterative request that loses its row then, or in a crash, is replayed from its inputs. */
#include "resident/remote_step.h"
#include "resident/watching.h"

static bool has_missed_version(rota_remote *self, rota_status status) {
    if (status != ROTA_CLOSED || self->task->continues_members)
        return false;
    pthread_mutex_lock(&self->resident->lock);
    bool has = self->resident->version != self->version;
    pthread_mutex_unlock(&self->resident->lock);
    return has;
}

static bool may_be_one_members_fault(const rota_remote *self, rota_status status) {
    return self->is_published && self->taken > 1 &&
           (status == ROTA_CRASHED || status == ROTA_NO_MEMORY ||
            (status == ROTA_EXPIRED && self->task->has_overstayed));
}

/* Whether the member's row went with a worker that died before this step began. */
static bool has_lost_row(const rota_remote *self, const rota_member *member) {
    const rota_booking *booking = member->data;
    if (member->verdict != ROTA_ERROR || booking->order.steps == 0)
        return false;
    pthread_mutex_lock(&self->resident->lock);
    bool has = self->resident->figures.crashes != booking->crashes;
    pthread_mutex_unlock(&self->resident->lock);
    return has;
}

/* Whether the member's step was stopped for what may be another's sake. Then it runs again, unless
 * the group finds that it has gone itself. */
static bool runs_again(const rota_remote *self, rota_member *member) {
    if (!rota_was_stopped(member))
        return false;
    bool is_suspect = may_be_one_members_fault(self, ROTA_EXPIRED);
    bool has_leaver = rota_steps_members(self) && self->wanted < self->taken;
    if (!is_suspect && !has_leaver && !self->task->is_interrupted)
        return false;
    rota_booking_of(member)->is_suspect |= is_suspect;
    (has_leaver ? rota_sit_out : rota_run_again)(member);
    return true;
}

void rota_set_begun(rota_remote *self, rota_booking *booking, bool is_begun) {
    self->begun += (size_t)is_begun - (size_t)booking->is_begun;
    booking->is_begun = is_begun;
}

void rota_let_go_if_empty(rota_remote *self) {
    rota_resident *resident = self->resident;
    if (self->begun > 0 || rota_resident_check(resident, NULL) != ROTA_OK)
        return;
    pthread_mutex_lock(&resident->lock);
    bool is_awaited = resident->ring.has_members && resident->ring.orders.rings_always;
    resident->ring.has_members = false;
    pthread_mutex_unlock(&resident->lock);
    if (is_awaited)
        rota_resident_ring_bell(resident);
}

/* A member that its stream ends has its new state only in the worker, so it needs one more trip. */
static void take_step(const rota_remote *self, rota_member *member) {
    rota_booking *booking = member->data;
    bool has_ended = booking->is_ending && !booking->order.is_catching_up;
    if (has_ended && member->verdict == ROTA_DONE) {
        booking->sat_out++;
    } else if (rota_after_step(member, self->entry->reads_state ? self->task->state_changes : 0) &&
               self->entry->writes_state) {
        booking->is_ending = true;
        member->verdict = ROTA_CONTINUE;
    }
    if (member->verdict == ROTA_DONE)
        rota_apply_member(self, member);
}

/* For a member that was in a step which had this outcome. */
static void judge_member(rota_remote *self, rota_member *member, rota_status status) {
    rota_read_member(self, member, status);
    if (self->is_published && runs_again(self, member))
        return;
    if (status == ROTA_OK && has_lost_row(self, member))
        rota_sit_out(member);
    else
        take_step(self, member);
    rota_booking_of(member)->crashes = self->crashes_before;
}

/* Trying a suspect costs a replay, so once one has failed alone, the others are let off. */
static void settle_iterative(rota_remote *self, rota_member *members, size_t count) {
    bool has_culprit = false;
    for (size_t i = 0; i < count; i++)
        has_culprit |= members[i].verdict == ROTA_ERROR && rota_booking_of(&members[i])->is_suspect;
    for (size_t i = 0; i < count; i++) {
        rota_booking *booking = members[i].data;
        booking->is_suspect &= !has_culprit;
        rota_set_begun(self, booking,
                       members[i].verdict == ROTA_CONTINUE &&
                           (booking->is_suspect || booking->is_recovering ||
                            booking->order.steps > 0 ||
                            booking->order.arrival != ROTA_NOT_WAITING));
    }
    rota_count_running(self->batcher, members, count);
    rota_let_go_if_empty(self);
}

void rota_meter_request(rota_batcher *batcher, rota_handle handle, rota_step_meter *meter) {
    batcher->bookings[handle & batcher->group->hand_in.index_mask].meter = meter;
}

static rota_metered_step read_time(rota_remote *self) {
    const rota_answer *answer = &self->resident->block->worker.answers[self->task->slot];
    rota_metered_step time = {ROTA_READ(answer->began, RELAXED), ROTA_READ(answer->ended, RELAXED),
                              self->taken, true};
    self->has_stamps = time.ended != self->last_stamp && time.began && time.began <= time.ended;
    self->last_stamp = time.ended;
    if (!self->has_stamps) {
        time.ended = rota_now();
        time.began = self->began ? self->began : time.ended;
    }
    return time;
}

static void tell_meters(rota_remote *self, const rota_member *members, size_t count) {
    rota_metered_step time = read_time(self);
    for (size_t i = 0; i < count; i++) {
        const rota_booking *booking = members[i].data;
        if (booking->is_taken && booking->meter) {
            booking->meter->note(booking->meter, &time);
            time.is_first = false;
        }
    }
}

void rota_judge_step(rota_remote *self, rota_member *members, size_t count) {
    rota_status status = self->is_published ? rota_task_wait(self->task, ROTA_NO_WAIT, self->errors)
                                            : self->errors->status;
    if (status == ROTA_OK)
        tell_meters(self, members, count);
    if (rota_steps_members(self) && status == ROTA_OK && self->wanted == self->taken &&
        !self->task->kill_at)
        rota_time_step(self->lane, self->began);
    bool suspects_all = may_be_one_members_fault(self, status);
    bool is_void = suspects_all || has_missed_version(self, status);
    bool has_used_rows = self->taken > 0 && !self->is_in_window;
    for (rota_member *member = members; member < members + count; member++) {
        rota_booking *booking = member->data;
        booking->is_suspect |= booking->is_taken && suspects_all;
        if (booking->is_taken && !is_void)
            judge_member(self, member, status);
        else
            (has_used_rows ? rota_sit_out : rota_skip_step)(member);
        booking->is_taken = false;
        booking->mirror = NULL;
    }
    if (rota_steps_members(self))
        settle_iterative(self, members, count);
}
