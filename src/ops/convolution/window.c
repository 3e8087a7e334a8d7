#include "ops/convolution/window.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"

static size_t common_divisor(size_t a, size_t b) {
    while (b > 0) {
        size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The two have no common divisor. */
static size_t inverse_modulo(size_t value, size_t modulus) {
    if (modulus <= 1)
        return 0;
    int64_t rests[] = {(int64_t)modulus, (int64_t)(value % modulus)};
    int64_t factors[] = {0, 1};
    size_t at = 0;
    for (; rests[1 - at] > 0; at = 1 - at) {
        factors[at] -= rests[at] / rests[1 - at] * factors[1 - at];
        rests[at] %= rests[1 - at];
    }
    return (size_t)(factors[at] + (int64_t)modulus) % modulus;
}

ROTA_COLD rota_status rota_window_prepare(rota_window *self, rota_error *error) {
    size_t stride = rota_size_capped((uint64_t)self->stride);
    size_t holes = rota_size_capped((uint64_t)self->input_dilation);
    size_t gap = rota_size_capped((uint64_t)self->kernel_dilation);
    size_t reach = rota_max(rota_mul_capped((size_t)self->outputs, stride),
                            rota_mul_capped((size_t)self->taps, gap));
    if (rota_max(reach, rota_mul_capped((size_t)self->inputs, holes)) > ROTA_TENSOR_LIMIT)
        return rota_fail(error, ROTA_LIMIT, "a window reaches past the limit of %s positions",
                         ROTA_TENSOR_LIMIT_POWER);
    self->phases = holes / common_divisor(stride, holes);
    self->phase_leap = stride / common_divisor(stride, holes);
    self->tap_gap = holes / common_divisor(gap, holes);
    self->tap_leap = gap / common_divisor(gap, holes);
    self->leap_inverse = inverse_modulo(self->tap_leap, self->tap_gap);
    return ROTA_OK;
}

/* How many steps it takes to cover a distance, which may be negative. */
static size_t steps_over(int64_t distance, size_t step) {
    if (distance <= 0)
        return 0;
    return step == 1 ? (size_t)distance : rota_div_up((size_t)distance, step);
}

/* The first tap at which the output meets no hole, and the input there, perhaps in the padding.
 * Returns the number of such taps. */
static size_t find_phase(const rota_window *self, size_t output, size_t *tap, int64_t *input) {
    *input = (int64_t)output * self->stride - self->padding;
    *tap = 0;
    if (self->input_dilation == 1)
        return (size_t)self->taps;
    /* Each tap moves on by a multiple of `unit`, and the next input is `short_by` away. */
    size_t unit = (size_t)self->input_dilation / self->tap_gap;
    size_t short_by = (size_t)(self->input_dilation - *input % self->input_dilation);
    size_t first = (size_t)((__uint128_t)(short_by / unit) * self->leap_inverse % self->tap_gap);
    if (short_by % unit != 0 || first >= (size_t)self->taps)
        return 0;
    *tap = first;
    *input = (*input + (int64_t)first * self->kernel_dilation) / self->input_dilation;
    return rota_div_up((size_t)self->taps - first, self->tap_gap);
}

static rota_stretch stretch_from(const rota_window *self, size_t output, size_t end) {
    size_t tap;
    int64_t input;
    size_t taps = find_phase(self, output, &tap, &input);
    size_t early = rota_min(steps_over(-input, self->tap_leap), taps);
    size_t met = rota_min(steps_over(self->inputs - input, self->tap_leap), taps);
    /* It ends where one more tap comes in from the padding, or goes out into it. */
    size_t outputs = steps_over((int64_t)(end - output), self->phases);
    if (early > 0) {
        int64_t last_early = input + (int64_t)((early - 1) * self->tap_leap);
        outputs = rota_min(outputs, steps_over(-last_early, self->phase_leap));
    }
    if (met > 0) {
        int64_t last_met = input + (int64_t)((met - 1) * self->tap_leap);
        outputs = rota_min(outputs, steps_over(self->inputs - last_met, self->phase_leap));
    }
    if (met <= early)
        return (rota_stretch){output, outputs};
    return (rota_stretch){output, outputs, tap + early * self->tap_gap, met - early,
                          (size_t)(input + (int64_t)(early * self->tap_leap))};
}

bool rota_next_stretch(const rota_window *self, rota_span outputs, rota_stretch *stretch) {
    size_t end = outputs.first + outputs.count;
    size_t next = outputs.first;
    if (stretch->outputs > 0) {
        next = stretch->output + stretch->outputs * self->phases;
        if (next >= end) {
            size_t phase = self->phases > 1 ? (next - outputs.first) % self->phases + 1 : 1;
            next = phase < self->phases ? outputs.first + phase : end;
        }
    }
    if (next >= end)
        return false;
    *stretch = stretch_from(self, next, end);
    return true;
}
