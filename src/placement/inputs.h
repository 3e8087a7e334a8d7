/* An input of the program, and the queues in which inputs wait: on the machine that took them, and
 * on the owner. */
#ifndef ROTA_PLACEMENT_INPUTS_H
#define ROTA_PLACEMENT_INPUTS_H

#include "placement/machines.h"
#include "state/ledger.h"
#include "state/sessions.h"

/* The numbers are on the wire. */
typedef enum input_kind {
    CALLS_ENTRY,
    SETS_RUN_INPUT,
    EDITS_STATE, /* only the host reads its data; an empty one changes no piece */
} input_kind;

typedef struct placed_input {
    client_id client;
    uint64_t sequence; /* 0 if it has no client; it then is given one */
    input_kind kind;
    const rota_entry *entry; /* null unless it calls one */
    session_call session;
    uint64_t fingerprint; /* as a receipt has it */
    blob *data;           /* its packed inputs, or an edit */
    bool streams;         /* only if its entry is iterative */

    machine origin;      /* that took it, or NO_MACHINE for this one */
    int64_t rank;        /* the lowest goes first */
    uint64_t sent_after; /* if it was applied, that was later; the most until it is sent */
    bool is_withdrawn;   /* while a job has it */
    TAILQ_ENTRY(placed_input) link;
} placed_input;

/* Whether it changes anything, if it succeeds. Any other can simply run again. */
bool is_change(const placed_input *self);

/* Whether its client's receipt answers it, so that it must not run. */
bool settles(const receipt *last, const placed_input *given);

/* False for no id. */
bool is_same_session(const session_id *a, const session_id *b);

/* Packed, or 0 if it calls no entry. */
size_t size_of_outputs(const placed_input *self);

/* It does not own its inputs. */
typedef struct input_queue {
    TAILQ_HEAD(input_list, placed_input) items;
    size_t count;
} input_queue;

void open_queue(input_queue *self);

/* It passes no input of its own session. */
void insert_by_rank(input_queue *self, placed_input *added);

void append_input(input_queue *self, placed_input *added);
void remove_input(input_queue *self, placed_input *gone);

static inline placed_input *first_input(const input_queue *of) {
    return TAILQ_FIRST(&of->items);
}

static inline placed_input *next_input(const placed_input *after) {
    return after ? TAILQ_NEXT(after, link) : NULL;
}

/* The body may remove `each`. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EACH_INPUT(each, queue)                                                                    \
    for (placed_input *each = first_input(queue), *following; following = next_input(each), each;  \
         each = following)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
