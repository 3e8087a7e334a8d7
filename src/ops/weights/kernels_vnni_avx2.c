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

void rota_stage_for_int8_vnni(const void *from, rota_dtype dtype, size_t groups, uint32_t bias,
                              char *to) {
    stage_integers(from, dtype, groups, bias, to, BYTES_IN_ORDER, UINT32_MAX);
}

void rota_stage_for_int4_vnni(const void *from, rota_dtype dtype, size_t groups, uint32_t bias,
                              char *to) {
    (void)dtype;
    stage_integers(from, ROTA_F32, groups, bias, to, BYTES_OF_NIBBLES, UINT32_MAX);
}

DEFINE_DOTS(int8, BYTES_IN_ORDER)
DEFINE_DOTS(int4, BYTES_OF_NIBBLES)

const rota_tile_kernels rota_int8_dots_avxvnni = {rota_stage_for_int8_vnni,
                                                  DOTS(int8, BYTES_IN_ORDER), .needs = NEEDS,
                                                  .otherwise = &rota_int8_dots_avx2};
const rota_tile_kernels rota_int4_dots_avxvnni = {rota_stage_for_int4_vnni,
                                                  DOTS(int4, BYTES_OF_NIBBLES), .needs = NEEDS,
                                                  .otherwise = &rota_int4_dots_avx2};
