/* What a fleet keeps in etcd about one program: a user's wish, the leader's plan, and a report from
 * each member. docs/fleet-protocol.md tells how they work together. */
#ifndef ROTA_PLACEMENT_PLAN_H
#define ROTA_PLACEMENT_PLAN_H

#include "placement/spec.h"

#define HASH_ROOM 65
#define REASON_ROOM 400

#define NO_RUNS 0
#define BACK_TO_BACK 1 /* as a period */

/* A program, as a machine has loaded it. */
typedef struct offer {
    char hash[HASH_ROOM]; /* empty for none */
    rota_place place;
    uint8_t part_count; /* 0 unless it gives frames */
    bool stops_alone;
    uint64_t period_ns;
} offer;

typedef struct wish {
    uint64_t id; /* its revision, or 0 for none */
    rota_place mode;
    spec spec; /* a pin lists its one machine */
    offer program;
    machine donor; /* whose state a program that was local goes on with */
} wish;

/* How fresh a state is. An epoch of 0 means that it is no state of the fleet's. */
typedef struct position {
    uint64_t epoch, step;
} position;

static inline bool is_before(position a, position b) {
    return a.epoch != b.epoch ? a.epoch < b.epoch : a.step < b.step;
}

/* Who does what in one epoch. */
typedef struct layout {
    rota_place mode; /* local only while the last state is handed round */
    machine_set members;
    machine source; /* gives the owner its state, which is at least as fresh as `from` */
    position from;
    machine renderers[ROTA_MAX_PARTS]; /* the first is the owner */
} layout;

typedef enum plan_phase {
    RUNNING,
    STOPPING, /* the revision of this plan is the next epoch */
    STARTING,
} plan_phase;

/* All zeros is a program that was never placed. */
typedef struct plan {
    uint64_t revision;
    plan_phase phase;
    uint64_t epoch;
    uint64_t witnessed; /* the last epoch that two machines began: an older state lacks input */
    layout layout;
    wish wish;       /* in force */
    wish trying;     /* the one that this change is for, if any */
    bool is_undoing; /* its start did not end well */
    spec balanced;   /* what "auto" stands for at present */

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
    return of->wish.mode == ROTA_PLACE_LOCAL ? &of->trying.program : &of->wish.program;
}

static inline unsigned renderer_count(const offer *program) {
    return program->part_count ? program->part_count : 1;
}

/* It changes with what the leader needs to know, and never with a mere step. */
typedef struct report {
    offer program;
    bool is_ready;
    char refusal[REASON_ROOM]; /* why it will not be */
    bool joins_later; /* it keeps its own program of this name until the change is certain */
    machine_set hears;
    uint64_t stopped;  /* the revision of the last stop that it obeyed */
    uint64_t left;     /* the last epoch that it has left, or could not enter */
    position position; /* when it last stopped, or began an epoch */
    spec proposal; /* an owner's better balance for the epoch of `position`, if it has a count */
} report;

bool is_same_report(const report *a, const report *b);

#endif
