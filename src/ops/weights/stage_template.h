/* Stages `a` for the integer dot kernels, and rounds it if it is not integers. */
#include "ops/weights/common_template.h"

#include <float.h>
#include <math.h>

#define GROUP_VECTORS (ROTA_GROUP_TERMS / FLOAT_LANES)

/* The order in which a kernel takes the terms of a word of the weights. */
typedef enum term_order {
    BYTES_IN_ORDER,
    BYTES_OF_NIBBLES, /* 0 2 4 6, then 1 3 5 7 */
    HALVES_OF_BYTES,  /* 0 2, then 1 3, in 16 bits each */
} term_order;

#define GROUP_BYTES(order)                                                                         \
    (ROTA_GROUP_TERMS * ((order) == HALVES_OF_BYTES ? 2 : 1) + sizeof(rota_group_trailer))

#ifdef VECTORS_AVX2

INLINE int32_t largest_term(const integers *terms) {
    const __m256i x[] = {(__m256i)terms[0], (__m256i)terms[1], (__m256i)terms[2],
                         (__m256i)terms[3]};
    __m256i all = _mm256_max_epi32(_mm256_max_epi32(x[0], x[1]), _mm256_max_epi32(x[2], x[3]));
    __m128i half = _mm_max_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, 0x4E));
    return _mm_cvtsi128_si32(_mm_max_epi32(half, _mm_shuffle_epi32(half, 0xB1)));
}

INLINE uint32_t sum_of_lanes(words x) {
    __m128i half =
        _mm_add_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    half = _mm_add_epi32(half, _mm_shuffle_epi32(half, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(half, _mm_shuffle_epi32(half, 0xB1)));
}

INLINE integers load_bytes(const char *from, uint8_t flip) {
    __m128i bytes = _mm_xor_si128(_mm_loadl_epi64((const void *)from), _mm_set1_epi8((char)flip));
    return (integers)_mm256_cvtepi8_epi32(bytes);
}

/* Packing works within each half of a register, which the permutations undo. */
INLINE void store_group(const integers *terms, term_order order, char *to) {
    __m256i halves[2];
    EACH(j, 2) halves[j] = _mm256_packs_epi32((__m256i)terms[2 * j], (__m256i)terms[2 * j + 1]);
    if (order == HALVES_OF_BYTES) {
        const __m256i swap = _mm256_broadcastsi128_si256(
            _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15));
        EACH(j, 2)
        ((words *)to)[j] =
            (words)_mm256_permute4x64_epi64(_mm256_shuffle_epi8(halves[j], swap), 0xD8);
        return;
    }
    __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(halves[0], halves[1]),
                                                _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    const __m256i evens_first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15));
    *(words *)to =
        (words)(order == BYTES_OF_NIBBLES ? _mm256_shuffle_epi8(bytes, evens_first) : bytes);
}

#else

/* These loops have fixed lengths, for the compiler to vectorize. */
INLINE int32_t largest_term(const integers *terms) {
    int32_t each[ROTA_GROUP_TERMS];
    memcpy(each, terms, sizeof each);
    int32_t largest = 0;
    for (size_t i = 0; i < ROTA_GROUP_TERMS; i++)
        largest = each[i] > largest ? each[i] : largest;
    return largest;
}

INLINE uint32_t sum_of_lanes(words x) {
    uint32_t sum = 0;
    EACH(i, FLOAT_LANES) sum += x[i];
    return sum;
}

INLINE integers load_bytes(const char *from, uint8_t flip) {
    integers terms = {0};
    EACH(i, FLOAT_LANES) terms[i] = (int32_t)(int8_t)((uint8_t)from[i] ^ flip);
    return terms;
}

/* Only AVX2 has kernels that take halves. */
INLINE void store_group(const integers *terms, term_order order, char *to) {
    int32_t each[ROTA_GROUP_TERMS];
    memcpy(each, terms, sizeof each);
    uint8_t bytes[ROTA_GROUP_TERMS];
    for (size_t i = 0; i < ROTA_GROUP_TERMS; i++)
        bytes[i] = (uint8_t)each[i];
    if (order == BYTES_IN_ORDER)
        memcpy(to, bytes, sizeof bytes);
    else
        for (size_t word = 0; word < ROTA_GROUP_TERMS; word += 8)
            EACH(i, 8) to[word + i] = (char)bytes[word + i % 4 * 2 + i / 4];
}

#endif

/* Rounds to integers of at most that size, and returns their scale. That is NaN if a term is not
 * finite, and zero if it would be denormal. */
INLINE float round_group(const floats *from, float most, integers *terms) {
    /* As bits, NaN is above all. */
    EACH(j, GROUP_VECTORS) terms[j] = (integers)from[j] & INT32_MAX;
    float size = rota_float_from_bits((uint32_t)largest_term(terms));
    float inverse = size >= most * FLT_MIN ? most / size : 0;
    const floats rounder = splat(0x1.8p23F); /* leaves the nearest integer in the lowest bits */
    EACH(j, GROUP_VECTORS)
    terms[j] = (integers)((words)fused(from[j], splat(inverse), rounder) - (words)rounder);
    return size <= FLT_MAX ? size * (1 / most) : NAN;
}

/* `start_mask` is 0xFFFF for a kernel that sums in 16 bits. */
INLINE void stage_integers(const char *from, rota_dtype dtype, size_t groups, uint32_t bias,
                           char *to, term_order order, uint32_t start_mask) {
    for (; groups > 0; groups--, to += GROUP_BYTES(order)) {
        integers terms[GROUP_VECTORS];
        float scale = 1;
        if (dtype == ROTA_F32) {
            scale = round_group((const floats *)from,
                                order == HALVES_OF_BYTES ? INT16_MAX : INT8_MAX, terms);
        } else {
            uint8_t flip = dtype == ROTA_U8 ? 0x80 : 0;
            EACH(j, GROUP_VECTORS) terms[j] = load_bytes(from + j * FLOAT_LANES, flip);
        }
        words sums = {0};
        EACH(j, GROUP_VECTORS) sums += (words)terms[j];
        store_group(terms, order, to);
        rota_group_trailer trailer = {scale, -bias * sum_of_lanes(sums) & start_mask};
        memcpy(to + GROUP_BYTES(order) - sizeof trailer, &trailer, sizeof trailer);
        from += ROTA_GROUP_TERMS * (dtype == ROTA_F32 ? sizeof(float) : 1);
    }
}
