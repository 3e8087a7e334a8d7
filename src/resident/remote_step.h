/* A batcher whose split step is a task. The members of a batched entry go through its rows in the
 * annex, and any other request goes alone through a window. */
#ifndef ROTA_RESIDENT_REMOTE_STEP_H
#define ROTA_RESIDENT_REMOTE_STEP_H

#include "batch/batcher.h"
#include "resident/resident.h"

typedef struct rota_remote {
    rota_remote_step base;
    rota_resident *resident;
    rota_batcher *batcher; /* from its first step on */
    rota_task *task;
    uint64_t checked;              /* the version that `successors` are of */
    const rota_entry **successors; /* by the batcher's entries; null for one that has changed */
    size_t begun;                  /* iterative requests that have to end on this version */

    /* Of the step that is out. */
    rota_resident_version *version;
    const rota_entry *entry; /* that version's */
    rota_entry_lane *lane;
    rota_rows_layout rows;
    bool is_in_window;
    uint64_t crashes_before;
    size_t taken, wanted;
    bool is_published;
    uint64_t began; /* or 0 if nothing needs that */

    uint64_t last_stamp; /* the end of the last step, as the worker gave it */
    bool has_stamps;     /* it gave that one's times */
    rota_error errors[]; /* by row */
} rota_remote;

static inline bool rota_steps_members(const rota_remote *self) {
    return self->entry->kind == ROTA_KIND_ITERATIVE && !self->is_in_window;
}

static inline void rota_fail_with(rota_member *member, const rota_error *error) {
    member->verdict = ROTA_ERROR;
    member->status = error->status;
    member->message = error->message;
}

/* remote_copies.c: requests on their way to the worker, and back. */

/* Whether the member cannot go through a row. */
bool rota_needs_window(const rota_remote *remote, const rota_booking *booking);

/* Each is for a member whose order is ready. The first takes the next row. */
void rota_put_in_row(rota_remote *remote, const rota_member *member);
rota_status rota_put_in_window(rota_remote *remote, rota_booking *booking, rota_error *error);

/* For a member of a step that had this outcome: gives it its verdict and its outputs. */
void rota_read_member(rota_remote *remote, rota_member *member, rota_status status);

/* For a member that has succeeded: gives its session the state that has come back. If it has been
 * cancelled, and its session heeds that, it fails instead. */
void rota_apply_member(const rota_remote *remote, rota_member *member);

/* remote_verdicts.c */

/* For a step that has ended. */
void rota_judge_step(rota_remote *remote, rota_member *members, size_t count);

void rota_set_begun(rota_remote *remote, rota_booking *booking, bool is_begun);

/* Lets an upgrade or a stop go on, if no iterative request is under way. */
void rota_let_go_if_empty(rota_remote *remote);

#endif
