/* Whole pages, and an arena for the many small things that die together. */
#ifndef ROTA_BASE_MEMORY_H
#define ROTA_BASE_MEMORY_H

#include <rota/base.h>

typedef struct rota_pages {
    char *data;
    size_t size;
} rota_pages;

/* Maps at least `size` bytes of zeros, readable and writable. They cost nothing until touched. */
rota_status rota_pages_map(size_t size, rota_pages *pages, rota_error *error);

/* The same for memory of which most may never be touched, so it can be more than the system has. */
rota_status rota_pages_reserve(size_t size, rota_pages *pages, rota_error *error);

/* Unmaps them and zeroes the struct. A zeroed struct is ignored. */
void rota_pages_unmap(rota_pages *pages);

size_t rota_page_size(void);

/* Shared memory of zeros whose size is sealed. The caller closes `*fd`, unless it is -1. */
rota_status rota_memfd_create(const char *name, size_t size, int *fd, rota_error *error);

/* calloc, for items that are aligned to ROTA_LINE. */
void *rota_zeroed_lines(size_t count, size_t size);

/* Zero it to start. */
typedef struct rota_arena {
    struct rota_arena_block *newest;
} rota_arena;

/* Zeroed memory for `count` items, aligned for any C type, or null if there is none. */
void *rota_arena_alloc(rota_arena *arena, size_t count, size_t size);
char *rota_arena_copy_text(rota_arena *arena, const char *text);
void rota_arena_free(rota_arena *arena);

/* Moves `*block`, which begins as zeros, to the part in use of the next block. False at the end. */
bool rota_arena_next(const rota_arena *arena, rota_pages *block);

#endif
