/* A resident's batcher: who is in each step, and the task that takes it. */
#include "resident/remote_step.h"

#include <stdlib.h>

static rota_remote *remote_of(void *batcher) {
    return (rota_remote *)((rota_batcher *)batcher)->remote;
}

/* Returns whether new iterative requests may begin. */
static bool take_version(rota_remote *self) {
    rota_resident *resident = self->resident;
    pthread_mutex_lock(&resident->lock);
    self->version = resident->version;
    atomic_fetch_add(&self->version->references, 1);
    bool is_open = resident->figures.state == ROTA_RUNNING && !resident->ring.is_draining;
    self->crashes_before = resident->figures.crashes;
    pthread_mutex_unlock(&resident->lock);
    return is_open || self->begun == 0;
}

static void drop_version(rota_remote *self) {
    rota_version_close(self->version);
    self->version = NULL;
}

static void find_successors(rota_remote *self, rota_batcher *batcher) {
    for (size_t i = 0; i < batcher->program->entry_count; i++) {
        const rota_entry *ours = &batcher->program->entries[i];
        if (rota_find_successor(self->version, ours, &self->successors[i], NULL) == ROTA_OK)
            rota_batcher_follow(batcher, ours, self->successors[i]);
    }
    self->checked = self->version->number;
}

static rota_status find_entry(rota_remote *self, rota_batcher *batcher, const rota_entry *ours,
                              rota_error *error) {
    if (self->checked != self->version->number)
        find_successors(self, batcher);
    if (!(self->entry = self->successors[ours->index]))
        ROTA_TRY(rota_find_successor(self->version, ours, &self->entry, error));
    if (batcher->refuses_state && rota_uses_state(self->entry))
        return rota_fail(error, ROTA_CLOSED,
                         "an upgrade has made entry \"%s\" use the state: map it again",
                         ours->name);
    self->lane = &batcher->lanes[ours->index];
    self->rows = rota_lay_out_rows(&self->version->layout, self->entry);
    return ROTA_OK;
}

/* One that needs the window waits a step for those before it, so that neither kind starves. */
static rota_member *choose_for_window(const rota_remote *self, rota_member *members, size_t count) {
    if (self->rows.count > 0 && !self->entry->reads_state)
        return NULL;
    for (rota_member *member = members; member < members + count; member++)
        if (rota_needs_window(self, member->data) && (member == members || member->steps > 0))
            return member;
    return NULL;
}

static rota_deadline fill_rows(rota_remote *self, rota_member *members, size_t count, bool admits) {
    rota_deadline deadline = ROTA_NO_WAIT;
    bool continues = false;
    bool has_sessions = true;
    rota_member_range range = rota_choose_members(members, count);
    for (rota_member *member = members + range.first;
         member < members + range.end && self->taken < self->rows.count; member++) {
        rota_booking *booking = member->data;
        if (!(admits || booking->is_begun) || rota_needs_window(self, booking))
            continue;
        booking->is_taken = true;
        continues |= booking->is_begun;
        has_sessions &= booking->session != NULL;
        deadline = rota_before_step(self->batcher, member, deadline);
        rota_put_in_row(self, member);
    }
    rota_task *task = self->task;
    pthread_mutex_lock(&self->resident->lock);
    rota_task_unbind(task);
    task->version = self->version->number;
    task->entry_index = (uint16_t)self->entry->index;
    task->members = (uint32_t)self->taken;
    task->continues_members = continues;
    task->has_session = has_sessions;
    pthread_mutex_unlock(&self->resident->lock);
    return deadline;
}

static rota_status publish(rota_remote *self, rota_member *members, size_t count, bool admits) {
    rota_member *alone = choose_for_window(self, members, count);
    rota_deadline deadline;
    self->taken = 0;
    self->version->steps++;
    self->task->continues_members = false;
    self->task->passes_drain = self->begun > 0;
    if ((self->is_in_window = alone != NULL)) {
        rota_booking_of(alone)->is_taken = true;
        deadline = rota_before_step(self->batcher, alone, ROTA_NO_WAIT);
        ROTA_TRY(rota_put_in_window(self, alone->data, self->errors));
    } else {
        deadline = fill_rows(self, members, count, admits || !rota_steps_members(self));
    }
    if (self->taken == 0)
        return rota_fail(self->errors, ROTA_BUSY, "no member may begin");
    return rota_task_publish(self->task, deadline, self->errors);
}

static rota_status start(void *context, rota_member *members, size_t count,
                         rota_operation *operation, rota_error *error) {
    rota_remote *self = remote_of(context);
    self->batcher = context;
    bool admits = take_version(self);
    rota_status status =
        find_entry(self, context, rota_booking_of(members)->order.arguments.entry, error);
    if (status != ROTA_OK) {
        drop_version(self);
        return status;
    }
    self->is_published = publish(self, members, count, admits) == ROTA_OK;
    self->wanted = self->taken;
    self->began = rota_steps_members(self) || !self->has_stamps ? rota_now() : 0;
    if (self->is_published) {
        operation->fence = ROTA_ON_POINT;
        operation->point = rota_task_point(self->task);
    }
    return ROTA_OK;
}

static void hint_cancel(void *context, const rota_member *member) {
    rota_remote *self = remote_of(context);
    if (!rota_booking_of(member)->is_taken)
        return;
    if (--self->wanted == 0)
        rota_task_cancel(self->task);
    else if (rota_stops_for_any(self->entry))
        rota_task_interrupt(self->task);
    else if (rota_steps_members(self))
        rota_task_cancel_at(self->task, rota_after(rota_leaver_grace(self->lane)));
}

/* The requests complete now, while the task may still succeed. Their sessions stay as they are. */
static void abandon(rota_remote *self) {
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
    rota_remote *self = remote_of(context);
    if (ending == ROTA_OPERATION_FINISHED)
        rota_judge_step(self, members, count);
    else
        abandon(self);
    drop_version(self);
    return ROTA_OK;
}

static void note_end(rota_remote_step *base, rota_booking *booking) {
    rota_set_begun((rota_remote *)base, booking, false);
    rota_let_go_if_empty((rota_remote *)base);
}

static rota_status check_session(rota_remote_step *base, const rota_session *session,
                                 rota_error *error) {
    rota_resident *resident = ((rota_remote *)base)->resident;
    ROTA_TRY(rota_resident_check(resident, error));
    rota_program *program = rota_resident_program(resident);
    rota_status status = rota_session_check(session, program, error);
    rota_program_release(program);
    return status;
}

void rota_resident_forget_session(rota_resident *resident, const rota_session *session) {
    if (!rota_has_marks(session->size))
        return;
    pthread_mutex_lock(&resident->lock);
    rota_resident_version *version = resident->version;
    atomic_fetch_add(&version->references, 1);
    pthread_mutex_unlock(&resident->lock);
    rota_mirror *mirror =
        version->mirrors ? rota_find_mirror(version->mirrors, version->layout.mirror_count, session)
                         : NULL;
    if (mirror)
        rota_mirror_empty(mirror, session->size);
    rota_version_close(version);
}

static void free_remote(rota_remote *self) {
    if (self)
        free((void *)self->successors);
    free(self);
}

static void destroy(rota_remote_step *base) {
    rota_remote *self = (rota_remote *)base;
    rota_resident *resident = self->resident;
    drop_version(self);
    if (rota_resident_check(resident, NULL) == ROTA_OK) {
        rota_task_wait(self->task, ROTA_NO_DEADLINE, NULL);
        rota_let_go_if_empty(self);
        pthread_mutex_lock(&resident->lock);
        rota_task_unbind(self->task);
        resident->has_batcher = false;
        pthread_mutex_unlock(&resident->lock);
    }
    free_remote(self);
}

static rota_status claim_task(rota_resident *resident, rota_task **task, rota_error *error) {
    pthread_mutex_lock(&resident->lock);
    bool is_second = resident->has_batcher;
    resident->has_batcher = true;
    pthread_mutex_unlock(&resident->lock);
    *task = &resident->tasks[resident->slot_count - 1];
    return is_second ? rota_fail(error, ROTA_BUSY, "the resident has a batcher already") : ROTA_OK;
}

static rota_status create_remote(rota_resident *resident, const rota_program *program,
                                 rota_remote **created, rota_error *error) {
    rota_remote *self = calloc(1, sizeof *self + rota_most_members(program) * sizeof(rota_error));
    if (self)
        self->successors = (const rota_entry **)calloc(program->entry_count, sizeof(rota_entry *));
    rota_status status = self && self->successors ? claim_task(resident, &self->task, error)
                                                  : rota_fail_memory(error);
    if (status != ROTA_OK) {
        free_remote(self);
        return status;
    }
    self->base = (rota_remote_step){start, collect, hint_cancel, note_end, destroy, check_session};
    self->resident = resident;
    *created = self;
    return ROTA_OK;
}

rota_status rota_resident_create_batcher(rota_resident *resident,
                                         const rota_batcher_options *options,
                                         rota_batcher **batcher, rota_error *error) {
    *batcher = NULL;
    ROTA_TRY(rota_resident_check(resident, error));
    rota_program *program = rota_resident_program(resident);
    rota_remote *self;
    rota_status status = create_remote(resident, program, &self, error);
    if (status == ROTA_OK)
        status = rota_batcher_create_with(program, &self->base, options, batcher, error);
    rota_program_release(program);
    return status;
}
