/* A group's insides. Apart from the hand-in and the counts, only its driver touches them. */
#ifndef ROTA_BATCH_GROUP_H
#define ROTA_BATCH_GROUP_H

#include "batch/driver.h"
#include "batch/hand_in.h"
#include "batch/queue.h"

#include <sys/queue.h>

/* Written by the driver, and read by anybody. */
typedef _Atomic uint64_t rota_tally;

static inline uint64_t rota_tally_get(const rota_tally *tally) {
    return atomic_load_explicit(tally, memory_order_relaxed);
}

static inline void rota_tally_add(rota_tally *tally, uint64_t change) {
    atomic_store_explicit(tally, rota_tally_get(tally) + change, memory_order_release);
}

typedef struct rota_tallies {
    rota_tally dequeued; /* accepted requests, less those that are queued or on their way in */
    rota_tally ready, blocked, reserved;
    rota_tally iterations, member_steps, largest_vector;
    rota_tally completed, cancelled, failed, expired, preempted;
    rota_tally offloads, offload_timeouts, offload_errors, hand_ins;
} rota_tallies;

/* The ready members. It lasts from step to step, so one that continues costs next to nothing.
 * One that leaves makes a hole, and the holes are closed before the next step. */
typedef struct rota_vector {
    rota_seat **seats; /* null for a hole */
    rota_member *members;
    uint32_t length;
    uint32_t filled; /* places that have their `members`, which are not written between steps */
    uint32_t first_hole;
} rota_vector;

/* Requests that can share a step. A step has the members of one lane, and the lanes that have work
 * take steps in turn. A group has one lane unless its layer asks for more. */
typedef struct rota_lane {
    rota_queue queue; /* by rank: the lower, the sooner */
    rota_vector vector;
    uint32_t queued, active, most_active;
    bool is_listed;
    rota_deadline linger_until;
    TAILQ_ENTRY(rota_lane) link;
} rota_lane;

/* What a layer that is built on a group may add to its options. The callbacks get the options'
 * context, and each may be null. A group with several lanes has no budget and no timeout. */
typedef struct rota_group_layer {
    size_t lane_count;
    uint32_t (*most_active)(void *context, size_t lane);

    /* Whether a seat that has arrived stays out of its queue until `rota_schedule_release`. */
    bool (*holds)(void *context, rota_seat *seat);

    /* Before each step is chosen, and perhaps before the group's creation has returned. */
    void (*release_due)(void *context, rota_group *group);

    /* The last moment at which the seat is this request's. Returns whether `status` stands even if
     * the request has been cancelled. */
    bool (*note_leaver)(void *context, rota_seat *seat, rota_status status);
} rota_group_layer;

typedef enum rota_offload_state {
    ROTA_OFFLOAD_NONE,
    ROTA_OFFLOAD_OUT,
    ROTA_OFFLOAD_GIVEN_UP, /* its members have failed, but it may still be running */
    ROTA_OFFLOAD_STUCK,    /* and has been for another timeout, so nothing waits for it any more */
} rota_offload_state;

/* The one operation that a group may have out. */
typedef struct rota_offload {
    rota_offload_state state;
    rota_operation operation; /* with our own descriptor or reference */
    int given_fd;             /* for messages */
    uint32_t fd_events;
    rota_deadline deadline;
    uint32_t count;
    bool has_doomed, is_watched;
    rota_timepoint timepoint;

    bool has_helper;
    pthread_t helper;
    rota_timeline *asked, *performed;
    uint64_t performances;
} rota_offload;

/* The values of a group's `life`. */
enum {
    ROTA_GROUP_FINISHED = 1,
    ROTA_GROUP_DETACHED = 2
};

struct rota_group {
    rota_group_options options; /* with the defaults filled in */
    bool owns_driver;
    unsigned fork_depth;
    rota_timeline *life;
    rota_group_layer layer;
    rota_lane *lanes;
    rota_hand_in hand_in;

    alignas(ROTA_LINE) rota_tallies tallies;
    rota_lane *lane;               /* of the step that is running, or of the last */
    TAILQ_HEAD(, rota_lane) turns; /* the lanes that may have work, the next first */
    bool has_stepped;              /* `lane` has had its turn */
    rota_tree ranked;              /* the active members, if there is a budget */
    rota_tree deadlines;
    unsigned __int128 queued_charge;
    uint64_t last_arrival;
    rota_offload offload;
    unsigned wishes; /* those that have been acted on */
    bool is_finished;

    rota_group *next;        /* on its driver */
    uint64_t time_used;      /* in nanoseconds, divided by its weight */
    uint64_t time_left_over; /* from that division */
};

static inline rota_lane *rota_lane_of(const rota_group *group, const rota_seat *seat) {
    return &group->lanes[seat->lane];
}

/* Whether the seat was a member of the group's last operation. */
static inline bool rota_is_offloaded(const rota_group *group, const rota_seat *seat) {
    return seat->phase == ROTA_SEAT_READY && rota_lane_of(group, seat) == group->lane &&
           seat->place < group->offload.count;
}

/* group.c */

rota_status rota_group_create_with(const rota_group_options *options, const rota_group_layer *layer,
                                   rota_group **group, rota_error *error);

/* A submit in two halves, for a caller that keeps something of its own for each seat. */
rota_status rota_group_reserve(rota_group *group, const rota_request *request, rota_deadline until,
                               rota_seat **seat, rota_error *error);
void rota_group_post(rota_group *group, rota_seat *seat, rota_handle *handle);

/* schedule.c: who is queued, active and blocked. */

void rota_schedule_arrive(rota_group *group, rota_seat *seat, uint64_t now);

/* Queues a seat that was held. */
void rota_schedule_release(rota_group *group, rota_seat *seat);

/* Sets the group's `lane` for the next step, and returns whether there is one. No operation may be
 * out. */
bool rota_schedule_choose(rota_group *group, rota_moment *now);

/* When the answer of `rota_schedule_choose` will change of itself, or none. */
rota_deadline rota_schedule_linger(const rota_group *group);

/* Admits who fits to the chosen lane, and makes its vector whole. Returns its length. */
uint32_t rota_schedule_gather(rota_group *group);

void rota_schedule_block(rota_group *group, rota_seat *seat);

/* Acts on a resume, if the seat has one and is blocked. */
void rota_schedule_resume(rota_group *group, rota_seat *seat);

/* For a charge that is known to fit. */
void rota_schedule_set_charge(rota_group *group, rota_seat *seat, uint64_t charge);

/* Reserves what the seat has asked for, by preempting others or the seat itself if need be. */
void rota_schedule_grow(rota_group *group, rota_seat *seat);

/* Takes the seat out of everything, and tells its owner. */
void rota_schedule_complete(rota_group *group, rota_seat *seat, rota_status status,
                            const char *message);

/* step.c */

/* For an error that a callback is given. Zeroing all of it would cost more than a short step. */
static inline void rota_step_clear(rota_error *blank) {
    blank->status = ROTA_OK;
    blank->message[0] = '\0';
}

/* Runs one step, or starts one operation. */
void rota_step_run(rota_group *group);

/* Acts on the verdicts of the first `count` members, or fails them all if `status` is a failure. */
void rota_step_judge(rota_group *group, uint32_t count, rota_status status, const char *message);

/* offload.c */

rota_status rota_offload_init(rota_group *group, rota_error *error);
void rota_offload_start(rota_group *group, uint32_t count);

/* Whether the operation may have ended. It only reads. */
bool rota_offload_has_news(rota_group *group);

/* Collects or reclaims, if the operation has ended or its time is up. */
void rota_offload_attend(rota_group *group, rota_moment *now);

/* Has the operation's end wake the driver. */
void rota_offload_watch(rota_group *group);

void rota_offload_abort(rota_group *group);

/* Until this is false the group stays on its driver, which has yet to call `reclaim`. */
bool rota_offload_is_performing(const rota_group *group);

/* On the driver, as the group leaves it; and then on the thread that destroys the group. */
void rota_offload_detach(rota_group *group);
void rota_offload_free(rota_group *group);

/* attend.c: the group as its driver sees it. */

bool rota_group_has_news(rota_group *group);

/* Does everything but step. Returns whether there is a step to run. */
bool rota_group_attend(rota_group *group, rota_moment *now);

/* When it next needs attention although nothing happens, or none. */
rota_deadline rota_group_next_time(const rota_group *group);

#endif
