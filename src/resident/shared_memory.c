#include "resident/shared_memory.h"

#include "base/checked.h"
#include "base/error.h"

#include <sys/mman.h>
#include <unistd.h>

rota_status rota_shared_map(int fd, size_t offset, size_t size, rota_pages *pages,
                            rota_error *error) {
    size_t guard = rota_page_size();
    size = rota_round_up(rota_max(size, 1), guard);
    char *range = mmap(NULL, size + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (range == MAP_FAILED)
        return rota_fail_errno(error, "cannot map %zu bytes of shared memory", size);
    if (mmap(range + guard, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
             (off_t)offset) == MAP_FAILED) {
        rota_status status = rota_fail_errno(error, "cannot map %zu bytes of shared memory", size);
        munmap(range, size + 2 * guard);
        return status;
    }
    *pages = (rota_pages){range + guard, size};
    return ROTA_OK;
}

void rota_shared_unmap(rota_pages *pages) {
    size_t guard = rota_page_size();
    if (pages->data)
        munmap(pages->data - guard, pages->size + 2 * guard);
    *pages = (rota_pages){0};
}

void rota_close(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}
