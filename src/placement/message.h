/* What the replicas of a program say to each other. A message is a head, and then pieces. */
#ifndef ROTA_PLACEMENT_MESSAGE_H
#define ROTA_PLACEMENT_MESSAGE_H

#include "placement/inputs.h"

#include <rota/program.h>

/* The sizes of a program's blobs, in which each tensor begins on a multiple of 64 bytes. */
typedef struct blob_sizes {
    const rota_entry *entries; /* lent */
    const rota_entry *main;    /* for runs and the show region; null if no entry suits them */
    size_t entry_count;
    size_t state; /* 0 with sessions */
    size_t session, edit, part;
    bool has_sessions;
    unsigned part_count; /* 0 unless it gives frames */
} blob_sizes;

/* The numbers are on the wire. */
typedef enum message_kind {
    /* To the owner. The piece is the input of `client`'s `sequence`, and its session's id follows
     * the head. `nanoseconds` is signed: how long it counts as having waited, its priority
     * included. It was first sent after the step `base`. */
    SAYS_CALL = 1,

    /* From the owner, or to it from the source: what has changed from `base` to `step`, or with a
     * base of 0 everything. Receipts follow the head. The pieces are the state, the runs' input,
     * sessions and replies, and any of them may be missing. */
    SAYS_UPDATE = 2,

    /* Among renderers. The piece is `part` of the frame at `step`. */
    SAYS_PART = 3,

    /* To a mirror. The pieces are all the parts of the frame at `step`. */
    SAYS_FRAME = 4,

    /* What was sent before this, and has not come, is lost. */
    SAYS_MARK = 5,

    /* It has had `serial`, holds `step`, has `stored` on its disk, and is done with the frames up
     * to `progress`. */
    SAYS_ACK = 6,

    /* Asks a renderer for a mark. */
    SAYS_NUDGE = 7,

    /* The sender is not in this epoch. */
    SAYS_LEFT = 8,

    /* To the owner: nobody waits for `client`'s `sequence` any more. */
    SAYS_WITHDRAW = 9,

    /* From the owner. The piece is the outputs of `client`'s `sequence`, after its step `number`.
     * It began to run when the owner was at `step`. */
    SAYS_OUTPUT = 10,
} message_kind;

enum {
    BEGINS_FRAME = 1, /* an update, on which renderers render */
    HAS_STATE = 2,    /* an update */
    HAS_RUN_INPUT = 4,
    HAS_ALL_SESSIONS = 8, /* rather than the changes to them */
    HAS_GAP = 16,         /* an ack: the last update built on one that was lost */
    HAS_GIVEN_UP = 32,    /* whatever an owner sends: its runs keep failing */
    STARTS_SESSION = 64,  /* a call */
    ENDS_SESSION = 128,
    HAS_TEXT_ID = 256,
    STREAMS = 512,
    IS_LAST = 1024, /* an output */
};

/* Little-endian, as is every machine that Rota runs on. */
typedef struct message_head {
    uint8_t kind, part;
    uint16_t flags;
    uint8_t input_kind, id_size, unused[2];
    uint32_t receipt_count, session_pieces;
    uint64_t era, epoch;
    uint64_t serial; /* counts what an owner has sent to this peer */
    uint64_t step, base;
    uint64_t stored;      /* the last step of this epoch that is known to be on the sender's disk */
    uint64_t progress;    /* on the bulk lane: it has sent all its parts up to this step */
    uint64_t number;      /* of the frame */
    uint64_t nanoseconds; /* a frame's wait; or to render a part, or in an ack a whole frame */
    client_id client;
    uint64_t sequence, fingerprint;
    uint32_t entry, padding;
    uint32_t costs[ROTA_MAX_PARTS]; /* in an update: microseconds for a recent frame's parts */
} message_head;

_Static_assert(offsetof(message_head, costs) == 128 && sizeof(message_head) == 256, "on the wire");

/* It borrows its pieces. */
typedef struct message {
    message_head head;
    const char *trailer; /* of the head */
    blob *const *pieces; /* after the head */
    size_t count;
} message;

/* Whether a receipt's reply is one that this program could have given. */
bool fits_program(const receipt *kept, const blob_sizes *sizes);

/* Checks every count and size against the program's. Fails with ROTA_INVALID. */
rota_status read_message(blob *const *pieces, size_t count, const blob_sizes *sizes, message *read,
                         rota_error *error);

/* For a message of any program. Returns false if it has no head. */
bool read_head(blob *const *pieces, size_t count, message_head *head);

/* A call's head, which the caller owns. Its one other piece is the input's data. Null if memory has
 * run out. */
blob *write_call(message_head head, const placed_input *input);

/* These are for a message that was read. What they return is borrowed from it. */

placed_input read_call(const message *call, const blob_sizes *sizes);

/* Null if it has not changed. */
blob *state_in(const message *update);
blob *run_input_in(const message *update);

/* Walks the receipts. `*piece` begins as 0. */
receipt read_receipt(const message *update, size_t index, size_t *piece);

/* Checks them, and adds them to the caller's table. Fails as `decode_sessions` does. */
rota_status read_sessions(const message *update, const blob_sizes *sizes, session_table *into,
                          rota_error *error);

/* All of it is lent. The blobs are null if they have not changed. */
typedef struct update_contents {
    blob *state, *run_input;
    const session_table *sessions;
    const ledger *receipts;
} update_contents;

/* It holds references. */
typedef struct piece_list {
    blob **items;
    size_t count;
} piece_list;

/* Returns false if memory has run out. Clear `*made` even then. */
bool write_update(message_head head, const update_contents *given, const blob_sizes *sizes,
                  piece_list *made);
void clear_pieces(piece_list *self);

#endif
