/* Stages `a` for the integer dot kernels, and rounds it if it is not integers. The loops have fixed
 * lengths, for the compiler to vectorize. */
#include "ops/weights/common_template.h"

#include <float.h>
#include <math.h>

#define EACH_TERM(i) for (size_t i = 0; i < ROTA_GROUP_TERMS; i++)

/* The order in which a kernel takes the terms of a word of the weights. */
typedef enum term_order {
    BYTES_IN_ORDER,
    BYTES_OF_NIBBLES, /* 0 2 4 6, then 1 3 5 7 */
    HALVES_OF_BYTES,  /* 0 2, then 1 3, in 16 bits each */
} term_order;

#define GROUP_BYTES(order)                                                                         \
    (ROTA_GROUP_TERMS * ((order) == HALVES_OF_BYTES ? 2 : 1) + sizeof(rota_group_trailer))

/* Rounds to integers of at most that size, and returns their scale. That is NaN if a term is not
 * finite, and zero if it would be denormal. */
INLINE float round_group(const float *restrict from, float most, int32_t *restrict to) {
    int32_t largest = 0; /* as bits, in whose order NaN is above all */
    EACH_TERM(i) {
        int32_t size = (int32_t)(rota_float_bits(from[i]) & INT32_MAX);
        largest = size > largest ? size : largest;
    }
    float size = rota_float_from_bits((uint32_t)largest);
    float inverse = size >= most * FLT_MIN ? most / size : 0;
    const float rounder = 0x1.8p23F; /* leaves the nearest integer in the lowest bits */
    EACH_TERM(i)
    to[i] = (int32_t)(rota_float_bits(from[i] * inverse + rounder) - rota_float_bits(rounder));
    return size <= FLT_MAX ? size * (1 / most) : NAN;
}

INLINE float load_group(const char *restrict from, rota_dtype dtype, term_order order,
                        int32_t *restrict to) {
    if (dtype == ROTA_F32)
        return round_group((const float *)from, order == HALVES_OF_BYTES ? INT16_MAX : INT8_MAX,
                           to);
    if (dtype == ROTA_I8)
        EACH_TERM(i) to[i] = (int32_t)((const int8_t *)from)[i];
    else
        EACH_TERM(i) to[i] = ((const uint8_t *)from)[i] - 128;
    return 1;
}

INLINE void store_group(const int32_t *restrict from, term_order order, char *restrict to) {
    uint64_t packed[ROTA_GROUP_TERMS / 4];
    if (order == HALVES_OF_BYTES) {
        uint16_t halves[ROTA_GROUP_TERMS];
        EACH_TERM(i) halves[i] = (uint16_t)from[i];
        memcpy(packed, halves, sizeof halves);
    } else {
        uint8_t bytes[ROTA_GROUP_TERMS];
        EACH_TERM(i) bytes[i] = (uint8_t)from[i];
        memcpy(packed, bytes, sizeof bytes);
    }
    const size_t count = ROTA_GROUP_TERMS / (order == HALVES_OF_BYTES ? 4 : 8);
    for (size_t i = 0; order != BYTES_IN_ORDER && i < count; i++) {
        uint64_t x = packed[i];
        uint64_t swapped = order == BYTES_OF_NIBBLES ? (x ^ x >> 8) & 0x0000FF000000FF00 : 0;
        x ^= swapped ^ swapped << 8;
        swapped = (x ^ x >> 16) & 0x00000000FFFF0000;
        packed[i] = x ^ swapped ^ swapped << 16;
    }
    memcpy(to, packed, count * sizeof *packed);
}

/* `start_mask` is 0xFFFF for a kernel that sums in 16 bits. */
INLINE void stage_integers(const char *from, rota_dtype dtype, size_t groups, uint32_t bias,
                           char *to, term_order order, uint32_t start_mask) {
    for (; groups > 0; groups--, to += GROUP_BYTES(order)) {
        int32_t terms[ROTA_GROUP_TERMS];
        float scale = load_group(from, dtype, order, terms);
        uint32_t sum = 0;
        EACH_TERM(i) sum += (uint32_t)terms[i];
        store_group(terms, order, to);
        rota_group_trailer trailer = {scale, -bias * sum & start_mask};
        memcpy(to + GROUP_BYTES(order) - sizeof trailer, &trailer, sizeof trailer);
        from += ROTA_GROUP_TERMS * (dtype == ROTA_F32 ? sizeof(float) : 1);
    }
}
