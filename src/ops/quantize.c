/* The weight of the largest magnitude takes the negative end of the range, which is the longer one.
 * Several scales near that are tried, and the one with the least error is kept. */
#include "ops/quantize.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/half.h"
#include "base/tensor.h"
#include "ops/vectors.h"

#include <rota/kernel.h>

#include <float.h>
#include <math.h>

enum {
    CANDIDATES = 16,
    CANDIDATE_VECTORS = CANDIDATES / FLOAT_LANES,
};

ROTA_COLD rota_status rota_quantization_init(rota_quantization *self, const char *format,
                                             rota_type type, size_t axis, size_t block,
                                             rota_error *error) {
    unsigned bits = !strcmp(format, "bf16")   ? 16
                    : !strcmp(format, "int8") ? 8
                    : !strcmp(format, "int4") ? 4
                                              : 0;
    if (bits == 0)
        return rota_fail(error, ROTA_UNSUPPORTED, "there is no format \"%.40s\"", format);
    size_t count = rota_type_count(type);
    bool is_exact = bits == 4 && (type.dtype == ROTA_I4 || type.dtype == ROTA_U4);
    block = is_exact ? 2 : block;
    if ((type.dtype != ROTA_F32 && type.dtype != ROTA_F16 && type.dtype != ROTA_BF16 &&
         !is_exact) ||
        axis >= type.rank || count == 0)
        return rota_fail(error, ROTA_INVALID, "%s cannot be quantized along axis %zu",
                         rota_type_text(type).text, axis);
    size_t length = (size_t)type.dims[axis];
    if (block == 0 || length % block != 0 || block * bits % 8 != 0)
        return rota_fail(error, ROTA_INVALID, "%zu weights cannot be cut into %s blocks of %zu",
                         length, format, block);
    size_t outer = rota_type_count((rota_type){type.dtype, (uint32_t)axis, type.dims});
    *self = (rota_quantization){bits,
                                type.dtype,
                                outer,
                                length,
                                count / outer / length,
                                block,
                                (size_t)((uint64_t)count * bits / 8)};
    self->scales_offset = rota_round_up(self->values_size, ROTA_ALIGNMENT);
    self->has_scales = bits < 16 && !is_exact;
    self->size = self->has_scales ? self->scales_offset + count / block * 2 : self->values_size;
    return ROTA_OK;
}

static inline float weight_at(rota_dtype dtype, const void *weights, size_t index) {
    if (dtype == ROTA_F32)
        return ((const float *)weights)[index];
    uint16_t bits = ((const uint16_t *)weights)[index];
    return dtype == ROTA_F16 ? rota_from_f16(bits) : rota_from_bf16(bits);
}

static inline void set_weight(rota_dtype dtype, void *weights, size_t index, float weight) {
    if (dtype == ROTA_F32)
        ((float *)weights)[index] = weight;
    else
        ((uint16_t *)weights)[index] =
            dtype == ROTA_F16 ? rota_to_f16(weight) : rota_to_bf16(weight);
}

/* Where a block's weights and values start. Both go on in steps of `inner`. */
typedef struct block_place {
    size_t weight, value;
} block_place;

/* Blocks are numbered as their scales lie. */
static block_place place_of(const rota_quantization *self, size_t number) {
    size_t start = number / self->inner * self->block * self->inner;
    return (block_place){start + number % self->inner,
                         start * self->bits / 8 + number % self->inner};
}

INLINE floats nearest_levels(floats x, float least) {
    const float rounder = 0x1.8p23F;
    x = choose(x < least, splat(least), x);
    x = choose(x > -least - 1, splat(-least - 1), x);
    return x + rounder - rounder;
}

/* Each lane tries a scale. Errors are in units of the peak, so that their squares stay in range.
 * The first scale is under peak / least, so it gives no weight that is past the type's range. */
static uint16_t best_scale(const rota_quantization *self, const void *weights, size_t first,
                           float peak, float least) {
    const int stride = self->bits == 4 ? 3 : 1;
    const int lowest = self->bits == 4 ? -8 : -1;
    const float most = (self->dtype == ROTA_F16 ? 65504 : FLT_MAX) / -least;
    uint16_t tried[CANDIDATES];
    floats steps[CANDIDATE_VECTORS];
    floats inverses[CANDIDATE_VECTORS];
    floats errors[CANDIDATE_VECTORS];
    for (int i = 0; i < CANDIDATES; i++) {
        tried[i] = (uint16_t)(rota_to_bf16(peak / least) + (lowest + i) * stride);
        if (i > 0 && fabsf(rota_from_bf16(tried[i])) > most)
            tried[i] = tried[0];
        steps[i / FLOAT_LANES][i % FLOAT_LANES] = rota_from_bf16(tried[i]);
    }
    EACH(j, CANDIDATE_VECTORS) {
        steps[j] /= peak;
        inverses[j] = 1 / steps[j];
        errors[j] = splat(0);
    }
    float unit = 1 / peak;
    for (size_t i = 0; i < self->block; i++) {
        float x = weight_at(self->dtype, weights, first + i * self->inner) * unit;
        EACH(j, CANDIDATE_VECTORS) {
            floats off = x - nearest_levels(x * inverses[j], least) * steps[j];
            errors[j] += off * off;
        }
    }
    float found[CANDIDATES];
    memcpy(found, errors, sizeof found);
    size_t best = 0;
    for (size_t i = 1; i < CANDIDATES; i++)
        best = found[i] < found[best] ? i : best;
    return tried[best];
}

static bool quantize_block(const rota_quantization *self, const void *weights, size_t number,
                           char *stored) {
    block_place place = place_of(self, number);
    float peak = 0;
    for (size_t i = 0; i < self->block; i++) {
        float x = weight_at(self->dtype, weights, place.weight + i * self->inner);
        if (!isfinite(x))
            return false;
        peak = fabsf(x) > fabsf(peak) ? x : peak;
    }
    if (fabsf(peak) < 0x1p-116F) /* its scale would be a denormal, which kernels read as zero */
        return true;
    float least = self->bits == 4 ? -8 : -128;
    uint16_t scale = best_scale(self, weights, place.weight, peak, least);
    memcpy(stored + self->scales_offset + 2 * number, &scale, sizeof scale);
    float inverse = 1 / rota_from_bf16(scale);
    uint8_t *values = (uint8_t *)stored + place.value;
    for (size_t i = 0; i < self->block; i++) {
        float x = weight_at(self->dtype, weights, place.weight + i * self->inner);
        unsigned level = (unsigned)(int)nearest_levels(splat(x * inverse), least)[0];
        if (self->bits == 8)
            values[i * self->inner] = (uint8_t)level;
        else
            values[i / 2 * self->inner] |= (uint8_t)((level & 15) << (i % 2 * 4));
    }
    return true;
}

static size_t count_of(const rota_quantization *self) {
    return self->outer * self->length * self->inner;
}

/* Integers of four bits are only paired. Each line along `inner` has a byte for two of theirs. */
static void pair(const rota_quantization *self, const uint8_t *weights, uint8_t *stored) {
    for (size_t line = 0; line < self->outer * self->length / 2; line++, weights += 2 * self->inner)
        for (size_t i = 0; i < self->inner; i++)
            *stored++ = (uint8_t)((weights[i] & 15) | weights[self->inner + i] << 4);
}

static void unpair(const rota_quantization *self, const uint8_t *stored, uint8_t *weights) {
    for (size_t line = 0; line < self->outer * self->length / 2; line++, weights += 2 * self->inner)
        for (size_t i = 0; i < self->inner; i++, stored++) {
            weights[i] = *stored & 15;
            weights[self->inner + i] = *stored >> 4;
        }
}

/* The largest f32 would round to infinity, and masks are made of it. */
static uint16_t to_finite_bf16(float weight) {
    uint16_t bits = rota_to_bf16(weight);
    return (uint16_t)(bits - (isfinite(weight) && isinf(rota_from_bf16(bits))));
}

rota_status rota_quantize(const rota_quantization *self, const void *weights, char *stored,
                          rota_error *error) {
    size_t count = count_of(self);
    if (self->bits == 16) {
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)stored)[i] = to_finite_bf16(weight_at(self->dtype, weights, i));
        return ROTA_OK;
    }
    if (!self->has_scales) {
        pair(self, weights, (uint8_t *)stored);
        return ROTA_OK;
    }
    rota_float_mode mode = rota_float_mode_enter();
    bool is_finite = true;
    for (size_t number = 0; is_finite && number < count / self->block; number++)
        is_finite = quantize_block(self, weights, number, stored);
    rota_float_mode_set(mode);
    return is_finite ? ROTA_OK
                     : rota_fail(error, ROTA_INVALID,
                                 "it has a NaN or an infinity, and is stored as int%u", self->bits);
}

/* Weight `index` of a block, before it is rounded to its type. */
static inline float widened(const rota_quantization *self, const char *stored, size_t number,
                            block_place place, size_t index) {
    const uint8_t *values = (const uint8_t *)stored + place.value;
    int sign = 1 << (self->bits - 1);
    int bits = self->bits == 8 ? values[index * self->inner]
                               : values[index / 2 * self->inner] >> (index % 2 * 4) & 15;
    return (float)((bits ^ sign) - sign) *
           weight_at(ROTA_BF16, stored + self->scales_offset, number);
}

static void dequantize_block(const rota_quantization *self, const char *stored, size_t number,
                             void *weights) {
    block_place place = place_of(self, number);
    for (size_t i = 0; i < self->block; i++)
        set_weight(self->dtype, weights, place.weight + i * self->inner,
                   widened(self, stored, number, place, i));
}

void rota_dequantize(const rota_quantization *self, const char *stored, void *weights) {
    size_t count = count_of(self);
    for (size_t i = 0; self->bits == 16 && i < count; i++)
        set_weight(self->dtype, weights, i, weight_at(ROTA_BF16, stored, i));
    if (self->bits == 4 && !self->has_scales)
        unpair(self, (const uint8_t *)stored, weights);
    for (size_t number = 0; self->has_scales && number < count / self->block; number++)
        dequantize_block(self, stored, number, weights);
}

static float rounded_to(rota_dtype dtype, float weight) {
    return dtype == ROTA_F32   ? weight
           : dtype == ROTA_F16 ? rota_from_f16(rota_to_f16(weight))
                               : rota_from_bf16(rota_to_bf16(weight));
}

bool rota_dequantizes_to(const rota_quantization *self, const char *stored, const void *weights) {
    for (size_t number = 0; number < count_of(self) / self->block; number++) {
        block_place place = place_of(self, number);
        for (size_t i = 0; i < self->block; i++)
            if (rounded_to(self->dtype, widened(self, stored, number, place, i)) !=
                weight_at(self->dtype, weights, place.weight + i * self->inner))
                return false;
    }
    return true;
}
