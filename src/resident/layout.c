#include "resident/layout.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

void rota_window_tensors(const rota_entry *entry, char *window, rota_tensor *tensors) {
    rota_describe_buffers(&entry->inputs, window, tensors);
    rota_describe_buffers(&entry->outputs, window + rota_outputs_offset(entry),
                          tensors + entry->inputs.count);
}

size_t rota_largest_window(const rota_program *program) {
    size_t largest = 0;
    for (size_t i = 0; program->kind != ROTA_KIND_ITERATIVE && i < program->entry_count; i++)
        largest = rota_max(largest, rota_window_room(&program->entries[i]));
    return largest;
}

size_t rota_most_ports(const rota_program *program) {
    size_t most = 0;
    for (size_t i = 0; i < program->entry_count; i++)
        most = rota_max(most, program->entries[i].inputs.count + program->entries[i].outputs.count);
    return most;
}

static size_t room_for(const rota_buffers *ports) {
    size_t size = 0;
    for (size_t i = 0; i < ports->count; i++)
        size += rota_row_room(&ports->items[i]);
    return size;
}

rota_annex_layout rota_lay_out_annex(const rota_program *program) {
    const rota_entry *batching = program->main;
    rota_annex_layout layout = {0};
    if (!batching || !batching->is_batched) {
        layout.state_size = program->state.size;
        layout.can_undo = !program->in_place || layout.state_size <= ROTA_SMALL_STATE_BYTES;
        layout.size = rota_mul_capped(layout.state_size, layout.can_undo ? 2 : 1);
        return layout;
    }
    layout.row_count = batching->most_rows;
    layout.row_size =
        sizeof(rota_step_row) + room_for(&batching->inputs) + room_for(&batching->outputs);
    layout.messages = rota_mul_capped(layout.row_count, layout.row_size);
    layout.size = rota_add_capped(layout.messages, layout.row_count * sizeof(rota_block_text));
    return layout;
}

uint64_t rota_state_checksum(const char *state, size_t size) {
    return XXH3_64bits(state, size);
}

uint64_t rota_outputs_checksum(const rota_entry *entry, const char *window) {
    return XXH3_64bits(window + rota_outputs_offset(entry), entry->outputs.size);
}
