#include "base/wait.h"

#include <sys/ioctl.h>

void rota_shared_sleep(const void *word, uint32_t expected, rota_deadline deadline) {
    struct timespec until = rota_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, expected, deadline ? &until : NULL, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

void rota_shared_wake(const void *word, unsigned sleepers) {
    syscall(SYS_futex, word, FUTEX_WAKE, sleepers, NULL, NULL, 0);
}

int rota_poll(struct pollfd *fds, size_t count, rota_deadline deadline) {
    uint64_t now = deadline > ROTA_NO_WAIT ? rota_now() : ROTA_NO_WAIT;
    struct timespec left = rota_timespec(deadline > now ? deadline - now : 0);
    return ppoll(fds, count, deadline ? &left : NULL, NULL);
}

const char *rota_fence_trouble(int fd, uint32_t events) {
    if (events & POLLNVAL)
        return "is not open";
    if (events & POLLERR)
        return "reported an error";
    int unread;
    if (!(events & POLLIN) ||
        (events & (POLLHUP | POLLRDHUP) && ioctl(fd, FIONREAD, &unread) == 0 && unread == 0))
        return "was closed at its other end with nothing to read";
    return NULL;
}
