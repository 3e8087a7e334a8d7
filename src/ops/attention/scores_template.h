/* What both of attention's kernels do to vectors of scores. */
#ifndef ROTA_OPS_ATTENTION_SCORES_TEMPLATE_H
#define ROTA_OPS_ATTENTION_SCORES_TEMPLATE_H

#include "ops/attention/kernels.h"
#include "ops/vectors.h"

#include <math.h>

/* Given the intrinsic, GCC moves AVX2's sums from register to register, and then spills some. */
INLINE floats add_product(floats a, floats b, floats sum) {
#ifdef VECTORS_AVX2
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return fused(a, b, sum);
#endif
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
