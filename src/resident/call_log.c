#include "resident/call_log.h"

#include "base/checked.h"
#include "base/invariant.h"
#include "base/tuning.h"

/* A full log costs a snapshot, so it grows with the state, and with the largest call. */
static size_t choose_size(size_t state, size_t largest) {
    size_t wanted = rota_max(rota_mul_capped(state, 8), rota_mul_capped(largest, 16));
    size_t least = rota_max(state / 2, rota_mul_capped(largest, 2));
    return rota_max(rota_min(rota_max(wanted, ROTA_SMALL_LOG_BYTES), ROTA_LARGE_LOG_BYTES), least);
}

rota_status rota_call_log_create(rota_call_log *log, const rota_program *program,
                                 rota_error *error) {
    size_t inputs = 0;
    for (size_t i = 0; i < program->entry_count; i++)
        if (program->entries[i].writes_state)
            inputs = rota_max(inputs, program->entries[i].inputs.size);
    log->largest = rota_add_capped(sizeof(rota_logged_call), inputs);
    return rota_pages_map(choose_size(program->state.size, log->largest), &log->pages, error);
}

rota_logged_call *rota_call_log_append(rota_call_log *log, uint16_t entry, size_t size) {
    ROTA_ASSERT(!rota_call_log_is_full(log) && size % ROTA_ALIGNMENT == 0);
    rota_logged_call *call = (rota_logged_call *)(log->pages.data + log->used);
    *call = (rota_logged_call){.size = size, .entry = entry};
    log->used += sizeof *call + size;
    return call;
}

const rota_logged_call *rota_call_log_next(const rota_call_log *log, size_t *cursor) {
    while (*cursor < log->used) {
        const rota_logged_call *call = (const rota_logged_call *)(log->pages.data + *cursor);
        *cursor += sizeof *call + call->size;
        if (call->has_succeeded)
            return call;
    }
    return NULL;
}
