/* One program's state on disk: a checkpoint and the calls since, or its sessions; its runs' inputs;
 * and its clients' receipts. A thread of its own writes changes in order, many to one sync.
 *
 * A write that fails is tried again, and meanwhile the journal has a fault. If a reply waited for
 * it, the journal is broken instead: it writes no more, so that the refused call leaves no trace
 * once the program has gone back to what the disk has. */
#ifndef ROTA_STORE_JOURNAL_H
#define ROTA_STORE_JOURNAL_H

#include "program/program.h"
#include "state/change.h"
#include "store/store.h"

#include <rota/resident.h>

/* Of calls since the checkpoint, or the state's size if that is more. Then the next is due. */
#define LONG_JOURNAL_BYTES ((size_t)64 << 20)

/* A session's state is one value of SQLite's. */
#define MAX_SESSION_BYTES ((size_t)512 << 20)

typedef struct journal journal;

/* Only such a program has checkpoints. A flush stores all that any other has. */
static inline bool has_shared_state(const rota_program *program) {
    return rota_keeps_state(program) && !program->has_sessions;
}

/* The version whose changes it takes. */
typedef struct journal_program {
    rota_program *program; /* retained */
    const char *file;      /* its hash */
    bool is_durable;       /* or else no reply waits, and only checkpoints are written */
} journal_program;

typedef struct journal_options {
    store *store;
    const char *id; /* a digest, with which the names of its files begin */
    bool must_exist;
    journal_program version;
    rota_error fault; /* that the last journal of this id had; it stands until a write succeeds */

    /* It has got or lost a fault, or has grown long. Any thread, and under its lock. */
    void (*on_status_change)(void *context);
    void *context;
} journal_options;

/* The caller owns `*opened`. Fails with ROTA_SYSTEM, ROTA_INVALID or ROTA_NO_MEMORY. */
rota_status journal_open(const journal_options *options, journal **opened, rota_error *error);

/* What has not been flushed is dropped. Null is ignored. */
void journal_close(journal *self);

/* Returns the change's serial number, which rises by one. It never waits for the disk. If memory
 * runs out, the journal breaks. Any thread. */
uint64_t journal_append(journal *self, const state_change *change);

/* For a change that was made, and cannot be appended. Any thread. */
void journal_break(journal *self, const rota_error *cause);

/* The serial up to which replies may be sent. That is what has been synced, or with
 * `durable=false` all that has been appended. Any thread. */
uint64_t journal_safe_serial(journal *self);

/* `on_news` runs when that serial has risen or the journal has broken: on any thread, under the
 * journal's lock. Null takes it back, and returns once it is not running. */
void journal_watch(journal *self, void (*on_news)(void *context), void *context);

typedef struct journal_status {
    rota_error fault;          /* with ROTA_CLOSED */
    rota_error snapshot_fault; /* of the last checkpoint; calls are stored all the same */
    bool is_broken;
    bool is_dirty;      /* a checkpoint would store something */
    bool has_new_state; /* and that includes the shared state */
    bool is_long;
} journal_status;

/* Any thread. Neither waits for the disk. The first takes null for a journal with nothing amiss. */
journal_status journal_get_status(journal *self);
bool journal_has_fault(journal *self);

/* The functions below wait for the disk, and are for one thread at a time. They fail with
 * ROTA_SYSTEM, ROTA_NO_MEMORY, or ROTA_INVALID for what is damaged. */

/* Returns once all that can be written without a checkpoint is synced. */
rota_status journal_flush(journal *self, rota_error *error);

/* A checkpoint, in two halves, so that calls go on while a large one is written. Mark the state at
 * a moment when it has just the changes that were appended. That half is for any thread, and does
 * not wait. */
uint64_t journal_mark(journal *self, blob *state);
rota_status journal_checkpoint(journal *self, blob *state, uint64_t mark, rota_error *error);

/* For an upgrade, after a checkpoint and with no change since. */
void journal_set_program(journal *self, journal_program version);

/* Gives the resident the stored state, and the table the stored sessions. The resident is started
 * if there are calls to replay. */
rota_status journal_recover(journal *self, rota_resident *resident, session_table *sessions,
                            rota_error *error);

/* What has been flushed. Inputs and replies of another version's types are left out. The caller
 * clears `*extras`, even after a failure. */
rota_status journal_read_extras(journal *self, state_extras *extras, rota_error *error);
void clear_extras(state_extras *extras);

/* The latest that was appended or stored, or null. The caller owns a reference. Any thread. */
blob *journal_run_input(journal *self);

#endif
