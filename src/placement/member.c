/* A member's events, and the order in which it does things. */
#include "placement/inside.h"

#include "base/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void clear_job(engine_job *job) {
    release_blob(job->state);
    release_blob(job->next_state);
    for (size_t i = 0; i < MAX_CALLS_OUT; i++) {
        release_blob(job->inputs[i]);
        release_blob(job->outputs[i]);
    }
    *job = (engine_job){0};
}

static job_purpose prepare_job(member *self) {
    bool can_run = self->fault.status == ROTA_OK;
    if (!self->state && (self->state_is_wanted || (can_run && self->standing == WAITS))) {
        self->job.gives_state = true;
        return TO_FETCH;
    }
    if (!can_run)
        return NO_JOB;
    if (prepare_reply(self))
        return self->job.parts ? TO_REPLY : TO_FETCH;
    if (prepare_render(self))
        return TO_RENDER;
    if (prepare_step(self))
        return TO_STEP;
    return prepare_probe(self) ? TO_PROBE : NO_JOB;
}

static void give_state(member *self) {
    if (self->state_is_wanted)
        self->host.give_state(self->host.context, self->state);
    self->state_is_wanted = false;
}

static void write_report(member *self) {
    report *said = &self->report;
    uint64_t patience = rota_max(HANG_NS, HANG_FACTOR * self->longest_render_ns);
    self->is_hung |= self->purpose == TO_RENDER && !self->term.is_owner &&
                     self->longest_render_ns && self->now - self->job_began_at > patience;
    bool is_sound = self->fault.status == ROTA_OK && !self->is_hung;
    said->is_ready = is_sound && (self->state || self->plan.wish.mode == ROTA_PLACE_LOCAL);
    said->hears = is_local(&self->plan) ? 0 : self->hears;
    if (is_sound)
        said->refusal[0] = '\0';
    else
        snprintf(said->refusal, REASON_ROOM, "%.*s", REASON_ROOM - 1,
                 self->is_hung ? "its worker has not finished a part" : self->fault.message);
}

static void proceed(member *self, uint64_t now) {
    if (self->is_closed)
        return;
    self->now = now;
    tend_frames(self);
    follow_plan(self);
    tend_calls(self);
    if (self->state)
        give_state(self);
    uint64_t step = self->step;
    if (self->purpose == NO_JOB && (self->purpose = prepare_job(self)) != NO_JOB) {
        self->job_began_at = now;
        self->host.start_job(self->host.context, &self->job);
    }
    if (self->step != step) /* setting the runs' input takes no job */
        proceed(self, now);
    tend_feeds(self);
    tend_replica(self);
    write_report(self);
}

member *create_member(const member_options *options, uint64_t now) {
    member *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->host = options->host;
    self->sizes = options->sizes;
    self->incarnation = options->incarnation;
    self->report.program = options->program;
    self->run_input = retain_blob(options->run_input);
    self->self = NO_MACHINE;
    self->now = self->waiting_since = now;
    open_ledger(&self->ledger, KEPT_REPLY_BYTES);
    STAILQ_INIT(&self->early);
    TAILQ_INIT(&self->waiting);
    TAILQ_INIT(&self->batch);
    TAILQ_INIT(&self->term.queue);
    return self;
}

void close_member(member *self, blob **state, blob **run_input) {
    self->is_closed = true;
    fail_calls(self, &(rota_error){ROTA_CLOSED, "the program is stopping"});
    give_state(self);
    *state = retain_blob(self->state);
    *run_input = retain_blob(self->run_input);
}

void destroy_member(member *self) {
    if (!self)
        return;
    self->is_closed = true;
    begin_term(self, WAITS);
    take_early_messages(self);
    clear_job(&self->job);
    clear_inputs(&self->batch);
    free_lines(&self->spares);
    clear_ledger(&self->ledger);
    release_blob(self->state);
    release_blob(self->run_input);
    free(self->balancer);
    free(self);
}

void member_observe(member *self, const surroundings *around, uint64_t now) {
    if ((self->knows_plan = around->plan != NULL))
        self->plan = *around->plan;
    self->self = around->self;
    self->is_current = around->is_current;
    self->hears = around->hears;
    proceed(self, now);
}

void member_tick(member *self, uint64_t now) {
    proceed(self, now);
}

void member_set_fault(member *self, const rota_error *fault, uint64_t now) {
    if (self->fault.status != ROTA_OK && fault->status == ROTA_OK)
        self->waiting_since = now;
    self->fault = *fault;
    proceed(self, now);
}

void member_call(member *self, placed_call *call, uint64_t now) {
    TAILQ_INSERT_TAIL(&self->waiting, call, link);
    self->first_deadline = rota_earlier(self->first_deadline, call->deadline);
    proceed(self, now);
}

void member_want_state(member *self, uint64_t now) {
    self->state_is_wanted = true;
    proceed(self, now);
}

void member_finish_job(member *self, uint64_t now) {
    engine_job *job = &self->job;
    job_purpose purpose = self->is_closed ? STALE_JOB : self->purpose;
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
    }
    if (purpose == TO_FETCH)
        give_state(self);
    clear_job(job);
    clear_inputs(&self->batch);
    free_lines(&self->spares);
    proceed(self, now);
}

void send_message(member *self, machine to, lane by, message_head head, blob *const *pieces,
                  size_t count) {
    head.epoch = head.epoch ? head.epoch : self->term.epoch;
    blob *all[1 + ROTA_MAX_PARTS] = {copy_to_blob(&head, sizeof head)};
    for (size_t i = 0; i < count; i++)
        all[1 + i] = pieces[i];
    if (all[0])
        self->host.send(self->host.context, to, by, all, 1 + count);
    release_blob(all[0]);
}

static void hear(member *self, machine from, const message *said) {
    const message_head *head = &said->head;
    term *present = &self->term;
    if (!is_among(from, present->others))
        return;
    present->departed &= ~only(from);
    if (head->kind == SAYS_LEFT)
        present->departed |= only(from);
    else if (head->kind == SAYS_CALL && present->is_owner)
        queue_input(self, head->client, head->sequence, head->flags & SETS_RUN_INPUT,
                    said->pieces[0]);
    else if (head->kind == SAYS_ACK)
        hear_ack(self, from, head);
    else if (head->kind == SAYS_NUDGE)
        send_mark(self, from);
    if (head->kind == SAYS_UPDATE || head->kind == SAYS_FRAME || head->kind == SAYS_MARK)
        hear_from_feeder(self, from, said);
    if (head->kind == SAYS_PART || head->kind == SAYS_MARK)
        hear_part(self, from, said);
}

static void keep_for_later(member *self, machine from, blob *const *pieces, size_t count) {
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

void take_early_messages(member *self) {
    for (early_message *each; (each = STAILQ_FIRST(&self->early)); free(each)) {
        STAILQ_REMOVE_HEAD(&self->early, link);
        message said;
        if (read_message(each->pieces, each->count, &self->sizes, &said, NULL) == ROTA_OK &&
            said.head.epoch == self->term.epoch)
            hear(self, each->from, &said);
        for (size_t i = 0; i < each->count; i++)
            release_blob(each->pieces[i]);
    }
    self->early_count = 0;
}

rota_status member_receive(member *self, machine from, blob *const *pieces, size_t count,
                           uint64_t now, rota_error *error) {
    message said;
    ROTA_TRY(read_message(pieces, count, &self->sizes, &said, error));
    uint64_t epoch = said.head.epoch;
    if (self->is_closed || epoch == 0)
        return ROTA_OK;
    self->now = now;
    if (epoch == self->term.epoch)
        hear(self, from, &said);
    else if (epoch == self->report.stopped && epoch > self->seen_epoch && self->is_current)
        keep_for_later(self, from, pieces, count);
    else if (said.head.kind != SAYS_LEFT)
        send_message(self, from, CONTROL_LANE, (message_head){SAYS_LEFT, .epoch = epoch}, NULL, 0);
    proceed(self, now);
    return ROTA_OK;
}

blob *answer_for_absent_member(blob *const *pieces, size_t count) {
    message_head head;
    if (!read_head(pieces, count, &head) || head.kind == SAYS_LEFT)
        return NULL;
    return copy_to_blob(&(message_head){SAYS_LEFT, .epoch = head.epoch}, sizeof head);
}

rota_deadline member_due(const member *self) {
    bool has_runs = program_in_force(self)->period_ns != NO_RUNS;
    bool may_run = has_runs && !self->is_closed && self->purpose == NO_JOB && may_step(self);
    return rota_earlier(self->first_deadline, may_run ? self->term.run_at : ROTA_NO_DEADLINE);
}

const report *member_report(const member *self) {
    return &self->report;
}

static const char *role_of(const member *self) {
    static const char *const roles[] = {[WAITS] = "waiting",
                                        [RUNS_LOCALLY] = "local",
                                        [RUNS_ALONE] = "alone",
                                        [HAS_HALTED] = "stopped"};
    if (self->fault.status != ROTA_OK)
        return "stopped";
    if (self->standing != IN_EPOCH)
        return roles[self->standing];
    if (!self->term.has_begun)
        return "waiting";
    return self->term.is_owner ? "owner" : self->term.own_parts ? "follower" : "mirror";
}

member_status describe_member(const member *self) {
    const rota_error *trouble = self->fault.status ? &self->fault : &self->last_failure;
    return (member_status){role_of(self),
                           self->fault.status == ROTA_OK && self->standing != HAS_HALTED,
                           is_provisional(self),
                           self->runs,
                           self->frames,
                           program_in_force(self)->period_ns,
                           trouble->status ? trouble->message : ""};
}
