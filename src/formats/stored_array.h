/* An array as a user's file holds it, before it is converted into a tensor. */
#ifndef ROTA_FORMATS_STORED_ARRAY_H
#define ROTA_FORMATS_STORED_ARRAY_H

#include "formats/json_tensor.h"

typedef struct stored_array {
    json_node *json; /* if it is not null, only its `outline` is used too */
    json_outline *outline;

    rota_type type;
    int64_t dims[ROTA_MAX_RANK];
    bool is_raw; /* of any type of one byte that NumPy has no letter for */
    bool is_swapped, is_column_major;
    bool is_packed; /* two elements to a byte, the first in the low bits */

    /* `data` need not be aligned. If it is null, `unpack` gives the elements, and only once. */
    const char *data;
    rota_status (*unpack)(void *source, char *to, rota_error *error);
    void *source;
} stored_array;

/* The array lives only until this returns. */
typedef rota_status array_function(void *context, const char *name, const stored_array *array,
                                   rota_error *error);

/* Its type, as a port of the type `wanted` reads it. The result may point at `dims`. */
rota_type stored_type(const stored_array *self, rota_type wanted, int64_t dims[JSON_MAX_RANK]);

/* Fills the tensor. The shape must be the tensor's. So must the element type, except that JSON's
 * numbers and NumPy's 64-bit defaults are converted. Nothing is unpacked unless both fit. */
rota_status load_array(const stored_array *self, rota_tensor tensor, rota_error *error);

/* That rule, for two element types. */
bool is_converted(rota_dtype from, rota_dtype to);

/* Fills the tensor from row-major elements of any type, as `store_element` takes each. `data` need
 * not be aligned. */
rota_status convert_elements(rota_dtype from, const char *data, rota_tensor tensor,
                             rota_error *error);

/* Fails, and names both types, as `load_array` does for an array that does not fit. */
rota_status refuse_array(const stored_array *self, rota_type wanted, const char *wanted_text,
                         rota_error *error);

#endif
