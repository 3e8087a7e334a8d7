/* NumPy's .npy files. Any thread. */
#ifndef ROTA_FORMATS_NPY_H
#define ROTA_FORMATS_NPY_H

#include "formats/stored_array.h"

#define NPY_MAGIC "\x93NUMPY"

/* Describes the array in a file of `size` bytes that begins with `start`. Its data follows the
 * header, in `start`. Fails with ROTA_INVALID or ROTA_LIMIT. */
rota_status parse_npy(rota_bytes start, size_t size, stored_array *array, rota_error *error);

/* Appends what comes before the elements. */
void write_npy_header(buffer *to, rota_type type);

/* Replaces `path` in one step. */
rota_status write_npy(const char *path, rota_tensor tensor, rota_error *error);

#endif
