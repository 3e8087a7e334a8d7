/* How a window slides over an input, for convolution and pooling. Along each axis, output `p` meets
 * input `x` at tap `q` where x * input_dilation = p * stride - padding + q * kernel_dilation. */
#ifndef ROTA_OPS_CONVOLUTION_WINDOW_H
#define ROTA_OPS_CONVOLUTION_WINDOW_H

#include "ops/live.h"

#include <rota/base.h>

#define ROTA_CONVOLUTION_AXES 3

/* One spatial axis. */
typedef struct rota_window {
    /* The caller sets these. */
    int64_t stride, padding, input_dilation, kernel_dilation;
    bool is_reversed; /* the kernel is read from its far end */

    int64_t inputs, taps, outputs;
    int64_t input_step, kernel_step; /* in elements */

    /* Set by rota_window_prepare. Outputs that are `phases` apart meet the same taps, away from the
     * edges. Those taps are `tap_gap` apart. The leaps are the inputs that go with the two. */
    size_t phases, tap_gap;
    size_t phase_leap, tap_leap;
    size_t leap_inverse; /* times `tap_leap`, it is 1 modulo `tap_gap` */
} rota_window;

/* For an axis that is not there. */
#define ROTA_UNUSED_WINDOW ((rota_window){1, 0, 1, 1, false, 1, 1, 1, 0, 0, 1, 1, 1, 1})

/* Refuses a window that reaches too far. */
rota_status rota_window_prepare(rota_window *window, rota_error *error);

/* Outputs of one phase, one after another, that meet real inputs at the same taps. */
typedef struct rota_stretch {
    size_t output, outputs;
    size_t tap, taps;
    size_t input; /* of the first output, at the first tap */
} rota_stretch;

/* Goes through the stretches of some outputs. Begin with `stretch` zeroed. False after the last. */
bool rota_next_stretch(const rota_window *window, rota_span outputs, rota_stretch *stretch);

/* An output pixel: its image, and where it lies in that. */
typedef struct rota_pixel {
    int64_t image, at[ROTA_CONVOLUTION_AXES];
} rota_pixel;

static inline rota_pixel rota_pixel_at(const rota_window *windows, size_t index) {
    rota_pixel pixel = {(int64_t)index, {0}};
    for (int axis = ROTA_CONVOLUTION_AXES; axis-- > 0;)
        if (windows[axis].outputs > 1) {
            pixel.at[axis] = pixel.image % windows[axis].outputs;
            pixel.image /= windows[axis].outputs;
        }
    return pixel;
}

static inline void rota_next_pixel(const rota_window *windows, rota_pixel *pixel) {
    for (int axis = ROTA_CONVOLUTION_AXES; axis-- > 0; pixel->at[axis] = 0)
        if (++pixel->at[axis] < windows[axis].outputs)
            return;
    pixel->image++;
}

/* Whether every tap meets an input, if the first is at `start`. */
static inline bool rota_window_is_whole(const rota_window *window, int64_t start) {
    return window->input_dilation == 1 && start >= 0 &&
           start + (window->taps - 1) * window->kernel_dilation < window->inputs;
}

/* The input that `output` meets at `tap`, or -1 for padding or a hole. */
static inline int64_t rota_window_input(const rota_window *window, int64_t output, int64_t tap) {
    int64_t at = output * window->stride - window->padding + tap * window->kernel_dilation;
    if (window->input_dilation > 1)
        at = at % window->input_dilation == 0 ? at / window->input_dilation : -1;
    return at >= 0 && at < window->inputs ? at : -1;
}

#endif
