/* The outside functions that XLA's kernels may call. */
#include "base/checked.h"
#include "base/half.h"
#include "program/code.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The compiler's helpers pass a 16-bit float in the low bits of a floating-point register. As in
 * XLA's own, a double is rounded twice, through float. */
static float extend_f16(float half) {
    return rota_from_f16((uint16_t)rota_float_bits(half));
}

static float float_to_f16(float value) {
    return rota_float_from_bits(rota_to_f16(value));
}

static float double_to_f16(double value) {
    return float_to_f16((float)value);
}

static float float_to_bf16(float value) {
    return rota_float_from_bits(rota_to_bf16(value));
}

static float double_to_bf16(double value) {
    return float_to_bf16((float)value);
}

static float power_float(float base, int exponent) {
    return __builtin_powif(base, exponent);
}

static double power_double(double base, int exponent) {
    return __builtin_powi(base, exponent);
}

#define AS(name, function)                                                                         \
    { name, (rota_function *)(function) }
#define ITSELF(function) AS(#function, function)
#define LIBM(function) ITSELF(function), ITSELF(function##f)

rota_function *rota_import(const char *name) {
    static const struct {
        const char *name;
        rota_function *function;
    } imports[] = {
        ITSELF(memcpy),
        ITSELF(memmove),
        ITSELF(memset),
        ITSELF(malloc),
        ITSELF(free),
        LIBM(acos),
        LIBM(acosh),
        LIBM(asin),
        LIBM(asinh),
        LIBM(atan),
        LIBM(atan2),
        LIBM(atanh),
        LIBM(cbrt),
        LIBM(ceil),
        LIBM(copysign),
        LIBM(cos),
        LIBM(cosh),
        LIBM(erf),
        LIBM(erfc),
        LIBM(exp),
        LIBM(exp10),
        LIBM(exp2),
        LIBM(expm1),
        LIBM(fabs),
        LIBM(fdim),
        LIBM(floor),
        LIBM(fma),
        LIBM(fmax),
        LIBM(fmin),
        LIBM(fmod),
        LIBM(frexp),
        LIBM(hypot),
        LIBM(ilogb),
        LIBM(ldexp),
        LIBM(lgamma),
        LIBM(llrint),
        LIBM(llround),
        LIBM(log),
        LIBM(log10),
        LIBM(log1p),
        LIBM(log2),
        LIBM(logb),
        LIBM(lrint),
        LIBM(lround),
        LIBM(modf),
        LIBM(nearbyint),
        LIBM(nextafter),
        LIBM(pow),
        LIBM(remainder),
        LIBM(remquo),
        LIBM(rint),
        LIBM(round),
        LIBM(roundeven),
        LIBM(scalbn),
        LIBM(sin),
        LIBM(sincos),
        LIBM(sinh),
        LIBM(sqrt),
        LIBM(tan),
        LIBM(tanh),
        LIBM(tgamma),
        LIBM(trunc),
        ITSELF(rota_poll_stop),
        AS("__extendhfsf2", extend_f16),
        AS("__truncsfhf2", float_to_f16),
        AS("__truncdfhf2", double_to_f16),
        AS("__truncsfbf2", float_to_bf16),
        AS("__truncdfbf2", double_to_bf16),
        AS("__powisf2", power_float),
        AS("__powidf2", power_double),
    };
    for (size_t i = 0; i < ROTA_COUNT(imports); i++)
        if (strcmp(imports[i].name, name) == 0)
            return imports[i].function;
    return NULL;
}
