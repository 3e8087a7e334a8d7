#include "device/translate.h"

#include "base/error.h"
#include "base/stream.h"
#include "base/tensor.h"
#include "program/step.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(ROTA_DEVICE_NESTING >= ROTA_MAX_NESTING, "each depth has a count of turns");

enum {
    TEAM_ALIGNMENT = 256
};

typedef struct translator {
    const rota_program *program;
    translation *result;
    rota_error *error;
    uint64_t *words;
    size_t length;
    FILE *tables; /* texts, and later the rest */

    const rota_variant *variant;
    const rota_step *parts; /* while inside that step */
    size_t part, depth;
} translator;

static uint64_t address(uint64_t space, uint64_t offset) {
    return space << ROTA_SPACE_SHIFT | offset;
}

/* Past the limit it only counts. */
static void emit_words(translator *self, const uint64_t *words, size_t count) {
    if (self->length + count <= ROTA_MAX_SCRIPT_WORDS)
        memcpy(self->words + self->length, words, count * sizeof *words);
    self->length += count;
}

#define emit(self, ...)                                                                            \
    emit_words(self, (uint64_t[]){__VA_ARGS__},                                                    \
               sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

/* Makes the op that ends at `end` jump to here. */
static void land(translator *self, size_t end) {
    if (end <= ROTA_MAX_SCRIPT_WORDS)
        self->words[end - 1] = self->length;
}

static uint64_t here_in_tables(const translator *self) {
    return self->result->tables + (uint64_t)ftell(self->tables);
}

static uint64_t add_text(translator *self, const char *before, const char *text,
                         const char *after) {
    uint64_t offset = here_in_tables(self);
    if (self->parts)
        fprintf(self->tables, "part %zu: ", self->part);
    fprintf(self->tables, "%s%.400s%s%c", before, text, after, 0);
    return offset;
}

static const rota_operand *operand_of(const translator *self, const rota_step *step, size_t index) {
    return &self->variant->operands[step->first_operand + index];
}

/* A part's outputs go straight to their places in the frame. */
static uint64_t address_of_buffer(const translator *self, const rota_buffer *buffer) {
    for (size_t i = 1; self->parts && i < self->parts->operand_count; i += 2)
        if (operand_of(self, self->parts, i)->buffer == buffer)
            return address(ROTA_IN_OUTPUTS, operand_of(self, self->parts, i + 1)->buffer->offset +
                                                self->part * buffer->size);
    switch (buffer->kind) {
    case ROTA_INPUT:
        return address(ROTA_IN_INPUTS, buffer->offset);
    case ROTA_OUTPUT:
        return address(ROTA_IN_OUTPUTS, buffer->offset);
    case ROTA_SCRATCH:
        return address(ROTA_IN_SCRATCH, buffer->offset);
    case ROTA_STATE:
    case ROTA_CARRIED:
        return address(ROTA_IN_STATE, buffer->offset);
    case ROTA_MAILBOX:
        return address(ROTA_IN_BLOCK, offsetof(rota_shared_block, worker.mailbox));
    default:
        return self->result->constants + buffer->offset;
    }
}

static uint64_t address_of(const translator *self, const rota_step *step, size_t index) {
    const rota_operand *operand = operand_of(self, step, index);
    return address_of_buffer(self, operand->buffer) + operand->offset;
}

static void emit_copy(translator *self, uint64_t list, size_t size, uint64_t to, size_t to_stride,
                      uint64_t from, size_t from_stride) {
    if (size > 0)
        emit(self, ROTA_OP_COPY, list, size, to, to_stride, from, from_stride);
}

static rota_status translate_plan(translator *self, const rota_plan *plan);

static rota_status translate_kernel(translator *self, const rota_step *step) {
    const rota_kernel_detail *detail = step->detail;
    translation *result = self->result;
    size_t number = 0;
    while (number < result->kernel_count && strcmp(result->kernels[number], detail->symbol) != 0)
        number++;
    if (number == ROTA_MAX_DEVICE_KERNELS)
        return rota_fail(self->error, ROTA_LIMIT, "past a device's limit of %d kernels",
                         ROTA_MAX_DEVICE_KERNELS);
    result->kernels[number] = detail->symbol;
    result->kernel_count = rota_max(result->kernel_count, number + 1);
    result->most_workgroups = rota_max(result->most_workgroups, step->workgroups);
    rota_dim3 grid = detail->job.grid;
    emit(self, ROTA_OP_KERNEL, number, add_text(self, "kernel \"", step->name, "\": "), grid.x,
         grid.y, grid.z, step->operand_count);
    for (size_t i = 0; i < step->operand_count; i++)
        emit(self, address_of(self, step, i), operand_of(self, step, i)->size);
    return ROTA_OK;
}

static bool is_dense(const rota_operand *operand) {
    rota_view view = operand->view;
    int64_t dense[ROTA_MAX_RANK];
    rota_dense_strides(view.type, dense);
    for (uint32_t axis = 0; axis < view.type.rank; axis++)
        if (view.type.dims[axis] > 1 && view.strides[axis] != dense[axis])
            return false;
    return true;
}

static rota_status translate_copy(translator *self, const rota_step *step) {
    const rota_operand *from = operand_of(self, step, 0);
    const rota_operand *to = operand_of(self, step, 1);
    if (!is_dense(from) || !is_dense(to) || rota_operands_overlap(from, to))
        return rota_fail(self->error, ROTA_UNSUPPORTED,
                         "only the CPU has a \"copy\" with strides, or one that overlaps itself");
    emit_copy(self, ROTA_LIST_NONE, to->size, address_of(self, step, 1), 0,
              address_of(self, step, 0), 0);
    return ROTA_OK;
}

static rota_status translate_while(translator *self, const rota_step *step) {
    bool is_counted = step->plan_count == 1;
    if (is_counted)
        emit(self, ROTA_OP_SET_TURNS, self->depth - 1, *(const size_t *)step->detail);
    size_t top = self->length;
    if (is_counted) {
        emit(self, ROTA_OP_UNLESS_TURN, self->depth - 1, 0);
    } else {
        ROTA_TRY(translate_plan(self, &step->plans[0]));
        emit(self, ROTA_OP_UNLESS_TRUE, address_of(self, step, 0), 0);
    }
    size_t test = self->length;
    ROTA_TRY(translate_plan(self, &step->plans[step->plan_count - 1]));
    emit(self, ROTA_OP_JUMP, top);
    land(self, test);
    return ROTA_OK;
}

/* Each branch ends in a jump to the next one's, which saves keeping a list of them. */
static rota_status translate_conditional(translator *self, const rota_step *step) {
    uint64_t condition = address_of(self, step, 0);
    size_t way_out = 0;
    for (uint32_t branch = 0; branch < step->plan_count; branch++) {
        bool is_last = branch + 1 == step->plan_count;
        if (!is_last && operand_of(self, step, 0)->view.type.dtype == ROTA_BOOL)
            emit(self, ROTA_OP_UNLESS_TRUE, condition, 0);
        else if (!is_last)
            emit(self, ROTA_OP_UNLESS_EQUAL, condition, branch, 0);
        size_t test = self->length;
        ROTA_TRY(translate_plan(self, &step->plans[branch]));
        if (way_out)
            land(self, way_out);
        if (!is_last) {
            emit(self, ROTA_OP_JUMP, 0);
            way_out = self->length;
            land(self, test);
        }
    }
    return ROTA_OK;
}

static rota_status translate_call(translator *self, const rota_step *step) {
    return translate_plan(self, step->plans);
}

static rota_status translate_fail(translator *self, const rota_step *step) {
    emit(self, ROTA_OP_FAIL, ROTA_FAILED, add_text(self, "", step->detail, ""));
    return ROTA_OK;
}

static rota_status translate_next_frame(translator *self, const rota_step *step) {
    emit(self, ROTA_OP_RAISE, address_of(self, step, 0));
    return ROTA_OK;
}

static rota_status translate_check_index(translator *self, const rota_step *step) {
    size_t count = self->program->frames.part_count;
    char after[64];
    snprintf(after, sizeof after, "\": expected a part from 0 to %zu", count - 1);
    emit(self, ROTA_OP_IF_BELOW, address_of(self, step, 0), count, 0);
    size_t test = self->length;
    emit(self, ROTA_OP_FAIL, ROTA_INVALID,
         add_text(self, "input \"", self->variant->inputs.items->port.name, after));
    land(self, test);
    return ROTA_OK;
}

static rota_status translate_parts(translator *self, const rota_step *step) {
    self->parts = step;
    for (self->part = 0; self->part < self->program->frames.part_count; self->part++) {
        emit(self, ROTA_OP_SET, address_of(self, step, 0), self->part);
        ROTA_TRY(translate_plan(self, step->plans));
    }
    self->parts = NULL;
    return ROTA_OK;
}

static rota_status translate_step(translator *self, const rota_step *step) {
    static const struct {
        const char *op;
        rota_status (*translate)(translator *, const rota_step *);
    } ops[] = {{"kernel", translate_kernel},
               {"copy", translate_copy},
               {"while", translate_while},
               {"conditional", translate_conditional},
               {"call", translate_call},
               {"fail", translate_fail},
               {"next_frame", translate_next_frame},
               {"check_index", translate_check_index},
               {"parts", translate_parts}};
    for (size_t i = 0; i < ROTA_COUNT(ops); i++)
        if (strcmp(ops[i].op, step->op) == 0)
            return ops[i].translate(self, step);
    return rota_fail(self->error, ROTA_UNSUPPORTED, "only the CPU has the step \"%s\"", step->op);
}

/* A plan is written out wherever it is called, so even what does nothing must count to the limit.
 */
static void pad_if_empty(translator *self, size_t start) {
    if (self->length == start)
        emit(self, ROTA_OP_JUMP, self->length + 2);
}

static rota_status translate_plan(translator *self, const rota_plan *plan) {
    if (plan->count == 0)
        pad_if_empty(self, self->length);
    self->depth++;
    for (size_t i = 0; i < plan->count && self->length <= ROTA_MAX_SCRIPT_WORDS; i++) {
        size_t start = self->length;
        ROTA_TRY(translate_step(self, &plan->steps[i]));
        pad_if_empty(self, start);
    }
    self->depth--;
    return ROTA_OK;
}

static rota_status translate_body(translator *self, const rota_variant *variant) {
    self->variant = variant;
    ROTA_TRY_IN(translate_plan(self, &variant->plan), self->error, "entry \"%s\"",
                variant->entry->name);
    return ROTA_OK;
}

static rota_status translate_entry(translator *self, const rota_entry *entry,
                                   rota_device_entry *result) {
    const rota_device_setup *setup = &self->result->setup;
    bool can_undo = rota_lay_out_annex(self->program).can_undo;
    size_t saved = entry->writes_state && can_undo ? self->program->state.size : 0;
    *result = (rota_device_entry){self->length,
                                  0,
                                  rota_length_word(entry->inputs.size),
                                  rota_length_word(entry->outputs.size),
                                  rota_outputs_offset(entry),
                                  rota_window_size(entry)};
    emit_copy(self, ROTA_LIST_NONE, saved, setup->spare_state, 0, setup->state, 0);
    ROTA_TRY(translate_body(self, entry->plain));
    emit(self, ROTA_OP_END);
    if (saved > 0) {
        result->undo = self->length;
        emit_copy(self, ROTA_LIST_NONE, saved, setup->state, 0, setup->spare_state, 0);
        emit(self, ROTA_OP_END);
    }
    return ROTA_OK;
}

/* Copies the listed rows of each of the members' leaves. `from` has one member's if it is given. */
static void emit_member_copies(translator *self, uint64_t to, const rota_buffers *from) {
    const rota_buffers *state = &self->program->state;
    for (size_t i = 0; i < state->count; i++) {
        size_t offset = state->items[i].offset;
        size_t size = state->items[i].size / self->result->setup.most_rows;
        emit_copy(self, ROTA_LIST_IN, size, to + offset, size,
                  from ? address(ROTA_IN_OUTPUTS, from->items[i].offset)
                       : address(ROTA_IN_STATE, offset),
                  size);
    }
}

static rota_status translate_size(translator *self, const rota_variant *entry,
                                  rota_device_size *result) {
    const rota_entry *batching = self->program->main;
    bool is_iterative = batching->kind == ROTA_KIND_ITERATIVE;
    size_t stride = self->result->setup.row_size;
    *result =
        (rota_device_size){entry->rows, self->length,
                           is_iterative ? entry->outputs.items[batching->outputs.count].offset : 0};
    emit_member_copies(self, address(ROTA_IN_STATE, 0), NULL);
    uint64_t in_row = address(ROTA_IN_ANNEX, sizeof(rota_step_row));
    for (size_t i = 0; i < batching->inputs.count;
         in_row += rota_row_room(&batching->inputs.items[i++])) {
        size_t size = batching->inputs.items[i].size;
        if (!is_iterative)
            emit_copy(self, ROTA_LIST_IN, size,
                      address(ROTA_IN_INPUTS, entry->inputs.items[i].offset), size, in_row, stride);
    }
    ROTA_TRY(translate_body(self, entry));
    for (size_t i = 0; i < batching->outputs.count;
         in_row += rota_row_room(&batching->outputs.items[i++])) {
        size_t size = batching->outputs.items[i].size;
        emit_copy(self, ROTA_LIST_OUT, size, in_row, stride,
                  address(ROTA_IN_OUTPUTS, entry->outputs.items[i].offset), size);
    }
    emit(self, ROTA_OP_END);
    return ROTA_OK;
}

static rota_status translate_iteration(translator *self) {
    rota_device_setup *setup = &self->result->setup;
    const rota_variant *begin = self->program->main->begins.items[0];
    setup->begin = self->length;
    ROTA_TRY(translate_body(self, begin));
    emit_member_copies(self, address(ROTA_IN_STATE, 0), &begin->outputs);
    emit(self, ROTA_OP_END);
    setup->keep = self->length;
    emit_member_copies(self, setup->state, NULL);
    emit(self, ROTA_OP_END);
    return ROTA_OK;
}

static uint64_t add_table(translator *self, const void *items, size_t size) {
    while (here_in_tables(self) % ROTA_ALIGNMENT != 0 && fputc(0, self->tables) != EOF) {
    }
    uint64_t offset = here_in_tables(self);
    fwrite(items, 1, size, self->tables);
    return offset;
}

static rota_status translate_program(translator *self) {
    const rota_program *program = self->program;
    const rota_entry *batching = program->main;
    rota_device_setup *setup = &self->result->setup;
    rota_device_entry entries[ROTA_MAX_ENTRIES + ROTA_MAX_BATCH_SIZES];
    rota_device_size sizes[ROTA_MAX_BATCH_SIZES];
    emit(self, ROTA_OP_END); /* no script begins at 0 */
    if (program->kind == ROTA_KIND_ITERATIVE)
        ROTA_TRY(translate_iteration(self));
    else
        setup->entry_count = program->entry_count;
    setup->size_count = batching && batching->is_batched ? batching->batch_count : 0;
    for (size_t i = 0; i < setup->entry_count; i++)
        ROTA_TRY(translate_entry(self, &program->entries[i], &entries[i]));
    for (size_t i = 0; i < setup->size_count; i++)
        ROTA_TRY(translate_size(
            self, batching->variants.items[batching->variants.count - batching->batch_count + i],
            &sizes[i]));
    if (self->length > ROTA_MAX_SCRIPT_WORDS)
        return rota_fail(self->error, ROTA_LIMIT,
                         "written out, the steps are past a device's limit of %d words",
                         ROTA_MAX_SCRIPT_WORDS);
    setup->entries = add_table(self, entries, setup->entry_count * sizeof *entries);
    setup->sizes = add_table(self, sizes, setup->size_count * sizeof *sizes);
    setup->script = add_table(self, self->words, self->length * sizeof *self->words);
    setup->teams = rota_round_up(here_in_tables(self), TEAM_ALIGNMENT);
    return ROTA_OK;
}

static void lay_out(const rota_program *program, translation *result) {
    rota_device_setup *setup = &result->setup;
    rota_annex_layout annex = rota_lay_out_annex(program);
    setup->most_rows = annex.row_count;
    setup->row_size = annex.row_size;
    setup->messages = annex.messages;
    setup->state = rota_round_up(sizeof *setup, TEAM_ALIGNMENT);
    setup->spare_state = setup->state + program->state.size;
    bool has_spare = annex.can_undo || annex.row_count > 0;
    result->constants = setup->spare_state + (has_spare ? program->state.size : 0);
    result->tables = result->constants + program->constants.size;

    size_t scratch = 0;
    size_t inputs = 0;
    size_t outputs = 0;
    for (size_t i = 0; i < program->variants.count; i++) {
        const rota_variant *entry = program->variants.items[i];
        scratch = rota_max(scratch, entry->scratch.size);
        inputs = rota_max(inputs, annex.row_count ? entry->inputs.size : 0);
        outputs = rota_max(outputs, annex.row_count ? entry->outputs.size : 0);
    }
    setup->rows = rota_round_up(sizeof(rota_team), ROTA_ALIGNMENT);
    setup->scratch =
        rota_round_up(setup->rows + annex.row_count * sizeof(rota_device_row), ROTA_ALIGNMENT);
    setup->inputs = setup->scratch + scratch;
    setup->outputs = setup->inputs + inputs;
    setup->team_bytes = rota_round_up(setup->outputs + outputs, TEAM_ALIGNMENT);
}

rota_status translate(const rota_program *program, translation *result, rota_error *error) {
    memset(result, 0, sizeof *result);
    lay_out(program, result);
    uint64_t *words = malloc(ROTA_MAX_SCRIPT_WORDS * sizeof *words);
    translator self = {program, result, error, words,
                       .tables = rota_open_memory_stream(&result->bytes, &result->size)};
    rota_status status = words && self.tables ? translate_program(&self) : rota_fail_memory(error);
    if (self.tables && (ferror(self.tables) | fclose(self.tables)) && status == ROTA_OK)
        status = rota_fail_memory(error);
    free(words);
    return status;
}
