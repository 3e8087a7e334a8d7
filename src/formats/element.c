#include "formats/element.h"

#include "base/error.h"
#include "base/half.h"
#include "base/tensor.h"

#include "formats/short_float.h"

#include <math.h>

typedef union storage {
    uint64_t bits;
    uint16_t half;
    float singles[2];
    double doubles[2];
} storage;

static uint64_t low_bits(uint64_t bits, rota_dtype dtype) {
    return bits & UINT64_MAX >> (64 - integer_bits(dtype));
}

element load_element(rota_dtype dtype, const void *from) {
    storage raw = {.doubles = {0, 0}};
    memcpy(&raw, from, rota_dtype_size(dtype));
    if (is_short_float(dtype))
        return (element){.real = short_float_value(dtype, (uint8_t)raw.bits)};
    switch (dtype) {
    case ROTA_F16:
        return (element){.real = rota_from_f16(raw.half)};
    case ROTA_BF16:
        return (element){.real = rota_from_bf16(raw.half)};
    case ROTA_F32:
    case ROTA_C64:
        return (element){raw.singles[0], raw.singles[1], false};
    case ROTA_F64:
    case ROTA_C128:
        return (element){raw.doubles[0], raw.doubles[1], false};
    default:
        break;
    }
    long double value = low_bits(raw.bits, dtype);
    if (rota_dtype_kind(dtype) == 'i' && raw.bits >> (integer_bits(dtype) - 1) & 1)
        value -= ldexpl(1, integer_bits(dtype));
    return (element){value, 0, true};
}

/* An inexact one gets an odd last bit, so that rounding it again is as good as rounding once. */
static float round_to_odd(long double value) {
    float near = (float)value;
    uint32_t bits;
    memcpy(&bits, &near, sizeof bits);
    bool stays = near == value || !isfinite(near) || bits & 1;
    return stays ? near : nextafterf(near, value > near ? INFINITY : -INFINITY);
}

static storage encode(element value, rota_dtype dtype) {
    switch (dtype) {
    case ROTA_F16:
        return (storage){.half = rota_to_f16(round_to_odd(value.real))};
    case ROTA_BF16:
        return (storage){.half = rota_to_bf16((float)value.real)};
    case ROTA_F32:
    case ROTA_C64:
        return (storage){.singles = {(float)value.real, (float)value.imaginary}};
    case ROTA_F64:
    case ROTA_C128:
        return (storage){.doubles = {(double)value.real, value.imaginary}};
    default:
        break;
    }
    /* What does not fit is caught when it is read back. */
    if (!(value.real >= -0x1p63L && value.real < 0x1p64L))
        return (storage){.bits = 0};
    if (dtype == ROTA_BOOL)
        return (storage){.bits = value.real != 0};
    return (storage){
        .bits =
            low_bits(value.real < 0 ? (uint64_t)(int64_t)value.real : (uint64_t)value.real, dtype)};
}

rota_status store_element(element value, rota_dtype dtype, void *to, rota_error *error) {
    storage raw = encode(value, dtype);
    bool has_bits =
        !is_short_float(dtype) || short_float_bits(dtype, (double)value.real, (uint8_t *)&raw);
    element stored = load_element(dtype, &raw);
    const char *fault = NULL;
    if (stored.is_integer && value.real != floorl(value.real))
        fault = "is not a whole number, so it cannot be";
    else if (!has_bits ||
             (stored.is_integer ? stored.real != value.real
                                : (isinf(stored.real) && !isinf(value.real)) ||
                                      (isinf(stored.imaginary) && !isinf(value.imaginary))))
        fault = "is out of range for";
    else if (value.is_integer && stored.real != value.real)
        fault = "cannot be held exactly in";
    if (fault)
        return rota_fail(error, ROTA_INVALID, "%.*Lg %s %s", value.is_integer ? 20 : 15, value.real,
                         fault, rota_dtype_name(dtype));
    memcpy(to, &raw, rota_dtype_size(dtype));
    return ROTA_OK;
}
