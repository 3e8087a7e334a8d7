#include "formats/stored_array.h"

#include "base/tensor.h"
#include "formats/element.h"

#include <math.h>
#include <stdlib.h>

rota_type stored_type(const stored_array *self, rota_type wanted, int64_t dims[JSON_MAX_RANK]) {
    if (self->json)
        return json_tensor_shape(self->json, wanted, dims);
    rota_type type = self->type;
    if (self->is_raw && wanted.dtype > ROTA_C128)
        type.dtype = wanted.dtype;
    return type;
}

rota_status refuse_array(const stored_array *self, rota_type wanted, const char *wanted_text,
                         rota_error *error) {
    int64_t dims[JSON_MAX_RANK];
    rota_type type = stored_type(self, wanted, dims);
    rota_text found = rota_type_text(type);
    const char *untyped = self->json                                   ? "shape "
                          : self->is_raw && type.dtype != wanted.dtype ? "raw bytes of shape "
                                                                       : "";
    return rota_fail(error, ROTA_INVALID, "expected %s, got %s%s", wanted_text, untyped,
                     *untyped ? strchr(found.text, '[') : found.text);
}

bool is_converted(rota_dtype from, rota_dtype to) {
    if (from == to || from == ROTA_C128)
        return from == to || to == ROTA_C64;
    return (from == ROTA_F64 || from == ROTA_I64 || from == ROTA_U64) && to != ROTA_BOOL;
}

/* Visits a stored array's elements in row-major order. */
typedef struct cursor {
    size_t position, index[ROTA_MAX_RANK], stride[ROTA_MAX_RANK];
} cursor;

static cursor first_element(rota_type type) {
    cursor at = {0};
    for (size_t axis = 0, stride = 1; axis < type.rank; stride *= (size_t)type.dims[axis++])
        at.stride[axis] = stride;
    return at;
}

static inline void advance(const stored_array *self, cursor *at) {
    if (!self->is_column_major) {
        at->position++;
        return;
    }
    for (uint32_t axis = self->type.rank; axis-- > 0;) {
        at->position += at->stride[axis];
        if (++at->index[axis] < (size_t)self->type.dims[axis])
            return;
        at->position -= at->index[axis] * at->stride[axis];
        at->index[axis] = 0;
    }
}

static bool is_plain_integer(rota_dtype dtype) {
    return dtype >= ROTA_I8 && dtype <= ROTA_U64;
}

/* The quick way for the usual integers. False leaves the element to `store_element`. */
static inline bool copy_integer(rota_dtype from, const char *value, rota_dtype dtype, char *to) {
    static const struct {
        int64_t least, most;
    } ranges[] = {[ROTA_I8] = {INT8_MIN, INT8_MAX},    [ROTA_I16] = {INT16_MIN, INT16_MAX},
                  [ROTA_I32] = {INT32_MIN, INT32_MAX}, [ROTA_I64] = {INT64_MIN, INT64_MAX},
                  [ROTA_U8] = {0, UINT8_MAX},          [ROTA_U16] = {0, UINT16_MAX},
                  [ROTA_U32] = {0, UINT32_MAX},        [ROTA_U64] = {0, INT64_MAX}};
    int64_t whole = 0;
    copy_element(&whole, value, from);
    if (from == ROTA_I32)
        whole = (int32_t)whole;
    copy_element(to, &whole, dtype);
    return whole >= ranges[from].least && whole <= ranges[from].most &&
           whole >= ranges[dtype].least && whole <= ranges[dtype].most;
}

static inline rota_status convert_element(rota_dtype from, const char *value, rota_dtype dtype,
                                          char *to, rota_error *error) {
    if (from == ROTA_F64 && dtype == ROTA_F32) { /* the usual case, ten times as fast */
        double wide;
        memcpy(&wide, value, sizeof wide);
        float narrow = (float)wide;
        memcpy(to, &narrow, sizeof narrow);
        if (!isinf(narrow))
            return ROTA_OK;
    }
    if (is_plain_integer(from) && is_plain_integer(dtype) && copy_integer(from, value, dtype, to))
        return ROTA_OK;
    return store_element(load_element(from, value), dtype, to, error);
}

static rota_status convert(const stored_array *self, rota_dtype from, const char *data,
                           rota_tensor tensor, rota_error *error) {
    size_t size = rota_dtype_size(from);
    size_t to_size = rota_dtype_size(tensor.type.dtype);
    /* The two parts of a complex number are swapped separately. */
    size_t flip = !self->is_swapped ? 0 : rota_dtype_kind(from) == 'c' ? size / 2 - 1 : size - 1;
    size_t count = rota_type_count(tensor.type);
    cursor at = first_element(tensor.type);
    for (size_t i = 0; i < count; i++, advance(self, &at)) {
        const char *value = data + size * at.position;
        char *to = (char *)tensor.data + i * to_size;
        char native[16] = {0};
        for (size_t byte = 0; flip && byte < size; byte++)
            native[byte] = value[byte ^ flip];
        value = flip ? native : value;
        if (from == ROTA_BOOL) /* Pillow's masks hold 255 for true */
            *to = (char)(*value != 0);
        else if (from == tensor.type.dtype)
            memcpy(to, value, size);
        else
            ROTA_TRY_IN(convert_element(from, value, tensor.type.dtype, to, error), error,
                        "element %zu", i);
    }
    return ROTA_OK;
}

rota_status convert_elements(rota_dtype from, const char *data, rota_tensor tensor,
                             rota_error *error) {
    return convert(&(stored_array){0}, from, data, tensor, error);
}

static rota_status copy_elements(const stored_array *self, rota_tensor tensor, rota_error *error) {
    if (!self->data)
        return self->unpack(self->source, tensor.data, error);
    size_t size = rota_type_size(tensor.type);
    for (size_t i = 0; self->is_packed && i < size; i++)
        ((uint8_t *)tensor.data)[i] = (uint8_t)self->data[i / 2] >> i % 2 * 4 & 0xF;
    if (!self->is_packed && size > 0)
        memcpy(tensor.data, self->data, size);
    return ROTA_OK;
}

rota_status load_array(const stored_array *self, rota_tensor tensor, rota_error *error) {
    if (self->json)
        return read_json_tensor(self->json, tensor, error);
    int64_t dims[JSON_MAX_RANK];
    rota_type type = stored_type(self, tensor.type, dims);
    if (!rota_same_shape(type, tensor.type) || !is_converted(type.dtype, tensor.type.dtype))
        return refuse_array(self, tensor.type, rota_type_text(tensor.type).text, error);
    if (type.dtype == tensor.type.dtype && type.dtype != ROTA_BOOL && !self->is_swapped &&
        !self->is_column_major)
        return copy_elements(self, tensor, error);
    if (self->data)
        return convert(self, type.dtype, self->data, tensor, error);
    char *data = malloc(rota_type_size(type) + 1);
    rota_status status = data ? self->unpack(self->source, data, error) : rota_fail_memory(error);
    if (status == ROTA_OK)
        status = convert(self, type.dtype, data, tensor, error);
    free(data);
    return status;
}
