/* One iteration: the callback, and what its verdicts mean. */
#include "base/error.h"
#include "batch/group.h"

#include <inttypes.h>

/* Returns whether the member stays. */
static bool heed_verdict(rota_group *group, rota_seat *seat, const rota_member *member) {
    switch (member->verdict) {
    case ROTA_CONTINUE:
    case ROTA_BLOCKED:
        return true;
    case ROTA_DONE:
        rota_schedule_complete(group, seat, ROTA_OK, "");
        return false;
    case ROTA_ERROR:
        rota_schedule_complete(group, seat, member->status ? member->status : ROTA_FAILED,
                               member->message ? member->message : "the step reported an error");
        return false;
    default:
        rota_schedule_complete(group, seat, ROTA_FAILED, "the step gave the member no verdict");
        return false;
    }
}

/* Returns whether the member stays. */
static bool heed_charge(rota_group *group, rota_seat *seat, rota_member *member) {
    if (!group->options.budget) {
        member->charge = 0;
    } else if (member->charge > group->options.budget) {
        rota_error error;
        rota_error_set(&error, ROTA_LIMIT,
                       "the charge grew to %" PRIu64 ", past the group's budget of %" PRIu64,
                       member->charge, group->options.budget);
        rota_schedule_complete(group, seat, error.status, error.message);
        return false;
    } else if (member->charge > seat->charge) {
        seat->wanted = member->charge;
    } else {
        rota_schedule_set_charge(group, seat, member->charge);
    }
    /* If that is not granted, the member leaves the vector. */
    member->reserved[0] = member->charge;
    return true;
}

/* Counts a step for each member up to the first that does more than continue, and returns that. */
static rota_member *pass_unchanged(rota_member *member, const rota_member *end) {
#pragma GCC unroll 4
    for (; member != end; member++) {
        member->steps++;
        if (member->verdict != ROTA_CONTINUE || member->charge != member->reserved[0])
            break;
        member->verdict = ROTA_UNMARKED;
    }
    return member;
}

static void heed_verdicts(rota_group *group, uint32_t count) {
    rota_member *const members = group->lane->vector.members;
    rota_seat *growing = NULL;
    rota_seat **last_growing = &growing;
    rota_member *const end = members + count;
    for (rota_member *member = members; (member = pass_unchanged(member, end)) < end; member++) {
        rota_seat *seat = group->lane->vector.seats[member - members];
        if (!heed_verdict(group, seat, member) || !heed_charge(group, seat, member))
            continue;
        if (seat->wanted) {
            *last_growing = seat;
            last_growing = &seat->next;
        }
        if (member->verdict == ROTA_BLOCKED)
            rota_schedule_block(group, seat);
        member->verdict = ROTA_UNMARKED;
    }
    /* Only now, since those who left may have made the room. */
    *last_growing = NULL;
    for (; growing; growing = growing->next)
        rota_schedule_grow(group, growing);
}

void rota_step_judge(rota_group *group, uint32_t count, rota_status status, const char *message) {
    rota_vector *vector = &group->lane->vector;
    if (status == ROTA_OK) {
        heed_verdicts(group, count);
    } else {
        /* The members are not written: an operation that was given up may still be reading them. */
        vector->filled = 0;
        for (uint32_t place = 0; place < count; place++) {
            rota_seat *seat = vector->seats[place];
            seat->steps = vector->members[place].steps + 1;
            rota_schedule_complete(group, seat, status, *message ? message : "the step failed");
        }
    }
    rota_hand_in_announce_room(&group->hand_in);
}

void rota_step_run(rota_group *group) {
    uint32_t count = rota_schedule_gather(group);
    rota_tallies *tallies = &group->tallies;
    rota_tally_add(&tallies->iterations, 1);
    rota_tally_add(&tallies->member_steps, count);
    if (count > rota_tally_get(&tallies->largest_vector))
        atomic_store_explicit(&tallies->largest_vector, count, memory_order_relaxed);
    if (!group->options.step) {
        rota_offload_start(group, count);
        return;
    }
    rota_error error;
    rota_step_clear(&error);
    rota_status status =
        group->options.step(group->options.context, group->lane->vector.members, count, &error);
    rota_step_judge(group, count, status, error.message);
}
