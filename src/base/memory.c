#include "base/memory.h"

#include "base/checked.h"
#include "base/tuning.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

void *rota_zeroed_lines(size_t count, size_t size) {
    size_t total = rota_add_capped(rota_mul_capped(count, size), ROTA_LINE) / ROTA_LINE * ROTA_LINE;
    void *memory = total < SIZE_MAX / 2 ? aligned_alloc(ROTA_LINE, total) : NULL;
    return memory ? memset(memory, 0, total) : NULL;
}

struct rota_arena_block {
    struct rota_arena_block *older;
    size_t used, size;
    alignas(max_align_t) char data[];
};

void *rota_arena_alloc(rota_arena *arena, size_t count, size_t size) {
    size = rota_mul_capped(count, size);
    if (size > PTRDIFF_MAX / 2)
        return NULL;
    size = rota_round_up(size, alignof(max_align_t));
    struct rota_arena_block *block = arena->newest;
    if (!block || size > block->size - block->used) {
        size_t usual = block
                           ? rota_min(4 * rota_min(block->size, ROTA_ARENA_BLOCK), ROTA_ARENA_BLOCK)
                           : ROTA_FIRST_ARENA_BLOCK;
        size_t room = rota_max(size, usual);
        block = calloc(1, sizeof *block + room);
        if (!block)
            return NULL;
        block->older = arena->newest;
        block->size = room;
        arena->newest = block;
    }
    block->used += size;
    return block->data + block->used - size;
}

char *rota_arena_copy_text(rota_arena *arena, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = rota_arena_alloc(arena, size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

bool rota_arena_next(const rota_arena *arena, rota_pages *block) {
    struct rota_arena_block *next =
        block->data ? ROTA_CONTAINER(block->data, struct rota_arena_block, data)->older
                    : arena->newest;
    if (next)
        *block = (rota_pages){next->data, next->used};
    return next;
}

void rota_arena_free(rota_arena *arena) {
    while (arena->newest) {
        struct rota_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
