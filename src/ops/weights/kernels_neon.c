#define VECTORS_NEON
#include "ops/weights/widen_template.h"

/* In assembly, so that the rest of the file runs on any AArch64. */
INLINE words dot(words sums, words weights, words terms) {
    __asm__ volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
                     : "+w"(sums)
                     : "w"(weights), "w"(terms));
    return sums;
}

#define SIGNED_DOTS
#include "ops/weights/dots_template.h"

static const rota_tile_kernels int8_dots = {INT8_DOTS, .needs = "dotprod",
                                            .otherwise = &rota_int8_dots_portable};
static const rota_tile_kernels int4_dots = {INT4_DOTS, .needs = "dotprod"};

const rota_weight_kernels rota_weights_neon = {
    convert,
    end,
    WIDEN_KERNELS,
    WIDENING_KERNELS,
    {[ROTA_WEIGHT_INT8] = &int8_dots,
     [ROTA_WEIGHT_UINT8] = &int8_dots,
     [ROTA_WEIGHT_INT4] = &int4_dots},
};
