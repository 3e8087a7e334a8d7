/* Any convolution, as a matmul. A row of `a` is one pixel's patch: for each tap, all the channels.
 *
 * With many channels the strip kernel reads each tap where it lies in the input. With few, that
 * would be mostly overhead, so a strip's patches are gathered first. */
#include "base/checked.h"
#include "base/error.h"
#include "ops/convolution/ways.h"
#include "ops/sums.h"

#include <string.h>

enum {
    FEWEST_CHANNELS_IN_PLACE = 16
};

/* What padding reads. */
static const double zeros[ROTA_CHAIN_TERMS];

/* A place in the sum. */
typedef struct term {
    int64_t tap[ROTA_CONVOLUTION_AXES];
    size_t channel;
} term;

static term term_at(const rota_convolution *self, size_t index) {
    term found = {{0}, 0};
    if (index == 0)
        return found;
    found.channel = index % self->channels;
    int64_t taps = (int64_t)(index / self->channels);
    for (int axis = ROTA_CONVOLUTION_AXES; axis-- > 0; taps /= self->windows[axis].taps)
        found.tap[axis] = taps % self->windows[axis].taps;
    return found;
}

/* Moves on by `channels` within the tap, and then by `taps` more along the last axis. */
static inline void advance(const rota_convolution *self, term *at, size_t channels, int64_t taps) {
    at->channel += channels;
    if (at->channel < self->channels)
        return;
    at->channel = 0;
    at->tap[LAST] += taps;
    for (int axis = ROTA_CONVOLUTION_AXES;
         axis-- > 0 && ++at->tap[axis] == self->windows[axis].taps;)
        at->tap[axis] = 0;
}

/* Null for padding or a hole. */
static inline const char *find_input(const rota_convolution *self, const char *input,
                                     const rota_pixel *pixel, const term *at) {
    int64_t offset = pixel->image * self->input.strides[1] + (int64_t)at->channel;
#pragma GCC unroll 3
    for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++) {
        int64_t position = rota_window_input(&self->windows[axis], pixel->at[axis], at->tap[axis]);
        if (position < 0)
            return NULL;
        offset += position * self->windows[axis].input_step;
    }
    return input + (size_t)offset * self->element;
}

/* Sets where the pixel's first tap is along each axis, perhaps in the padding, and returns the
 * offset that it would have. Far outside the input that wraps around, and is not used. */
static inline size_t find_corner(const rota_convolution *self, const rota_pixel *pixel,
                                 int64_t corner[ROTA_CONVOLUTION_AXES]) {
    size_t offset = (size_t)(pixel->image * self->input.strides[1]);
#pragma GCC unroll 3
    for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++) {
        const rota_window *window = &self->windows[axis];
        corner[axis] = pixel->at[axis] * window->stride - window->padding;
        offset += (size_t)corner[axis] * (size_t)window->input_step;
    }
    return offset;
}

/* The start of a patch that meets no padding and no holes, or null. Most patches are such. */
static inline const char *whole_patch(const rota_convolution *self, const char *input,
                                      const rota_pixel *pixel) {
    int64_t corner[ROTA_CONVOLUTION_AXES];
    size_t offset = find_corner(self, pixel, corner);
#pragma GCC unroll 3
    for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++)
        if (!rota_window_is_whole(&self->windows[axis], corner[axis]))
            return NULL;
    return input + offset * self->element;
}

/* With no holes, a tap's input is a fixed step from the start of the patch. */
static void point_without_holes(const rota_convolution *self, const char *input, rota_span rows,
                                term at, const rota_strip *strip) {
    const rota_window *windows = self->windows;
    int64_t corners[ROTA_STRIP_ROWS][ROTA_CONVOLUTION_AXES];
    size_t offsets[ROTA_STRIP_ROWS];
    rota_pixel pixel = rota_pixel_at(windows, rows.first);
    for (size_t row = 0; row < rows.count; row++, rota_next_pixel(windows, &pixel))
        offsets[row] = find_corner(self, &pixel, corners[row]);
    for (size_t tap = 0; tap < strip->taps; tap++, advance(self, &at, strip->depth, 0)) {
        int64_t reach[ROTA_CONVOLUTION_AXES];
        size_t step = at.channel;
#pragma GCC unroll 3
        for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++) {
            reach[axis] = at.tap[axis] * windows[axis].kernel_dilation;
            step += (size_t)reach[axis] * (size_t)windows[axis].input_step;
        }
        for (size_t row = 0; row < rows.count; row++) {
            bool is_inside = true;
#pragma GCC unroll 3
            for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++)
                is_inside &=
                    (uint64_t)(corners[row][axis] + reach[axis]) < (uint64_t)windows[axis].inputs;
            strip->a[tap * ROTA_STRIP_ROWS + row] =
                is_inside ? input + (offsets[row] + step) * self->element : (const char *)zeros;
        }
    }
}

static void point_at_patches(const void *context, const char *input, rota_span rows,
                             rota_span terms, rota_strip *strip, char *workspace) {
    const rota_convolution *self = context;
    strip->depth = self->matmul.source.piece;
    strip->taps = terms.count / strip->depth;
    strip->a = (const void **)workspace;
    const term first = term_at(self, terms.first);
    if ((self->windows[0].input_dilation | self->windows[1].input_dilation |
         self->windows[LAST].input_dilation) == 1) {
        point_without_holes(self, input, rows, first, strip);
        return;
    }
    rota_pixel pixel = rota_pixel_at(self->windows, rows.first);
    for (size_t row = 0; row < rows.count; row++, rota_next_pixel(self->windows, &pixel)) {
        term at = first;
        for (size_t tap = 0; tap < strip->taps; tap++, advance(self, &at, strip->depth, 0)) {
            const void *found = find_input(self, input, &pixel, &at);
            strip->a[tap * ROTA_STRIP_ROWS + row] = found ? found : zeros;
        }
    }
}

/* Taps along the last axis are neighbours in memory, and are copied together. */
static bool taps_run_on(const rota_convolution *self) {
    const rota_window *last = &self->windows[LAST];
    return last->input_dilation == 1 && last->kernel_dilation == 1 &&
           (size_t)last->input_step == self->channels;
}

static void gather_part(const rota_convolution *self, const char *input, const rota_pixel *pixel,
                        rota_span terms, char *to) {
    const rota_window *last = &self->windows[LAST];
    term at = term_at(self, terms.first);
    for (size_t left = terms.count; left > 0;) {
        const char *found = find_input(self, input, pixel, &at);
        size_t channels = rota_min(self->channels - at.channel, left);
        size_t more_taps = 0;
        if (found && taps_run_on(self)) {
            int64_t position = rota_window_input(last, pixel->at[LAST], at.tap[LAST]);
            more_taps =
                rota_min((size_t)(last->taps - at.tap[LAST]), (size_t)(last->inputs - position)) -
                1;
            if (channels + more_taps * self->channels > left)
                more_taps = (left - channels) / self->channels;
        }
        size_t count = channels + more_taps * self->channels;
        if (found)
            memcpy(to, found, count * self->element);
        else
            memset(to, 0, count * self->element);
        to += count * self->element;
        left -= count;
        advance(self, &at, channels, (int64_t)more_taps);
    }
}

static void gather_whole(const rota_convolution *self, const char *patch, char *to) {
    const rota_window *deep = &self->windows[0];
    const rota_window *down = &self->windows[1];
    size_t size = (size_t)self->windows[LAST].taps * self->channels * self->element;
    for (int64_t z = 0; z < deep->taps; z++)
        for (int64_t y = 0; y < down->taps; y++, to += size) {
            int64_t offset = z * deep->kernel_dilation * deep->input_step +
                             y * down->kernel_dilation * down->input_step;
            memcpy(to, patch + (size_t)offset * self->element, size);
        }
}

static void gather_patches(const void *context, const char *input, rota_span rows, rota_span terms,
                           rota_strip *strip, char *workspace) {
    const rota_convolution *self = context;
    bool is_simple = terms.count == self->matmul.k && terms.count > 0 && taps_run_on(self);
    rota_pixel pixel = rota_pixel_at(self->windows, rows.first);
    for (size_t row = 0; row < rows.count; row++, rota_next_pixel(self->windows, &pixel)) {
        char *to = workspace + row * terms.count * self->element;
        const char *patch = is_simple ? whole_patch(self, input, &pixel) : NULL;
        if (patch)
            gather_whole(self, patch, to);
        else
            gather_part(self, input, &pixel, terms, to);
        strip->a[row] = to;
    }
}

static rota_view matrices(rota_convolution *self, size_t index, rota_view model, size_t rows,
                          size_t columns, size_t row_step) {
    memcpy(self->dims[index], (int64_t[]){(int64_t)self->groups, (int64_t)rows, (int64_t)columns},
           sizeof *self->dims);
    memcpy(self->strides[index], (int64_t[]){model.strides[0], (int64_t)row_step, 1},
           sizeof *self->strides);
    return (rota_view){{model.type.dtype, 3, self->dims[index]}, self->strides[index]};
}

double rota_patches_cost(const rota_convolution *self) {
    return (double)rota_max(self->pixels, busy_rows(self)) * (double)self->taps *
           (1.1 * (double)self->channels + 6);
}

ROTA_COLD rota_status rota_patches_prepare(rota_convolution *self,
                                           const rota_strip_kernels *kernels, rota_error *error) {
    size_t depth = self->taps * self->channels;
    size_t features = self->features;
    size_t piece = rota_min(self->channels, ROTA_CHAIN_TERMS);
    while (piece >= FEWEST_CHANNELS_IN_PLACE && self->channels % piece != 0)
        piece--;
    bool is_in_place = piece >= FEWEST_CHANNELS_IN_PLACE;
    self->matmul = (rota_matmul){
        .a = matrices(self, 0, self->input, self->pixels, depth, 0),
        .b = matrices(self, 1, self->kernel, depth, features, 0),
        .out = matrices(self, 2, self->out, self->pixels, features, self->out_step),
        .relu = self->relu && !self->ends_apart,
        .b_is_packed = self->kernel_is_constant,
        .source = {is_in_place ? piece : 4, rota_pack_kernel,
                   is_in_place ? point_at_patches : gather_patches, self, rota_unpack_kernel},
    };
    if (self->input_step != SIZE_MAX) { /* both factors are plain matrices */
        self->matmul.source = (rota_matmul_source){0};
        self->strides[0][1] = (int64_t)self->input_step;
        memcpy(&self->strides[1][1], self->kernel.strides + self->kernel.type.rank - 2,
               2 * sizeof(int64_t));
    }
    if (self->add.strides && !self->ends_apart)
        self->matmul.add = matrices(self, 3, self->add, self->pixels, features, self->add_step);
    ROTA_TRY(rota_matmul_prepare(&self->matmul, kernels, error));
    self->workspace = self->matmul.workspace;
    self->shared_workspace = self->matmul.shared_workspace;
    self->most_tasks = self->matmul.most_tasks;
    return ROTA_OK;
}
