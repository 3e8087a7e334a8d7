/* One machine's part in placing one program. It is a state machine with no threads, sockets or
 * clock: events come in with the time, and it acts through its host. One thread at a time. */
#ifndef ROTA_PLACEMENT_MEMBER_H
#define ROTA_PLACEMENT_MEMBER_H

#include "placement/message.h"
#include "placement/plan.h"
#include "placement/timing.h"

#include <rota/show.h>

/* The longest that the host may go without a call of `member_tick`. */
#define TICK_NS MILLISECONDS(50)

typedef struct member member;

/* Outputs: either one blob of the main entry's, or a blob for each part. It holds references. */
typedef struct frame {
    uint64_t step;
    bool is_whole;
    unsigned count; /* 0 for none */
    blob *parts[ROTA_MAX_PARTS];
    rota_frame_info info;
} frame;

void copy_frame(frame *to, const frame *from);
void clear_frame(frame *self);

/* Work for the program. It depends on nothing but what is here, unless `state` is null. */
typedef struct engine_job {
    blob *state;      /* to begin from, or null for whatever the last job left */
    uint32_t parts;   /* to render; if there are none, it takes the inputs in turn */
    bool is_whole;    /* by the main entry, with outputs, rather than by "advance" */
    bool gives_state; /* and then a failed input leaves no trace in it */
    size_t count;
    blob *inputs[MAX_CALLS_OUT];

    /* The host fills these in. It may stop early, and does after an input that fails. A failure
     * with none done means that the program cannot run here. */
    size_t done;
    rota_error outcome;
    blob *outputs[MAX_CALLS_OUT]; /* by input, or by part */
    blob *next_state;
    uint64_t number; /* of the frame */
    uint64_t nanoseconds;
} engine_job;

typedef struct placed_call {
    /* The caller sets these, and zeroes the rest. */
    client_id client;
    uint64_t sequence; /* 0 if it has no client; it then is given one */
    bool sets_run_input;
    blob *input;
    rota_deadline deadline;

    /* The answer. The caller clears `reply`. */
    rota_error outcome;
    frame reply;
    bool is_provisional;

    TAILQ_ENTRY(placed_call) link;
    uint64_t due_at, patience;
    blob *state; /* once it is applied, the state whose frame is its reply */
    uint64_t step;
} placed_call;

/* None of these may call the member back. */
typedef struct member_host {
    void *context;
    void (*send)(void *context, machine to, lane by, blob *const *pieces, size_t count);
    void (*start_job)(void *context, engine_job *job); /* one at a time */
    void (*show)(void *context, const frame *shown);
    void (*answer)(void *context, placed_call *answered);
    void (*give_state)(void *context, blob *state); /* lent; null if it cannot be had */
} member_host;

typedef struct member_options {
    member_host host;
    offer program;
    blob_sizes sizes;
    blob *run_input;
    uint64_t incarnation; /* no other member, past or present, has the same */
} member_options;

typedef struct surroundings {
    const plan *plan; /* null until etcd has been heard from; it is copied */
    machine self;
    bool is_current; /* it has a lease, and hears of new plans */
    machine_set hears;
} surroundings;

/* It begins from the state that the program has. Null if memory has run out. */
member *create_member(const member_options *options, uint64_t now);

/* Fails its calls, and does no more. It may be destroyed once its job, if any, has ended. The
 * program's state is `*state`, unless that is null. The caller owns both blobs. */
void close_member(member *self, blob **state, blob **run_input);
void destroy_member(member *self);

void member_observe(member *self, const surroundings *around, uint64_t now);
void member_tick(member *self, uint64_t now);

/* Says why the program cannot run here, or with ROTA_OK that it can again. */
void member_set_fault(member *self, const rota_error *fault, uint64_t now);

/* Fails with ROTA_INVALID for a message that is damaged, and then changes nothing. */
rota_status member_receive(member *self, machine from, blob *const *pieces, size_t count,
                           uint64_t now, rota_error *error);

/* The call is the member's until `answer`. */
void member_call(member *self, placed_call *call, uint64_t now);

void member_finish_job(member *self, uint64_t now);

/* `give_state` follows, once for all who have asked. */
void member_want_state(member *self, uint64_t now);

/* When it next needs a tick, if that is sooner than usual. */
rota_deadline member_due(const member *self);

const report *member_report(const member *self);

typedef struct member_status {
    const char *role; /* local, owner, follower, mirror, waiting, alone or stopped */
    bool is_serving, is_provisional;
    uint64_t runs, frames; /* made here, and shown here */
    uint64_t period_ns;
    const char *trouble; /* or empty */
} member_status;

member_status describe_member(const member *self);

/* What a machine with no member answers to a message, or null if it says nothing. */
blob *answer_for_absent_member(blob *const *pieces, size_t count);

#endif
