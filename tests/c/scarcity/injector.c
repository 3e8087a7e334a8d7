#undef _FORTIFY_SOURCE /* it would define some of these functions inline */
#include "injector.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic found;                                                                \
        if (!found)                                                                                \
            found = dlsym(RTLD_NEXT, #name);                                                       \
        (__typeof__(&(name)))found;                                                                \
    })

static scarcity unshared;
scarcity *shortage = &unshared;
static atomic_bool is_counting;

__attribute__((constructor)) static void share_the_controls(void) {
    const char *path = getenv("ROTA_SCARCITY");
    if (!path || strncmp(program_invocation_short_name, "rota", 4) != 0) /* not its compiler */
        return;
    int fd = open(path, O_RDWR);
    void *shared = mmap(NULL, sizeof *shortage, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    close(fd);
    shortage = shared;
    is_counting = true;
}

void begin_shortage(uint64_t nth, bool lasts) {
    is_counting = true;
    shortage->first = shortage->requests + nth;
    shortage->last = lasts ? UINT64_MAX : shortage->first;
}

void end_shortage(void) {
    shortage->last = 0;
}

static bool refuses(int cause) {
    uint64_t number = ++shortage->requests;
    if (number < shortage->first || number > shortage->last)
        return false;
    shortage->refusals++;
    errno = cause;
    return true;
}

/* Memory. libc's own functions, such as strdup and asprintf, come through here too. */

static void *_Atomic live[1 << 14][16];

/* libc keeps what it allocates for threads and for the dynamic linker, to use it again. */
static _Thread_local __attribute__((tls_model("initial-exec"))) int depth_in_libc;

static bool replace(void *block, void *from, void *to) {
    size_t bucket = (uintptr_t)block * 0x9E3779B97F4A7C15 >> 50;
    for (size_t i = 0; i < sizeof *live / sizeof **live; i++) {
        void *expected = from;
        if (atomic_compare_exchange_strong(&live[bucket][i], &expected, to))
            return true;
    }
    return false;
}

static void *remember(void *block) {
    if (block && is_counting && !depth_in_libc) {
        shortage->blocks++;
        replace(block, NULL, block); /* with no room it shows as a leak, rather than hiding one */
    }
    return block;
}

static void forget(void *block) {
    if (block && is_counting && replace(block, block, NULL))
        shortage->blocks--;
}

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *libc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void libc_free(void *block) __asm__("__libc_free");

void *malloc(size_t size) {
    return refuses(ENOMEM) ? NULL : remember(libc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return refuses(ENOMEM) ? NULL : remember(libc_calloc(count, size));
}

void *realloc(void *block, size_t size) {
    if (size > 0 && refuses(ENOMEM))
        return NULL;
    forget(block);
    return remember(libc_realloc(block, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return refuses(ENOMEM) ? NULL : remember(libc_memalign(alignment, size));
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    void *made = aligned_alloc(alignment, size);
    if (made)
        *block = made;
    return made ? 0 : ENOMEM;
}

void free(void *block) {
    forget(block);
    libc_free(block);
}

#define IN_LIBC(call)                                                                              \
    ({                                                                                             \
        depth_in_libc++;                                                                           \
        __auto_type outcome = call;                                                                \
        depth_in_libc--;                                                                           \
        outcome;                                                                                   \
    })

void *dlopen(const char *path, int flags) {
    return IN_LIBC(NEXT(dlopen)(path, flags));
}

char *dlerror(void) {
    return IN_LIBC(NEXT(dlerror)());
}

/* Mappings. */

static long pages_in(size_t size) {
    return ((long)size + getpagesize() - 1) / getpagesize();
}

void *mmap(void *at, size_t size, int access, int flags, int fd, off_t offset) {
    void *made = refuses(ENOMEM) ? MAP_FAILED : NEXT(mmap)(at, size, access, flags, fd, offset);
    if (made != MAP_FAILED && is_counting && !(flags & MAP_FIXED))
        shortage->mapped_pages += pages_in(size);
    return made;
}

int munmap(void *at, size_t size) {
    int outcome = NEXT(munmap)(at, size);
    if (outcome == 0 && is_counting)
        shortage->mapped_pages -= pages_in(size);
    return outcome;
}

/* Threads and processes. */

int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *data) {
    int cause = refuses(EAGAIN) ? EAGAIN : IN_LIBC(NEXT(pthread_create)(thread, how, run, data));
    shortage->threads += cause == 0 && is_counting;
    return cause;
}

int pthread_join(pthread_t thread, void **result) {
    int cause = NEXT(pthread_join)(thread, result);
    shortage->threads -= cause == 0 && is_counting;
    return cause;
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *how, char *const words[], char *const variables[]) {
    return refuses(EAGAIN) ? EAGAIN : NEXT(posix_spawn)(pid, path, actions, how, words, variables);
}

int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *how, char *const words[], char *const variables[]) {
    return refuses(EAGAIN) ? EAGAIN : NEXT(posix_spawnp)(pid, name, actions, how, words, variables);
}

/* Descriptors, and the rest. */

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SCARCE(type, name, cause, failure, parameters, ...)                                        \
    type name parameters {                                                                         \
        return refuses(cause) ? failure : NEXT(name)(__VA_ARGS__);                                 \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

SCARCE(int, mprotect, ENOMEM, -1, (void *at, size_t size, int access), at, size, access)
SCARCE(int, ftruncate, ENOSPC, -1, (int fd, off_t size), fd, size)
SCARCE(int, fallocate, ENOSPC, -1, (int fd, int how, off_t at, off_t size), fd, how, at, size)
SCARCE(int, memfd_create, EMFILE, -1, (const char *name, unsigned flags), name, flags)
SCARCE(int, eventfd, EMFILE, -1, (unsigned count, int flags), count, flags)
SCARCE(int, timerfd_create, EMFILE, -1, (clockid_t clock, int flags), clock, flags)
SCARCE(int, epoll_create1, EMFILE, -1, (int flags), flags)
SCARCE(int, pipe2, EMFILE, -1, (int ends[2], int flags), ends, flags)
SCARCE(int, socket, EMFILE, -1, (int domain, int type, int how), domain, type, how)
SCARCE(int, socketpair, EMFILE, -1, (int domain, int type, int how, int ends[2]), domain, type, how,
       ends)
SCARCE(int, accept4, EMFILE, -1, (int fd, __SOCKADDR_ARG from, socklen_t *size, int flags), fd,
       from, size, flags)
SCARCE(int, inotify_init1, EMFILE, -1, (int flags), flags)
SCARCE(char *, mkdtemp, ENOSPC, NULL, (char *pattern), pattern)
SCARCE(int, fsync, ENOSPC, -1, (int fd), fd)
SCARCE(int, dup, EMFILE, -1, (int fd), fd)
SCARCE(FILE *, fopen, EMFILE, NULL, (const char *path, const char *mode), path, mode)
SCARCE(DIR *, opendir, EMFILE, NULL, (const char *path), path)

int epoll_ctl(int set, int what, int fd, struct epoll_event *event) {
    return what == EPOLL_CTL_ADD && refuses(ENOMEM) ? -1 : NEXT(epoll_ctl)(set, what, fd, event);
}

/* These pass on as many words as a call may have, as libc's own do. */
#define READ_WORDS(words, count, after)                                                            \
    long words[count]; /* NOLINT(bugprone-macro-parentheses) */                                    \
    va_list rest;                                                                                  \
    va_start(rest, after);                                                                         \
    for (size_t i = 0; i < (count); i++)                                                           \
        (words)[i] = va_arg(rest, long);                                                           \
    va_end(rest)

int open(const char *path, int flags, ...) {
    READ_WORDS(mode, 1, flags);
    return refuses(EMFILE) ? -1 : NEXT(open)(path, flags, *mode);
}

int openat(int directory, const char *path, int flags, ...) {
    READ_WORDS(mode, 1, flags);
    return refuses(EMFILE) ? -1 : NEXT(openat)(directory, path, flags, *mode);
}

int fcntl(int fd, int command, ...) {
    READ_WORDS(word, 1, command);
    bool creates = command == F_DUPFD || command == F_DUPFD_CLOEXEC;
    return creates && refuses(EMFILE) ? -1 : NEXT(fcntl)(fd, command, *word);
}

long syscall(long number, ...) {
    READ_WORDS(w, 6, number);
    if (number == SYS_pidfd_open && refuses(EMFILE))
        return -1;
    return NEXT(syscall)(number, w[0], w[1], w[2], w[3], w[4], w[5]);
}
