/* An instance's memory, and the call beneath rota_call. */
#ifndef ROTA_PROGRAM_INSTANCE_H
#define ROTA_PROGRAM_INSTANCE_H

#include "base/tree.h"
#include "pool/tasks.h"
#include "program/step.h"

/* Where an input or an output is, as of the last call. */
typedef struct rota_binding {
    const rota_buffer *buffer;
    char *given; /* the caller's memory */
    char *used;  /* what the steps see: `given` or `spare` */
    char *spare;
} rota_binding;

/* What an instance keeps for one entry. */
typedef struct rota_entry_frame {
    rota_kernel_arg *args;
    rota_binding *bindings; /* inputs, then outputs */
    rota_tensor *own;       /* likewise, for rota_instance_inputs and rota_instance_outputs */
    rota_tree_node *places; /* one for each output, if they are many; or null */
    bool is_bound;          /* `used` is right for `given` */
    bool has_copies;
} rota_entry_frame;

struct rota_instance {
    rota_program *program;
    rota_pool *pool;
    const rota_stop_test *stop_test; /* for every call, or null */
    _Atomic bool is_busy;
    char *state, *saved_state, *shared_workspace, *thread_workspace;
    rota_entry_frame *frames;
    rota_pages pages;
    rota_arena arena;
    _Atomic size_t references; /* the owner's, and one for each submitted call */
    rota_turns turns;          /* of submitted calls */
};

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

/* Writes the initial state to `state`, which is laid out as an instance's. */
void rota_write_initial_state(const rota_program *program, char *state);

/* Checks the caller's tensors against `buffers`. `what` is "input", "output" or "state". */
rota_status rota_check_tensors(const rota_buffers *buffers, const rota_tensor *tensors,
                               size_t count, const char *what, rota_error *error);

/* Checks all of rota_call's arguments but the options. */
rota_status rota_check_call(const rota_instance *instance, const rota_entry *entry,
                            const rota_tensor *inputs, size_t input_count,
                            const rota_tensor *outputs, size_t output_count, rota_error *error);

typedef struct rota_call_extras {
    rota_deadline deadline;
    const rota_cancel *cancel;
    rota_step_time *times;  /* if not null, each step's time is added to it */
    bool outputs_are_fresh; /* they overlap nothing, so that need not be checked */
    bool caller_undoes;     /* after a failure it puts the state back itself */
} rota_call_extras;

/* rota_call, for tensors that are known to have the right types. */
rota_status rota_call_unchecked(rota_instance *instance, const rota_entry *entry,
                                const rota_tensor *inputs, const rota_tensor *outputs,
                                const rota_call_extras *extras, rota_error *error);

#endif
