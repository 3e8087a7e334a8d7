/* Between a program's tensors and blobs, in which they are packed. */
#ifndef ROTA_FLEET_PACKING_H
#define ROTA_FLEET_PACKING_H

#include "placement/replica.h"
#include "program/program.h"

/* It points into the program. */
blob_sizes sizes_of(const rota_program *program);

/* Fails with ROTA_LIMIT if a piece of it is too large for a message. */
rota_status check_sizes(const rota_program *program, rota_error *error);

/* Copies one output of a frame of the main entry to `to`. */
void unpack_output(const rota_program *program, const frame *from, size_t output, char *to);

/* The tensors of one call, of any of a program's entries. */
typedef struct request_tensors {
    rota_tensor *inputs, *outputs;
    int64_t (*dims)[ROTA_MAX_RANK];
} request_tensors;

/* Close them even after a failure, which is for lack of memory. */
rota_status open_request_tensors(request_tensors *self, const rota_program *program,
                                 rota_error *error);
void close_request_tensors(request_tensors *self);

/* Gives them their true shapes, by the sizes in `inputs`, which must have been checked. */
void describe_request(request_tensors *self, const rota_entry *entry, const blob *inputs,
                      const blob *outputs);

/* The caller owns what these return, which is null if memory has run out. */

/* For a call of those inputs to write. */
blob *new_outputs(const rota_entry *entry, const blob *inputs);

/* An edit as an input: the state, and a byte for each piece that says whether it is given. */
blob *pack_edit(const rota_program *program, const state_edit *edit);
blob *edited(const rota_program *program, const blob *state, const blob *edit);

#endif
