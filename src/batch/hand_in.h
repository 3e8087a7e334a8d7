/* How other threads reach a group, without locks. Nobody ever waits for a thread that is halfway.
 *
 * A live request has a seat. One atomic update takes a free seat, or finds the group closed: that
 * is the moment of acceptance. The submitter fills the seat, and only then links it into a list
 * that the driver takes whole.
 *
 * A cancel or a resume is a flag in the seat's own word, beside the handle. So it needs no room,
 * and a stale one changes nothing. A tree of bits leads the driver to the seats that have flags. */
#ifndef ROTA_BATCH_HAND_IN_H
#define ROTA_BATCH_HAND_IN_H

#include "base/gate.h"
#include "base/tree.h"
#include "base/tuning.h"

#include <rota/batch.h>

#include <stdalign.h>

enum {
    ROTA_FLAG_CANCEL = 1,
    ROTA_FLAG_RESUME = 2,
    ROTA_FLAG_BITS = 2,
    ROTA_FLAG_LEVELS = 4 /* of 64 ways each, enough for ROTA_MAX_CAPACITY */
};

typedef enum rota_seat_phase {
    ROTA_SEAT_ABSENT, /* free, or on its way in */
    ROTA_SEAT_HELD,   /* out of its queue, until the group's layer releases it */
    ROTA_SEAT_QUEUED,
    ROTA_SEAT_READY,
    ROTA_SEAT_BLOCKED,
    ROTA_SEAT_PARKED, /* blocked, and then preempted: a resume queues it */
} rota_seat_phase;

typedef struct rota_seat {
    /* The submitter's line. */
    alignas(64) _Atomic uint64_t word; /* the handle above the flags, or 0 */
    struct rota_seat *next;
    void *data;
    uint64_t charge;
    rota_deadline deadline; /* none, once it has passed */
    rota_point signal;
    int32_t priority;
    uint32_t lane;

    /* The driver's own. */
    alignas(64) rota_seat_phase phase;
    rota_status doom; /* why it ends when its operation does, if it must */
    uint32_t place;   /* in its lane's vector, while it is ready */
    uint64_t steps;   /* while it is not in the vector */
    uint64_t wanted;  /* a greater charge that it has asked for */
    rota_tree_node by_rank;
    rota_tree_node by_deadline;
} rota_seat;

/* What the owner wants of the group. Bits are only ever added. */
enum {
    ROTA_WISH_CLOSE = 1,
    ROTA_WISH_CANCEL = 2,
    ROTA_WISH_LEAVE = 4
};

typedef struct rota_hand_in {
    rota_seat *seats;
    uint32_t capacity;
    uint64_t index_mask;         /* a handle is a seat's index below a count of its uses */
    _Atomic rota_handle *vacant; /* a ring of the free seats' next handles */
    _Atomic uint64_t *levels[ROTA_FLAG_LEVELS]; /* of the tree of bits, from its root */
    unsigned level_count;

    /* Submitters'. */
    alignas(ROTA_LINE) _Atomic uint64_t taken; /* seats ever, twice over, plus 1 once closed */
    _Atomic uint64_t known_offered;            /* spares them a look at the driver's line */
    _Atomic uint64_t rejected;

    /* What the driver watches. */
    alignas(ROTA_LINE) _Atomic(rota_seat *) arrivals; /* the newest first */
    _Atomic uint64_t flagged;                         /* the root of the tree of bits */
    _Atomic unsigned wishes;

    /* The driver's. */
    alignas(ROTA_LINE) _Atomic uint64_t offered; /* seats ever put in the ring */

    /* What waiting submitters watch. A spin on `offered` would stall the driver at every seat. */
    alignas(ROTA_LINE) _Atomic uint64_t announced; /* `offered`, as of the last batch */
    rota_gate room;
    rota_patience patience;

    alignas(ROTA_LINE) uint64_t own_offered, own_announced; /* copies that nobody else reads */
} rota_hand_in;

bool rota_hand_in_init(rota_hand_in *hand_in, uint32_t capacity);
void rota_hand_in_free(rota_hand_in *hand_in);

/* For any thread. Each but the first two must be followed by a wake of the driver. */

/* These yield ROTA_OK and a seat that has its handle, or else ROTA_FULL or ROTA_CLOSED. */
rota_status rota_hand_in_take(rota_hand_in *hand_in, rota_seat **seat);
rota_status rota_hand_in_await(rota_hand_in *hand_in, rota_deadline until, rota_seat **seat);

void rota_hand_in_post(rota_hand_in *hand_in, rota_seat *seat);
bool rota_hand_in_flag(rota_hand_in *hand_in, rota_handle handle, unsigned flag);
void rota_hand_in_wish(rota_hand_in *hand_in, unsigned wishes);

static inline rota_handle rota_seat_handle(const rota_seat *seat) {
    return atomic_load_explicit(&seat->word, memory_order_relaxed) >> ROTA_FLAG_BITS;
}

/* How many requests have ever been accepted. It is final once a wish has been seen. */
uint64_t rota_hand_in_accepted(const rota_hand_in *hand_in);

/* For the driver. */

/* The seats that were posted, the oldest first. */
rota_seat *rota_hand_in_arrivals(rota_hand_in *hand_in);

/* Visits each seat that has had a flag set since the last time, and perhaps others. */
void rota_hand_in_visit_flagged(rota_hand_in *hand_in, void (*visit)(void *, rota_seat *),
                                void *context);

/* Ends the seat's handle and offers the seat again. Returns its last word. */
uint64_t rota_hand_in_vacate(rota_hand_in *hand_in, rota_seat *seat);

/* Wakes the submitters that wait, if seats have been vacated since the last time. */
void rota_hand_in_announce_room(rota_hand_in *hand_in);

#endif
