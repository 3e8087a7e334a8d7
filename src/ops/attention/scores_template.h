/* What both of attention's kernels do to vectors of scores. */
#ifndef ROTA_OPS_ATTENTION_SCORES_TEMPLATE_H
#define ROTA_OPS_ATTENTION_SCORES_TEMPLATE_H

#include "ops/attention/kernels.h"
#include "ops/vectors.h"

#include <math.h>

/* The portable set is kept small. */
#if defined(VECTORS_AVX512) || defined(VECTORS_AVX2) || defined(VECTORS_NEON)
#define IS_PORTABLE false
#else
#define IS_PORTABLE true
#endif

/* Given the intrinsic, GCC moves AVX2's sums from register to register, and then spills some. */
INLINE floats add_product(floats a, floats b, floats sum) {
#ifdef VECTORS_AVX2
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return fused(a, b, sum);
#endif
}

#define MOST_WEIGHTS 8

/* Replaces each x, which is 0 or less, by its exponential. This has three multiplications fewer
 * than `exponentials`, and is off by 2e-7 at most, which is less than the scores are. With
 * x log2(e) = n + f, it is 2^n times a minimax polynomial in f. */
INLINE void to_weights(floats *x, size_t count) {
    static const float terms[] = {0x1.3cea88p-7F, 0x1.c6b752p-5F, 0x1.ebf9bcp-3F, 0x1.62e42ap-1F,
                                  1};
    const floats log2_e = splat(0x1.715476p0F);
    const floats rounder = splat(0x1.8p23F + 127); /* leaves n + 127 in the lowest bits */
    floats rounded[MOST_WEIGHTS];
    floats series[MOST_WEIGHTS];
    EACH(j, count) x[j] = greater(splat(-88), x[j]); /* where 2^n comes out as 0 */
    EACH(j, count) rounded[j] = fused(x[j], log2_e, rounder);
    EACH(j, count) x[j] = fused(x[j], log2_e, rounder - rounded[j]);
    EACH(j, count) series[j] = splat(0x1.5bba18p-10F);
    EACH(i, 5) EACH(j, count) series[j] = fused(x[j], series[j], splat(terms[i]));
    EACH(j, count) x[j] = series[j] * (floats)((words)rounded[j] << 23);
}

/* Replaces each x by cap * tanh(x). Near 0, where the exponential would lose digits, it is a
 * continued fraction. */
static void cap_scores(float *scores, size_t count, size_t step, float cap) {
    for (; count > 0; count--, scores += step) {
        floats x = load_floats(scores, FLOAT_LANES);
        words sign = (words)x & 0x80000000U;
        floats size = (floats)((words)x ^ sign);
        floats power = size * -2;
        exponentials(&power, 1);
        floats square = size * size;
        integers is_small = size < 0.625F;
        floats above = size * fused(square, square + 105, splat(945));
        floats below = fused(square, fused(square, splat(15), splat(420)), splat(945));
        floats ratio = choose(is_small, above, 1 - power) / choose(is_small, below, 1 + power);
        store_floats(scores, (floats)((words)ratio | sign) * cap, FLOAT_LANES);
    }
}

#endif
