#include "program/undo.h"

#include "base/checked.h"
#include "base/tuning.h"

#include <string.h>

#define CHUNK ((size_t)ROTA_UNDO_CHUNK_BYTES)

struct rota_undo_record {
    size_t row, offset;
    char bytes[CHUNK];
};

static size_t chunks_in(size_t state_size, size_t rows) {
    return rota_mul_capped(rota_div_up(state_size, CHUNK), rows);
}

static size_t bits_offset(size_t rows) {
    return rota_round_up(rows * sizeof(char *), ROTA_LINE);
}

static size_t records_offset(size_t state_size, size_t rows) {
    return bits_offset(rows) + rota_round_up(chunks_in(state_size, rows) / 8 + 1, ROTA_LINE);
}

size_t rota_undo_size(size_t state_size, size_t rows) {
    size_t records = rota_mul_capped(chunks_in(state_size, rows), sizeof(struct rota_undo_record));
    return rota_add_capped(records_offset(state_size, rows) + ROTA_LINE, records) / ROTA_LINE *
           ROTA_LINE;
}

rota_undo rota_undo_over(char *memory, size_t state_size, size_t rows) {
    return (rota_undo){(char **)memory, state_size, (uint8_t *)memory + bits_offset(rows),
                       (struct rota_undo_record *)(memory + records_offset(state_size, rows))};
}

static size_t bit_of(const rota_undo *self, size_t row, size_t offset) {
    return chunks_in(self->state_size, row) + offset / CHUNK;
}

static size_t size_at(const rota_undo *self, size_t offset) {
    return rota_min(CHUNK, self->state_size - offset);
}

void rota_undo_note(rota_undo *self, size_t row, const char *data, size_t size) {
    const char *state = self->states[row];
    size_t start = (size_t)(data - state);
    for (size_t offset = start / CHUNK * CHUNK; offset < start + size; offset += CHUNK) {
        size_t bit = bit_of(self, row, offset);
        if (self->is_logged[bit / 8] & 1U << bit % 8)
            continue;
        self->is_logged[bit / 8] |= (uint8_t)(1U << bit % 8);
        struct rota_undo_record *record = &self->records[self->count++];
        record->row = row;
        record->offset = offset;
        memcpy(record->bytes, state + offset, size_at(self, offset));
    }
}

void rota_undo_restore(rota_undo *self) {
    for (const struct rota_undo_record *each = self->records; each < self->records + self->count;
         each++)
        memcpy(self->states[each->row] + each->offset, each->bytes, size_at(self, each->offset));
    rota_undo_forget(self);
}

void rota_undo_forget(rota_undo *self) {
    for (size_t i = 0; i < self->count; i++)
        self->is_logged[bit_of(self, self->records[i].row, self->records[i].offset) / 8] = 0;
    self->count = 0;
}
