/* Spinning for a bounded time, and sleeping on a word, a semaphore or descriptors. */
#ifndef ROTA_BASE_WAIT_H
#define ROTA_BASE_WAIT_H

#include "base/clock.h"
#include "base/tuning.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline void rota_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Zero it before each wait. */
typedef struct rota_spinner {
    uint64_t began;
    unsigned turns;
} rota_spinner;

/* Waits an instant. Returns false once it is time to sleep instead. */
static inline bool rota_spin(rota_spinner *spinner) {
    rota_pause();
    if (++spinner->turns % ROTA_SPINS_PER_CLOCK_READ != 0)
        return true;
    uint64_t now = rota_rough_now();
    if (!spinner->began)
        spinner->began = now;
    if (now - spinner->began > ROTA_SPIN_BEFORE_YIELD_NS)
        sched_yield();
    return now - spinner->began < ROTA_SPIN_BEFORE_SLEEP_NS;
}

/* Sleeps while `*word` is `expected`. May return early. */
static inline void rota_sleep_on(_Atomic uint32_t *word, uint32_t expected) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, NULL, NULL, 0);
}

static inline void rota_wake(_Atomic uint32_t *word, unsigned sleepers) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers, NULL, NULL, 0);
}

/* The same for a word that another process maps too. The sleeper need not be able to write it. */
void rota_shared_sleep(const void *word, uint32_t expected, rota_deadline deadline);
void rota_shared_wake(const void *word, unsigned sleepers);

static inline void rota_await_semaphore(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {
        /* A signal interrupted the wait. */
    }
}

/* poll, with a deadline. May return early. */
int rota_poll(struct pollfd *fds, size_t count, rota_deadline deadline);

static inline void rota_await_readable(int fd, rota_deadline deadline) {
    rota_poll(&(struct pollfd){fd, POLLIN}, 1, deadline);
}

/* For a descriptor that stands for some work's end, and was polled for POLLIN | POLLRDHUP: null if
 * these events mean success, or else what to say after "descriptor 5". */
const char *rota_fence_trouble(int fd, uint32_t events);

#endif
