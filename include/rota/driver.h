/* Drivers, which run batch groups, and helpers that spread work over them. */
#ifndef ROTA_DRIVER_H
#define ROTA_DRIVER_H

#include "base.h"
#include "cpus.h"
#include "timeline.h"

ROTA_BEGIN_DECLS

#define ROTA_MAX_GROUPS 1024 /* on a driver */

/* A driver runs all the callbacks of its groups, one at a time. When several groups have members
 * ready, it shares its time among them by weight. */
typedef struct rota_driver rota_driver;

/* Zero means the default for every field but `size`. */
typedef struct rota_driver_options {
    size_t size; /* sizeof(rota_driver_options) */
    rota_drive drive;
    const rota_cpus *cpus; /* where its own thread runs; by default, wherever the caller may */
} rota_driver_options;

#define ROTA_DRIVER_OPTIONS(...)                                                                   \
    (&(rota_driver_options){.size = sizeof(rota_driver_options), __VA_ARGS__})

/* The caller owns `*driver`. `options` may be null. Any thread.
 * Fails with ROTA_INVALID, ROTA_NO_MEMORY or ROTA_SYSTEM. */
ROTA_API rota_status rota_driver_create(const rota_driver_options *options, rota_driver **driver,
                                        rota_error *error);

/* Cancels whatever its groups still hold, waits for any `perform` to return, and ends the driver.
 * The groups are then closed, and still have to be destroyed. Not from one of its callbacks; for a
 * driver in your loop, on the loop's thread. Null is ignored. */
ROTA_API void rota_driver_destroy(rota_driver *driver);

/* For a driver in your loop: a descriptor that is readable while there may be work. The driver
 * owns it. */
ROTA_API int rota_driver_fd(const rota_driver *driver);

/* For a driver in your loop: waits for work until `deadline`, takes in what was handed in, and runs
 * at most one step. Pass ROTA_NO_WAIT from an event loop. Returns whether there is more to do at
 * once. One thread at a time. It does nothing inside a callback, or for a driver with a thread. */
ROTA_API bool rota_driver_run(rota_driver *driver, rota_deadline deadline);

/* The functions below cannot fail, and any thread may call them. */

/* Maps `size` bytes of key to a number below `count`, evenly, or to 0 if `count` is 0. The answer
 * is the same in every process and release. When `count` grows by one, the only keys that move are
 * those that go to the new number. */
ROTA_API uint32_t rota_route(const void *key, size_t size, uint32_t count);

/* Of the drivers whose CPUs are all near the device, or else of them all, the one with the fewest
 * groups. Null if `count` is 0. */
ROTA_API rota_driver *rota_driver_near(const char *device, rota_driver *const *drivers,
                                       size_t count);

ROTA_END_DECLS

#endif
