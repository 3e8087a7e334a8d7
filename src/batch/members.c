/* What both kinds of batcher do for a member, before and after a step. */
#include "base/checked.h"
#include "base/clock.h"
#include "base/tuning.h"
#include "batch/batcher.h"
#include "program/rows.h"

bool rota_stops_for_any(const rota_program *program) {
    return program->main->is_batched && program->kind == ROTA_KIND_FUNCTION &&
           rota_program_may_not_end(program);
}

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

void rota_sit_out(rota_member *member) {
    rota_booking *booking = member->data;
    booking->sat_out++;
    booking->is_recovering |= booking->order.steps > 0;
    booking->order.steps = 0;
    member->verdict = ROTA_CONTINUE;
}

void rota_run_again(rota_member *member) {
    rota_booking *booking = member->data;
    booking->is_suspect |= booking->was_stopped;
    booking->was_stopped = true;
    rota_sit_out(member);
}

static bool is_catching_up(const rota_member *member) {
    return ((const rota_booking *)member->data)->order.steps < rota_steps_taken(member);
}

rota_deadline rota_before_step(const rota_member *member, rota_deadline so_far) {
    rota_booking *booking = member->data;
    booking->order.wants_outputs =
        !is_catching_up(member) &&
        (booking->on_step || rota_steps_taken(member) + 1 == booking->max_steps);
    return so_far && booking->deadline ? rota_max(so_far, booking->deadline) : ROTA_NO_DEADLINE;
}

static void fail(rota_member *member, rota_status status, const char *message) {
    member->verdict = ROTA_ERROR;
    member->status = status;
    member->message = message;
}

void rota_after_step(rota_member *member) {
    rota_booking *booking = member->data;
    if (member->verdict == ROTA_ERROR) {
        /* The group expires it before another step, and so counts it with the others. */
        if (rota_was_stopped(member) && rota_has_passed(booking->deadline))
            member->verdict = ROTA_CONTINUE;
        return;
    }
    if (is_catching_up(member)) {
        booking->order.steps++;
        booking->sat_out++;
        if (member->verdict == ROTA_DONE)
            fail(member, ROTA_FAILED, ROTA_WENT_ANOTHER_WAY);
        return;
    }
    booking->is_recovering = booking->is_suspect = false;
    uint64_t steps = ++booking->order.steps;
    if (booking->on_step && !booking->on_step(booking->data, steps))
        member->verdict = ROTA_DONE;
    if (member->verdict == ROTA_CONTINUE && steps == booking->max_steps)
        fail(member, ROTA_LIMIT, ROTA_OUT_OF_STEPS);
}

uint64_t rota_leaver_grace(const rota_batcher *self) {
    return ROTA_LEAVER_GRACE_NS + ROTA_LEAVER_GRACE_STEPS * self->slow_step_ns;
}

void rota_time_step(rota_batcher *self, uint64_t began) {
    self->slow_step_ns = rota_max(rota_now() - began, self->slow_step_ns - self->slow_step_ns / 16);
}
