#include "store/batch.h"

void open_batch(batch *self) {
    open_sessions(&self->sessions);
    open_ledger(&self->receipts, KEPT_REPLY_BYTES);
}

void clear_batch(batch *self) {
    self->serial = self->state_serial = self->calls.size = 0;
    self->replaces_sessions = self->replaces_receipts = self->is_awaited = false;
    if (self->calls.room > EAGER_BYTES)
        buffer_free(&self->calls);
    replace_blob(&self->state, NULL);
    replace_blob(&self->run_input, NULL);
    replace_blob(&self->placement, NULL);
    clear_sessions(&self->sessions);
    clear_ledger(&self->receipts);
}

void close_batch(batch *self) {
    clear_batch(self);
    buffer_free(&self->calls);
}

bool add_to_batch(batch *self, const state_change *change) {
    if (change->replaces_sessions)
        clear_sessions(&self->sessions);
    self->replaces_sessions |= change->replaces_sessions;
    if (change->sessions && !copy_sessions(&self->sessions, change->sessions))
        return false;
    if (change->run_input)
        replace_blob(&self->run_input, change->run_input);
    if (change->placement)
        replace_blob(&self->placement, change->placement);
    if (change->replaces_receipts)
        clear_ledger(&self->receipts);
    self->replaces_receipts |= change->replaces_receipts;
    size_t count = 0;
    const ledger_line *line =
        change->receipts ? lines_after(change->receipts, change->receipts_after, &count) : NULL;
    spare_lines spares;
    if (!reserve_lines(&spares, count))
        return false;
    for (; line; line = TAILQ_NEXT(line, link))
        write_receipt(&self->receipts, &spares, &line->receipt);
    return true;
}

size_t add_call_to_batch(batch *self, const applied_call *call, uint64_t serial,
                         uint64_t output_hash, uint64_t joins_after) {
    buffer *calls = &self->calls;
    size_t before = calls->size;
    call_record record = {0};
    if (before > 0)
        memcpy(&record, calls->data + self->last_call, sizeof record);
    if (record.serial <= joins_after || record.entry != call->entry ||
        record.input_size != call->input.size ||
        memcmp(calls->data + self->last_call + sizeof record, call->input.data, call->input.size) !=
            0) {
        record.repeats = 0;
        buffer_add(calls, &record, sizeof record);
        buffer_add(calls, call->input.data, call->input.size);
        self->last_call = before;
    }
    record = (call_record){serial, record.repeats + 1, output_hash, call->entry, call->input.size};
    if (!calls->has_failed)
        memcpy(calls->data + self->last_call, &record, sizeof record);
    return calls->size - before;
}
