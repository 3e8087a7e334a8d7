/* A call's way from the server's thread to its replica, and back. */
#include "fleet/fleet_state.h"

#include <stdlib.h>
#include <string.h>

struct submitted_call {
    inbox_item item, cancellation;
    _Atomic unsigned references; /* one for each item that is under way */
    bool is_cancelled;           /* the host's */
    bool is_answered;            /* the fleet's */
    hosted *hosted;
    const rota_program *program; /* the server keeps it until its calls have ended */
    hosted_call wanted;
    placed_call call;
};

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
    for (size_t i = 0; call->reply.count > 0 && i < self->program->main->outputs.count; i++)
        unpack_output(self->program, &call->reply, i, self->wanted.outputs[i]);
    self->wanted.on_end(self->wanted.context, &call->outcome, call->is_provisional);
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
    const rota_buffers *ports = &to->program->main->inputs;
    submitted_call *self = malloc(sizeof *self);
    blob *input = self ? new_blob_for(ports) : NULL;
    if (!input) {
        free(self);
        return rota_fail_memory(error);
    }
    for (size_t i = 0; i < ports->count; i++)
        memcpy(input->data + ports->items[i].offset, wanted->inputs[i], ports->items[i].size);
    *self =
        (submitted_call){.references = 1,
                         .hosted = to,
                         to->program,
                         *wanted,
                         {{wanted->client ? client_id_of(wanted->client) : (client_id){{0, 0}},
                           wanted->client ? wanted->sequence : 0, wanted->sets_run_input, input},
                          wanted->deadline,
                          wanted->priority}};
    *submitted = self;
    inbox_post(&to->fleet->box, &self->item, arrive);
    return ROTA_OK;
}
