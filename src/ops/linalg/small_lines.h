/* What the small routines work on: lines, which are rows or columns copied to the workspace and
 * padded to whole vectors. Lanes never mix, so those outside the part in use may hold anything.
 *
 * Define `real` first, and AVX2(name) to give the intrinsics for it if there are any. */
#ifndef ROTA_OPS_LINALG_SMALL_LINES_H
#define ROTA_OPS_LINALG_SMALL_LINES_H

#include "base/checked.h"
#include "ops/linalg/small.h"

#include <string.h>
#include <tgmath.h>

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))

#ifdef AVX2
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef real loose_vector __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));

enum {
    LANES = VECTOR_BYTES / sizeof(real),
    PITCH = ROTA_SMALL_PITCH,
    PITCH_VECTORS = PITCH / LANES
};

INLINE vector *vectors_of(real *line) {
    return (vector *)line;
}

INLINE size_t vectors_for(size_t elements) {
    return rota_div_up(elements, LANES);
}

INLINE vector add_products(vector sum, vector x, vector y) {
#ifdef AVX2
    return AVX2(fmadd)(x, y, sum);
#elif defined(__aarch64__)
    return sizeof(real) == sizeof(float)
               ? (vector)vfmaq_f32((float32x4_t)sum, (float32x4_t)x, (float32x4_t)y)
               : (vector)vfmaq_f64((float64x2_t)sum, (float64x2_t)x, (float64x2_t)y);
#else
    return sum + x * y;
#endif
}

INLINE vector add_product(vector sum, vector x, real factor) {
    return add_products(sum, x, factor - (vector){0});
}

INLINE real sum_of_lanes(vector x) {
#pragma GCC unroll 4
    for (size_t half = LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 4
        for (size_t lane = 0; lane < half; lane++)
            x[lane] += x[lane + half];
    return x[0];
}

/* Fills the rest of the last vector with zeros. */
INLINE void load_line(real *line, const real *from, size_t count) {
    size_t whole = count / LANES;
    for (size_t v = 0; v < whole; v++) {
        vectors_of(line)[v] = ((const loose_vector *)from)[v];
        __asm__(""); /* or the loop becomes a call of memcpy, which costs more than the copy */
    }
    if (count % LANES == 0)
        return;
#ifdef AVX2
    static const int32_t masks[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    const int32_t *mask = masks + 8 - count % LANES * (sizeof(real) / sizeof *masks);
    vectors_of(line)[whole] =
        AVX2(maskload)(from + whole * LANES, _mm256_loadu_si256((const __m256i *)mask));
#else
    for (size_t i = whole * LANES; i < (whole + 1) * LANES; i++)
        line[i] = i < count ? from[i] : 0;
#endif
}

/* Fills the vectors that hold the elements from `first` to `end`. They are put together in
 * registers, since loading a vector that was stored in pieces stalls. */
INLINE void gather_line(real *line, const real *from, ptrdiff_t stride, size_t first, size_t end) {
    vector x = {0};
    size_t v = first / LANES;
    for (; v < end / LANES; v++) {
#pragma GCC unroll 8
        for (size_t lane = 0; lane < LANES; lane++)
            x[lane] = from[(ptrdiff_t)(v * LANES + lane) * stride];
        vectors_of(line)[v] = x;
    }
    if (end % LANES == 0)
        return;
#pragma GCC unroll 8
    for (size_t lane = 0; lane + 1 < LANES; lane++)
        if (lane < end % LANES)
            x[lane] = from[(ptrdiff_t)(v * LANES + lane) * stride];
    vectors_of(line)[v] = x;
}

INLINE void scale_line(real *line, size_t first, size_t end, real factor) {
    for (size_t v = first / LANES; v < vectors_for(end); v++)
        vectors_of(line)[v] *= factor;
}

typedef struct combination {
    real *lines;
    size_t count;
    const real *factors; /* one for each line */
    ptrdiff_t stride;
} combination;

INLINE void subtract_vectors(real *line, combination c, real scale, size_t first, size_t width) {
    vector sums[4] = {0};
    for (size_t j = 0; j < c.count; j++) {
        const vector *from = vectors_of(c.lines) + j * PITCH_VECTORS + first;
#pragma GCC unroll 4
        for (size_t v = 0; v < width; v++)
            sums[v] = add_product(sums[v], from[v], c.factors[(ptrdiff_t)j * c.stride]);
    }
    vector *to = vectors_of(line) + first;
#pragma GCC unroll 4
    for (size_t v = 0; v < width; v++)
        to[v] = (to[v] - sums[v]) * scale;
}

/* line = (line - combination) * scale, from element `first` to `end`. The sum is formed first, as
 * in OpenBLAS, so that the same matrices tend to cancel to an exact zero. */
INLINE void subtract(real *line, size_t first, size_t end, combination c, real scale) {
    size_t v = first / LANES;
    for (; v + 4 <= vectors_for(end); v += 4)
        subtract_vectors(line, c, scale, v, 4);
    size_t rest = vectors_for(end) - v;
    if (rest == 1)
        subtract_vectors(line, c, scale, v, 1);
    else if (rest == 2)
        subtract_vectors(line, c, scale, v, 2);
    else if (rest == 3)
        subtract_vectors(line, c, scale, v, 3);
}

#endif
