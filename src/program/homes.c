#include "program/homes.h"

#include "base/checked.h"
#include "base/sparse.h"

static size_t index_of(const rota_entry *entry, size_t room, size_t row) {
    size_t last = entry->home.has_caches ? room - 1 : 0;
    return row < room ? rota_min(row, last) : last + entry->has_long_begin;
}

size_t rota_homes_size(const rota_entry *entry, size_t room) {
    size_t slack = entry->home.has_caches ? rota_page_size() : 0;
    return rota_add_capped(slack,
                           rota_mul_capped(index_of(entry, room, room) + 1, entry->home.size));
}

static rota_pages sparse_part(const rota_homes *self, size_t row) {
    const rota_home_layout *layout = self->layout;
    return (rota_pages){self->by_row[row] + layout->sparse_offset,
                        layout->size - layout->sparse_offset};
}

bool rota_homes_create(rota_homes *self, const rota_entry *entry, size_t room, char *memory,
                       rota_arena *arena) {
    *self = (rota_homes){&entry->home, (char **)rota_arena_alloc(arena, room + 1, sizeof(char *)),
                         rota_arena_alloc(arena, room + 1, sizeof(bool))};
    if (!self->by_row || !self->is_used)
        return false;
    if (entry->home.has_caches)
        memory += -(uintptr_t)memory % rota_page_size();
    for (size_t row = 0; row <= room; row++) {
        self->by_row[row] = memory + index_of(entry, room, row) * entry->home.size;
        rota_pages sparse = sparse_part(self, row);
        rota_sparse_advise(sparse.data, sparse.size);
        if (entry->program->has_sparse_state)
            rota_sparse_advise(self->by_row[row], entry->home.state_size);
    }
    return true;
}

rota_pages rota_homes_use(rota_homes *self, size_t row) {
    rota_pages sparse = sparse_part(self, row);
    self->is_used[row] = sparse.size > 0;
    return sparse;
}

void rota_homes_swap(rota_homes *self, size_t a, size_t b) {
    if (!self->layout->has_caches)
        return;
    char *home = self->by_row[a];
    bool is_used = self->is_used[a];
    self->by_row[a] = self->by_row[b];
    self->is_used[a] = self->is_used[b];
    self->by_row[b] = home;
    self->is_used[b] = is_used;
}

void rota_homes_release(rota_homes *self, size_t row) {
    if (!self->is_used[row])
        return;
    rota_pages sparse = sparse_part(self, row);
    rota_sparse_release(sparse.data, sparse.size);
    self->is_used[row] = false;
}
