/* What a fleet keeps in etcd about one program: a user's wish, the leader's plan, and a report from
 * each member. docs/fleet-protocol.md tells how they work together. */
#ifndef ROTA_PLACEMENT_PLAN_H
#define ROTA_PLACEMENT_PLAN_H

#include "placement/spec.h"
#include "resident/schedule.h"
#include "state/sessions.h"

#define HASH_ROOM 65
#define REASON_ROOM 400

/* What a machine does while it is cut off. The numbers are stored. */
typedef enum alone_policy {
    ALONE_SHOWS, /* it makes provisional frames, and refuses calls */
    ALONE_RUNS,  /* it also answers calls, provisionally */
    ALONE_STOPS,
    ALONE_UNSTATED, /* a record of version 1, which does not tell the first two apart */
} alone_policy;

/* A program, as a machine has loaded it. */
typedef struct offer {
    char hash[HASH_ROOM]; /* empty for none */
    rota_place place;
    uint8_t part_count; /* 0 unless it gives frames */
    alone_policy alone;
    uint64_t period_ns;      /* as a run schedule has it */
    session_limits sessions; /* zeros if it has none */
} offer;

bool is_same_offer(const offer *a, const offer *b);

typedef struct wish {
    uint64_t id; /* its revision, or 0 for none */
    rota_place mode;
    spec spec; /* a pin lists its one machine */
    offer program;
    machine donor;   /* whose state a program that was local goes on with */
    bool is_forced;  /* the user named the donor, and accepts the loss of any other state */
    bool is_upgrade; /* only the program changes */
    bool resets;     /* an upgrade to the initial state */
} wish;

/* How fresh a state is. An epoch of 0 means that it is no state of the fleet's. */
typedef struct position {
    uint64_t epoch, step;
} position;

static inline bool is_before(position a, position b) {
    return a.epoch != b.epoch ? a.epoch < b.epoch : a.step < b.step;
}

static inline bool is_same_position(position a, position b) {
    return a.epoch == b.epoch && a.step == b.step;
}

/* Who does what in one epoch. */
typedef struct layout {
    rota_place mode; /* local only while the last state is handed round */
    machine_set members;
    machine source; /* gives the owner its state, which is at least as fresh as `from` */
    position from;
    machine renderers[ROTA_MAX_PARTS]; /* the first is the owner */
    uint8_t renderer_count;
    bool resets; /* the source gives the initial state instead */
} layout;

/* The numbers are stored. */
typedef enum plan_phase {
    RUNNING,
    STOPPING, /* the serial of this plan is the next epoch */
    STARTING,
} plan_phase;

/* All zeros is a program that was never placed, or whose plan etcd has lost. */
typedef struct plan {
    uint64_t era;    /* names a history of plans. Positions of two eras do not compare. */
    uint64_t serial; /* rises with each plan of an era, also where etcd's revisions start again */
    plan_phase phase;
    uint64_t epoch;
    layout layout;
    machine_set invited; /* at a stop: no other machine will be in the next epoch */

    position floor;  /* a state this fresh has every input that was answered before this epoch */
    uint64_t origin; /* the epoch in which the fleet took up this line of states; 0 in version 1 */
    position base;   /* of the copy that it took up */

    wish wish;         /* in force */
    wish trying;       /* the one that this change is for, if any */
    bool is_undoing;   /* its start did not end well */
    uint64_t draining; /* the upgrade for which members hold new calls, and finish the others */
    spec balanced;     /* what "auto" stands for at present */

    uint64_t answered;         /* the latest wish that has been granted or refused */
    char refusal[REASON_ROOM]; /* empty if it was granted */
} plan;

static inline bool is_local(const plan *of) {
    return of->phase == RUNNING && of->wish.mode == ROTA_PLACE_LOCAL;
}

/* The wish that the layout serves. */
static inline const wish *served_wish(const plan *of) {
    return of->trying.id && (of->phase == STARTING || of->is_undoing) ? &of->trying : &of->wish;
}

/* The program that members must have. */
static inline const offer *planned_program(const plan *of) {
    bool is_new = of->wish.mode == ROTA_PLACE_LOCAL || of->trying.is_upgrade;
    return is_new ? &of->trying.program : &of->wish.program;
}

static inline unsigned renderer_count(const offer *program) {
    return program->part_count ? program->part_count : 1;
}

/* Whether etcd has lost a plan that a machine remembers. */
static inline bool has_forgotten(const plan *in_etcd, const plan *remembered) {
    return remembered->era && (!in_etcd->era || (in_etcd->era == remembered->era &&
                                                 in_etcd->serial < remembered->serial));
}

/* Whether the parts agree, for one that was read from etcd or from a disk. */
bool is_possible_wish(const wish *self);
bool is_possible_plan(const plan *self);

/* How far a machine has got with an upgrade. */
typedef enum upgrade_stage {
    NOT_STAGED,
    STAGED,  /* the new version is loaded beside the old */
    DRAINED, /* it holds new calls, and has answered all others */
    CANNOT_UPGRADE,
} upgrade_stage;

/* What a machine that has staged an upgrade does next. */
typedef enum upgrade_turn {
    KEEP_STAGED,
    DRAIN,
    SWITCH,
    UNSTAGE,
} upgrade_turn;

upgrade_turn turn_of_upgrade(uint64_t id, const plan *now, const wish *latest);

/* It changes with what the leader needs to know, and never with a mere step. */
typedef struct report {
    offer program;
    bool is_ready;
    char refusal[REASON_ROOM]; /* why it will not be, or cannot upgrade */
    bool joins_later; /* it keeps its own program of this name until the change is certain */
    machine_set hears;
    uint64_t left; /* the last epoch that it has left, or could not enter */
    spec proposal; /* an owner's better balance for the epoch of `position`, if it has a count */
    bool runs_locally;
    bool has_own_calls; /* its copy has taken calls, or been restored, outside an epoch */

    /* Its disk has these. */
    uint64_t stopped;  /* the serial of the last stop that it obeyed */
    position position; /* when it last stopped, or began an epoch */
    uint64_t since;    /* the serial from which it has forgotten nothing */

    uint64_t upgrade; /* the wish that `stage` is about */
    upgrade_stage stage;

    /* If etcd has forgotten it: the last plan that it knew, and its own number there. */
    plan remembered;
    machine number;
} report;

bool is_same_report(const report *a, const report *b);

#endif
