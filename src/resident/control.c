/* Start, stop and halt. The static functions run on the supervisor. */
#include "resident/resident.h"

static bool has_started(rota_resident *self) {
    return self->own.child.phase >= ROTA_PHASE_HALTED || self->figures.state != ROTA_RUNNING;
}

rota_status rota_start_serving(rota_resident *self, void *unused, rota_deadline until,
                               rota_error *error) {
    (void)unused;
    ROTA_TRY(rota_check_not_lost(self, error));
    self->own.is_halted = false;
    self->own.is_starting = self->figures.state != ROTA_RUNNING;
    rota_set_run_state(self, ROTA_RUNNING);
    bool is_in_time = rota_supervise_until(self, has_started, until);
    self->own.is_starting = false;
    if (self->figures.state == ROTA_GIVEN_UP)
        return rota_fail(error, self->figures.reason.status, "%s", self->figures.reason.message);
    if (!is_in_time)
        return rota_fail(error, ROTA_EXPIRED, "the deadline passed while the worker was loading");
    return ROTA_OK;
}

static bool has_stopped(rota_resident *self) {
    pthread_mutex_lock(&self->lock);
    bool has_work = rota_ring_has_work(&self->ring);
    pthread_mutex_unlock(&self->lock);
    return self->figures.state == ROTA_RUNNING ||
           (self->own.child.phase == ROTA_PHASE_ABSENT && !has_work);
}

static void cancel_all(rota_resident *self) {
    for (uint32_t slot = 0; slot < self->slot_count; slot++)
        rota_task_abort(&self->tasks[slot]);
}

static bool has_stopped_short(rota_resident *self) {
    pthread_mutex_lock(&self->lock);
    if (self->ring.has_members)
        rota_resident_ring_bell(self);
    self->ring.has_members = false;
    pthread_mutex_unlock(&self->lock);
    if (self->figures.state != ROTA_RUNNING)
        cancel_all(self);
    return has_stopped(self);
}

static rota_status stop(rota_resident *self, void *unused, rota_deadline until, rota_error *error) {
    (void)unused;
    (void)error;
    rota_set_run_state(self, ROTA_STOPPED);
    self->own.is_halted = false;
    if (!rota_supervise_until(self, has_stopped, until))
        rota_supervise_until(self, has_stopped_short, ROTA_NO_DEADLINE);
    return ROTA_OK;
}

static bool is_at_rest(rota_resident *self) {
    return !self->ring.is_away && !rota_owes_state(self);
}

rota_status rota_hold_nodes(rota_resident *self, bool *hold, rota_deadline until,
                            rota_error *error) {
    bool was_held = *hold;
    *hold = true;
    if (rota_supervise_until(self, is_at_rest, until))
        return ROTA_OK;
    *hold = was_held;
    return rota_fail(error, ROTA_EXPIRED, "the deadline passed while a task was still running");
}

static rota_status halt(rota_resident *self, void *unused, rota_deadline until, rota_error *error) {
    (void)unused;
    if (self->figures.state != ROTA_RUNNING)
        return rota_fail(error, ROTA_CLOSED, "the program is not running");
    return rota_hold_nodes(self, &self->own.is_halted, until, error);
}

static rota_status resume(rota_resident *self, void *unused, rota_deadline until,
                          rota_error *error) {
    (void)unused;
    (void)until;
    (void)error;
    self->own.is_halted = false;
    return ROTA_OK;
}

rota_status rota_resident_start(rota_resident *self, rota_deadline until, rota_error *error) {
    return rota_resident_command(self, rota_start_serving, NULL, until, error);
}

rota_status rota_resident_stop(rota_resident *self, rota_deadline until, rota_error *error) {
    /* The control action that is in the way may itself be waiting for a task that hangs. */
    rota_error refusal;
    for (; rota_resident_command(self, stop, NULL, until, &refusal) != ROTA_OK;
         until = rota_after(ROTA_CANCEL_POLL_NS)) {
        if (refusal.status != ROTA_EXPIRED)
            return rota_fail(error, refusal.status, "%s", refusal.message);
        cancel_all(self);
    }
    return ROTA_OK;
}

rota_status rota_resident_halt(rota_resident *self, rota_deadline until, rota_error *error) {
    return rota_resident_command(self, halt, NULL, until, error);
}

rota_status rota_resident_resume(rota_resident *self, rota_error *error) {
    return rota_resident_command(self, resume, NULL, ROTA_NO_DEADLINE, error);
}
