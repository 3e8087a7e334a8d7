/* What an owner sends to the others, and a source to the new owner: updates and whole frames.
 *
 * Each has a serial, which acks echo. Lanes keep their order, so an ack that has the serial and
 * not the step proves a loss. A mark draws out such an ack when nothing else is on its way. */
#include "placement/replica_state.h"

static machine_set fed_by(const replica *self) {
    const role *present = &self->role;
    if (present->is_owner)
        return present->has_begun ? present->others : 0;
    bool hands_over = present->layout.source == self->self && !present->has_begun;
    return self->role.kind == IN_EPOCH && hands_over ? only(present->owner) : 0;
}

static uint64_t next_serial(replica *self, peer *to, stream *along, uint64_t step) {
    to->sent_at = self->now;
    to->told_stored = self->role.stored;
    to->was_told_given_up = self->has_given_up;
    to->serial++;
    if (along) {
        memmove(along->serials + 1, along->serials, (MIRROR_CREDITS - 1) * sizeof *along->serials);
        along->serials[0] = to->serial;
        along->step = step;
        along->sent_at = self->now;
    }
    return to->serial;
}

static bool write_news(const replica *self, message_head head, piece_list *made) {
    uint64_t base = head.base;
    bool needs_all = self->sizes.has_sessions && (base == 0 || base < self->role.forgotten_step);
    session_table changes;
    open_sessions(&changes);
    head.flags |= needs_all ? HAS_ALL_SESSIONS : 0;
    update_contents news = {base == 0 || self->state_step > base ? shared_state(self) : NULL,
                            base == 0 || self->input_step > base ? self->run_input : NULL,
                            needs_all ? self->sessions : &changes, &self->ledger};
    bool is_made = (needs_all || list_changes(self, base, &changes)) &&
                   write_update(head, &news, &self->sizes, made);
    clear_sessions(&changes);
    return is_made;
}

void send_update(replica *self, machine to, uint16_t flags) {
    peer *fed = &self->role.peers[to];
    message_head head = {SAYS_UPDATE,
                         .flags = flags,
                         .serial = next_serial(self, fed, &fed->updates, self->step),
                         .step = self->step,
                         .base = fed->base,
                         .number = self->number};
    stamp_head(self, &head);
    memcpy(head.costs, self->role.costs, sizeof head.costs);
    piece_list pieces = {0};
    if (write_news(self, head, &pieces)) {
        fed->base = self->step;
        self->host.send(self->host.context, to, BULK_LANE, pieces.items, pieces.count);
    }
    clear_pieces(&pieces);
}

void send_mark(replica *self, machine to) {
    message_head head = {SAYS_MARK, .step = self->step, .progress = rendered_through(self)};
    if (is_among(to, fed_by(self)))
        head.serial = next_serial(self, &self->role.peers[to], NULL, 0);
    send_message(self, to, BULK_LANE, head, NULL, 0);
}

static void send_frame(replica *self, machine to) {
    peer *fed = &self->role.peers[to];
    const frame *latest = self->role.recent;
    message_head head = {SAYS_FRAME, .serial = next_serial(self, fed, &fed->frames, latest->step),
                         .step = latest->step, .number = latest->info.number,
                         .nanoseconds = latest->info.wait_ns};
    if (fed->acked >= fed->timed_serial) {
        fed->timed_serial = head.serial;
        fed->timed_at = self->now;
    }
    send_message(self, to, BULK_LANE, head, latest->parts, latest->count);
}

void hear_ack(replica *self, machine from, const message_head *ack) {
    role *present = &self->role;
    peer *fed = &present->peers[from];
    if (!is_among(from, fed_by(self)) || ack->serial > fed->serial || ack->step > self->step ||
        ack->stored > ack->step)
        return;
    if (fed->acked < fed->timed_serial && ack->serial >= fed->timed_serial)
        fed->frame_trip_ns = self->now - fed->timed_at;
    fed->acked = rota_max(fed->acked, ack->serial);
    fed->held = rota_max(fed->held, ack->step);
    fed->finished = rota_max(fed->finished, ack->progress);
    if (present->is_owner)
        present->stored_elsewhere = rota_max(present->stored_elsewhere, ack->stored);
    if (ack->flags & HAS_GAP)
        fed->base = fed->held;
    if (present->is_measured && ack->nanoseconds && fed->frame_trip_ns)
        note_probe(self->balancer, from, ack->nanoseconds, fed->frame_trip_ns);
}

static bool was_lost(const replica *self, const peer *fed, const stream *along, uint64_t reached) {
    return reached < along->step && fed->acked >= along->serials[0] &&
           self->now - along->sent_at >= NUDGE_NS;
}

static bool has_news(const peer *fed, const stream *along, uint64_t step) {
    return step > along->step && fed->acked >= along->serials[MIRROR_CREDITS - 1];
}

static void tend_feed(replica *self, machine to) {
    const role *present = &self->role;
    peer *fed = &self->role.peers[to];
    bool lost_update = was_lost(self, fed, &fed->updates, fed->held);
    if (lost_update)
        fed->base = fed->held;
    /* An epoch's first frame would wait behind a state that is about to be replaced. */
    bool is_premature =
        !fed->serial && self->purpose == TO_STEP && self->now - self->job_began_at < NUDGE_NS;
    if (lost_update || (has_news(fed, &fed->updates, self->step) && !is_premature))
        send_update(self, to, 0);
    bool is_renderer = is_among(to, present->co_renderers);
    if (!is_renderer && (has_news(fed, &fed->frames, present->recent->step) ||
                         was_lost(self, fed, &fed->frames, fed->finished)))
        send_frame(self, to);
    bool is_untold = fed->serial && (fed->told_stored < present->stored ||
                                     fed->was_told_given_up != self->has_given_up);
    bool is_awaited = fed->acked < fed->serial || present->stored_elsewhere < present->awaited ||
                      (is_renderer && fed->finished < present->frames_out[0]) ||
                      !self->is_current; /* it may have left, and only it can tell us */
    if (is_untold || (is_awaited && self->now - fed->sent_at >= NUDGE_NS))
        send_mark(self, to);
}

void tend_feeds(replica *self) {
    machine_set fed = fed_by(self) & self->hears;
    EACH_MACHINE (each, fed)
        tend_feed(self, each);
}
