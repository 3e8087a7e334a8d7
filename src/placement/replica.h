/* One machine's part in placing one program. It is a state machine with no threads, sockets or
 * clock: events come in with the time, and it acts through its host. One thread at a time. */
#ifndef ROTA_PLACEMENT_REPLICA_H
#define ROTA_PLACEMENT_REPLICA_H

#include "placement/job.h"
#include "placement/message.h"
#include "placement/plan.h"
#include "placement/timing.h"
#include "state/change.h"

#include <rota/show.h>

/* The longest that the host may go without a call of `replica_tick`. */
#define TICK_NS MILLISECONDS(50)

typedef struct replica replica;

/* Outputs: either one blob of an entry's, or a blob for each part. It holds references. */
typedef struct frame {
    uint64_t step;
    bool is_whole;
    unsigned count; /* 0 for none */
    blob *parts[ROTA_MAX_PARTS];
    rota_frame_info info;
} frame;

void copy_frame(frame *to, const frame *from);
void clear_frame(frame *self);

/* Counts of steps, with hashes of their outputs. */
typedef struct stream_progress {
    uint64_t delivered, delivered_hash;
    position from;              /* of the owner, when the call last began to run */
    uint64_t heard, heard_hash; /* since then */
    uint64_t last, last_hash;   /* 0 until that has come */
} stream_progress;

typedef struct placed_call {
    /* The caller sets these, and zeroes the rest. */
    placed_input input; /* up to `streams` */
    rota_deadline deadline;
    int32_t priority; /* as a batcher's request has it */

    /* The answer. The caller clears `reply`. */
    rota_error outcome;
    frame reply;
    bool is_provisional;
    stream_progress stream; /* the reply is that of its last step */
    step_span span;         /* zeros, unless this machine ran all of it */

    uint64_t due_at, patience;
    blob *state; /* once it is applied, the state whose frame is its reply */
    uint64_t step;
} placed_call;

/* None of these may call the replica back. */
typedef struct replica_host {
    void *context;
    void (*send)(void *context, machine to, lane by, blob *const *pieces, size_t count);
    void (*start_job)(void *context, engine_job *job); /* one at a time */
    void (*show)(void *context, const frame *shown);
    void (*answer)(void *context, placed_call *answered);

    /* The state after just the changes so far. It is lent, and null if it cannot be had. */
    void (*give_state)(void *context, blob *state);

    /* Of the program, or of a session. The caller owns it. Null if memory has run out. */
    blob *(*make_initial_state)(void *context);

    /* Returns a serial, which rises. `change` is null if memory ran out, and no later serial may
     * then be safe. */
    uint64_t (*store)(void *context, const state_change *change);

    /* Any step of a stream but its last. Returns false if memory has run out. */
    bool (*stream)(void *context, placed_call *call, step_output given);

    /* Nobody waits for this iterative input of the job. The host may fail it with ROTA_CANCELLED.
     */
    void (*cancel_input)(void *context, size_t index);

    void (*note_failed_run)(void *context, const rota_error *failure); /* or null */
} replica_host;

typedef struct replica_options {
    replica_host host;
    offer program;
    blob_sizes sizes;
    const state_extras *stored; /* lent */
    bool is_initial;   /* the program's state is; it matters only with no placement stored */
    bool stores_calls; /* while it is local, since its state is too large to store each time */
    uint32_t most_failed_runs; /* in a row, before it gives up */
    uint64_t incarnation;      /* no other replica, past or present, has the same */

    /* Those that the disk has, or an empty table. It is the replica's until that is destroyed, and
     * its times are the replica's own. */
    session_table *sessions;
} replica_options;

typedef struct surroundings {
    const plan *plan; /* null until etcd has been heard from; it is copied */
    machine self;
    bool is_current; /* it has a lease, and hears of new plans */
    machine_set hears;
} surroundings;

/* It begins from the state that the program has, which is what the disk has. The caller owns
 * `*created`. Fails with ROTA_NO_MEMORY, or as `read_provenance` does. */
rota_status create_replica(const replica_options *options, uint64_t now, replica **created,
                           rota_error *error);

/* Fails its calls, and begins no more. It may be destroyed once its job, if any, has been finished.
 */
void close_replica(replica *self);
void destroy_replica(replica *self);

void replica_observe(replica *self, const surroundings *around, uint64_t now);
void replica_tick(replica *self, uint64_t now);

/* Says why the program cannot run here, or with ROTA_OK that it can again. */
void replica_set_fault(replica *self, const rota_error *fault, uint64_t now);

/* Ends having given up on its runs. */
void replica_revive(replica *self, uint64_t now);

/* The changes up to this serial are on the disk. */
void replica_note_stored(replica *self, uint64_t serial, uint64_t now);

/* Fails with ROTA_INVALID for a message that is damaged, and then changes nothing. */
rota_status replica_receive(replica *self, machine from, blob *const *pieces, size_t count,
                            uint64_t now, rota_error *error);

/* The call is the replica's until `answer`. */
void replica_call(replica *self, placed_call *call, uint64_t now);

/* Answers one of its calls with ROTA_CANCELLED. It is not applied if it is still queued. */
void replica_cancel(replica *self, placed_call *call, uint64_t now);

/* For each step of an input of the job that streams, in order. */
void replica_note_output(replica *self, size_t index, step_output given, uint64_t now);

void replica_finish_job(replica *self, uint64_t now);

/* `give_state` follows, once for all who have asked. */
void replica_want_state(replica *self, uint64_t now);

/* When it next needs a tick, if that is sooner than usual. */
rota_deadline replica_due(const replica *self);

/* The state after the changes so far, or null if only the engine has it. It is lent. */
blob *replica_state(const replica *self);

/* Into an empty table, with their last uses as times of the host's. Only an owner counts them as
 * idle. False if memory has run out. */
bool replica_copy_sessions(const replica *self, const session_id *only, session_table *into,
                           uint64_t now);

const report *replica_report(const replica *self);

/* The latest that it has known, in this life or an earlier one. */
const plan *replica_plan(const replica *self);

typedef struct replica_status {
    const char *role;    /* local, owner, follower, mirror, waiting, alone or stopped */
    uint64_t era, epoch; /* that it is in; the epoch is 0 outside one */
    bool is_serving, is_provisional, is_placed, has_given_up;
    uint64_t overruns;
    uint64_t steps;        /* calls taken in turn here */
    size_t queued, active; /* calls: its own, and on the owner everyone's */
    uint64_t runs, frames; /* made here, and shown here */
    uint64_t period_ns;
    uint64_t sessions, expired_sessions;
    const char *trouble; /* or empty */
    const char *refusal; /* of calls, unless by a fault, or null; static */
} replica_status;

replica_status describe_replica(const replica *self);

/* What a machine with no replica answers to a message, or null if it says nothing. */
blob *answer_for_absent_replica(blob *const *pieces, size_t count);

#endif
