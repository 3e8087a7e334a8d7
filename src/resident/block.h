/* The block that a host shares with its worker. docs/shared-block.md describes each word.
 *
 * Every word has one writer, because over PCIe an update from both sides is not atomic. The host
 * keeps its own copy of what it writes, and checks all that it reads.
 *
 * A word that is "written last" is a release, and is read first with an acquire, so its neighbours
 * and the window may be relaxed or plain. Words that decide a sleep or a withdrawal are SEQ_CST on
 * both sides. */
#ifndef ROTA_RESIDENT_BLOCK_H
#define ROTA_RESIDENT_BLOCK_H

#include "base/invariant.h"
#include "base/ordering.h"
#include "base/tuning.h"

#include <rota/resident.h>

#include <stdalign.h>

#define ROTA_BLOCK_MAGIC 0x4B434C4241544F52 /* "ROTABLCK" */
#define ROTA_BLOCK_VERSION 2
#define ROTA_BLOCK_SLOTS 288
#define ROTA_BLOCK_CELLS 512
#define ROTA_SLOT_BITS 9

typedef char rota_block_text[512];

/* The host's words. */

enum {
    ROTA_CARRY_ON = 0,
    ROTA_HALT = 1,
    ROTA_EXIT = 2
};

typedef struct rota_orders {
    uint32_t shutdown;
    uint32_t wanted_state;
    uint32_t rings_always;
    uint32_t doorbell; /* nodes sleep on it */
    uint32_t seen_request;
} rota_orders;

typedef struct rota_record {
    uint64_t launches, spawns, crashes;
    int32_t pid, last_exit;
    uint64_t memory_bytes;
    uint32_t cpu_thousandths, cpu_count;
    int32_t nice;
    uint32_t is_idle, sandbox;
} rota_record;

#define ROTA_CELL_IS_RUN 1       /* a policy's, which a stop forestalls */
#define ROTA_CELL_WANTS_STATE 2  /* the state after the call goes at the end of the window */
#define ROTA_CELL_HAS_NO_UNDO 4  /* if the call fails, the state is spoiled */
#define ROTA_CELL_IS_STEP 8      /* of a batch, on the entry's rows in the annex */
#define ROTA_CELL_HAS_SESSION 16 /* whose state is at the end of the window, or in each row */
#define ROTA_CELL_READS_STATE 32 /* the worker's own, and only reads it */
#define ROTA_CELL_WRITES_STATE 64
#define ROTA_CELL_HOST_IS_BUSY 128 /* no task follows at once, and its CPU is wanted */
#define ROTA_STEP_ENTRY UINT16_MAX /* in the trace */

typedef struct rota_cell {
    uint32_t ticket; /* written last */
    uint16_t slot, entry;
    uint16_t flags, cpu;
    uint32_t length; /* of the inputs in lines of 64 bytes, or the members of a step */
    uint64_t sequence;
    uint64_t argument; /* where the window begins */
} rota_cell;

#define ROTA_WAKES_SLEEPER 1
#define ROTA_RINGS_BELL 2

/* Seldom written, so that nodes keep it in their caches. */
typedef struct rota_heed {
    uint64_t withdrawn; /* sequences up to this one are skipped, and get no answer */
    rota_cancel cancel;
    uint32_t listeners;
} rota_heed;

typedef struct rota_host_words {
    uint64_t magic;
    uint32_t version, size;
    alignas(ROTA_LINE) rota_orders orders;
    alignas(ROTA_LINE) uint32_t published;
    alignas(ROTA_LINE) rota_record record;
    alignas(ROTA_LINE) rota_heed heeds[ROTA_BLOCK_SLOTS];
    alignas(4096) rota_cell cells[ROTA_BLOCK_CELLS];
} rota_host_words;

/* The worker's words. */

#define ROTA_ASLEEP_MASK 0xFFFF
#define ROTA_ONE_NAP 0x10000

typedef struct rota_presence {
    uint64_t rest; /* how many nodes are asleep, and above that how many naps they have begun */
    uint32_t online, halted;
    uint32_t is_spoiled; /* the state is half changed, so the node has left */
} rota_presence;

/* Of a device's worker. The device only reads these. */
typedef struct rota_poller_words {
    uint64_t clock; /* for a device that has none */
    uint64_t launches;
    uint32_t leave;
} rota_poller_words;

typedef struct rota_fault {
    uint32_t claims;
    uint32_t status; /* written last */
    uint32_t node, ticket;
    rota_block_text message;
} rota_fault;

/* What a dying worker saw. */
typedef struct rota_death {
    uint32_t signal;
    uint32_t lacked_memory;
    uint64_t address;
} rota_death;

typedef struct rota_state_copy {
    uint64_t task; /* whose call left it */
    uint64_t checksum;
} rota_state_copy;

typedef struct rota_commit {
    uint64_t turn; /* its lowest bit picks the copy that is whole */
    rota_state_copy copies[2];
} rota_commit;

typedef struct rota_node_words {
    alignas(ROTA_LINE) uint64_t task; /* 0 between tasks */
} rota_node_words;

typedef struct rota_answer {
    alignas(ROTA_LINE) uint64_t sequence; /* written last */
    uint32_t status;
    uint32_t length; /* as in a cell, of the outputs */
    uint32_t cpu;
    uint64_t began, ended; /* a device leaves these alone */
} rota_answer;

typedef struct rota_trace_words {
    uint32_t number; /* 1 + its place in the count, and 0 while it is written */
    uint32_t ticket;
    uint16_t entry, node;
    uint32_t status;
    uint64_t began, ended;
} rota_trace_words;

typedef struct rota_worker_words {
    rota_presence presence;
    alignas(ROTA_LINE) uint32_t head;
    alignas(ROTA_LINE) uint64_t completions;
    uint32_t traced;
    alignas(ROTA_LINE) rota_mailbox mailbox;
    alignas(ROTA_LINE) rota_commit commit;
    alignas(ROTA_LINE) rota_death death;
    alignas(ROTA_LINE) rota_fault fault;
    alignas(ROTA_LINE) rota_poller_words poller;
    alignas(4096) rota_answer answers[ROTA_BLOCK_SLOTS];
    rota_node_words nodes[ROTA_MAX_NODES];
    rota_trace_words trace[ROTA_TRACE_LENGTH];
    rota_block_text messages[ROTA_BLOCK_SLOTS];
} rota_worker_words;

typedef struct rota_shared_block {
    rota_host_words host;
    rota_worker_words worker;
} rota_shared_block;

#define ROTA_IS_AT(field, offset) (offsetof(rota_shared_block, field) == (offset))
_Static_assert(ROTA_IS_AT(host.orders, 128) && ROTA_IS_AT(host.published, 256) &&
                   ROTA_IS_AT(host.record, 384) && ROTA_IS_AT(host.heeds, 512) &&
                   ROTA_IS_AT(host.cells, 8192) && ROTA_IS_AT(worker.presence, 24576) &&
                   ROTA_IS_AT(worker.head, 24704) && ROTA_IS_AT(worker.completions, 24832) &&
                   ROTA_IS_AT(worker.mailbox.counters, 24960) &&
                   ROTA_IS_AT(worker.mailbox.requests, 25088) && ROTA_IS_AT(worker.commit, 25216) &&
                   ROTA_IS_AT(worker.death, 25344) && ROTA_IS_AT(worker.fault, 25472) &&
                   ROTA_IS_AT(worker.poller, 26112) && ROTA_IS_AT(worker.answers, 28672) &&
                   ROTA_IS_AT(worker.nodes, 65536) && ROTA_IS_AT(worker.trace, 98304) &&
                   ROTA_IS_AT(worker.messages, 131072) && sizeof(rota_shared_block) == 278528 &&
                   sizeof(rota_cell) == 32 && sizeof(rota_heed) == 16 &&
                   sizeof(rota_trace_words) == 32,
               "devices and other builds share this layout");
_Static_assert(ROTA_BLOCK_SLOTS <= ROTA_BLOCK_CELLS && ROTA_BLOCK_SLOTS <= 1 << ROTA_SLOT_BITS,
               "every slot has a cell and a number");

/* Names one publication, and is never 0. */
static inline uint64_t rota_task_word(uint32_t slot, uint64_t sequence) {
    return sequence << ROTA_SLOT_BITS | slot;
}

/* A cell's or an answer's length, for that many bytes of ports. */
static inline uint32_t rota_length_word(size_t bytes) {
    return (uint32_t)(bytes / ROTA_ALIGNMENT);
}

/* All access goes through these. They assert the rule of one writer. */

static inline bool rota_is_host_word(const rota_shared_block *block, const void *word) {
    return (uintptr_t)word - (uintptr_t)&block->host < sizeof block->host;
}

static inline bool rota_is_worker_word(const rota_shared_block *block, const void *word) {
    return (uintptr_t)word - (uintptr_t)&block->worker < sizeof block->worker;
}

#define ROTA_READ(word, order) __atomic_load_n(&(word), __ATOMIC_##order)

#define ROTA_HOST_WRITE(block, word, value, order)                                                 \
    (ROTA_ASSERT(rota_is_host_word(block, &(word))), ROTA_STORE(&(word), value, order))

#define ROTA_HOST_RESET(block, is_halted, word, value)                                             \
    (ROTA_ASSERT((is_halted) && rota_is_worker_word(block, &(word))),                              \
     __atomic_store_n(&(word), value, __ATOMIC_RELEASE))

#define ROTA_WORKER_WRITE(block, word, value, order)                                               \
    (ROTA_ASSERT(rota_is_worker_word(block, &(word))), ROTA_STORE(&(word), value, order))

#define ROTA_WORKER_ADD(block, word, change)                                                       \
    (ROTA_ASSERT(rota_is_worker_word(block, &(word))),                                             \
     __atomic_fetch_add(&(word), change, __ATOMIC_SEQ_CST))

#endif
