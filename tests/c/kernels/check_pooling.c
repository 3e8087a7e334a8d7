/* Pooling must give the bits of its definition, with NaN, infinities and both zeros. */
#include "../random.h"
#include "check_products.h"

#include "base/tensor.h"
#include "ops/convolution/pooling.h"

#include <math.h>
#include <stdio.h>

static int64_t between(int64_t least, int64_t most) {
    return least + (int64_t)random_below((size_t)(most - least + 1));
}

static float some_number(void) {
    static const float odd[] = {NAN, INFINITY, -INFINITY};
    static const float usual[] = {0.0F, -0.0F, -0.0F, -1, -2, 0.0F, 3};
    return random_below(100) == 0 ? odd[random_below(3)] : usual[random_below(7)];
}

static float combined(rota_pooling_kind kind, float a, float b) {
    if (kind == ROTA_POOL_SUM || isnan(a) || isnan(b))
        return a + b;
    bool is_above = a > b || (a == b && !signbit(a));
    return is_above == (kind == ROTA_POOL_MAX) ? a : b;
}

static float by_definition(const rota_pooling *self, const float *input, size_t index) {
    const rota_window *windows = self->windows;
    rota_pixel pixel = rota_pixel_at(windows, index / self->channels);
    float result = (float[]){-INFINITY, INFINITY, 0}[self->kind];
    for (int64_t tap = 0; tap < windows[0].taps * windows[1].taps * windows[2].taps; tap++) {
        int64_t offset = pixel.image * self->input.strides[0] + (int64_t)(index % self->channels);
        bool meets = true;
        int64_t rest = tap;
        for (int axis = 0; axis < 3; rest /= windows[axis++].taps) {
            int64_t at =
                rota_window_input(&windows[axis], pixel.at[axis], rest % windows[axis].taps);
            meets &= at >= 0;
            offset += at * windows[axis].input_step;
        }
        if (meets)
            result = combined(self->kind, result, input[offset]);
    }
    return result;
}

static bool check(const rota_strip_kernels *kernels, rota_pool *pool, int round) {
    int64_t channels = (int64_t[]){1, 2, 5, 16, 71}[round % 5];
    int64_t input_dims[5] = {between(1, 2), [4] = channels};
    int64_t out_dims[5] = {input_dims[0], [4] = channels};
    int64_t strides[5];
    rota_pooling pooling = {(rota_pooling_kind)random_below(3),
                            {{ROTA_F32, 5, input_dims}, strides},
                            {ROTA_F32, 5, out_dims}};
    for (int axis = 0; axis < 3; axis++) {
        pooling.windows[axis] =
            (rota_window){between(1, 3), between(-1, 2), random_below(2) ? 1 : between(1, 6),
                          between(1, 4), .taps = between(1, 4)};
        input_dims[1 + axis] = between(1, 4 + 3 * axis);
        out_dims[1 + axis] = between(1, 2 + 4 * axis);
    }
    rota_dense_strides(pooling.input.type, strides);
    float *input = malloc(rota_type_size(pooling.input.type));
    float *out = malloc(rota_type_size(pooling.out));
    for (size_t i = 0; i < rota_type_count(pooling.input.type); i++)
        input[i] = some_number();
    bool is_right = rota_pooling_prepare(&pooling, kernels, NULL) == ROTA_OK;
    if (is_right)
        rota_pooling_run(&pooling, input, out, pool);
    for (size_t i = 0; is_right && i < rota_type_count(pooling.out); i++) {
        float expected = by_definition(&pooling, input, i);
        is_right = isnan(expected) ? isnan(out[i])
                                   : out[i] == expected && !signbit(out[i]) == !signbit(expected);
    }
    if (!is_right)
        printf("%s is wrong in pooling %d\n", kernels->name, round);
    free(input);
    free(out);
    return is_right;
}

bool check_poolings(const rota_strip_kernels *kernels, rota_pool *const pools[3]) {
    bool is_right = true;
    for (int round = 0; round < 60; round++)
        is_right &= check(kernels, pools[round % 3], round);
    return is_right;
}
