/* Comparing, parsing and walking tensor types. */
#ifndef ROTA_BASE_TENSOR_H
#define ROTA_BASE_TENSOR_H

#include <rota/tensor.h>

/* ROTA_MAX_TENSOR_BYTES, or less where addresses have 32 bits; and the same in words. */
#define ROTA_TENSOR_LIMIT ((size_t)1 << (sizeof(size_t) > 4 ? 40 : 30))
#define ROTA_TENSOR_LIMIT_WORDS (sizeof(size_t) > 4 ? "1 TiB" : "1 GiB")
#define ROTA_TENSOR_LIMIT_POWER (sizeof(size_t) > 4 ? "2^40" : "2^30")

/* NumPy's letter for the family: b, i, u, f or c. */
char rota_dtype_kind(rota_dtype dtype);

static inline bool rota_same_shape(rota_type a, rota_type b) {
    if (a.rank != b.rank)
        return false;
    for (uint32_t axis = 0; axis < a.rank; axis++)
        if (a.dims[axis] != b.dims[axis])
            return false;
    return true;
}

static inline bool rota_same_type(rota_type a, rota_type b) {
    return a.dtype == b.dtype && rota_same_shape(a, b);
}

/* For a caller's tensor, whose `dims` may be null by mistake. */
static inline bool rota_has_type(const rota_tensor *tensor, rota_type type) {
    return (tensor->type.rank == 0 || tensor->type.dims) && rota_same_type(type, tensor->type);
}

/* The type of one item along the first axis, which it must have. */
static inline rota_type rota_item_type(rota_type type) {
    return (rota_type){type.dtype, type.rank - 1, type.dims + 1};
}

/* Refuses a shape past ROTA_TENSOR_LIMIT, counting a dimension of 0 as 1. */
rota_status rota_type_check_size(rota_type type, rota_error *error);

/* Parses "f32[1,64]", or "f32[]" for a scalar. `type` then points at `dims`. */
rota_status rota_type_parse(const char *text, rota_type *type, int64_t dims[ROTA_MAX_RANK],
                            rota_error *error);

/* Fills in the strides, in elements, of a dense row-major tensor. */
void rota_dense_strides(rota_type type, int64_t *strides);

#endif
