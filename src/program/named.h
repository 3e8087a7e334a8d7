/* Finding ports, parameters and pieces of state by name. */
#ifndef ROTA_PROGRAM_NAMED_H
#define ROTA_PROGRAM_NAMED_H

#include "program/program.h"

/* `prefix` is such as "state", or "". A name matches with or without that and a dot in front, and
 * an exact match comes first. Null if there is none. */
const rota_buffer *rota_find_named(const rota_buffers *buffers, const char *prefix,
                                   const char *name);

/* Checks that each tensor names a different one of the buffers, and has its type and some data.
 * Fails with ROTA_INVALID or ROTA_NO_MEMORY. */
rota_status rota_check_named(const rota_buffers *buffers, const char *prefix,
                             const rota_named_tensor *tensors, size_t count, rota_error *error);

/* Copies checked tensors into, or out of, memory that is laid out as `buffers`. */
void rota_copy_named(const rota_buffers *buffers, const char *prefix,
                     const rota_named_tensor *tensors, size_t count, char *memory, bool inwards);

#endif
