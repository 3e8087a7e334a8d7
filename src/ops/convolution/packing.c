/* Lays a convolution's kernel out in panels. A panel has a row for each term: for each `depth` of
 * the channels, for each tap, those channels. After the panels of all groups comes a flag, which
 * says whether any weight is infinite or NaN. */
#include "base/tuning.h"
#include "ops/convolution/ways.h"
#include "ops/panels.h"
#include "ops/vectors.h"
#include "pool/pool.h"

#include <math.h>
#include <stdatomic.h>

enum {
    TASK_BYTES = 64 * 1024
};

/* The rows of the kernel from `term` on that are evenly spaced, but at most `most` of them. */
static rota_block kernel_block(const rota_convolution *self, const char *kernel, size_t term,
                               size_t most, rota_span columns) {
    const int64_t *steps = self->kernel.strides + self->kernel.type.rank - 2;
    size_t first = term / (self->taps * self->depth) * self->depth;
    size_t depth = rota_min(self->depth, self->channels - first);
    term -= first * self->taps;
    size_t channel = first + term % depth;
    int64_t offset =
        self->kernel_start + (int64_t)channel * steps[0] + (int64_t)columns.first * steps[1];
    size_t rows = first + depth - channel;
    size_t step = (size_t)steps[0];
    int64_t taps = (int64_t)(term / depth);
    const rota_window *last = &self->windows[LAST];
    if (self->channels == 1 && last->kernel_step > 0)
        step = (size_t)last->kernel_step;
    if (last->kernel_step > 0 && (size_t)last->kernel_step == depth * step)
        rows += (size_t)(last->taps - 1 - taps % last->taps) * depth;
    for (int axis = ROTA_CONVOLUTION_AXES; axis-- > 0; taps /= self->windows[axis].taps)
        offset += taps % self->windows[axis].taps * self->windows[axis].kernel_step;
    return (rota_block){self->kernel.type.dtype,
                        kernel + (size_t)offset * self->element,
                        rota_min(rows, most),
                        columns.count,
                        step,
                        (size_t)steps[1]};
}

static size_t row_size(const rota_convolution *self) {
    return self->panel == 1 ? sizeof(float) : ROTA_PANEL_BYTES;
}

void rota_pack_kernel(const void *convolution, const char *kernel, rota_span terms,
                      rota_span columns, char *panels, size_t panel_bytes) {
    const rota_convolution *self = convolution;
    const size_t size = self->element;
    for (size_t done = 0; done < terms.count;) {
        rota_block block =
            kernel_block(self, kernel, terms.first + done, terms.count - done, columns);
        char *to = panels + done * row_size(self);
        if (self->panel == 1)
            rota_copy_plane(block.data, to,
                            (rota_copy_axis){block.columns, block.column_step * size, panel_bytes},
                            (rota_copy_axis){block.rows, block.row_step * size, size}, size);
        else
            rota_pack_panels(block, to, panel_bytes);
        done += block.rows;
    }
}

void rota_unpack_kernel(const void *convolution, const char *panels, size_t panel_bytes,
                        char *kernel) {
    const rota_convolution *self = convolution;
    const size_t size = self->element;
    for (size_t done = 0, terms = self->taps * self->channels; done < terms;) {
        rota_block block =
            kernel_block(self, kernel, done, terms - done, (rota_span){0, self->features});
        const char *from = panels + done * row_size(self);
        if (self->panel == 1)
            rota_copy_plane(from, (char *)block.data,
                            (rota_copy_axis){block.columns, panel_bytes, block.column_step * size},
                            (rota_copy_axis){block.rows, size, block.row_step * size}, size);
        else
            rota_unpack_panels(block, from, panel_bytes);
        done += block.rows;
    }
}

static size_t group_size(const rota_convolution *self) {
    size_t row = rota_round_up(self->features, self->panel) * sizeof(float);
    return rota_mul_capped(self->taps * self->channels, row);
}

static size_t group_start(const rota_convolution *self, size_t group) {
    return group * (size_t)self->kernel.strides[0] * sizeof(float);
}

static size_t panels_size(const rota_convolution *self) {
    return rota_mul_capped(self->groups, group_size(self));
}

bool rota_has_finite_weights(const rota_convolution *self, const void *packed) {
    return !((const char *)packed)[panels_size(self)];
}

/* An exponent of all ones carries into the sign's place. */
static bool are_finite(const char *data, size_t size) {
    words carries = {0};
    size_t at = 0;
    for (; at + sizeof carries <= size; at += sizeof carries)
        carries |= (*(const words *)(data + at) & 0x7F800000) + 0x00800000;
    bool is_finite = (carries[0] | carries[1] | carries[2] | carries[3]) >> 31 == 0;
    for (; at < size; at += sizeof(float))
        is_finite &= isfinite(*(const float *)(data + at)) != 0;
    return is_finite;
}

size_t rota_convolution_packed_size(const rota_convolution *self) {
    return self->way == ROTA_BY_PATCHES ? rota_matmul_packed_size(&self->matmul)
                                        : rota_add_capped(panels_size(self), ROTA_PANEL_BYTES);
}

typedef struct packing_call {
    const rota_convolution *convolution;
    const char *kernel;
    char *packed;
    size_t group_parts, term_parts;
} packing_call;

static void packing_task(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const packing_call *call = context;
    const rota_convolution *self = call->convolution;
    rota_span groups = share_of(self->groups, 1, call->group_parts, task / call->term_parts);
    rota_span terms =
        share_of(self->taps * self->channels, 1, call->term_parts, task % call->term_parts);
    size_t panel_bytes = panel_step(self) * sizeof(float);
    for (size_t group = groups.first; group < groups.first + groups.count; group++) {
        char *rows = call->packed + group * group_size(self) + terms.first * row_size(self);
        rota_pack_kernel(self, call->kernel + group_start(self, group), terms,
                         (rota_span){0, self->features}, rows, panel_bytes);
        for (size_t at = 0; at < group_size(self); at += panel_bytes)
            if (!are_finite(rows + at, terms.count * row_size(self)))
                atomic_store((atomic_char *)(call->packed + panels_size(self)), 1);
    }
}

void rota_pack_groups(const rota_convolution *self, const void *kernel, char *packed,
                      rota_pool *pool) {
    size_t tasks = rota_min(rota_convolution_packed_size(self) / TASK_BYTES + 1,
                            (size_t)rota_pool_threads(pool) * ROTA_TASKS_PER_THREAD);
    memset(packed + panels_size(self), 0, ROTA_PANEL_BYTES);
    packing_call call = {self, kernel, packed, rota_min(self->groups, tasks)};
    call.term_parts = rota_min(tasks / call.group_parts, self->taps * self->channels);
    rota_pool_for(pool, call.group_parts * call.term_parts, packing_task, &call, &self->is_packed);
}

void rota_convolution_pack(const rota_convolution *self, const void *kernel, char *packed) {
    if (self->way == ROTA_BY_PATCHES)
        rota_matmul_pack(&self->matmul, kernel, packed);
    else
        rota_pack_groups(self, kernel, packed, NULL);
}

void rota_convolution_unpack(const rota_convolution *self, const char *packed, void *kernel) {
    if (self->way == ROTA_BY_PATCHES) {
        rota_matmul_unpack(&self->matmul, packed, kernel);
        return;
    }
    for (size_t group = 0; group < self->groups; group++)
        rota_unpack_kernel(self, packed + group * group_size(self),
                           panel_step(self) * sizeof(float),
                           (char *)kernel + group_start(self, group));
}
