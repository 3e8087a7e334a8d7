/* The kernels of elementary.h. The polynomials are Taylor series, cut where the next term is below
 * 2^-32 of the result. */
#include "ops/elementary/elementary.h"
#include "ops/vectors.h"

#include <float.h>
#include <math.h>

#define LANES (FLOAT_LANES / 2)
#define BLOCK ((size_t)256)

typedef double doubles __attribute__((vector_size(8 * LANES), aligned(1), may_alias));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));

#define SIGN ((uint64_t)1 << 63)
#define ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the lowest bits */

/* With fewer multiples of pi than this, their product with its first 32 bits is exact. */
#define LARGEST_ANGLE 0x1p21F
#define PI_HIGH 0x1.921fb544p1
#define PI_LOW 0x1.0b4611a626331p-33

INLINE doubles all(double x) {
    return x - (doubles){0};
}

INLINE doubles pick(bits condition, doubles chosen, doubles otherwise) {
    return (doubles)((condition & (bits)chosen) | (~condition & (bits)otherwise));
}

/* The lowest power first. Even and odd terms are summed apart, which halves the chain. */
INLINE doubles polynomial(doubles x, const double *terms, size_t pairs) {
    doubles square = x * x;
    doubles even = all(terms[2 * pairs - 2]);
    doubles odd = all(terms[2 * pairs - 1]);
    EACH(i, pairs - 1) {
        even = even * square + terms[2 * (pairs - i) - 4];
        odd = odd * square + terms[2 * (pairs - i) - 3];
    }
    return even + odd * x;
}

/* sin(x + shift * pi) is the sine of what is left after the nearest multiple of pi, with a sign. */
INLINE doubles shifted_sine(doubles x, double shift) {
    static const double terms[] = {1,
                                   -1.0 / 6,
                                   1.0 / 120,
                                   -1.0 / 5040,
                                   1.0 / 362880,
                                   -1.0 / 39916800,
                                   1.0 / 6227020800,
                                   -1.0 / 1307674368000};
    doubles rounded = x * M_1_PI + shift + ROUNDER;
    doubles turns = rounded - ROUNDER - shift;
    doubles rest = x - turns * PI_HIGH - turns * PI_LOW;
    return (doubles)((bits)(rest * polynomial(rest * rest, terms, 4)) ^ (bits)rounded << 63);
}

INLINE doubles angle(doubles rise, doubles run) {
    static const double terms[] = {1,        -1.0 / 3,  1.0 / 5,  -1.0 / 7,  1.0 / 9,  -1.0 / 11,
                                   1.0 / 13, -1.0 / 15, 1.0 / 17, -1.0 / 19, 1.0 / 21, -1.0 / 23};
    doubles up = (doubles)((bits)rise & ~SIGN);
    doubles along = (doubles)((bits)run & ~SIGN);
    bits is_steep = (bits)(up > along);
    doubles less = pick(is_steep, along, up);
    doubles more = pick(is_steep, up, along);
    /* Past pi / 8, it is measured from pi / 4. */
    bits is_far = (bits)(less > more * (M_SQRT2 - 1));
    doubles slope =
        (less - (doubles)(is_far & (bits)more)) / (more + (doubles)(is_far & (bits)less));
    doubles found =
        slope * polynomial(slope * slope, terms, 6) + (doubles)(is_far & (bits)all(M_PI_4));
    found = pick(is_steep, M_PI_2 - found, found);
    found = pick((bits)(run < 0), M_PI - found, found);
    return (doubles)((bits)found | ((bits)rise & SIGN));
}

/* x = 2^n m with m near 1, and ln m is twice the atanh of (m - 1) / (m + 1). */
INLINE doubles binary_logarithm(doubles x) {
    static const double terms[] = {1,       1.0 / 3,  1.0 / 5,  1.0 / 7,
                                   1.0 / 9, 1.0 / 11, 1.0 / 13, 1.0 / 15};
    bits biased = ((bits)x + ((bits)all(1) - (bits)all(M_SQRT1_2))) >> 52;
    doubles m = (doubles)((bits)x - ((biased - 1023) << 52));
    doubles n = (doubles)(biased | (bits)all(ROUNDER)) - (ROUNDER + 1023);
    doubles s = (m - 1) / (m + 1);
    return n + s * (2 * M_LOG2E) * polynomial(s * s, terms, 4);
}

INLINE doubles power_of_two(doubles x) {
    static const double terms[] = {1,         1,         1.0 / 2,    1.0 / 6,     1.0 / 24,
                                   1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880};
    x = pick((bits)(x > 200), all(200), pick((bits)(x < -200), all(-200), x)); /* past any f32 */
    doubles rounded = x + ROUNDER;
    doubles series = polynomial((x - (rounded - ROUNDER)) * M_LN2, terms, 5);
    return (doubles)((bits)series + ((bits)rounded << 52));
}

#define EACH_VECTOR(i) for (size_t i = 0; (i) < BLOCK / LANES; (i)++)

static __attribute__((noinline)) void sines(const doubles *x, double shift, doubles *out) {
    EACH_VECTOR(i) out[i] = shifted_sine(x[i], shift);
}

/* Leaves a block's results in `x`. A long chain is cut into loops of its own, so that the processor
 * can overlap many turns. */
INLINE void compute(rota_elementary_function function, doubles *x, doubles *y) {
    if (function == ROTA_ATAN2) {
        EACH_VECTOR(i) x[i] = angle(x[i], y[i]);
    } else if (function == ROTA_POW) {
        EACH_VECTOR(i) x[i] = binary_logarithm(x[i]) * y[i];
        EACH_VECTOR(i) x[i] = power_of_two(x[i]);
    } else if (function == ROTA_TAN) {
        sines(x, 0.5, y);
        sines(x, 0, x);
        EACH_VECTOR(i) x[i] /= y[i];
    } else {
        sines(x, function == ROTA_COS ? 0.5 : 0, x);
    }
}

INLINE int is_ordinary(rota_elementary_function function, float x, float y) {
    int are_finite = (fabsf(x) <= FLT_MAX) & (fabsf(y) <= FLT_MAX);
    if (function == ROTA_ATAN2)
        return are_finite & ((fabsf(x) >= FLT_MIN) | (fabsf(y) >= FLT_MIN));
    return function == ROTA_POW ? are_finite & (x >= FLT_MIN) : fabsf(x) <= LARGEST_ANGLE;
}

INLINE float from_libm(rota_elementary_function function, float x, float y) {
    if (function >= ROTA_ATAN2)
        return function == ROTA_POW ? powf(x, y) : atan2f(x, y);
    return function == ROTA_SIN ? sinf(x) : function == ROTA_COS ? cosf(x) : tanf(x);
}

/* The loops over a whole block are for the compiler to vectorise. */
INLINE int widen(rota_elementary_function function, const float *x, const float *y, double *first,
                 double *second) {
    int are_ordinary = 1;
    for (size_t i = 0; i < BLOCK; i++) {
        are_ordinary &= is_ordinary(function, x[i], y[i]);
        first[i] = x[i];
        if (function >= ROTA_ATAN2)
            second[i] = y[i];
    }
    return are_ordinary;
}

INLINE void run_block(rota_elementary_function function, const float *x, const float *y,
                      float *out) {
    _Alignas(64) double first[BLOCK];
    _Alignas(64) double second[BLOCK];
    int are_ordinary = function == ROTA_POW     ? widen(ROTA_POW, x, y, first, second)
                       : function == ROTA_ATAN2 ? widen(ROTA_ATAN2, x, y, first, second)
                                                : widen(ROTA_SIN, x, y, first, second);
    compute(function, (doubles *)first, (doubles *)second);
    for (size_t i = 0; i < BLOCK; i++)
        out[i] = (float)first[i];
    for (size_t i = 0; !are_ordinary && i < BLOCK; i++)
        if (!is_ordinary(function, x[i], y[i]))
            out[i] = from_libm(function, x[i], y[i]);
}

/* A whole block of an argument, in `spare` if it is short or repeats one value. */
static __attribute__((noinline)) const float *block_of(const float *from, size_t step, size_t count,
                                                       float *spare) {
    if (step && count == BLOCK)
        return from;
    float filler = *from;
    for (size_t i = 0; i < BLOCK; i++)
        spare[i] = filler;
    return memcpy(spare, from, step * count * sizeof *spare);
}

INLINE void run(const rota_elements *self) {
    rota_elementary_function function = self->function;
    float spares[3][BLOCK];
    for (size_t at = 0; at < self->count; at += BLOCK) {
        size_t count = self->count - at < BLOCK ? self->count - at : BLOCK;
        const float *x = block_of(self->x + at * self->x_step, self->x_step, count, spares[0]);
        const float *y = function < ROTA_ATAN2 ? x
                                               : block_of(self->y + at * self->y_step, self->y_step,
                                                          count, spares[1]);
        run_block(function, x, y, count == BLOCK ? self->out + at : spares[2]);
        if (count < BLOCK)
            memcpy(self->out + at, spares[2], count * sizeof(float));
    }
}
