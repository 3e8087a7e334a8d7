#include "program/readers.h"

#include "base/checked.h"

#include <stdlib.h>

static size_t page_of(const rota_readers *self, const char *address) {
    return (uintptr_t)address / self->page_size - (uintptr_t)self->memory.data / self->page_size;
}

static bool holds(const rota_readers *self, rota_bytes part) {
    return rota_overlap((uintptr_t)part.data, part.size, (uintptr_t)self->memory.data,
                        self->memory.size);
}

bool rota_readers_init(rota_readers *self, rota_bytes memory) {
    *self = (rota_readers){memory, rota_page_size()};
    self->page_count = memory.size / self->page_size + 3;
    return (self->counts = calloc(self->page_count, sizeof *self->counts));
}

/* Until they are summed, the counts are differences from one page to the next. */
void rota_readers_add(rota_readers *self, rota_bytes part) {
    if (!holds(self, part))
        return;
    self->counts[page_of(self, part.data)]++;
    self->counts[page_of(self, part.data + part.size - 1) + 1]--;
}

void rota_readers_sum(rota_readers *self) {
    for (size_t page = 1; page < self->page_count; page++)
        self->counts[page] += self->counts[page - 1];
}

static void evict(const rota_readers *self, size_t first_page, size_t end_page) {
    rota_bytes limit = self->memory;
    size_t base = (uintptr_t)self->memory.data / self->page_size;
    size_t from = rota_max((base + first_page) * self->page_size, (uintptr_t)limit.data);
    size_t to = rota_min((base + end_page) * self->page_size, (uintptr_t)limit.data + limit.size);
    if (from < to)
        rota_file_evict((rota_bytes){(const char *)from, to - from});
}

void rota_readers_drop(rota_readers *self, rota_bytes part) {
    if (!holds(self, part))
        return;
    size_t end = page_of(self, part.data + part.size - 1) + 1;
    for (size_t first = page_of(self, part.data), page = first; page <= end; page++) {
        if (page < end && --self->counts[page] == 0)
            continue;
        evict(self, first, page);
        first = page + 1;
    }
}

bool rota_readers_next(const rota_readers *self, rota_bytes *run) {
    size_t size = self->memory.size;
    size_t from = (uintptr_t)run->data - (uintptr_t)self->memory.data + run->size;
    while (from < size && self->counts[from / self->page_size] == 0)
        from += self->page_size;
    if (from >= size)
        return false;
    size_t to = from;
    while (to < size && self->counts[to / self->page_size] > 0)
        to += self->page_size;
    *run = (rota_bytes){self->memory.data + from, rota_min(to, size) - from};
    return true;
}
