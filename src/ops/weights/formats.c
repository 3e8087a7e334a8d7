/* The table of weight formats. */
#include "base/checked.h"
#include "base/half.h"
#include "ops/strip.h"
#include "ops/weights/weights.h"

static void decode_f32(const void *elements, size_t count, float *to) {
    memcpy(to, elements, count * sizeof *to);
}

static void decode_bf16(const void *elements, size_t count, float *to) {
    for (size_t i = 0; i < count; i++)
        to[i] = rota_from_bf16(((const uint16_t *)elements)[i]);
}

static void decode_f16(const void *elements, size_t count, float *to) {
    for (size_t i = 0; i < count; i++)
        to[i] = rota_from_f16(((const uint16_t *)elements)[i]);
}

static void decode_int8(const void *elements, size_t count, float *to) {
    for (size_t i = 0; i < count; i++)
        to[i] = ((const int8_t *)elements)[i];
}

static void decode_int4(const void *elements, size_t count, float *to) {
    for (size_t i = 0; i < count; i++)
        to[i] = (float)(((((const uint8_t *)elements)[i / 2] >> i % 2 * 4 & 15) ^ 8) - 8);
}

static void decode_excess128(const void *elements, size_t count, float *to) {
    for (size_t i = 0; i < count; i++)
        to[i] = (float)(((const uint8_t *)elements)[i] - 128);
}

static void decode_excess8(const void *elements, size_t count, float *to) {
    for (size_t i = 0; i < count; i++)
        to[i] = (float)((((const uint8_t *)elements)[i / 2] >> i % 2 * 4 & 15) - 8);
}

static const rota_weight_format formats[] = {
    {"f32", ROTA_WEIGHT_F32, ROTA_F32, 1, 1, ROTA_PANEL_BYTES / 4, .decode = decode_f32},
    {"bf16", ROTA_WEIGHT_BF16, ROTA_BF16, 1, 2, ROTA_TILE_COLUMNS, .decode = decode_bf16},
    {"f16", ROTA_WEIGHT_F16, ROTA_F16, 1, 1, ROTA_TILE_COLUMNS, .decode = decode_f16},
    {"int8", ROTA_WEIGHT_INT8, ROTA_I8, 1, 4, ROTA_TILE_COLUMNS, 0x80, 128, decode_int8},
    {"uint8", ROTA_WEIGHT_UINT8, ROTA_U8, 1, 4, ROTA_TILE_COLUMNS}, /* only for integer products */
    {"int4", ROTA_WEIGHT_INT4, ROTA_U8, 2, 4, ROTA_TILE_COLUMNS, 0x88, 8, decode_int4},
    {"excess128", ROTA_WEIGHT_INT8, ROTA_U8, 1, 4, ROTA_TILE_COLUMNS, 0x80, 128, decode_excess128,
     true},
    {"excess8", ROTA_WEIGHT_INT4, ROTA_U8, 2, 4, ROTA_TILE_COLUMNS, 0x88, 8, decode_excess8, true},
};

const rota_weight_format *rota_find_weight_format(const char *name, rota_dtype dtype) {
    for (const rota_weight_format *each = formats; each < formats + ROTA_COUNT(formats); each++)
        if (each->dtype == dtype && (name ? strcmp(each->name, name) == 0 : each->terms == 1))
            return each;
    return NULL;
}
