/* Convolutions that mix no channels, where a matmul would use one lane of each vector. */
#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "base/tuning.h"
#include "ops/convolution/lines.h"
#include "ops/convolution/ways.h"
#include "ops/sums.h"
#include "pool/pool.h"

#include <string.h>

enum {
    RUN = 1024, /* neighbouring outputs that are computed together, so that they stay in L1 */
};

/* A task's units are pixels, or runs of them along the last axis. */
static size_t runs_in_a_row(const rota_convolution *self) {
    return rota_div_up((size_t)self->windows[LAST].outputs, RUN);
}

static size_t unit_count(const rota_convolution *self) {
    if (self->way == ROTA_BY_CHANNELS)
        return self->pixels;
    return self->pixels / (size_t)self->windows[LAST].outputs * runs_in_a_row(self);
}

static size_t inputs_under(const rota_window *window, size_t outputs) {
    return outputs + (size_t)((window->taps - 1) * window->kernel_dilation);
}

/* No output has more chains than this. */
static size_t most_chains(const rota_convolution *self) {
    size_t along = (size_t)self->windows[LAST].taps;
    return self->taps / along * rota_div_up(along, ROTA_CHAIN_TERMS);
}

ROTA_COLD void rota_depthwise_prepare(rota_convolution *self) {
    size_t work = rota_mul_capped(self->pixels * self->groups, self->taps);
    self->most_tasks = rota_min(rota_max(work / (ROTA_MATMUL_TASK_WORK / 4), 1), unit_count(self));
    if (self->way == ROTA_BY_POSITIONS)
        self->workspace =
            rota_round_up(inputs_under(&self->windows[LAST], RUN) * self->element, ROTA_LINE);
    self->goes_by_lines = self->way == ROTA_BY_CHANNELS && self->out.type.dtype == ROTA_F32 &&
                          self->taps <= ROTA_MAX_LINE_TAPS;
    self->ends_apart |= self->goes_by_lines;
    self->totals_offset = self->workspace;
    self->has_totals =
        most_chains(self) > ROTA_SECTION_CHAINS && rota_dtype_kind(self->out.type.dtype) == 'f';
    if (self->has_totals)
        self->workspace += rota_round_up(
            (self->way == ROTA_BY_POSITIONS ? RUN : self->groups) * sizeof(double), ROTA_LINE);
    self->copies_kernel = self->groups > 1 && self->kernel.strides[0] != 1;
    if (!self->copies_kernel)
        return;
    uint32_t axes = self->kernel.type.rank - 3;
    int64_t strides[ROTA_CONVOLUTION_AXES + 3] = {1};
    int64_t step = (int64_t)self->groups;
    for (uint32_t i = 0; i < axes; step *= self->windows[LAST - i++].taps)
        strides[axes - i] = self->windows[LAST - i].kernel_step = step;
    rota_copy_prepare(&self->kernel_copy, self->kernel, (rota_view){self->kernel.type, strides});
    self->shared_workspace = (size_t)step * self->element;
}

/* The taps of one axis that meet real inputs. They are evenly spaced, even among holes. */
typedef struct meeting {
    size_t count;
    ptrdiff_t input, kernel;           /* of the first, in elements */
    ptrdiff_t input_step, kernel_step; /* to the next */
} meeting;

static meeting meet(const rota_window *window, int64_t output) {
    meeting found = {0};
    int64_t start = output * window->stride - window->padding;
    if (rota_window_is_whole(window, start))
        return (meeting){(size_t)window->taps, start * window->input_step, 0,
                         window->taps > 1 ? window->kernel_dilation * window->input_step : 0,
                         window->kernel_step};
    for (int64_t tap = 0; tap < window->taps; tap++) {
        int64_t input = rota_window_input(window, output, tap);
        if (input < 0 || ++found.count > 2)
            continue;
        if (found.count == 1) {
            found.input = input * window->input_step;
            found.kernel = tap * window->kernel_step;
        } else {
            found.input_step = input * window->input_step - found.input;
            found.kernel_step = tap * window->kernel_step - found.kernel;
        }
    }
    return found;
}

typedef struct depthwise_call {
    const rota_convolution *convolution;
    rota_matmul_data data;
    const rota_convolution_data *ending;
    size_t tasks;
} depthwise_call;

static const char *element_at(const rota_convolution *self, const void *base, ptrdiff_t offset) {
    return (const char *)base + offset * (ptrdiff_t)self->element;
}

/* Neighbouring outputs, while their chains are added up. */
typedef struct outputs {
    const rota_convolution *convolution;
    rota_totals totals;
    const char *add; /* or null */
    size_t chains;   /* so far */
} outputs;

static outputs make_outputs(const rota_convolution *self, size_t length, char *workspace) {
    return (outputs){
        self,
        {self->out.type.dtype, 1, length, .sums = (double *)(workspace + self->totals_offset)}};
}

static inline void begin_sum(outputs *self, const rota_matmul_data *data, size_t pixel) {
    const rota_convolution *convolution = self->convolution;
    self->totals.out = (char *)data->out + pixel * convolution->out_step * convolution->element;
    if (convolution->add.strides && !convolution->ends_apart)
        self->add = element_at(convolution, data->add, (ptrdiff_t)(pixel * convolution->add_step));
    self->chains = 0;
}

static inline void run_taps(const outputs *self, rota_taps *taps, bool accumulates, bool is_last) {
    taps->out = self->totals.out;
    taps->accumulates = accumulates;
    taps->relu = is_last && self->convolution->relu && !self->convolution->ends_apart;
    taps->add = is_last ? self->add : NULL;
    self->convolution->run_taps(taps);
}

static void add_chain(outputs *self, rota_taps *taps, bool is_last) {
    size_t index = self->chains++;
    if (!self->convolution->has_totals) {
        run_taps(self, taps, index > 0, is_last);
        return;
    }
    run_taps(self, taps, index % ROTA_SECTION_CHAINS > 0, false);
    if (is_last || self->chains % ROTA_SECTION_CHAINS == 0)
        rota_totals_add(&self->totals, index < ROTA_SECTION_CHAINS);
    if (is_last) {
        rota_totals_store(&self->totals);
        run_taps(self, &(rota_taps){.length = taps->length}, true, true);
    }
}

/* Cuts a rectangle of taps into chains: of whole rows if they are short, or else of parts of one.
 */
static void add_large_layer(outputs *self, const rota_taps *layer, bool is_last) {
    const ptrdiff_t height = (ptrdiff_t)layer->counts[0];
    const ptrdiff_t width = (ptrdiff_t)layer->counts[1];
    const ptrdiff_t rows = width < ROTA_CHAIN_TERMS ? ROTA_CHAIN_TERMS / width : 1;
    rota_taps chain = *layer;
    for (ptrdiff_t y = 0; y < height; y += rows)
        for (ptrdiff_t x = 0; x < width; x += ROTA_CHAIN_TERMS) {
            chain.counts[0] = rota_min((size_t)rows, (size_t)(height - y));
            chain.counts[1] = rota_min(ROTA_CHAIN_TERMS, (size_t)(width - x));
            chain.a = element_at(self->convolution, layer->a,
                                 y * layer->a_steps[0] + x * layer->a_steps[1]);
            chain.w = element_at(self->convolution, layer->w,
                                 y * layer->w_steps[0] + x * layer->w_steps[1]);
            add_chain(self, &chain, is_last && y + rows >= height && x + ROTA_CHAIN_TERMS >= width);
        }
}

static inline void add_layer(outputs *self, rota_taps *layer, bool is_last) {
    if (layer->counts[0] * layer->counts[1] > ROTA_CHAIN_TERMS)
        add_large_layer(self, layer, is_last);
    else if (self->convolution->has_totals)
        add_chain(self, layer, is_last);
    else
        run_taps(self, layer, self->chains++ > 0, is_last);
}

static void run_pixels(const depthwise_call *call, size_t first, size_t end, char *workspace) {
    const rota_convolution *self = call->convolution;
    rota_pixel pixel = rota_pixel_at(self->windows, first);
    meeting deep = {0};
    meeting down = {0};
    rota_taps taps = {.length = self->groups};
    outputs sum = make_outputs(self, taps.length, workspace);
    for (size_t index = first; index < end; index++, rota_next_pixel(self->windows, &pixel)) {
        if (index == first || pixel.at[LAST] == 0) {
            deep = meet(&self->windows[0], pixel.at[0]);
            down = meet(&self->windows[1], pixel.at[1]);
        }
        meeting along = meet(&self->windows[LAST], pixel.at[LAST]);
        taps.counts[0] = deep.count ? down.count : 0;
        taps.counts[1] = along.count;
        taps.a_steps[0] = down.input_step;
        taps.a_steps[1] = along.input_step;
        taps.w_steps[0] = down.kernel_step;
        taps.w_steps[1] = along.kernel_step;
        begin_sum(&sum, &call->data, index);
        for (ptrdiff_t layer = 0; layer == 0 || layer < (ptrdiff_t)deep.count; layer++) {
            taps.a = element_at(self, call->data.a,
                                pixel.image * self->input.strides[1] + deep.input +
                                    layer * deep.input_step + down.input + along.input);
            taps.w = element_at(self, call->data.b,
                                self->kernel_start + deep.kernel + layer * deep.kernel_step +
                                    down.kernel + along.kernel);
            add_layer(&sum, &taps, (size_t)layer + 1 >= deep.count);
        }
    }
}

/* The `count` inputs of a row from dilated position `start` on, with their padding and holes. */
static const char *padded_row(const rota_convolution *self, const char *row, int64_t start,
                              int64_t count, char *workspace) {
    const rota_window *window = &self->windows[LAST];
    int64_t dilation = window->input_dilation;
    if (dilation == 1 && window->input_step == 1 && start >= 0 && start + count <= window->inputs)
        return element_at(self, row, start);
    size_t element = self->element;
    memset(workspace, 0, (size_t)count * element);
    size_t first = start > 0 ? rota_div_up((size_t)start, (size_t)dilation) : 0;
    size_t end = start + count > 0
                     ? rota_min(rota_div_up((size_t)(start + count), (size_t)dilation),
                                (size_t)window->inputs)
                     : 0;
    rota_copy_axis along = {end - first, (size_t)window->input_step * element,
                            (size_t)dilation * element};
    if (first < end)
        rota_copy_plane(row + first * along.from,
                        workspace + (size_t)((int64_t)first * dilation - start) * element,
                        (rota_copy_axis){1, 0, 0}, along, element);
    return workspace;
}

/* The pixels are neighbours along the last axis, and at most RUN. */
static void run_positions(const depthwise_call *call, size_t first, size_t end, char *workspace) {
    const rota_convolution *self = call->convolution;
    const rota_window *window = &self->windows[LAST];
    rota_pixel pixel = rota_pixel_at(self->windows, first);
    meeting deep = meet(&self->windows[0], pixel.at[0]);
    meeting down = meet(&self->windows[1], pixel.at[1]);
    size_t layers = deep.count * down.count;
    rota_taps taps = {.length = end - first,
                      .counts = {layers > 0, (size_t)window->taps},
                      .a_steps = {0, window->kernel_dilation},
                      .w_steps = {0, window->kernel_step},
                      .w_is_scalar = true};
    outputs sum = make_outputs(self, taps.length, workspace);
    begin_sum(&sum, &call->data, first);
    if (layers == 0)
        add_layer(&sum, &taps, true);
    for (size_t layer = 0; layer < layers; layer++) {
        ptrdiff_t z = (ptrdiff_t)(layer / down.count);
        ptrdiff_t y = (ptrdiff_t)(layer % down.count);
        const char *row = element_at(self, call->data.a,
                                     pixel.image * self->input.strides[1] + deep.input +
                                         z * deep.input_step + down.input + y * down.input_step);
        taps.a = padded_row(self, row, pixel.at[LAST] - window->padding,
                            (int64_t)inputs_under(window, taps.length), workspace);
        taps.w = element_at(self, call->data.b,
                            self->kernel_start + deep.kernel + z * deep.kernel_step + down.kernel +
                                y * down.kernel_step);
        add_layer(&sum, &taps, layer + 1 == layers);
    }
}

static void weigh_line(const void *kernels, const rota_line *line) {
    ((const rota_convolution_kernels *)kernels)->weigh(line);
}

/* Computes the first of the pixels, or all, and returns how many. */
static size_t run_some(const depthwise_call *call, rota_span pixels, char *workspace) {
    const rota_convolution *self = call->convolution;
    if (self->goes_by_lines)
        return rota_run_lines(
            &(rota_lines){self->windows, self->groups, call->data.a, (size_t)self->input.strides[1],
                          (const float *)call->data.b + self->kernel_start, call->data.out,
                          self->out_step, weigh_line, self->kernels},
            pixels);
    (self->way == ROTA_BY_CHANNELS ? run_pixels : run_positions)(
        call, pixels.first, pixels.first + pixels.count, workspace);
    return pixels.count;
}

static void run_live(const depthwise_call *call, size_t first, size_t end, char *workspace) {
    const rota_convolution *self = call->convolution;
    const rota_live *live = call->data.live;
    if (live) {
        size_t width = self->groups * self->element;
        rota_padded_rows out = {call->data.out, self->out_step * self->element, width, width};
        rota_clear_padding(live, live->longest, out, (rota_span){first, end - first});
    }
    while (first < end) {
        rota_span run = live ? rota_next_live_rows(live, live->longest, first, end)
                             : (rota_span){first, end - first};
        if (run.count > 0)
            run.count = run_some(call, run, workspace);
        first = run.first + run.count;
        if (self->ends_apart)
            rota_end_pixels(self, call->ending, run);
    }
}

static size_t first_pixel(const rota_convolution *self, size_t unit) {
    return unit / runs_in_a_row(self) * (size_t)self->windows[LAST].outputs +
           unit % runs_in_a_row(self) * RUN;
}

static void depthwise_task(const void *context, size_t task, unsigned thread) {
    const depthwise_call *call = context;
    const rota_convolution *self = call->convolution;
    size_t first = unit_count(self) * task / call->tasks;
    size_t end = unit_count(self) * (task + 1) / call->tasks;
    char *workspace = call->data.workspace + thread * self->workspace;
    if (self->way == ROTA_BY_CHANNELS)
        run_live(call, first, end, workspace);
    else
        for (size_t unit = first; unit < end; unit++)
            run_live(call, first_pixel(self, unit), first_pixel(self, unit + 1), workspace);
}

void rota_depthwise_run(const rota_convolution *self, const rota_convolution_data *data,
                        rota_pool *pool) {
    depthwise_call call = {
        self, data->product, data,
        rota_min(self->most_tasks, (size_t)rota_pool_threads(pool) * ROTA_TASKS_PER_THREAD)};
    if (self->copies_kernel) {
        rota_copy_run(&self->kernel_copy, data->product.b, data->product.shared_workspace, NULL);
        call.data.b = data->product.shared_workspace;
    }
    rota_pool_for(pool, call.tasks, depthwise_task, &call, self);
}
