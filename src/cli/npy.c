#include "cli/npy.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "formats/contents.h"
#include "formats/element.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAGIC_SIZE = sizeof NPY_MAGIC - 1,
    LONGEST_HEADER = 4096
};

typedef struct npy_array {
    rota_type type;
    int64_t dims[ROTA_MAX_RANK];
    bool is_swapped, is_column_major;
    const char *data;
} npy_array;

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

/* Where several types are saved alike, `wanted` decides. */
static rota_status parse_dtype(const char *text, rota_dtype wanted, npy_array *array,
                               rota_error *error) {
    const char *at = text + strspn(text, "<>|=");
    char *end = NULL;
    size_t size = *at ? strtoul(at + 1, &end, 10) : 0;
    if (*at == 'f' && size == 1) /* the one that ml_dtypes calls a float */
        array->type.dtype = ROTA_F8E5M2;
    for (rota_dtype dtype = ROTA_BOOL; rota_dtype_size(dtype) != 0; dtype++)
        if (saved_kind(dtype) == *at && rota_dtype_size(dtype) == size &&
            array->type.dtype != wanted)
            array->type.dtype = dtype;
    if (!array->type.dtype || !end || (*end != '\'' && *end != '"'))
        return rota_fail(error, ROTA_INVALID,
                         "it holds %s (NumPy type \"%.*s\"), not plain numbers",
                         *at == 'O'                 ? "pickled objects"
                         : *at == 'U' || *at == 'S' ? "text"
                                                    : "something else",
                         (int)strcspn(text, "'\""), text);
    array->is_swapped = *text == '>';
    return ROTA_OK;
}

static rota_status parse_shape(const char *at, npy_array *array, rota_error *error) {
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

/* `file` may be only the start of one that has `size` bytes. */
static rota_status parse(rota_bytes file, size_t size, rota_dtype wanted, npy_array *array,
                         rota_error *error) {
    if (!starts_with(file, NPY_MAGIC))
        return rota_fail(error, ROTA_INVALID, "not a .npy file");
    if (file.size < MAGIC_SIZE + 6)
        return rota_fail(error, ROTA_INVALID, "truncated: the .npy header is cut short");
    int version = (unsigned char)file.data[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return rota_fail(error, ROTA_INVALID, "unknown .npy version %d", version);
    size_t length = 0;
    size_t start = MAGIC_SIZE + 2 + (version == 1 ? 2 : 4);
    memcpy(&length, file.data + MAGIC_SIZE + 2, start - MAGIC_SIZE - 2);
    if (!rota_within(start, length, file.size))
        return rota_fail(error, ROTA_INVALID, "truncated: the .npy header is cut short");

    char header[LONGEST_HEADER + 1] = "";
    memcpy(header, file.data + start, rota_min(length, LONGEST_HEADER));
    *array = (npy_array){.type.dims = array->dims, .data = file.data + start + length};
    ROTA_TRY(parse_dtype(value_of(header, "descr"), wanted, array, error));
    ROTA_TRY(parse_shape(value_of(header, "shape"), array, error));
    const char *order = value_of(header, "fortran_order");
    array->is_column_major = strncmp(order, "True", 4) == 0;
    if (!array->is_column_major && strncmp(order, "False", 5) != 0)
        return rota_fail(error, ROTA_INVALID, "damaged: the .npy header has no memory order");

    size_t present = size - start - length;
    size_t needed = rota_type_size(array->type);
    if (present != needed)
        return rota_fail(error, ROTA_INVALID, "%s: %s is %zu bytes, and the file holds %zu",
                         present < needed ? "truncated" : "more than one array",
                         rota_type_text(array->type).text, needed, present);
    return ROTA_OK;
}

rota_status read_npy_shape(rota_bytes start, size_t size, rota_type *shape,
                           int64_t dims[ROTA_MAX_RANK], rota_error *error) {
    npy_array array;
    ROTA_TRY(parse(start, size, ROTA_BOOL, &array, error));
    memcpy(dims, array.dims, sizeof array.dims);
    *shape = (rota_type){array.type.dtype, array.type.rank, dims};
    return ROTA_OK;
}

static bool converts(rota_dtype from, rota_dtype to) {
    if (from == to || from == ROTA_C128)
        return from == to || to == ROTA_C64;
    return (from == ROTA_F64 || from == ROTA_I64 || from == ROTA_U64) && to != ROTA_BOOL;
}

static size_t column_major_index(rota_type type, size_t index) {
    size_t position = 0;
    for (uint32_t axis = type.rank; axis-- > 0; index /= (size_t)type.dims[axis])
        position = position * (size_t)type.dims[axis] + index % (size_t)type.dims[axis];
    return position;
}

rota_status read_npy(rota_bytes file, rota_tensor tensor, rota_error *error) {
    npy_array array;
    ROTA_TRY(parse(file, file.size, tensor.type.dtype, &array, error));
    rota_dtype dtype = array.type.dtype;
    if (!rota_same_shape(array.type, tensor.type) || !converts(dtype, tensor.type.dtype))
        return rota_fail(error, ROTA_INVALID, "expected %s, got %s",
                         rota_type_text(tensor.type).text, rota_type_text(array.type).text);
    bool is_same = dtype == tensor.type.dtype && dtype != ROTA_BOOL;
    if (is_same && !array.is_swapped && !array.is_column_major) {
        memcpy(tensor.data, array.data, rota_type_size(tensor.type));
        return ROTA_OK;
    }
    size_t size = rota_dtype_size(dtype);
    /* The two parts of a complex number are swapped separately. */
    size_t flip = !array.is_swapped ? 0 : rota_dtype_kind(dtype) == 'c' ? size / 2 - 1 : size - 1;
    size_t count = rota_type_count(array.type);
    for (size_t i = 0; i < count; i++) {
        const char *from =
            array.data + size * (array.is_column_major ? column_major_index(array.type, i) : i);
        char *to = (char *)tensor.data + i * rota_dtype_size(tensor.type.dtype);
        char native[16];
        for (size_t byte = 0; byte < size; byte++)
            native[byte] = from[byte ^ flip];
        if (is_same)
            memcpy(to, native, size);
        else if (dtype == ROTA_BOOL) /* Pillow's masks hold 255 for true */
            *to = (char)(*from != 0);
        else
            ROTA_TRY_IN(store_element(load_element(dtype, native), tensor.type.dtype, to, error),
                        error, "element %zu", i);
    }
    return ROTA_OK;
}

rota_status write_npy(const char *path, rota_tensor tensor, rota_error *error) {
    enum {
        PREFIX = MAGIC_SIZE + 4
    };
    char *file = malloc(LONGEST_HEADER + rota_type_size(tensor.type));
    if (!file)
        return rota_fail_memory(error);
    char *end = file + LONGEST_HEADER;
    char *at = file + PREFIX;
    at += snprintf(at, (size_t)(end - at), "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (",
                   saved_kind(tensor.type.dtype), rota_dtype_size(tensor.type.dtype));
    for (uint32_t axis = 0; axis < tensor.type.rank; axis++)
        at += snprintf(at, (size_t)(end - at), "%" PRId64 ", ", tensor.type.dims[axis]);
    int padding = (int)(-(size_t)(at + 3 - file) % 64);
    at += snprintf(at, (size_t)(end - at), ")}%*s\n", padding, "");

    uint16_t length = (uint16_t)(at - file - PREFIX);
    static const char start[MAGIC_SIZE + 2] = NPY_MAGIC "\x01";
    memcpy(file, start, sizeof start);
    memcpy(file + sizeof start, &length, sizeof length);
    memcpy(at, tensor.data, rota_type_size(tensor.type));
    rota_status status = rota_file_replace(
        path, (rota_bytes){file, (size_t)(at - file) + rota_type_size(tensor.type)}, error);
    free(file);
    return status;
}
