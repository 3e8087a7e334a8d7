/* Advancing the state, on the machine that owns it: by inputs, and by the program's own runs. */
#include "placement/inside.h"

#include <stdlib.h>
#include <string.h>

#define MAX_QUEUED_INPUTS (2 * MAX_CALLS_OUT * MAX_MACHINES)

static void remove_input(struct input_queue *queue, queued_input *gone) {
    TAILQ_REMOVE(queue, gone, link);
    release_blob(gone->input);
    free(gone);
}

void withdraw_input(member *self, client_id client, uint64_t through_sequence) {
    for (queued_input *each = TAILQ_FIRST(&self->term.queue), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->sequence <= through_sequence && is_same_client(each->client, client)) {
            remove_input(&self->term.queue, each);
            self->term.queued--;
        }
    }
}

/* One that is dropped here is sent again. A client that sends another has given up on the last. */
void queue_input(member *self, client_id client, uint64_t sequence, bool sets_run_input,
                 blob *input) {
    term *present = &self->term;
    queued_input *each;
    TAILQ_FOREACH(each, &present->queue, link) {
        if (each->sequence >= sequence && is_same_client(each->client, client))
            return;
    }
    withdraw_input(self, client, sequence - 1);
    if (present->queued >= MAX_QUEUED_INPUTS || !(each = malloc(sizeof *each)))
        return;
    *each = (queued_input){{0}, client, sequence, sets_run_input, retain_blob(input)};
    TAILQ_INSERT_TAIL(&present->queue, each, link);
    present->queued++;
}

void clear_inputs(struct input_queue *queue) {
    for (queued_input *each = TAILQ_FIRST(queue), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        remove_input(queue, each);
    }
}

static bool renders_parts(const member *self) {
    return self->standing == IN_EPOCH && self->sizes.part_count > 0;
}

/* Renderers pace the owner. Mirrors do not. */
static bool has_room_for_a_frame(const member *self) {
    const term *present = &self->term;
    uint64_t oldest = present->frames_out[FRAMES_IN_FLIGHT - 1];
    EACH_MACHINE (each, present->co_renderers)
        if (present->peers[each].finished < oldest)
            return false;
    return finished_through(self) >= oldest;
}

bool may_step(const member *self) {
    const term *present = &self->term;
    if (!present->is_owner || !present->has_begun || self->fault.status != ROTA_OK)
        return false;
    return self->standing != IN_EPOCH ||
           (!is_stopping(self) && present->layout.mode != ROTA_PLACE_LOCAL &&
            has_room_for_a_frame(self));
}

static void take_step(member *self) {
    self->step++;
    if (self->standing == IN_EPOCH)
        note_begun(self);
}

static bool set_run_input(member *self, const queued_input *given) {
    spare_lines spare;
    if (!reserve_lines(&spare, 1))
        return false;
    take_step(self);
    replace_blob(&self->run_input, given->input);
    self->input_step = self->step;
    write_receipt(&self->ledger, &spare, &(receipt){given->client, given->sequence, self->step});
    return true;
}

static bool is_in_batch(const member *self, client_id client) {
    const queued_input *each;
    TAILQ_FOREACH(each, &self->batch, link) {
        if (is_same_client(each->client, client))
            return true;
    }
    return false;
}

static void gather_batch(member *self) {
    term *present = &self->term;
    engine_job *job = &self->job;
    size_t room = self->sizes.part_count ? 1 : MAX_CALLS_OUT;
    for (queued_input *each = TAILQ_FIRST(&present->queue), *next; each && job->count < room;
         each = next, present->queued--) {
        next = TAILQ_NEXT(each, link);
        const receipt *last = find_receipt(&self->ledger, each->client);
        bool is_new = !last || last->sequence < each->sequence;
        if (is_new && (is_in_batch(self, each->client) ||
                       (each->sets_run_input && (job->count > 0 || !set_run_input(self, each)))))
            return;
        if (!is_new || each->sets_run_input) {
            remove_input(&present->queue, each);
            continue;
        }
        TAILQ_REMOVE(&present->queue, each, link);
        TAILQ_INSERT_TAIL(&self->batch, each, link);
        job->inputs[job->count++] = retain_blob(each->input);
    }
}

/* Run n is due n periods after the start, and one that is missed is not made up. */
static void take_run(member *self, uint64_t period) {
    term *present = &self->term;
    present->run_at += ((self->now - present->run_at) / period + 1) * period;
    if (period == BACK_TO_BACK)
        present->run_at = self->now;
    self->job.inputs[self->job.count++] = retain_blob(self->run_input);
}

bool prepare_step(member *self) {
    if (!may_step(self))
        return false;
    term *present = &self->term;
    engine_job *job = &self->job;
    uint64_t period = program_in_force(self)->period_ns;
    bool is_run_due = period != NO_RUNS && self->now >= present->run_at;
    if (!is_run_due || present->has_just_run)
        gather_batch(self);
    if (job->count > 0 && !reserve_lines(&self->spares, job->count)) {
        clear_inputs(&self->batch);
        while (job->count > 0)
            replace_blob(&job->inputs[--job->count], NULL);
    }
    if (job->count == 0 && !is_run_due)
        return false;
    if ((present->has_just_run = job->count == 0))
        take_run(self, period);
    job->state = retain_blob(self->state);
    job->is_whole = !renders_parts(self);
    if (!(job->gives_state = self->standing != RUNS_LOCALLY))
        replace_blob(&self->state, NULL);
    return true;
}

static void write_receipts(member *self, size_t successes) {
    const engine_job *job = &self->job;
    queued_input *each = TAILQ_FIRST(&self->batch);
    for (size_t i = 0; each && i < job->done; i++, each = TAILQ_NEXT(each, link)) {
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
    for (queued_input *last; each && self->term.is_owner; self->term.queued++) {
        last = TAILQ_LAST(&self->batch, input_queue);
        TAILQ_REMOVE(&self->batch, last, link);
        TAILQ_INSERT_HEAD(&self->term.queue, last, link);
        each = last == each ? NULL : each;
    }
}

static void send_out_frame(member *self) {
    term *present = &self->term;
    memmove(present->frames_out + 1, present->frames_out,
            (FRAMES_IN_FLIGHT - 1) * sizeof *present->frames_out);
    present->frames_out[0] = self->step;
    EACH_MACHINE (each, present->co_renderers)
        send_update(self, each, BEGINS_FRAME);
    begin_frame(self, self->step, self->number, self->state);
}

void finish_step(member *self) {
    const engine_job *job = &self->job;
    bool is_run = TAILQ_EMPTY(&self->batch);
    size_t successes = job->done - (job->outcome.status != ROTA_OK);
    if (is_run) {
        self->last_failure = job->outcome;
        self->runs += successes;
    }
    if (is_run && successes == 0) {
        self->term.run_at = rota_max(self->term.run_at, self->now + FAILED_RUN_NS);
        return;
    }
    if (job->next_state)
        replace_blob(&self->state, job->next_state);
    take_step(self);
    write_receipts(self, successes);
    if (successes == 0)
        return;
    self->number = self->sizes.part_count ? job->number : self->number + successes;
    if (!job->is_whole)
        send_out_frame(self);
    else if (is_run || self->sizes.part_count || program_in_force(self)->period_ns == NO_RUNS)
        show_frame(self, &(frame){self->step,
                                  true,
                                  1,
                                  {retain_blob(job->outputs[successes - 1])},
                                  .info.number = self->number});
}
