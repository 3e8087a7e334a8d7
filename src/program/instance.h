/* An instance's memory, and the call beneath rota_call. */
#ifndef ROTA_PROGRAM_INSTANCE_H
#define ROTA_PROGRAM_INSTANCE_H

#include "base/float_mode.h"
#include "base/tree.h"
#include "pool/tasks.h"
#include "program/session.h"
#include "program/sizes.h"
#include "program/step.h"

/* Where one of a variant's buffers is, as of its last run. */
typedef struct rota_binding {
    const rota_buffer *buffer;
    char *given; /* the caller's memory */
    char *used;  /* what the steps see: `given` or `spare` */
    char *spare; /* all variants share this memory */
} rota_binding;

/* What an instance keeps for one variant. */
typedef struct rota_variant_frame {
    rota_kernel_arg *args;
    rota_binding *bindings; /* inputs, then outputs, then what is carried */
    rota_tree_node *places; /* one for each output, if they are many; or null */
    char *state;            /* where `args` have it */
    bool is_bound;          /* `used` is right for `given` */
    bool has_copies;
    char ***tables; /* if it has homes: for each operand, null or an address for each row */
} rota_variant_frame;

/* And for one entry. */
typedef struct rota_entry_frame {
    rota_tensor *own;       /* for rota_instance_inputs and rota_instance_outputs */
    struct rota_rows *rows; /* null unless it is iterative */
} rota_entry_frame;

struct rota_instance {
    rota_program *program;
    rota_pool *pool;
    const rota_stop_test *stop_test; /* for every call, or null */
    rota_step_time *times; /* null, or one for each of the program's steps, to add its time to */
    _Atomic bool is_busy;
    rota_float_memo float_modes;
    rota_session session;
    char *saved_state, *shared_workspace, *thread_workspace;
    int32_t *sizes; /* the operand "@sizes" */
    rota_undo undo; /* if the state is sparse, and calls are undone here */
    rota_variant_frame *frames;
    rota_entry_frame *entries;
    char **homes;      /* room for those of any variant's rows */
    void **addresses;  /* room for those of any entry's ports */
    rota_guest *guest; /* or null; it has the scratch, and the spares that its kernels use */
    rota_pages pages;
    rota_arena arena;
    _Atomic size_t references; /* the owner's, and one for each submitted call */
    rota_turns turns;          /* of submitted calls */
};

/* For a caller that gives every call a session. The instance has no room for state that outlasts a
 * request. Otherwise as rota_instance_create. */
rota_status rota_instance_create_stateless(rota_program *program, rota_pool *pool,
                                           rota_instance **instance, rota_error *error);

/* The same for a caller that undoes a failed call itself, unless the state is sparse, and that
 * calls neither a roster nor an iterative program's stages. It has room for one request of each
 * iterative entry, rather than for a batch. */
rota_status rota_instance_create_for_tasks(rota_program *program, rota_pool *pool,
                                           rota_instance **instance, rota_error *error);

/* The most inputs and outputs that an entry has. */
size_t rota_most_ports(const rota_program *program);

/* Marks the instance busy, or says that it already is. */
static inline rota_status rota_instance_enter(rota_instance *instance, rota_error *error) {
    if (atomic_exchange_explicit(&instance->is_busy, true, memory_order_acquire))
        return rota_fail(error, ROTA_BUSY,
                         "the instance is in another call: give each thread its own");
    return ROTA_OK;
}

static inline void rota_instance_leave(rota_instance *instance) {
    atomic_store_explicit(&instance->is_busy, false, memory_order_release);
}

/* Points the steps at this mailbox, in place of the instance's own. Not during a call. */
void rota_instance_use_mailbox(rota_instance *instance, rota_mailbox *mailbox);

/* Checks all of rota_call's arguments but the options, and finds the sizes. */
rota_status rota_check_call(const rota_instance *instance, const rota_entry *entry,
                            const rota_tensor *inputs, size_t input_count,
                            const rota_tensor *outputs, size_t output_count, rota_sizes *sizes,
                            rota_error *error);

typedef struct rota_call_extras {
    rota_deadline deadline;
    const rota_cancel *cancel;
    rota_session *session;   /* null for the instance's own */
    const rota_sizes *sizes; /* checked; it may be null if the entry has none */
    uint64_t *steps;         /* if not null, it gets the steps that an iterative request took */
    bool outputs_are_fresh;  /* they overlap nothing, so that need not be checked */
    bool caller_undoes;      /* after a failure it puts the state back itself */
    bool checks_finite;      /* see finite.h */
    uint64_t max_steps;      /* of an iterative request, if not 0 and below the entry's */
} rota_call_extras;

/* rota_call, for tensors that are known to have the right types. Only their data is looked at. */
rota_status rota_call_unchecked(rota_instance *instance, const rota_entry *entry,
                                const rota_tensor *inputs, const rota_tensor *outputs,
                                const rota_call_extras *extras, rota_error *error);

/* Runs one variant on padded, stacked memory, for a check of that variant alone. `ports` has its
 * inputs, its outputs, and then its `carried`. Any other state is the session's. `sizes` is as its
 * operand "@sizes", and `live_rows` from 1 to its rows. Fails as rota_call does. */
rota_status rota_call_variant(rota_instance *instance, const rota_variant *variant,
                              void *const *ports, const int32_t *sizes, size_t live_rows,
                              const rota_call_extras *extras, rota_error *error);

#endif
