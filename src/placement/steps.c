/* Advancing the state, on the machine that owns it: by inputs, and by the program's own runs. */
#include "placement/replica_state.h"

#include <stdlib.h>

#define MAX_QUEUED_INPUTS (2 * MAX_CALLS_OUT * MAX_MACHINES)

static void drop_input(input_queue *queue, placed_input *gone) {
    remove_input(queue, gone);
    release_blob(gone->data);
    free(gone);
}

void withdraw_input(replica *self, client_id client, uint64_t through_sequence) {
    EACH_INPUT (each, &self->batch)
        each->is_withdrawn |=
            each->sequence <= through_sequence && is_same_client(each->client, client);
    EACH_INPUT (each, &self->role.queue)
        if (each->sequence <= through_sequence && is_same_client(each->client, client))
            drop_input(&self->role.queue, each);
}

/* One that is dropped here is sent again. A client that sends another has given up on the last. */
void queue_input(replica *self, placed_input wanted) {
    input_queue *queue = &self->role.queue;
    EACH_INPUT (each, queue)
        if (each->sequence >= wanted.sequence && is_same_client(each->client, wanted.client))
            return;
    withdraw_input(self, wanted.client, wanted.sequence - 1);
    placed_input *copy = queue->count < MAX_QUEUED_INPUTS ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return;
    *copy = wanted;
    retain_blob(copy->data);
    copy->rank = copy->sets_run_input ? INT64_MIN : copy->rank;
    insert_by_rank(queue, copy);
}

void clear_inputs(input_queue *queue) {
    EACH_INPUT (each, queue)
        drop_input(queue, each);
}

static bool renders_parts(const replica *self) {
    return self->role.kind == IN_EPOCH && self->sizes.part_count > 0;
}

/* Renderers pace the owner. Mirrors do not. */
static bool has_room_for_a_frame(const replica *self) {
    const role *present = &self->role;
    uint64_t oldest = present->frames_out[FRAMES_IN_FLIGHT - 1];
    EACH_MACHINE (each, present->co_renderers)
        if (present->peers[each].finished < oldest)
            return false;
    return finished_through(self) >= oldest;
}

static bool may_change_state(const replica *self) {
    const role *present = &self->role;
    return present->is_owner && present->has_begun &&
           (present->kind != IN_EPOCH ||
            (!is_stopping(self) && present->layout.mode != ROTA_PLACE_LOCAL));
}

static bool may_step(const replica *self) {
    return may_change_state(self) && self->fault.status == ROTA_OK && !self->has_given_up &&
           (self->role.kind != IN_EPOCH || has_room_for_a_frame(self));
}

static bool is_new(const replica *self, const placed_input *given) {
    const receipt *last = find_receipt(&self->ledger, given->client);
    return last ? last->sequence < given->sequence
                : !may_have_forgotten(&self->ledger, given->sent_after);
}

static void set_run_input(replica *self, const placed_input *given) {
    spare_lines spare;
    if (!is_new(self, given) || !reserve_lines(&spare, 1))
        return;
    self->input_step = ++self->step;
    replace_blob(&self->run_input, given->data);
    write_receipt(&self->ledger, &spare, &(receipt){given->client, given->sequence, self->step});
    if (self->role.kind != IN_EPOCH)
        note_own_call(self);
    store_step(self, (state_change){.run_input = self->run_input,
                                    .receipts = &self->ledger,
                                    .receipts_after = self->step - 1,
                                    .is_awaited = true});
}

void set_run_inputs(replica *self) {
    EACH_INPUT (each, &self->role.queue) {
        if (!each->sets_run_input || !may_change_state(self))
            return;
        set_run_input(self, each);
        drop_input(&self->role.queue, each);
    }
}

static bool is_in_batch(const replica *self, client_id client) {
    EACH_INPUT (each, &self->batch)
        if (is_same_client(each->client, client))
            return true;
    return false;
}

static void gather_batch(replica *self) {
    input_queue *queue = &self->role.queue;
    engine_job *job = &self->job;
    size_t room = self->sizes.part_count ? 1 : MAX_CALLS_OUT;
    EACH_INPUT (each, queue) {
        if (job->count == room || is_in_batch(self, each->client))
            return;
        ROTA_ASSERT(!each->sets_run_input);
        if (!is_new(self, each)) {
            drop_input(queue, each);
            continue;
        }
        remove_input(queue, each);
        append_input(&self->batch, each);
        job->inputs[job->count++] = retain_blob(each->data);
    }
}

void tend_schedule(replica *self) {
    rota_run_schedule *schedule = &self->schedule;
    uint64_t period = program_in_force(self)->period_ns;
    bool has_runs = may_change_state(self) && !self->fault.status && !self->has_given_up;
    if (!has_runs || period != schedule->period_ns)
        rota_run_schedule_stop(schedule);
    schedule->period_ns = period;
    if (has_runs)
        rota_run_schedule_start(schedule, self->now);
}

rota_deadline next_run(const replica *self) {
    return may_step(self) ? self->schedule.next : ROTA_NO_DEADLINE;
}

void note_run_end(replica *self, const rota_error *outcome) {
    if (self->has_given_up)
        return;
    self->last_failure = *outcome;
    self->runs += outcome->status == ROTA_OK;
    self->has_given_up = rota_run_schedule_note_end(&self->schedule, outcome->status == ROTA_OK);
    if (self->has_given_up)
        rota_error_prefix(&self->last_failure, "%u runs in a row failed", self->schedule.failures);
}

bool prepare_step(replica *self) {
    if (!may_step(self))
        return false;
    role *present = &self->role;
    engine_job *job = &self->job;
    bool is_run_due = rota_run_schedule_is_due(&self->schedule, self->now);
    if (!is_run_due || present->has_just_run)
        gather_batch(self);
    if (job->count > 0 && !reserve_lines(&self->spares, job->count)) {
        clear_inputs(&self->batch);
        while (job->count > 0)
            replace_blob(&job->inputs[--job->count], NULL);
    }
    if (job->count == 0 && !is_run_due)
        return false;
    if ((present->has_just_run = job->count == 0)) {
        self->overruns += rota_run_schedule_advance(&self->schedule, self->now, true);
        job->inputs[job->count++] = retain_blob(self->run_input);
    }
    job->state = retain_blob(self->state);
    job->is_whole = !renders_parts(self);
    if (!(job->gives_state = present->kind != RUNS_LOCALLY || !self->stores_calls))
        replace_blob(&self->state, NULL);
    return true;
}

static void write_receipts(replica *self, size_t successes) {
    const engine_job *job = &self->job;
    placed_input *each = first_input(&self->batch);
    for (size_t i = 0; each && i < job->done; i++, each = next_input(each)) {
        receipt made = {each->client, each->sequence, self->step};
        if (i < successes) {
            made.kind = job->is_whole ? REPLY_OUTPUTS : REPLY_STATE;
            made.reply = retain_blob(job->is_whole ? job->outputs[i] : self->state);
        } else {
            made.status = job->outcome.status;
            made.reply = copy_to_blob(job->outcome.message, strlen(job->outcome.message));
            made.kind = made.reply ? REPLY_FAILURE : NO_REPLY;
        }
        write_receipt(&self->ledger, &self->spares, &made);
        release_blob(made.reply);
    }
    for (placed_input *next; each && self->role.is_owner; each = next) {
        next = next_input(each);
        if (each->is_withdrawn)
            continue;
        remove_input(&self->batch, each);
        insert_by_rank(&self->role.queue, each);
    }
}

/* Nobody can ask again for a local call that had no number of its own. */
static bool has_receipts_to_store(const replica *self) {
    EACH_INPUT (each, &self->batch)
        if (self->role.kind == IN_EPOCH || each->client.words[0] != self->incarnation)
            return true;
    return false;
}

static void store_job(replica *self, size_t successes, bool is_run) {
    const engine_job *job = &self->job;
    applied_call calls[MAX_CALLS_OUT];
    size_t count = job->gives_state ? 0 : successes;
    for (size_t i = 0; i < count; i++)
        calls[i] = (applied_call){{job->inputs[i]->data, job->inputs[i]->size},
                                  {job->outputs[i]->data, job->outputs[i]->size}};
    ROTA_ASSERT(job->next_state || count == successes);
    if (!is_run && successes > 0 && self->role.kind != IN_EPOCH)
        note_own_call(self);
    store_step(self,
               (state_change){job->next_state, calls, count, .receipts = &self->ledger,
                              self->step - has_receipts_to_store(self), .is_awaited = !is_run});
}

static void send_out_frame(replica *self, bool is_run) {
    role *present = &self->role;
    memmove(present->frames_out + 1, present->frames_out,
            (FRAMES_IN_FLIGHT - 1) * sizeof *present->frames_out);
    present->frames_out[0] = self->step;
    EACH_MACHINE (each, present->co_renderers)
        send_update(self, each, BEGINS_FRAME);
    begin_frame(self, self->step, self->number, self->state, is_run);
}

void finish_step(replica *self) {
    const engine_job *job = &self->job;
    bool is_run = self->batch.count == 0;
    size_t successes = job->done - (job->outcome.status != ROTA_OK);
    if (is_run)
        self->overruns += rota_run_schedule_advance(&self->schedule, self->now, false);
    if (is_run && (job->is_whole || successes == 0)) /* or else it ends with its frame */
        note_run_end(self, &job->outcome);
    if (is_run && successes == 0)
        return;
    if (job->next_state)
        replace_blob(&self->state, job->next_state);
    self->step++;
    self->steps += is_run ? 0 : job->done;
    write_receipts(self, successes);
    store_job(self, successes, is_run);
    if (successes == 0)
        return;
    self->number = self->sizes.part_count ? job->number : self->number + successes;
    if (!job->is_whole)
        send_out_frame(self, is_run);
    else if (is_run || self->sizes.part_count || !self->schedule.period_ns)
        show_frame(self, &(frame){self->step,
                                  true,
                                  1,
                                  {retain_blob(job->outputs[successes - 1])},
                                  .info.number = self->number});
}
