/* What runs one version's calls: on this machine, or wherever its fleet has placed it. Either way a
 * reply is given only once its journal has all that the call wrote or shows.
 *
 * tests/python/test_executors.py holds both to the same behaviour. */
#ifndef ROTA_SERVICE_EXECUTOR_H
#define ROTA_SERVICE_EXECUTOR_H

#include "base/error.h"
#include "fleet/fleet.h"
#include "program/sizes.h"
#include "resident/watching.h"
#include "service/settings.h"
#include "store/journal.h"

typedef struct executor executor;

/* It and all that it points to are the executor's, from its submission until `on_end`. */
typedef struct executor_call {
    const rota_entry *entry;
    rota_sizes sizes;     /* of every row */
    session_call session; /* it has an id if the entry uses a session's state, and may otherwise */
    size_t rows;          /* 1 if it has an id, or writes the state */
    char *const *inputs, *const *outputs; /* by port, the rows of each at their true size */
    int32_t priority;
    rota_deadline deadline;
    const char *client; /* or null */
    uint64_t sequence;
    bool sets_run_input; /* of one row, and then there are no outputs */

    /* Null unless it streams. The row's outputs are those of that step. */
    void (*on_step)(struct executor_call *self, size_t row, uint64_t step);

    /* Exactly once, and perhaps before `submit` returns. */
    void (*on_end)(struct executor_call *self);

    rota_step_meter meter; /* told of each row's steps, on the loop */

    rota_error outcome; /* it begins as ROTA_OK */
    bool is_provisional;
    void *own; /* the executor's */
} executor_call;

/* One row, packed. The caller owns the blob, which is null
 * if memory has run out. Any thread. */
blob *pack_inputs(const executor_call *call, size_t row);
blob *pack_outputs(const executor_call *call, size_t row);
void unpack_outputs(const executor_call *call, size_t row, const char *bytes);

typedef struct executor_status {
    const char *role;    /* in the fleet, or null; static */
    const char *refusal; /* why it takes no calls although its worker would, or null; static */
    bool has_runs;
    uint64_t runs, overruns;
    uint64_t queued, active;      /* rows */
    uint64_t steps, stepped_rows; /* since it was opened */
    rota_error failure;           /* why it has given up its runs, unless its resident tells that */
    uint64_t sessions;
    uint64_t expired_sessions; /* since it was opened */
} executor_status;

typedef struct latest_run {
    uint64_t number;
    bool has_frame;
    rota_frame_info frame;
} latest_run;

typedef struct executor_methods {
    /* On the event loop. None waits. */

    void (*submit)(executor *self, executor_call *call);

    /* The call ends as soon as it can. If it has begun, it may still be applied. */
    void (*cancel)(executor *self, executor_call *call);

    /* `worker` is its resident's status. */
    executor_status (*get_status)(executor *self, const rota_resident_status *worker);

    /* One row of outputs. Fails with ROTA_NOT_FOUND before the first. */
    rota_status (*get_latest)(executor *self, char *const *outputs, latest_run *run,
                              rota_error *error);

    /* On the thread of the program's job. */

    /* The shared state, which the caller releases. Unless `mark` is null, it gets `journal_mark` of
     * that state. */
    rota_status (*get_state)(executor *self, rota_deadline until, blob **state, uint64_t *mark,
                             rota_error *error);

    /* The resident was started or stopped. */
    void (*refresh)(executor *self);

    /* Ends its runs and frees it, once it has no calls. The resident keeps the state, and the
     * table the sessions, and the journal has been given every change. */
    void (*close)(executor *self, rota_deadline until);

    /* Puts the live sessions into an empty table, which the caller clears even after a failure.
     * Unless `only` is null, it takes just that one. Their states may be read only if asked for. */
    rota_status (*get_sessions)(executor *self, const session_id *only, bool wants_states,
                                session_table *into, rota_error *error);

    /* Between two calls, and with clients' receipts kept. It returns once a reply would be safe.
     * A session is refused as a call on it would be. */
    rota_status (*edit_state)(executor *self, const state_edit *edit, rota_deadline until,
                              rota_error *error);
} executor_methods;

struct executor {
    const executor_methods *methods;
    bool is_placed;
};

/* All of it outlives the executor, apart from the texts and settings. */
typedef struct executor_options {
    inbox *loop;
    rota_driver *driver;
    const store *store;
    const char *name, *file;
    json_t *record;
    const settings *settings;
    rota_resident *resident; /* with the state, and its runs suspended */
    rota_program *program;
    journal *journal;        /* null if the program has neither state nor runs */
    state_extras *extras;    /* lent */
    session_table *sessions; /* those that are live; the executor's alone while it is open */
    struct event_base *base; /* the loop's */
    rota_run_watcher *on_failed_run; /* on any thread */
    void *context;                   /* for that */
} executor_options;

/* From a job. */
rota_status open_local_executor(const executor_options *options, executor **opened,
                                rota_error *error);
rota_status open_placed_executor(fleet *in, const executor_options *options, executor **opened,
                                 rota_error *error);

/* As `get_state`, of a resident whose state no fleet holds. */
rota_status get_resident_state(rota_resident *resident, journal *of, rota_deadline until,
                               blob **state, uint64_t *mark, rota_error *error);

#endif
