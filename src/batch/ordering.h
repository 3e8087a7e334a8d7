/* Which of a batcher's requests must wait for others, because they use the same state.
 *
 * The calls of a session run one at a time, in the order of their arrival.
 *
 * Calls on the shared state run in the order of their ranks, and readers with no writer between
 * them run together. Whatever its priority, a reader waits for every writer that came before it.
 * A writer does not wait for an iterative reader, which may take long.
 *
 * Only the driver calls these. */
#ifndef ROTA_BATCH_ORDERING_H
#define ROTA_BATCH_ORDERING_H

#include "batch/group.h"
#include "program/session.h"

typedef enum rota_claim_kind {
    ROTA_UNORDERED,
    ROTA_ON_SESSION,
    ROTA_READER,
    ROTA_ITERATIVE_READER,
    ROTA_WRITER,
} rota_claim_kind;

/* A request's place in the order. */
typedef struct rota_claim {
    rota_claim_kind access;
    bool is_held;
    rota_seat *seat;
    union {
        struct {
            struct rota_claim *earlier, *later; /* of its session */
        };
        struct {
            rota_tree_node among_held, among_readers;
        };
    };
} rota_claim;

/* Zero it to start. */
typedef struct rota_ordering {
    rota_queue held_writers, held_readers;
    rota_queue readers; /* held or not, but not the iterative ones */
    bool has_writer;    /* that has been released */
} rota_ordering;

/* Takes in a request that has arrived, and returns whether it has to wait. `session` is for
 * ROTA_ON_SESSION. */
bool rota_ordering_add(rota_ordering *ordering, rota_claim *claim, rota_claim_kind access,
                       rota_seat *seat, rota_session *session);

/* Takes out a request that has ended, and releases its session's next. */
void rota_ordering_remove(rota_ordering *ordering, rota_group *group, rota_claim *claim,
                          rota_session *session);

/* Releases the calls on the shared state whose turn has come. That is left until a step is due, so
 * that a writer of higher priority can still go first. */
void rota_ordering_release(rota_ordering *ordering, rota_group *group);

#endif
