/* Advancing the state, on the machine that owns it: by inputs, and by the program's own runs. */
#include "placement/replica_state.h"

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

bool may_change_state(const replica *self) {
    const role *present = &self->role;
    return present->is_owner && present->has_begun &&
           (present->kind != IN_EPOCH ||
            (!is_stopping(self) && present->layout.mode != ROTA_PLACE_LOCAL));
}

static bool may_step(const replica *self) {
    return may_change_state(self) && self->fault.status == ROTA_OK && !self->has_given_up &&
           (self->role.kind != IN_EPOCH || has_room_for_a_frame(self));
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
        if (each->kind != SETS_RUN_INPUT || !may_change_state(self))
            return;
        set_run_input(self, each);
        drop_input(&self->role.queue, each);
    }
}

void tend_schedule(replica *self) {
    rota_run_schedule *schedule = &self->schedule;
    uint64_t period = self->sizes.main ? program_in_force(self)->period_ns : ROTA_NO_RUNS;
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
    if (outcome->status != ROTA_OK && self->host.note_failed_run)
        self->host.note_failed_run(self->host.context, outcome);
    self->last_failure = *outcome;
    self->runs += outcome->status == ROTA_OK;
    self->has_given_up = rota_run_schedule_note_end(&self->schedule, outcome->status == ROTA_OK);
    if (self->has_given_up)
        rota_error_prefix(&self->last_failure, "%u runs in a row failed", self->schedule.failures);
}

static void prepare_run(replica *self) {
    const rota_entry *main = self->sizes.main;
    self->overruns += rota_run_schedule_advance(&self->schedule, self->now, true);
    self->job.kind = main->writes_state ? CALLS_IN_TURN : CALLS_AT_ONCE;
    self->job.inputs[self->job.count++] = (job_input){main, retain_blob(self->run_input)};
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
        clear_engine_job(job);
    }
    if (job->count == 0 && !is_run_due)
        return false;
    if ((present->has_just_run = job->count == 0))
        prepare_run(self);
    job->state = retain_blob(shared_state(self));
    job->is_whole = !renders_parts(self) || job->inputs->entry != self->sizes.main;
    bool stores_calls = present->kind == RUNS_LOCALLY && self->stores_calls;
    job->gives_state = job->kind == EDITS || (job->kind == CALLS_IN_TURN && !stores_calls);
    if (job->kind == CALLS_IN_TURN && stores_calls)
        replace_blob(&self->state, NULL);
    return true;
}

static receipt receipt_for(const replica *self, const placed_input *asked, const job_input *done) {
    receipt made = {asked->client,
                    asked->sequence,
                    self->step,
                    NO_REPLY,
                    done->status,
                    done->reply,
                    asked->entry ? asked->entry->index : 0,
                    asked->fingerprint};
    if (done->status == ROTA_OK && !self->job.is_whole) {
        made.kind = REPLY_STATE;
        made.reply = self->state;
    } else if (done->reply) {
        made.kind = done->status == ROTA_OK ? REPLY_OUTPUTS : REPLY_FAILURE;
    }
    return made;
}

static void time_own_call(const replica *self, const placed_input *asked, const job_input *done) {
    for (size_t slot = 0, left = self->job.is_whole ? self->out_count : 0; left > 0; slot++) {
        placed_call *call = self->out[slot];
        left -= call != NULL;
        if (call && call->input.data == asked->data)
            call->span = done->span;
    }
}

/* Inputs that the job did not get to go back to the queue. One that was cancelled has no receipt,
 * so that a repeat of it runs. */
static void write_receipts(replica *self) {
    size_t index = 0;
    EACH_INPUT (each, &self->batch) {
        if (index < self->job.done) {
            time_own_call(self, each, &self->job.inputs[index]);
            receipt made = receipt_for(self, each, &self->job.inputs[index++]);
            if (made.status != ROTA_CANCELLED || !each->is_withdrawn)
                write_receipt(&self->ledger, &self->spares, &made);
        } else if (self->role.is_owner && !each->is_withdrawn) {
            remove_input(&self->batch, each);
            insert_by_rank(&self->role.queue, each);
        }
    }
}

/* Nobody can ask again for a local call that had no number of its own. */
static bool has_receipts_to_store(const replica *self) {
    EACH_INPUT (each, &self->batch)
        if (self->role.kind == IN_EPOCH || each->client.words[0] != self->incarnation)
            return true;
    return false;
}

/* A session that is only read is kept alive here, and may have expired in other copies. */
static bool has_set_copy_apart(const replica *self) {
    const engine_job *job = &self->job;
    for (const job_input *each = job->inputs; each < job->inputs + job->done; each++)
        if (each->status == ROTA_OK && (job->kind != CALLS_AT_ONCE || each->session))
            return true;
    return false;
}

static size_t list_calls_to_replay(const engine_job *job, applied_call *calls) {
    size_t count = 0;
    for (const job_input *each = job->inputs; each < job->inputs + job->done; each++)
        if (each->status == ROTA_OK && job->kind == CALLS_IN_TURN && !job->gives_state)
            calls[count++] =
                (applied_call){bytes_of(each->data), bytes_of(each->reply), each->entry->index};
    return count;
}

static void store_job(replica *self, const session_table *sessions, bool is_run) {
    applied_call calls[MAX_CALLS_OUT];
    size_t count = list_calls_to_replay(&self->job, calls);
    bool has_receipts = has_receipts_to_store(self);
    if (!is_run && self->role.kind != IN_EPOCH && has_set_copy_apart(self))
        note_own_call(self);
    if (self->role.kind == IN_EPOCH || self->job.next_state || count > 0 || sessions->count > 0 ||
        has_receipts || self->has_new_provenance)
        store_step(self, (state_change){self->job.next_state, calls, count,
                                        .receipts = &self->ledger, self->step - has_receipts,
                                        .is_awaited = !is_run, .sessions = sessions,
                                        .keeps_state = self->job.kind == CALLS_AT_ONCE});
    else if (self->role.has_begun)
        await_earlier_changes(self);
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

/* One session's outputs are not for others to see. */
static void show_outputs(replica *self, bool is_run) {
    const engine_job *job = &self->job;
    const job_input *last = NULL;
    uint64_t count = 0;
    for (const job_input *each = job->inputs; each < job->inputs + job->done; each++)
        if (each->status == ROTA_OK && each->entry && each->entry == self->sizes.main &&
            !each->session) {
            last = each;
            count++;
        }
    if (!last)
        return;
    self->number = self->sizes.part_count ? job->number : self->number + count;
    if (!job->is_whole)
        send_out_frame(self, is_run);
    else if (is_run || self->sizes.part_count || !self->schedule.period_ns)
        show_frame(
            self,
            &(frame){self->step, true, 1, {retain_blob(last->reply)}, .info.number = self->number});
}

/* Returns whether it succeeded. */
static bool end_run(replica *self) {
    rota_error outcome = failure_of(self->job.inputs);
    self->overruns += rota_run_schedule_advance(&self->schedule, self->now, false);
    if (self->job.is_whole || outcome.status != ROTA_OK) /* or else it ends with its frame */
        note_run_end(self, &outcome);
    return outcome.status == ROTA_OK;
}

static void take_step(replica *self, const session_table *sessions, bool is_run) {
    const engine_job *job = &self->job;
    self->step++;
    if (job->next_state) {
        replace_blob(&self->state, job->next_state);
        self->state_step = self->step;
    }
    self->steps += !is_run && job->kind == CALLS_IN_TURN ? job->done : 0;
    write_receipts(self);
    store_job(self, sessions, is_run);
    show_outputs(self, is_run);
}

/* If sessions cannot be changed, the job has left no trace, and its inputs are sent again. */
void finish_step(replica *self) {
    bool is_run = self->batch.count == 0;
    session_table changes;
    open_sessions(&changes);
    if (is_run ? end_run(self) : settle_sessions(self, &changes))
        take_step(self, &changes, is_run);
    clear_sessions(&changes);
}
