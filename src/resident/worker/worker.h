/* A worker's side: the loaded program, and the nodes that take its tasks. The same code runs in a
 * thread of the host and in a process of its own. */
#ifndef ROTA_RESIDENT_WORKER_H
#define ROTA_RESIDENT_WORKER_H

#include "base/gate.h"
#include "batch/roster.h"
#include "resident/channel.h"
#include "resident/layout.h"

#include <pthread.h>

typedef struct rota_worker rota_worker;

typedef struct rota_node {
    alignas(ROTA_LINE) rota_worker *worker;
    uint32_t index;
    pthread_t thread;
    rota_instance *instance;
    rota_tensor *tensors;
    rota_gate host; /* only says on which CPU the last task was published */
    rota_patience patience;
    uint32_t requests; /* their sum, when the host was last told */
} rota_node;

/* What a batch's steps need. */
typedef struct rota_stepper {
    pthread_mutex_t lock; /* never contended, but each step may come to another node */
    rota_roster *roster;
    rota_member *members;      /* those of a step's rows that take the step */
    rota_member_order *orders; /* by row */
} rota_stepper;

/* Which tasks are timed. One is at a time, and its node owns all but the first two fields. */
typedef struct rota_profiler {
    _Atomic uint64_t lapsed; /* a `wanted_until` that has passed, so the clock need not be read */
    _Atomic bool is_taken;
    uint64_t second; /* of the clock */
    uint32_t tasks;  /* timed in that second */
} rota_profiler;

/* Checks a task and does it. `*length` is for its answer. */
typedef rota_status rota_work_function(rota_node *node, const rota_cell *task, uint32_t *length,
                                       rota_error *error);

/* What runs the tasks: this process's own threads, or a device. */
typedef struct rota_engine {
    /* Takes over `file`, and sets the worker's program and layout. */
    rota_status (*load)(rota_worker *worker, const rota_load_letter *letter, rota_file *file,
                        rota_reply_letter *reply);
    rota_status (*attach)(rota_worker *worker, rota_error *error);

    /* One launch, after which the annex has the state, unless that is spoiled. */
    void (*run)(rota_worker *worker, bool loads_state);
} rota_engine;

struct rota_worker {
    const rota_engine *engine;
    rota_work_function *work;
    rota_program *program;
    rota_pool *pool;
    rota_session *state; /* that its nodes share; null if it keeps none, or is a device's */
    rota_annex_layout layout;
    rota_stepper stepper;
    rota_profiler profiler;
    rota_arena arena;

    rota_shared_block *block;
    rota_pages block_pages, windows, annex;
    int bell;

    rota_node *nodes;
    uint32_t node_count, threads_started;
    bool guards_state; /* since several nodes share it */
    alignas(ROTA_LINE) _Atomic bool has_spinner;
    _Atomic int32_t state_users; /* nodes that read it, or -1 for one that writes it */
    _Atomic bool has_blocked;    /* a node has gone to sleep on a ticket that had to wait for it */

    /* Node 0 is the worker's first thread, and starts and awaits the others with these. */
    alignas(ROTA_LINE) pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t launches;
    uint32_t away;
    bool is_ending;
};

/* What a worker in a process of its own adds. */
typedef struct rota_worker_hooks {
    /* Closes the sandbox, and opens the file's C kernels inside it. */
    rota_status (*confine)(const rota_load_letter *load, rota_file *file, uint32_t *sandbox,
                           rota_error *error);
    /* Gets the block, and null before that goes away. */
    void (*attached)(rota_shared_block *block);
    const rota_engine *device_engine;
    /* Narrows the sandbox, once a wasm target has been loaded in it. */
    rota_status (*compiled)(rota_error *error);
} rota_worker_hooks;

/* A worker's whole life. Returns when the host has closed `channel`. */
void rota_worker_serve(int channel, const rota_worker_hooks *hooks);

/* threads.c */
extern const rota_engine rota_thread_engine;
void rota_threads_disband(rota_worker *worker);

/* node.c */

/* Takes tasks until the host asks for a halt or an exit, or the state is spoiled. */
void rota_node_run(rota_node *node);

bool rota_is_spoiled(const rota_shared_block *block);
bool rota_must_leave(const rota_shared_block *block);
bool rota_has_ticket(const rota_shared_block *block);
uint32_t rota_sum_of_requests(const rota_shared_block *block);

/* Sleeps for that many nodes, unless there is a ticket that may begin, or an order to leave. May
 * return early. */
void rota_nap(rota_worker *worker, uint32_t nodes);

/* work.c */

rota_work_function rota_node_work;

/* Checks a cell against the program and the shared memory, and finds its entry. */
rota_status rota_check_task(const rota_worker *worker, const rota_cell *task,
                            const rota_entry **entry, rota_error *error);

/* Copies a request's sizes out of shared memory, and checks them. */
rota_status rota_read_sizes(const rota_entry *entry, const char *inputs, rota_sizes *sizes,
                            rota_error *error);

/* Finds a session's state from its room in a window or a row. Fails if the place is impossible. */
rota_status rota_find_session(const rota_worker *worker, char *room, char **state,
                              rota_error *error);

/* Says that the annex's copy of that turn, which equals `state`, is whole. */
void rota_worker_seal_state(rota_worker *worker, uint64_t turn, uint64_t task, const char *state);

/* Copy the state to and from the annex. */
void rota_worker_commit(rota_worker *worker, uint64_t task);
void rota_worker_load_state(rota_worker *worker);

/* profiler.c */

/* The table to time this task's steps in, or null if it is not to be timed. A task that gets one
 * calls the second function when it ends. */
rota_step_time *rota_profiler_begin(rota_worker *worker);
void rota_profiler_end(rota_worker *worker);

/* stepper.c */

rota_status rota_stepper_create(rota_worker *worker, rota_error *error);

/* Gives each of the entry's first `count` rows a step and a verdict. */
void rota_step_rows(rota_worker *worker, const rota_entry *entry, size_t count,
                    const rota_cancel *cancel, rota_step_time *times);

#endif
