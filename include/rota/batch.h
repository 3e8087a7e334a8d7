/* Continuous batching: requests join and leave a group at every step.
 *
 * A request is queued when it is accepted, and becomes an active member when there is room. Each
 * iteration hands the ready members to one callback. Every accepted request completes exactly once.
 *
 * Submit, cancel, resume, close and the statistics work from any thread, callbacks included. They
 * take no lock, and nothing in a group allocates after its creation. All callbacks but `perform`
 * run on the group's driver, one at a time. A forked child's copy of a group is closed. */
#ifndef ROTA_BATCH_H
#define ROTA_BATCH_H

#include "base.h"
#include "driver.h"
#include "timeline.h"

ROTA_BEGIN_DECLS

#define ROTA_MAX_CAPACITY (1 << 20)
#define ROTA_MAX_PRIORITY 1000 /* and as far below zero */
#define ROTA_MAX_WEIGHT 10000

typedef struct rota_group rota_group;

/* Names a request within its group. It is never 0, and never used again. */
typedef uint64_t rota_handle;

/* Steps. */

typedef enum rota_verdict {
    ROTA_UNMARKED = 0, /* the member fails */
    ROTA_CONTINUE = 1,
    ROTA_DONE = 2,
    ROTA_BLOCKED = 3, /* it keeps its place and its charge, and waits for a resume */
    ROTA_ERROR = 4,
} rota_verdict;

/* Members come in the order in which they became ready. */
typedef struct rota_member {
    /* To read. */
    void *data;
    rota_handle handle;
    uint64_t steps; /* that it has had before this one */

    /* To write. */
    uint64_t charge; /* what is reserved for it; change it to what its next step needs */
    rota_verdict verdict;
    rota_status status;  /* with ROTA_ERROR; the default is ROTA_FAILED */
    const char *message; /* with ROTA_ERROR; it must last until the member completes */

    uint64_t reserved[2];
} rota_member;

/* Gives every member a verdict. If it returns a failure, they all fail with that. */
typedef rota_status rota_step_callback(void *context, rota_member *members, size_t count,
                                       rota_error *error);

/* Split steps, for work that goes on elsewhere while the driver serves other groups. */

typedef enum rota_fence {
    ROTA_INLINE = 0,    /* it is over already */
    ROTA_ON_FD = 1,     /* it is over when `fd` is readable */
    ROTA_ON_POINT = 2,  /* it is over when `point` is reached */
    ROTA_ON_HELPER = 3, /* it is the group's `perform`, which runs on a thread of its own */
} rota_fence;

typedef struct rota_operation {
    rota_fence fence;
    int fd;              /* duplicated, and never read */
    rota_point point;    /* retained; a shared timeline needs a waiter */
    uint64_t timeout_ns; /* preset to the group's */
} rota_operation;

/* Starts one operation for the members, and says how it will end. The members stay where they are
 * until it has. If it returns a failure, nothing was started, and they all fail with that. */
typedef rota_status rota_start_callback(void *context, rota_member *members, size_t count,
                                        rota_operation *operation, rota_error *error);

typedef enum rota_ending {
    ROTA_OPERATION_FINISHED = 0,
    ROTA_OPERATION_TIMED_OUT = 1,
    ROTA_OPERATION_ABORTED = 2, /* by a close that cancels */
    ROTA_OPERATION_LOST = 3,    /* it cannot be awaited: a bad descriptor, a failed timeline */
} rota_ending;

/* Called once for each operation that was started. If that finished, this gives the verdicts, as a
 * step does. Otherwise it may still be running: `error` holds the cause, which this may rewrite,
 * and every member fails with it, whatever is marked or returned. */
typedef rota_status rota_collect_callback(void *context, rota_member *members, size_t count,
                                          rota_ending ending, rota_error *error);

/* Completion. It lives until the callback returns. */
typedef struct rota_result {
    void *data;
    rota_handle handle;
    rota_status status;
    const char *message; /* empty for ROTA_OK */
    uint64_t steps;      /* that were begun for it */
    bool is_in_use;      /* by an operation that did not finish: keep its buffers until `reclaim` */
} rota_result;

/* Zero means the default for every field but `size`. Give `step`, or else `start` and `collect`. */
typedef struct rota_group_options {
    size_t size; /* sizeof(rota_group_options) */

    rota_driver *driver; /* by default the group has one to itself, with a thread */
    uint32_t weight;     /* its share of the driver's time: 1 */

    uint32_t capacity;    /* live requests, whether queued or active: 1024, or `most_active` */
    uint32_t most_active; /* members, whether ready or blocked: the capacity */
    uint64_t budget; /* the most that members' charges add up to; by default they are ignored */

    uint64_t ageing_ns; /* waiting this long is worth one level of priority: 100 ms */
    uint64_t linger_ns; /* the wait for company, if nothing runs and no deadline is nearer: 0 */

    /* Of an operation: none. The next cannot start until a late one has ended. If that takes a
     * second timeout, requests that would step fail with ROTA_BUSY until it has. */
    uint64_t timeout_ns;

    void *context; /* the first argument of every callback */
    rota_step_callback *step;

    /* The request's room is free already, so this may submit another. */
    void (*complete)(void *context, const rota_result *result);

    /* A member has lost its reservation to one that ranks higher, and goes back to the queue. Free
     * what it held. It will need `*charge` to come back, which this may change. */
    void (*preempt)(void *context, void *data, uint64_t *charge);

    rota_start_callback *start;
    rota_collect_callback *collect;
    void (*perform)(void *context, rota_member *members, size_t count);

    /* A member was cancelled, or its deadline passed, while its operation is still out. Called at
     * most once for a member, which completes when the operation ends. */
    void (*hint_cancel)(void *context, const rota_member *member);

    /* Called once after each operation that did not finish, and before the next is started.
     * `is_safe` says that it has now ended, so its buffers can be reused. Otherwise the group will
     * never know: the operation was lost, or the group is being destroyed. */
    void (*reclaim)(void *context, bool is_safe);
} rota_group_options;

#define ROTA_GROUP_OPTIONS(...)                                                                    \
    (&(rota_group_options){.size = sizeof(rota_group_options), __VA_ARGS__})

/* The caller owns `*group`. Any thread.
 * Fails with ROTA_INVALID, ROTA_LIMIT, ROTA_NO_MEMORY or ROTA_SYSTEM. */
ROTA_API rota_status rota_group_create(const rota_group_options *options, rota_group **group,
                                       rota_error *error);

/* Closes with ROTA_CANCEL_ALL, waits for every completion and for `perform` to return, and frees
 * the group. No other thread may be in a call on it. Not from one of its driver's callbacks. For a
 * driver in your loop, call it on the loop's thread: it runs the driver meanwhile. Null is ignored.
 */
ROTA_API void rota_group_destroy(rota_group *group);

/* Zero means the default for every field but `size`. */
typedef struct rota_request {
    size_t size; /* sizeof(rota_request) */
    void *data;
    uint64_t charge;
    int32_t priority;       /* higher goes first */
    rota_deadline deadline; /* then it completes with ROTA_EXPIRED, between steps */
    rota_point signal;      /* retained; signalled or failed after `complete` has returned */
} rota_request;

#define ROTA_REQUEST(...) (&(rota_request){.size = sizeof(rota_request), __VA_ARGS__})

/* Hands in a request, which may complete before this returns. `*handle` is written before that,
 * unless `handle` is null. If the group is full, this waits for room until `until`: pass
 * ROTA_NO_WAIT not to. It never waits inside `perform` or one of the driver's callbacks. Do not
 * wait on the thread of a loop that runs the driver, nor with a lock that the callbacks take.
 *
 * Fails with ROTA_FULL, ROTA_CLOSED, ROTA_INVALID, or ROTA_LIMIT for a charge that can never fit.
 * The request was then not accepted, and does not complete. */
ROTA_API rota_status rota_group_submit(rota_group *group, const rota_request *request,
                                       rota_deadline until, rota_handle *handle, rota_error *error);

/* Returns true if the request is live. It then completes with ROTA_CANCELLED, even if the step that
 * it is in turns out to be its last, unless that was a batcher's and has changed state. Any other
 * handle is harmless. */
ROTA_API bool rota_group_cancel(rota_group *group, rota_handle handle);

/* Returns true if the request is live. If it is blocked, it becomes ready. If not, its next block
 * ends at once; several such resumes count as one. */
ROTA_API bool rota_group_resume(rota_group *group, rota_handle handle);

typedef enum rota_closing {
    ROTA_DRAIN = 0,      /* accepted requests run to their ends; blocked ones still need a resume */
    ROTA_CANCEL_ALL = 1, /* they complete with ROTA_CANCELLED, and an operation is given up */
} rota_closing;

/* Refuses all submits from now on, also those that wait. It may be called again, to turn a drain
 * into a cancel. Returns at once, with a point that is reached when every request has completed.
 * The point's timeline lives as long as the group. */
ROTA_API rota_point rota_group_close(rota_group *group, rota_closing how);

/* Each figure is exact, but they are not all of one instant. A request is counted before its
 * completion is called, as one of completed, cancelled and failed. */
typedef struct rota_group_stats {
    size_t size; /* set it to sizeof(rota_group_stats) */
    uint64_t queued, ready, blocked;
    uint64_t reserved; /* units of the budget */
    uint64_t iterations;
    uint64_t completed, cancelled, failed;
    uint64_t expired;  /* those of the failed whose deadlines passed */
    uint64_t rejected; /* submits that were refused */
    uint64_t preempted;
    uint64_t largest_vector;
    double mean_vector;
    uint64_t offloads; /* operations that were started, other than inline */
    uint64_t offload_timeouts, offload_errors;
    uint64_t hand_ins; /* submits, cancels and resumes that the driver has taken in */
} rota_group_stats;

/* Fills as much of `stats` as its size says. Fails with ROTA_INVALID. */
ROTA_API rota_status rota_group_get_stats(const rota_group *group, rota_group_stats *stats,
                                          rota_error *error);

ROTA_END_DECLS

#endif
