#define VECTORS_AVX2
#include "ops/weights/widen_template.h"

/* Given the intrinsics, GCC reorders the additions, and spills their terms. */
#define MULTIPLY_THEN_ADD(multiply, add)                                                           \
    words products;                                                                                \
    __asm__ volatile(multiply " %3, %2, %1\n\t" add " %1, %0, %0"                                  \
                     : "+x"(sums), "=&x"(products)                                                 \
                     : "x"(weights), "x"(terms));                                                  \
    return sums

INLINE words dot_halves(words sums, words weights, words terms) {
    MULTIPLY_THEN_ADD("vpmaddwd", "vpaddd");
}

INLINE words dot_nibbles(words sums, words weights, words terms) {
    MULTIPLY_THEN_ADD("vpmaddubsw", "vpaddw");
}

INLINE words add_halves(words sums) {
    return (words)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

#define NARROW_DOTS
#include "ops/weights/dots_template.h"

const rota_tile_kernels rota_int8_dots_avx2 = {INT8_DOTS};
const rota_tile_kernels rota_int4_dots_avx2 = {INT4_DOTS};

const rota_weight_kernels rota_weights_avx2 = {
    convert,
    end,
    WIDEN_KERNELS,
    WIDENING_KERNELS,
    {[ROTA_WEIGHT_INT8] = &rota_int8_dots_avxvnni,
     [ROTA_WEIGHT_UINT8] = &rota_int8_dots_avxvnni,
     [ROTA_WEIGHT_INT4] = &rota_int4_dots_avxvnni},
};
