/* The passes over floats that go before and after the tile kernels. */
#include "ops/weights/common_template.h"

static void convert(const void *from, rota_dtype dtype, size_t count, float *to) {
    const char *halves = from;
    if (dtype == ROTA_F32)
        memcpy(to, from, count * sizeof *to);
    else if (dtype == ROTA_BF16)
        for (size_t at = 0; at < count; at += FLOAT_LANES)
            *(floats *)(to + at) = load_bf16(halves + 2 * at);
    else
        for (size_t at = 0; at < count; at += FLOAT_LANES)
            *(floats *)(to + at) = load_f16(halves + 2 * at);
}

INLINE floats nearest_bf16(floats x) {
    words bits = (words)x;
    return choose((integers)(bits & 0x7FFFFFFF) <= 0x7F800000,
                  (floats)((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000), x);
}

/* In a sum with a number 2^13 times as large, what f16 has no room for is rounded away. */
INLINE floats nearest_f16(floats x) {
    floats power = (floats)((words)x & 0x7F800000);
    power = choose(power < 0x1p-14F, splat(0x1p-14F), power);
    floats large = choose(power > 0x1p16F, splat(0x1p16F), power) * 0x1.8p13F;
    floats finite = x + large - large;
    return (floats)((words)(finite * 0x1p112F * 0x1p-112F) | ((words)x & 0x80000000));
}

static void round_floats(float *values, size_t count, rota_dtype dtype) {
    floats *end = (floats *)(values + count);
    if (dtype == ROTA_BF16)
        for (floats *each = (floats *)values; each < end; each++)
            *each = nearest_bf16(*each);
    else
        for (floats *each = (floats *)values; each < end; each++)
            *each = nearest_f16(*each);
}

INLINE void end_rows(rota_tile_ending self, size_t columns, bool is_exact) {
    for (size_t i = 0; i < self.rows; i++)
        _Pragma("GCC unroll 4") for (size_t at = 0; at < columns; at += FLOAT_LANES) {
            size_t lanes = lanes_before(columns, at);
            floats sum = *(const floats *)((const float *)self.sums + i * ROTA_TILE_COLUMNS + at);
            if (is_exact && self.excess)
                sum = (floats)((words)sum - *(const words *)(self.excess + at));
            if (self.add) {
                floats add = load_floats((const float *)self.add + i * self.add_row + at, lanes);
                sum = is_exact ? (floats)((words)sum + (words)add) : (floats)(sum + add);
            }
            if (self.relu)
                sum = (floats)((integers)sum & ~(sum <= 0));
            store_floats((float *)self.out + i * self.out_row + at, sum, lanes);
        }
}

static void end(const rota_tile_ending *ending) {
    const rota_tile_ending self = *ending;
    if (IS_TUNED && self.columns == ROTA_TILE_COLUMNS && !self.is_exact)
        end_rows(self, ROTA_TILE_COLUMNS, false);
    else
        end_rows(self, self.columns, self.is_exact);
}
