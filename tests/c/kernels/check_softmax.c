/* A softmax must be close to one in f64, whatever the lengths, the padding and the threads. It must
 * have the same bits with every instruction set that has fused multiply-add. */
#include "../random.h"
#include "check_padding.h"
#include "check_products.h"

#include "ops/softmax.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The difference from the largest is rounded to f32, as it is in any library. */
static bool is_right(const float *input, const float *out, size_t length, size_t width,
                     float scale) {
    float largest = -INFINITY;
    double total = 0;
    for (size_t i = 0; i < length; i++)
        largest = fmaxf(largest, input[i] * scale);
    for (size_t i = 0; i < length; i++)
        total += exp((double)(input[i] * scale - largest));
    for (size_t i = 0; i < width; i++) {
        double due = i < length ? exp((double)(input[i] * scale - largest)) / total : 0;
        if (isnan(due) ? !isnan(out[i]) : !(fabs(out[i] - due) <= 6e-7 * due + (due ? 2e-38 : 0)))
            return false;
    }
    return true;
}

static void fill(float *row, size_t width) {
    static const float spreads[] = {1, 10, 200, 1e30F};
    static const float oddities[] = {-INFINITY, -INFINITY, INFINITY, NAN};
    float spread = spreads[random_below(4)];
    float middle = (float)random_below(3) * -500;
    for (size_t i = 0; i < width; i++)
        row[i] = middle + spread * ((float)random_below(1 << 20) / (1 << 19) - 1);
    if (width > 0 && random_below(4) == 0)
        row[random_below(width)] = oddities[random_below(4)];
}

static bool check(const rota_strip_kernels *kernels, rota_pool *pool, size_t width) {
    const int64_t dims[] = {1 + (int64_t)random_below(3),
                            width > 999 ? 1 : (int64_t)random_below(25)};
    const int64_t strides[] = {(int64_t)random_below(2), 3 * (int64_t)random_below(2)};
    int32_t lengths[3 * 25];
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        lengths[i] = (int32_t)random_below(width + 4) - 1;
    rota_softmax softmax = {(size_t)(dims[0] * dims[1]), width};
    if (random_below(3))
        softmax.lengths = (rota_view){{ROTA_I32, 2, dims}, strides};
    rota_softmax_prepare(&softmax, kernels);
    padding padded = {0};
    if (random_below(2))
        add_padded_axis(&padded, ROTA_OVER_ROWS, &(size_t){softmax.rows});
    choose_lengths(&padded);

    size_t size = softmax.rows * width * sizeof(float);
    float *input = malloc(size + !size);
    float *out = memset(malloc(size + !size), 0x55, size);
    for (size_t row = 0; row < softmax.rows; row++)
        fill(input + row * width, width);
    rota_softmax_data data = {input, out, random_below(2) ? 1 : -0.3F,
                              softmax.lengths.strides ? lengths : NULL,
                              padded.live.count ? &padded.live : NULL};
    rota_softmax_run(&softmax, &data, pool);
    bool all_are_right = true;
    for (size_t row = 0; row < softmax.rows; row++) {
        int32_t given =
            data.lengths ? lengths[rota_view_offset(softmax.lengths, 2, row)] : INT32_MAX;
        bool counts = given > 0 && is_live(&padded, (size_t[]){0, row, 0, 0}, ROTA_OVER_ROWS);
        size_t length = !counts ? 0 : (size_t)given < width ? (size_t)given : width;
        all_are_right &=
            is_right(input + row * width, out + row * width, length, width, data.scale);
    }
    if (!all_are_right)
        printf("%s is wrong for a softmax of %zu\n", kernels->name, width);
    free(input);
    free(out);
    return all_are_right;
}

static bool has_the_usual_bits(const rota_strip_kernels *kernels) {
    enum {
        WIDTH = 1237
    };
    static const uint32_t BITS = 0x7ead8612;
    float input[WIDTH];
    float out[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        input[i] = (float)(i * 7919 % 1009) / 64;
    uint32_t hash = 0;
    for (size_t length = 1; length <= WIDTH; length += 103) {
        kernels->rows->softmax(&(rota_softmax_rows){input, out, 1, length, WIDTH, 0.7F});
        for (size_t i = 0; i < sizeof out; i++)
            hash = hash * 31 + ((const unsigned char *)out)[i];
    }
    if (hash != BITS)
        printf("%s gives a softmax other bits: %#x\n", kernels->name, hash);
    return hash == BITS;
}

bool check_softmaxes(const rota_strip_kernels *kernels, rota_pool *const pools[3]) {
    bool all_are_right = !kernels->fused || has_the_usual_bits(kernels);
    for (size_t width = 0; width < 150; width++)
        all_are_right &= check(kernels, pools[width % 3], width);
    for (size_t round = 0; round < 6; round++)
        all_are_right &= check(kernels, pools[round % 3], 1000 + random_below(20000));
    return all_are_right;
}
