#include "program/rows.h"

#include "base/checked.h"
#include "program/binding.h"
#include "program/caches.h"
#include "program/cost.h"
#include "program/homes.h"

/* One leaf of every row. That of a cache which stays is empty. */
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
    uint64_t copied_at; /* if it equals `epoch`, the row is padding that matches its original */
    rota_sizes sizes;
} row_status;

/* A "begin" that is done in parts. It works in the home of row `room`. */
typedef struct long_begin {
    const rota_variant *variant; /* null if there is none */
    rota_sizes sizes;
    rota_run_pause pause;
} long_begin;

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
    size_t original; /* the row that padding copies */
    uint64_t epoch;  /* rises when that may no longer match its copies */
    rota_homes homes;
    long_begin beginning;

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
    return has_state && !entry->home.has_caches &&
           entry->carried.items == entry->program->state.items;
}

static size_t cell_size(const rota_entry *entry, const rota_buffer *buffer) {
    return buffer->stays ? 0 : buffer->size / entry->most_rows;
}

static size_t column_size(const rota_entry *entry, const rota_buffer *buffer, size_t room) {
    return rota_round_up(cell_size(entry, buffer) * room, ROTA_ALIGNMENT);
}

static size_t size_of(const rota_entry *entry, const rota_buffers *buffers, size_t room) {
    size_t size = 0;
    for (size_t i = 0; i < buffers->count; i++)
        size += column_size(entry, &buffers->items[i], room);
    return size;
}

static size_t size_of_columns(const rota_entry *entry, size_t room, bool has_state) {
    return size_of(entry, &largest(entry)->outputs, room) +
           (is_in_state(entry, has_state) ? 0 : size_of(entry, &entry->carried, room));
}

size_t rota_rows_size(const rota_entry *entry, size_t room, bool has_state) {
    return rota_add_capped(size_of_columns(entry, room, has_state), rota_homes_size(entry, room));
}

static bool lay_out(rota_rows *self, const rota_buffers *buffers, char *memory, columns *all) {
    *all = (columns){rota_arena_alloc(&self->instance->arena, buffers->count, sizeof(column)),
                     buffers->count};
    for (size_t i = 0; all->items && i < all->count; i++) {
        all->items[i] = (column){memory, cell_size(self->entry, &buffers->items[i])};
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
            self->copies_padding |= rota_needs_copied_rows(
                entry->variants.items[i], rota_moved_size(&entry->carried, entry->most_rows));
    self->statuses = rota_arena_alloc(&instance->arena, entry->most_rows, sizeof *self->statuses);
    self->splits = rota_arena_alloc(&instance->arena, entry->most_rows + 1, sizeof *self->splits);
    const rota_buffers *outputs = &largest(entry)->outputs;
    bool has_state = instance->session.state != NULL;
    char *carried = is_in_state(entry, has_state) ? instance->session.state
                                                  : memory + size_of(entry, outputs, room);
    bool has_room =
        self->statuses && self->splits && lay_out(self, outputs, memory, &self->outputs) &&
        lay_out(self, &entry->carried, carried, &self->carried) &&
        rota_homes_create(&self->homes, entry, room,
                          memory + size_of_columns(entry, room, has_state), &instance->arena);
    return has_room ? self : NULL;
}

static void replace_status(rota_rows *self, size_t row, row_status status) {
    status.copied_at = 0;
    self->statuses[row] = status;
    self->epoch += row == self->original;
}

/* Where the row's part of a carried buffer is. */
static char *place_of(const rota_rows *self, size_t index, size_t row) {
    const rota_buffer *buffer = &self->entry->carried.items[index];
    return buffer->stays ? self->homes.by_row[row] + buffer->home_offset
                         : cell(&self->carried, index, row);
}

/* Fills the row's cells of the first `end` carried buffers from what "begin" left in a home. */
static void move_in(const rota_rows *self, size_t row, const char *home, size_t end) {
    for (size_t i = self->first_kept; i < end; i++)
        memcpy(cell(&self->carried, i, row), home + self->entry->carried.items[i].home_offset,
               self->carried.items[i].row_size);
}

static rota_status run(const rota_rows *self, const rota_variant *variant, rota_state_use use,
                       size_t live_rows, const rota_call_extras *extras, rota_error *error) {
    rota_call_extras own = *extras;
    own.outputs_are_fresh = true;
    return rota_run_variant(self->instance, variant, use, live_rows, &own, error);
}

static rota_status run_begin(rota_rows *self, const rota_variant *begin, size_t row,
                             rota_state_use use, const rota_call_extras *extras,
                             rota_error *error) {
    rota_cache_use caches = {.releasable = rota_homes_use(&self->homes, row)};
    use.caches = &caches;
    return run(self, begin, use, 1, extras, error);
}

static const rota_variant *begin_for(const rota_rows *self, const rota_arguments *request) {
    return rota_cheapest_variant(self->entry->begins, &request->sizes);
}

static rota_status give_inputs(rota_instance *instance, const rota_variant *begin,
                               const rota_arguments *request, rota_error *error) {
    if (begin->size_count > 0)
        return rota_pad_inputs(instance, begin, 0, request, error);
    for (size_t i = 0; i < begin->inputs.count; i++)
        rota_give(&instance->frames[begin->index], i, request->inputs[i]);
    return ROTA_OK;
}

static bool keeps_session(const rota_rows *self) {
    return self->first_kept < self->state_count;
}

static char *copy_state_home(const rota_rows *self, size_t row, const char *state) {
    rota_copy_used(self->homes.by_row[row], state, self->entry->program->state.size);
    return self->homes.by_row[row];
}

rota_status rota_rows_enter(rota_rows *self, size_t row, const rota_arguments *request,
                            char *shared_state, const rota_call_extras *extras, rota_error *error) {
    const rota_variant *begin = begin_for(self, request);
    if (begin->is_long) /* they have the same scratch */
        rota_rows_abandon(self);
    replace_status(self, row, (row_status){.sizes = request->sizes});
    ROTA_TRY(give_inputs(self->instance, begin, request, error));
    for (size_t i = 0; i < begin->outputs.count; i++)
        rota_give(&self->instance->frames[begin->index], begin->inputs.count + i,
                  place_of(self, self->state_count + i, row));
    char *state = request->state ? request->state : shared_state;
    if (keeps_session(self)) /* the session stays as it is until the request is done */
        state = copy_state_home(self, row, state);
    ROTA_TRY(run_begin(self, begin, row, (rota_state_use){state}, extras, error));
    move_in(self, row, state, self->state_count);
    return ROTA_OK;
}

bool rota_rows_begins_long(const rota_rows *self, const rota_arguments *request) {
    return self->entry->has_long_begin && begin_for(self, request)->is_long;
}

rota_status rota_rows_start(rota_rows *self, size_t row, const rota_arguments *request,
                            char *shared_state, rota_error *error) {
    const rota_variant *begin = begin_for(self, request);
    rota_rows_abandon(self);
    ROTA_TRY(rota_pad_inputs(self->instance, begin, 0, request, error));
    rota_homes_swap(&self->homes, row, self->room); /* the row's is likelier to have its pages */
    const rota_buffer *member = self->entry->carried.items + self->state_count;
    for (size_t i = 0; i < begin->outputs.count; i++)
        rota_give(&self->instance->frames[begin->index], begin->inputs.count + i,
                  self->homes.by_row[self->room] + member[i].home_offset);
    if (keeps_session(self) || begin->reads_state)
        copy_state_home(self, self->room, request->state ? request->state : shared_state);
    self->beginning.variant = begin;
    self->beginning.sizes = request->sizes;
    self->beginning.pause.count = 0;
    return ROTA_OK;
}

bool rota_rows_is_beginning(const rota_rows *self) {
    return self->beginning.variant;
}

rota_status rota_rows_resume(rota_rows *self, size_t row, rota_deadline until,
                             const rota_call_extras *extras, rota_error *error) {
    long_begin *begin = &self->beginning;
    char *home = self->homes.by_row[self->room];
    memcpy(self->instance->sizes, &begin->sizes, sizeof begin->sizes);
    rota_pause_at(&begin->pause, until);
    rota_status status = run_begin(self, begin->variant, self->room,
                                   (rota_state_use){home, .pause = &begin->pause}, extras, error);
    if (begin->pause.is_paused)
        return ROTA_OK;
    if (status == ROTA_OK) {
        replace_status(self, row, (row_status){.sizes = begin->sizes});
        move_in(self, row, home, self->carried.count);
        rota_homes_swap(&self->homes, row, self->room);
    }
    rota_rows_abandon(self);
    return status;
}

void rota_rows_abandon(rota_rows *self) {
    self->beginning.variant = NULL;
    rota_homes_release(&self->homes, self->room);
}

static rota_status step_from(const rota_rows *self, size_t first, char *shared_state,
                             const rota_call_extras *extras, rota_error *error) {
    rota_split split = self->splits[first];
    rota_variant_frame *frame = &self->instance->frames[split.variant->index];
    for (size_t i = 0; i < self->outputs.count; i++)
        rota_give(frame, i, cell(&self->outputs, i, first));
    for (size_t i = 0, at = self->outputs.count; i < self->carried.count; i++, at++)
        rota_give(frame, at,
                  self->entry->carried.items[i].stays ? frame->bindings[at].spare
                                                      : cell(&self->carried, i, first));
    size_t names = split.variant->size_count;
    bool has_homes = split.variant->has_homes;
    for (size_t row = 0; (names > 0 || has_homes) && row < split.variant->rows; row++) {
        size_t source = first + (row < split.count ? row : 0);
        memcpy(self->instance->sizes + row * names, self->statuses[source].sizes.of,
               names * sizeof(int32_t));
        self->instance->homes[row] = self->homes.by_row[source];
        if (has_homes && keeps_session(self) && split.variant->writes_state)
            rota_mark_overwritten(split.variant, self->homes.by_row[source]);
    }
    rota_cache_use caches = {self->instance->homes};
    return run(self, split.variant,
               (rota_state_use){shared_state, false, has_homes ? &caches : NULL}, split.count,
               extras, error);
}

/* Returns the rows that a step of `count` takes, with its padding. That reads the caches of the row
 * which it copies, so the two must step at once. */
static size_t plan_step(rota_rows *self, size_t count) {
    if (self->split_count != count)
        rota_split_requests(self->entry->variants, NULL, count, self->room, self->splits);
    self->split_count = count;
    size_t last = 0;
    while (last + self->splits[last].count < count)
        last += self->splits[last].count;
    self->epoch += last != self->original;
    self->original = last;
    return last + self->splits[last].variant->rows;
}

rota_status rota_rows_step(rota_rows *self, size_t count, char *shared_state,
                           const rota_call_extras *extras, rota_error *error) {
    if (count == 0)
        return ROTA_OK;
    size_t end = plan_step(self, count);
    for (size_t row = count; self->copies_padding && row < end; row++)
        if (self->statuses[row].copied_at != self->epoch)
            copy_row(&self->carried, self->first_kept, self->original, row);

    /* Copies beyond this step's fall behind. */
    self->epoch++;
    for (size_t first = 0; first < count; first += self->splits[first].count)
        ROTA_TRY(step_from(self, first, shared_state, extras, error));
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
    char *state = request->state ? request->state : shared_state;
    const rota_buffers *pieces = &self->entry->program->state;
    if (!self->entry->writes_state || self->state_count == 0)
        return;
    /* Cells come last: in the home, a piece that does not stay is as "begin" left it. */
    if (self->entry->home.has_caches)
        rota_take_written(state, self->homes.by_row[row], pieces->size);
    for (size_t i = 0; i < self->state_count; i++)
        if (!self->entry->carried.items[i].stays)
            rota_copy_piece(pieces, i, state, cell(&self->carried, i, row), true);
}

void rota_rows_move(rota_rows *self, size_t from, size_t to) {
    if (from == to)
        return;
    copy_row(&self->carried, self->first_kept, from, to);
    copy_row(&self->outputs, 0, from, to);
    rota_homes_swap(&self->homes, from, to);
    replace_status(self, to, self->statuses[from]);
}

void rota_rows_leave(rota_rows *self, size_t row) {
    rota_homes_release(&self->homes, row);
}

static rota_status run_to_end(rota_rows *self, const rota_arguments *request, char *shared_state,
                              const rota_call_extras *extras, rota_error *error) {
    ROTA_TRY(rota_rows_enter(self, 0, request, shared_state, extras, error));
    uint64_t steps = 0;
    uint64_t most = self->entry->max_steps;
    most = extras->max_steps && extras->max_steps < most ? extras->max_steps : most;
    for (; steps < most && !rota_rows_is_done(self, 0); steps++)
        ROTA_TRY(rota_rows_step(self, 1, shared_state, extras, error));
    if (extras->steps)
        *extras->steps = steps;
    ROTA_TRY(rota_rows_copy_outputs(self, 0, request, error));
    if (!rota_rows_is_done(self, 0))
        return rota_fail(error, ROTA_LIMIT, ROTA_OUT_OF_STEPS);
    rota_rows_copy_state(self, 0, request, shared_state);
    return ROTA_OK;
}

rota_status rota_rows_run(rota_rows *self, const rota_arguments *request, char *shared_state,
                          const rota_call_extras *extras, rota_error *error) {
    rota_status status = run_to_end(self, request, shared_state, extras, error);
    rota_rows_leave(self, 0);
    return status;
}
