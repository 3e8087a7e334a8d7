/* A batch group that runs a program. Each request is one call of an entry, or one run of an
 * iterative entry from its beginning to its end. A request that fails does so alone.
 *
 * Each entry has a queue of its own, and the entries that have requests take steps in turn. A step
 * runs the cheapest variants that cover its members.
 *
 * The calls of a session run one at a time, in the order of their submission. Calls that write the
 * shared state run one at a time, in the order of their priorities and arrivals, and a call that
 * reads it waits for every writer that was submitted before it. A call that has changed a session
 * or the shared state completes with ROTA_OK, even if it was cancelled during its step. */
#ifndef ROTA_BATCHER_H
#define ROTA_BATCHER_H

#include "base.h"
#include "batch.h"
#include "pool.h"
#include "program.h"
#include "session.h"
#include "tensor.h"

ROTA_BEGIN_DECLS

typedef struct rota_batcher rota_batcher;

/* Zero means the default for every field but `size`. Most are those of rota_group_options. */
typedef struct rota_batcher_options {
    size_t size;     /* sizeof(rota_batcher_options) */
    rota_pool *pool; /* for each step's work; it must outlive the batcher */
    rota_driver *driver;
    uint32_t weight;
    uint32_t capacity;
    uint32_t most_active; /* of each entry: by default, and at most, its largest batch size */
    uint64_t ageing_ns;
    uint64_t linger_ns;

    /* The shared state, which is in use while requests that need it are out. It must outlive the
     * batcher. By default the batcher has its own. Not for a resident's batcher. */
    rota_session *session;
} rota_batcher_options;

#define ROTA_BATCHER_OPTIONS(...)                                                                  \
    (&(rota_batcher_options){.size = sizeof(rota_batcher_options), __VA_ARGS__})

/* Reserves all the memory that requests will need. The caller owns `*batcher`, which keeps
 * `program` alive. `options` may be null. Any thread. Fails as `rota_group_create` does, and with
 * ROTA_INVALID if the session does not fit. */
ROTA_API rota_status rota_batcher_create(rota_program *program, const rota_batcher_options *options,
                                         rota_batcher **batcher, rota_error *error);

/* As `rota_group_destroy`. It also stops the step that is running, unless that writes state. */
ROTA_API void rota_batcher_destroy(rota_batcher *batcher);

/* For cancelling, closing and statistics; not for submitting or destroying. Any thread. */
ROTA_API rota_group *rota_batcher_group(rota_batcher *batcher);

/* Zero means the default for every field but `size`. The callbacks run on the driver. */
typedef struct rota_batcher_request {
    size_t size; /* sizeof(rota_batcher_request) */
    void *data;
    int32_t priority;
    rota_point signal;

    /* Then it completes with ROTA_EXPIRED, between steps. A step is itself stopped once all its
     * members' deadlines have passed, unless state in place is in this process. In a function with
     * a loop that the data ends, one member's deadline or cancel is enough; the others run again.
     * In an iterative entry the step first gets a grace to end by itself. */
    rota_deadline deadline;

    /* If the request is not done after this many steps, it fails with ROTA_LIMIT, and its outputs
     * are those of the last. By default, and at most, it is the entry's own limit. */
    uint64_t max_steps;

    /* Streaming: the outputs are written after every step, and then this is called, with `step`
     * counting from 1. It returns false to end the request there, as a success. */
    bool (*on_step)(void *data, uint64_t step);

    /* It may get, set and reset the state of the request's session, whose next call has not begun,
     * and get the shared state. If an earlier call of the session is still out, as after a cancel,
     * a set or a reset gets ROTA_BUSY. It may destroy a session that has no other call out. */
    void (*complete)(const rota_result *result);

    const char *entry; /* its name, which is not kept; by default the main one */

    /* The state that it works on, in place of the shared one. The session is in use until its last
     * request completes, and only a request that succeeds changes it. */
    rota_session *session;
} rota_batcher_request;

#define ROTA_BATCHER_REQUEST(...)                                                                  \
    (&(rota_batcher_request){.size = sizeof(rota_batcher_request), __VA_ARGS__})

/* `rota_group_submit`, for one request. The tensors are as for `rota_call`, at any alignment.
 * Their list is copied. Their data must stay valid, and the inputs unchanged, until the request
 * completes. Give it `complete` or `signal`, to learn when.
 *
 * Also fails with ROTA_BUSY if its session is in a call that is not this batcher's. */
ROTA_API rota_status rota_batcher_submit(rota_batcher *batcher, const rota_tensor *inputs,
                                         size_t input_count, const rota_tensor *outputs,
                                         size_t output_count, const rota_batcher_request *request,
                                         rota_deadline until, rota_handle *handle,
                                         rota_error *error);

ROTA_END_DECLS

#endif
