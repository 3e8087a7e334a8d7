/* Who is queued, active and blocked.
 *
 * A request's rank is its time of arrival, less its priority times the group's ageing. So one order
 * gives both priority and ageing, and nothing is ever sorted again. Nobody passes the head of the
 * queue, so a large charge does not starve either. */
#include "base/checked.h"
#include "batch/group.h"
#include "timeline/settle.h"

#include <string.h>

static rota_seat *ranked_seat(const rota_tree_node *node) {
    return node ? ROTA_CONTAINER(node, rota_seat, by_rank) : NULL;
}

static uint64_t free_budget(const rota_group *group) {
    return group->options.budget - rota_tally_get(&group->tallies.reserved);
}

static void list(rota_group *group, rota_lane *lane) {
    if (!lane->is_listed)
        TAILQ_INSERT_TAIL(&group->turns, lane, link);
    lane->is_listed = true;
}

static void unlist(rota_group *group, rota_lane *lane) {
    TAILQ_REMOVE(&group->turns, lane, link);
    lane->is_listed = false;
}

static void enqueue(rota_group *group, rota_seat *seat) {
    rota_lane *lane = rota_lane_of(group, seat);
    list(group, lane);
    seat->phase = ROTA_SEAT_QUEUED;
    rota_queue_insert(&lane->queue, &seat->by_rank, seat->by_rank.key);
    lane->queued++;
    group->queued_charge += seat->charge;
}

static void requeue(rota_group *group, rota_seat *seat) {
    enqueue(group, seat);
    rota_tally_add(&group->tallies.dequeued, -1);
}

static void make_ready(rota_group *group, rota_seat *seat) {
    rota_vector *vector = &rota_lane_of(group, seat)->vector;
    seat->phase = ROTA_SEAT_READY;
    seat->place = vector->length++;
    vector->seats[seat->place] = seat;
    rota_tally_add(&group->tallies.ready, 1);
}

/* Inlined, since most callers know the phase. */
__attribute__((always_inline)) static inline void leave_phase(rota_group *group, rota_seat *seat) {
    rota_lane *lane = rota_lane_of(group, seat);
    rota_vector *vector = &lane->vector;
    switch (seat->phase) {
    case ROTA_SEAT_HELD:
        rota_tally_add(&group->tallies.dequeued, 1);
        break;
    case ROTA_SEAT_QUEUED:
        rota_queue_remove(&lane->queue, &seat->by_rank);
        lane->queued--;
        group->queued_charge -= seat->charge;
        rota_tally_add(&group->tallies.dequeued, 1);
        break;
    case ROTA_SEAT_READY:
        if (seat->place < vector->filled)
            seat->steps = vector->members[seat->place].steps;
        vector->seats[seat->place] = NULL;
        vector->first_hole = (uint32_t)rota_min(vector->first_hole, seat->place);
        rota_tally_add(&group->tallies.ready, -1);
        break;
    case ROTA_SEAT_BLOCKED:
    case ROTA_SEAT_PARKED:
        rota_tally_add(&group->tallies.blocked, -1);
        break;
    case ROTA_SEAT_ABSENT:
        break;
    }
}

static bool is_active(const rota_seat *seat) {
    return seat->phase == ROTA_SEAT_READY || seat->phase == ROTA_SEAT_BLOCKED;
}

static void deactivate(rota_group *group, rota_seat *seat) {
    rota_lane_of(group, seat)->active--;
    if (!group->options.budget)
        return;
    rota_tree_remove(&group->ranked, &seat->by_rank);
    rota_tally_add(&group->tallies.reserved, -seat->charge);
}

static uint64_t handicap(const rota_group *group, const rota_seat *seat) {
    return (uint64_t)(ROTA_MAX_PRIORITY - seat->priority) * group->options.ageing_ns;
}

static void enter_queue(rota_group *group, rota_seat *seat, uint64_t arrival) {
    rota_lane *lane = rota_lane_of(group, seat);
    if (!lane->queued)
        lane->linger_until = rota_add_capped(arrival, group->options.linger_ns);
    enqueue(group, seat);
}

void rota_schedule_release(rota_group *group, rota_seat *seat) {
    enter_queue(group, seat, seat->by_rank.key - handicap(group, seat));
}

void rota_schedule_arrive(rota_group *group, rota_seat *seat, uint64_t now) {
    /* Ranks within a priority differ, so that a preempted request gets its old place back. */
    group->last_arrival = rota_max(now, group->last_arrival + 1);
    seat->by_rank.key = group->last_arrival + handicap(group, seat);
    seat->steps = seat->wanted = 0;
    seat->doom = ROTA_OK;
    if (seat->deadline)
        rota_tree_insert(&group->deadlines, &seat->by_deadline, seat->deadline);
    if (group->layer.holds && group->layer.holds(group->options.context, seat))
        seat->phase = ROTA_SEAT_HELD;
    else
        enter_queue(group, seat, now);
}

static rota_seat *next_to_admit(const rota_group *group, const rota_lane *lane) {
    rota_seat *seat = ranked_seat(rota_queue_first(&lane->queue));
    bool fits = seat && lane->active < lane->most_active && seat->charge <= free_budget(group);
    return fits ? seat : NULL;
}

static rota_deadline linger_of(const rota_group *group, const rota_lane *lane) {
    bool has_room_for_more = group->options.linger_ns && !group->wishes &&
                             next_to_admit(group, lane) &&
                             lane->queued < lane->most_active - lane->active &&
                             (!group->options.budget || group->queued_charge < free_budget(group));
    /* Company is not worth a missed deadline. */
    const rota_tree_node *soonest = group->deadlines.first;
    bool has_time = !soonest || soonest->key > lane->linger_until;
    return has_room_for_more && has_time ? lane->linger_until : ROTA_NO_DEADLINE;
}

rota_deadline rota_schedule_linger(const rota_group *group) {
    rota_deadline first = ROTA_NO_DEADLINE;
    const rota_lane *lane;
    TAILQ_FOREACH(lane, &group->turns, link) {
        first = rota_earlier(first, linger_of(group, lane));
    }
    return first;
}

/* Only a group with one lane has blocked members. */
static bool has_step(const rota_group *group, const rota_lane *lane, rota_moment *now) {
    if (lane->active > 0 && rota_tally_get(&group->tallies.ready) > 0)
        return true;
    rota_deadline linger = linger_of(group, lane);
    return linger ? rota_moment_get(now) >= linger : next_to_admit(group, lane) != NULL;
}

static bool choose_among_lanes(rota_group *group, rota_moment *now) {
    for (rota_lane *lane = TAILQ_FIRST(&group->turns), *next; lane; lane = next) {
        next = TAILQ_NEXT(lane, link);
        if (lane->queued + lane->active == 0) {
            unlist(group, lane);
        } else if (has_step(group, lane, now)) {
            group->lane = lane;
            return true;
        }
    }
    return false;
}

/* The lane that has just stepped goes behind those that got work meanwhile, and before those that
 * the layer releases only now. */
bool rota_schedule_choose(rota_group *group, rota_moment *now) {
    bool has_lanes = group->layer.lane_count > 1;
    if (has_lanes && group->has_stepped) {
        unlist(group, group->lane);
        if (group->lane->queued + group->lane->active > 0)
            list(group, group->lane);
        group->has_stepped = false;
    }
    if (group->layer.release_due)
        group->layer.release_due(group->options.context, group);
    return has_lanes ? choose_among_lanes(group, now) : has_step(group, group->lane, now);
}

static void close_holes(rota_vector *vector) {
    rota_seat **seats = vector->seats;
    size_t length = vector->length;
    size_t to = rota_min(vector->first_hole, length);
    size_t filled = rota_min(vector->filled, to);
    seats[length] = NULL; /* ends the last run */
    for (size_t from = to; ++from < length;) {
        size_t run = from;
#pragma GCC unroll 4
        for (; seats[from]; from++) {
            rota_seat *seat = seats[from];
            seats[to] = seat;
            seat->place = (uint32_t)to++;
        }
        size_t end = rota_min(from, vector->filled);
        if (run < end) {
            memmove(&vector->members[filled], &vector->members[run],
                    (end - run) * sizeof(rota_member));
            filled += end - run;
        }
    }
    vector->length = (uint32_t)to;
    vector->filled = (uint32_t)filled;
    vector->first_hole = UINT32_MAX;
}

uint32_t rota_schedule_gather(rota_group *group) {
    rota_lane *lane = group->lane;
    rota_vector *vector = &lane->vector;
    group->has_stepped = true;
    close_holes(vector);
    for (rota_seat *seat; (seat = next_to_admit(group, lane));) {
        leave_phase(group, seat);
        lane->active++;
        if (group->options.budget) {
            rota_tree_insert(&group->ranked, &seat->by_rank, seat->by_rank.key);
            rota_tally_add(&group->tallies.reserved, seat->charge);
        }
        make_ready(group, seat);
    }
    for (; vector->filled < vector->length; vector->filled++) {
        const rota_seat *seat = vector->seats[vector->filled];
        vector->members[vector->filled] =
            (rota_member){seat->data, rota_seat_handle(seat), seat->steps, seat->charge,
                          .reserved = {seat->charge}};
    }
    return vector->length;
}

void rota_schedule_block(rota_group *group, rota_seat *seat) {
    leave_phase(group, seat);
    seat->phase = ROTA_SEAT_BLOCKED;
    rota_tally_add(&group->tallies.blocked, 1);
    rota_schedule_resume(group, seat);
}

void rota_schedule_resume(rota_group *group, rota_seat *seat) {
    bool is_blocked = seat->phase == ROTA_SEAT_BLOCKED || seat->phase == ROTA_SEAT_PARKED;
    if (!is_blocked || !(atomic_load(&seat->word) & ROTA_FLAG_RESUME))
        return;
    atomic_fetch_and(&seat->word, ~(uint64_t)ROTA_FLAG_RESUME);
    rota_tally_add(&group->tallies.hand_ins, 1);
    leave_phase(group, seat);
    if (seat->phase == ROTA_SEAT_BLOCKED)
        make_ready(group, seat);
    else
        requeue(group, seat);
}

void rota_schedule_set_charge(rota_group *group, rota_seat *seat, uint64_t charge) {
    rota_tally_add(&group->tallies.reserved, charge - seat->charge);
    seat->charge = charge;
    seat->wanted = 0;
}

static void preempt(rota_group *group, rota_seat *seat) {
    bool is_blocked = seat->phase == ROTA_SEAT_BLOCKED;
    deactivate(group, seat);
    if (!is_blocked)
        leave_phase(group, seat);
    rota_tally_add(&group->tallies.preempted, 1);
    seat->charge = rota_max(seat->charge, seat->wanted);
    seat->wanted = 0;
    if (group->options.preempt)
        group->options.preempt(group->options.context, seat->data, &seat->charge);
    /* With more, it would stop the queue for good. */
    seat->charge = rota_min(seat->charge, group->options.budget);
    if (is_blocked)
        seat->phase = ROTA_SEAT_PARKED;
    else
        requeue(group, seat);
}

/* The member that ranks highest can have the whole budget, so somebody always gets on. */
void rota_schedule_grow(rota_group *group, rota_seat *seat) {
    if (!seat->wanted) /* it was preempted for another */
        return;
    uint64_t needed = seat->wanted - seat->charge;
    uint64_t to_be_had = free_budget(group);
    for (const rota_tree_node *node = group->ranked.last;
         to_be_had < needed && node != &seat->by_rank; node = rota_tree_previous(node))
        to_be_had += ranked_seat(node)->charge;
    if (to_be_had < needed) {
        preempt(group, seat);
        return;
    }
    for (rota_seat *victim = ranked_seat(group->ranked.last); free_budget(group) < needed;) {
        rota_seat *next = ranked_seat(rota_tree_previous(&victim->by_rank));
        if (victim->charge > 0)
            preempt(group, victim);
        victim = next;
    }
    rota_schedule_set_charge(group, seat, seat->wanted);
}

static void count_completion(rota_tallies *tallies, rota_status status, bool has_expired) {
    rota_tally_add(status == ROTA_OK          ? &tallies->completed
                   : status == ROTA_CANCELLED ? &tallies->cancelled
                                              : &tallies->failed,
                   1);
    if (has_expired && status == ROTA_EXPIRED)
        rota_tally_add(&tallies->expired, 1);
}

void rota_schedule_complete(rota_group *group, rota_seat *seat, rota_status status,
                            const char *message) {
    bool is_in_use =
        group->offload.state == ROTA_OFFLOAD_GIVEN_UP && rota_is_offloaded(group, seat);
    if (is_active(seat))
        deactivate(group, seat);
    leave_phase(group, seat);
    seat->phase = ROTA_SEAT_ABSENT;
    if (seat->deadline)
        rota_tree_remove(&group->deadlines, &seat->by_deadline);
    rota_result result = {seat->data, 0, status, message, seat->steps, is_in_use};
    rota_point signal = seat->signal;
    bool has_expired = seat->doom == ROTA_EXPIRED;
    bool stands =
        group->layer.note_leaver && group->layer.note_leaver(group->options.context, seat, status);

    uint64_t word = rota_hand_in_vacate(&group->hand_in, seat);
    result.handle = word >> ROTA_FLAG_BITS;
    if (word & ROTA_FLAG_CANCEL && !stands) {
        result.status = ROTA_CANCELLED;
        result.message = "the request was cancelled";
        rota_tally_add(&group->tallies.hand_ins, 1);
    }
    count_completion(&group->tallies, result.status, has_expired);
    group->options.driver->events++;
    if (group->options.complete)
        group->options.complete(group->options.context, &result);
    if (signal.timeline)
        rota_point_settle(signal, result.status, result.message);
}
