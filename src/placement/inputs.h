/* An input of the program, and the queues in which inputs wait: on the machine that took them, and
 * on the owner. */
#ifndef ROTA_PLACEMENT_INPUTS_H
#define ROTA_PLACEMENT_INPUTS_H

#include "state/ledger.h"

typedef struct placed_input {
    client_id client;
    uint64_t sequence; /* 0 if it has no client; it then is given one */
    bool sets_run_input;
    blob *data;

    int64_t rank;        /* the lowest goes first */
    uint64_t sent_after; /* if it has been applied, that was at a later step */
    bool is_withdrawn;   /* while a job has it */
    TAILQ_ENTRY(placed_input) link;
} placed_input;

/* It does not own its inputs. */
typedef struct input_queue {
    TAILQ_HEAD(input_list, placed_input) items;
    size_t count;
} input_queue;

void open_queue(input_queue *self);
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
