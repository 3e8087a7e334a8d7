/* A resident's insides.
 *
 * Callers publish and settle their own tasks, under a brief lock. All else is done by one thread,
 * the supervisor, which sleeps while there are no tasks. Control functions run on it too. */
#ifndef ROTA_RESIDENT_RESIDENT_H
#define ROTA_RESIDENT_RESIDENT_H

#include "base/clock.h"
#include "base/error.h"
#include "resident/child.h"
#include "resident/hosting.h"
#include "resident/schedule.h"
#include "resident/windows.h"
#include "timeline/timeline.h"

#include <sys/queue.h>

/* Slots beyond the callers'. Of a policy's, two are out and one holds the last outputs. Then come
 * the replay's and the batcher's. */
#define ROTA_RUN_SLOTS 3
#define ROTA_OWN_SLOTS (ROTA_RUN_SLOTS + 2)

typedef enum rota_stage {
    ROTA_IDLE,
    ROTA_PARKED, /* accepted, and waiting in the host for a worker */
    ROTA_RINGED,
} rota_stage;

struct rota_task {
    /* These belong to whoever has it open. */
    alignas(ROTA_LINE) rota_resident *resident;
    uint32_t slot;
    rota_timeline *timeline;
    rota_program *program;   /* in which it was opened */
    const rota_entry *entry; /* null for a batch's step */
    rota_task_window window;
    rota_tensor *tensors;
    int64_t *dims; /* of those that vary */
    size_t tensor_room, dim_room;
    rota_sizes sizes;
    uint64_t first_version; /* the one whose entry it has */
    rota_session *session;  /* that it enters and copies; the batcher does that itself */
    bool has_session;       /* so it leaves the resident's state alone */
    size_t state_room;      /* of the version whose entry it has */
    rota_mirror mirror;     /* at the end of its window */
    bool is_batchers;
    uint32_t members;            /* of a step */
    bool continues_members;      /* so the step is let through a stop */
    bool passes_drain;           /* which waits for members whose steps come behind it */
    _Atomic uint64_t asleep_for; /* the sequence, while a thread sleeps on its answer */

    /* These are written under the lock. */
    _Atomic rota_stage stage;
    uint64_t sequence;
    uint64_t order; /* among all publications */
    uint32_t ticket;
    uint64_t version;            /* in which `entry_index` holds */
    uint16_t entry_index, flags; /* as in its cell */
    bool is_run, is_replay;
    rota_logged_call *logged; /* while it is on the ring, or null */
    bool is_orphan;           /* closed while it was out */
    uint32_t listeners;
    uint64_t expected; /* the highest sequence that the timeline has been asked about */
    rota_sponsor sponsor;
    rota_task *next_free;
    TAILQ_ENTRY(rota_task) link; /* while it is on the ring */
    void *request;               /* for the observer */

    rota_deadline stop_at;
    rota_status stop_status;
    rota_deadline kill_at; /* set once the worker has been told to stop it */
    bool has_overstayed;   /* the timeout, rather than its own deadline */
    bool is_aborted;       /* by rota_task_abort */
    bool is_interrupted;   /* by rota_task_interrupt */
    bool is_running;       /* at the supervisor's last look */
    uint64_t seen_running_at;

    uint64_t state_changes; /* the resident's, before it ran */
    rota_error answer;
};

/* The host's side of the ring, under the lock. */
typedef struct rota_ring {
    rota_orders orders;
    uint32_t published;
    uint32_t passed;    /* the head is known to have got this far */
    uint64_t last_rest; /* for which a node was last woken */
    uint64_t tickets;   /* in all; `published` is its wrapping twin */
    uint64_t awaited;   /* the highest count of completions that somebody sleeps on */
    uint32_t parked, ringed;
    TAILQ_HEAD(, rota_task) tasks; /* the ringed ones, by ticket */
    uint32_t nodes;                /* of the worker that has the block */
    bool has_poller;               /* which has to be told of each new listener */
    bool is_open;                  /* to new cells */
    bool is_away;                  /* nodes may be running */
    bool is_draining;              /* for an upgrade */
    bool has_members;              /* the worker holds iterative requests */
    bool has_changed;              /* a call has written the state since the snapshot */
    bool is_behind; /* the worker lacks the logged calls, so only their replay may run */
    bool is_garbled;
    bool has_served; /* this worker has given a good answer */
    bool is_patrolled;
    rota_deadline wakes_at; /* the supervisor, at the latest */
} rota_ring;

/* What a policy runs. */
typedef struct rota_runs {
    rota_task *tasks;
    bool is_out[ROTA_RUN_SLOTS];
    bool is_suspended;
    rota_run_schedule schedule;
    rota_timeline *count;
    pthread_mutex_t lock; /* for these, and for the version's inputs; it is taken first */
    rota_task *latest;
    uint64_t latest_number;
    void (*on_failure)(void *context, const rota_error *failure); /* or null */
    void *context;
} rota_runs;

typedef rota_status rota_command_function(rota_resident *resident, void *argument,
                                          rota_deadline until, rota_error *error);

typedef struct rota_command {
    rota_command_function *function;
    void *argument;
    rota_deadline until;
    rota_error *error;
    rota_status status;
    bool is_done;
} rota_command;

typedef enum rota_replay_progress {
    ROTA_REPLAYING,
    ROTA_REPLAYED,
    ROTA_REPLAY_BROKEN, /* it has to start over */
} rota_replay_progress;

typedef struct rota_replay {
    rota_replay_progress progress;
    size_t cursor;
    const rota_logged_call *call; /* that is out */
    uint32_t failures;
} rota_replay;

/* What only the supervisor touches. */
typedef struct rota_supervision {
    rota_child child, candidate;
    rota_resident_version *staged; /* which the candidate has loaded */
    bool staged_resets;
    int previous_bundle;
    bool is_halted, is_paused, is_replaced;
    bool is_starting;  /* somebody waits to hear why it will not */
    bool is_fresh;     /* the worker has not been launched yet */
    bool is_blameless; /* it is being killed for a caller's deadline or cancel */
    bool state_is_new; /* the snapshot is not what the worker has */
    bool wants_state;  /* a control function waits for an exact snapshot */
    bool owes_stop_news;
    rota_replay replay;
    uint64_t busy_ns;         /* about how long tasks have run since the snapshot */
    bool restarts_for_caller; /* the last crash was in a caller's task, on a shared resident */
    uint32_t crashes, caller_crashes; /* in a row; the second never give it up */
    uint64_t crashed_at, snapshot_at;
    rota_deadline restart_at, patrol_at, wake_at;
    uint64_t stall_ns, progress_at, patrolled_published, patrolled_answered;
    uint32_t seen_requests[ROTA_MAX_TARGETS];
} rota_supervision;

struct rota_resident {
    unsigned fork_depth;
    rota_shared_block *block;
    rota_task *tasks;
    uint32_t slot_count;
    int bell; /* the supervisor's */
    bool has_supervisor;
    pthread_t supervisor;
    _Atomic size_t references; /* the owner's, and those of timelines and grants */
    _Atomic uint32_t wish;     /* of a resident that was granted this one */
    _Atomic uint64_t deaths;   /* of workers; it rises before their tasks are answered */
    rota_pages block_pages;
    int block_fd;
    rota_windows windows;
    rota_timeline *completions;
    rota_sponsor completions_sponsor;

    alignas(ROTA_LINE) pthread_mutex_t lock;
    rota_resident_version *version; /* the supervisor changes it under both locks */
    rota_ring ring;
    rota_task *free;
    uint32_t openers; /* who wait for a free task */
    rota_resident_status figures;
    pthread_cond_t has_room, has_command_news;
    rota_command *command;
    bool is_ending, has_batcher, is_shared;
    rota_task_observer *observer;
    void *observer_context;
    uint64_t state_changes;
    rota_error loss;                      /* why the state is lost, or ROTA_OK */
    uint64_t counters[ROTA_MAX_COUNTERS]; /* the program's, while the worker is behind */
    rota_resident *grants[ROTA_MAX_TARGETS];

    /* By slot: a sequence that has been ended by another than its caller, and not yet announced. */
    _Atomic uint64_t notices[ROTA_BLOCK_SLOTS];
    rota_runs runs;
    rota_supervision own;
};

/* resident.c */

/* Refuses null, and a forked child's copy. */
rota_status rota_resident_check(const rota_resident *resident, rota_error *error);

/* Also refuses the supervisor's own thread. */
rota_status rota_resident_check_may_wait(const rota_resident *resident, rota_error *error);

void rota_resident_retain(rota_resident *resident);
void rota_resident_release(rota_resident *resident);
void rota_resident_ring_bell(const rota_resident *resident);

/* Waits on one of the conditions, under the lock. Returns false once `until` has passed. */
bool rota_resident_await(rota_resident *resident, pthread_cond_t *condition, rota_deadline until);

/* ring.c. These need the lock, and those that return a count ask for that many nodes to be woken
 * once it has been released. */

/* Empties the ring, and parks its tasks. No node may be running. */
void rota_ring_rewind(rota_resident *resident);

/* Also makes the block as new, for a worker that has none of it yet. */
void rota_ring_renew(rota_resident *resident);
void rota_ring_write_orders(rota_resident *resident);
void rota_ring_write_record(rota_resident *resident);
void rota_ring_set_counters(rota_resident *resident, const uint64_t *counters); /* or null: zeros */
bool rota_ring_is_intact(const rota_resident *resident);

rota_status rota_ring_accept(rota_task *task, rota_deadline deadline, unsigned *wakes,
                             rota_error *error);
unsigned rota_ring_put_replay(rota_task *task);
unsigned rota_ring_unpark(rota_resident *resident);

/* For tickets that may be stuck behind a slow task. */
unsigned rota_ring_nudge(rota_resident *resident);
unsigned rota_ring_rouse(rota_resident *resident, unsigned nodes);
void rota_ring_wake(rota_resident *resident, unsigned nodes); /* without the lock */

void rota_ring_listen(rota_task *task, uint32_t listeners);

/* The entry as the present version has it, for a task that is on the ring. */
static inline const rota_entry *rota_task_entry(const rota_task *task) {
    return &task->resident->version->program->entries[task->entry_index];
}

static inline bool rota_task_has_answer(rota_task *task) {
    return rota_timeline_value(task->timeline) >= task->sequence;
}

/* Takes in the worker's answer. With state, it first takes in those of earlier tickets. */
void rota_ring_settle(rota_task *task);

/* Ends the task with what is in its `answer`. */
void rota_ring_finish(rota_task *task);

/* Fills in the answer of a task that was stopped. */
void rota_task_explain_stop(rota_task *task);

/* Whether callers or the policy have tasks out. */
static inline bool rota_ring_has_work(const rota_ring *ring) {
    return ring->parked > 0 || (ring->ringed > 0 && !ring->is_behind);
}

/* changes.c: tasks that use the state. These need the lock. */

/* Just before a task's cell is written, and just after. The first returns the cell's flags. */
uint16_t rota_prepare_change(rota_task *task);
void rota_log_change(rota_task *task);

/* The task has succeeded. If it wrote the state, this tells the log and the observer. */
void rota_note_success(rota_task *task);

/* replay.c, on the supervisor. The first two need the lock, and no node may be running. */

/* The snapshot has become the whole state. */
void rota_forget_calls(rota_resident *resident);

/* The worker's state is gone or spoiled, and has to be rebuilt from the snapshot and the log. */
void rota_fall_behind(rota_resident *resident);

void rota_tend_replay(rota_resident *resident);

/* No caller's task may be running. */
void rota_lose_state(rota_resident *resident, const char *cause);
rota_status rota_check_not_lost(const rota_resident *resident, rota_error *error);

/* Fails unless the snapshot is the whole state. No node may be running. */
rota_status rota_check_snapshot(const rota_resident *resident, rota_error *error);

/* Whether a worker has to replay for a control function, even though it is stopped or held. */
static inline bool rota_owes_state(const rota_resident *self) {
    return self->own.wants_state && self->ring.is_behind && self->loss.status == ROTA_OK;
}

/* task.c */

/* As a cancel at that moment. */
void rota_task_cancel_at(rota_task *task, rota_deadline moment);

/* As a cancel, but the worker is killed after the grace even if the resident is shared. */
void rota_task_abort(rota_task *task);

/* Asks a task to stop, as a cancel does, but never kills its worker for going on. */
void rota_task_interrupt(rota_task *task);

rota_status rota_tasks_create(rota_resident *resident, rota_error *error);

/* Readies a task for an entry of that version. Without the lock. */
rota_status rota_task_bind(rota_task *task, const rota_resident_version *version,
                           const rota_entry *entry, rota_error *error);
void rota_task_unbind(rota_task *task);

/* Under the lock. */
void rota_task_set_free(rota_task *task);

/* Refuses null, a forked child's copy, and a task that is out. */
rota_status rota_task_check_idle(rota_task *task, rota_error *error);

/* task_window.c: a task's tensors, its sizes and its session. */

/* Makes room to describe the window of any of the program's entries. */
rota_status rota_task_make_room(rota_task *task, const rota_program *program, rota_error *error);

/* Describes the window at the entry's bounds. */
void rota_task_describe(rota_task *task);

/* Fails with ROTA_LIMIT unless the window has room for a session of the task's program. */
rota_status rota_task_check_room(const rota_task *task, rota_error *error);

/* The window's own mirror, for a session that has marks, and room. */
rota_mirror *rota_task_mirror(rota_task *task);

/* Before a publication: puts in the sizes and the session's state, and enters the session. */
rota_status rota_task_load(rota_task *task, rota_error *error);

/* Gives a session what a successful call has left: in the mirror, or if it is small in `room`. */
void rota_end_session_call(rota_session *session, const rota_entry *entry, rota_mirror *mirror,
                           const char *room);

/* After a publication, or after a refusal: leaves the session, with its new state if
 * `has_succeeded`. */
void rota_task_unload(rota_task *task, bool has_succeeded);

/* control.c, on the supervisor. */

rota_command_function rota_start_serving;

/* Sets `*hold`, and leaves it set if the nodes come to rest in time. */
rota_status rota_hold_nodes(rota_resident *resident, bool *hold, rota_deadline until,
                            rota_error *error);

/* watchdog.c, on the supervisor. All but the last need the lock. */

/* Finds out which tasks are running, and settles those that have answers. */
void rota_look_at_tasks(rota_resident *resident);
void rota_end_task(rota_task *task);

/* Enforces deadlines, and dooms a worker that is broken. Returns nodes to wake. */
unsigned rota_keep_watch(rota_resident *resident, uint64_t now);

/* Tells those who wait for the tasks that the supervisor has ended. */
void rota_announce_answers(rota_resident *resident);

/* recovery.c, on the supervisor. */

/* Copies the state out of a worker whose nodes are not running. Returns whether it was whole. */
bool rota_keep_state(rota_resident *resident);
void rota_offer_state(rota_resident *resident);

/* Ends the doomed worker, answers what it was running, and plans its restart. */
void rota_recover(rota_resident *resident);

/* Counts a crash, or a failure to start. */
void rota_note_crash(rota_resident *resident, const rota_error *cause);
void rota_give_up(rota_resident *resident, const rota_error *reason);

/* Ends every task that is out with this error. No node may be running. */
void rota_fail_all_tasks(rota_resident *resident, const rota_error *cause);

/* supervisor.c */

void *rota_supervise(void *resident);
bool rota_is_supervising(const rota_resident *resident);

/* Goes on supervising. Returns whether `is_over` came true before `until`. */
bool rota_supervise_until(rota_resident *resident, bool (*is_over)(rota_resident *),
                          rota_deadline until);

/* Has the supervisor run `function`, and waits for it. */
rota_status rota_resident_command(rota_resident *resident, rota_command_function *function,
                                  void *argument, rota_deadline until, rota_error *error);

static inline void rota_wake_supervisor_by(rota_resident *self, rota_deadline moment) {
    self->own.wake_at = rota_earlier(self->own.wake_at, moment);
}

void rota_set_run_state(rota_resident *resident, rota_run_state state);
void rota_attach(rota_resident *resident, rota_child *child, const rota_resident_version *version);

/* Makes the figures and the block's record tell of the present worker. */
void rota_note_worker(rota_resident *resident);

void rota_tell_news(rota_resident *resident, rota_news news, const char *text);

/* runs.c and requests.c, on the supervisor. */
void rota_plan_runs(rota_resident *resident); /* by the present version's options */
void rota_tend_runs(rota_resident *resident, uint64_t now);
void rota_heed_requests(rota_resident *resident);

/* Takes the requests as they stand for old news. Under the lock. */
void rota_forget_requests(rota_resident *resident);

#endif
