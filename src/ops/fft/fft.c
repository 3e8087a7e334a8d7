#include "ops/fft/fft.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "base/tuning.h"
#include "pool/pool.h"

#include <string.h>

static rota_type signal_of(const rota_fft *self) {
    return self->is_inverse ? self->to : self->from;
}

static rota_type spectrum_of(const rota_fft *self) {
    return self->is_inverse ? self->from : self->to;
}

static bool is_real(const rota_fft *self) {
    return self->from.dtype != self->to.dtype;
}

static bool types_match(const rota_fft *self) {
    rota_type signal = signal_of(self);
    rota_type spectrum = spectrum_of(self);
    rota_dtype part = spectrum.dtype == ROTA_C64 ? ROTA_F32 : ROTA_F64;
    if (rota_dtype_kind(spectrum.dtype) != 'c' || signal.rank != spectrum.rank ||
        (is_real(self) && signal.dtype != part))
        return false;
    for (uint32_t axis = 0; axis < signal.rank; axis++) {
        bool is_halved = is_real(self) && axis + 1 == signal.rank;
        if (spectrum.dims[axis] != (is_halved ? signal.dims[axis] / 2 + 1 : signal.dims[axis]))
            return false;
    }
    return true;
}

static rota_status check(const rota_fft *self, rota_error *error) {
    rota_type signal = signal_of(self);
    if (!types_match(self))
        return rota_fail(error, ROTA_BAD_PROGRAM, "no %s transform takes %s to %s",
                         self->is_inverse ? "inverse" : "forward", rota_type_text(self->from).text,
                         rota_type_text(self->to).text);
    if (self->axes < 1 || self->axes > rota_min(ROTA_FFT_MAX_AXES, signal.rank))
        return rota_fail(error, ROTA_BAD_PROGRAM, "%s cannot be transformed over %zu axes",
                         rota_type_text(self->from).text, self->axes);
    for (size_t axis = signal.rank - self->axes; axis < signal.rank; axis++) {
        size_t length = (size_t)signal.dims[axis];
        if (length < 1 || length > ROTA_FFT_MAX_LENGTH)
            return rota_fail(error, ROTA_BAD_PROGRAM,
                             "a transform's length is %zu, but must be from 1 to %zu", length,
                             ROTA_FFT_MAX_LENGTH);
    }
    return ROTA_OK;
}

static rota_fft_sweep sweep_along(const rota_fft *self, const rota_fft_kernel *kernel,
                                  size_t axis) {
    rota_type spectrum = spectrum_of(self);
    size_t outer = 1;
    size_t inner = 1;
    for (size_t other = 0; other < spectrum.rank; other++)
        if (other != axis)
            *(other < axis ? &outer : &inner) *= (size_t)spectrum.dims[other];
    bool is_halved = is_real(self) && axis + 1 == spectrum.rank;
    bool has_rows = inner == 1;
    return (rota_fft_sweep){
        .form = {kernel, (size_t)signal_of(self).dims[axis], inner, is_halved, self->is_inverse},
        .groups = has_rows ? 1 : outer,
        .lines = has_rows ? outer : inner,
        .step = inner,
        .from_gap = has_rows ? (size_t)self->from.dims[axis] : 1,
        .to_gap = has_rows ? (size_t)self->to.dims[axis] : 1,
        .from_element = kernel->complex_size / (is_halved && !self->is_inverse ? 2 : 1),
        .to_element = kernel->complex_size / (is_halved && self->is_inverse ? 2 : 1),
    };
}

/* A spectrum that becomes real does not fit the result, so until then it stays in the workspace. */
static bool ends_real(const rota_fft *self) {
    return is_real(self) && self->is_inverse;
}

static size_t operand_size(const rota_fft *self) {
    return rota_type_count(self->from) * rota_dtype_size(self->from.dtype);
}

ROTA_COLD rota_status rota_fft_prepare(rota_fft *self, const rota_fft_kernels *kernels,
                                       rota_fft_line_source *source, void *context,
                                       rota_error *error) {
    ROTA_TRY(check(self, error));
    const rota_fft_kernel *kernel =
        spectrum_of(self).dtype == ROTA_C64 ? &kernels->c64 : &kernels->c128;
    self->sweep_count = rota_type_count(self->from) > 0 ? self->axes : 0;
    self->thread_workspace = self->tasks = 0;
    for (size_t i = 0; i < self->sweep_count; i++) {
        rota_fft_sweep *sweep = &self->sweeps[i];
        *sweep =
            sweep_along(self, kernel, self->from.rank - (ends_real(self) ? self->axes - i : i + 1));
        ROTA_TRY(source(context, sweep->form, &sweep->line));
        const rota_fft_line *line = sweep->line;
        sweep->blocks_per_group = rota_div_up(sweep->lines, line->lanes);
        sweep->blocks_per_task = rota_div_up(ROTA_FFT_TASK_POINTS, line->padded * line->lanes);
        sweep->tasks = rota_div_up(sweep->groups * sweep->blocks_per_group, sweep->blocks_per_task);
        self->tasks = rota_max(self->tasks, sweep->tasks);
        self->thread_workspace = rota_max(self->thread_workspace, line->workspace);
    }
    bool holds_operand = self->overlaps || (ends_real(self) && self->axes > 1);
    self->shared_workspace = holds_operand ? operand_size(self) : 0;
    return ROTA_OK;
}

typedef struct sweep_call {
    const rota_fft_sweep *sweep;
    const char *from;
    char *to, *workspace;
} sweep_call;

static void sweep_task(const void *context, size_t index, unsigned thread) {
    const sweep_call *call = context;
    const rota_fft_sweep *sweep = call->sweep;
    const rota_fft_line *line = sweep->line;
    size_t begin = index * sweep->blocks_per_task;
    size_t end = rota_min(begin + sweep->blocks_per_task, sweep->groups * sweep->blocks_per_group);
    for (size_t at = begin; at < end; at++) {
        size_t group = at / sweep->blocks_per_group * sweep->lines * line->form.length;
        size_t first = at % sweep->blocks_per_group * line->lanes;
        rota_fft_block block = {
            call->from + (group + first * sweep->from_gap) * sweep->from_element,
            call->to + (group + first * sweep->to_gap) * sweep->to_element,
            rota_min(line->lanes, sweep->lines - first),
            sweep->step,
            sweep->from_gap,
            sweep->to_gap,
        };
        line->form.kernel->run(line, &block, call->workspace + thread * line->workspace);
    }
}

void rota_fft_run(const rota_fft *self, const rota_fft_data *data, rota_pool *pool) {
    const char *from = data->from;
    if (self->overlaps)
        from = memcpy(data->shared_workspace, from, operand_size(self));
    for (size_t i = 0; i < self->sweep_count; i++) {
        const rota_fft_sweep *sweep = &self->sweeps[i];
        char *to = ends_real(self) && i + 1 < self->sweep_count ? data->shared_workspace : data->to;
        sweep_call call = {sweep, from, to, data->thread_workspace};
        if (sweep->tasks > 1)
            rota_pool_for(pool, sweep->tasks, sweep_task, &call, sweep);
        else
            sweep_task(&call, 0, 0);
        from = to;
    }
}
