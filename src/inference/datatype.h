/* Tensors as the Open Inference Protocol has them. It lacks some of Rota's types: a complex number
 * is a last axis of two floats, and a type of less than 16 bits that it does not know is UINT8. */
#ifndef ROTA_INFERENCE_DATATYPE_H
#define ROTA_INFERENCE_DATATYPE_H

#include "base/tensor.h"
#include "program/file.h"
#include "program/program.h"

#include <jansson.h>

#define NO_ROWS (-2)  /* the shape has no leading axis */
#define ANY_ROWS (-1) /* the protocol's free axis */

typedef struct wire_type {
    const char *name; /* such as "FP32" */
    rota_dtype dtype;
    uint32_t rank;
    int64_t dims[ROTA_MAX_RANK + 2];
} wire_type;

/* The type that goes on the wire for one of Rota's, and the protocol's name for the former. */
rota_dtype wire_dtype(rota_dtype dtype);
const char *wire_name(rota_dtype dtype);
rota_dtype dtype_of_wire_name(rota_bytes name); /* or 0 */

wire_type to_wire(rota_type type, int64_t rows);

/* As metadata shows a port: an axis that varies is -1. */
wire_type declared_wire(const rota_port *port, int64_t rows);

/* Gives a scalar an axis of 1, as Triton has it, if `scalar_rank` is 1. Returns whether it did. */
static inline bool widen_scalar(wire_type *wire, rota_type type, uint32_t scalar_rank) {
    if (scalar_rank == 0 || type.rank > 0 || rota_dtype_kind(type.dtype) == 'c')
        return false;
    wire->dims[wire->rank++] = 1;
    return true;
}

json_t *wire_shape(const wire_type *type); /* the caller owns it */

/* It points into `type`. */
static inline rota_type wire_tensor_type(const wire_type *type) {
    return (rota_type){type->dtype, type->rank, type->dims};
}

#endif
