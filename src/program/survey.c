#include "program/survey.h"

#include "base/tensor.h"

#include <string.h>

/* The bits of infinity, or 0 for a type that is not looked at. */
static uint64_t infinity_of(rota_dtype dtype) {
    switch (dtype) {
    case ROTA_F16:
        return 0x7C00;
    case ROTA_BF16:
        return 0x7F80;
    case ROTA_F32:
    case ROTA_C64:
        return 0x7F800000;
    case ROTA_F64:
    case ROTA_C128:
        return 0x7FF0000000000000;
    default:
        return 0;
    }
}

static uint64_t bits_at(const char *place, size_t size) {
    uint64_t bits = 0; /* all targets are little-endian */
    if (size == 2)
        memcpy(&bits, place, 2);
    else if (size == 4)
        memcpy(&bits, place, 4);
    else
        memcpy(&bits, place, 8);
    return bits;
}

rota_survey rota_survey_view(rota_view view, void *data, unsigned replaced) {
    rota_survey found = {0};
    const uint64_t infinity = infinity_of(view.type.dtype);
    const size_t count = infinity ? rota_type_count(view.type) : 0;
    const size_t element = rota_dtype_size(view.type.dtype);
    const size_t part = rota_dtype_kind(view.type.dtype) == 'c' ? element / 2 : element;
    const uint32_t rank = view.type.rank;
    const size_t columns = rank ? (size_t)view.type.dims[rank - 1] : 1;
    const size_t stride = rank ? (size_t)view.strides[rank - 1] * element : 0;
    uint64_t neighbour = (infinity >> 1 & infinity) - (infinity & -infinity); /* a half */
    for (size_t index = 0; index < count;) {
        char *place = (char *)data + rota_view_offset(view, rank, index) * element;
        for (size_t end = index + columns; index < end; index++, place += stride)
            for (char *at = place; at < place + element; at += part) {
                uint64_t bits = bits_at(at, part);
                if ((bits & infinity) != infinity) {
                    neighbour = bits;
                    continue;
                }
                unsigned kind = bits & (infinity - 1) & ~infinity ? ROTA_NAN : ROTA_INFINITY;
                if (!(found.kinds & kind))
                    found.first[kind == ROTA_NAN] = index;
                found.kinds |= kind;
                found.digest += 4 * (uint64_t)index + kind;
                if (kind & replaced)
                    memcpy(at, &neighbour, part);
            }
    }
    return found;
}
