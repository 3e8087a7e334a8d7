#include "resident/layout.h"

#include "base/hash.h"

#include <string.h>

void rota_window_tensors(const rota_entry *entry, char *window, rota_tensor *tensors) {
    rota_describe_buffers(&entry->inputs, window, tensors);
    rota_describe_buffers(&entry->outputs, window + rota_outputs_offset(entry),
                          tensors + entry->inputs.count);
}

size_t rota_state_room(const rota_program *program, bool may_be_on_device) {
    size_t size = rota_keeps_state(program) ? program->state.size : 0;
    size_t most = may_be_on_device ? ROTA_SMALL_STATE_BYTES : ROTA_MAX_GUEST_STATE_BYTES;
    if (!program->has_sessions && size > most)
        return 0;
    return rota_has_marks(size) ? ROTA_LINE + rota_state_extent(size)
                                : rota_round_up(size, ROTA_LINE);
}

size_t rota_largest_window(const rota_program *program, size_t state_room) {
    size_t largest = 0;
    for (size_t i = 0; i < program->entry_count; i++)
        if (rota_takes_tasks(&program->entries[i]))
            largest = rota_max(largest, rota_window_room(&program->entries[i], state_room));
    return largest;
}

static rota_rows_layout rows_at(const rota_entry *entry, size_t offset) {
    if (!entry->is_batched)
        return (rota_rows_layout){.offset = offset};
    rota_rows_layout rows = {entry->most_rows, offset};
    rows.outputs = sizeof(rota_step_row) + entry->inputs.size;
    rows.state = rows.outputs + entry->outputs.size;
    bool has_state = entry->program->has_sessions && entry->reads_state;
    size_t size = has_state ? entry->program->state.size : 0;
    rows.stride = rows.state + (rota_has_marks(size) ? ROTA_ALIGNMENT : size);
    return rows;
}

static size_t end_of(rota_rows_layout rows) {
    return rota_add_capped(rows.offset, rota_mul_capped(rows.count, rows.stride));
}

rota_rows_layout rota_lay_out_rows(const rota_annex_layout *annex, const rota_entry *entry) {
    size_t offset = annex->rows;
    for (const rota_entry *earlier = entry->program->entries; earlier < entry; earlier++)
        offset = end_of(rows_at(earlier, offset));
    return rows_at(entry, offset);
}

static void add_mirrors(rota_annex_layout *layout, const rota_program *program) {
    size_t rows = 0, page = rota_page_size();
    for (size_t i = 0; i < program->entry_count; i++)
        rows += program->entries[i].reads_state ? program->entries[i].most_rows : 0;
    layout->mirror_count = rota_max(rows, ROTA_LEAST_MIRRORS);
    layout->mirror_stride = rota_round_up(rota_state_extent(layout->state_size), page);
    layout->mirrors = rota_add_capped(layout->size, -layout->size % page);
    layout->size = rota_add_capped(layout->mirrors,
                                   rota_mul_capped(layout->mirror_count, layout->mirror_stride));
}

ROTA_COLD rota_annex_layout rota_lay_out_annex(const rota_program *program) {
    rota_annex_layout layout = {rota_keeps_state(program) ? program->state.size : 0};
    layout.can_undo = !program->in_place || layout.state_size <= ROTA_SMALL_STATE_BYTES;
    layout.is_logged = !layout.can_undo || (program->has_sparse_state && !program->may_not_repeat);
    layout.is_sparse = program->has_sparse_state && layout.state_size > 0;
    layout.messages = layout.rows =
        rota_mul_capped(rota_state_copy_size(&layout), layout.can_undo ? 2 : 1);
    for (size_t i = 0; i < program->entry_count; i++) {
        rota_rows_layout rows = rows_at(&program->entries[i], layout.messages);
        layout.most_rows = rota_max(layout.most_rows, rows.count);
        layout.messages = end_of(rows);
    }
    layout.size = rota_add_capped(layout.messages, layout.most_rows * sizeof(rota_block_text));
    layout.profile = rota_add_capped(layout.size, -layout.size % ROTA_LINE);
    layout.size = rota_add_capped(layout.profile, sizeof(rota_profile_words) +
                                                      program->step_count * sizeof(rota_step_time));
    if (program->has_sessions && rota_has_marks(layout.state_size))
        add_mirrors(&layout, program);
    return layout;
}

void rota_copy_to_annex(const rota_annex_layout *layout, char *copy, const char *state) {
    if (layout->is_sparse)
        rota_copy_used(copy, state, layout->state_size);
    else
        memcpy(copy, state, layout->state_size);
}

void rota_copy_from_annex(const rota_annex_layout *layout, char *state, const char *copy) {
    if (!layout->is_sparse)
        rota_mark_written(state, layout->state_size, 0, layout->state_size);
    rota_copy_to_annex(layout, state, copy);
}

uint64_t rota_state_checksum(const rota_annex_layout *layout, const char *state) {
    if (!layout->is_sparse)
        return rota_hash(state, layout->state_size, 0);
    uint64_t hash = 1; /* so that a block of zeros does not pass for an empty state */
    for (rota_span span = {0}; rota_next_marked(state, layout->state_size, ROTA_USED, &span);)
        hash = rota_hash(state + span.start, span.end - span.start, hash + span.start);
    return hash;
}

uint64_t rota_outputs_checksum(const rota_entry *entry, const rota_sizes *sizes,
                               const char *window) {
    const rota_buffers *ports = &entry->outputs;
    uint64_t hash = 0;
    for (const rota_buffer *port = ports->items; port < ports->items + ports->count; port++)
        hash = rota_hash(window + rota_outputs_offset(entry) + port->offset,
                         rota_port_size(entry, port, sizes), hash);
    return hash;
}
