/* Typed arrays. A tensor is dense, in row-major order and in the machine's byte order. */
#ifndef ROTA_TENSOR_H
#define ROTA_TENSOR_H

#include "base.h"

ROTA_BEGIN_DECLS

#define ROTA_MAX_RANK 32
#define ROTA_MAX_TENSOR_BYTES ((uint64_t)1 << 40)

/* The numbers are kept for good. Later releases may add to them. */
typedef enum rota_dtype {
    ROTA_BOOL = 1, /* one byte, 0 or 1 */
    ROTA_I8 = 2,
    ROTA_I16 = 3,
    ROTA_I32 = 4,
    ROTA_I64 = 5,
    ROTA_U8 = 6,
    ROTA_U16 = 7,
    ROTA_U32 = 8,
    ROTA_U64 = 9,
    ROTA_F16 = 10,
    ROTA_BF16 = 11,
    ROTA_F32 = 12,
    ROTA_F64 = 13,
    ROTA_C64 = 14, /* two f32: real, imaginary */
    ROTA_C128 = 15,
    /* The short types of ml_dtypes. Each element takes one byte, and is in its low bits. */
    ROTA_F8E3M4 = 16,
    ROTA_F8E4M3 = 17,
    ROTA_F8E4M3FN = 18,
    ROTA_F8E4M3FNUZ = 19,
    ROTA_F8E4M3B11FNUZ = 20,
    ROTA_F8E5M2 = 21,
    ROTA_F8E5M2FNUZ = 22,
    ROTA_F8E8M0FNU = 23,
    ROTA_F4E2M1FN = 24,
    ROTA_I2 = 25,
    ROTA_I4 = 26,
    ROTA_U2 = 27,
    ROTA_U4 = 28,
} rota_dtype;

/* An element type and a shape, written as in "f32[1,64]". It does not own `dims`. */
typedef struct rota_type {
    rota_dtype dtype;
    uint32_t rank;
    const int64_t *dims; /* may be null for a scalar */
} rota_type;

/* Memory with a type. It does not own `data`. */
typedef struct rota_tensor {
    rota_type type;
    void *data; /* may be null if there are no elements */
} rota_tensor;

/* A tensor for the parameter or the piece of state of that name. It does not own `name`. */
typedef struct rota_named_tensor {
    const char *name;
    rota_tensor tensor;
} rota_named_tensor;

/* For C callers: ROTA_TENSOR(ROTA_F32, x, 1, 64) describes `x` as f32[1,64]. The shape lives until
 * the enclosing block ends. */
#define ROTA_TENSOR(dtype, data, ...)                                                              \
    ((rota_tensor){{(dtype), sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                   \
                    (const int64_t[]){__VA_ARGS__}},                                               \
                   (void *)(data)})
#define ROTA_SCALAR(dtype, data) ((rota_tensor){{(dtype), 0, NULL}, (void *)(data)})

/* The functions below keep no state, so any thread may call them. */

/* A static name such as "f32", or "?" for a number that is no dtype. */
ROTA_API const char *rota_dtype_name(rota_dtype dtype);

/* Bytes per element, or 0 for a number that is no dtype. */
ROTA_API size_t rota_dtype_size(rota_dtype dtype);

/* The number of elements, and of bytes, in a valid type. */
ROTA_API size_t rota_type_count(rota_type type);
ROTA_API size_t rota_type_size(rota_type type);

/* A type in words, returned by value so that it can be used inside a call:
 * printf("%s", rota_type_text(type).text). A very long shape ends in "...". */
typedef struct rota_text {
    char text[128];
} rota_text;
ROTA_API rota_text rota_type_text(rota_type type);

ROTA_END_DECLS

#endif
