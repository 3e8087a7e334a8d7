/* A server's place in a fleet. One thread of its own runs every placement, and one more for each
 * program calls that program's resident.
 *
 * Any other thread may call these, but only those that say "never waits" are for an event loop.
 * Callbacks run on the thread that opens the host's inbox. */
#ifndef ROTA_FLEET_FLEET_H
#define ROTA_FLEET_FLEET_H

#include "fleet/options.h"
#include "store/journal.h"
#include "threads/inbox.h"

#include <rota/resident.h>
#include <rota/show.h>

#define MAX_FLEET_PROGRAMS 1024
#define FLEET_DESCRIPTORS (12 * MAX_MACHINES)

typedef struct fleet fleet;

/* A program that the fleet runs on this machine, locally too. */
typedef struct hosted hosted;

/* A program's file from a peer. It is the host's until `fleet_note_loaded`. */
typedef struct fetched_program {
    const char *name, *hash;
    rota_bytes file; /* not checked yet */
    json_t *settings;
    bool is_tentative;  /* the change may yet fail, so refuse with ROTA_BUSY to replace a program */
    uint64_t upgrade;   /* for `fleet_stage_upgrade`, or 0 if the fleet has this version already */
    bool resets;        /* of an upgrade */
    bool has_own_state; /* the host sets it, with ROTA_BUSY, if its own program stores state */
} fetched_program;

typedef struct fleet_host {
    inbox *box;
    const char *url;
    const char *instance; /* as registry.h has it */
    void *context;
    void (*load)(void *context, fetched_program *fetched);

    /* Stores a state, or an encoded table of sessions, that is about to be replaced, and returns
     * once it is on the disk. It runs on that program's own thread. */
    rota_status (*keep)(void *context, const char *name, const rota_program *program,
                        rota_bytes state, rota_error *error);

    void (*log)(const char *event, const char *program, const char *text); /* on any thread */
} fleet_host;

/* It does not wait for etcd. The caller owns `*opened`; the options and texts must outlive it. */
rota_status fleet_open(const fleet_options *options, const fleet_host *host, fleet **opened,
                       rota_error *error);

/* Fails the orders and upgrades that are under way, and takes no more. It never waits. */
void fleet_begin_leaving(fleet *self);

/* On the host's thread, once no program is attached and no load is out. Null is ignored. */
void fleet_close(fleet *self);

/* Waits until etcd has this machine and what it says of its programs, or until `until`. */
void fleet_await_joined(fleet *self, rota_deadline until);

void fleet_note_loaded(fleet *self, fetched_program *fetched, const rota_error *outcome);

/* Says why there is no such program attached, so that none is fetched: `reason` if it cannot run
 * here, or "" if it is being changed. Null allows fetching again. */
void fleet_explain_absence(fleet *self, const char *name, const char *reason);

/* Returns whether it is pinned or split, or on its way to or from that. Unless it is null, `file`
 * then gets the hash of the version that is placed. */
bool fleet_is_placed(fleet *self, const char *name, digest *file);

/* The caller owns the result: the fleet, or with a name one program's placement, or null. It never
 * waits. */
json_t *fleet_describe(fleet *self, const char *name);

/* Orders */

/* `description` is lent, and null after a failure. */
typedef void order_callback(void *context, const rota_error *outcome, json_t *description);

/* These copy their texts. They fail at once, and never call back, with ROTA_INVALID or
 * ROTA_NO_MEMORY. They never wait. `from` is the machine whose copy to keep, or empty. */
rota_status fleet_place(fleet *self, const char *name, const char *mode, const char *spec_text,
                        const char *from, order_callback *on_end, void *context, rota_error *error);
rota_status fleet_forget_machine(fleet *self, const char *machine_text, order_callback *on_end,
                                 void *context, rota_error *error);

/* One version of a program, as this machine has stored it. All of it is lent. */
typedef struct program_version {
    const char *name, *hash;
    const char *file; /* its path */
    rota_program *program;
    uint64_t period_ns; /* as a run schedule has it */
    const char *alone;  /* the setting */
    json_t *settings;   /* for machines that fetch it */
    session_limits sessions;
    const char *base; /* the hash of the version that it was made from, or null */
} program_version;

/* Whether the leader has yet to answer an upgrade of that program. Not on the fleet's thread. */
bool fleet_is_upgrading(fleet *self, const char *name);

/* Upgrades of a placed program. One thread takes each through these three in turn. */

typedef struct fleet_upgrade fleet_upgrade;

/* This machine has loaded `next` beside the old version: for the upgrade that a `fetched_program`
 * named, or with an `id` of 0 for one that it now asks of the fleet. Returns once all members have,
 * and it is time to hold new calls and to finish the others. Fails with ROTA_BUSY or ROTA_CLOSED if
 * the upgrade is off, or if the fleet has left the base of `next`. End `*begun` even then. */
rota_status fleet_stage_upgrade(fleet *self, const program_version *next, uint64_t id, bool resets,
                                fleet_upgrade **begun, rota_error *error);

/* It has no calls left. Returns once it is to detach the old version, and attach the new. Fails as
 * the last does. */
rota_status fleet_await_switch(fleet_upgrade *self, rota_error *error);

/* Frees it. The machine that asked waits for the fleet's answer, and a refusal replaces `*outcome`,
 * which is returned. Null is ignored. */
rota_status fleet_end_upgrade(fleet_upgrade *self, rota_error *outcome);

/* Hosted programs */

typedef struct attachment {
    program_version version;
    const char *show;        /* a path */
    rota_resident *resident; /* with the journal's state, and its own runs suspended */
    journal *journal;        /* it outlives the attachment */
    bool is_durable;
    const state_extras *stored;
    session_table *sessions; /* the journal's. It is the fleet's until the program is detached. */

    /* The resident's, on the host's thread, with room for MAX_CALLS_OUT of the fleet's calls. Null
     * if every entry writes the shared state. It outlives the attachment. */
    rota_batcher *batcher;

    void (*on_failed_run)(void *context, const rota_error *failure); /* on the fleet's thread */
    void *context;
} attachment;

/* From then on only the fleet may touch the state, by a call or otherwise, or append to the
 * journal. Fails with ROTA_LIMIT if a piece of it is too large for a message, with ROTA_INVALID or
 * ROTA_UNSUPPORTED for a stored placement that it cannot read, and with ROTA_SYSTEM or
 * ROTA_NO_MEMORY. */
rota_status fleet_attach(fleet *self, const attachment *given, hosted **attached,
                         rota_error *error);

/* Fails its calls, and leaves in the resident the state that the journal has. A task that still
 * runs at `until` is cancelled. Null is ignored. */
void fleet_detach(hosted *self, rota_deadline until);

/* Has it look at once whether the resident has stopped or started. Runs that were given up
 * begin again. */
void hosted_refresh(hosted *self);

/* The caller releases `*state`. Unless `mark` is null, it gets `journal_mark` of that state. Fails
 * with ROTA_EXPIRED or ROTA_FAILED. One thread at a time. */
rota_status hosted_get_state(hosted *self, rota_deadline until, blob **state, uint64_t *mark,
                             rota_error *error);

/* Copies them, or unless it is null `only` that one, into an empty table. Fails with
 * ROTA_NO_MEMORY. */
rota_status hosted_get_sessions(hosted *self, const session_id *only, session_table *into,
                                rota_error *error);

/* It goes to the owner as a call does, and fails as one does. Not on the host's thread. */
rota_status hosted_edit_state(hosted *self, const state_edit *edit, rota_deadline until,
                              rota_error *error);

/* The rest are for the host's thread, and never wait. Calls are in hosted_calls.h. */

/* Copies out the frame on show. Fails with ROTA_NOT_FOUND before the first. */
rota_status hosted_get_frame(hosted *self, char *const *outputs, rota_frame_info *info,
                             rota_error *error);

typedef struct hosted_status {
    const char *role;    /* static */
    const char *refusal; /* why it takes no calls although its worker would, or null; static */
    rota_error failure;  /* why its runs were given up, if they were */
    bool has_runs;
    uint64_t runs, overruns, steps, queued, active, sessions, expired_sessions;
} hosted_status;

hosted_status hosted_get_status(hosted *self);

#endif
