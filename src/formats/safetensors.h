/* .safetensors files: the header's length in 8 bytes, the header in JSON, and the data. Any
 * thread. */
#ifndef ROTA_FORMATS_SAFETENSORS_H
#define ROTA_FORMATS_SAFETENSORS_H

#include "formats/stored_array.h"

#define MAX_SAFETENSORS_HEADER ((size_t)16 << 20)

bool is_safetensors(rota_bytes file);

/* Checks all of the header, and then visits each tensor in the order of its data. */
rota_status read_safetensors(rota_bytes file, array_function *visit, void *context,
                             rota_error *error);

/* Appends a file in which each tensor is aligned for its type. */
rota_status write_safetensors(buffer *to, const rota_named_tensor *tensors, size_t count,
                              rota_error *error);

#endif
