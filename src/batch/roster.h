/* An entry's step over a group's members: which of them run together, and who is
 * at fault if that fails.
 *
 * It learns everything from the members' orders. One with no steps is new, and one that no
 * longer comes has left. One thread at a time; nothing is allocated after creation. */
#ifndef ROTA_BATCH_ROSTER_H
#define ROTA_BATCH_ROSTER_H

#include "program/padding.h"

#include <rota/batch.h>

/* What a step has done for a newcomer of an iterative entry that has yet to take a step. */
typedef enum rota_arrival {
    ROTA_NOT_WAITING,
    ROTA_WAITING,   /* nothing: its long "begin" has not started */
    ROTA_BEGINNING, /* its "begin" is paused */
} rota_arrival;

/* What a member's `data` points to. */
typedef struct rota_member_order {
    rota_arguments arguments;
    uint64_t steps;      /* that the roster holds of it; with 0 it begins afresh */
    bool wants_outputs;  /* after this step, even if it is not done */
    bool is_catching_up; /* it has taken this step before, and was not done then */
    bool was_replayed;   /* set if a neighbour's failure made it run its earlier steps again */
    bool may_wait;       /* with no steps: others are running, so its "begin" is to make way */

    /* Set by each step. Unless it is ROTA_NOT_WAITING, the verdict is ROTA_CONTINUE and the member
     * took no step. A paused "begin" goes on only if the next step finds ROTA_BEGINNING here. */
    rota_arrival arrival;
} rota_member_order;

#define ROTA_WENT_ANOTHER_WAY                                                                      \
    "a step failed, and the request went another way when it was run again"

typedef struct rota_roster rota_roster;

/* For steps of up to `most_members`. Takes over `instance`, even on failure. Fails with
 * ROTA_NO_MEMORY. */
rota_status rota_roster_create(rota_instance *instance, size_t most_members, rota_roster **roster,
                               rota_error *error);
void rota_roster_destroy(rota_roster *roster);

/* The most members that a step of any entry has. */
size_t rota_most_members(const rota_program *program);

/* The instance that it owns. */
rota_instance *rota_roster_instance(rota_roster *roster);

/* Gives each member a verdict, and a step unless it waits. All are of one entry, and those of other
 * entries keep their rows. Those that continue come again in the same order. A message lasts until
 * the next step. `options` may be null; its session, or else the instance's own, is the state of
 * members that have none. The caller keeps others from using it.
 *
 * Members that write that shared state run alone, after those before them and before the rest.
 * The caller sees to it that no two members have one session, that an
 * iterative member which writes the shared state is its only user until it ends, and that an
 * iterative entry has at most its `most_rows` members. */
void rota_roster_step(rota_roster *roster, rota_member *members, size_t count,
                      const rota_call_options *options);

/* Between steps: a member of the last step was to continue, but its caller ends it there as a
 * success. This gives its session the state that it has reached. Returns whether it had a row. */
bool rota_roster_finish(rota_roster *roster, const rota_member *member);

#endif
