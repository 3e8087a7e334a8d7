/* Convolution in up to three dimensions:
 *
 *   out[g, n, p..., o] = sum over q..., c of input[g, n, x..., c] * kernel[g, q..., c, o]
 *   where x * input_dilation = p * stride - padding + q * kernel_dilation,
 *
 * leaving out terms with no such x; then perhaps + add, and perhaps max(out, 0). Groups of features
 * and of the batch are both just strides along g. */
#ifndef ROTA_OPS_CONVOLUTION_H
#define ROTA_OPS_CONVOLUTION_H

#include "ops/copy.h"
#include "ops/matmul.h"

#define ROTA_CONVOLUTION_AXES 3

/* One spatial axis. */
typedef struct rota_window {
    /* The caller sets these. */
    int64_t stride, padding, input_dilation, kernel_dilation;
    bool is_reversed; /* the kernel is read from its far end */

    int64_t inputs, taps, outputs;
    int64_t input_step, kernel_step; /* in elements */
} rota_window;

typedef enum rota_convolution_way {
    ROTA_BY_MATMUL,    /* each output pixel is a row, whose patch is never stored whole */
    ROTA_BY_CHANNELS,  /* depthwise: a vector holds neighbouring groups */
    ROTA_BY_POSITIONS, /* one channel: a vector holds neighbouring outputs */
} rota_convolution_way;

typedef struct rota_convolution {
    /* The caller sets these. The last axis of `input`, `out` and `add` is dense, and the pixels of
     * `out` and `add` are evenly spaced. With fewer than three axes, the last windows are used. */
    rota_view input, kernel, out, add;
    rota_window windows[ROTA_CONVOLUTION_AXES];
    bool relu;
    bool kernel_is_constant;

    /* The rest is rota_convolution_prepare's. */
    rota_convolution_way way;
    size_t element, groups, pixels, channels, taps;
    size_t out_step, add_step; /* between pixels */
    int64_t kernel_start;      /* of the first tap, which a reversal moves */
    size_t shared_workspace, workspace, most_tasks;

    rota_matmul matmul; /* if its `b_is_packed`, the caller packs the kernel for it */
    int64_t dims[4][3], strides[4][3];

    rota_taps_kernel *run_taps;
    bool has_totals;      /* a sum may have several sections */
    size_t totals_offset; /* in a thread's workspace */
    bool copies_kernel;   /* so that its groups are neighbours */
    rota_copy kernel_copy;
} rota_convolution;

/* `kernels` may be null for the fastest. The convolution must not move afterwards. */
rota_status rota_convolution_prepare(rota_convolution *convolution,
                                     const rota_strip_kernels *kernels, rota_error *error);

/* As rota_matmul_skips. Groups are the batches, pixels the rows, and features the columns. */
bool rota_convolution_skips(const rota_convolution *convolution, rota_padded_axis axis);

/* `data` has the input as `a` and the kernel as `b`. */
void rota_convolution_run(const rota_convolution *convolution, const rota_matmul_data *data,
                          char *shared_workspace, rota_pool *pool);

/* patches.c and depthwise.c each prepare and run their ways. */
rota_status rota_patches_prepare(rota_convolution *convolution, const rota_strip_kernels *kernels,
                                 rota_error *error);
void rota_depthwise_prepare(rota_convolution *convolution);
void rota_depthwise_run(const rota_convolution *convolution, const rota_matmul_data *data,
                        char *shared_workspace, rota_pool *pool);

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
