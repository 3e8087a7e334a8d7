/* Where things lie in the windows and in a version's annex. Host and worker each work it out from
 * the program. */
#ifndef ROTA_RESIDENT_LAYOUT_H
#define ROTA_RESIDENT_LAYOUT_H

#include "base/checked.h"
#include "program/marks.h"
#include "program/sizes.h"
#include "resident/block.h"
#include "resident/hosting.h"

/* The most state that a session may have in a program that was not made with sessions. */
#define ROTA_MAX_GUEST_STATE_BYTES ((size_t)256 << 20)

/* The stages of an iterative program work on members, which only a batch's steps keep. */
static inline bool rota_takes_tasks(const rota_entry *entry) {
    return !entry->is_stage || entry->program->kind != ROTA_KIND_ITERATIVE;
}

/* Whether the entry needs the resident's state, or a session's. */
static inline bool rota_uses_state(const rota_entry *entry) {
    return entry->reads_state && rota_keeps_state(entry->program);
}

static inline size_t rota_port_size(const rota_entry *entry, const rota_buffer *port,
                                    const rota_sizes *sizes) {
    return port->axes ? rota_true_size(entry, port, sizes) : port->size;
}

/* A window holds the entry's inputs, and then on a fresh line its outputs. */
static inline size_t rota_outputs_offset(const rota_entry *entry) {
    return rota_round_up(entry->inputs.size, ROTA_LINE);
}

static inline size_t rota_window_size(const rota_entry *entry) {
    return rota_outputs_offset(entry) + rota_round_up(entry->outputs.size, ROTA_LINE);
}

/* The room after that for a session's state, or for the copy that an observer may want. It costs
 * nothing until it is used, except on a device, which pins every window. */
size_t rota_state_room(const rota_program *program, bool may_be_on_device);

/* A session that has marks is not there, but in a mirror, and the room begins with its place. */
typedef struct rota_mirror_place {
    uint64_t offset;
    uint64_t is_in_annex; /* or else it is among the windows */
} rota_mirror_place;

/* A window's own mirror is at its end, so it outlasts calls of other entries. */
static inline size_t rota_window_room(const rota_entry *entry, size_t state_room) {
    return rota_window_size(entry) +
           (entry->reads_state || rota_has_marks(state_room) ? state_room : 0);
}

/* Describes the window's inputs and then its outputs, at the bounds. */
void rota_window_tensors(const rota_entry *entry, char *window, rota_tensor *tensors);

size_t rota_largest_window(const rota_program *program, size_t state_room);

/* What the host asks of a row. */
#define ROTA_ROW_WANTS_OUTPUTS 1
#define ROTA_ROW_HAS_SESSION 2
#define ROTA_ROW_ENDS 4 /* it takes no step, and is done with the state that it has reached */
#define ROTA_ROW_MAY_WAIT 8
#define ROTA_ROW_IS_BEGINNING 16

/* One member of a batch's step. Its inputs, its outputs and its session's state follow, or in place
 * of a state that has marks, the place of its mirror. */
typedef struct rota_step_row {
    alignas(ROTA_ALIGNMENT) uint64_t handle; /* the host writes these */
    uint64_t steps;
    uint32_t flags;
    uint32_t verdict; /* and the worker these */
    uint32_t status;
    uint32_t was_replayed;
    uint32_t arrival;
} rota_step_row;

/* The time of each step, which the worker measures only while the host wants it. */
typedef struct rota_profile_words {
    alignas(ROTA_ALIGNMENT) uint64_t wanted_until; /* the host writes this */
    uint64_t tasks;                                /* and the worker these */
    rota_step_time steps[];
} rota_profile_words;

/* The annex holds the copies of the state, each batched entry's rows, a step's messages, the
 * profile, and the batcher's mirrors. */
typedef struct rota_annex_layout {
    size_t state_size; /* 0 for an iterative program, whose requests' state is not kept */
    bool can_undo;     /* a failed call: the state is small, or not in place */
    bool is_logged;    /* the state is copied out only at a halt, and a death costs a replay */
    bool is_sparse;    /* the copies have marks, and only what is in use is written or read */
    size_t most_rows;  /* 0 if no entry is batched */
    size_t rows, messages, profile, mirrors;
    size_t mirror_count, mirror_stride;
    size_t size;
} rota_annex_layout;

rota_annex_layout rota_lay_out_annex(const rota_program *program);

/* One entry's rows. They keep their inputs while other entries take steps. */
typedef struct rota_rows_layout {
    size_t count; /* 0 unless it is batched */
    size_t offset, stride;
    size_t outputs, state; /* within a row */
} rota_rows_layout;

rota_rows_layout rota_lay_out_rows(const rota_annex_layout *annex, const rota_entry *entry);

static inline size_t rota_state_copy_size(const rota_annex_layout *layout) {
    return layout->is_sparse ? rota_state_extent(layout->state_size) : layout->state_size;
}

/* Between one of the annex's copies, and a state of the host's or the worker's own. */
void rota_copy_to_annex(const rota_annex_layout *layout, char *copy, const char *state);
void rota_copy_from_annex(const rota_annex_layout *layout, char *state, const char *copy);

static inline char *rota_state_copy_in(char *annex, const rota_annex_layout *layout,
                                       uint64_t turn) {
    return annex + turn % 2 * rota_state_copy_size(layout);
}

static inline rota_step_row *rota_row_in(char *annex, const rota_rows_layout *rows, size_t row) {
    return (rota_step_row *)(annex + rows->offset + row * rows->stride);
}

static inline char *rota_row_message_in(char *annex, const rota_annex_layout *layout, size_t row) {
    return annex + layout->messages + row * sizeof(rota_block_text);
}

static inline rota_profile_words *rota_profile_in(char *annex, const rota_annex_layout *layout) {
    return (rota_profile_words *)(annex + layout->profile);
}

uint64_t rota_state_checksum(const rota_annex_layout *layout, const char *state);
uint64_t rota_outputs_checksum(const rota_entry *entry, const rota_sizes *sizes,
                               const char *window);

#endif
