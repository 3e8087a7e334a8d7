#include "formats/npy.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "formats/contents.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAGIC_SIZE = sizeof NPY_MAGIC - 1,
    LONGEST_HEADER = 4096
};

/* NumPy has no letter for the types that ml_dtypes adds, and saves them as raw bytes. */
static char saved_kind(rota_dtype dtype) {
    if (dtype == ROTA_BF16 || dtype > ROTA_C128)
        return 'V';
    return rota_dtype_kind(dtype);
}

/* The header is a Python dict with three keys. Returns the text of the value, or "". */
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    if (!at)
        return "";
    at += strlen(key);
    return at + strspn(at, "'\": ");
}

static rota_status parse_dtype(const char *text, stored_array *array, rota_error *error) {
    const char *at = text + strspn(text, "<>|=");
    char *end = NULL;
    size_t size = *at ? strtoul(at + 1, &end, 10) : 0;
    if (*at == 'f' && size == 1) /* the one that ml_dtypes calls a float */
        array->type.dtype = ROTA_F8E5M2;
    for (rota_dtype dtype = ROTA_BOOL; rota_dtype_size(dtype) != 0; dtype++)
        if (saved_kind(dtype) == *at && rota_dtype_size(dtype) == size)
            array->type.dtype = dtype;
    if (!array->type.dtype || !end || (*end != '\'' && *end != '"'))
        return rota_fail(error, ROTA_INVALID,
                         "it holds %s (NumPy type \"%.*s\"), not plain numbers",
                         *at == 'O'                 ? "pickled objects"
                         : *at == 'U' || *at == 'S' ? "text"
                                                    : "something else",
                         (int)strcspn(text, "'\""), text);
    array->is_raw = *at == 'V' && size == 1;
    array->is_swapped = *text == '>';
    return ROTA_OK;
}

static rota_status parse_shape(const char *at, stored_array *array, rota_error *error) {
    if (*at++ != '(')
        return rota_fail(error, ROTA_INVALID, "damaged: the .npy header has no shape");
    for (at += strspn(at, " "); *at != ')'; at += strspn(at, "L, ")) {
        if (!isdigit((unsigned char)*at) || array->type.rank == ROTA_MAX_RANK)
            return rota_fail(error, ROTA_INVALID, "the .npy header's shape is not up to %d sizes",
                             ROTA_MAX_RANK);
        char *end = NULL;
        array->dims[array->type.rank++] = strtoll(at, &end, 10);
        at = end;
    }
    return rota_type_check_size(array->type, error);
}

rota_status parse_npy(rota_bytes start, size_t size, stored_array *array, rota_error *error) {
    if (!starts_with(start, NPY_MAGIC))
        return rota_fail(error, ROTA_INVALID, "not a .npy file");
    if (start.size < MAGIC_SIZE + 6)
        return rota_fail(error, ROTA_INVALID, "truncated: the .npy header is cut short");
    int version = (unsigned char)start.data[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return rota_fail(error, ROTA_INVALID, "unknown .npy version %d", version);
    size_t length = 0;
    size_t prefix = MAGIC_SIZE + 2 + (version == 1 ? 2 : 4);
    memcpy(&length, start.data + MAGIC_SIZE + 2, prefix - MAGIC_SIZE - 2);
    if (!rota_within(prefix, length, start.size))
        return rota_fail(error, ROTA_INVALID, "truncated: the .npy header is cut short");

    char header[LONGEST_HEADER + 1] = "";
    memcpy(header, start.data + prefix, rota_min(length, LONGEST_HEADER));
    *array = (stored_array){.type.dims = array->dims, .data = start.data + prefix + length};
    ROTA_TRY(parse_dtype(value_of(header, "descr"), array, error));
    ROTA_TRY(parse_shape(value_of(header, "shape"), array, error));
    const char *order = value_of(header, "fortran_order");
    array->is_column_major = strncmp(order, "True", 4) == 0;
    if (!array->is_column_major && strncmp(order, "False", 5) != 0)
        return rota_fail(error, ROTA_INVALID, "damaged: the .npy header has no memory order");

    size_t present = size - prefix - length;
    size_t needed = rota_type_size(array->type);
    if (present != needed)
        return rota_fail(error, ROTA_INVALID, "%s: %s is %zu bytes, and the file holds %zu",
                         present < needed ? "truncated" : "more than one array",
                         rota_type_text(array->type).text, needed, present);
    return ROTA_OK;
}

void write_npy_header(buffer *to, rota_type type) {
    static const char prefix[MAGIC_SIZE + 4] = NPY_MAGIC "\x01"; /* and then the length */
    size_t start = to->size;
    buffer_add(to, prefix, sizeof prefix);
    buffer_printf(to, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (",
                  saved_kind(type.dtype), rota_dtype_size(type.dtype));
    for (uint32_t axis = 0; axis < type.rank; axis++)
        buffer_printf(to, "%" PRId64 ", ", type.dims[axis]);
    buffer_printf(to, ")}%*s\n", (int)(-(to->size + 3 - start) % 64), "");
    uint16_t length = (uint16_t)(to->size - start - sizeof prefix);
    if (!to->has_failed)
        memcpy(to->data + start + MAGIC_SIZE + 2, &length, sizeof length);
}

rota_status write_npy(const char *path, rota_tensor tensor, rota_error *error) {
    buffer file = {0};
    write_npy_header(&file, tensor.type);
    buffer_add(&file, tensor.data, rota_type_size(tensor.type));
    rota_status status = file.has_failed
                             ? rota_fail_memory(error)
                             : rota_file_replace(path, (rota_bytes){file.data, file.size}, error);
    buffer_free(&file);
    return status;
}
