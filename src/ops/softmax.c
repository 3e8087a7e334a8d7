#include "ops/softmax.h"

#include "base/checked.h"
#include "base/tuning.h"
#include "pool/pool.h"

enum {
    LONGEST_SHORT_ROW = 384 /* of which several stay in L1 from pass to pass */
};

void rota_softmax_prepare(rota_softmax *self, const rota_strip_kernels *kernels) {
    self->kernel = (kernels ? kernels : rota_strip_kernels_here(0))->rows->softmax;
    self->rows_per_length = 1;
    rota_view lengths = self->lengths;
    for (uint32_t axis = lengths.type.rank;
         axis-- > 0 && (lengths.strides[axis] == 0 || lengths.type.dims[axis] == 1);)
        self->rows_per_length *= (size_t)lengths.type.dims[axis];
    size_t elements = self->rows * self->width;
    self->most_tasks = rota_min(rota_div_up(elements, ROTA_SOFTMAX_TASK_ELEMENTS), self->rows);
}

typedef struct softmax_call {
    const rota_softmax *softmax;
    const rota_softmax_data *data;
    size_t tasks;
} softmax_call;

static void run_rows(const rota_softmax *self, const rota_softmax_data *data, rota_span rows) {
    rota_softmax_rows some = {.length = self->width, .width = self->width, .scale = data->scale};
    size_t most = self->width <= LONGEST_SHORT_ROW ? ROTA_SOFTMAX_ROWS : 1;
    for (size_t row = rows.first, end = row + rows.count; row < end; row += some.count) {
        some.count = rota_min(most, end - row);
        if (data->lengths) {
            int32_t length =
                data->lengths[rota_view_offset(self->lengths, self->lengths.type.rank, row)];
            some.length = length < 0 ? 0 : rota_min((size_t)length, self->width);
            some.count = rota_min(some.count, self->rows_per_length - row % self->rows_per_length);
        }
        some.input = data->input + row * self->width;
        some.out = data->out + row * self->width;
        self->kernel(&some);
    }
}

static void softmax_task(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const softmax_call *call = context;
    const rota_softmax *self = call->softmax;
    const rota_live *live = call->data->live;
    size_t first = self->rows * task / call->tasks;
    size_t end = self->rows * (task + 1) / call->tasks;
    if (!live) {
        run_rows(self, call->data, (rota_span){first, end - first});
        return;
    }
    size_t bytes = self->width * sizeof(float);
    rota_clear_padding(live, live->longest,
                       (rota_padded_rows){(char *)call->data->out, bytes, bytes, bytes},
                       (rota_span){first, end - first});
    while (first < end) {
        rota_span run = rota_next_live_rows(live, live->longest, first, end);
        run_rows(self, call->data, run);
        first = run.first + run.count;
    }
}

void rota_softmax_run(const rota_softmax *self, const rota_softmax_data *data, rota_pool *pool) {
    size_t threads = rota_pool_threads(pool);
    softmax_call call = {
        self, data, rota_min(self->most_tasks, threads > 1 ? threads * ROTA_TASKS_PER_THREAD : 1)};
    if (call.tasks > 0)
        rota_pool_for(pool, call.tasks, softmax_task, &call, self);
}
