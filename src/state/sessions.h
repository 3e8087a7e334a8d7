/* A program's sessions by id. A table holds either all that are live, or the changes to those, in
 * which a null state means that the session has ended.
 *
 * It has no clock and no lock: times are given to it, and it is for one thread at a time. */
#ifndef ROTA_STATE_SESSIONS_H
#define ROTA_STATE_SESSIONS_H

#include "state/session_state.h"

#include <rota/base.h>

#include <sys/queue.h>

#define MAX_SESSION_ID 128     /* bytes */
#define MAX_SESSIONS (1 << 20) /* of a program, whatever its settings */

/* As in Triton, the number 7 and the text "7" are two ids. All zeros means no id. */
typedef struct session_id {
    uint8_t size;
    bool is_text;
    char bytes[MAX_SESSION_ID]; /* UTF-8, or a number's decimal digits; not terminated */
} session_id;

/* Both give no id for 0 and for "". The second fails with ROTA_LIMIT. */
session_id session_id_of_number(uint64_t number);
rota_status session_id_of_text(const char *text, size_t size, session_id *id, rota_error *error);

/* As a command line or a query has it: a number's digits, or else text. Double quotes around it
 * make any text. Fails with ROTA_INVALID for no id, and with ROTA_LIMIT. */
rota_status parse_session_id(const char *text, session_id *id, rota_error *error);

/* For one that is not trusted. No id is not valid. */
bool is_valid_session_id(const session_id *id);

/* An order, as by `memcmp`. */
int compare_session_ids(const session_id *a, const session_id *b);

/* The same on every machine, and in every release. */
uint64_t hash_session_id(const session_id *id, uint64_t seed);

/* What a call asks of a session. A start on a live id begins that session again. */
typedef struct session_call {
    session_id id;
    bool starts, ends;
} session_call;

/* Whether the call, if it succeeds, changes the state or the set of sessions. */
static inline bool changes_state(const rota_entry *entry, const session_call *call) {
    return entry->writes_state || call->starts || call->ends;
}

typedef struct session_limits {
    size_t count, bytes; /* the second is of all their states */
    uint64_t idle_ns;
} session_limits;

typedef struct session {
    TAILQ_ENTRY(session) link; /* the longest idle first */
    struct session *next_in_bucket;
    session_id id;
    blob *state; /* see session_state.h; it holds a reference */
    uint64_t used_at;

    /* For the table's owner. They begin as zeros. */
    uint64_t step;
    size_t patched_bytes;
    void *own;
} session;

typedef struct session_table {
    TAILQ_HEAD(session_list, session) all;
    session **buckets;
    size_t count, bucket_count;
} session_table;

/* Neither allocates, and a table that was cleared is still open. It must not be moved. */
void open_sessions(session_table *self);
void clear_sessions(session_table *self);

/* Null if there is none. */
session *find_session(const session_table *self, const session_id *id);

/* Adds or replaces one, as used at `now`, and retains `state`. Returns null, with nothing changed,
 * if memory has run out; replacing never fails. */
session *put_session(session_table *self, const session_id *id, blob *state, uint64_t now);

void touch_session(session_table *self, session *used, uint64_t now);
void drop_session(session_table *self, session *ended);

/* Puts each of `from` into `self`, sharing its state. False if memory ran out on the way. */
bool copy_sessions(session_table *self, const session_table *from);

/* The same, with `shift_ns` added to their times. Unless `only` is null, it takes just that one. */
bool select_sessions(session_table *self, const session_table *from, const session_id *only,
                     uint64_t shift_ns);

/* As `copy_sessions`, but those that have ended are dropped. */
bool apply_sessions(session_table *self, const session_table *changes, uint64_t now);

/* When the first of `all` will have been idle for too long, or ROTA_NO_DEADLINE. */
rota_deadline next_expiry(const session_table *self, const session_limits *limits);

/* The most that a program with so many bytes of state may have. */
size_t most_sessions(const session_limits *limits, size_t state_size);

/* Whether a call with an id may begin. `starting` counts sessions that are not in the table yet,
 * but whose start has begun. Fails with ROTA_INVALID for a session that is not live, and with
 * ROTA_FULL for a start past a limit. */
rota_status check_session_call(const session_table *self, const session_call *call,
                               const session_limits *limits, size_t state_size, size_t starting,
                               rota_error *error);

/* If it is that function's message, the part of it that follows the id. Otherwise null. */
const char *after_session_id(const char *message);

/* A table as bytes, without its times. Equal tables give equal bytes, and one with no sessions
 * gives none. The caller owns the result, which is null if memory has run out. */
blob *encode_sessions(const session_table *self, size_t state_size);

/* Puts the sessions in untrusted `bytes` into `self`, as used at `now`. Ended ones are damage
 * unless `are_changes`. Fails with ROTA_INVALID or ROTA_NO_MEMORY, and may then have put some. */
rota_status decode_sessions(session_table *self, rota_bytes bytes, size_t state_size,
                            bool are_changes, uint64_t now, rota_error *error);

/* How many sessions `bytes` has before any damage. It makes none: a few bytes may stand for a large
 * state. */
size_t count_encoded_sessions(rota_bytes bytes, size_t state_size);

/* The most bytes that so many sessions encode to. */
size_t encoded_sessions_size(size_t count, size_t state_size);

#endif
