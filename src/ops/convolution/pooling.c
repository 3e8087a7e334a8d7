#include "ops/convolution/pooling.h"

#include "base/error.h"
#include "base/tensor.h"
#include "base/tuning.h"
#include "ops/convolution/ways.h"
#include "pool/pool.h"

enum {
    POOLED_AT_ONCE = 512,
    MOST_STEP_ACROSS = 8,
};

ROTA_COLD rota_status rota_pooling_prepare(rota_pooling *self, const rota_strip_kernels *kernels,
                                           rota_error *error) {
    rota_type input = self->input.type;
    rota_type out = self->out;
    uint32_t last = out.rank - 1;
    if (out.rank < 2 || out.rank > 2 + ROTA_CONVOLUTION_AXES || input.rank != out.rank ||
        input.dtype != ROTA_F32 || out.dtype != ROTA_F32 || input.dims[0] != out.dims[0] ||
        input.dims[last] != out.dims[last])
        return rota_fail(error, ROTA_INVALID, "pooling %s does not give %s",
                         rota_type_text(input).text, rota_type_text(out).text);
    if (input.dims[last] > 1 && self->input.strides[last] != 1)
        return rota_fail(error, ROTA_INVALID, "the last stride of \"input\" must be 1");
    size_t taps = 1;
    for (uint32_t i = 0; i < ROTA_CONVOLUTION_AXES; i++) {
        rota_window *window = &self->windows[i];
        if (i + last <= ROTA_CONVOLUTION_AXES) {
            *window = ROTA_UNUSED_WINDOW;
            continue;
        }
        uint32_t axis = i + last - ROTA_CONVOLUTION_AXES;
        window->inputs = input.dims[axis];
        window->outputs = out.dims[axis];
        window->input_step = self->input.strides[axis];
        taps = rota_mul_capped(taps, (size_t)window->taps);
        ROTA_TRY(rota_window_prepare(window, error));
    }
    if (taps == 0 || taps > ROTA_MAX_LINE_TAPS)
        return rota_fail(error, ROTA_LIMIT, "a pooling window must have from 1 to %d elements",
                         ROTA_MAX_LINE_TAPS);
    self->kernels = (kernels ? kernels : rota_strip_kernels_here(0))->convolution;
    self->channels = (size_t)out.dims[last];
    self->pixels = self->channels ? rota_type_count(out) / self->channels : 0;
    size_t worthwhile = rota_mul_capped(rota_type_count(out), taps) / (ROTA_MATMUL_TASK_WORK / 4);
    self->most_tasks = rota_min(rota_max(worthwhile, 1), self->pixels);
    return ROTA_OK;
}

/* With few channels, a vector takes neighbouring windows. Any that the stride passes over are
 * computed too, and dropped. */
static void pool_across(const rota_pooling *self, const rota_line *line) {
    rota_line part = *line;
    part.pixels = 1;
    size_t step = line->input_step;
    if (step == line->channels && line->out_step == step) {
        part.channels *= line->pixels;
        self->kernels->pool(&part, self->kind);
        return;
    }
    float all[POOLED_AT_ONCE];
    part.out = all;
    for (size_t done = 0, count; done < line->pixels; done += count) {
        count = rota_min(line->pixels - done, POOLED_AT_ONCE / step);
        part.input = line->input + done * step;
        part.channels = (count - 1) * step + line->channels;
        self->kernels->pool(&part, self->kind);
        for (size_t channel = 0; channel < line->channels; channel++)
            for (size_t i = 0; i < count; i++)
                line->out[(done + i) * line->out_step + channel] = all[i * step + channel];
    }
}

static void pool_line(const void *context, const rota_line *line) {
    const rota_pooling *self = context;
    if (line->channels <= line->input_step && line->input_step < MOST_STEP_ACROSS)
        pool_across(self, line);
    else
        self->kernels->pool(line, self->kind);
}

typedef struct pooling_call {
    rota_lines lines;
    size_t pixels, tasks;
} pooling_call;

static void pooling_task(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const pooling_call *call = context;
    rota_span share = share_of(call->pixels, 1, call->tasks, task);
    for (size_t done = 0; done < share.count;)
        done += rota_run_lines(&call->lines, (rota_span){share.first + done, share.count - done});
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the tasks write it */
void rota_pooling_run(const rota_pooling *self, const float *input, float *out, rota_pool *pool) {
    pooling_call call = {
        {self->windows, self->channels, input, (size_t)self->input.strides[0], NULL, out,
         self->channels, pool_line, self},
        self->pixels,
        rota_min(self->most_tasks, (size_t)rota_pool_threads(pool) * ROTA_TASKS_PER_THREAD)};
    if (call.tasks > 0)
        rota_pool_for(pool, call.tasks, pooling_task, &call, self);
}
