/* A batcher whose split step is a task. The members of a batched program go through the annex, and
 * any other program takes one request at a time through a window.
 *
 * A member may sit out an iteration: while an upgrade waits for those that have begun, when a step
 * missed its version or was stopped for another's sake, or while suspects are tried one by one.
 * An iterative request that loses its row then, or in a crash, is replayed from its inputs. */
#include "base/text.h"
#include "batch/batcher.h"
#include "program/compare.h"
#include "resident/resident.h"

#include <stdlib.h>
#include <string.h>

typedef struct remote_step {
    rota_remote_step base;
    rota_resident *resident;
    rota_task *task;
    uint64_t checked; /* the last version whose ports were found to be the batcher's */
    size_t begun;     /* iterative requests that have to end on this version */
    uint64_t crashes; /* the resident's, before the last step that was answered */

    /* Of the step that is out. */
    rota_resident_version *version;
    uint64_t crashes_before;
    size_t taken, wanted;
    bool is_published;
    uint64_t began;
    rota_error errors[]; /* by row */
} remote_step;

static remote_step *step_of(void *batcher) {
    return (remote_step *)((rota_batcher *)batcher)->remote;
}

static bool is_iterative(const rota_program *program) {
    return program->kind == ROTA_KIND_ITERATIVE;
}

/* Returns whether new members may begin. */
static bool take_version(remote_step *self) {
    rota_resident *resident = self->resident;
    pthread_mutex_lock(&resident->lock);
    self->version = resident->version;
    atomic_fetch_add(&self->version->references, 1);
    bool is_open = resident->figures.state == ROTA_RUNNING && !resident->ring.is_draining;
    self->crashes_before = resident->figures.crashes;
    pthread_mutex_unlock(&resident->lock);
    return is_open || self->begun == 0;
}

static void drop_version(remote_step *self) {
    rota_version_close(self->version);
    self->version = NULL;
}

static rota_status check_ports(remote_step *self, const rota_program *ours, rota_error *error) {
    const rota_program *theirs = self->version->program;
    if (self->checked == self->version->number)
        return ROTA_OK;
    rota_error change = {ROTA_INVALID, "it is of another kind"};
    if (!theirs->main || is_iterative(ours) != is_iterative(theirs) ||
        !rota_same_ports(&ours->main->inputs, &theirs->main->inputs, &change) ||
        !rota_same_ports(&ours->main->outputs, &theirs->main->outputs, &change))
        return rota_fail(error, ROTA_CLOSED, "an upgrade has changed the program: %s",
                         change.message);
    self->checked = self->version->number;
    return ROTA_OK;
}

static rota_step_row *row_of(const remote_step *self, size_t row) {
    return rota_row_in(self->version->annex.data, &self->version->layout, row);
}

/* In a row as in a window, each port starts on a multiple of ROTA_ALIGNMENT. */
static char *copy_in(const rota_buffers *ports, const rota_member_order *order, char *to) {
    for (size_t i = 0; i < ports->count; to += rota_row_room(&ports->items[i++]))
        if (order && ports->items[i].size > 0)
            memcpy(to, order->arguments.inputs[i], ports->items[i].size);
    return to;
}

static void copy_out(const rota_buffers *ports, const rota_member_order *order, const char *from) {
    for (size_t i = 0; i < ports->count; from += rota_row_room(&ports->items[i++]))
        if (ports->items[i].size > 0)
            memcpy(order->arguments.outputs[i], from, ports->items[i].size);
}

static rota_deadline fill_rows(remote_step *self, rota_member *members, size_t count, bool admits) {
    const rota_resident_version *version = self->version;
    rota_deadline deadline = ROTA_NO_WAIT;
    rota_member_range range = rota_choose_members(members, count);
    for (rota_member *member = members + range.first;
         member < members + range.end && self->taken < version->layout.row_count; member++) {
        rota_booking *booking = member->data;
        if (!(booking->is_taken = admits || booking->is_begun))
            continue;
        deadline = rota_before_step(member, deadline);
        rota_step_row *row = row_of(self, self->taken);
        *row = (rota_step_row){member->handle, booking->order.steps, booking->order.wants_outputs};
        /* After a neighbour's failure, a member is run again from its inputs. */
        if (booking->order.steps == 0 || booking->row != self->taken)
            copy_in(&version->program->main->inputs, &booking->order, (char *)(row + 1));
        booking->row = self->taken++;
    }
    rota_task *task = self->task;
    pthread_mutex_lock(&self->resident->lock);
    rota_task_unbind(task);
    task->version = version->number;
    task->entry_index = ROTA_STEP_ENTRY;
    task->members = (uint32_t)self->taken;
    task->continues_members = self->begun > 0;
    pthread_mutex_unlock(&self->resident->lock);
    return deadline;
}

static rota_status fill_window(remote_step *self, rota_member *member, rota_deadline *deadline,
                               rota_error *error) {
    rota_booking *booking = member->data;
    booking->is_taken = true;
    self->taken = 1;
    self->task->continues_members = false;
    self->task->request = booking->data;
    ROTA_TRY(rota_task_bind(self->task, NULL, error));
    if (self->task->program != self->version->program)
        return rota_fail(error, ROTA_CLOSED, "the step was meant for an older version");
    copy_in(&self->task->entry->inputs, &booking->order, self->task->window.data);
    *deadline = rota_before_step(member, ROTA_NO_WAIT);
    return ROTA_OK;
}

static rota_status start(void *context, rota_member *members, size_t count,
                         rota_operation *operation, rota_error *error) {
    remote_step *self = step_of(context);
    bool admits = take_version(self);
    rota_status status = check_ports(self, ((rota_batcher *)context)->program, error);
    if (status != ROTA_OK) {
        drop_version(self);
        return status;
    }
    self->taken = 0;
    rota_deadline deadline = ROTA_NO_DEADLINE;
    if (self->version->layout.row_count > 0)
        deadline = fill_rows(self, members, count, admits);
    else
        status = fill_window(self, members, &deadline, self->errors);
    self->wanted = self->taken;
    self->began = is_iterative(self->version->program) ? rota_now() : 0;
    self->is_published =
        status == ROTA_OK && rota_task_publish(self->task, deadline, self->errors) == ROTA_OK;
    if (self->is_published) {
        operation->fence = ROTA_ON_POINT;
        operation->point = rota_task_point(self->task);
    }
    return ROTA_OK;
}

static void hint_cancel(void *context, const rota_member *member) {
    remote_step *self = step_of(context);
    const rota_booking *booking = member->data;
    if (!booking->is_taken)
        return;
    if (--self->wanted == 0)
        rota_task_cancel(self->task);
    else if (rota_stops_for_any(self->version->program))
        rota_task_interrupt(self->task);
    else if (is_iterative(self->version->program))
        rota_task_cancel_at(self->task, rota_after(rota_leaver_grace(context)));
}

static void fail(rota_member *member, const rota_error *error) {
    member->verdict = ROTA_ERROR;
    member->status = error->status;
    member->message = error->message;
}

static void read_row_error(remote_step *self, size_t row, uint32_t status) {
    rota_error *error = &self->errors[row];
    pthread_mutex_lock(&self->resident->lock);
    if (status == ROTA_CANCELLED) {
        rota_task_explain_stop(self->task);
        *error = self->task->answer;
    } else {
        error->status = status == ROTA_INVALID ? ROTA_INVALID : ROTA_FAILED;
        rota_copy_foreign_text(
            error->message, sizeof error->message,
            rota_row_message_in(self->version->annex.data, &self->version->layout, row));
    }
    pthread_mutex_unlock(&self->resident->lock);
}

static void read_row(remote_step *self, rota_member *member, size_t row) {
    const rota_program *program = self->version->program;
    const rota_booking *booking = member->data;
    rota_step_row *words = row_of(self, row);
    uint32_t verdict = ROTA_READ(words->verdict, RELAXED);
    if (verdict == ROTA_DONE || (verdict == ROTA_CONTINUE && is_iterative(program))) {
        member->verdict = verdict;
        if (verdict == ROTA_DONE || booking->order.wants_outputs)
            copy_out(&program->main->outputs, &booking->order,
                     copy_in(&program->main->inputs, NULL, (char *)(words + 1)));
        return;
    }
    if (verdict == ROTA_ERROR)
        read_row_error(self, row, ROTA_READ(words->status, RELAXED));
    else
        rota_error_set(&self->errors[row], ROTA_CRASHED, "the worker wrote over its shared memory");
    fail(member, &self->errors[row]);
}

static void read_window(remote_step *self, rota_member *member) {
    const rota_entry *entry = self->task->entry;
    copy_out(&entry->outputs, member->data, self->task->window.data + rota_outputs_offset(entry));
    member->verdict = ROTA_DONE;
}

static bool has_missed_version(remote_step *self, rota_status status) {
    if ((self->is_published && status != ROTA_CLOSED) || self->task->continues_members)
        return false;
    pthread_mutex_lock(&self->resident->lock);
    bool has = self->resident->version != self->version;
    pthread_mutex_unlock(&self->resident->lock);
    return has;
}

static bool may_be_one_members_fault(const remote_step *self, rota_status status) {
    return self->is_published && self->taken > 1 &&
           (status == ROTA_CRASHED || status == ROTA_NO_MEMORY ||
            (status == ROTA_EXPIRED && self->task->has_overstayed));
}

/* Whether the member's row went with a worker that died before this step began. */
static bool has_lost_row(const remote_step *self, const rota_member *member) {
    if (member->verdict != ROTA_ERROR || ((const rota_booking *)member->data)->order.steps == 0)
        return false;
    pthread_mutex_lock(&self->resident->lock);
    bool has = self->resident->figures.crashes != self->crashes;
    pthread_mutex_unlock(&self->resident->lock);
    return has;
}

/* Whether the member's step was stopped for what may be another's sake. Then it runs again, unless
 * the group finds that it has gone itself. */
static bool runs_again(const remote_step *self, rota_member *member) {
    if (!rota_was_stopped(member))
        return false;
    bool is_suspect = may_be_one_members_fault(self, ROTA_EXPIRED);
    bool has_leaver = is_iterative(self->version->program) && self->wanted < self->taken;
    if (!is_suspect && !has_leaver && !self->task->is_interrupted)
        return false;
    ((rota_booking *)member->data)->is_suspect |= is_suspect;
    (has_leaver ? rota_sit_out : rota_run_again)(member);
    return true;
}

static void set_begun(remote_step *self, rota_booking *booking, bool is_begun) {
    self->begun += (size_t)is_begun - (size_t)booking->is_begun;
    booking->is_begun = is_begun;
}

static void let_go_if_empty(remote_step *self) {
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

/* For a member that was in a step which had this outcome. */
static void judge_member(remote_step *self, rota_member *member, rota_status status) {
    rota_booking *booking = member->data;
    if (status != ROTA_OK)
        fail(member, self->errors);
    else if (self->version->layout.row_count > 0)
        read_row(self, member, booking->row);
    else
        read_window(self, member);
    if (self->is_published && runs_again(self, member))
        return;
    if (status == ROTA_OK && has_lost_row(self, member))
        rota_sit_out(member);
    else
        rota_after_step(member);
}

/* Trying a suspect costs a replay, so once one has failed alone, the others are let off. */
static void settle_iterative(remote_step *self, rota_member *members, size_t count) {
    bool has_culprit = false;
    for (size_t i = 0; i < count; i++)
        has_culprit |=
            members[i].verdict == ROTA_ERROR && ((rota_booking *)members[i].data)->is_suspect;
    for (size_t i = 0; i < count; i++) {
        rota_booking *booking = members[i].data;
        booking->is_suspect &= !has_culprit;
        set_begun(self, booking,
                  members[i].verdict == ROTA_CONTINUE &&
                      (booking->is_suspect || booking->is_recovering || booking->order.steps > 0));
    }
    let_go_if_empty(self);
}

static void judge(rota_batcher *batcher, rota_member *members, size_t count) {
    remote_step *self = step_of(batcher);
    rota_status status = self->is_published ? rota_task_wait(self->task, ROTA_NO_WAIT, self->errors)
                                            : self->errors->status;
    if (self->began && status == ROTA_OK && self->wanted == self->taken && !self->task->kill_at)
        rota_time_step(batcher, self->began);
    bool suspects_all = may_be_one_members_fault(self, status);
    bool is_void = suspects_all || has_missed_version(self, status);
    for (rota_member *member = members; member < members + count; member++) {
        rota_booking *booking = member->data;
        booking->is_suspect |= booking->is_taken && suspects_all;
        if (!booking->is_taken || is_void)
            rota_sit_out(member);
        else
            judge_member(self, member, status);
        booking->is_taken = false;
    }
    if (status == ROTA_OK)
        self->crashes = self->crashes_before;
    if (is_iterative(self->version->program))
        settle_iterative(self, members, count);
}

/* The requests complete now, while the task may still succeed. */
static void abandon(remote_step *self) {
    if (rota_resident_check(self->resident, NULL) != ROTA_OK)
        return;
    pthread_mutex_lock(&self->resident->lock);
    self->task->request = NULL;
    pthread_mutex_unlock(&self->resident->lock);
    rota_task_abort(self->task);
}

static rota_status collect(void *context, rota_member *members, size_t count, rota_ending ending,
                           rota_error *error) {
    (void)error;
    remote_step *self = step_of(context);
    if (ending == ROTA_OPERATION_FINISHED)
        judge(context, members, count);
    else
        abandon(self);
    drop_version(self);
    return ROTA_OK;
}

static void note_end(rota_remote_step *base, rota_booking *booking) {
    if (!booking->is_begun)
        return;
    set_begun((remote_step *)base, booking, false);
    let_go_if_empty((remote_step *)base);
}

static void destroy(rota_remote_step *base) {
    remote_step *self = (remote_step *)base;
    rota_resident *resident = self->resident;
    drop_version(self);
    if (rota_resident_check(resident, NULL) == ROTA_OK) {
        rota_task_wait(self->task, ROTA_NO_DEADLINE, NULL);
        let_go_if_empty(self);
        pthread_mutex_lock(&resident->lock);
        rota_task_unbind(self->task);
        resident->has_batcher = false;
        pthread_mutex_unlock(&resident->lock);
    }
    free(self);
}

static rota_status create_step(rota_resident *resident, const rota_program *program,
                               remote_step **created, rota_error *error) {
    const rota_entry *batching = program->main;
    if (!batching)
        return rota_fail(error, ROTA_INVALID,
                         "the program has several entries, and none is named \"main\"");
    size_t rows = batching->most_rows;
    remote_step *self = calloc(1, sizeof *self + rows * sizeof(rota_error));
    if (!self)
        return rota_fail_memory(error);
    pthread_mutex_lock(&resident->lock);
    bool is_second = resident->has_batcher;
    resident->has_batcher = true;
    pthread_mutex_unlock(&resident->lock);
    if (is_second) {
        free(self);
        return rota_fail(error, ROTA_BUSY, "the resident has a batcher already");
    }
    self->base = (rota_remote_step){start, collect, hint_cancel, note_end, destroy};
    self->resident = resident;
    self->task = &resident->tasks[resident->slot_count - 1];
    *created = self;
    return ROTA_OK;
}

rota_status rota_resident_create_batcher(rota_resident *resident,
                                         const rota_batcher_options *options,
                                         rota_batcher **batcher, rota_error *error) {
    *batcher = NULL;
    ROTA_TRY(rota_resident_check(resident, error));
    rota_program *program = rota_resident_program(resident);
    remote_step *self;
    rota_status status = create_step(resident, program, &self, error);
    if (status == ROTA_OK)
        status = rota_batcher_create_with(program, &self->base, options, batcher, error);
    rota_program_release(program);
    return status;
}
