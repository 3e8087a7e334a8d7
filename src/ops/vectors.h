/* Vectors of floats, for a kernel that is written once and built for each instruction set. The
 * set's file defines VECTORS_AVX512, VECTORS_AVX2, VECTORS_NEON or none of them, and then includes
 * the kernel's template. */
#ifndef ROTA_OPS_VECTORS_H
#define ROTA_OPS_VECTORS_H

#include "ops/unroll.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(VECTORS_AVX512)
#ifndef ROTA_EMULATED_AVX512
#include <immintrin.h>
#endif
#define FLOAT_LANES ((size_t)16)
#elif defined(VECTORS_AVX2)
#include <immintrin.h>
#define FLOAT_LANES ((size_t)8)
#else
#ifdef VECTORS_NEON
#include <arm_neon.h>
#endif
#define FLOAT_LANES ((size_t)4)
#endif

#define MOST_FLOAT_LANES ((size_t)16)

typedef float floats __attribute__((vector_size(4 * FLOAT_LANES), aligned(1), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * FLOAT_LANES), aligned(1), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * FLOAT_LANES), aligned(1), may_alias));

INLINE floats splat(float x) {
    return x - (floats){0};
}

/* a * b + sum, rounded once except in the portable set. */
INLINE floats fused(floats a, floats b, floats sum) {
#if defined(VECTORS_AVX512)
    return _mm512_fmadd_ps(a, b, sum);
#elif defined(VECTORS_AVX2)
    return _mm256_fmadd_ps(a, b, sum);
#elif defined(VECTORS_NEON)
    return vfmaq_f32(sum, a, b);
#else
    return a * b + sum;
#endif
}

INLINE floats choose(integers condition, floats chosen, floats otherwise) {
    return (floats)((condition & (integers)chosen) | (~condition & (integers)otherwise));
}

/* The second, if either is NaN. */
INLINE floats greater(floats a, floats b) {
#if defined(VECTORS_AVX512) && !defined(ROTA_EMULATED_AVX512)
    return _mm512_max_ps(a, b);
#elif defined(VECTORS_AVX2)
    return _mm256_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE integers first_lanes(size_t count) {
    static const int32_t ramp[2 * MOST_FLOAT_LANES] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                       -1, -1, -1, -1, -1, -1, -1, -1};
    return *(const integers *)(ramp + MOST_FLOAT_LANES - count);
}

/* Of the vector at `at`, how many lanes lie before `end`. */
INLINE size_t lanes_before(size_t end, size_t at) {
    return end >= at + FLOAT_LANES ? FLOAT_LANES : end > at ? end - at : 0;
}

#if defined(VECTORS_AVX512)
#define load_some(from, lanes) _mm512_maskz_loadu_ps((__mmask16)((1U << (lanes)) - 1), from)
#define store_some(to, x, lanes) _mm512_mask_storeu_ps(to, (__mmask16)((1U << (lanes)) - 1), x)
#elif defined(VECTORS_AVX2)
#define load_some(from, lanes) _mm256_maskload_ps(from, (__m256i)first_lanes(lanes))
#define store_some(to, x, lanes) _mm256_maskstore_ps(to, (__m256i)first_lanes(lanes), x)
#else
/* Not inlined: a copy of any length at each use would double the code. */
static __attribute__((noinline, unused)) floats load_some(const float *from, size_t lanes) {
    floats part = {0};
    EACH(i, FLOAT_LANES) if (i < lanes) part[i] = from[i];
    return part;
}

static __attribute__((noinline, unused)) void store_some(float *to, floats x, size_t lanes) {
    EACH(i, FLOAT_LANES) if (i < lanes) to[i] = x[i];
}
#endif

/* The first `lanes`, and then zeros. No other memory is touched. */
INLINE floats load_floats(const float *from, size_t lanes) {
    return lanes == FLOAT_LANES ? *(const floats *)from : (floats)load_some(from, lanes);
}

INLINE void store_floats(float *to, floats x, size_t lanes) {
    if (lanes == FLOAT_LANES)
        *(floats *)to = x;
    else
        store_some(to, x, lanes);
}

typedef uint16_t lane_halves __attribute__((vector_size(2 * FLOAT_LANES), aligned(1), may_alias));

INLINE floats load_f16(const void *from) {
#if defined(VECTORS_AVX512) && !defined(ROTA_EMULATED_AVX512)
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif defined(VECTORS_AVX2)
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
#elif defined(VECTORS_NEON)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const uint16_t *)from)));
#else
    words bits = __builtin_convertvector(*(const lane_halves *)from, words);
    integers size = (integers)(bits & 0x7FFF);
    integers normal = (size << 13) + (112 << 23) + ((size >= 0x7C00) & (112 << 23));
    floats tiny = __builtin_convertvector(size, floats) * 0x1p-24F;
    return (floats)((words)choose(size < 0x400, tiny, (floats)normal) | (bits & 0x8000) << 16);
#endif
}

INLINE floats load_bf16(const void *from) {
#if defined(VECTORS_AVX512) && !defined(ROTA_EMULATED_AVX512)
    return (floats)((words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
#elif defined(VECTORS_AVX2)
    return (floats)((words)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
#else
    return (floats)(__builtin_convertvector(*(const lane_halves *)from, words) << 16);
#endif
}

#define MOST_EXPONENTIALS 8

/* For x <= 0, or NaN. With x = n ln 2 + r, it is 2^n times a Taylor series in r. Each step is taken
 * for all the vectors, since a processor cannot look far enough ahead to overlap such chains. */
INLINE void exponentials(floats *x, size_t count) {
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    const floats least = splat(-88);               /* where 2^n comes out as 0 */
    const floats rounder = splat(0x1.8p23F + 127); /* leaves n + 127 in the lowest bits */
    floats rounded[MOST_EXPONENTIALS];
    floats series[MOST_EXPONENTIALS];
    EACH(j, count) x[j] = greater(least, x[j]);
    EACH(j, count) rounded[j] = fused(x[j], splat(0x1.715476p0F), rounder);
    EACH(j, count) x[j] = fused(rounded[j] - rounder, splat(-0x1.62e4p-1F), x[j]);
    EACH(j, count) x[j] = fused(rounded[j] - rounder, splat(-0x1.7f7d1cp-20F), x[j]);
    EACH(j, count) series[j] = splat(1.0F / 5040);
    EACH(i, 7) EACH(j, count) series[j] = fused(x[j], series[j], splat(terms[i]));
    EACH(j, count) x[j] = series[j] * (floats)((words)rounded[j] << 23);
}

#endif
