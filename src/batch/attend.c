/* All that a driver does for a group between steps: arrivals, flags, deadlines and closing. */
#include "base/checked.h"
#include "batch/group.h"

/* Completes the seat for a cancel or a deadline, now or as soon as its operation has ended. */
static void doom(rota_group *group, rota_seat *seat, rota_status status) {
    if (seat->doom)
        return;
    seat->doom = status;
    if (group->offload.state != ROTA_OFFLOAD_OUT || !rota_is_offloaded(group, seat)) {
        /* A cancel brings its own words. */
        rota_schedule_complete(group, seat, status, "the request's deadline passed");
        return;
    }
    group->offload.has_doomed = true;
    group->options.driver->events++;
    if (group->options.hint_cancel)
        group->options.hint_cancel(group->options.context,
                                   &group->lane->vector.members[seat->place]);
}

/* A seat that is still on its way in keeps its flags, and is looked at when it arrives. */
static void heed_flags(void *context, rota_seat *seat) {
    if (seat->phase == ROTA_SEAT_ABSENT)
        return;
    if (atomic_load(&seat->word) & ROTA_FLAG_CANCEL)
        doom(context, seat, ROTA_CANCELLED);
    else
        rota_schedule_resume(context, seat);
}

static void complete_for_close(rota_group *group, rota_seat *seat) {
    rota_schedule_complete(group, seat, ROTA_CANCELLED, "the group was closed");
}

static void take_arrivals(rota_group *group, rota_moment *now) {
    for (rota_seat *seat = rota_hand_in_arrivals(&group->hand_in), *next; seat; seat = next) {
        next = seat->next;
        rota_tally_add(&group->tallies.hand_ins, 1);
        rota_schedule_arrive(group, seat, rota_moment_get(now));
        if (group->wishes & ROTA_WISH_CANCEL)
            complete_for_close(group, seat);
        else
            heed_flags(group, seat);
    }
}

static void expire(rota_group *group, rota_moment *now) {
    for (rota_tree_node *first;
         (first = group->deadlines.first) && first->key <= rota_moment_get(now);) {
        rota_seat *seat = ROTA_CONTAINER(first, rota_seat, by_deadline);
        rota_tree_remove(&group->deadlines, first);
        seat->deadline = ROTA_NO_DEADLINE;
        doom(group, seat, ROTA_EXPIRED);
    }
}

static void heed_wishes(rota_group *group) {
    unsigned added = atomic_load(&group->hand_in.wishes) & ~group->wishes;
    group->wishes |= added;
    if (!(added & ROTA_WISH_CANCEL))
        return;
    rota_offload_abort(group);
    for (uint32_t index = 0; index < group->hand_in.capacity; index++)
        if (group->hand_in.seats[index].phase != ROTA_SEAT_ABSENT)
            complete_for_close(group, &group->hand_in.seats[index]);
}

/* No step can start, and there is no telling when one will. */
static void turn_away(rota_group *group) {
    static const char why[] = "an earlier operation timed out, and has still not ended";
    for (uint32_t place = 0; rota_tally_get(&group->tallies.ready) > 0; place++)
        if (group->lane->vector.seats[place])
            rota_schedule_complete(group, group->lane->vector.seats[place], ROTA_BUSY, why);
    for (rota_tree_node *first; (first = rota_queue_first(&group->lane->queue));)
        rota_schedule_complete(group, ROTA_CONTAINER(first, rota_seat, by_rank), ROTA_BUSY, why);
}

static void finish_if_empty(rota_group *group) {
    const rota_tallies *tallies = &group->tallies;
    if (rota_tally_get(&tallies->completed) + rota_tally_get(&tallies->cancelled) +
            rota_tally_get(&tallies->failed) <
        rota_hand_in_accepted(&group->hand_in))
        return;
    group->is_finished = true;
    group->options.driver->events++;
    rota_timeline_signal(group->life, ROTA_GROUP_FINISHED, NULL);
}

bool rota_group_attend(rota_group *group, rota_moment *now) {
    /* An operation that has ended is not hinted at, timed out or aborted. */
    if (group->offload.state != ROTA_OFFLOAD_NONE)
        rota_offload_attend(group, now);
    heed_wishes(group);
    take_arrivals(group, now);
    rota_hand_in_visit_flagged(&group->hand_in, heed_flags, group);
    expire(group, now);
    if (group->offload.state == ROTA_OFFLOAD_STUCK)
        turn_away(group);
    rota_hand_in_announce_room(&group->hand_in);
    if (group->wishes && !group->is_finished)
        finish_if_empty(group);
    return group->offload.state == ROTA_OFFLOAD_NONE && rota_schedule_choose(group, now);
}

bool rota_group_has_news(rota_group *group) {
    const rota_hand_in *hand_in = &group->hand_in;
    return atomic_load(&hand_in->arrivals) || atomic_load(&hand_in->flagged) ||
           atomic_load(&hand_in->wishes) != group->wishes || rota_offload_has_news(group);
}

rota_deadline rota_group_next_time(const rota_group *group) {
    return rota_earlier(group->deadlines.first ? group->deadlines.first->key : ROTA_NO_DEADLINE,
                        group->offload.state == ROTA_OFFLOAD_NONE ? rota_schedule_linger(group)
                                                                  : group->offload.deadline);
}
