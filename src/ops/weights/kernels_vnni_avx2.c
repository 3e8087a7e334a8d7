/* AVX-VNNI: the dot instructions, on CPUs without AVX-512. */
#define VECTORS_AVX2
#include "ops/weights/common_template.h"

#ifdef ROTA_EMULATED_DOTS
#define dot EMULATED_DOT
#define NEEDS NULL
#else
#define NEEDS "avxvnni"

/* The braces choose the encoding that does not need AVX-512. */
INLINE words dot(words sums, words weights, words terms) {
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(terms));
    return sums;
}
#endif

#include "ops/weights/dots_template.h"

const rota_tile_kernels rota_int8_dots_avxvnni = {INT8_DOTS, .needs = NEEDS,
                                                  .otherwise = &rota_int8_dots_avx2};
const rota_tile_kernels rota_int4_dots_avxvnni = {INT4_DOTS, .needs = NEEDS,
                                                  .otherwise = &rota_int4_dots_avx2};
