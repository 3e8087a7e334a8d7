/* NumPy's .npz archives, compressed or not. */
#ifndef ROTA_CLI_NPZ_H
#define ROTA_CLI_NPZ_H

#include "program/file.h"

#define INPUT_FORMATS ".npy, .npz or JSON"

bool is_zip(rota_bytes file);

/* What each function is given lives only until it returns. */
typedef struct npz_visitor {
    /* Sees the start of a .npy file of `size` bytes. If it returns false, the archive is refused.
     */
    bool (*is_worth_unpacking)(void *context, rota_bytes start, size_t size);
    /* `name` has no ".npy". */
    rota_status (*visit)(void *context, const char *name, rota_bytes npy, rota_error *error);
    void *context;
} npz_visitor;

rota_status read_npz(rota_bytes file, const npz_visitor *visitor, rota_error *error);

#endif
