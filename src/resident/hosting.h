/* What a server needs of a resident, beyond the public interface. */
#ifndef ROTA_RESIDENT_HOSTING_H
#define ROTA_RESIDENT_HOSTING_H

#include "program/program.h"
#include "program/step_time.h"

#include <rota/resident.h>
#include <rota/session.h>

/* State up to this size is copied after each call, and stored as it is. */
#define ROTA_SMALL_STATE_BYTES (16 << 10)

/* Where a version comes from: the first of these that is set. */
typedef struct rota_origin {
    int *bundle; /* if this is -1, it gets a descriptor of the new one, for the caller to close */
    rota_file *file; /* taken over by zeroing it */
    const char *path;
    rota_bytes bytes;

    bool drops_params;   /* nobody will read or replace them through the resident */
    rota_deadline until; /* for "prepare" */
} rota_origin;

/* As `rota_resident_create`. A bundle must have been made with the same back ends and memory limit.
 */
rota_status rota_resident_create_from(rota_origin origin, const rota_resident_options *options,
                                      rota_resident **resident, rota_error *error);

/* Its callers are strangers to each other. Call it before the first start.
 *
 * A deadline or a cancel then only asks a running task to stop, and its worker is killed at the
 * timeout alone. A crash during a caller's task fails that caller, never gives the resident up, and
 * does not make it unready. */
void rota_resident_share(rota_resident *resident);

/* For a task that is not out. Checks a caller's tensors, sets the sizes, and copies the inputs in.
 * Fails with ROTA_INVALID. */
rota_status rota_task_fill(rota_task *task, const rota_tensor *inputs, size_t input_count,
                           const rota_tensor *outputs, size_t output_count, rota_error *error);

/* Copies its outputs to tensors that have been checked. */
void rota_task_read(const rota_task *task, const rota_tensor *outputs);

/* Copies in packed inputs, and sets their sizes. Fails with ROTA_INVALID. */
rota_status rota_task_set_inputs(rota_task *task, rota_bytes inputs, rota_error *error);

/* Gives back the worker's copy of a session that its batcher will not be given again. Between two
 * of the session's calls, and on the batcher's driver. */
void rota_resident_forget_session(rota_resident *resident, const rota_session *session);

/* A task that wrote the resident's own state, and succeeded. All of it is lent. */
typedef struct rota_applied_task {
    void *request; /* a batcher's request's `data`, or null */
    bool is_run;
    rota_bytes inputs, outputs; /* of its window; without sizes, they are also packed */

    /* Just after it. Null on a device, if it is not small, or for a run unless some entry only
     * reads the state. */
    rota_bytes state;
    const rota_entry *entry;
    const rota_sizes *sizes;
} rota_applied_task;

typedef void rota_task_observer(void *context, const rota_applied_task *task);

/* The observer gets each such task once, in the order in which they ran, and before its caller can
 * have the answer. That includes one whose caller has given up, but not a replay. It runs on any
 * thread, under the resident's lock. Null takes it back. */
void rota_resident_observe(rota_resident *resident, rota_task_observer *observer, void *context);

/* Lends the state to `visit`, on the supervisor, at a moment when it has just the tasks that the
 * observer has had. Fails as `rota_resident_get_state` does. */
rota_status rota_resident_visit_state(rota_resident *resident,
                                      void (*visit)(void *context, rota_bytes state), void *context,
                                      rota_deadline until, rota_error *error);

/* Whether it refuses everything until its state is set or reset, since a replay failed or the
 * worker wrote over the state. */
bool rota_resident_has_lost_state(rota_resident *resident);

/* One version's times by step. They last through crashes, and a new version starts from none. */
typedef struct rota_profile_source {
    const rota_program *program;
    struct rota_resident_version *version;
} rota_profile_source;

/* Has the present version's worker time the steps of some tasks, from now until that moment. A
 * device's does not. The caller closes the result, which may outlive the resident. Any thread. */
rota_profile_source rota_profile_open(rota_resident *resident, rota_deadline until);
void rota_profile_close(rota_profile_source source);

/* Fills in the sum so far for each of the program's steps, and returns how many tasks were timed.
 * The worker wrote these, so they may be any numbers. */
uint64_t rota_profile_read(rota_profile_source source, rota_step_time *times);

/* An upgrade in its two halves, which `rota_resident_upgrade` does in turn.
 *
 * Staging loads the new version beside the old, which serves on. It replaces any that was staged.
 * `options` are those of the new version, or null to keep the old. Of them, `tasks`, `is_stopped`,
 * `context` and `on_news` are ignored. `*program` is as `rota_resident_program` would give it. */
rota_status rota_resident_stage(rota_resident *resident, rota_origin origin,
                                const rota_resident_options *options, bool resets,
                                rota_program **program, rota_error *error);

/* Hands over to the staged version. If that fails, nothing has changed, and none is staged. */
rota_status rota_resident_switch(rota_resident *resident, rota_deadline until, rota_error *error);

/* Drops the staged version, if there is one. */
void rota_resident_unstage(rota_resident *resident);

#endif
