/* The AVX-512 intrinsics spelled out, so that the kernels' tiling is tested on any CPU. This says
 * nothing of the instructions themselves. The build puts it ahead of each kernel's file. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-*) */
typedef uint16_t __mmask16;
typedef uint8_t __mmask8;

#define EMULATE(vector, element, suffix, fused)                                                    \
    typedef element vector __attribute__((vector_size(64)));                                       \
    static __attribute__((noinline, unused))                                                       \
    vector _mm512_fmadd_##suffix(vector a, vector b, vector c) {                                   \
        for (size_t i = 0; i < 64 / sizeof(element); i++)                                          \
            c[i] = fused(a[i], b[i], c[i]);                                                        \
        return c;                                                                                  \
    }                                                                                              \
    static __attribute__((noinline, unused))                                                       \
    vector _mm512_maskz_loadu_##suffix(unsigned mask, const void *from) {                          \
        vector value = {0};                                                                        \
        for (size_t at = 0; mask; mask >>= 1, at += sizeof(element))                               \
            memcpy((char *)&value + at, (const char *)from + at, mask % 2 * sizeof(element));      \
        return value;                                                                              \
    }                                                                                              \
    static __attribute__((noinline, unused)) void _mm512_mask_storeu_##suffix(                     \
        void *to, unsigned mask, vector value) {                                                   \
        for (size_t at = 0; mask; mask >>= 1, at += sizeof(element))                               \
            memcpy((char *)to + at, (char *)&value + at, mask % 2 * sizeof(element));              \
    }
EMULATE(__m512, float, ps, fmaf)
EMULATE(__m512d, double, pd, fma)

#define ROTA_EMULATED_AVX512
#include "emulated_dots.h"
/* NOLINTEND(bugprone-*) */
