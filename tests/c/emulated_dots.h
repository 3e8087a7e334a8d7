/* The dot instructions of VNNI and BF16 spelled out, for vectors of any width. */
#include <math.h>
#include <stdint.h>
#include <string.h>

static __attribute__((noinline, unused)) void emulate_dot(void *sums, const void *weights,
                                                          const void *terms, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((uint32_t *)sums)[i / 4] +=
            (uint32_t)(((const uint8_t *)weights)[i] * ((const int8_t *)terms)[i]);
}

/* The instruction adds the odd product first. */
static __attribute__((noinline, unused)) void emulate_dot_bf16(void *sums, const void *weights,
                                                               const void *terms, size_t bytes) {
    for (size_t i = 0; i < bytes / 2; i++) {
        uint32_t bits[] = {(uint32_t)((const uint16_t *)weights)[i ^ 1] << 16,
                           (uint32_t)((const uint16_t *)terms)[i ^ 1] << 16};
        float factors[2];
        memcpy(factors, bits, sizeof factors);
        ((float *)sums)[i / 2] = fmaf(factors[0], factors[1], ((float *)sums)[i / 2]);
    }
}

#define EMULATED(function, sums, weights, terms)                                                   \
    __extension__({                                                                                \
        __typeof__(sums) result = (sums);                                                          \
        function(&result, &(weights), &(terms), sizeof result);                                    \
        result;                                                                                    \
    })
#define EMULATED_DOT(...) EMULATED(emulate_dot, __VA_ARGS__)
#define EMULATED_DOT_BF16(...) EMULATED(emulate_dot_bf16, __VA_ARGS__)

#define ROTA_EMULATED_DOTS
