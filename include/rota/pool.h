/* The threads that run workgroups. */
#ifndef ROTA_POOL_H
#define ROTA_POOL_H

#include "base.h"
#include "cpus.h"
#include "kernel.h"

ROTA_BEGIN_DECLS

#define ROTA_MAX_THREADS 1024
#define ROTA_MAX_WORKGROUPS ((uint64_t)1 << 48)

/* Wherever a pool is asked for, null means "run on the calling thread". */
typedef struct rota_pool rota_pool;

/* Makes a pool in which `threads` threads work on a dispatch. The caller of a dispatch is one of
 * them, so `threads - 1` are started, with signals blocked. Zero means `rota_cpu_count()`.
 *
 * The caller owns `*pool`. A forked child may use and destroy its copy: all its work then runs on
 * the calling thread. Any thread. Fails with ROTA_LIMIT, ROTA_NO_MEMORY or ROTA_SYSTEM. */
ROTA_API rota_status rota_pool_create(unsigned threads, rota_pool **pool, rota_error *error);

/* Ends the threads and frees the pool. No dispatch may be running or submitted, and no instance may
 * use the pool afterwards. Not from one of the pool's own threads. Null is ignored. */
ROTA_API void rota_pool_destroy(rota_pool *pool);

/* The number of threads, the caller included; 1 for null. Any thread. */
ROTA_API unsigned rota_pool_threads(const rota_pool *pool);

/* Equals this loop, but in any order and on any of the pool's threads:
 *
 *     for (id.z = 0; id.z < grid.z; id.z++)
 *         for (id.y = 0; id.y < grid.y; id.y++)
 *             for (id.x = 0; id.x < grid.x; id.x++)
 *                 if (kernel(&(rota_kernel_frame){&grid, &id, arg_count, args}))
 *                     return ROTA_FAILED;
 *
 * After the first error no new workgroup starts, and `error` gets that kernel's message. No
 * workgroup is still running on return. The caller's floating-point mode is kept.
 *
 * Any thread, several at once, and from inside a kernel. Takes no lock and does not allocate.
 * Fails with ROTA_FAILED, or with ROTA_LIMIT past ROTA_MAX_WORKGROUPS. */
ROTA_API rota_status rota_pool_dispatch(rota_pool *pool, rota_kernel *kernel, rota_dim3 grid,
                                        const rota_kernel_arg *args, size_t arg_count,
                                        rota_error *error);

ROTA_END_DECLS

#endif
