/* Asynchronous work: a call or a dispatch that waits for some points, and then signals others.
 *
 * It holds no thread while it waits. Once ready it runs on the pool, beside other work, and its
 * steps are spread over the pool as usual. Since no caller takes part, the pool starts one more
 * thread at its first submission. With a null pool, or in a forked child, the work runs on the
 * thread that makes it ready, as a timepoint's callback would. */
#ifndef ROTA_SUBMIT_H
#define ROTA_SUBMIT_H

#include "base.h"
#include "instance.h"
#include "pool.h"
#include "timeline.h"

ROTA_BEGIN_DECLS

#define ROTA_MAX_SUBMITTED (1 << 24) /* unfinished, in a process */

/* `message` is empty for ROTA_OK, and lives until this returns. The rules for a timepoint's
 * callback hold. It must not wait for other submitted work, which may be next on its thread. */
typedef void rota_finished(void *context, rota_status status, const char *message);

/* Zero means the default for every field but `size`. The lists are copied, and their timelines are
 * retained. */
typedef struct rota_submit_options {
    size_t size; /* sizeof(rota_submit_options) */

    /* The work starts when all of these are reached. If one fails first, the work ends at once with
     * that failure, and never runs. One that is reached after the submission stays so. */
    const rota_point *wait;
    size_t wait_count;

    /* These are signalled when the work succeeds, and failed with its error otherwise. A timeline
     * that has meanwhile passed its point fails too, since its waiters were released too early.
     * Points on one timeline must rise along the list, and be above any that the work waits for. */
    const rota_point *signal;
    size_t signal_count;

    /* Both are looked at before the work starts, and between a call's steps. A wait also ends at
     * the deadline, if its timeline has a waiter. To stop a wait sooner, fail its timeline. */
    rota_deadline deadline;
    const rota_cancel *cancel;

    /* Called exactly once, after the signals. */
    rota_finished *finished;
    void *context;

    rota_session *session; /* for a call: the state to work on, in place of the instance's own */
} rota_submit_options;

/* For C callers: ROTA_SUBMIT_OPTIONS(.signal = &(rota_point){done, 1}, .signal_count = 1) */
#define ROTA_SUBMIT_OPTIONS(...)                                                                   \
    (&(rota_submit_options){.size = sizeof(rota_submit_options), __VA_ARGS__})

/* `rota_call`, later, on the instance's pool. The tensors are checked now, and their list is
 * copied.
 *
 * The pool, the tensors' data, the session and the cancel must stay valid until the work has ended.
 * They are not touched once it begins to signal or fail its points, or calls `finished`. A failure
 * that came from elsewhere does not show that the work has ended.
 *
 * Calls on one instance run one at a time, in the order in which they become ready. One that meets
 * a direct call, on the instance or on its session, waits for it.
 *
 * Any thread, and from a callback. Allocates once. Fails with ROTA_INVALID, ROTA_LIMIT,
 * ROTA_NO_MEMORY or ROTA_SYSTEM, and then runs, signals and calls nothing. */
ROTA_API rota_status rota_submit_call(rota_instance *instance, const rota_entry *entry,
                                      const rota_tensor *inputs, size_t input_count,
                                      const rota_tensor *outputs, size_t output_count,
                                      const rota_submit_options *options, rota_error *error);

/* `rota_pool_dispatch`, later, on the same terms. The list of arguments is copied. The pool, and
 * what the arguments point to, must stay valid until the work has ended. */
ROTA_API rota_status rota_submit_dispatch(rota_pool *pool, rota_kernel *kernel, rota_dim3 grid,
                                          const rota_kernel_arg *args, size_t arg_count,
                                          const rota_submit_options *options, rota_error *error);

ROTA_END_DECLS

#endif
