#include "placement/inputs.h"

void open_queue(input_queue *self) {
    TAILQ_INIT(&self->items);
    self->count = 0;
}

void insert_by_rank(input_queue *self, placed_input *added) {
    placed_input *before = TAILQ_LAST(&self->items, input_list);
    while (before && before->rank > added->rank)
        before = TAILQ_PREV(before, input_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&self->items, before, added, link);
    else
        TAILQ_INSERT_HEAD(&self->items, added, link);
    self->count++;
}

void append_input(input_queue *self, placed_input *added) {
    TAILQ_INSERT_TAIL(&self->items, added, link);
    self->count++;
}

void remove_input(input_queue *self, placed_input *gone) {
    TAILQ_REMOVE(&self->items, gone, link);
    self->count--;
}
