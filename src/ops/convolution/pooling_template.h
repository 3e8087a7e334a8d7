/* The pooling kernel. */
#include "ops/convolution/kernels.h"
#include "ops/vectors.h"

#include <math.h>

#define POOLED_VECTORS 4

/* As JAX has it: NaN wins, and 0 is above -0. */
INLINE floats maximum(floats a, floats b) {
    /* NOLINTNEXTLINE(misc-redundant-expression): true for NaN */
    return (floats)(((integers)greater(a, b) & (integers)greater(b, a)) | (a != a) | (b != b));
}

/* A minimum is the maximum with the signs flipped. */
INLINE void pool_vectors(const rota_pooled_line *line, const float *from, float *to, size_t vectors,
                         size_t lanes) {
    floats x[POOLED_VECTORS];
    if (line->kind == ROTA_POOL_SUM) {
        EACH(j, vectors) x[j] = splat(0);
        for (size_t tap = 0; tap < line->tap_count; tap++)
            EACH(j, vectors) x[j] += load_floats(from + line->taps[tap] + j * FLOAT_LANES, lanes);
    } else {
        const integers flip = (integers)splat(line->kind == ROTA_POOL_MIN ? -0.0F : 0.0F);
        EACH(j, vectors) x[j] = splat(-INFINITY);
        for (size_t tap = 0; tap < line->tap_count; tap++)
            EACH(j, vectors) {
                const floats next = load_floats(from + line->taps[tap] + j * FLOAT_LANES, lanes);
                x[j] = maximum(x[j], (floats)((integers)next ^ flip));
            }
        EACH(j, vectors) x[j] = (floats)((integers)x[j] ^ flip);
    }
    EACH(j, vectors) store_floats(to + j * FLOAT_LANES, x[j], lanes);
}

static void pool(const rota_pooled_line *given) {
    const rota_pooled_line line = *given;
    for (size_t pixel = 0; pixel < line.pixels; pixel++) {
        const float *from = line.input + pixel * line.input_step;
        float *to = line.out + pixel * line.out_step;
        size_t at = 0;
        for (; at + POOLED_VECTORS * FLOAT_LANES <= line.channels;
             at += POOLED_VECTORS * FLOAT_LANES)
            pool_vectors(&line, from + at, to + at, POOLED_VECTORS, FLOAT_LANES);
        for (; at < line.channels; at += FLOAT_LANES)
            pool_vectors(&line, from + at, to + at, 1, lanes_before(line.channels, at));
    }
}
