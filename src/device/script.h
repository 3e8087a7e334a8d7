/* What a worker lays out in device memory, and the device reads. Both compile this file.
 *
 * Plans become a script of 64-bit words. A node is a team of blocks. Its first lane follows the
 * script and chooses each action, and then all its lanes do that action between two barriers. So
 * steps keep their order, and each kernel is compiled once. */
#ifndef ROTA_DEVICE_SCRIPT_H
#define ROTA_DEVICE_SCRIPT_H

/* An address in the script is a space in its top byte, and an offset below. */
#define ROTA_SPACE_SHIFT 56

enum {
    ROTA_IN_MEMORY, /* the device's own: the script, texts and constants */
    ROTA_IN_BLOCK,
    ROTA_IN_ANNEX,
    ROTA_IN_INPUTS,
    ROTA_IN_OUTPUTS,
    ROTA_IN_SCRATCH,
    ROTA_IN_STATE,
    ROTA_IN_MEMBERS,
    ROTA_SPACES
};

/* Each is followed by the words that its comment lists. A target is a place in the script, and a
 * text is an offset in memory. */
enum {
    ROTA_OP_END,
    ROTA_OP_KERNEL, /* which, text, grid x y z, the count of arguments, and an address and size each
                     */
    ROTA_OP_COPY,   /* list, size, to, its stride, from, its stride */
    ROTA_OP_FAIL,   /* status, text */
    ROTA_OP_JUMP,   /* target */
    ROTA_OP_UNLESS_TRUE,  /* address of a bool, target */
    ROTA_OP_UNLESS_EQUAL, /* address of a u32, value, target */
    ROTA_OP_IF_BELOW,     /* address of a u32, value, target */
    ROTA_OP_SET_TURNS,    /* depth, count */
    ROTA_OP_UNLESS_TURN,  /* depth, target; or else it takes one turn */
    ROTA_OP_SET,          /* address of a u32, value */
    ROTA_OP_RAISE,        /* address of a u64 */
};

/* A copy moves one row for each pair of row numbers in its list. */
enum {
    ROTA_LIST_IN,
    ROTA_LIST_OUT,
    ROTA_LIST_NONE /* row 0 to row 0 */
};

/* Unless a comment says otherwise, a place is an offset in memory. */
typedef struct rota_device_entry {
    uint64_t script, undo; /* `undo` runs after a failure, unless it is 0 */
    uint64_t body;         /* the script without its copy for `undo`, which a session needs not */
    uint64_t input_length, output_length, outputs_offset, window_size;

    /* For the steps of a batch. */
    uint64_t sizes, most_rows;
    uint64_t rows, row_size; /* in the annex */
    uint64_t seats;          /* its rota_device_rows, within a team's memory */
    uint64_t begin, keep;    /* scripts, or 0 unless it is iterative */
    uint64_t members, spare_members;
} rota_device_entry;

/* One batch size. Its script copies rows in, steps them, and copies them out. */
typedef struct rota_device_size {
    uint64_t rows, script;
    uint64_t done; /* the offset of the flags among its outputs */
} rota_device_size;

/* At the start of memory. Unless a comment says otherwise, each is an offset in memory. */
typedef struct rota_device_setup {
    /* The worker writes these before each launch, and the nodes then share them. */
    uint64_t launched_at;  /* on the host's clock */
    uint64_t clock_offset; /* 0 until the first node sets it, under is_traced */
    uint64_t windows_size;
    uint64_t most_polls; /* of an empty ring before a node leaves, or 0 */
    uint32_t head, traced;
    uint32_t is_polled; /* only the node that sets it reads the ring */
    uint32_t is_traced; /* likewise, writes the trace */

    uint64_t script, entries, entry_count, state, spare_state, state_size;
    uint64_t teams, team_bytes, team_blocks;
    uint64_t scratch, inputs, outputs; /* within a team's memory */
    uint64_t messages;                 /* in the annex */
} rota_device_setup;

/* What a node keeps for each row of a batch, and for each member of a step. */
typedef struct rota_device_row {
    uint64_t handle;      /* of the row's tenant, or 0 */
    uint32_t member;      /* 1 + the member that has this row in this step, or 0 */
    uint32_t row;         /* 1 + this member's row, or 0 if it has none */
    uint32_t pairs[2][2]; /* by list: to, from */
    uint32_t is_padding;  /* and has kept in step with row 0 since it was copied from there */
    uint32_t row_count;   /* in row 0: the rows that the entry's last step left */
} rota_device_row;

#define ROTA_DEVICE_NESTING 65

typedef struct rota_team {
    uint32_t arrived, generation; /* the barrier */
    uint32_t faults;
    uint32_t padding[29];

    uint64_t action; /* a place in the script, or 0 to leave */
    uint64_t bases[ROTA_SPACES];
    uint32_t list_lengths[2];

    /* The first lane's own. */
    uint64_t next, undo, turns[ROTA_DEVICE_NESTING];
    uint64_t sequence, began, clock_offset, replays;
    uint32_t phase, status, ticket, slot, entry, length, is_step;
    uint32_t cursor, row_count, size, has_acted;
    uint32_t has_no_undo; /* of the task; after it, set only if it spoiled the state */
    char fault[256], message[508];
} rota_team;

#endif
