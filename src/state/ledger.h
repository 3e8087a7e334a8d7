/* The last input of each client, with its reply. It travels with the state, so whoever goes on from
 * that state knows which inputs are in it. */
#ifndef ROTA_STATE_LEDGER_H
#define ROTA_STATE_LEDGER_H

#include "program/sizes.h"
#include "state/sessions.h"

#include <rota/base.h>

#include <sys/queue.h>

#define MAX_CLIENTS 16384
#define KEPT_REPLY_BYTES ((size_t)64 << 20) /* in a fleet, two for each member at least */
#define LEDGER_BUCKETS 1024

typedef struct client_id {
    uint64_t words[2];
} client_id;

static inline bool is_same_client(client_id a, client_id b) {
    return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

typedef enum reply_kind {
    NO_REPLY, /* it needs none, or has been dropped for room */
    REPLY_OUTPUTS,
    REPLY_STATE,   /* the one whose frame is the reply */
    REPLY_FAILURE, /* the message */
} reply_kind;

typedef struct receipt {
    client_id client;
    uint64_t sequence, step;
    reply_kind kind;
    rota_status status;
    blob *reply;
    uint32_t entry;       /* whose outputs the reply is, as an index in the program's */
    uint64_t fingerprint; /* of the call, or 0 for the inputs of runs */
} receipt;

/* Tells a repeat from another call under the same number, which must not get its reply. It stays
 * the same through upgrades, and is never 0. */
uint64_t fingerprint_of(const rota_entry *entry, const rota_sizes *sizes, const session_id *id);

typedef struct ledger_line {
    TAILQ_ENTRY(ledger_line) link; /* in the order of their steps */
    LIST_ENTRY(ledger_line) in_bucket;
    receipt receipt;
} ledger_line;

typedef struct ledger {
    TAILQ_HEAD(ledger_lines, ledger_line) lines;
    LIST_HEAD(, ledger_line) buckets[LEDGER_BUCKETS];
    ledger_line *first_with_reply; /* none before it has one */
    size_t count, bytes, most_bytes;
} ledger;

void open_ledger(ledger *self, size_t most_bytes);
void clear_ledger(ledger *self);

const receipt *find_receipt(const ledger *self, client_id client);

/* What a request that is no later than this receipt is told. After ROTA_OK, unless it sets the
 * runs' input, the receipt has its reply. */
rota_status check_repeat(const receipt *found, uint64_t sequence, uint64_t fingerprint,
                         bool sets_run_input, rota_error *error);

/* Lines are taken ahead, so that a step can be written whole or not at all. */
typedef struct spare_lines {
    ledger_line *first;
} spare_lines;

/* Returns false, with none taken, if memory has run out. */
bool reserve_lines(spare_lines *spares, size_t count);
void free_lines(spare_lines *spares);

/* Uses a spare line, and retains the reply. The step is no earlier than any in the ledger. Past the
 * limits, the oldest replies go, and then the oldest clients. */
void write_receipt(ledger *self, spare_lines *spares, const receipt *written);

/* Whether the receipt of a later step than this may have gone, for lack of room. */
bool may_have_forgotten(const ledger *self, uint64_t step);

/* The first line with a later step, or null. */
const ledger_line *lines_after(const ledger *self, uint64_t step, size_t *count);

#endif
