#include "program/rows.h"

#include "base/checked.h"
#include "program/binding.h"
#include "program/cost.h"

/* One leaf of every row. */
typedef struct column {
    char *data;
    size_t row_size;
} column;

typedef struct columns {
    column *items;
    size_t count;
} columns;

typedef struct row_status {
    bool is_done;
    uint64_t copied_at; /* if it equals `epoch`, the row is padding that matches row 0 */
    rota_sizes sizes;
} row_status;

struct rota_rows {
    rota_instance *instance;
    const rota_entry *entry;
    size_t room;
    columns outputs; /* the last is "done" */
    columns carried; /* a session's state, and then the member */
    size_t state_count;
    size_t first_kept; /* of those; an entry that ignores the state keeps none of it */
    row_status *statuses;
    bool copies_padding;
    uint64_t epoch; /* rises when row 0 may no longer match its copies */

    rota_split *splits;
    size_t split_count; /* the rows that those are for */
};

static char *cell(const columns *all, size_t index, size_t row) {
    return all->items[index].data + row * all->items[index].row_size;
}

static void copy_row(const columns *all, size_t first, size_t from, size_t to) {
    for (size_t i = first; i < all->count; i++)
        memcpy(cell(all, i, to), cell(all, i, from), all->items[i].row_size);
}

static const rota_variant *largest(const rota_entry *entry) {
    return entry->variants.items[entry->variants.count - 1];
}

/* The members of an iterative program are its state, for callers of its stages. */
static bool is_in_state(const rota_entry *entry, bool has_state) {
    return has_state && entry->carried.items == entry->program->state.items;
}

static size_t column_size(const rota_entry *entry, const rota_buffer *buffer, size_t room) {
    return rota_round_up(buffer->size / entry->most_rows * room, ROTA_ALIGNMENT);
}

static size_t size_of(const rota_entry *entry, const rota_buffers *buffers, size_t room) {
    size_t size = 0;
    for (size_t i = 0; i < buffers->count; i++)
        size += column_size(entry, &buffers->items[i], room);
    return size;
}

size_t rota_rows_size(const rota_entry *entry, size_t room, bool has_state) {
    return size_of(entry, &largest(entry)->outputs, room) +
           (is_in_state(entry, has_state) ? 0 : size_of(entry, &entry->carried, room));
}

static bool lay_out(rota_rows *self, const rota_buffers *buffers, char *memory, columns *all) {
    *all = (columns){rota_arena_alloc(&self->instance->arena, buffers->count, sizeof(column)),
                     buffers->count};
    for (size_t i = 0; all->items && i < all->count; i++) {
        all->items[i] = (column){memory, buffers->items[i].size / self->entry->most_rows};
        memory += column_size(self->entry, &buffers->items[i], self->room);
    }
    return all->items;
}

rota_rows *rota_rows_create(rota_instance *instance, const rota_entry *entry, size_t room,
                            char *memory) {
    rota_rows *self = rota_arena_alloc(&instance->arena, 1, sizeof *self);
    if (!self)
        return NULL;
    size_t state_count = entry->program->has_sessions ? entry->program->state.count : 0;
    *self = (rota_rows){instance,
                        entry,
                        room,
                        .state_count = state_count,
                        .first_kept = entry->reads_state ? 0 : state_count,
                        .epoch = 1};
    /* A batch of one has no padding, and is the only size to keep a branch as a branch. */
    for (size_t i = 0; i < entry->variants.count; i++)
        if (entry->variants.items[i]->rows > 1)
            self->copies_padding |= rota_needs_copied_rows(entry->variants.items[i],
                                                           entry->carried.size / entry->most_rows);
    self->statuses = rota_arena_alloc(&instance->arena, entry->most_rows, sizeof *self->statuses);
    self->splits = rota_arena_alloc(&instance->arena, entry->most_rows + 1, sizeof *self->splits);
    const rota_buffers *outputs = &largest(entry)->outputs;
    char *carried = is_in_state(entry, instance->session.state != NULL)
                        ? instance->session.state
                        : memory + size_of(entry, outputs, room);
    bool has_room = self->statuses && self->splits &&
                    lay_out(self, outputs, memory, &self->outputs) &&
                    lay_out(self, &entry->carried, carried, &self->carried);
    return has_room ? self : NULL;
}

static void replace_status(rota_rows *self, size_t row, row_status status) {
    status.copied_at = 0;
    self->statuses[row] = status;
    self->epoch += row == 0;
}

static void copy_state(const rota_rows *self, size_t row, char *state, bool inwards) {
    const rota_buffer *pieces = self->instance->program->state.items;
    for (size_t i = self->first_kept; i < self->state_count; i++) {
        char *ours = cell(&self->carried, i, row);
        char *theirs = state + pieces[i].offset;
        memcpy(inwards ? ours : theirs, inwards ? theirs : ours, pieces[i].size);
    }
}

static rota_status give_inputs(rota_instance *instance, const rota_variant *begin,
                               const rota_arguments *request, rota_error *error) {
    if (begin->size_count > 0)
        return rota_pad_inputs(instance, begin, 0, request, error);
    for (size_t i = 0; i < begin->inputs.count; i++)
        rota_give(&instance->frames[begin->index], i, request->inputs[i]);
    return ROTA_OK;
}

static rota_status run(const rota_rows *self, const rota_variant *variant, char *state,
                       size_t live_rows, const rota_call_extras *extras, rota_error *error) {
    rota_call_extras own = *extras;
    own.outputs_are_fresh = true;
    return rota_run_variant(self->instance, variant, (rota_state_use){state, false}, live_rows,
                            &own, error);
}

rota_status rota_rows_enter(rota_rows *self, size_t row, const rota_arguments *request,
                            char *shared_state, const rota_call_extras *extras, rota_error *error) {
    rota_instance *instance = self->instance;
    const rota_variant *begin = rota_cheapest_variant(self->entry->begins, &request->sizes);
    replace_status(self, row, (row_status){.sizes = request->sizes});
    ROTA_TRY(give_inputs(instance, begin, request, error));
    for (size_t i = 0; i < begin->outputs.count; i++)
        rota_give(&instance->frames[begin->index], begin->inputs.count + i,
                  cell(&self->carried, self->state_count + i, row));
    char *state = request->state ? request->state : shared_state;
    if (begin->writes_state) /* the session stays as it is until the request is done */
        state = memcpy(instance->saved_state, state, instance->program->state.size);
    ROTA_TRY(run(self, begin, state, 1, extras, error));
    copy_state(self, row, state, true);
    return ROTA_OK;
}

static rota_status step_from(const rota_rows *self, size_t first, size_t count, char *shared_state,
                             const rota_call_extras *extras, rota_error *error) {
    rota_split split = self->splits[first];
    rota_variant_frame *frame = &self->instance->frames[split.variant->index];
    for (size_t i = 0; i < self->outputs.count; i++)
        rota_give(frame, i, cell(&self->outputs, i, first));
    for (size_t i = 0; i < self->carried.count; i++)
        rota_give(frame, self->outputs.count + i, cell(&self->carried, i, first));
    size_t names = split.variant->size_count;
    for (size_t row = 0; names > 0 && row < split.variant->rows; row++)
        memcpy(self->instance->sizes + row * names,
               self->statuses[first + row < count ? first + row : 0].sizes.of,
               names * sizeof(int32_t));
    return run(self, split.variant, shared_state, split.count, extras, error);
}

/* Returns the rows that a step of `count` takes, with its padding. */
static size_t plan_step(rota_rows *self, size_t count) {
    if (self->split_count != count)
        rota_split_requests(self->entry->variants, NULL, count, self->room, self->splits);
    self->split_count = count;
    size_t last = 0;
    while (last + self->splits[last].count < count)
        last += self->splits[last].count;
    return last + self->splits[last].variant->rows;
}

rota_status rota_rows_step(rota_rows *self, size_t count, char *shared_state,
                           const rota_call_extras *extras, rota_error *error) {
    if (count == 0)
        return ROTA_OK;
    size_t end = plan_step(self, count);
    for (size_t row = count; self->copies_padding && row < end; row++)
        if (self->statuses[row].copied_at != self->epoch)
            copy_row(&self->carried, self->first_kept, 0, row);

    /* Copies beyond this step's fall behind. */
    self->epoch++;
    for (size_t first = 0; first < count; first += self->splits[first].count)
        ROTA_TRY(step_from(self, first, count, shared_state, extras, error));
    const char *done = cell(&self->outputs, self->outputs.count - 1, 0);
    for (size_t row = 0; row < count; row++)
        self->statuses[row].is_done = done[row];
    /* Rounding may differ by row, and so finish a copy before its original. */
    for (size_t row = count; row < end; row++)
        self->statuses[row].copied_at = done[row] ? 0 : self->epoch;
    return ROTA_OK;
}

bool rota_rows_is_done(const rota_rows *self, size_t row) {
    return self->statuses[row].is_done;
}

rota_status rota_rows_copy_outputs(const rota_rows *self, size_t row, const rota_arguments *request,
                                   rota_error *error) {
    for (size_t i = 0; i < self->entry->outputs.count; i++)
        ROTA_TRY(rota_unpad_output(largest(self->entry), i, cell(&self->outputs, i, row), request,
                                   error));
    return ROTA_OK;
}

void rota_rows_copy_state(const rota_rows *self, size_t row, const rota_arguments *request,
                          char *shared_state) {
    if (self->entry->writes_state)
        copy_state(self, row, request->state ? request->state : shared_state, false);
}

void rota_rows_move(rota_rows *self, size_t from, size_t to) {
    if (from == to)
        return;
    copy_row(&self->carried, self->first_kept, from, to);
    copy_row(&self->outputs, 0, from, to);
    replace_status(self, to, self->statuses[from]);
}

rota_status rota_rows_run(rota_rows *self, const rota_arguments *request, char *shared_state,
                          const rota_call_extras *extras, rota_error *error) {
    ROTA_TRY(rota_rows_enter(self, 0, request, shared_state, extras, error));
    uint64_t steps = 0;
    for (; steps < self->entry->max_steps && !rota_rows_is_done(self, 0); steps++)
        ROTA_TRY(rota_rows_step(self, 1, shared_state, extras, error));
    if (extras->steps)
        *extras->steps = steps;
    ROTA_TRY(rota_rows_copy_outputs(self, 0, request, error));
    if (!rota_rows_is_done(self, 0))
        return rota_fail(error, ROTA_LIMIT, ROTA_OUT_OF_STEPS);
    rota_rows_copy_state(self, 0, request, shared_state);
    return ROTA_OK;
}
