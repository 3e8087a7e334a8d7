/* The owner's queue of inputs, and which of them a job takes. */
#include "placement/replica_state.h"

#include <stdlib.h>

#define MAX_QUEUED_INPUTS (2 * MAX_CALLS_OUT * MAX_MACHINES)

void drop_input(input_queue *queue, placed_input *gone) {
    remove_input(queue, gone);
    release_blob(gone->data);
    free(gone);
}

void clear_inputs(input_queue *queue) {
    EACH_INPUT (each, queue)
        drop_input(queue, each);
}

static void withdraw_from_job(replica *self, placed_input *gone, size_t index) {
    if (!gone->is_withdrawn && self->job.kind == CALLS_AT_ONCE && gone->entry &&
        gone->entry->kind == ROTA_KIND_ITERATIVE)
        self->host.cancel_input(self->host.context, index);
    gone->is_withdrawn = true;
}

void withdraw_batch(replica *self) {
    size_t index = 0;
    EACH_INPUT (each, &self->batch)
        withdraw_from_job(self, each, index++);
}

void withdraw_input(replica *self, client_id client, uint64_t through_sequence) {
    size_t index = 0;
    EACH_INPUT (each, &self->batch) {
        if (each->sequence <= through_sequence && is_same_client(each->client, client))
            withdraw_from_job(self, each, index);
        index++;
    }
    EACH_INPUT (each, &self->role.queue)
        if (each->sequence <= through_sequence && is_same_client(each->client, client))
            drop_input(&self->role.queue, each);
}

/* One that is dropped here is sent again. A client that sends another has given up on the last. */
void queue_input(replica *self, const placed_input *wanted) {
    input_queue *queue = &self->role.queue;
    EACH_INPUT (each, queue)
        if (each->sequence >= wanted->sequence && is_same_client(each->client, wanted->client))
            return;
    withdraw_input(self, wanted->client, wanted->sequence - 1);
    placed_input *copy = queue->count < MAX_QUEUED_INPUTS ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return;
    *copy = *wanted;
    retain_blob(copy->data);
    copy->rank = copy->kind == SETS_RUN_INPUT ? INT64_MIN : copy->rank;
    insert_by_rank(queue, copy);
}

bool is_new(const replica *self, const placed_input *given) {
    const receipt *last = find_receipt(&self->ledger, given->client);
    return last ? !settles(last, given) : !may_have_forgotten(&self->ledger, given->sent_after);
}

static bool has_rival_in_batch(const replica *self, const placed_input *given) {
    EACH_INPUT (each, &self->batch)
        if (is_same_client(each->client, given->client) ||
            is_same_session(&each->session.id, &given->session.id))
            return true;
    return false;
}

static job_kind job_kind_for(const placed_input *given) {
    if (given->session.id.size || !is_change(given))
        return CALLS_AT_ONCE;
    return given->kind == EDITS_STATE ? EDITS : CALLS_IN_TURN;
}

static void take_input(replica *self, placed_input *taken) {
    job_input *into = &self->job.inputs[self->job.count++];
    *into = (job_input){taken->entry, retain_blob(taken->data), .streams = taken->streams};
    if (taken->session.id.size)
        lend_session(self, &taken->session, into);
    self->job.kind = job_kind_for(taken);
    remove_input(&self->role.queue, taken);
    append_input(&self->batch, taken);
}

/* The first input says what kind of job it is. None of the others has been answered, so those of
 * another kind may wait for the next. */
void gather_batch(replica *self) {
    const engine_job *job = &self->job;
    EACH_INPUT (each, &self->role.queue) {
        ROTA_ASSERT(each->kind != SETS_RUN_INPUT);
        if (job->count == (self->sizes.part_count || job->kind == EDITS ? 1 : MAX_CALLS_OUT))
            return;
        if (!is_new(self, each))
            drop_input(&self->role.queue, each);
        else if (job->count == 0 ||
                 (job_kind_for(each) == job->kind && !has_rival_in_batch(self, each)))
            take_input(self, each);
    }
}
