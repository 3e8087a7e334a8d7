/* A program's entries as scripts, and the layout of device memory. */
#include "base/error.h"
#include "base/stream.h"
#include "device/translator.h"
#include "program/rows.h"

#include <stdlib.h>
#include <string.h>

enum {
    TEAM_ALIGNMENT = 256
};

static bool is_iterative(const rota_entry *entry) {
    return entry->kind == ROTA_KIND_ITERATIVE;
}

/* Where a team keeps a batch's outputs, even while the space of outputs is a window's. */
static uint64_t team_outputs(const translator *self) {
    const rota_device_setup *setup = &self->result->setup;
    return address(ROTA_IN_SCRATCH, setup->outputs - setup->scratch);
}

static void emit_one_copy(translator *self, size_t size, uint64_t to, uint64_t from) {
    emit_copy(self, ROTA_LIST_NONE, size, to, 0, from, 0);
}

static void emit_last_outputs(translator *self, const rota_entry *entry, const rota_variant *step) {
    for (size_t i = 0; i < entry->outputs.count; i++)
        emit_one_copy(self, entry->outputs.items[i].size,
                      address(ROTA_IN_OUTPUTS, entry->outputs.items[i].offset),
                      team_outputs(self) + step->outputs.items[i].offset);
}

/* An iterative request as one call. It takes every row of the smallest batch. */
static rota_status translate_whole_request(translator *self, const rota_entry *entry) {
    const rota_variant *begin = entry->begins.items[0];
    const rota_variant *step = entry->variants.items[0];
    ROTA_TRY(translate_body(self, begin, team_outputs(self)));
    for (size_t i = 0; i < begin->outputs.count; i++) {
        const rota_buffer *leaf = &begin->outputs.items[i];
        for (size_t row = 0; row < step->rows; row++)
            emit_one_copy(
                self, leaf->size,
                address(ROTA_IN_MEMBERS, entry->carried.items[i].offset + row * leaf->size),
                team_outputs(self) + leaf->offset);
    }
    emit(self, ROTA_OP_SET_TURNS, ROTA_MAX_NESTING, entry->max_steps);
    size_t top = self->length;
    emit(self, ROTA_OP_UNLESS_TURN, ROTA_MAX_NESTING, 0);
    size_t test = self->length;
    ROTA_TRY(translate_body(self, step, team_outputs(self)));
    emit(self, ROTA_OP_UNLESS_TRUE,
         team_outputs(self) + step->outputs.items[entry->outputs.count].offset, top);
    emit_last_outputs(self, entry, step);
    emit(self, ROTA_OP_END);
    land(self, test);
    emit_last_outputs(self, entry, step);
    emit_failure(self, ROTA_LIMIT, ROTA_OUT_OF_STEPS);
    return ROTA_OK;
}

static rota_status translate_call(translator *self, const rota_entry *entry,
                                  rota_device_entry *result) {
    const rota_device_setup *setup = &self->result->setup;
    size_t saved = entry->writes_state && setup->spare_state ? setup->state_size : 0;
    result->input_length = rota_length_word(entry->inputs.size);
    result->output_length = rota_length_word(entry->outputs.size);
    result->outputs_offset = rota_outputs_offset(entry);
    result->window_size = rota_window_size(entry);
    result->script = self->length;
    emit_one_copy(self, saved, setup->spare_state, setup->state);
    result->body = self->length;
    if (is_iterative(entry))
        return translate_whole_request(self, entry);
    ROTA_TRY(translate_body(self, entry->plain, address(ROTA_IN_OUTPUTS, 0)));
    emit(self, ROTA_OP_END);
    if (saved > 0) {
        result->undo = self->length;
        emit_one_copy(self, saved, setup->state, setup->spare_state);
        emit(self, ROTA_OP_END);
    }
    return ROTA_OK;
}

/* Copies the listed rows of each of the members' leaves. `from` has one member's if it is given. */
static void emit_member_copies(translator *self, const rota_entry *entry, uint64_t to,
                               const rota_buffers *from) {
    for (size_t i = 0; i < entry->carried.count; i++) {
        size_t offset = entry->carried.items[i].offset;
        size_t size = entry->carried.items[i].size / entry->most_rows;
        emit_copy(self, ROTA_LIST_IN, size, to + offset, size,
                  from ? address(ROTA_IN_OUTPUTS, from->items[i].offset)
                       : address(ROTA_IN_MEMBERS, offset),
                  size);
    }
}

static rota_status translate_size(translator *self, const rota_entry *entry,
                                  const rota_rows_layout *rows, const rota_variant *variant,
                                  rota_device_size *result) {
    *result = (rota_device_size){
        variant->rows, self->length,
        is_iterative(entry) ? variant->outputs.items[entry->outputs.count].offset : 0};
    emit_member_copies(self, entry, address(ROTA_IN_MEMBERS, 0), NULL);
    for (size_t i = 0; !is_iterative(entry) && i < entry->inputs.count; i++) {
        const rota_buffer *port = &entry->inputs.items[i];
        emit_copy(self, ROTA_LIST_IN, port->size,
                  address(ROTA_IN_INPUTS, variant->inputs.items[i].offset), port->size,
                  address(ROTA_IN_ANNEX, rows->offset + sizeof(rota_step_row) + port->offset),
                  rows->stride);
    }
    ROTA_TRY(translate_body(self, variant, address(ROTA_IN_OUTPUTS, 0)));
    for (size_t i = 0; i < entry->outputs.count; i++) {
        const rota_buffer *port = &entry->outputs.items[i];
        emit_copy(self, ROTA_LIST_OUT, port->size,
                  address(ROTA_IN_ANNEX, rows->offset + rows->outputs + port->offset), rows->stride,
                  address(ROTA_IN_OUTPUTS, variant->outputs.items[i].offset), port->size);
    }
    emit(self, ROTA_OP_END);
    return ROTA_OK;
}

static rota_status translate_iteration(translator *self, const rota_entry *entry,
                                       rota_device_entry *result) {
    const rota_variant *begin = entry->begins.items[0];
    result->begin = self->length;
    ROTA_TRY(translate_body(self, begin, address(ROTA_IN_OUTPUTS, 0)));
    emit_member_copies(self, entry, address(ROTA_IN_MEMBERS, 0), &begin->outputs);
    emit(self, ROTA_OP_END);
    result->keep = self->length;
    emit_member_copies(self, entry, result->members, NULL);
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

static rota_status translate_batches(translator *self, const rota_entry *entry,
                                     rota_device_entry *result) {
    rota_annex_layout annex = rota_lay_out_annex(self->program);
    rota_rows_layout rows = rota_lay_out_rows(&annex, entry);
    result->most_rows = rows.count;
    result->rows = rows.offset;
    result->row_size = rows.stride;
    if (is_iterative(entry))
        ROTA_TRY(translate_iteration(self, entry, result));
    rota_device_size sizes[ROTA_MAX_BATCH_SIZES];
    rota_variant **variants = entry->variants.items + entry->variants.count - entry->batch_count;
    for (size_t i = 0; i < entry->batch_count; i++)
        ROTA_TRY(translate_size(self, entry, &rows, variants[i], &sizes[i]));
    result->sizes = add_table(self, sizes, entry->batch_count * sizeof *sizes);
    return ROTA_OK;
}

static rota_status translate_program(translator *self, rota_device_entry *entries) {
    const rota_program *program = self->program;
    rota_device_setup *setup = &self->result->setup;
    emit(self, ROTA_OP_END); /* no script begins at 0 */
    setup->entry_count = program->entry_count;
    for (size_t i = 0; i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        if (rota_takes_tasks(entry))
            ROTA_TRY(translate_call(self, entry, &entries[i]));
        if (entry->is_batched)
            ROTA_TRY(translate_batches(self, entry, &entries[i]));
    }
    if (self->length > ROTA_MAX_SCRIPT_WORDS)
        return rota_fail(self->error, ROTA_LIMIT,
                         "written out, the steps are past a device's limit of %d words",
                         ROTA_MAX_SCRIPT_WORDS);
    setup->entries = add_table(self, entries, setup->entry_count * sizeof *entries);
    setup->script = add_table(self, self->words, self->length * sizeof *self->words);
    setup->teams = rota_round_up(here_in_tables(self), TEAM_ALIGNMENT);
    return ROTA_OK;
}

static void lay_out_memory(const rota_program *program, translation *result,
                           rota_device_entry *entries) {
    rota_device_setup *setup = &result->setup;
    rota_annex_layout annex = rota_lay_out_annex(program);
    setup->messages = annex.messages;
    setup->state_size = annex.state_size;
    setup->state = rota_round_up(sizeof *setup, TEAM_ALIGNMENT);
    setup->spare_state = annex.can_undo ? setup->state + annex.state_size : 0;
    size_t end = setup->state + annex.rows; /* as many copies as the annex has */
    result->needs_one_node = annex.state_size > 0;
    for (size_t i = 0; i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        if (!is_iterative(entry))
            continue;
        entries[i].members = end;
        entries[i].spare_members = end + entry->carried.size;
        end += 2 * entry->carried.size;
        result->needs_one_node = true;
    }
    result->constants = end;
    result->params = result->constants + program->constants.size;
    result->tables = result->params + program->params.size;
}

static void lay_out_team(const rota_program *program, rota_device_setup *setup,
                         rota_device_entry *entries) {
    size_t end = rota_round_up(sizeof(rota_team), ROTA_ALIGNMENT);
    for (size_t i = 0; i < program->entry_count; i++) {
        entries[i].seats = end;
        if (program->entries[i].is_batched)
            end += program->entries[i].most_rows * sizeof(rota_device_row);
    }
    size_t scratch = 0;
    size_t inputs = 0;
    size_t outputs = 0;
    for (size_t i = 0; i < program->variants.count; i++) {
        const rota_variant *variant = program->variants.items[i];
        scratch = rota_max(scratch, variant->scratch.size);
        inputs = rota_max(inputs, variant->entry->is_batched ? variant->inputs.size : 0);
        outputs = rota_max(outputs, variant->entry->is_batched ? variant->outputs.size : 0);
    }
    setup->scratch = rota_round_up(end, ROTA_ALIGNMENT);
    setup->inputs = setup->scratch + scratch;
    setup->outputs = setup->inputs + inputs;
    setup->team_bytes = rota_round_up(setup->outputs + outputs, TEAM_ALIGNMENT);
}

static rota_status check_suits_device(const rota_program *program, rota_error *error) {
    if (program->has_sessions)
        return rota_fail(error, ROTA_UNSUPPORTED, "only the CPU has \"sessions\"");
    if (program->prepare)
        return rota_fail(error, ROTA_UNSUPPORTED, "only the CPU has \"prepare\"");
    for (size_t i = 0; i < program->entry_count; i++)
        if (program->entries[i].size_count > 0)
            return rota_fail(error, ROTA_UNSUPPORTED, "entry \"%s\": only the CPU has \"sizes\"",
                             program->entries[i].name);
    return ROTA_OK;
}

rota_status translate(const rota_program *program, translation *result, rota_error *error) {
    memset(result, 0, sizeof *result);
    ROTA_TRY(check_suits_device(program, error));
    rota_device_entry *entries = calloc(program->entry_count, sizeof *entries);
    if (!entries)
        return rota_fail_memory(error);
    lay_out_memory(program, result, entries);
    lay_out_team(program, &result->setup, entries);
    uint64_t *words = malloc(ROTA_MAX_SCRIPT_WORDS * sizeof *words);
    translator self = {program, result, error, words,
                       .tables = rota_open_memory_stream(&result->bytes, &result->size)};
    rota_status status =
        words && self.tables ? translate_program(&self, entries) : rota_fail_memory(error);
    if (self.tables && (ferror(self.tables) | fclose(self.tables)) && status == ROTA_OK)
        status = rota_fail_memory(error);
    free(words);
    free(entries);
    return status;
}
