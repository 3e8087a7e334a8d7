/* Start, stop, halt, and the state. The static functions run on the supervisor. */
#include "program/instance.h"
#include "resident/resident.h"

#include <string.h>

static bool has_started(rota_resident *self) {
    return self->own.child.phase >= ROTA_PHASE_HALTED || self->figures.state != ROTA_RUNNING;
}

static rota_status start(rota_resident *self, void *unused, rota_deadline until,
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

/* Sets `*hold`, and leaves it set if the nodes come to rest in time. */
static rota_status hold_nodes(rota_resident *self, bool *hold, rota_deadline until,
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
    return hold_nodes(self, &self->own.is_halted, until, error);
}

static rota_status resume(rota_resident *self, void *unused, rota_deadline until,
                          rota_error *error) {
    (void)unused;
    (void)until;
    (void)error;
    self->own.is_halted = false;
    return ROTA_OK;
}

static rota_status check_keeps_state(const rota_resident *self, rota_error *error) {
    if (self->version->program->kind == ROTA_KIND_ITERATIVE)
        return rota_fail(error, ROTA_INVALID, "an iterative program's state is its requests'");
    return ROTA_OK;
}

typedef struct state_visitor {
    void (*visit)(void *context, rota_bytes state);
    void *context;
} state_visitor;

static rota_status visit_state(rota_resident *self, void *argument, rota_deadline until,
                               rota_error *error) {
    const state_visitor *visitor = argument;
    const rota_resident_version *version = self->version;
    size_t size = version->layout.state_size;
    ROTA_TRY(check_keeps_state(self, error));
    self->own.wants_state = true;
    rota_status status = size > 0 ? hold_nodes(self, &self->own.is_paused, until, error) : ROTA_OK;
    if (status == ROTA_OK && (status = rota_check_snapshot(self, error)) == ROTA_OK)
        visitor->visit(visitor->context, (rota_bytes){version->snapshot.data, size});
    self->own.wants_state = self->own.is_paused = false;
    return status;
}

typedef struct state_tensors {
    const rota_tensor *tensors;
    size_t count;
    const rota_buffers *buffers;
} state_tensors;

static rota_status check_state(const rota_resident *self, state_tensors *given, rota_error *error) {
    ROTA_TRY(check_keeps_state(self, error));
    given->buffers = &self->version->program->state;
    return rota_check_tensors(given->buffers, given->tensors, given->count, "state", error);
}

static void copy_out(void *context, rota_bytes state) {
    const state_tensors *given = context;
    const rota_buffer *buffers = given->buffers->items;
    for (size_t i = 0; i < given->count; i++)
        if (buffers[i].size > 0)
            memcpy(given->tensors[i].data, state.data + buffers[i].offset, buffers[i].size);
}

static rota_status get_state(rota_resident *self, void *given, rota_deadline until,
                             rota_error *error) {
    ROTA_TRY(check_state(self, given, error));
    return visit_state(self, &(state_visitor){copy_out, given}, until, error);
}

/* The snapshot has been written over while the nodes were held. */
static void adopt_snapshot(rota_resident *self, bool clears_counters) {
    pthread_mutex_lock(&self->lock);
    rota_forget_calls(self);
    if (clears_counters)
        rota_ring_set_counters(self, NULL);
    pthread_mutex_unlock(&self->lock);
    self->own.state_is_new = true;
    self->own.is_paused = false;
}

static rota_status set_state(rota_resident *self, void *argument, rota_deadline until,
                             rota_error *error) {
    state_tensors *given = argument;
    ROTA_TRY(check_state(self, given, error));
    if (self->version->layout.state_size == 0)
        return ROTA_OK;
    ROTA_TRY(hold_nodes(self, &self->own.is_paused, until, error));
    const rota_buffer *buffers = given->buffers->items;
    for (size_t i = 0; i < given->count; i++)
        if (buffers[i].size > 0)
            memcpy(self->version->snapshot.data + buffers[i].offset, given->tensors[i].data,
                   buffers[i].size);
    bool restarts = self->loss.status != ROTA_OK && self->figures.state == ROTA_GIVEN_UP;
    adopt_snapshot(self, false);
    return restarts ? start(self, NULL, until, error) : ROTA_OK;
}

static rota_status reset(rota_resident *self, void *unused, rota_deadline until,
                         rota_error *error) {
    const rota_resident_version *version = self->version;
    ROTA_TRY(hold_nodes(self, &self->own.is_paused, until, error));
    if (version->layout.state_size > 0)
        rota_write_initial_state(version->program, version->snapshot.data);
    adopt_snapshot(self, true);
    return self->figures.state == ROTA_GIVEN_UP ? start(self, unused, until, error) : ROTA_OK;
}

rota_status rota_resident_start(rota_resident *self, rota_deadline until, rota_error *error) {
    return rota_resident_command(self, start, NULL, until, error);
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

rota_status rota_resident_get_state(rota_resident *self, const rota_tensor *state, size_t count,
                                    rota_deadline until, rota_error *error) {
    return rota_resident_command(self, get_state, &(state_tensors){state, count}, until, error);
}

rota_status rota_resident_set_state(rota_resident *self, const rota_tensor *state, size_t count,
                                    rota_deadline until, rota_error *error) {
    return rota_resident_command(self, set_state, &(state_tensors){state, count}, until, error);
}

rota_status rota_resident_visit_state(rota_resident *self,
                                      void (*visit)(void *context, rota_bytes state), void *context,
                                      rota_deadline until, rota_error *error) {
    return rota_resident_command(self, visit_state, &(state_visitor){visit, context}, until, error);
}

rota_status rota_resident_reset(rota_resident *self, rota_deadline until, rota_error *error) {
    return rota_resident_command(self, reset, NULL, until, error);
}
