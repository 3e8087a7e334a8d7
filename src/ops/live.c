#include "ops/live.h"

#include "base/checked.h"

#include <string.h>

static size_t position(rota_padded_axis axis, size_t index) {
    return index / axis.step % axis.size;
}

/* The lengths at that index of a loop. */
static const size_t *lengths_at(const rota_live *self, const size_t *lengths, rota_loop loop,
                                size_t index) {
    if (!self->by_request || self->axes[0].loop != loop)
        return lengths;
    size_t request = position(self->axes[0], index);
    return request < lengths[0] ? self->by_request + request * self->count : lengths;
}

size_t rota_live_end(const rota_live *self, const size_t *lengths, rota_loop loop, size_t total) {
    size_t end = total;
    for (size_t i = 0; i < self->count; i++)
        if (self->axes[i].loop == loop && self->axes[i].step * self->axes[i].size == total)
            end = rota_min(end, self->axes[i].step * lengths[i]);
    return end;
}

const size_t *rota_live_in_batch(const rota_live *self, size_t batch) {
    const size_t *lengths = lengths_at(self, self->longest, ROTA_OVER_BATCHES, batch);
    for (size_t i = 0; i < self->count; i++)
        if (self->axes[i].loop == ROTA_OVER_BATCHES && position(self->axes[i], batch) >= lengths[i])
            return NULL;
    return lengths;
}

/* Whether `row` is live. The rows before `*end` are the same, and it is lowered to make that so. */
static bool is_live_until(const rota_live *self, const size_t *lengths, size_t row, size_t *end) {
    const size_t *own = lengths_at(self, lengths, ROTA_OVER_ROWS, row);
    if (own != lengths)
        *end = rota_min(*end, (row / self->axes[0].step + 1) * self->axes[0].step);
    size_t live_end = *end;
    for (size_t i = 0; i < self->count; i++) {
        rota_padded_axis axis = self->axes[i];
        if (axis.loop != ROTA_OVER_ROWS || own[i] == axis.size)
            continue;
        size_t period = axis.step * axis.size;
        size_t start = row - row % period;
        if (row >= start + own[i] * axis.step) {
            *end = rota_min(*end, start + period);
            return false;
        }
        live_end = rota_min(live_end, start + own[i] * axis.step);
    }
    *end = live_end;
    return true;
}

/* The first row from `row` on that is not of that kind, or `end`. */
static size_t skip(const rota_live *self, const size_t *lengths, bool is_live, size_t row,
                   size_t end) {
    for (size_t next = end; row < end && is_live_until(self, lengths, row, &next) == is_live;
         next = end)
        row = next;
    return row;
}

rota_span rota_next_live_rows(const rota_live *self, const size_t *lengths, size_t row,
                              size_t end) {
    size_t first = skip(self, lengths, false, row, end);
    return (rota_span){first, skip(self, lengths, true, first, end) - first};
}

/* From byte `from` of each row. */
static void clear(rota_padded_rows out, size_t row, size_t end, size_t from) {
    if (from == 0 && out.step == out.width)
        memset(out.data + row * out.step, 0, (end - row) * out.width);
    else
        for (; from < out.width && row < end; row++)
            memset(out.data + row * out.step + from, 0, out.width - from);
}

void rota_clear_padding(const rota_live *self, const size_t *lengths, rota_padded_rows out,
                        rota_span rows) {
    for (size_t row = rows.first, end = row + rows.count; row < end;) {
        rota_span run =
            lengths ? rota_next_live_rows(self, lengths, row, end) : (rota_span){end, 0};
        clear(out, row, run.first, 0);
        row = run.first + run.count;
        clear(out, run.first, row, out.live_width);
    }
}
