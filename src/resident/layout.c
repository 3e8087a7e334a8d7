#include "resident/layout.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

void rota_window_tensors(const rota_entry *entry, char *window, rota_tensor *tensors) {
    rota_describe_buffers(&entry->inputs, window, tensors);
    rota_describe_buffers(&entry->outputs, window + rota_outputs_offset(entry),
                          tensors + entry->inputs.count);
}

size_t rota_state_room(const rota_program *program, bool may_be_on_device) {
    size_t size = rota_keeps_state(program) ? program->state.size : 0;
    size_t most = may_be_on_device ? ROTA_SMALL_STATE_BYTES : ROTA_MAX_GUEST_STATE_BYTES;
    return program->has_sessions || size <= most ? rota_round_up(size, ROTA_LINE) : 0;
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
    rows.stride = rows.state + (has_state ? entry->program->state.size : 0);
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

rota_annex_layout rota_lay_out_annex(const rota_program *program) {
    rota_annex_layout layout = {rota_keeps_state(program) ? program->state.size : 0};
    layout.can_undo = !program->in_place || layout.state_size <= ROTA_SMALL_STATE_BYTES;
    layout.is_logged = !layout.can_undo || (program->has_sparse_state && !program->may_not_repeat);
    layout.messages = layout.rows = rota_mul_capped(layout.state_size, layout.can_undo ? 2 : 1);
    for (size_t i = 0; i < program->entry_count; i++) {
        rota_rows_layout rows = rows_at(&program->entries[i], layout.messages);
        layout.most_rows = rota_max(layout.most_rows, rows.count);
        layout.messages = end_of(rows);
    }
    layout.size = rota_add_capped(layout.messages, layout.most_rows * sizeof(rota_block_text));
    return layout;
}

uint64_t rota_state_checksum(const char *state, size_t size) {
    return XXH3_64bits(state, size);
}

uint64_t rota_outputs_checksum(const rota_entry *entry, const rota_sizes *sizes,
                               const char *window) {
    const rota_buffers *ports = &entry->outputs;
    uint64_t hash = 0;
    for (const rota_buffer *port = ports->items; port < ports->items + ports->count; port++)
        hash = XXH3_64bits_withSeed(window + rota_outputs_offset(entry) + port->offset,
                                    rota_port_size(entry, port, sizes), hash);
    return hash;
}
