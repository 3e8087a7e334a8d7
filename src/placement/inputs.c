#include "placement/inputs.h"

bool is_change(const placed_input *self) {
    return !self->entry || changes_state(self->entry, &self->session);
}

/* Only success and a kernel's error are final. After a crash or a refusal, an input that was first
 * sent later is its client's next try. */
bool settles(const receipt *last, const placed_input *given) {
    if (last->sequence != given->sequence)
        return last->sequence > given->sequence;
    return last->status == ROTA_OK || last->status == ROTA_FAILED || last->step > given->sent_after;
}

bool is_same_session(const session_id *a, const session_id *b) {
    return a->size > 0 && compare_session_ids(a, b) == 0;
}

size_t size_of_outputs(const placed_input *self) {
    if (!self->entry)
        return 0;
    rota_sizes sizes = rota_packed_sizes(self->entry, bytes_of(self->data));
    return rota_packed_size(self->entry, &self->entry->outputs, &sizes);
}

void open_queue(input_queue *self) {
    TAILQ_INIT(&self->items);
    self->count = 0;
}

void insert_by_rank(input_queue *self, placed_input *added) {
    placed_input *before = TAILQ_LAST(&self->items, input_list);
    for (; before && before->rank > added->rank; before = TAILQ_PREV(before, input_list, link))
        if (is_same_session(&before->session.id, &added->session.id)) {
            added->rank = before->rank;
            break;
        }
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
