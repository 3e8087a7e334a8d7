#include "inference/datatype.h"

#include "base/tensor.h"
#include "formats/json_outline.h"

rota_dtype wire_dtype(rota_dtype dtype) {
    return dtype == ROTA_C64    ? ROTA_F32
           : dtype == ROTA_C128 ? ROTA_F64
           : dtype > ROTA_F64   ? ROTA_U8
                                : dtype;
}

const char *wire_name(rota_dtype dtype) {
    static const char *const names[] = {
        [ROTA_BOOL] = "BOOL",  [ROTA_I8] = "INT8",  [ROTA_I16] = "INT16",  [ROTA_I32] = "INT32",
        [ROTA_I64] = "INT64",  [ROTA_U8] = "UINT8", [ROTA_U16] = "UINT16", [ROTA_U32] = "UINT32",
        [ROTA_U64] = "UINT64", [ROTA_F16] = "FP16", [ROTA_BF16] = "BF16",  [ROTA_F32] = "FP32",
        [ROTA_F64] = "FP64"};
    return names[dtype];
}

rota_dtype dtype_of_wire_name(rota_bytes name) {
    for (rota_dtype dtype = ROTA_BOOL; dtype <= ROTA_F64; dtype++)
        if (is_text(name, wire_name(dtype)))
            return dtype;
    return 0;
}

wire_type to_wire(rota_type type, int64_t rows) {
    wire_type wire;
    wire.dtype = wire_dtype(type.dtype);
    wire.name = wire_name(wire.dtype);
    wire.rank = 0;
    if (rows != NO_ROWS)
        wire.dims[wire.rank++] = rows;
    for (uint32_t axis = 0; axis < type.rank; axis++)
        wire.dims[wire.rank++] = type.dims[axis];
    if (rota_dtype_kind(type.dtype) == 'c')
        wire.dims[wire.rank++] = 2;
    return wire;
}

wire_type declared_wire(const rota_port *port, int64_t rows) {
    wire_type wire = to_wire(port->type, rows);
    for (uint32_t axis = 0; axis < port->type.rank; axis++)
        if (rota_port_axis(port, axis))
            wire.dims[axis + (rows != NO_ROWS)] = -1;
    return wire;
}

json_t *wire_shape(const wire_type *type) {
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < type->rank; axis++)
        json_array_append_new(shape, json_integer(type->dims[axis]));
    return shape;
}
