/* Rebuilding state that is copied out only at snapshots, after a death or a failed call.
 *
 * The worker loads the snapshot and runs the logged calls again, one at a time, while all other
 * tasks are parked. It then halts for a new snapshot. A replay that is cut short starts over. */
#include "program/packed.h"
#include "resident/resident.h"

#include <string.h>

/* Deaths and timeouts in a row, in one replay, before the state counts as lost. */
#define MOST_FAILURES 10

static rota_task *replay_task(const rota_resident *self) {
    return self->runs.tasks + ROTA_RUN_SLOTS;
}

void rota_forget_calls(rota_resident *self) {
    rota_ring *ring = &self->ring;
    rota_call_log *log = &self->version->log;
    ROTA_ASSERT(!ring->is_away);
    if (ring->is_behind) { /* what the replay has counted and asked for is old news */
        rota_ring_rewind(self);
        rota_ring_set_counters(self, self->counters);
        rota_forget_requests(self);
    }
    log->used = 0;
    rota_task *task;
    TAILQ_FOREACH(task, &ring->tasks, link) {
        if (!task->logged)
            continue;
        rota_bytes inputs = {task->logged->inputs, task->logged->size};
        task->logged = rota_call_log_append(log, task->logged->entry, inputs.size);
        memmove(task->logged->inputs, inputs.data, inputs.size);
    }
    ring->is_behind = ring->has_changed = false;
    self->own.replay = (rota_replay){0};
    self->own.busy_ns = 0;
    self->loss.status = ROTA_OK;
    rota_ring_write_orders(self);
}

void rota_fall_behind(rota_resident *self) {
    rota_ring *ring = &self->ring;
    rota_replay *replay = &self->own.replay;
    rota_ring_rewind(self);
    self->own.state_is_new = true;
    replay->cursor = 0;
    replay->progress = ROTA_REPLAYING;
    if (!ring->has_changed) {
        rota_forget_calls(self);
    } else if (!ring->is_behind) {
        ring->is_behind = true;
        for (size_t i = 0; i < ROTA_MAX_COUNTERS; i++)
            self->counters[i] = ROTA_READ(self->block->worker.mailbox.counters[i], RELAXED);
        self->figures.restores++;
        self->figures.snapshot_age_ns = rota_now() - self->own.snapshot_at;
    }
}

void rota_lose_state(rota_resident *self, const char *cause) {
    rota_error loss;
    rota_error_set(&loss, ROTA_CLOSED, "the state is lost, until it is restored or reset: %s",
                   cause);
    pthread_mutex_lock(&self->lock);
    self->loss = loss;
    pthread_mutex_unlock(&self->lock);
    if (self->figures.state != ROTA_STOPPED)
        rota_give_up(self, &loss);
    rota_fail_all_tasks(self, &loss);
}

rota_status rota_check_not_lost(const rota_resident *self, rota_error *error) {
    if (self->loss.status != ROTA_OK)
        return rota_fail(error, self->loss.status, "%s", self->loss.message);
    return ROTA_OK;
}

rota_status rota_check_snapshot(const rota_resident *self, rota_error *error) {
    ROTA_TRY(rota_check_not_lost(self, error));
    if (self->ring.is_behind)
        return rota_fail(error, ROTA_CLOSED, "no worker could rebuild the state: %s",
                         self->figures.state == ROTA_GIVEN_UP ? self->figures.reason.message
                                                              : "the program is being stopped");
    return ROTA_OK;
}

static void judge(rota_resident *self, const rota_task *task) {
    rota_replay *replay = &self->own.replay;
    const rota_logged_call *call = replay->call;
    rota_error cause = task->answer;
    replay->call = NULL;
    if (cause.status == ROTA_OK) {
        if (rota_outputs_checksum(task->entry, &task->sizes, task->window.data) != call->checksum)
            rota_lose_state(self, "a call gave other outputs when it was replayed");
        return;
    }
    if (self->ring.is_away)
        replay->progress = ROTA_REPLAY_BROKEN;
    if (task->is_aborted) /* by a stop, which a control function may be keeping waiting */
        self->own.wants_state = false;
    bool may_be_chance = cause.status != ROTA_FAILED && cause.status != ROTA_INVALID;
    if (cause.status == ROTA_CANCELLED || (may_be_chance && ++replay->failures < MOST_FAILURES))
        return;
    rota_error_prefix(&cause, "a call failed when it was replayed");
    rota_lose_state(self, cause.message);
}

static void begin_next(rota_resident *self, rota_task *task) {
    rota_replay *replay = &self->own.replay;
    const rota_resident_version *version = self->version;
    const rota_logged_call *call = replay->call =
        rota_call_log_next(&version->log, &replay->cursor);
    if (!call) {
        replay->progress = ROTA_REPLAYED;
        return;
    }
    rota_windows_place(&self->windows, task->slot, version->window_size, &task->window);
    const rota_entry *entry = &version->program->entries[call->entry];
    rota_bytes inputs = {call->inputs, call->size};
    rota_unpack_inputs(entry, inputs, task->window.data);
    pthread_mutex_lock(&self->lock);
    task->entry = entry;
    task->sizes = rota_packed_sizes(entry, inputs);
    task->entry_index = call->entry;
    unsigned wakes = rota_ring_put_replay(task);
    pthread_mutex_unlock(&self->lock);
    rota_ring_wake(self, wakes);
}

/* The wait only spins for a moment. A slower call rings the bell. */
void rota_tend_replay(rota_resident *self) {
    rota_replay *replay = &self->own.replay;
    rota_task *task = replay_task(self);
    if (!self->ring.is_behind)
        return;
    for (rota_deadline turn = rota_after(ROTA_REPLAY_TURN_NS); !rota_has_passed(turn);) {
        if (replay->call) {
            if (rota_task_wait(task, ROTA_NO_DEADLINE, NULL) == ROTA_BUSY) {
                if (!self->own.patrol_at) /* so that the timeout holds */
                    break;
                return;
            }
            self->own.progress_at = rota_now();
            judge(self, task);
        }
        if (self->own.child.phase != ROTA_PHASE_LAUNCHED || self->loss.status != ROTA_OK ||
            replay->progress != ROTA_REPLAYING)
            return;
        begin_next(self, task);
    }
    rota_wake_supervisor_by(self, ROTA_NO_WAIT);
}
