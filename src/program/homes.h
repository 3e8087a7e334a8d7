/* The homes of an iterative entry's requests: see caches.h. Row `room`, past the last, has that of
 * a request whose "begin" may be paused. One thread at a time. */
#ifndef ROTA_PROGRAM_HOMES_H
#define ROTA_PROGRAM_HOMES_H

#include "program/program.h"

typedef struct rota_homes {
    const rota_home_layout *layout;
    char **by_row;
    bool *is_used; /* by row: its sparse part may have pages */
} rota_homes;

/* Without caches a home is in use only during a "begin", so all rows share one. */
size_t rota_homes_size(const rota_entry *entry, size_t room);

/* In that much private, anonymous memory. Returns false if the arena has none. */
bool rota_homes_create(rota_homes *homes, const rota_entry *entry, size_t room, char *memory,
                       rota_arena *arena);

/* For a "begin" that is to write the row's home. Returns the part that it may release. */
rota_pages rota_homes_use(rota_homes *homes, size_t row);

void rota_homes_swap(rota_homes *homes, size_t a, size_t b);

/* Gives back the pages of the row's sparse members. */
void rota_homes_release(rota_homes *homes, size_t row);

#endif
