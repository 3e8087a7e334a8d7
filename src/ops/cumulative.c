#include "ops/cumulative.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tuning.h"
#include "pool/pool.h"

#include <math.h>

enum {
    WIDEST_BAND = 512,
    GROUP = 8, /* a loop of a fixed length, which the compiler vectorises */
};

typedef struct compensated {
    double sum, lost;
} compensated;

static inline compensated add_compensated(compensated held, double x) {
    double sum = held.sum + x;
    double taken = sum - held.sum;
    return (compensated){sum, held.lost + ((held.sum - (sum - taken)) + (x - taken))};
}

static inline double total_of(compensated held) {
    return isfinite(held.sum) ? held.sum + held.lost : held.sum;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define ADVANCE(type, state, next, result, held, index)                                            \
    do {                                                                                           \
        type x = input[index];                                                                     \
        state so_far = held;                                                                       \
        held = so_far = next;                                                                      \
        out[index] = (type)result;                                                                 \
    } while (0)

/* `next` and `result` are in terms of `so_far` and `x`. */
#define LINES_KERNEL(name, type, state, first, next, result)                                       \
    static inline void name##_row(const type *restrict input, type *restrict out,                  \
                                  state *restrict held, size_t width) {                            \
        size_t at = 0;                                                                             \
        for (; sizeof(type) == 4 && at + GROUP <= width; at += GROUP)                              \
            for (size_t i = 0; i < GROUP; i++)                                                     \
                ADVANCE(type, state, next, result, held[at + i], at + i);                          \
        for (; at < width; at++)                                                                   \
            ADVANCE(type, state, next, result, held[at], at);                                      \
    }                                                                                              \
    static void name(const void *from, void *to, size_t length, ptrdiff_t step, size_t width) {    \
        const type *input = from;                                                                  \
        type *out = to;                                                                            \
        state alone = first;                                                                       \
        ptrdiff_t end = (ptrdiff_t)length * step;                                                  \
        if (width == 1) {                                                                          \
            for (ptrdiff_t at = 0; at != end; at += step)                                          \
                ADVANCE(type, state, next, result, alone, at);                                     \
            return;                                                                                \
        }                                                                                          \
        state held[WIDEST_BAND];                                                                   \
        for (size_t i = 0; i < width; i++)                                                         \
            held[i] = alone;                                                                       \
        for (ptrdiff_t at = 0; at != end; at += step)                                              \
            name##_row(input + at, out + at, held, width);                                         \
    }

/* Only the test for NaN may become a branch: short lines would often mispredict the other. */
#define EXTREMES(name, type, least, most, is_nan)                                                  \
    LINES_KERNEL(max_##name, type, type, least, (is_nan) ? x : x > so_far ? x : so_far, so_far)    \
    LINES_KERNEL(min_##name, type, type, most, (is_nan) ? x : x < so_far ? x : so_far, so_far)
/* NOLINTEND(bugprone-macro-parentheses) */

LINES_KERNEL(sum_f32, float, double, 0, so_far + x, so_far)
LINES_KERNEL(sum_f64, double, compensated, {0}, add_compensated(so_far, x), total_of(so_far))
LINES_KERNEL(sum_u32, uint32_t, uint32_t, 0, so_far + x, so_far)
LINES_KERNEL(sum_u64, uint64_t, uint64_t, 0, so_far + x, so_far)
LINES_KERNEL(product_f32, float, double, 1, (so_far * x), so_far)
LINES_KERNEL(product_f64, double, double, 1, (so_far * x), so_far)
EXTREMES(f32, float, -INFINITY, INFINITY, x != x)
EXTREMES(f64, double, -INFINITY, INFINITY, x != x)
EXTREMES(i32, int32_t, INT32_MIN, INT32_MAX, false)
EXTREMES(i64, int64_t, INT64_MIN, INT64_MAX, false)

static rota_lines_kernel *find_kernel(rota_dtype dtype, rota_reducer reducer) {
    static const struct {
        rota_dtype dtype;
        rota_lines_kernel *of[ROTA_REDUCERS];
    } kernels[] = {
        {ROTA_F32, {sum_f32, product_f32, max_f32, min_f32}},
        {ROTA_F64, {sum_f64, product_f64, max_f64, min_f64}},
        {ROTA_I32, {sum_u32, NULL, max_i32, min_i32}},
        {ROTA_I64, {sum_u64, NULL, max_i64, min_i64}},
        {ROTA_U32, {sum_u32}},
        {ROTA_U64, {sum_u64}},
    };
    for (size_t i = 0; i < ROTA_COUNT(kernels); i++)
        if (kernels[i].dtype == dtype)
            return kernels[i].of[reducer];
    return NULL;
}

ROTA_COLD bool rota_cumulative_prepare(rota_cumulative *self, rota_type type, size_t axis,
                                       rota_reducer reducer, bool is_reversed) {
    *self = (rota_cumulative){find_kernel(type.dtype, reducer),
                              rota_dtype_size(type.dtype),
                              1,
                              (size_t)type.dims[axis],
                              1,
                              is_reversed};
    if (rota_type_count(type) == 0)
        return self->kernel != NULL;
    for (size_t other = 0; other < type.rank; other++)
        if (other != axis)
            *(other < axis ? &self->planes : &self->width) *= (size_t)type.dims[other];
    /* A lone plane is still shared, in bands of a few cache lines at the least. */
    size_t wanted = rota_round_up(rota_div_up(self->width, self->planes > 1 ? 1 : 4), 64);
    self->band = rota_min(wanted, WIDEST_BAND);
    self->bands = rota_div_up(self->width, self->band);
    self->planes_per_task = rota_div_up(ROTA_CUMULATIVE_TASK_ELEMENTS, self->length * self->width);
    self->tasks = rota_div_up(self->planes, self->planes_per_task) * self->bands;
    return self->kernel != NULL;
}

typedef struct cumulative_call {
    const rota_cumulative *cumulative;
    const char *input;
    char *out;
} cumulative_call;

static void run_task(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const cumulative_call *call = context;
    const rota_cumulative *self = call->cumulative;
    size_t column = task % self->bands * self->band;
    size_t first = task / self->bands * self->planes_per_task;
    size_t row = self->is_reversed ? self->length - 1 : 0;
    ptrdiff_t step = self->is_reversed ? -(ptrdiff_t)self->width : (ptrdiff_t)self->width;
    for (size_t plane = first; plane < rota_min(first + self->planes_per_task, self->planes);
         plane++) {
        size_t start = ((plane * self->length + row) * self->width + column) * self->element;
        self->kernel(call->input + start, call->out + start, self->length, step,
                     rota_min(self->band, self->width - column));
    }
}

void rota_cumulative_run(const rota_cumulative *self, const void *input, void *out,
                         rota_pool *pool) {
    rota_pool_for(pool, self->tasks, run_task, &(cumulative_call){self, input, out}, self);
}
