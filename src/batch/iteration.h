/* An iterative entry's part in a roster: who has which row, and who is at fault if a step fails. */
#ifndef ROTA_BATCH_ITERATION_H
#define ROTA_BATCH_ITERATION_H

#include "batch/roster.h"

/* What a roster lends to each part of one step. */
typedef struct rota_turn {
    rota_member *members; /* all of the step's */
    rota_error *errors;   /* one for each of those */
    size_t *rows;         /* likewise, as room to work in */
    char *shared_state;
    rota_call_extras extras;
    uint64_t *step_ns; /* the time of the last iterative step; null unless a "begin" is long */
} rota_turn;

static inline rota_member_order *rota_order_of(const rota_member *member) {
    return member->data;
}

static inline void rota_fail_member(const rota_turn *turn, rota_member *member,
                                    const rota_error *error) {
    rota_error *kept = &turn->errors[member - turn->members];
    *kept = *error;
    member->verdict = ROTA_ERROR;
    member->status = kept->status;
    member->message = kept->message;
}

typedef struct rota_iteration rota_iteration;

/* The arena owns the result, which is null if memory runs out. */
rota_iteration *rota_iteration_create(rota_instance *instance, const rota_entry *entry,
                                      rota_arena *arena);

/* Gives each of the entry's members a verdict, and a step unless it waits. */
void rota_iteration_step(rota_iteration *iteration, const rota_turn *turn,
                         rota_member *const *members, size_t count);

/* See rota_roster_finish. */
bool rota_iteration_finish(const rota_iteration *iteration, const rota_member *member,
                           char *shared_state);

#endif
