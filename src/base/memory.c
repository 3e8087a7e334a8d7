#include "base/memory.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tuning.h"

#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

rota_status rota_memfd_create(const char *name, size_t size, int *fd, rota_error *error) {
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0 || ftruncate(*fd, (off_t)size) != 0 ||
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return rota_fail_errno(error, "cannot make %zu bytes of shared memory", size);
    return ROTA_OK;
}

void *rota_zeroed_lines(size_t count, size_t size) {
    size_t total = rota_add_capped(rota_mul_capped(count, size), ROTA_LINE) / ROTA_LINE * ROTA_LINE;
    void *memory = total < SIZE_MAX / 2 ? aligned_alloc(ROTA_LINE, total) : NULL;
    return memory ? memset(memory, 0, total) : NULL;
}

size_t rota_page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static rota_status map_pages(size_t size, int flags, rota_pages *pages, rota_error *error) {
    if (size > PTRDIFF_MAX / 2)
        return rota_fail(error, ROTA_NO_MEMORY, "cannot reserve %zu bytes", size);
    size_t huge = ROTA_HUGE_PAGE;
    size_t slack = size >= huge ? huge : 0;
    size = rota_round_up(rota_max(size, 1), slack ? huge : rota_page_size());
    char *data = mmap(NULL, size + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (data == MAP_FAILED)
        return rota_fail_errno(error, "cannot reserve %zu bytes", size);
    if (slack) {
        /* Huge pages need an aligned range, so the slack around one is given back. */
        size_t before = -(uintptr_t)data % huge;
        if (before)
            munmap(data, before);
        data += before;
        munmap(data + size, slack - before);
        madvise(data, size, MADV_HUGEPAGE);
    }
    *pages = (rota_pages){data, size};
    return ROTA_OK;
}

rota_status rota_pages_map(size_t size, rota_pages *pages, rota_error *error) {
    return map_pages(size, 0, pages, error);
}

rota_status rota_pages_reserve(size_t size, rota_pages *pages, rota_error *error) {
    return map_pages(size, MAP_NORESERVE, pages, error);
}

void rota_pages_unmap(rota_pages *pages) {
    if (pages->data)
        munmap(pages->data, pages->size);
    *pages = (rota_pages){0};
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

void rota_arena_free(rota_arena *arena) {
    while (arena->newest) {
        struct rota_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
