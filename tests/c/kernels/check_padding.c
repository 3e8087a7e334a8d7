/* Random padding for a product, and what is live by the definition in ops/live.h. */
#include "check_padding.h"
#include "../random.h"

static size_t random_divisor(size_t number) {
    size_t divisor = 1 + random_below(number);
    while (number % divisor != 0)
        divisor--;
    return divisor;
}

void add_padded_axis(padding *self, rota_loop loop, size_t *total) {
    if (*total == 0)
        return;
    size_t period = random_below(3) ? *total : random_divisor(*total);
    size_t step = random_below(2) ? 1 : random_divisor(period);
    self->axes[self->live.count++] = (rota_padded_axis){loop, step, period / step};
    *total = step;
}

void choose_lengths(padding *self) {
    rota_live *live = &self->live;
    live->axes = self->axes;
    live->longest = self->longest;
    for (size_t i = 0; i < live->count; i++)
        self->longest[i] = random_below(self->axes[i].size + 1);
    if (live->count == 0 || self->axes[0].loop > ROTA_OVER_ROWS ||
        self->axes[0].size > MOST_REQUESTS || random_below(3) == 0)
        return;
    live->by_request = self->by_request;
    for (size_t at = 0; at < self->longest[0] * live->count; at++) {
        size_t i = at % live->count;
        self->by_request[at] = i == 0 ? self->longest[0] : random_below(self->longest[i] + 1);
    }
}

bool is_live(const padding *self, const size_t place[4], rota_loop last) {
    const size_t *lengths = self->longest;
    for (size_t i = 0; i < self->live.count; i++) {
        rota_padded_axis axis = self->axes[i];
        size_t at = place[axis.loop] / axis.step % axis.size;
        if (axis.loop <= last && at >= lengths[i])
            return false;
        if (i == 0 && self->live.by_request)
            lengths = self->by_request + at * self->live.count;
    }
    return true;
}
