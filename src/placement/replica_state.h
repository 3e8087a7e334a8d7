/* A replica's fields, and the functions that its files share. Each event only changes facts, and
 * `proceed` then does all that they call for.
 */
#ifndef ROTA_PLACEMENT_REPLICA_STATE_H
#define ROTA_PLACEMENT_REPLICA_STATE_H

#include "base/checked.h"
#include "base/error.h"
#include "base/invariant.h"
#include "placement/balance.h"
#include "placement/provenance.h"
#include "placement/replica.h"

#include <string.h>

#define RECENT_FRAMES 4
#define MAX_UNSYNCED 16
#define MAX_EARLY_MESSAGES (2 * MAX_CALLS_OUT * MAX_MACHINES)

typedef enum role_kind {
    WAITS, /* for a plan that has it in */
    RUNS_LOCALLY,
    IN_EPOCH,
    RUNS_ALONE,
    HAS_HALTED, /* rather than run alone */
} role_kind;

/* Updates, or frames, to one peer. */
typedef struct stream {
    uint64_t serials[MIRROR_CREDITS]; /* the latest first */
    uint64_t step, sent_at;
} stream;

typedef struct peer {
    stream updates, frames;
    uint64_t serial, sent_at;
    uint64_t base;                  /* on which the next update builds */
    uint64_t acked, held, finished; /* a serial, and two steps */
    uint64_t told_stored;
    bool was_told_given_up;
    uint64_t timed_serial, timed_at, frame_trip_ns; /* of one frame at a time */
    uint64_t rendered, last_part_at;                /* as a renderer */
} peer;

typedef struct open_frame {
    frame frame; /* free if its step is 0 */
    blob *state; /* null until the owner's update has come */
    uint32_t present;
    bool is_run; /* on the owner */
    uint64_t began_at, sent_at, first_part_at;
    uint32_t costs[ROTA_MAX_PARTS], spans[ROTA_MAX_PARTS]; /* as balance.h has them */
} open_frame;

typedef struct unsynced_step {
    uint64_t serial, step;
} unsynced_step;

/* What the report will say once the disk has `serial`. */
typedef struct unreported {
    uint64_t serial, stopped;
    position position;
} unreported;

/* All that ends with an epoch, or with a spell of running locally or alone. */
typedef struct role {
    role_kind kind;
    uint64_t epoch; /* 0 outside one */
    layout layout;
    machine owner;
    bool is_owner, has_begun, is_measured;
    machine_set others, co_renderers, departed;
    uint32_t own_parts;
    uint64_t cut_off_at, stopping_at;
    peer peers[MAX_MACHINES];

    /* Steps that a reply may wait for. Elsewhere means on the owner, or for it on any other. */
    uint64_t awaited, stored, stored_elsewhere;
    unsynced_step unsynced[MAX_UNSYNCED];
    size_t unsynced_count;

    /* The owner's. */
    input_queue queue;       /* copies, by rank, after any inputs of runs */
    session_table changes;   /* for peers, in the order of their steps */
    uint64_t forgotten_step; /* those up to this one may have been dropped */
    bool has_just_run;
    uint64_t frames_out[FRAMES_IN_FLIGHT]; /* their steps, the latest first */
    uint32_t costs[ROTA_MAX_PARTS];

    /* The others'. */
    uint64_t serial, announced;
    uint64_t acked_at, acked_progress;
    bool owes_ack, has_gap, owner_has_given_up;
    uint64_t probe_at, probe_ns, probed_step;

    open_frame open[FRAMES_IN_FLIGHT + 1];
    frame recent[RECENT_FRAMES]; /* the latest first */
    uint64_t nudged_at;
} role;

typedef enum job_purpose {
    NO_JOB,
    STALE_JOB, /* its result is dropped */
    TO_FETCH,  /* the state */
    TO_STEP,
    TO_RENDER,
    TO_REPLY,
    TO_PROBE,
    TO_KEEP,
} job_purpose;

/* One for the epoch that it has stopped for, and has not heard the plan of yet. */
typedef struct early_message {
    STAILQ_ENTRY(early_message) link;
    machine from;
    size_t count;
    blob *pieces[];
} early_message;

struct replica {
    replica_host host;
    blob_sizes sizes;
    size_t largest_reply, out_bytes; /* the second is of the replies that calls out await */
    bool stores_calls;
    uint64_t incarnation, created_at, now;

    plan plan; /* from the disk, until it knows etcd's */
    bool knows_plan, is_current, is_closed;
    machine self;
    machine_set hears;
    rota_error fault, last_failure;

    role role;
    uint64_t waiting_since, seen_epoch;
    uint64_t
        obeyed; /* the last stop. It is not stored, so no epoch has two owners on one machine. */
    report report;
    STAILQ_HEAD(, early_message) early;
    size_t early_count;

    /* What is replicated. A large state stays in the engine while it is local, and is null here.
     * With sessions it is empty. Without a main entry there is no input of runs. */
    blob *state, *run_input;
    session_table *sessions;
    uint64_t step, number;
    uint64_t state_step, input_step; /* that last changed them */
    ledger ledger;
    position position;
    bool has_own_calls, is_kept;

    blob *initial_session;
    uint64_t served_ns, counted_at; /* the clock of sessions, and when it was last moved on */
    bool is_counting;

    uint64_t last_serial, awaited_serial, safe_serial;
    bool has_new_provenance;
    unreported unreported;

    input_queue waiting; /* its own calls, by rank */
    placed_call *out[MAX_CALLS_OUT];
    size_t out_count;
    uint64_t next_sequence;
    rota_deadline first_deadline;

    engine_job job;
    job_purpose purpose;
    uint64_t job_step, job_began_at, longest_render_ns;
    bool is_hung;
    input_queue batch; /* the job's inputs; none for a run */
    spare_lines spares;
    bool state_is_wanted;

    balancer *balancer;
    uint64_t runs, overruns, steps, frames, expired_sessions;
    rota_run_schedule schedule;
    bool has_given_up;
};

static inline uint32_t all_parts(const replica *self) {
    return (uint32_t)(((uint64_t)1 << self->sizes.part_count) - 1);
}

/* As an update or the disk takes it. */
static inline blob *shared_state(const replica *self) {
    return self->sizes.has_sessions ? NULL : self->state;
}

static inline const offer *program_in_force(const replica *self) {
    return is_local(&self->plan) ? &self->report.program : planned_program(&self->plan);
}

/* From then on it takes no later state, since the leader goes by the position that it reported. */
static inline bool is_stopping(const replica *self) {
    return self->role.kind == IN_EPOCH && self->plan.phase == STOPPING;
}

static inline machine_set reachable(const replica *self) {
    return self->role.others & self->hears & ~self->role.departed;
}

static inline bool has_given_up(const replica *self) {
    return self->role.is_owner ? self->has_given_up : self->role.owner_has_given_up;
}

/* replica.c */

void send_message(replica *self, machine to, lane by, message_head head, blob *const *pieces,
                  size_t count);

/* Fills in what every message of an epoch says. */
void stamp_head(const replica *self, message_head *head);
void take_early_messages(replica *self);

/* roles.c */
void learn_plan(replica *self, const plan *given);
void follow_plan(replica *self);
void take_role(replica *self, role_kind next);
bool must_keep_copy(const replica *self);
alone_policy policy_alone(const replica *self);
void note_own_call(replica *self);

/* For a change that has brought it to `self->step`. */
void store_step(replica *self, state_change change);

/* disk.c */
void store_change(replica *self, state_change change); /* adds the provenance, if that is new */
void report_once_stored(replica *self);
void await_earlier_changes(replica *self); /* for a step that has nothing to store */
void tend_disk(replica *self);
bool is_durable(const replica *self, uint64_t step);

/* calls.c */
void add_call(replica *self, placed_call *call);
void cancel_call(replica *self, placed_call *call);
const rota_error *why_refusing(const replica *self); /* null if it takes calls */
void tend_calls(replica *self);
void fail_out(replica *self, size_t slot, const rota_error *cause);
void fail_calls(replica *self, const rota_error *cause);
void resend_calls(replica *self);
bool prepare_reply(replica *self);
void finish_reply(replica *self);

/* streams.c */
void send_output(replica *self, size_t index, step_output given);
void hear_output(replica *self, machine from, const message *said);

/* Returns false, and fails the call, if its steps did not all come. */
bool end_stream(placed_call *call, const blob *reply);

/* batches.c */
void queue_input(replica *self, const placed_input *wanted);
void withdraw_input(replica *self, client_id client, uint64_t through_sequence);
void withdraw_batch(replica *self);
void drop_input(input_queue *queue, placed_input *gone);
void clear_inputs(input_queue *queue);
bool is_new(const replica *self, const placed_input *given);
void gather_batch(replica *self);

/* sessions.c. Those that return false have changed no session, since memory ran out. */
void count_idle_time(replica *self);
void forget_idle_times(replica *self);
void expire_sessions(replica *self); /* between jobs */

/* Gives an input of the next job its session's state, or fails it. */
void lend_session(replica *self, const session_call *call, job_input *into);

/* Takes what the job has made of its sessions, as the next step. `changes` begins empty. */
bool settle_sessions(replica *self, session_table *changes);

/* Those of this role, after a step that is not forgotten. */
bool list_changes(const replica *self, uint64_t after_step, session_table *into);

/* Takes another's sessions, or changes to them. `given` then has just what has changed here. */
bool replace_sessions(replica *self, session_table *given, bool are_all);

/* steps.c */
bool may_change_state(const replica *self);
void tend_schedule(replica *self);
void note_run_end(replica *self, const rota_error *outcome);
void set_run_inputs(replica *self);
rota_deadline next_run(const replica *self);
bool prepare_step(replica *self);
void finish_step(replica *self);

/* feeds.c */
void tend_feeds(replica *self);
void send_update(replica *self, machine to, uint16_t flags);
void send_mark(replica *self, machine to);
void hear_ack(replica *self, machine from, const message_head *ack);

/* updates.c */
void tend_acks(replica *self);
rota_status hear_from_feeder(replica *self, machine from, const message *said, rota_error *error);
bool prepare_probe(replica *self);
void finish_probe(replica *self);

/* frames.c */
void show_frame(replica *self, frame *shown); /* takes over its parts */
void begin_frame(replica *self, uint64_t step, uint64_t number, blob *state, bool is_run);
void hear_part(replica *self, machine from, const message *said);
void tend_frames(replica *self);
void clear_frames(replica *self);
bool prepare_render(replica *self);
void finish_render(replica *self);

/* The steps up to which it has sent all its own parts, and has shown or dropped every frame. */
uint64_t rendered_through(const replica *self);
uint64_t finished_through(const replica *self);

#endif
