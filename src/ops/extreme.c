#include "ops/extreme.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "base/tuning.h"
#include "pool/pool.h"

#include <string.h>

enum {
    LINES_AT_ONCE = 16,  /* streams that the prefetcher can follow */
    JOINED_BYTES = 512,  /* of narrow lines that are taken as one */
    BAND_BYTES = 4096,   /* whose results stay in L1 */
    SEGMENT_LINES = 128, /* which repay a line of partial results */
    ENOUGH_TASKS = 32,
};

static bool find_keys(rota_dtype dtype, bool is_max, rota_keys *keys) {
    static const struct {
        rota_dtype dtype;
        rota_keys keys;
    } of_max[] = {
        {ROTA_U8},
        {ROTA_U16},
        {ROTA_U32},
        {ROTA_I8, {0, 0x80808080}},
        {ROTA_I16, {0, 0x80008000}},
        {ROTA_I32, {0, 0x80000000}},
        /* The offset takes the NaNs at the bottom round to the top. XLA computes f16 in f32,
         * where it has no denormals. */
        {ROTA_F16, {0x7FFF7FFF, 0x80008000, 0x03FF03FF, 0x7FFF7FFF}},
        {ROTA_BF16, {0x7FFF7FFF, 0x80008000, 0x007F007F, 0x7F807F80}},
        {ROTA_F32, {0x7FFFFFFF, 0x80000000, 0x007FFFFF, 0x7F800000}},
    };
    for (size_t i = 0; i < ROTA_COUNT(of_max); i++)
        if (of_max[i].dtype == dtype) {
            *keys = of_max[i].keys;
            keys->flip ^= is_max ? 0 : UINT32_MAX;
            return true;
        }
    return false;
}

/* Of a line, once narrow ones are joined. */
static size_t line_bytes(const rota_extreme *self) {
    return self->joined * self->width;
}

/* With room for a vector that begins at its last element. */
static size_t partial_bytes(const rota_extreme *self) {
    return rota_round_up(line_bytes(self) + ROTA_EXTREME_BYTES, ROTA_LINE);
}

static void cut_planes(rota_extreme *self) {
    const size_t plane = self->length * self->width;
    const bool is_narrow = self->width < ROTA_EXTREME_BYTES ||
                           (self->width <= JOINED_BYTES / 2 && self->length >= SEGMENT_LINES);
    if (is_narrow)
        self->joined = rota_min(JOINED_BYTES / self->width, self->length);
    self->bands = rota_max(line_bytes(self) / BAND_BYTES, 1);
    const size_t most = rota_min(self->length / self->joined / SEGMENT_LINES,
                                 plane / self->bands / ROTA_EXTREME_TASK_BYTES);
    self->segments = rota_max(rota_min(most, ENOUGH_TASKS / (self->planes * self->bands)), 1);
    if (self->segments > 1)
        self->workspace = self->planes * self->segments * partial_bytes(self);
}

ROTA_COLD bool rota_extreme_prepare(rota_extreme *self, rota_type type, bool is_max,
                                    const rota_strip_kernels *kernels) {
    const size_t element = rota_dtype_size(type.dtype);
    *self = (rota_extreme){(kernels ? kernels : rota_strip_kernels_here(0))->rows->extreme,
                           .element = element,
                           .planes = (size_t)type.dims[0],
                           .length = (size_t)type.dims[1],
                           .width = (size_t)type.dims[2] * element,
                           .joined = 1,
                           .segments = 1,
                           .bands = 1};
    const size_t plane = self->length * self->width;
    self->is_along = self->width == element && plane <= ROTA_EXTREME_TASK_BYTES;
    if (!self->is_along)
        cut_planes(self);
    self->planes_per_task = rota_div_up(ROTA_EXTREME_TASK_BYTES, plane);
    if (self->planes_per_task > LINES_AT_ONCE)
        self->planes_per_task = rota_round_up(self->planes_per_task, LINES_AT_ONCE);
    self->tasks = rota_div_up(self->planes, self->planes_per_task) * self->segments * self->bands;
    return find_keys(type.dtype, is_max, &self->keys);
}

typedef struct extreme_call {
    const rota_extreme *extreme;
    const char *input;
    char *out, *workspace;
} extreme_call;

static void run_rows(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const extreme_call *call = context;
    const rota_extreme *self = call->extreme;
    const size_t bytes = self->length * self->element;
    const size_t first = task * self->planes_per_task;
    const size_t end = rota_min(first + self->planes_per_task, self->planes);
    /* A vector from one of the last rows would reach past the input, so those are copied. */
    const size_t too_near = rota_min((ROTA_EXTREME_BYTES - 1) / bytes, self->planes);
    const size_t copied = rota_max(first, rota_min(end, self->planes - too_near));
    rota_extreme_lines rows = {self->keys,
                               self->element,
                               call->input + first * bytes,
                               call->out + first * self->element,
                               copied - first,
                               bytes};
    self->kernels->along(&rows);
    if (copied < end) {
        char copy[2 * ROTA_EXTREME_BYTES] = {0};
        rows.input = memcpy(copy, call->input + copied * bytes, (end - copied) * bytes);
        rows.out = call->out + copied * self->element;
        rows.count = end - copied;
        self->kernels->along(&rows);
    }
}

static void reduce_lines(const rota_extreme *self, rota_extreme_lines lines) {
    for (size_t left = lines.count; left > 0; left -= lines.count) {
        lines.count = rota_min(left, LINES_AT_ONCE);
        self->kernels->across(&lines);
        lines.input += lines.count * lines.step;
        lines.accumulates = true;
    }
}

static char *partial_of(const extreme_call *call, size_t plane, size_t segment) {
    const rota_extreme *self = call->extreme;
    return call->workspace + (plane * self->segments + segment) * partial_bytes(self);
}

/* Joined lines that do not divide the plane get a last one that overlaps the one before. */
static void reduce_part(const extreme_call *call, size_t plane, size_t segment, size_t band,
                        char *out) {
    const rota_extreme *self = call->extreme;
    const size_t step = line_bytes(self);
    const size_t column = band * BAND_BYTES;
    const char *input = call->input + plane * self->length * self->width + column;
    if (step < ROTA_EXTREME_BYTES) {
        memcpy(out, input, step);
        return;
    }
    const size_t whole = self->length / self->joined;
    const size_t first = whole * segment / self->segments;
    rota_extreme_lines lines = {self->keys,
                                self->element,
                                input + first * step,
                                out + column,
                                whole * (segment + 1) / self->segments - first,
                                band + 1 < self->bands ? BAND_BYTES : step - column,
                                step};
    reduce_lines(self, lines);
    if (segment + 1 == self->segments && self->length % self->joined != 0) {
        lines.input = input + (self->length - self->joined) * self->width;
        lines.count = 1;
        lines.accumulates = true;
        self->kernels->across(&lines);
    }
}

/* Takes the other segments into the first, and then halves the joined lines until one is left.
 * What a vector reaches past a half is either of the same columns, or is not used again. */
static void finish_plane(const extreme_call *call, size_t plane, char *partial) {
    const rota_extreme *self = call->extreme;
    rota_extreme_lines lines = {
        self->keys,         self->element,    partial + partial_bytes(self), partial,
        self->segments - 1, line_bytes(self), partial_bytes(self),           true};
    reduce_lines(self, lines);
    lines.count = 1;
    size_t left = self->joined;
    do { /* even a lone line may have denormals to flush */
        lines.input = partial + left / 2 * self->width;
        left -= left / 2;
        lines.bytes = rota_max(left * self->width, ROTA_EXTREME_BYTES);
        self->kernels->across(&lines);
    } while (left > 1);
    memcpy(call->out + plane * self->width, partial, self->width);
}

static void run_parts(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const extreme_call *call = context;
    const rota_extreme *self = call->extreme;
    const size_t first = task / self->bands / self->segments * self->planes_per_task;
    const size_t end = rota_min(first + self->planes_per_task, self->planes);
    if (self->length <= LINES_AT_ONCE && self->width >= ROTA_EXTREME_BYTES && self->bands == 1) {
        self->kernels->across(&(rota_extreme_lines){
            self->keys, self->element, call->input + first * self->length * self->width,
            call->out + first * self->width, self->length, self->width, self->width,
            .more_planes = end - first - 1});
        return;
    }
    const size_t segment = task / self->bands % self->segments;
    const size_t band = task % self->bands;
    char partial[JOINED_BYTES + ROTA_LINE] = {0};
    for (size_t plane = first; plane < end; plane++)
        if (self->segments > 1) {
            reduce_part(call, plane, segment, band, partial_of(call, plane, segment));
        } else if (self->joined > 1 || self->width < ROTA_EXTREME_BYTES) {
            reduce_part(call, plane, 0, 0, partial);
            finish_plane(call, plane, partial);
        } else {
            reduce_part(call, plane, 0, band, call->out + plane * self->width);
        }
}

void rota_extreme_run(const rota_extreme *self, const void *input, void *out, char *workspace,
                      rota_pool *pool) {
    const extreme_call call = {self, input, out, workspace};
    rota_pool_for(pool, self->tasks, self->is_along ? run_rows : run_parts, &call, self);
    for (size_t plane = 0; self->segments > 1 && plane < self->planes; plane++)
        finish_plane(&call, plane, partial_of(&call, plane, 0));
}
