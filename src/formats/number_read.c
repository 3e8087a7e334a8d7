#include "base/checked.h"
#include "base/error.h"
#include "base/half.h"
#include "base/json_scanner.h"
#include "base/tensor.h"
#include "formats/element.h"
#include "formats/number_text.h"
#include "formats/short_float.h"
#include "formats/shortest.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>

/* So that f32, by far the commonest type, gets a path with no calls. */
#define INLINE static inline __attribute__((always_inline))

enum {
    LAST_EXACT_TEN = 22
};

static const double tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                              1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                              1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

typedef struct number {
    const char *text, *end;
    decimal size;
    bool is_negative;
    bool is_special; /* NaN or an infinity */
    bool is_full;    /* `size` had no room for some digit */
    bool is_cut;     /* and one of those was not 0 */
} number;

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

/* Up to eight digits at a time, while they surely fit. */
static inline const char *add_runs(uint64_t *digits, const char *at, const char *limit) {
    static const uint32_t scales[] = {1,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    for (int count = 8; count == 8 && limit - at >= 8; at += count) {
        uint64_t bytes;
        uint64_t scaled;
        memcpy(&bytes, at, 8);
        count = rota_json_count_digits(bytes);
        if (__builtin_mul_overflow(*digits, scales[count], &scaled) || scaled > INT64_MAX)
            break;
        *digits = scaled + join_digits(bytes, count);
    }
    return at;
}

/* `step` is what a digit that is kept adds to the exponent. */
INLINE const char *add_digits(number *self, const char *at, int step) {
    const char *first = at;
    uint64_t digits = self->size.digits;
    if (step < 0)
        at = add_runs(&digits, at, self->end);
    for (; is_digit(*at) && digits < UINT64_MAX / 10; at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    if (digits == UINT64_MAX / 10 && is_digit(*at) && *at <= '5' && !self->is_full)
        digits = digits * 10 + (uint64_t)(*at++ - '0');
    self->size = (decimal){digits, self->size.exponent + step * (at - first)};
    for (; is_digit(*at); at++) {
        self->is_full = true;
        self->is_cut |= *at != '0';
        self->size.exponent += step + 1;
    }
    return at;
}

static inline const char *add_exponent(number *self, const char *at) {
    bool is_negative = *at == '-';
    int64_t exponent = 0;
    for (at += !is_digit(*at); is_digit(*at); at++)
        exponent = exponent < (int64_t)1 << 48 ? exponent * 10 + (*at - '0') : exponent;
    self->size.exponent += is_negative ? -exponent : exponent;
    return at;
}

static inline number split(const char *text, const char *limit) {
    number self = {text, limit, .is_negative = *text == '-'};
    const char *at = text + self.is_negative;
    if ((self.is_special = !is_digit(*at)))
        at += strlen(*at == 'N' ? "NaN" : "Infinity");
    at = add_digits(&self, at, 0);
    if (*at == '.')
        at = add_digits(&self, at + 1, -1);
    self.end = *at == 'e' || *at == 'E' ? add_exponent(&self, at + 1) : at;
    return self;
}

static rota_status refuse(const char *text, const char *end, const char *why, rota_dtype dtype,
                          rota_error *error) {
    size_t length = (size_t)(end - text);
    return rota_fail(error, ROTA_INVALID, "%.*s%s %s %s", (int)rota_min(length, 40), text,
                     length > 40 ? "..." : "", why, rota_dtype_name(dtype));
}

static const char out_of_range[] = "is out of range for";

/* These return what is wrong, or null. */

static inline const char *to_integer(const number *self, rota_dtype dtype, uint64_t *bits) {
    decimal size = self->size;
    for (; size.exponent < 0 && size.digits && size.digits % 10 == 0; size.exponent++)
        size.digits /= 10;
    if (*self->text == 'N' || (size.exponent < 0 && size.digits) ||
        (self->is_cut && size.exponent <= 0))
        return "is not a whole number, so it cannot be";
    for (; size.exponent > 0 && size.digits; size.exponent--)
        if (__builtin_mul_overflow(size.digits, 10, &size.digits))
            return out_of_range;
    uint64_t mask = UINT64_MAX >> (64 - integer_bits(dtype));
    uint64_t most = rota_dtype_kind(dtype) == 'i' ? mask / 2 + self->is_negative
                    : self->is_negative           ? 0
                    : dtype == ROTA_BOOL          ? 1
                                                  : mask;
    *bits = (self->is_negative ? -size.digits : size.digits) & mask;
    return self->is_special || self->is_cut || size.digits > most ? out_of_range : NULL;
}

/* Off by less than 2 to the -50th of the value. Exact factors make it the nearest double. */
INLINE double estimate(const number *self) {
    int64_t exponent = self->size.exponent;
    if (self->is_special || llabs(exponent) > 3L * LAST_EXACT_TEN)
        return strtod(self->text, NULL);
    double value = (double)self->size.digits;
    for (; exponent < -LAST_EXACT_TEN; exponent += LAST_EXACT_TEN)
        value /= tens[LAST_EXACT_TEN];
    for (; exponent > LAST_EXACT_TEN; exponent -= LAST_EXACT_TEN)
        value *= tens[LAST_EXACT_TEN];
    value = exponent < 0 ? value / tens[-exponent] : value * tens[exponent];
    return copysign(value, 0.5 - self->is_negative);
}

static inline const char *to_f64(const number *self, uint64_t *bits) {
    bool has_exact_factors =
        self->size.digits <= (uint64_t)1 << 53 && llabs(self->size.exponent) <= LAST_EXACT_TEN;
    double value = has_exact_factors ? estimate(self) : strtod(self->text, NULL);
    memcpy(bits, &value, sizeof value);
    return isinf(value) && !self->is_special ? out_of_range : NULL;
}

/* A value that is rounded to its odd neighbour never lands on a narrower type's tie, so it can be
 * rounded again. */
static double read_to_odd(const char *text) {
    int mode = fegetround();
    fesetround(FE_DOWNWARD);
    double below = strtod(text, NULL);
    fesetround(FE_UPWARD);
    double above = strtod(text, NULL);
    fesetround(mode);
    uint64_t bits;
    memcpy(&bits, &below, sizeof bits);
    return bits % 2 ? below : above;
}

static float narrow_to_odd(double value) {
    float single = (float)value;
    uint32_t bits = rota_float_bits(single);
    if (single == value || isnan(value) || bits % 2)
        return single;
    return rota_float_from_bits(fabsf(single) < fabs(value) ? bits + 1 : bits - 1);
}

#define NO_BITS UINT64_MAX

/* The nearest value's bits, or NO_BITS if it is out of range. */
INLINE uint64_t narrow(double value, rota_dtype dtype, bool may_be_infinite) {
    if (dtype == ROTA_F32)
        return isinf((float)value) && !may_be_infinite ? NO_BITS : rota_float_bits((float)value);
    if (is_short_float(dtype)) {
        uint8_t bits;
        bool is_held = (may_be_infinite || !isinf(value)) && short_float_bits(dtype, value, &bits);
        return is_held ? bits : NO_BITS;
    }
    float single = narrow_to_odd(value);
    uint16_t bits = dtype == ROTA_F16 ? rota_to_f16(single) : rota_to_bf16(single);
    single = dtype == ROTA_F16 ? rota_from_f16(bits) : rota_from_bf16(bits);
    return isinf(single) && !may_be_infinite ? NO_BITS : bits;
}

/* The estimate will do unless a tie lies within its error. */
INLINE const char *to_narrow_float(const number *self, rota_dtype dtype, uint64_t *bits) {
    double value = estimate(self);
    *bits = narrow(value * (1 - 0x1p-49), dtype, self->is_special);
    if (*bits != narrow(value * (1 + 0x1p-49), dtype, self->is_special))
        *bits = narrow(read_to_odd(self->text), dtype, false);
    return *bits == NO_BITS ? out_of_range : NULL;
}

rota_status number_from_text(const char **text, const char *limit, rota_dtype dtype, void *to,
                             rota_error *error) {
    number self = split(*text, limit);
    uint64_t bits = 0;
    const char *fault = dtype == ROTA_F32               ? to_narrow_float(&self, ROTA_F32, &bits)
                        : dtype == ROTA_F64             ? to_f64(&self, &bits)
                        : rota_dtype_kind(dtype) == 'f' ? to_narrow_float(&self, dtype, &bits)
                                                        : to_integer(&self, dtype, &bits);
    if (fault)
        return refuse(self.text, self.end, fault, dtype, error);
    copy_element(to, &bits, dtype);
    *text = self.end;
    return ROTA_OK;
}
