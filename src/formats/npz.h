/* NumPy's .npz archives. Any thread. */
#ifndef ROTA_FORMATS_NPZ_H
#define ROTA_FORMATS_NPZ_H

#include "formats/stored_array.h"

bool is_zip(rota_bytes file);

/* Visits each array in order, by its name without ".npy". Only an array's header is unpacked until
 * `visit` loads it. `expected` names the formats that the caller takes, for another kind of zip. */
rota_status read_npz(rota_bytes file, const char *expected, array_function *visit, void *context,
                     rota_error *error);

/* Appends an archive, with no compression. */
rota_status write_npz(buffer *to, const rota_named_tensor *tensors, size_t count,
                      rota_error *error);

#endif
