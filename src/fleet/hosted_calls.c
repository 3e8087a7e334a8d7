/* A call's way from the server to its replica, and back. */
#include "fleet/hosted_calls.h"

#include "base/wait.h"
#include "fleet/fleet_state.h"

#include <stdlib.h>

struct submitted_call {
    inbox_item item, cancellation;
    _Atomic unsigned references; /* one for each item that is under way */
    bool is_cancelled;           /* the host's */
    bool is_answered;            /* the fleet's */
    hosted *hosted;
    hosted_call wanted;
    placed_call call;
};

/* It arrives before its call's answer, as both go to one inbox. */
typedef struct streamed_step {
    inbox_item item;
    const hosted_call *wanted;
    step_output output;
} streamed_step;

static void arrive(inbox_item *opened) {
    submitted_call *self = ROTA_CONTAINER(opened, submitted_call, item);
    if (self->hosted->is_faulty)
        check_resident(self->hosted);
    replica_call(self->hosted->replica, &self->call, rota_now());
}

static void release_call(submitted_call *self) {
    if (--self->references == 0)
        free(self);
}

static void come_back(inbox_item *opened) {
    submitted_call *self = ROTA_CONTAINER(opened, submitted_call, item);
    placed_call *call = &self->call;
    self->wanted.on_end(self->wanted.context, call);
    clear_frame(&call->reply);
    release_blob(call->input.data);
    release_call(self);
}

void return_call(void *context, placed_call *answered) {
    const hosted *self = context;
    submitted_call *ended = ROTA_CONTAINER(answered, submitted_call, call);
    ended->is_answered = true;
    inbox_post(self->fleet->host.box, &ended->item, come_back);
}

static void deliver_step(inbox_item *opened) {
    streamed_step *self = ROTA_CONTAINER(opened, streamed_step, item);
    self->wanted->on_step(self->wanted->context, self->output);
    release_blob(self->output.outputs);
    free(self);
}

bool return_step(void *context, placed_call *call, step_output given) {
    const hosted *self = context;
    streamed_step *made = malloc(sizeof *made);
    if (!made)
        return false;
    *made = (streamed_step){.wanted = &ROTA_CONTAINER(call, submitted_call, call)->wanted, given};
    retain_blob(given.outputs);
    inbox_post(self->fleet->host.box, &made->item, deliver_step);
    return true;
}

static void withdraw(inbox_item *opened) {
    submitted_call *self = ROTA_CONTAINER(opened, submitted_call, cancellation);
    if (!self->is_answered)
        replica_cancel(self->hosted->replica, &self->call, rota_now());
    release_call(self);
}

void hosted_cancel(submitted_call *self) {
    if (self->is_cancelled)
        return;
    self->is_cancelled = true;
    self->references++;
    inbox_post(&self->hosted->fleet->box, &self->cancellation, withdraw);
}

rota_status hosted_submit(hosted *to, const hosted_call *wanted, submitted_call **submitted,
                          rota_error *error) {
    submitted_call *self = wanted->input.data ? malloc(sizeof *self) : NULL;
    if (!self) {
        release_blob(wanted->input.data);
        return rota_fail_memory(error);
    }
    *self = (submitted_call){.references = 1,
                             .hosted = to,
                             *wanted,
                             {wanted->input, wanted->deadline, wanted->priority}};
    *submitted = self;
    inbox_post(&to->fleet->box, &self->item, arrive);
    return ROTA_OK;
}

typedef struct awaited_edit {
    sem_t has_ended;
    rota_error *outcome;
} awaited_edit;

static void end_edit(void *context, const placed_call *answered) {
    awaited_edit *self = context;
    *self->outcome = answered->outcome;
    sem_post(&self->has_ended);
}

rota_status hosted_edit_state(hosted *self, const state_edit *edit, rota_deadline until,
                              rota_error *error) {
    awaited_edit awaited = {.outcome = error};
    sem_init(&awaited.has_ended, 0, 0);
    hosted_call wanted = {
        {.kind = EDITS_STATE, .session = edit->session, .data = pack_edit(self->program, edit)},
        .deadline = until,
        .on_end = end_edit,
        &awaited};
    ROTA_TRY(hosted_submit(self, &wanted, &(submitted_call *){0}, error));
    rota_await_semaphore(&awaited.has_ended);
    return error->status;
}
