#include "ops/copy.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tuning.h"
#include "ops/strip.h"
#include "ops/transpose.h"
#include "pool/pool.h"

#include <string.h>

/* Squares of this side keep both sides of a transpose within a few cache lines. */
enum {
    BLOCK = 16
};

static inline __attribute__((always_inline)) void copy_elements(const char *from, char *to,
                                                                rota_copy_axis rows,
                                                                rota_copy_axis columns,
                                                                size_t element) {
    for (size_t first = 0; first < columns.size; first += BLOCK) {
        size_t end = rota_min(columns.size, first + BLOCK);
        for (size_t row = 0; row < rows.size; row++)
            for (size_t column = first; column < end; column++)
                memcpy(to + row * rows.to + column * columns.to,
                       from + row * rows.from + column * columns.from, element);
    }
}

static bool transpose(const void *from, void *to, rota_copy_axis rows, rota_copy_axis columns) {
#if defined(__x86_64__)
    static _Atomic int has_avx2 = -1;
    if (has_avx2 < 0)
        has_avx2 = rota_kernels_may_use("avx2");
    if (has_avx2 && rota_transpose_avx2(from, to, rows, columns))
        return true;
#endif
    return rota_transpose_portable(from, to, rows, columns);
}

void rota_copy_plane(const void *from, void *to, rota_copy_axis rows, rota_copy_axis columns,
                     size_t element) {
    const bool is_turned = rows.from == element && columns.to == element && columns.from != element;
    if (is_turned && (element == 4 || element == 8) && transpose(from, to, rows, columns))
        return;
    if (columns.from == element && columns.to == element) {
        for (size_t row = 0; row < rows.size; row++)
            memcpy((char *)to + row * rows.to, (const char *)from + row * rows.from,
                   columns.size * element);
    } else if (element == 1) {
        copy_elements(from, to, rows, columns, 1);
    } else if (element == 2) {
        copy_elements(from, to, rows, columns, 2);
    } else if (element == 4) {
        copy_elements(from, to, rows, columns, 4);
    } else if (element == 8) {
        copy_elements(from, to, rows, columns, 8);
    } else {
        copy_elements(from, to, rows, columns, 16);
    }
}

/* Lists the axes in the order of the destination's layout, and joins those that run on. */
static uint32_t merged_axes(rota_view from, rota_view to, size_t element, rota_copy_axis *axes) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < to.type.rank; i++) {
        rota_copy_axis axis = {(size_t)to.type.dims[i], (size_t)from.strides[i] * element,
                               (size_t)to.strides[i] * element};
        if (axis.size == 1)
            continue;
        uint32_t at = count++;
        for (; at > 0 && axes[at - 1].to < axis.to; at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        rota_copy_axis axis = axes[i];
        if (kept > 0 && axes[kept - 1].from == axis.size * axis.from &&
            axes[kept - 1].to == axis.size * axis.to)
            axis.size *= axes[--kept].size;
        axes[kept++] = axis;
    }
    return kept;
}

ROTA_COLD void rota_copy_prepare(rota_copy *copy, rota_view from, rota_view to) {
    size_t element = rota_dtype_size(to.type.dtype);
    rota_copy_axis single = {1, element, element};
    *copy = (rota_copy){.element = element, .rows = single, .columns = single};
    if (rota_type_count(to.type) == 0)
        return;
    uint32_t rank = merged_axes(from, to, element, copy->outer);
    if (rank > 0)
        copy->columns = copy->outer[--rank];
    if (rank > 0) {
        /* The plane's rows are the axis that is closest together in the source. */
        uint32_t best = rank - 1;
        for (uint32_t i = 0; i < rank && copy->columns.from != element; i++)
            if (copy->outer[i].from < copy->outer[best].from)
                best = i;
        copy->rows = copy->outer[best];
        memmove(copy->outer + best, copy->outer + best + 1, (--rank - best) * sizeof single);
    }
    copy->rank = rank;
    size_t plane_bytes = copy->rows.size * copy->columns.size * element;
    copy->planes = rota_type_size(to.type) / plane_bytes;
    copy->bands = rota_max(plane_bytes / ROTA_COPY_TASK_BYTES, 1);
    copy->planes_per_task = rota_max(ROTA_COPY_TASK_BYTES / plane_bytes, 1);
}

size_t rota_copy_tasks(const rota_copy *copy) {
    return copy->planes ? rota_div_up(copy->planes, copy->planes_per_task) * copy->bands : 0;
}

typedef struct copy_call {
    const rota_copy *copy;
    const char *from;
    char *to;
} copy_call;

static void copy_task(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const copy_call *call = context;
    const rota_copy *copy = call->copy;
    rota_copy_axis rows = copy->rows;
    rota_copy_axis columns = copy->columns;
    rota_copy_axis *cut = rows.size >= copy->bands * BLOCK ? &rows : &columns;
    size_t length = rota_round_up(rota_div_up(cut->size, copy->bands), BLOCK);
    size_t skipped = rota_min(task % copy->bands * length, cut->size);
    cut->size = rota_min(length, cut->size - skipped);

    size_t first = task / copy->bands * copy->planes_per_task;
    size_t end = rota_min(first + copy->planes_per_task, copy->planes);
    for (size_t plane = first; plane < end; plane++) {
        const char *from = call->from + skipped * cut->from;
        char *to = call->to + skipped * cut->to;
        size_t rest = plane;
        for (uint32_t i = copy->rank; i-- > 0; rest /= copy->outer[i].size) {
            from += rest % copy->outer[i].size * copy->outer[i].from;
            to += rest % copy->outer[i].size * copy->outer[i].to;
        }
        rota_copy_plane(from, to, rows, columns, copy->element);
    }
}

void rota_copy_run(const rota_copy *copy, const void *from, void *to, rota_pool *pool) {
    if (copy->planes == 1 && copy->bands == 1)
        rota_copy_plane(from, to, copy->rows, copy->columns, copy->element);
    else
        rota_pool_for(pool, rota_copy_tasks(copy), copy_task, &(copy_call){copy, from, to}, copy);
}
