/* Calls, on the machine that took them. One is sent to the owner until its receipt shows up in this
 * machine's own ledger, so there is no message for a reply, and none to lose. */
#include "placement/replica_state.h"

#include "base/clock.h"

#define MOST_RESEND_NS MILLISECONDS(8000)

static placed_call *call_of(placed_input *input) {
    return ROTA_CONTAINER(input, placed_call, input);
}

/* The reply of a frames program may be its state. */
static size_t reply_size(const replica *self, const placed_call *call) {
    return self->sizes.part_count ? self->largest_reply : size_of_outputs(&call->input);
}

static void answer(replica *self, size_t slot) {
    placed_call *call = self->out[slot];
    self->out[slot] = NULL;
    self->out_count--;
    self->out_bytes -= reply_size(self, call);
    replace_blob(&call->state, NULL);
    self->host.answer(self->host.context, call);
}

static void fail_waiting(replica *self, placed_call *call, const rota_error *cause) {
    remove_input(&self->waiting, &call->input);
    call->outcome = *cause;
    self->host.answer(self->host.context, call);
}

void fail_out(replica *self, size_t slot, const rota_error *cause) {
    placed_call *call = self->out[slot];
    withdraw_input(self, call->input.client, call->input.sequence);
    if (self->role.kind == IN_EPOCH && !self->role.is_owner)
        send_message(self, self->role.owner, BULK_LANE,
                     (message_head){SAYS_WITHDRAW, .client = call->input.client,
                                    .sequence = call->input.sequence},
                     NULL, 0);
    rota_error_set(&call->outcome, cause->status, "%s; the input may have been applied",
                   cause->message);
    answer(self, slot);
}

void fail_calls(replica *self, const rota_error *cause) {
    for (size_t slot = 0; self->out_count > 0; slot++)
        if (self->out[slot])
            fail_out(self, slot, cause);
    EACH_INPUT (each, &self->waiting)
        fail_waiting(self, call_of(each), cause);
}

void cancel_call(replica *self, placed_call *call) {
    static const rota_error cancelled = {ROTA_CANCELLED, "the request was cancelled"};
    for (size_t slot = 0; slot < MAX_CALLS_OUT; slot++)
        if (self->out[slot] == call) {
            fail_out(self, slot, &cancelled);
            return;
        }
    fail_waiting(self, call, &cancelled);
}

const rota_error *why_refusing(const replica *self) {
    static const rota_error cut_off = {
        ROTA_CLOSED,
        "this machine is cut off from its fleet, or from those that have the program's "
        "state, and so refuses calls: `rota fleet` says why"};
    static const rota_error given_up = {
        ROTA_CLOSED, "the program has failed, since its runs keep failing: set their inputs, and "
                     "start it on the machine that runs it"};
    if (self->fault.status != ROTA_OK)
        return &self->fault;
    if (self->role.kind == HAS_HALTED ||
        (self->role.kind == RUNS_ALONE && policy_alone(self) != ALONE_RUNS))
        return &cut_off;
    return has_given_up(self) ? &given_up : NULL;
}

/* A program that does not run may need other inputs before it can. */
static const rota_error *why_refusing_call(const replica *self, const placed_call *call) {
    bool has_state = self->role.kind == RUNS_LOCALLY || self->role.kind == IN_EPOCH;
    return call->input.kind == SETS_RUN_INPUT && has_state ? NULL : why_refusing(self);
}

void add_call(replica *self, placed_call *call) {
    call->input.rank = (int64_t)self->now - call->priority * (int64_t)PRIORITY_NS;
    call->input.origin = NO_MACHINE;
    call->input.sent_after = UINT64_MAX;
    if (!is_change(&call->input))
        call->input.sequence = 0;
    insert_by_rank(&self->waiting, &call->input);
    self->first_deadline = rota_earlier(self->first_deadline, call->deadline);
}

static bool has_expired(replica *self, const placed_call *call) {
    bool has = call->deadline && call->deadline <= self->now;
    if (!has)
        self->first_deadline = rota_earlier(self->first_deadline, call->deadline);
    return has;
}

static void expire_calls(replica *self) {
    static const rota_error late = {ROTA_EXPIRED, "the request's deadline passed"};
    self->first_deadline = ROTA_NO_DEADLINE;
    for (size_t slot = 0; slot < MAX_CALLS_OUT; slot++)
        if (self->out[slot] && has_expired(self, self->out[slot]))
            fail_out(self, slot, &late);
    EACH_INPUT (each, &self->waiting)
        if (has_expired(self, call_of(each)))
            fail_waiting(self, call_of(each), &late);
}

void resend_calls(replica *self) {
    for (size_t slot = 0; slot < MAX_CALLS_OUT; slot++)
        if (self->out[slot])
            self->out[slot]->due_at = self->out[slot]->patience = self->out[slot]->step = 0;
}

/* Returns whether the call has its answer. */
static bool read_reply(replica *self, placed_call *call, const receipt *found) {
    call->is_provisional = self->role.kind == RUNS_ALONE;
    const placed_input *asked = &call->input;
    if (check_repeat(found, asked->sequence, asked->fingerprint, !asked->entry, &call->outcome) ||
        !asked->entry)
        return true;
    if (found->kind == REPLY_OUTPUTS && found->reply->size != size_of_outputs(asked)) {
        rota_error_set(&call->outcome, ROTA_INVALID, "its number was that of another entry's call");
        return true;
    }
    if (found->kind == REPLY_OUTPUTS) {
        if (end_stream(call, found->reply))
            call->reply = (frame){found->step, true, 1, {retain_blob(found->reply)}};
    } else {
        call->state = retain_blob(found->reply);
        call->step = found->step;
        call->due_at = self->now + RESEND_NS;
        return false;
    }
    return true;
}

static bool find_frame(const replica *self, placed_call *call) {
    for (size_t i = 0; call->step && i < RECENT_FRAMES; i++)
        if (self->role.recent[i].step == call->step) {
            copy_frame(&call->reply, &self->role.recent[i]);
            return true;
        }
    return false;
}

static void send_to_owner(replica *self, const placed_input *input) {
    message_head head = {SAYS_CALL, .nanoseconds = self->now - (uint64_t)input->rank};
    stamp_head(self, &head);
    blob *pieces[] = {write_call(head, input), input->data};
    if (pieces[0])
        self->host.send(self->host.context, self->role.owner, BULK_LANE, pieces, 2);
    release_blob(pieces[0]);
}

static void send_call(replica *self, placed_call *call) {
    call->input.sent_after = rota_min(call->input.sent_after, self->step);
    call->patience = call->patience ? rota_min(2 * call->patience, MOST_RESEND_NS) : RESEND_NS;
    call->due_at = self->now + call->patience;
    if (self->role.is_owner)
        queue_input(self, &call->input);
    else
        send_to_owner(self, &call->input);
}

/* A call that was applied in this role needs no more than the disks, whatever else has failed. */
static void tend_call(replica *self, size_t slot) {
    placed_call *call = self->out[slot];
    static const rota_error forgotten = {
        ROTA_CLOSED, "too many other clients were served while this call was under way"};
    const receipt *found = call->state ? NULL : find_receipt(&self->ledger, call->input.client);
    bool is_applied = found && settles(found, &call->input) && self->role.has_begun;
    const rota_error *refusal = why_refusing_call(self, call);
    bool may_finish = self->role.kind != RUNS_ALONE || policy_alone(self) == ALONE_RUNS;
    if (refusal && (call->state ? self->fault.status != ROTA_OK : !(is_applied && may_finish)))
        fail_out(self, slot, refusal);
    else if ((is_applied && is_durable(self, found->step) && read_reply(self, call, found)) ||
             (call->state && find_frame(self, call)))
        answer(self, slot);
    else if (!call->state && !found && may_have_forgotten(&self->ledger, call->input.sent_after))
        fail_out(self, slot, &forgotten);
    else if (!call->state && !is_applied && self->role.has_begun && self->now >= call->due_at)
        send_call(self, call);
}

/* The ledger must have room for the replies of all calls that the fleet has out. This machine's
 * share holds the largest reply. */
static size_t room_for_replies(replica *self) {
    size_t shares = 2 * ((size_t)count_machines(self->role.others) + 1);
    self->ledger.most_bytes =
        rota_max(KEPT_REPLY_BYTES, rota_mul_capped(self->largest_reply, shares));
    return self->ledger.most_bytes / shares;
}

/* A client's later input would take the place of its earlier one's receipt. */
static bool must_wait(const replica *self, const placed_call *call) {
    for (size_t slot = 0; call->input.sequence && slot < MAX_CALLS_OUT; slot++)
        if (self->out[slot] && is_same_client(self->out[slot]->input.client, call->input.client) &&
            self->out[slot]->input.sequence < call->input.sequence)
            return true;
    return false;
}

/* Calls that are out may be applied in any order, so a session has one at a time. */
static bool has_session_out(const replica *self, const session_id *id) {
    for (size_t slot = 0, left = id->size ? self->out_count : 0; left > 0; slot++) {
        if (self->out[slot] && is_same_session(&self->out[slot]->input.session.id, id))
            return true;
        left -= self->out[slot] != NULL;
    }
    return false;
}

static void let_out(replica *self, placed_call *call) {
    size_t slot = 0;
    while (self->out[slot])
        slot++;
    remove_input(&self->waiting, &call->input);
    if (!call->input.sequence) {
        call->input.client = (client_id){{self->incarnation, slot}};
        call->input.sequence = ++self->next_sequence;
    }
    self->out[slot] = call;
    self->out_count++;
    self->out_bytes += reply_size(self, call);
    tend_call(self, slot);
}

static void let_calls_out(replica *self) {
    size_t room = room_for_replies(self);
    EACH_INPUT (each, &self->waiting) {
        if (self->role.kind == WAITS || self->out_count == MAX_CALLS_OUT ||
            self->out_bytes + reply_size(self, call_of(each)) > room ||
            must_wait(self, call_of(each)))
            return;
        if (!has_session_out(self, &each->session.id))
            let_out(self, call_of(each));
    }
}

static void refuse_waiting(replica *self) {
    EACH_INPUT (each, &self->waiting)
        if (why_refusing_call(self, call_of(each)))
            fail_waiting(self, call_of(each), why_refusing(self));
}

void tend_calls(replica *self) {
    if (self->first_deadline && self->first_deadline <= self->now)
        expire_calls(self);
    if (why_refusing(self))
        refuse_waiting(self);
    for (size_t slot = 0, left = self->out_count; left > 0; slot++)
        if (self->out[slot]) {
            left--;
            tend_call(self, slot);
        }
    let_calls_out(self);
}

static bool may_get_frame(const replica *self, const placed_call *call) {
    if (self->role.kind != IN_EPOCH || call->step <= finished_through(self))
        return false;
    return self->role.own_parts || self->now < call->due_at;
}

/* A frame that was skipped, lost or shown long ago is rendered again here, from its state. */
bool prepare_reply(replica *self) {
    for (size_t slot = 0; self->out_count > 0 && slot < MAX_CALLS_OUT; slot++) {
        const placed_call *call = self->out[slot];
        if (!call || !call->state || may_get_frame(self, call))
            continue;
        if (self->state)
            self->job = (engine_job){RENDERS, retain_blob(call->state), all_parts(self)};
        else /* rendering would write over the only copy */
            self->job.gives_state = true;
        return true;
    }
    return false;
}

void finish_reply(replica *self) {
    frame made = {.count = self->job.outcome.status ? 0 : self->sizes.part_count};
    for (size_t part = 0; part < made.count; part++)
        made.parts[part] = self->job.rendered[part];
    for (size_t slot = 0; slot < MAX_CALLS_OUT; slot++) {
        placed_call *call = self->out[slot];
        if (!call || call->state != self->job.state)
            continue;
        call->outcome = self->job.outcome;
        copy_frame(&call->reply, &made);
        answer(self, slot);
    }
}
