/* A batcher's insides, for the layers that take its steps. Each entry is a lane of its group, so
 * the members of a step have one entry. */
#ifndef ROTA_BATCH_BATCHER_H
#define ROTA_BATCH_BATCHER_H

#include "base/memory.h"
#include "batch/ordering.h"
#include "batch/roster.h"
#include "program/step.h"

#include <rota/batcher.h>

/* What is kept of a request, one for each of the group's seats. */
typedef struct rota_booking {
    rota_member_order order;
    rota_session *session; /* null for the shared state */
    void *data;
    rota_deadline deadline;
    uint64_t max_steps;
    bool (*on_step)(void *data, uint64_t step);
    void (*complete)(const rota_result *result);

    /* From here on, all begins as zeros. */
    uint64_t sat_out;       /* iterations in which it was a member and took no step */
    uint64_t state_changes; /* of the shared state, at its first step */
    uint64_t paused_at;     /* when its "begin" first made way, or 0 */
    rota_claim_kind access;
    bool is_running;    /* it counts among the batcher's `running` */
    bool was_stopped;   /* for the sake of another member */
    bool is_suspect;    /* it runs alone, since its batch crashed, timed out or was stopped twice */
    bool is_recovering; /* its row was lost, and it has taken no new step since */
    bool is_applied;    /* it has changed state, so a cancel comes too late */

    /* For a remote step. */
    bool is_taken;  /* into the operation that is out */
    bool is_begun;  /* it has to end on the version that it began on */
    bool is_ending; /* its stream has ended it, and its session's state has yet to come back */
    uint32_t row;   /* where its inputs lie, once it is begun */
    struct rota_mirror *mirror;    /* of its session in the last step, or null */
    uint64_t crashes;              /* the resident's, before its last step that was answered */
    struct rota_step_meter *meter; /* or null */
} rota_booking;

/* What takes a batcher's steps elsewhere. The first three get the batcher as their context. */
typedef struct rota_remote_step {
    rota_start_callback *start;
    rota_collect_callback *collect;
    void (*hint_cancel)(void *context, const rota_member *member);
    void (*note_end)(struct rota_remote_step *remote, rota_booking *booking); /* if it is begun */
    void (*destroy)(struct rota_remote_step *remote);                         /* after the group */

    /* For a session that does not fit the batcher's program, which may not be the newest. */
    rota_status (*check_session)(struct rota_remote_step *remote, const rota_session *session,
                                 rota_error *error);
} rota_remote_step;

/* Some of a step's members. */
typedef struct rota_member_range {
    size_t first, end;
} rota_member_range;

/* What a batcher keeps for one of its program's entries. */
typedef struct rota_entry_lane {
    rota_claim_kind access; /* of its requests that have no session */
    uint64_t slow_step_ns;  /* the longest of its recent steps */
} rota_entry_lane;

/* What takes a batcher's steps in this process. */
typedef struct rota_local_step {
    rota_roster *roster;
    rota_session *shared;   /* null for the roster's own */
    uint64_t state_changes; /* of the shared state */
    const rota_cancel *cancel;
    rota_cancel is_going;
    rota_stop_test stop_test; /* for an entry that may not end */
    bool ends_at_a_stop;      /* no later request sees what a stopped step has left */

    /* Of the step that is running. */
    const rota_entry *entry;
    rota_member_range stepping;
    rota_deadline stop_at; /* once one of its members has gone */
} rota_local_step;

/* What is needed to complete a request, whose seat may be taken again before that. */
typedef struct rota_leaver {
    void *data;
    void (*complete)(const rota_result *result);
    uint64_t sat_out;
    rota_session *session;
    bool may_write; /* that session, in its completion */
} rota_leaver;

struct rota_batcher {
    rota_program *program;
    rota_group *group;
    rota_booking *bookings;
    rota_session *shared; /* from the options */
    uint64_t holder;      /* its name to the sessions that it holds */
    bool has_lanes;       /* or else one entry serves requests */
    bool orders_shared;   /* or else one lane's queue is all the order that the state needs */
    rota_arena arena;
    rota_remote_step *remote; /* or else `local` */

    alignas(ROTA_LINE) rota_entry_lane *lanes; /* by entry; the rest is the driver's */
    rota_claim *claims;                        /* by seat */
    rota_ordering ordering;
    rota_leaver leaving;
    bool refuses_state; /* for a map that omits its sessions */
    bool is_map;        /* so only those who stream would notice a long "begin" */
    size_t running;     /* iterative requests, of any entry, for which one makes way */
    rota_local_step local;
};

/* batcher.c */

/* Takes over `remote`, which may be null, even on failure. */
rota_status rota_batcher_create_with(rota_program *program, rota_remote_step *remote,
                                     const rota_batcher_options *options, rota_batcher **batcher,
                                     rota_error *error);

/* Orders later requests of the batcher's `entry` by what `successor` does with the state. */
void rota_batcher_follow(rota_batcher *batcher, const rota_entry *entry,
                         const rota_entry *successor);

/* requests.c */

/* `name` is null for the main one. Fails with ROTA_INVALID. */
rota_status rota_find_request_entry(const rota_program *program, const char *name,
                                    const rota_entry **entry, rota_error *error);

/* rota_batcher_submit, for arguments that have been checked. Their `state` and the request's
 * `entry` are not used. */
rota_status rota_batcher_book(rota_batcher *batcher, const rota_arguments *arguments,
                              const rota_batcher_request *request, rota_deadline until,
                              rota_handle *handle, rota_error *error);

/* The group's callbacks. */
bool rota_batcher_holds(void *batcher, rota_seat *seat);
void rota_batcher_release_due(void *batcher, rota_group *group);
bool rota_batcher_note_leaver(void *batcher, rota_seat *seat, rota_status status);
void rota_batcher_complete(void *batcher, const rota_result *result);

/* local_step.c */

rota_status rota_local_step_create(rota_batcher *batcher, rota_pool *pool, rota_error *error);
rota_step_callback rota_take_local_step;

/* members.c: what both kinds of batcher do for a member, before and after a step.
 *
 * An iterative request whose row is lost runs again from its inputs. Until it has caught up, its
 * steps are neither counted nor streamed. */

static inline rota_booking *rota_booking_of(const rota_member *member) {
    return member->data;
}

static inline uint64_t rota_steps_taken(const rota_member *member) {
    return member->steps - rota_booking_of(member)->sat_out;
}

static inline bool rota_was_stopped(const rota_member *member) {
    return member->verdict == ROTA_ERROR &&
           (member->status == ROTA_CANCELLED || member->status == ROTA_EXPIRED);
}

/* Whether a step stops as soon as any one of its members has gone, and the others run again. That
 * one may be what keeps a loop from ending. */
static inline bool rota_stops_for_any(const rota_entry *entry) {
    return entry->is_batched && entry->kind != ROTA_KIND_ITERATIVE && entry->may_not_end;
}

/* Who takes the next step: one suspect alone, or else all. Newcomers wait while others recover, so
 * that a stream of bad requests cannot keep those from going on. */
rota_member_range rota_choose_members(const rota_member *members, size_t count);

/* Gives the verdict for a member that took no step, and still has its row. */
void rota_skip_step(rota_member *member);

/* The same, for one that has no row any more. */
void rota_sit_out(rota_member *member);

/* The same, for a function's member whose step was stopped. Newcomers cannot keep it from ever
 * finishing. */
void rota_run_again(rota_member *member);

/* Readies a member's order. Returns when nobody will want the step any more, given `so_far` for the
 * members before it, which starts as ROTA_NO_WAIT. */
rota_deadline rota_before_step(const rota_batcher *batcher, const rota_member *member,
                               rota_deadline so_far);

/* Streams, and applies the limit of steps, once the member has a verdict. `state_changes` counts
 * the changes to the shared state before the step, or is 0 if its entry does not read that. Returns
 * whether its stream has ended a member that was to continue. */
bool rota_after_step(rota_member *member, uint64_t state_changes);

/* Whether its caller has asked for that. */
bool rota_is_booking_cancelled(const rota_batcher *batcher, const rota_booking *booking);

/* Brings `running` up to date, once all of a step's members have their verdicts. */
void rota_count_running(rota_batcher *batcher, const rota_member *members, size_t count);

/* How long an iterative step may go on after one of its members has gone. */
uint64_t rota_leaver_grace(const rota_entry_lane *lane);

/* For that: a step that began then has just ended by itself. */
void rota_time_step(rota_entry_lane *lane, uint64_t began);

#endif
