/* Chooses who does a routine, and shares out the batch. */
#include "ops/linalg/lapack.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tuning.h"
#include "ops/linalg/signature.h"
#include "ops/linalg/small.h"
#include "ops/strip.h"
#include "pool/pool.h"

#include <string.h>

static void set_identity(const rota_lapack *lapack, char *matrix, size_t size, size_t order) {
    if (size == 0)
        return;
    memset(matrix, 0, size);
    for (size_t i = 0; i < order; i++) {
        void *element = matrix + i * (order + 1) * rota_dtype_size(lapack->dtype);
        if (rota_real_dtype(lapack->dtype) == ROTA_F32)
            *(float *)element = 1;
        else
            *(double *)element = 1;
    }
}

/* A matrix with no rows or no columns can still have results that are not empty. */
static void do_empty(const rota_lapack *lapack, void *const *at, char *workspace) {
    (void)workspace;
    const size_t *sizes = lapack->sizes;
    if (sizes[ROTA_ROLE_INFO] > 0)
        *(int32_t *)at[ROTA_ROLE_INFO] = 0;
    for (size_t i = 0; i < sizes[ROTA_ROLE_PIVOTS] / sizeof(int32_t); i++)
        ((int32_t *)at[ROTA_ROLE_PIVOTS])[i] = (int32_t)i + 1;
    set_identity(lapack, at[ROTA_ROLE_LEFT], sizes[ROTA_ROLE_LEFT], lapack->rows);
    set_identity(lapack, at[ROTA_ROLE_RIGHT], sizes[ROTA_ROLE_RIGHT], lapack->columns);
}

void rota_lapack_fail(const rota_lapack *lapack, void *const *at, int32_t info) {
    for (size_t i = 0; i < lapack->operand_count; i++) {
        const rota_parameter *parameter = lapack->parameters[i];
        if (parameter->use != ROTA_IS_READ && parameter->element != ROTA_AS_INTEGER)
            memset(at[parameter->role], 0xFF, lapack->sizes[parameter->role]);
    }
    *(int32_t *)at[ROTA_ROLE_INFO] = info;
}

static rota_lapack_method *const *small_methods(rota_dtype dtype) {
#if defined(__x86_64__)
    if (rota_kernels_may_use("avx2") && rota_kernels_may_use("fma"))
        return dtype == ROTA_F32 ? rota_small_f32_avx2 : rota_small_f64_avx2;
#endif
    return dtype == ROTA_F32 ? rota_small_f32_portable : rota_small_f64_portable;
}

static bool is_spectral(rota_routine routine) {
    return routine == ROTA_SYEVD || routine == ROTA_GESDD || routine == ROTA_GESVD;
}

static bool is_small(const rota_lapack *lapack) {
    switch (lapack->routine) {
    case ROTA_GTSV:
        return true; /* it gains nothing from blocking at any size */
    case ROTA_TRSM:
        return rota_lapack_order(lapack) <= ROTA_SMALL_MATRIX;
    case ROTA_POTRF:
        return lapack->options[ROTA_OPTION_LOWER] && lapack->rows <= ROTA_SMALL_MATRIX;
    case ROTA_GESDD:
    case ROTA_GESVD:
        return rota_min(lapack->rows, lapack->columns) <= ROTA_SMALL_MATRIX &&
               rota_max(lapack->rows, lapack->columns) <= ROTA_SMALL_SVD_LENGTH;
    default:
        return lapack->rows <= ROTA_SMALL_MATRIX;
    }
}

size_t rota_small_workspace(const rota_lapack *lapack) {
    size_t element = rota_dtype_size(lapack->dtype);
    size_t least = rota_min(lapack->rows, lapack->columns);
    size_t most = rota_max(lapack->rows, lapack->columns);
    size_t count = lapack->rows * ROTA_SMALL_PITCH;
    if (is_spectral(lapack->routine)) {
        element = sizeof(double);
        count = (least + ROTA_SMALL_GROUP) * rota_small_pitch(most) +
                4 * least * rota_small_pitch(least);
    } else if (lapack->routine == ROTA_GTSV) {
        count = 3 * lapack->rows;
    } else if (lapack->routine == ROTA_TRSM) {
        count = rota_lapack_order(lapack) * ROTA_SMALL_PITCH;
    } else if (lapack->routine == ROTA_GETRF) {
        count *= 2;
    }
    return rota_round_up(count * element, ROTA_LINE);
}

/* The columns of a triangular solve are independent. Each band reads the whole triangle. */
static size_t band_of(const rota_lapack *lapack) {
    if (lapack->routine != ROTA_TRSM || lapack->options[ROTA_OPTION_ON_RIGHT] || lapack->batch > 1)
        return 0;
    size_t least = rota_max(ROTA_SOLVE_TASK_WORK / lapack->rows / lapack->rows, ROTA_SOLVE_COLUMNS);
    size_t bands = 1;
    while (bands < ROTA_MAX_THREADS && lapack->columns >= 2 * bands * least)
        bands *= 2;
    return bands > 1 ? rota_round_up(rota_div_up(lapack->columns, bands), 8) : 0;
}

ROTA_COLD void rota_lapack_prepare(rota_lapack *lapack) {
    if (lapack->batch == 0 || lapack->sizes[lapack->source] == 0) {
        lapack->method = do_empty;
        return;
    }
    rota_dtype computed = is_spectral(lapack->routine) ? ROTA_F64 : lapack->dtype;
    if (!lapack->is_complex && is_small(lapack))
        lapack->method = small_methods(computed)[lapack->routine];
    if (lapack->method)
        lapack->workspace = rota_small_workspace(lapack);
    lapack->needs_openblas = !lapack->method;
    lapack->band = band_of(lapack);
}

typedef struct batch {
    const rota_lapack *lapack;
    const rota_kernel_arg *args;
    char *workspace;
} batch;

static inline void do_item(const void *context, size_t index, unsigned thread) {
    const batch *self = context;
    const rota_lapack *lapack = self->lapack;
    void *at[ROTA_ROLES];
    at[ROTA_ROLE_OUT] = at[ROTA_ROLE_LEFT] = at[ROTA_ROLE_RIGHT] = at[lapack->source] = NULL;
    for (size_t i = 0; i < lapack->operand_count; i++) {
        rota_role role = lapack->parameters[i]->role;
        at[role] = (char *)self->args[i].data + index * lapack->sizes[role];
    }
    void *out = at[ROTA_ROLE_OUT];
    const void *source = at[lapack->source];
    if (out != source && out && source)
        memcpy(out, source, lapack->sizes[ROTA_ROLE_OUT]);
    lapack->method(lapack, at, self->workspace + thread * lapack->workspace);
}

/* Solves a smaller problem, which has the same triangle. */
static void do_band(const void *context, size_t index, unsigned thread) {
    const batch *whole = context;
    rota_lapack part = *whole->lapack;
    size_t column_size = part.rows * rota_dtype_size(part.dtype);
    part.columns = rota_min(part.band, part.columns - index * part.band);
    part.sizes[part.source] = part.sizes[ROTA_ROLE_OUT] = part.columns * column_size;
    rota_kernel_arg args[ROTA_LAPACK_MAX_OPERANDS];
    for (size_t i = 0; i < part.operand_count; i++) {
        rota_role role = part.parameters[i]->role;
        bool is_cut = role == part.source || role == ROTA_ROLE_OUT;
        args[i].data = (char *)whole->args[i].data + (is_cut ? index * part.band * column_size : 0);
    }
    do_item(&(batch){&part, args, whole->workspace}, 0, thread);
}

size_t rota_lapack_tasks(const rota_lapack *lapack) {
    return lapack->band ? rota_div_up(lapack->columns, lapack->band) : lapack->batch;
}

void rota_lapack_run(const rota_lapack *lapack, const rota_kernel_arg *args, char *workspace,
                     rota_pool *pool) {
    batch self = {lapack, args, workspace};
    if (lapack->band)
        rota_pool_for(pool, rota_lapack_tasks(lapack), do_band, &self, lapack);
    else if (lapack->batch == 1)
        do_item(&self, 0, 0);
    else if (lapack->batch > 1)
        rota_pool_for(pool, lapack->batch, do_item, &self, lapack);
}
