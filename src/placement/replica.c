/* A replica's events, and the order in which it does things. */
#include "placement/replica_state.h"

#include "base/clock.h"

#include <stdio.h>
#include <stdlib.h>

static job_purpose prepare_keep(replica *self) {
    blob *whole = self->sizes.has_sessions ? encode_sessions(self->sessions, self->sizes.session)
                                           : retain_blob(self->state);
    if (!whole)
        return NO_JOB;
    self->job = (engine_job){KEEPS, whole};
    return TO_KEEP;
}

static job_purpose prepare_job(replica *self) {
    bool can_run = self->fault.status == ROTA_OK;
    if (!self->state && (self->state_is_wanted || (can_run && self->role.kind == WAITS))) {
        self->job.gives_state = true;
        return TO_FETCH;
    }
    set_run_inputs(self);
    expire_sessions(self);
    if (!can_run)
        return NO_JOB;
    if (must_keep_copy(self))
        return prepare_keep(self);
    if (prepare_reply(self))
        return self->job.parts ? TO_REPLY : TO_FETCH;
    if (prepare_render(self))
        return TO_RENDER;
    if (prepare_step(self))
        return TO_STEP;
    return prepare_probe(self) ? TO_PROBE : NO_JOB;
}

static void give_state(replica *self) {
    if (self->state_is_wanted)
        self->host.give_state(self->host.context, self->state);
    self->state_is_wanted = false;
}

static void write_report(replica *self) {
    report *said = &self->report;
    uint64_t patience = rota_max(HANG_NS, HANG_FACTOR * self->longest_render_ns);
    self->is_hung |= self->purpose == TO_RENDER && !self->role.is_owner &&
                     self->longest_render_ns && self->now - self->job_began_at > patience;
    bool is_sound = self->fault.status == ROTA_OK && !self->is_hung;
    said->is_ready = is_sound && (self->state || self->plan.wish.mode == ROTA_PLACE_LOCAL);
    said->hears = is_local(&self->plan) ? 0 : self->hears;
    said->runs_locally = self->role.kind == RUNS_LOCALLY;
    said->has_own_calls = self->has_own_calls;
    if (is_sound)
        said->refusal[0] = '\0';
    else
        snprintf(said->refusal, REASON_ROOM, "%.*s", REASON_ROOM - 1,
                 self->is_hung ? "its worker has not finished a part" : self->fault.message);
}

static void proceed(replica *self, uint64_t now) {
    if (self->is_closed)
        return;
    self->now = now;
    tend_frames(self);
    follow_plan(self);
    count_idle_time(self);
    tend_disk(self);
    tend_schedule(self);
    tend_calls(self);
    if (self->state)
        give_state(self);
    uint64_t step = self->step;
    if (self->purpose == NO_JOB && (self->purpose = prepare_job(self)) != NO_JOB) {
        self->job_began_at = now;
        self->host.start_job(self->host.context, &self->job);
    }
    if (self->step != step) /* a step that took no job */
        proceed(self, now);
    tend_feeds(self);
    tend_acks(self);
    write_report(self);
}

/* A reply of another version may not fit this one. */
static rota_status take_receipts(replica *self, const ledger *stored, rota_error *error) {
    size_t count;
    const ledger_line *line = lines_after(stored, 0, &count);
    spare_lines spares;
    if (!reserve_lines(&spares, count))
        return rota_fail_memory(error);
    for (; line; line = TAILQ_NEXT(line, link)) {
        receipt kept = line->receipt;
        if (!fits_program(&kept, &self->sizes)) {
            kept.kind = NO_REPLY;
            kept.reply = NULL;
        }
        write_receipt(&self->ledger, &spares, &kept);
        self->step = rota_max(self->step, kept.step);
    }
    return ROTA_OK;
}

static blob *new_zeros(size_t size) {
    blob *made = new_blob(size);
    if (made)
        memset(made->data, 0, size);
    return made;
}

static size_t largest_reply(const blob_sizes *sizes) {
    size_t largest = sizes->part_count ? sizes->state : 1;
    for (const rota_entry *each = sizes->entries; each < sizes->entries + sizes->entry_count;
         each++)
        largest = each->is_stage ? largest : rota_max(largest, each->outputs.size);
    return largest;
}

static rota_status take_stored(replica *self, const replica_options *options, rota_error *error) {
    const blob *placement = options->stored->placement;
    provenance known = {.has_own_calls = !options->is_initial};
    if (!(self->has_new_provenance = !placement || placement->size == 0))
        ROTA_TRY(read_provenance(placement, &known, error));
    self->plan = known.plan;
    self->position = self->unreported.position = known.position;
    self->step = known.position.step;
    self->has_own_calls = known.has_own_calls;
    self->report.since = known.since;
    self->report.number = known.number;
    if (self->sizes.main && !(self->run_input = retain_blob(options->stored->run_input)) &&
        !(self->run_input = new_zeros(self->sizes.main->inputs.size)))
        return rota_fail_memory(error);
    if (self->sizes.has_sessions &&
        (!(self->state = new_blob(0)) ||
         !(self->initial_session = self->host.make_initial_state(self->host.context))))
        return rota_fail_memory(error);
    forget_idle_times(self);
    return take_receipts(self, &options->stored->receipts, error);
}

rota_status create_replica(const replica_options *options, uint64_t now, replica **created,
                           rota_error *error) {
    replica *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->host = options->host;
    self->sizes = options->sizes;
    self->largest_reply = largest_reply(&self->sizes);
    self->sessions = options->sessions;
    self->stores_calls = options->stores_calls;
    self->schedule.most_failures = options->most_failed_runs;
    self->incarnation = options->incarnation;
    self->report.program = options->program;
    self->self = NO_MACHINE;
    self->now = self->created_at = self->waiting_since = now;
    open_ledger(&self->ledger, rota_max(KEPT_REPLY_BYTES, options->stored->receipts.bytes));
    STAILQ_INIT(&self->early);
    open_queue(&self->waiting);
    open_queue(&self->batch);
    open_queue(&self->role.queue);
    open_sessions(&self->role.changes);
    rota_status status = take_stored(self, options, error);
    if (status == ROTA_OK)
        *created = self;
    else
        destroy_replica(self);
    return status;
}

void close_replica(replica *self) {
    self->is_closed = true;
    fail_calls(self, &(rota_error){ROTA_CLOSED, "the program is stopping"});
    give_state(self);
}

void destroy_replica(replica *self) {
    if (!self)
        return;
    self->is_closed = true;
    take_role(self, WAITS);
    take_early_messages(self);
    clear_engine_job(&self->job);
    clear_inputs(&self->batch);
    free_lines(&self->spares);
    clear_ledger(&self->ledger);
    release_blob(self->state);
    release_blob(self->run_input);
    release_blob(self->initial_session);
    free(self->balancer);
    free(self);
}

void replica_observe(replica *self, const surroundings *around, uint64_t now) {
    self->now = now;
    self->self = around->self;
    self->is_current = around->is_current;
    self->hears = around->hears;
    if (around->plan && !self->is_closed)
        learn_plan(self, around->plan);
    proceed(self, now);
}

void replica_tick(replica *self, uint64_t now) {
    proceed(self, now);
}

void replica_set_fault(replica *self, const rota_error *fault, uint64_t now) {
    if (self->fault.status != ROTA_OK && fault->status == ROTA_OK)
        self->waiting_since = now;
    self->fault = *fault;
    proceed(self, now);
}

void replica_revive(replica *self, uint64_t now) {
    if (self->has_given_up)
        rota_run_schedule_reset(&self->schedule);
    self->has_given_up = false;
    proceed(self, now);
}

void replica_note_stored(replica *self, uint64_t serial, uint64_t now) {
    self->safe_serial = rota_max(self->safe_serial, serial);
    proceed(self, now);
}

void replica_call(replica *self, placed_call *call, uint64_t now) {
    self->now = now;
    add_call(self, call);
    proceed(self, now);
}

void replica_cancel(replica *self, placed_call *call, uint64_t now) {
    cancel_call(self, call);
    proceed(self, now);
}

void replica_want_state(replica *self, uint64_t now) {
    self->state_is_wanted = true;
    proceed(self, now);
}

void replica_note_output(replica *self, size_t index, step_output given, uint64_t now) {
    self->now = now;
    if (self->purpose == TO_STEP && !self->is_closed)
        send_output(self, index, given);
}

void replica_finish_job(replica *self, uint64_t now) {
    engine_job *job = &self->job;
    job_purpose purpose = self->is_closed && self->state ? STALE_JOB : self->purpose;
    self->now = now;
    self->purpose = NO_JOB;
    self->is_hung = false;
    if (job->parts)
        self->longest_render_ns = rota_max(self->longest_render_ns, now - self->job_began_at);
    if (job->outcome.status != ROTA_OK && job->done == 0) {
        self->fault = job->outcome;
        if (!self->state)
            self->state = retain_blob(job->state);
    } else if (purpose == TO_FETCH) {
        replace_blob(&self->state, job->next_state);
    } else if (purpose == TO_STEP) {
        finish_step(self);
    } else if (purpose == TO_RENDER) {
        finish_render(self);
    } else if (purpose == TO_REPLY) {
        finish_reply(self);
    } else if (purpose == TO_PROBE) {
        finish_probe(self);
    } else if (purpose == TO_KEEP) {
        self->is_kept = true;
    }
    if (purpose == TO_FETCH)
        give_state(self);
    clear_engine_job(job);
    clear_inputs(&self->batch);
    free_lines(&self->spares);
    proceed(self, now);
}

void stamp_head(const replica *self, message_head *head) {
    head->era = self->plan.era;
    head->epoch = self->role.epoch;
    head->stored = self->role.stored;
    head->flags |= self->role.is_owner && self->has_given_up ? HAS_GIVEN_UP : 0;
}

void send_message(replica *self, machine to, lane by, message_head head, blob *const *pieces,
                  size_t count) {
    if (head.kind != SAYS_LEFT)
        stamp_head(self, &head);
    blob *all[1 + ROTA_MAX_PARTS] = {copy_to_blob(&head, sizeof head)};
    for (size_t i = 0; i < count; i++)
        all[1 + i] = pieces[i];
    if (all[0])
        self->host.send(self->host.context, to, by, all, 1 + count);
    release_blob(all[0]);
}

/* A peer's word for how long a call has waited must not overflow a rank. */
static int64_t rank_of(const replica *self, const message_head *call) {
    const int64_t most = (int64_t)1 << 56;
    int64_t waited = (int64_t)call->nanoseconds;
    return (int64_t)self->now - (waited > most ? most : waited < -most ? -most : waited);
}

static void hear_call(replica *self, machine from, const message *said) {
    placed_input given = read_call(said, &self->sizes);
    given.origin = from;
    given.rank = rank_of(self, &said->head);
    queue_input(self, &given);
}

static rota_status hear(replica *self, machine from, const message *said, rota_error *error) {
    const message_head *head = &said->head;
    role *present = &self->role;
    if (!is_among(from, present->others))
        return ROTA_OK;
    present->departed &= ~only(from);
    if (head->kind == SAYS_LEFT)
        present->departed |= only(from);
    else if (head->kind == SAYS_CALL && present->is_owner)
        hear_call(self, from, said);
    else if (head->kind == SAYS_WITHDRAW)
        withdraw_input(self, head->client, head->sequence);
    else if (head->kind == SAYS_OUTPUT)
        hear_output(self, from, said);
    else if (head->kind == SAYS_ACK)
        hear_ack(self, from, head);
    else if (head->kind == SAYS_NUDGE)
        send_mark(self, from);
    if (head->kind == SAYS_UPDATE || head->kind == SAYS_FRAME || head->kind == SAYS_MARK)
        ROTA_TRY(hear_from_feeder(self, from, said, error));
    if (head->kind == SAYS_PART || head->kind == SAYS_MARK)
        hear_part(self, from, said);
    return ROTA_OK;
}

static void keep_for_later(replica *self, machine from, blob *const *pieces, size_t count) {
    early_message *kept = self->early_count < MAX_EARLY_MESSAGES
                              ? malloc(sizeof *kept + count * sizeof *pieces)
                              : NULL;
    if (!kept)
        return;
    kept->from = from;
    kept->count = count;
    for (size_t i = 0; i < count; i++)
        kept->pieces[i] = retain_blob(pieces[i]);
    STAILQ_INSERT_TAIL(&self->early, kept, link);
    self->early_count++;
}

void take_early_messages(replica *self) {
    for (early_message *each; (each = STAILQ_FIRST(&self->early)); free(each)) {
        STAILQ_REMOVE_HEAD(&self->early, link);
        message said;
        if (read_message(each->pieces, each->count, &self->sizes, &said, NULL) == ROTA_OK &&
            said.head.era == self->plan.era && said.head.epoch == self->role.epoch)
            hear(self, each->from, &said, NULL);
        for (size_t i = 0; i < each->count; i++)
            release_blob(each->pieces[i]);
    }
    self->early_count = 0;
}

static message_head left_head(const message_head *heard) {
    return (message_head){SAYS_LEFT, .era = heard->era, .epoch = heard->epoch};
}

/* A message of another epoch may be another version's, and so is not held to this one's sizes. */
rota_status replica_receive(replica *self, machine from, blob *const *pieces, size_t count,
                            uint64_t now, rota_error *error) {
    message said;
    bool has_head = read_head(pieces, count, &said.head);
    uint64_t epoch = has_head && said.head.era == self->plan.era ? said.head.epoch : 0;
    bool is_present = epoch && epoch == self->role.epoch;
    if (!has_head || is_present)
        ROTA_TRY(read_message(pieces, count, &self->sizes, &said, error));
    if (self->is_closed)
        return ROTA_OK;
    self->now = now;
    if (is_present)
        ROTA_TRY(hear(self, from, &said, error));
    else if (epoch == self->obeyed && epoch > self->seen_epoch && self->is_current)
        keep_for_later(self, from, pieces, count);
    else if (said.head.kind != SAYS_LEFT)
        send_message(self, from, CONTROL_LANE, left_head(&said.head), NULL, 0);
    proceed(self, now);
    return ROTA_OK;
}

blob *answer_for_absent_replica(blob *const *pieces, size_t count) {
    message_head head;
    if (!read_head(pieces, count, &head) || head.kind == SAYS_LEFT)
        return NULL;
    head = left_head(&head);
    return copy_to_blob(&head, sizeof head);
}

rota_deadline replica_due(const replica *self) {
    bool is_free = !self->is_closed && self->purpose == NO_JOB;
    return rota_earlier(self->first_deadline, is_free ? next_run(self) : ROTA_NO_DEADLINE);
}

blob *replica_state(const replica *self) {
    return self->state;
}

const report *replica_report(const replica *self) {
    return &self->report;
}

const plan *replica_plan(const replica *self) {
    return &self->plan;
}

static const char *role_of(const replica *self) {
    static const char *const roles[] = {[WAITS] = "waiting",
                                        [RUNS_LOCALLY] = "local",
                                        [RUNS_ALONE] = "alone",
                                        [HAS_HALTED] = "stopped"};
    if (self->fault.status != ROTA_OK)
        return "stopped";
    if (self->role.kind != IN_EPOCH)
        return roles[self->role.kind];
    if (!self->role.has_begun)
        return "waiting";
    return self->role.is_owner ? "owner" : self->role.own_parts ? "follower" : "mirror";
}

replica_status describe_replica(const replica *self) {
    const rota_error *trouble = self->fault.status ? &self->fault : &self->last_failure;
    const rota_error *refusal = why_refusing(self);
    bool is_placed = !is_local(&self->plan);
    size_t taken = self->batch.count;
    size_t active = self->job.kind == CALLS_AT_ONCE ? taken : taken > 0;
    size_t sent = self->role.is_owner ? self->role.queue.count + taken : self->out_count;
    const char *why = refusal && refusal != &self->fault ? refusal->message
                      : is_placed && !self->knows_plan
                          ? "it is placed, and its plan is not known yet"
                          : NULL;
    return (replica_status){.role = role_of(self),
                            .era = self->plan.era,
                            .epoch = self->role.epoch,
                            .is_serving = !refusal && !why,
                            .is_provisional = self->role.kind == RUNS_ALONE,
                            .is_placed = is_placed,
                            .has_given_up = has_given_up(self),
                            .overruns = self->overruns,
                            .steps = self->steps,
                            .queued =
                                self->waiting.count + sent - (self->role.is_owner ? active : 0),
                            .active = active,
                            .runs = self->runs,
                            .frames = self->frames,
                            .period_ns = program_in_force(self)->period_ns,
                            .sessions = self->sessions->count,
                            .expired_sessions = self->expired_sessions,
                            .trouble = trouble->status ? trouble->message : "",
                            .refusal = why};
}
