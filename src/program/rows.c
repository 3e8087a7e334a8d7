#include "program/rows.h"

#include "program/instance.h"

#include <stdlib.h>
#include <string.h>

/* Up to this size a copy costs less than the slow paths that stale numbers may take in libm. */
enum {
    SMALL_MEMBER_BYTES = 64 * 1024
};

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
} row_status;

struct rota_rows {
    rota_instance *instance;
    const rota_batching *batching;
    size_t capacity;

    /* Every size works on the first rows of the largest one's memory. */
    const rota_tensor *step_inputs, *step_outputs;
    columns member; /* what a request keeps: its state if it is iterative, or else its inputs */
    columns outputs;
    const char *done; /* null unless it is iterative */

    row_status *statuses;
    bool copies_padding;
    uint64_t epoch;       /* rises when row 0 may no longer match its copies */
    rota_tensor *tensors; /* room for the ports of a call on one row */
    rota_arena arena;
};

static char *cell(const columns *all, size_t index, size_t row) {
    return all->items[index].data + row * all->items[index].row_size;
}

static void copy_row(const columns *all, size_t from, size_t to) {
    for (size_t i = 0; i < all->count; i++)
        memcpy(cell(all, i, to), cell(all, i, from), all->items[i].row_size);
}

static bool needs_copied_padding(const rota_rows *self) {
    size_t size = 0;
    for (size_t i = 0; i < self->member.count; i++)
        size += self->member.items[i].row_size;
    bool needs = size <= SMALL_MEMBER_BYTES;
    for (size_t i = 0; i < self->batching->size_count; i++) {
        const rota_entry *entry = self->batching->by_size[i];
        /* A batch of one has no padding, and is the only size to keep a branch as a branch. */
        if (entry->rows > 1)
            needs |= entry->may_fail || entry->work_varies || entry->calls_outside;
    }
    return needs;
}

static rota_status prepare(rota_rows *self, rota_error *error) {
    const rota_batching *batching = self->batching;
    const rota_entry *largest = batching->by_size[batching->size_count - 1];
    const rota_entry *alone = batching->alone;
    bool is_iterative = batching->kind == ROTA_KIND_ITERATIVE;
    const rota_buffers *member = is_iterative ? &alone->program->state : &largest->inputs;
    self->capacity = batching->sizes[batching->size_count - 1];
    self->step_inputs = rota_instance_inputs(self->instance, largest);
    self->step_outputs = rota_instance_outputs(self->instance, largest);
    self->epoch = 1;

    rota_arena *arena = &self->arena;
    self->member.count = member->count;
    self->member.items = rota_arena_alloc(arena, member->count, sizeof(column));
    self->outputs.count = batching->outputs.count;
    self->outputs.items = rota_arena_alloc(arena, self->outputs.count, sizeof(column));
    self->statuses = rota_arena_alloc(arena, self->capacity, sizeof *self->statuses);
    self->tensors =
        rota_arena_alloc(arena, alone->inputs.count + alone->outputs.count, sizeof *self->tensors);
    if (!self->member.items || !self->outputs.items || !self->statuses || !self->tensors)
        return rota_fail_memory(error);

    for (size_t i = 0; i < member->count; i++) {
        const rota_buffer *buffer = &member->items[i];
        char *data =
            is_iterative ? self->instance->state + buffer->offset : self->step_inputs[i].data;
        self->member.items[i] = (column){data, buffer->size / self->capacity};
    }
    for (size_t i = 0; i < self->outputs.count; i++)
        self->outputs.items[i] =
            (column){self->step_outputs[i].data, batching->outputs.items[i].size};
    if (is_iterative)
        self->done = self->step_outputs[self->outputs.count].data;
    self->copies_padding = needs_copied_padding(self);
    return ROTA_OK;
}

rota_status rota_rows_create(rota_program *program, rota_pool *pool, rota_rows **rows,
                             rota_error *error) {
    *rows = NULL;
    if (!program)
        return rota_fail(error, ROTA_INVALID, "the program is null");
    if (!program->batching.alone)
        return rota_fail(error, ROTA_INVALID,
                         "the program has several entries, and none is named \"main\"");
    rota_rows *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->batching = &program->batching;
    rota_status status = rota_instance_create(program, pool, &self->instance, error);
    if (status == ROTA_OK)
        status = prepare(self, error);
    if (status == ROTA_OK)
        *rows = self;
    else
        rota_rows_destroy(self);
    return status;
}

void rota_rows_destroy(rota_rows *self) {
    if (!self)
        return;
    rota_instance_destroy(self->instance);
    rota_arena_free(&self->arena);
    free(self);
}

size_t rota_rows_capacity(const rota_rows *self) {
    return self->capacity;
}

rota_instance *rota_rows_instance(rota_rows *self) {
    return self->instance;
}

static rota_status call(rota_rows *self, const rota_entry *entry, const rota_tensor *inputs,
                        const rota_tensor *outputs, const rota_call_options *options,
                        rota_error *error) {
    rota_call_extras extras = {.deadline = options ? options->deadline : ROTA_NO_DEADLINE,
                               .cancel = options ? options->cancel : NULL,
                               .outputs_are_fresh = true};
    return rota_call_unchecked(self->instance, entry, inputs, outputs, &extras, error);
}

/* Calls the one-request entry on the inputs in `tensors`, and has it write that row of `results`.
 */
static rota_status call_alone(rota_rows *self, const columns *results, size_t row,
                              const rota_call_options *options, rota_error *error) {
    rota_tensor *outputs = self->tensors + self->batching->inputs.count;
    for (size_t i = 0; i < results->count; i++)
        outputs[i].data = cell(results, i, row);
    return call(self, self->batching->alone, self->tensors, outputs, options, error);
}

static void replace_status(rota_rows *self, size_t row, bool is_done) {
    self->statuses[row] = (row_status){is_done, 0};
    self->epoch += row == 0;
}

rota_status rota_rows_enter(rota_rows *self, size_t row, const void *const *inputs,
                            const rota_call_options *options, rota_error *error) {
    const rota_buffers *ports = &self->batching->inputs;
    replace_status(self, row, false);
    for (size_t i = 0; i < ports->count; i++) {
        size_t size = ports->items[i].size;
        const void *data = inputs ? inputs[i] : NULL;
        if (!data && size > 0)
            return rota_fail(error, ROTA_INVALID, "input \"%s\": the data is null",
                             ports->items[i].port.name);
        if (self->done)
            self->tensors[i].data = (void *)data;
        else if (size > 0)
            memcpy(cell(&self->member, i, row), data, size);
    }
    return self->done ? call_alone(self, &self->member, row, options, error) : ROTA_OK;
}

rota_status rota_rows_step(rota_rows *self, size_t count, const rota_call_options *options,
                           rota_error *error) {
    if (count > self->capacity)
        return rota_fail(error, ROTA_INVALID, "%zu rows is past the capacity of %zu", count,
                         self->capacity);
    if (count == 0)
        return ROTA_OK;
    size_t choice = 0;
    while (self->batching->sizes[choice] < count)
        choice++;
    size_t size = self->batching->sizes[choice];
    for (size_t row = count; self->copies_padding && row < size; row++)
        if (self->statuses[row].copied_at != self->epoch)
            copy_row(&self->member, 0, row);

    /* Copies beyond this size fall a step behind. */
    self->epoch++;
    ROTA_TRY(call(self, self->batching->by_size[choice], self->step_inputs, self->step_outputs,
                  options, error));
    for (size_t row = 0; row < count; row++)
        self->statuses[row].is_done = !self->done || self->done[row];
    /* Rounding may differ by row, and so finish a copy before its original. */
    for (size_t row = count; row < size; row++)
        self->statuses[row].copied_at = self->done && self->done[row] ? 0 : self->epoch;
    return ROTA_OK;
}

rota_status rota_rows_step_alone(rota_rows *self, size_t row, const rota_call_options *options,
                                 rota_error *error) {
    if (self->done)
        return rota_fail(error, ROTA_INVALID, "an iterative program's rows step together");
    for (size_t i = 0; i < self->member.count; i++)
        self->tensors[i].data = cell(&self->member, i, row);
    ROTA_TRY(call_alone(self, &self->outputs, row, options, error));
    self->statuses[row].is_done = true;
    return ROTA_OK;
}

const void *rota_rows_output(const rota_rows *self, size_t row, size_t index) {
    return cell(&self->outputs, index, row);
}

bool rota_rows_is_done(const rota_rows *self, size_t row) {
    return self->statuses[row].is_done;
}

void rota_rows_move(rota_rows *self, size_t from, size_t to) {
    if (from == to)
        return;
    copy_row(&self->member, from, to);
    copy_row(&self->outputs, from, to);
    replace_status(self, to, self->statuses[from].is_done);
}
