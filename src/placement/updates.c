/* The receiving end of a feed: a copy of the owner's state, and a mirror's frames. */
#include "placement/replica_state.h"

#define PROBE_NS MILLISECONDS(2000)
#define PROBE_DUTY 10 /* a mirror spends one part in this many on probes, at most */

static machine feeder_of(const replica *self) {
    const role *present = &self->role;
    if (self->role.kind != IN_EPOCH)
        return NO_MACHINE;
    if (present->is_owner)
        return present->has_begun ? NO_MACHINE : present->layout.source;
    return present->owner;
}

static uint64_t held_step(const replica *self) {
    return self->role.has_begun ? self->step : 0;
}

static void take_receipts(replica *self, const message *update, uint64_t known,
                          spare_lines *spares) {
    if (update->head.base == 0)
        clear_ledger(&self->ledger);
    for (size_t i = 0, piece = 0; i < update->head.receipt_count; i++) {
        receipt each = read_receipt(update, i, &piece);
        if (each.step > known)
            write_receipt(&self->ledger, spares, &each);
    }
}

/* Returns false, with nothing changed, if memory has run out. */
static bool install(replica *self, const message *update, session_table *sessions) {
    const message_head *head = &update->head;
    bool has_all = head->flags & HAS_ALL_SESSIONS;
    uint64_t known = head->base ? self->step : 0;
    spare_lines spares;
    bool has_room =
        reserve_lines(&spares, head->receipt_count) && replace_sessions(self, sessions, has_all);
    if (has_room)
        take_receipts(self, update, known, &spares);
    free_lines(&spares);
    if (!has_room)
        return false;
    if (state_in(update))
        replace_blob(&self->state, state_in(update));
    if (run_input_in(update))
        replace_blob(&self->run_input, run_input_in(update));
    self->number = head->number;
    self->state_step = self->input_step = head->step;
    self->step = head->step + self->role.is_owner;
    bool is_awaited = head->receipt_count > 0 || head->session_pieces > 0 || has_all;
    store_step(self, (state_change){state_in(update), .run_input = run_input_in(update),
                                    &self->ledger, known, head->base == 0, .is_awaited = is_awaited,
                                    .sessions = sessions, .keeps_state = !state_in(update)});
    return true;
}

/* One that cannot be taken counts as lost. */
static rota_status take_update(replica *self, const message *update, rota_error *error) {
    if (update->head.step <= held_step(self) || is_stopping(self) ||
        (self->role.has_gap = update->head.base > held_step(self)))
        return ROTA_OK;
    session_table sessions;
    open_sessions(&sessions);
    rota_status status = read_sessions(update, &self->sizes, &sessions, error);
    self->role.has_gap = status != ROTA_OK || !install(self, update, &sessions);
    clear_sessions(&sessions);
    return status == ROTA_INVALID ? status : ROTA_OK;
}

static rota_status hear_update(replica *self, const message *update, rota_error *error) {
    const message_head *head = &update->head;
    role *present = &self->role;
    if (head->flags & BEGINS_FRAME && present->own_parts && !present->is_owner &&
        head->step > present->announced)
        begin_frame(self, head->step, head->number, state_in(update), false);
    if (present->is_measured && head->costs[0] && !present->is_owner)
        note_costs(self->balancer, head->costs, NULL, self->now, NULL);
    return take_update(self, update, error);
}

static void hear_frame(replica *self, const message *said) {
    if (self->role.is_owner || self->role.own_parts || said->head.step <= self->role.recent->step)
        return;
    frame whole = {said->head.step, self->sizes.part_count == 0, (unsigned)said->count,
                   .info = {.number = said->head.number, .wait_ns = said->head.nanoseconds}};
    for (size_t i = 0; i < said->count; i++)
        whole.parts[i] = retain_blob(said->pieces[i]);
    show_frame(self, &whole);
}

rota_status hear_from_feeder(replica *self, machine from, const message *said, rota_error *error) {
    role *present = &self->role;
    if (from != feeder_of(self))
        return ROTA_OK;
    if (said->head.kind == SAYS_UPDATE)
        ROTA_TRY(hear_update(self, said, error));
    else if (said->head.kind == SAYS_FRAME)
        hear_frame(self, said);
    if (from == present->owner) {
        present->stored_elsewhere = rota_max(present->stored_elsewhere, said->head.stored);
        if (said->head.serial > present->serial)
            present->owner_has_given_up = said->head.flags & HAS_GIVEN_UP;
    }
    present->serial = rota_max(present->serial, said->head.serial);
    present->announced = rota_max(present->announced, said->head.step);
    present->owes_ack = true;
    return ROTA_OK;
}

void tend_acks(replica *self) {
    role *present = &self->role;
    machine feeder = feeder_of(self);
    uint64_t progress = finished_through(self);
    /* With no word from etcd, only the feeder's answer can tell that the epoch is over. */
    bool is_doubtful = !self->is_current && self->now - present->acked_at >= NUDGE_NS;
    if (feeder == NO_MACHINE ||
        !(present->owes_ack || progress != present->acked_progress || is_doubtful))
        return;
    send_message(self, feeder, CONTROL_LANE,
                 (message_head){SAYS_ACK, .flags = present->has_gap ? HAS_GAP : 0,
                                .serial = present->serial, .step = held_step(self),
                                .progress = progress, .nanoseconds = present->probe_ns},
                 NULL, 0);
    present->owes_ack = present->has_gap = false;
    present->acked_progress = progress;
    present->acked_at = self->now;
}

/* Under "auto", a mirror times a whole frame now and then, so that it can be given parts again. */
bool prepare_probe(replica *self) {
    const role *present = &self->role;
    if (!present->is_measured || present->own_parts || !present->recent->step ||
        present->recent->step == present->probed_step || self->now < present->probe_at)
        return false;
    self->role.probed_step = present->recent->step;
    self->job = (engine_job){RENDERS, retain_blob(self->state), all_parts(self)};
    return true;
}

void finish_probe(replica *self) {
    role *present = &self->role;
    present->probe_ns = self->job.outcome.status ? 0 : self->job.nanoseconds;
    present->probe_at = self->now + rota_max(PROBE_NS, PROBE_DUTY * present->probe_ns);
}
