/* What both kinds of batcher do for a member, before and after a step. */
#include "base/checked.h"
#include "base/clock.h"
#include "base/tuning.h"
#include "batch/batcher.h"
#include "program/rows.h"

/* The youngest suspect goes first: it is the quickest to try, and the likeliest to be at fault. */
rota_member_range rota_choose_members(const rota_member *members, size_t count) {
    const rota_member *suspect = NULL;
    bool has_recovering = false;
    size_t past_begun = 0;
    for (size_t i = 0; i < count; i++) {
        const rota_booking *booking = members[i].data;
        if (booking->is_suspect &&
            (!suspect || rota_steps_taken(&members[i]) < rota_steps_taken(suspect)))
            suspect = &members[i];
        has_recovering |= booking->is_recovering;
        if (booking->is_recovering || booking->order.steps > 0)
            past_begun = i + 1;
    }
    if (suspect)
        return (rota_member_range){(size_t)(suspect - members), (size_t)(suspect - members) + 1};
    return (rota_member_range){0, has_recovering ? past_begun : count};
}

void rota_skip_step(rota_member *member) {
    rota_booking_of(member)->sat_out++;
    member->verdict = ROTA_CONTINUE;
}

void rota_sit_out(rota_member *member) {
    rota_booking *booking = member->data;
    booking->is_recovering |= booking->order.steps > 0;
    booking->order.steps = 0;
    booking->order.arrival = ROTA_NOT_WAITING;
    rota_skip_step(member);
}

void rota_run_again(rota_member *member) {
    rota_booking *booking = member->data;
    booking->is_suspect |= booking->was_stopped;
    booking->was_stopped = true;
    rota_sit_out(member);
}

rota_deadline rota_before_step(const rota_batcher *batcher, const rota_member *member,
                               rota_deadline so_far) {
    rota_booking *booking = member->data;
    rota_member_order *order = &booking->order;
    order->is_catching_up = order->steps < rota_steps_taken(member);
    order->wants_outputs = !order->is_catching_up &&
                           (booking->on_step || rota_steps_taken(member) + 1 == booking->max_steps);
    order->was_replayed = false;
    order->may_wait =
        batcher->running > 0 && order->steps == 0 &&
        !(booking->paused_at && rota_has_passed(booking->paused_at + ROTA_MOST_PAUSED_NS));
    return so_far && booking->deadline ? rota_max(so_far, booking->deadline) : ROTA_NO_DEADLINE;
}

static void fail(rota_member *member, rota_status status, const char *message) {
    member->verdict = ROTA_ERROR;
    member->status = status;
    member->message = message;
}

/* Its "begin" has a copy of the shared state as it is now, or as it was at an earlier pause. */
static void note_wait(rota_member *member, uint64_t state_changes) {
    rota_booking *booking = member->data;
    if (booking->order.arrival == ROTA_BEGINNING && !booking->paused_at) {
        booking->paused_at = rota_now();
        if (rota_steps_taken(member) == 0)
            booking->state_changes = state_changes;
    }
    rota_skip_step(member);
}

/* Steps that are run again on other state would not lead to the stream that the caller has had. */
static bool is_stale(const rota_member *member, uint64_t state_changes) {
    rota_booking *booking = member->data;
    if (rota_steps_taken(member) == 0 && (!booking->paused_at || booking->order.was_replayed))
        booking->state_changes = state_changes;
    return booking->state_changes != state_changes && !booking->session &&
           (booking->order.is_catching_up || booking->order.was_replayed);
}

static void catch_up(rota_member *member) {
    rota_booking *booking = member->data;
    booking->order.steps++;
    booking->sat_out++;
    if (member->verdict == ROTA_DONE)
        fail(member, ROTA_FAILED, ROTA_WENT_ANOTHER_WAY);
}

static bool count_step(rota_member *member) {
    rota_booking *booking = member->data;
    booking->is_recovering = booking->is_suspect = false;
    uint64_t steps = ++booking->order.steps;
    bool is_ended = booking->on_step && !booking->on_step(booking->data, steps);
    if (member->verdict != ROTA_CONTINUE)
        return false;
    if (is_ended)
        member->verdict = ROTA_DONE;
    else if (steps == booking->max_steps)
        fail(member, ROTA_LIMIT, ROTA_OUT_OF_STEPS);
    return is_ended;
}

bool rota_after_step(rota_member *member, uint64_t state_changes) {
    const rota_booking *booking = member->data;
    if (member->verdict == ROTA_ERROR) {
        /* The group expires it before another step, and so counts it with the others. */
        if (rota_was_stopped(member) && rota_has_passed(booking->deadline))
            member->verdict = ROTA_CONTINUE;
    } else if (booking->order.arrival != ROTA_NOT_WAITING) {
        note_wait(member, state_changes);
    } else if (state_changes > 0 && is_stale(member, state_changes)) {
        fail(member, ROTA_FAILED,
             "a step failed, and the request cannot be run again, since the state that it read has "
             "changed");
    } else if (booking->order.is_catching_up) {
        catch_up(member);
    } else {
        return count_step(member);
    }
    return false;
}

void rota_count_running(rota_batcher *batcher, const rota_member *members, size_t count) {
    for (size_t i = 0; i < count; i++) {
        rota_booking *booking = members[i].data;
        bool is_running = members[i].verdict == ROTA_CONTINUE && booking->order.steps > 0 &&
                          (booking->on_step || !batcher->is_map);
        batcher->running += (size_t)is_running - (size_t)booking->is_running;
        booking->is_running = is_running;
    }
}

uint64_t rota_leaver_grace(const rota_entry_lane *lane) {
    return ROTA_LEAVER_GRACE_NS + ROTA_LEAVER_GRACE_STEPS * lane->slow_step_ns;
}

void rota_time_step(rota_entry_lane *lane, uint64_t began) {
    lane->slow_step_ns = rota_max(rota_now() - began, lane->slow_step_ns - lane->slow_step_ns / 16);
}
