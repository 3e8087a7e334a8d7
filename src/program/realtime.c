/* Finds the memory that calls use, and locks it. */
#include "base/checked.h"
#include "pool/slot.h"
#include "program/instance.h"
#include "program/packing.h"

#include <rota/realtime.h>

#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* A walk over the memory. The first only adds it up, so that a refusal can say what is needed. */
typedef struct walk {
    bool locks;
    size_t total;
    int cause;           /* the first failure's errno, or -1 if the heap ran out */
    const void *kernels; /* an address in the program's library of C kernels, or null */
} walk;

static void take(walk *self, const void *data, size_t size) {
    if (size == 0 || self->cause)
        return;
    size_t page = rota_page_size();
    self->total += rota_round_up((uintptr_t)data % page + size, page);
    if (self->locks && mlock(data, size) != 0)
        self->cause = errno;
}

static void take_arena(walk *self, const rota_arena *arena) {
    for (rota_pages block = {0}; rota_arena_next(arena, &block);)
        take(self, block.data, block.size);
}

/* The rest of the memory was given back when its weights were packed. */
static void take_read_pages(walk *self, const rota_program *program, rota_pages pages) {
    rota_readers readers;
    if (!rota_find_readers(program, (rota_bytes){pages.data, pages.size}, ROTA_READ_BY_CALLS,
                           &readers)) {
        self->cause = -1;
        return;
    }
    for (rota_bytes run = {pages.data}; rota_readers_next(&readers, &run);)
        take(self, run.data, run.size);
    free(readers.counts);
}

static void take_program(walk *self, const rota_program *program) {
    take(self, program, sizeof *program);
    take_arena(self, &program->arena);
    take(self, program->code.image.data, program->code.image.size);
    take(self, program->overlay.pages.data, program->overlay.pages.size);
    for (const rota_program *owner = program; owner; owner = owner->overlay.origin) {
        take(self, owner->packed.pages.data, owner->packed.size);
        take_read_pages(self, program, owner->file.pages);
        take_read_pages(self, program, owner->prepared_pages);
    }
    for (size_t i = 0; i < program->variants.count; i++) {
        const rota_variant *variant = program->variants.items[i];
        take(self, variant->operands, variant->operand_count * sizeof *variant->operands);
    }
    for (size_t i = 0; i < program->state.count; i++) /* for a reset */
        if (program->state.items[i].value)
            take(self, program->state.items[i].value, program->state.items[i].size);
}

/* Rota may be a part of the host's own file, which is then locked whole. */
static int take_library(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    walk *self = context;
    const uintptr_t wanted[] = {(uintptr_t)take, (uintptr_t)dl_iterate_phdr, (uintptr_t)nexttoward,
                                (uintptr_t)self->kernels};
    const ElfW(Phdr) *end = library->dlpi_phdr + library->dlpi_phnum;
    bool is_wanted = false;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < end; part++)
        for (size_t i = 0; part->p_type == PT_LOAD && i < ROTA_COUNT(wanted); i++)
            is_wanted |= wanted[i] - (library->dlpi_addr + part->p_vaddr) < part->p_memsz;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; is_wanted && part < end; part++)
        if (part->p_type == PT_LOAD)
            take(self, (void *)(library->dlpi_addr + part->p_vaddr), part->p_memsz);
    return 0;
}

/* The first thread's stack is mapped only as far down as it has been used. */
static __attribute__((noinline)) void grow_stack(size_t size) {
    volatile char *room = alloca(size);
    for (size_t at = size; at > 0; at -= rota_min(at, rota_page_size()))
        room[at - 1] = 0;
}

/* From its top to some way below `in_use`, which is null for a thread that is idle. */
static void take_stack(walk *self, pthread_t thread, const char *in_use) {
    pthread_attr_t attributes;
    void *bottom;
    size_t size;
    int cause = pthread_getattr_np(thread, &attributes);
    if (cause) {
        self->cause = cause == ENOMEM ? -1 : cause;
        return;
    }
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    size_t unused = in_use ? (uintptr_t)in_use - (uintptr_t)bottom : size;
    size_t margin = 2 * rota_page_size();
    if (unused > size || unused < 2 * margin) /* as on a coroutine's own stack */
        return;
    size_t depth = rota_min(ROTA_LOCKED_STACK_BYTES, unused - 2 * margin);
    /* The lowest page stays unlocked. A stack that grew from a locked one would count against
     * RLIMIT_MEMLOCK, and crash there. */
    if (in_use)
        grow_stack(depth + margin);
    take(self, (char *)bottom + unused - depth, size - unused + depth);
}

static void take_pool(walk *self, const rota_pool *pool) {
    take(self, pool, sizeof *pool);
    take(self, pool->workers, pool->threads * sizeof *pool->workers);
    take(self, pool->ranges, ROTA_POOL_SLOTS * pool->threads * sizeof *pool->ranges);
    for (unsigned i = 1; pool->fork_depth == rota_fork_depth() && i < pool->threads; i++)
        take_stack(self, pool->workers[i].thread, NULL);
}

static void take_instance(walk *self, const void *item) {
    const rota_instance *instance = item;
    take(self, instance->pages.data, instance->pages.size);
    take(self, instance, sizeof *instance);
    take_arena(self, &instance->arena);
    take_program(self, instance->program);
    if (instance->pool)
        take_pool(self, instance->pool);
    take_stack(self, pthread_self(), __builtin_frame_address(0));
    take(self, &errno, sizeof errno);
    take(self, (const void *)&rota_this_worker, sizeof rota_this_worker);
    struct link_map *kernels;
    void *library = instance->program->code.library;
    if (library && dlinfo(library, RTLD_DI_LINKMAP, (void *)&kernels) == 0)
        self->kernels = kernels->l_ld;
    dl_iterate_phdr(take_library, self);
    rota_now(); /* the clock's own pages cannot be locked, and stay once they are touched */
}

static void take_session(walk *self, const void *item) {
    const rota_session *session = item;
    take(self, session, sizeof *session);
    take(self, session->state, rota_state_extent(session->size));
}

static rota_status lock(void (*take_all)(walk *, const void *), const void *item,
                        rota_error *error) {
    walk sum = {0};
    take_all(&sum, item);
    errno = sum.cause;
    if (sum.cause > 0)
        return rota_fail_errno(error, "cannot find the stack in /proc/self/maps");
    size_t kibibytes = sum.total >> 10;
    /* Caches are reserved whatever their size, and touching them all would end the process. */
    if (sum.total / rota_page_size() > (size_t)sysconf(_SC_PHYS_PAGES))
        return rota_fail(error, ROTA_NO_MEMORY, "cannot lock %zu KiB: the machine has less",
                         kibibytes);
    walk locking = {.locks = true, .cause = sum.cause};
    take_all(&locking, item);
    if (locking.cause == 0)
        return ROTA_OK;
    if (locking.cause < 0)
        return rota_fail_memory(error);
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if ((locking.cause == ENOMEM || locking.cause == EPERM) && limit.rlim_cur != RLIM_INFINITY)
        return rota_fail(error, ROTA_LIMIT,
                         "cannot lock %zu KiB: RLIMIT_MEMLOCK allows the process %zu KiB in all. "
                         "Raise it, as with `ulimit -l`, or give the process CAP_IPC_LOCK",
                         kibibytes, (size_t)(limit.rlim_cur >> 10));
    errno = locking.cause;
    return rota_fail_errno(error, "cannot lock %zu KiB", kibibytes);
}

rota_status rota_instance_lock_memory(rota_instance *instance, rota_error *error) {
    if (!instance)
        return rota_fail(error, ROTA_INVALID, "the instance is null");
    if (rota_has_guests(instance->program))
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "cannot lock wasmtime's memory: export the program for this CPU");
    ROTA_TRY(rota_instance_enter(instance, error));
    rota_status status = lock(take_instance, instance, error);
    rota_instance_leave(instance);
    return status;
}

rota_status rota_session_lock_memory(rota_session *session, rota_error *error) {
    if (!session)
        return rota_fail(error, ROTA_INVALID, "the session is null");
    return lock(take_session, session, error);
}
