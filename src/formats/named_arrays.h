/* The arrays in a file of any format, each under the dotted name of the port that it is for. */
#ifndef ROTA_FORMATS_NAMED_ARRAYS_H
#define ROTA_FORMATS_NAMED_ARRAYS_H

#include "formats/stored_array.h"

#define MAX_INPUT_NAME 1023 /* bytes */

typedef struct dotted {
    char text[MAX_INPUT_NAME + 1];
} dotted;

/* "BRANCH.KEY", or the key alone if `branch` is "". Fails with ROTA_LIMIT. */
rota_status join_name(const char *branch, rota_bytes key, dotted *name, rota_error *error);

typedef struct array_visitor {
    const char *expected; /* the formats, for a file that has none of them */
    const char *prefix;   /* goes before the file's own names; may be "" */
    const char *lone;     /* the name of an array that is all of the file; may be "" */

    void *context;
    bool (*is_port)(void *context, const char *name);
    bool (*is_branch)(void *context, const char *name);
    array_function *visit; /* the name is "" if the array has none */
} array_visitor;

/* For .safetensors and .npz. Fails with ROTA_INVALID for anything else. */
rota_status visit_archive(rota_bytes contents, const array_visitor *visitor, rota_error *error);

/* For those, .npy and JSON. A 0 follows `contents`. */
rota_status visit_arrays(rota_bytes contents, const array_visitor *visitor, rota_error *error);

#endif
