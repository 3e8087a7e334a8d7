/* A request's inputs or outputs as they are logged, stored and sent, in bytes that follow its true
 * sizes and not the bounds. Each tensor begins on a multiple of 64 bytes, with zeros between. If
 * the entry has sizes, they end its inputs, on a line of their own.
 *
 * In a window each tensor is at its buffer's offset. Without sizes the two layouts are the same.
 *
 * `ports` is the entry's inputs or its outputs. Any thread; nothing allocates. */
#ifndef ROTA_PROGRAM_PACKED_H
#define ROTA_PROGRAM_PACKED_H

#include "base/checked.h"
#include "program/file.h"
#include "program/sizes.h"

/* From one tensor's beginning to the next's. */
static inline size_t rota_packed_room(size_t tensor_size) {
    return rota_round_up(tensor_size, ROTA_ALIGNMENT);
}

size_t rota_packed_size(const rota_entry *entry, const rota_buffers *ports,
                        const rota_sizes *sizes);

/* Writes all but the tensors. */
void rota_pad_packed(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes,
                     char *packed);

void rota_pack(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes,
               const char *window, char *packed);

/* For inputs that have been checked. */
void rota_unpack_inputs(const rota_entry *entry, rota_bytes inputs, char *window);
rota_sizes rota_packed_sizes(const rota_entry *entry, rota_bytes inputs);

/* For bytes from a disk or a peer. Fails with ROTA_INVALID. */
rota_status rota_check_packed_inputs(const rota_entry *entry, rota_bytes inputs, rota_error *error);

/* Outputs do not carry their sizes, so check the exact length against the call that gets them. */
static inline bool rota_may_be_outputs(const rota_entry *entry, size_t size) {
    return entry->size_count > 0 ? size <= entry->outputs.size : size == entry->outputs.size;
}

#endif
