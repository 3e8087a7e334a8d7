/* A loaded program. Everything that a call needs has been looked up and checked. */
#ifndef ROTA_PROGRAM_PROGRAM_H
#define ROTA_PROGRAM_PROGRAM_H

#include "base/memory.h"
#include "ops/quantize.h"
#include "ops/view.h"
#include "program/backends.h"
#include "program/code/code.h"
#include "program/expression.h"
#include "program/file.h"

#include <rota/instance.h>

#include <stdatomic.h>
#include <string.h>

#define ROTA_MAX_NESTING 64
#define ROTA_MAX_STEPS (1 << 22)   /* in a variant */
#define ROTA_MAX_BUFFERS (1 << 20) /* in a list of inputs, outputs, constants and so on */
#define ROTA_MAX_ENTRIES 1024      /* definitions in a manifest, and variants of one entry */
#define ROTA_MAX_VARIANTS 4096     /* in all */
#define ROTA_MAX_COUNTER_NAME 63   /* bytes, without the terminator */

typedef enum rota_buffer_kind {
    ROTA_INPUT,
    ROTA_OUTPUT,
    ROTA_SCRATCH,
    ROTA_STATE,
    ROTA_CONSTANT,
    ROTA_MAILBOX,
    ROTA_CARRIED, /* a row for each request, changed in place: a member, or a session's state */
    ROTA_SIZES,
} rota_buffer_kind;

typedef struct rota_buffer {
    rota_port port;
    rota_buffer_kind kind;
    size_t size;
    size_t offset;      /* among the instance's buffers of this kind */
    const char *value;  /* a constant, or initial state; null means zeros */
    size_t alignment;   /* what a caller's memory needs in order to be used in place */
    uint32_t first_use; /* of an input, an output or a carried one: 1 + an operand's index, or 0 */
    bool is_written;    /* likewise */
    bool is_overread;   /* code may read on to a multiple of 64 bytes from its start */
    const rota_expression *const *axes;    /* null unless one varies; null for each that is fixed */
    const rota_quantization *quantization; /* or null; the form of a parameter's `value` */
    uint32_t index;                        /* in its list */
    bool is_sparse, stays;                 /* see caches.h */
    size_t home_offset;                    /* of a carried one's row in a home */

    bool is_in_guest;                  /* wasm kernels use it; see code/guest.h */
    size_t guest_address;              /* of the copy of a constant, or the mirror of state */
    struct rota_buffer *next_in_guest; /* of the constants */
} rota_buffer;

/* Whether steps can use the buffer at an address outside a guest. LLVM widens loads that it takes
 * to be aligned, and those must not reach another page, which may not be mapped. */
static inline bool rota_suits(const rota_buffer *self, const char *place) {
    const uintptr_t smallest_page = 4096;
    const uintptr_t last = (uintptr_t)place + self->size - 1;
    const size_t past = self->is_overread ? -self->size % ROTA_ALIGNMENT : 0;
    return !self->is_in_guest && ((uintptr_t)place & (self->alignment - 1)) == 0 &&
           last % smallest_page + past < smallest_page;
}

static inline rota_bytes rota_stored_bytes(const rota_buffer *self) {
    return (rota_bytes){self->value, self->quantization ? self->quantization->size : self->size};
}

typedef struct rota_buffers {
    rota_buffer *items;
    size_t count;
    size_t size; /* of all of them, each aligned */
} rota_buffers;

/* Fills in a tensor for each, at its offset in `data`. */
static inline void rota_describe_buffers(const rota_buffers *buffers, const char *data,
                                         rota_tensor *tensors) {
    for (size_t i = 0; i < buffers->count; i++)
        tensors[i] =
            (rota_tensor){buffers->items[i].port.type, (char *)data + buffers->items[i].offset};
}

/* The part of a buffer that a step reads or writes. */
typedef struct rota_operand {
    rota_buffer *buffer;
    rota_view view;
    size_t offset, size;
    bool is_written;
    bool is_packed;    /* the step reads a packed copy instead */
    uint32_t next_use; /* of the same input or output, like `first_use` */
    unsigned access;   /* as it was loaded: see rota_access */
} rota_operand;

typedef struct rota_step rota_step;
typedef struct rota_run rota_run;

typedef struct rota_plan {
    const rota_step *steps;
    size_t count;
    unsigned depth;                 /* of nesting, counting itself */
    double cost;                    /* in nanoseconds, as estimated */
    double skipped_cost;            /* of that, what would be saved if all of its rows were spare */
    const struct rota_plan *forked; /* or null: the same work, with some branches run at once */
} rota_plan;

/* `args` are the step's operands, as addresses in this call. */
typedef rota_status rota_step_function(const rota_step *step, const rota_kernel_arg *args,
                                       rota_run *run);

struct rota_step {
    rota_kernel *lone_kernel; /* set if the step is one workgroup, which needs no `function` */
    rota_step_function *function;
    const void *detail;
    uint32_t first_operand, operand_count;
    bool is_guest;     /* it enters a guest, and so keeps to the calling thread */
    bool polls;        /* its kernel calls rota_poll_stop */
    bool is_opaque;    /* its operands say little of its work */
    bool skips_rows;   /* that have no request, if its variant does */
    bool is_resumable; /* a run may pause inside its plans */

    /* For people. */
    const char *op, *name;
    const char *outside; /* code that it calls which may allocate, lock or enter the kernel */
    uint64_t workgroups; /* the most that it is cut into; 0 if it does no work of its own */
    uint32_t number;     /* within the variant */
    uint32_t source_count;
    const uint32_t *sources; /* rows of the program's table; see sources.h */

    uint32_t plan_count; /* a loop's test and body, a conditional's branches, a called plan */
    const rota_plan *plans;
};

/* A value for each of an entry's named sizes. The rest are 0. */
typedef struct rota_sizes {
    int32_t of[ROTA_MAX_SIZES];
} rota_sizes;

/* An entry compiled for some rows and some sizes. Its buffers are padded to the largest of those.
 */
typedef struct rota_variant {
    const rota_program *program;
    const rota_entry *entry;
    uint32_t index; /* among the program's */
    size_t rows;    /* the leading axis of its ports, or 0 if they have none */
    size_t size_count;
    rota_sizes least, most; /* that it serves */
    rota_buffers inputs, outputs, scratch;
    rota_buffers carried; /* the first rows of the entry's, at the same offsets; or none */
    rota_plan plan;
    rota_operand *operands;
    size_t operand_count, step_count;
    size_t first_step;                         /* its steps' place among all of the program's */
    size_t shared_workspace, thread_workspace; /* bytes that steps borrow while they run */
    size_t branches; /* the most that may run at once, each with its own workspace; or 0 */
    double cost;     /* an estimate of its time, in nanoseconds */
    bool may_fail;   /* other than by a deadline or a cancel */
    bool reads_state, writes_state; /* the second implies the first */
    bool is_parallel;
    bool work_varies; /* with the inputs, so one call's time says little of the next */
    bool may_not_end; /* it has a loop that the data ends, and that stops when it is told to */
    bool calls_outside;
    bool is_long;     /* a "begin" that may be paused */
    bool has_homes;   /* some of `carried` stay */
    bool marks_state; /* it writes a state that has marks, where that lies */

    /* For each piece of a sparse state, whether it is written in a way that no undo log sees. */
    const bool *overwrites;
    const uint8_t *mirrors; /* null, or for each piece, how it uses a guest's mirror of that */
    bool enters_guest;      /* one of its steps does */
} rota_variant;

enum {
    ROTA_MIRROR_USED = 1,
    ROTA_MIRROR_WRITTEN = 2,
};

/* Of its operand "@sizes". */
static inline size_t rota_sizes_bytes(const rota_variant *variant) {
    return (variant->rows ? variant->rows : 1) * variant->size_count * sizeof(int32_t);
}

typedef struct rota_variants {
    rota_variant **items;
    size_t count;
} rota_variants;

/* The axis of an input from which a size follows, once those before it are known. */
typedef struct rota_size_source {
    uint32_t size, input, axis;
} rota_size_source;

/* An iterative request's home: a copy of the state if it needs one, and then its member, with the
 * sparse buffers last. Buffers that do not stay are there only while a long "begin" writes them. */
typedef struct rota_home_layout {
    size_t state_size, sparse_offset, size;
    bool has_caches; /* that stay, so each row needs a home */
} rota_home_layout;

struct rota_entry {
    const rota_program *program;
    const char *name;
    uint32_t index;
    rota_kind kind;
    bool is_stage; /* such as "main@4", "begin" or "part": a caller's way into part of a request */
    rota_buffers inputs, outputs; /* of one request, at the bounds */

    bool is_batched; /* or else the one batch size is 1 */
    bool is_invariant;
    size_t batch_count, most_rows;
    const size_t *batch;
    uint64_t max_steps;

    size_t size_count;
    const char *size_names[ROTA_MAX_SIZES];
    rota_sizes bounds;
    rota_size_source sources[ROTA_MAX_SIZES];

    rota_variants variants;     /* in order of rows; an iterative entry's take one step */
    rota_variants begins;       /* of an iterative entry, whose outputs are its member */
    const rota_variant *plain;  /* takes the caller's tensors as they are; or null */
    const rota_step *only_step; /* of `plain`, if that is a lone kernel and has no state; or null */

    /* With `most_rows` rows: a session's state if the program has sessions, and then the member. */
    rota_buffers carried;
    rota_home_layout home;

    /* Of any of its variants. */
    bool has_long_begin;
    bool may_fail, reads_state, writes_state, is_parallel, work_varies, may_not_end, calls_outside;
};

/* All zeros unless it is a frames program. Its whole frames come from `main`. */
typedef struct rota_frames {
    size_t part_count;
    const rota_entry *advance, *part;
    rota_buffer *number; /* the last piece of the state */
} rota_frames;

/* Weights in the layout that our operations read. The lists are packing.c's. */
typedef struct rota_packed {
    rota_pages pages;
    size_t size;
    uint64_t layout; /* a hash of what is where, and of how it is packed */
    struct rota_packing *newest;
    const struct rota_packing **whole; /* by address, those from which the file can be made again */
    size_t whole_count;
} rota_packed;

/* A few parameters of a program's own, over the file and the packed weights of another. */
typedef struct rota_overlay {
    rota_program *origin; /* which has no overlay itself */
    rota_pages pages;
    const char **values; /* in those pages; null for each parameter that is the origin's */
    bool prepares;       /* some of its own are inputs of "prepare" */
} rota_overlay;

typedef struct rota_source_table {
    const char **names;
    uint32_t *cells;
    size_t count; /* of rows */
} rota_source_table;

typedef struct rota_guest rota_guest;

/* Addresses in a guest's memory; see code/guest.h. */
typedef struct rota_guest_layout {
    size_t frame, mailbox, sizes, borrowed;
    rota_buffer *constants; /* the first of those that are copied */
} rota_guest_layout;

struct rota_program {
    _Atomic size_t references;
    rota_file file;
    rota_arena arena;
    rota_code code;
    rota_guest_layout guest_layout;
    struct rota_loaded_span *spans; /* of the file, newest first */
    rota_packed packed;
    rota_overlay overlay;  /* all zeros if the file is its own */
    rota_variant *prepare; /* or null; it is not among `variants` */
    rota_buffers prepared; /* its outputs, as constants. They have values only once it has run. */
    rota_pages prepared_pages;

    const char *producer;
    const char *arch;     /* of the target that was loaded */
    const char *arches;   /* of all its targets, in words; or null if it has one */
    const char *features; /* the instruction sets that it needs, with spaces between */
    const char *python;   /* JSON for the binding, or null */
    rota_source_table sources;
    rota_buffers constants, params, state; /* a parameter is a constant to the steps */
    uint64_t state_hash;                   /* of its names and types */
    bool in_place, has_sessions;
    bool has_sparse_state, has_caches; /* the second also counts members */
    bool has_long_begin;
    bool may_not_repeat; /* a call's results may depend on more than its inputs and the state */
    rota_kind kind;      /* iterative only if its state is the members of its requests */
    rota_entry *entries;
    size_t entry_count;
    size_t listed_count;    /* less an iterative "main" that its stages stand for */
    const rota_entry *main; /* or null */
    rota_variants variants;
    size_t step_count;
    rota_frames frames;
    rota_place place;
    rota_backend_list backends;
    const char *counter_names[ROTA_MAX_COUNTERS];
    size_t counter_count;
    rota_buffer mailbox;
    bool uses_mailbox, needs_openblas;
    bool is_runnable; /* or else it was loaded only to be looked at */
};

/* Whether its wasm target was loaded. That need not have any code. */
static inline bool rota_is_wasm(const rota_program *program) {
    return strcmp(program->arch, "wasm32") == 0;
}

/* Whether its kernels run in a memory apart. A runtime that is itself wasm shares its own. */
static inline bool rota_has_guests(const rota_program *program) {
#ifdef __wasm__
    (void)program;
    return false;
#else
    return program->code.module;
#endif
}

/* False for null. */
static inline bool rota_is_cancelled(const rota_cancel *cancel) {
    return cancel && __atomic_load_n(&cancel->requested, __ATOMIC_RELAXED);
}

/* Whether it has state that outlasts a request. */
static inline bool rota_keeps_state(const rota_program *program) {
    return program->state.count > 0 && program->kind != ROTA_KIND_ITERATIVE;
}

/* Whether a request may be in a loop for ever, until it is told to stop. */
bool rota_program_may_not_end(const rota_program *program);

/* Whether a call runs to its end although its caller has given up, since stopping would leave state
 * that is in place half changed. One that may never end cannot be waited for. */
static inline bool rota_must_finish(const rota_program *program) {
    return program->in_place && rota_keeps_state(program) && !rota_program_may_not_end(program);
}

/* Tools load programs that they will not call. */
typedef enum rota_load_purpose {
    ROTA_TO_RUN,
    ROTA_TO_CHECK,   /* it may be for a better CPU */
    ROTA_TO_INSPECT, /* it may be for any CPU, and none of its code runs, not even a constructor */
} rota_load_purpose;

/* Takes over `file`, even on failure. */
rota_status rota_program_from_file(rota_file *file, rota_load_purpose purpose,
                                   rota_program **program, rota_error *error);

/* Loads the origin's file again, to run. Takes over the pages, even on failure. */
rota_status rota_program_from_overlay(rota_overlay overlay, rota_program **program,
                                      rota_error *error);

/* Whether a pool would be of any use. */
bool rota_program_is_parallel(const rota_program *program);

#endif
