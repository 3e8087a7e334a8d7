/* A call's sizes: finding them from its inputs, and the true shapes that follow from them.
 *
 * Any thread; nothing allocates. What can fail does so with ROTA_INVALID. */
#ifndef ROTA_PROGRAM_SIZES_H
#define ROTA_PROGRAM_SIZES_H

#include "program/program.h"

/* Checks the types of a caller's inputs, and finds the sizes. Their data is not looked at. */
rota_status rota_find_sizes(const rota_entry *entry, const rota_tensor *inputs, size_t count,
                            rota_sizes *sizes, rota_error *error);

/* Refuses sizes that the entry does not serve. Check those from another process or from a disk. */
rota_status rota_check_sizes(const rota_entry *entry, const rota_sizes *sizes, rota_error *error);

/* Checks all of a caller's tensors, and finds the sizes. */
rota_status rota_check_ports(const rota_entry *entry, const rota_tensor *inputs, size_t input_count,
                             const rota_tensor *outputs, size_t output_count, rota_sizes *sizes,
                             rota_error *error);

/* The same for ports that do not vary. `what` is "input", "output" or "state". */
rota_status rota_check_tensors(const rota_buffers *buffers, const rota_tensor *tensors,
                               size_t count, const char *what, rota_error *error);

/* Of one of the entry's ports, at sizes that it serves. The type may point at `dims`. If the entry
 * has no sizes, `sizes` may be null. */
rota_type rota_true_type(const rota_entry *entry, const rota_buffer *port, const rota_sizes *sizes,
                         int64_t dims[ROTA_MAX_RANK]);
size_t rota_true_size(const rota_entry *entry, const rota_buffer *port, const rota_sizes *sizes);

static inline bool rota_serves(const rota_variant *variant, const rota_sizes *sizes) {
    for (size_t i = 0; i < variant->size_count; i++)
        if (sizes->of[i] < variant->least.of[i] || sizes->of[i] > variant->most.of[i])
            return false;
    return true;
}

/* Where a request's sizes lie among the `inputs.size` bytes of its inputs; null if it has none. */
static inline rota_sizes *rota_sizes_in(const rota_entry *entry, const char *inputs) {
    return entry->size_count ? (rota_sizes *)(inputs + entry->inputs.size - ROTA_ALIGNMENT) : NULL;
}

#endif
