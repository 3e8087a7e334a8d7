/* Requests in a variant's padded, stacked memory. The caller has the instance to itself. */
#ifndef ROTA_PROGRAM_PADDING_H
#define ROTA_PROGRAM_PADDING_H

#include "program/instance.h"

/* One request. Its tensors are dense at their true shapes, and at any alignment. */
typedef struct rota_arguments {
    const rota_entry *entry;
    const void **inputs;
    void **outputs;
    rota_sizes sizes; /* checked */

    /* A session's, aligned. It changes only if the request succeeds. Null means the state
     * that requests share. */
    char *state;
} rota_arguments;

/* Gives the variant a copy of the request's inputs in that row, and its sizes. */
rota_status rota_pad_inputs(rota_instance *instance, const rota_variant *variant, size_t row,
                            const rota_arguments *request, rota_error *error);

/* Copies output `index` to the request, from `row`, which is one row of the variant's. */
rota_status rota_unpad_output(const rota_variant *variant, size_t index, const char *row,
                              const rota_arguments *request, rota_error *error);

/* Whether rows with no request have to be copies of one that has. A copy meets no loop or error
 * that a real request does not. `row_size` is the bytes of one. */
bool rota_needs_copied_rows(const rota_variant *variant, size_t row_size);

/* Runs a variant of an entry that is not iterative, for `count` requests that it serves.
 *
 * Without sessions, or with one row, it works on the first request's state. Fails as rota_call
 * does, with no word of which was at fault, and then no output and no session has changed. */
rota_status rota_call_padded(rota_instance *instance, const rota_variant *variant,
                             const rota_arguments *const *requests, size_t count,
                             char *shared_state, const rota_call_extras *extras, rota_error *error);

#endif
