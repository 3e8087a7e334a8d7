/* What a worker needs of a device's driver. Each driver opens its libraries when it is first used.
 *
 * A worker has one device for its whole life and then exits, so nothing here is ever given back.
 * One thread calls all of it. */
#ifndef ROTA_DEVICE_DRIVER_H
#define ROTA_DEVICE_DRIVER_H

#include "program/file.h"

typedef struct device_facts {
    char name[128];
    char driver[128]; /* with its version */
    char pci[20];     /* such as "0000:3b:00.0", or empty */
    uint64_t memory_bytes;
    uint32_t units;      /* multiprocessors, or threads of a CPU */
    uint32_t lanes;      /* that a block should have */
    bool is_cpu;         /* so its kernels are machine code in the worker's process */
    bool may_live;       /* it has the atomics to share memory with the host while a kernel runs */
    rota_error unusable; /* ROTA_OK, or why Rota cannot use it */
} device_facts;

typedef uint64_t device_memory;

/* The arguments of the kernel `rota_serve`. */
enum {
    DEVICE_BLOCK,
    DEVICE_WINDOWS,
    DEVICE_ANNEX,
    DEVICE_MEMORY,
    DEVICE_ARGUMENTS
};

/* A missing library or device is ROTA_UNSUPPORTED, source that does not compile is
 * ROTA_BAD_PROGRAM, and a full device is ROTA_NO_MEMORY. Any other failure is ROTA_SYSTEM. */
typedef struct device_driver {
    const char *name;
    const char *dialect; /* the source that goes first: kernel/NAME.h */

    rota_status (*count)(unsigned *count, rota_error *error);
    rota_status (*describe)(unsigned index, device_facts *facts, rota_error *error);
    rota_status (*open)(unsigned index, rota_error *error);

    /* The caller frees `image->data`. `is_live` says that the source has ROTA_IS_LIVE. */
    rota_status (*compile)(const char *source, bool is_live, rota_bytes *image, rota_error *error);

    /* `*most_blocks` can certainly run at once, with that many lanes each. */
    rota_status (*load)(rota_bytes image, unsigned lanes, unsigned *most_blocks, rota_error *error);

    /* The memory holds anything. */
    rota_status (*allocate)(size_t size, device_memory *memory, rota_error *error);

    /* Maps whole pages of the host's. Whether they stay in step is for the caller to try. */
    rota_status (*share)(void *pages, size_t size, device_memory *memory, rota_error *error);

    /* Not while the kernel runs. They return when it is done, but a write without `waits` only goes
     * before the next launch: `from` must stay as it is until that has ended. */
    rota_status (*write)(device_memory to, size_t offset, const void *from, size_t size, bool waits,
                         rota_error *error);
    rota_status (*read)(device_memory from, size_t offset, void *to, size_t size,
                        rota_error *error);

    /* Starts the kernel, and does not wait for it. */
    rota_status (*launch)(unsigned blocks, const device_memory arguments[DEVICE_ARGUMENTS],
                          rota_error *error);

    /* Fails if the kernel has. With `waits`, returns only once it has ended. */
    rota_status (*check)(bool waits, bool *has_ended, rota_error *error);
} device_driver;

extern const device_driver opencl_driver, cuda_driver;

/* Null for any other name. */
const device_driver *find_driver(const char *name);

/* Opens the first of the libraries that is there, and sets each of `functions` from the name in the
 * same place. Both lists end with null. */
rota_status open_driver_library(const char *const *libraries, const char *const *names,
                                void **functions, rota_error *error);

/* Fails with the first error in a compiler's log. */
rota_status fail_to_compile(const char *log, rota_error *error);

#endif
