/* The tensors of a command's requests to one entry: one request, or a stack of them. */
#ifndef ROTA_CLI_STACK_H
#define ROTA_CLI_STACK_H

#include "program/program.h"

/* For each input, or for each output. */
typedef struct stack_side {
    rota_tensor *whole;   /* with the stack's axis, if it has one */
    rota_tensor **ragged; /* null for a port that is whole; or else each request's tensor */
} stack_side;

typedef struct stack {
    const rota_entry *entry;
    bool has_axis; /* each whole tensor has a leading one, of `count` */
    size_t count;
    stack_side inputs, outputs;
    bool is_ragged;    /* some input is */
    rota_sizes *sizes; /* one for each request if it is ragged, and otherwise one for all */
    rota_arena arena;
} stack;

/* Begins as one request in the given tensors, which are the entry's ports at their bounds. If they
 * are null, the arena gives the memory. The caller zeroes the arena first, and frees it. */
rota_status begin_stack(stack *self, const rota_entry *entry, const rota_tensor *inputs,
                        const rota_tensor *outputs, rota_error *error);

/* Makes `side->whole[port]`. `one` is a request's type, within the port's bounds. */
rota_status make_whole(stack *self, stack_side *side, size_t port, rota_type one,
                       rota_error *error);

/* Makes `side->ragged[port][request]`. */
rota_status make_ragged(stack *self, stack_side *side, size_t port, size_t request, rota_type one,
                        rota_error *error);

/* Makes the inputs of one request at those sizes, or says that the entry does not serve them. */
rota_status make_inputs_at(stack *self, const rota_sizes *sizes, rota_error *error);

/* Once all inputs are made. Fails with ROTA_INVALID if the entry does not serve their shapes. */
rota_status find_stack_sizes(stack *self, rota_error *error);

/* Then makes the outputs, of their true shapes. */
rota_status make_outputs(stack *self, rota_error *error);

rota_tensor request_tensor(const stack *self, const stack_side *side, size_t port, size_t request);

/* One item of a tensor, along its first axis. */
rota_tensor stack_item(rota_tensor stacked, size_t index);

#endif
