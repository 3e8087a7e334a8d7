/* The routines as OpenBLAS does them: their arguments and their workspaces. */
#include "base/checked.h"
#include "base/error.h"
#include "base/tuning.h"
#include "ops/linalg/openblas.h"
#include "ops/linalg/signature.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Up to this order syevd uses QR iteration, which bears NaN and infinity. */
#define LARGEST_PLAIN_SYEVD 25

/* Where one call finds things. None is null, since a null argument would be left out. */
typedef struct frame {
    void *at[ROTA_ROLES];
    void *work, *reals, *integers;
    int32_t work_count; /* -1 asks for the best count, which then comes back in `work` */
} frame;

static bool is_svd(const rota_lapack *lapack) {
    return lapack->routine == ROTA_GESDD || lapack->routine == ROTA_GESVD;
}

/* The lengths of RWORK and IWORK, from LAPACK's documentation. */
static size_t real_count(const rota_lapack *lapack) {
    size_t n = lapack->columns;
    size_t least = rota_min(lapack->rows, n);
    size_t most = rota_max(lapack->rows, n);
    if (!lapack->is_complex)
        return 0;
    if (lapack->routine == ROTA_GESDD && lapack->sizes[ROTA_ROLE_LEFT] > 0)
        return least * rota_max(5 * least + 7, 2 * most + 2 * least + 1);
    if (is_svd(lapack))
        return 7 * least;
    return lapack->routine == ROTA_SYEVD ? 1 + 5 * n + 2 * n * n : 2 * n;
}

static size_t integer_count(const rota_lapack *lapack) {
    return 8 * rota_min(lapack->rows, lapack->columns);
}

static void invoke(const rota_lapack *lapack, const frame *f) {
    const bool *options = lapack->options;
    const int32_t *m = &(int32_t){(int32_t)lapack->rows};
    const int32_t *n = &(int32_t){(int32_t)lapack->columns};
    const int32_t *k = &(int32_t){(int32_t)lapack->reflectors};
    const int32_t *order = options[ROTA_OPTION_ON_RIGHT] ? n : m;
    const int32_t *lwork = &f->work_count;
    void *a = f->at[ROTA_ROLE_A];
    void *out = f->at[ROTA_ROLE_OUT];
    void *info = f->at[ROTA_ROLE_INFO];
    void *tau = f->at[ROTA_ROLE_TAU];
    void *pivots = f->at[ROTA_ROLE_PIVOTS];
    void *values = f->at[ROTA_ROLE_VALUES];
    void *left = f->at[ROTA_ROLE_LEFT];
    void *right = f->at[ROTA_ROLE_RIGHT];
    void *imaginary = lapack->is_complex ? NULL : f->at[ROTA_ROLE_IMAGINARY];
    void *rwork = lapack->is_complex ? f->reals : NULL;
    bool has_left = lapack->sizes[ROTA_ROLE_LEFT] > 0;
    bool has_right = lapack->sizes[ROTA_ROLE_RIGHT] > 0;
    const char *triangle = options[ROTA_OPTION_LOWER] ? "L" : "U";
    const char *side = options[ROTA_OPTION_ON_RIGHT] ? "R" : "L";
    const char *form = options[ROTA_OPTION_TRANSPOSE] ? "T" : "N";
    if (options[ROTA_OPTION_ADJOINT])
        form = lapack->is_complex ? "C" : "T";
    const char *svd_job = !has_left ? "N" : options[ROTA_OPTION_FULL] ? "A" : "S";
    const int32_t *vt_rows = options[ROTA_OPTION_FULL] || *n < *m ? n : m;

#define CALL(...) rota_openblas_call(lapack->function, __VA_ARGS__)
    switch (lapack->routine) {
    case ROTA_POTRF:
        CALL(triangle, n, out, n, info);
        break;
    case ROTA_GETRF:
        CALL(m, n, out, m, pivots, info);
        break;
    case ROTA_TRSM: {
        static const float float_one[2] = {1, 0};
        static const double double_one[2] = {1, 0};
        const void *one =
            rota_real_dtype(lapack->dtype) == ROTA_F32 ? (const void *)float_one : double_one;
        CALL(side, triangle, form, options[ROTA_OPTION_UNIT_DIAGONAL] ? "U" : "N", m, n, one, a,
             order, out, m);
        break;
    }
    case ROTA_GEQRF:
        CALL(m, n, out, m, tau, f->work, lwork, info);
        break;
    case ROTA_GEQP3:
        CALL(m, n, out, m, pivots, tau, f->work, lwork, rwork, info);
        break;
    case ROTA_ORGQR:
        CALL(m, n, k, out, m, tau, f->work, lwork, info);
        break;
    case ROTA_ORMQR:
        CALL(side, form, m, n, k, a, order, tau, out, m, f->work, lwork, info);
        break;
    case ROTA_GESDD:
        CALL(svd_job, m, n, a, m, values, left, m, right, vt_rows, f->work, lwork, rwork,
             f->integers, info);
        break;
    case ROTA_GESVD:
        CALL(svd_job, svd_job, m, n, a, m, values, left, m, right, vt_rows, f->work, lwork, rwork,
             info);
        break;
    case ROTA_SYEVD: {
        bool has_vectors = lapack->sizes[ROTA_ROLE_OUT] > 0;
        int32_t lrwork = (int32_t)real_count(lapack);
        int32_t liwork = (int32_t)integer_count(lapack);
        CALL(has_vectors ? "V" : "N", triangle, n, has_vectors ? out : a, n, values, f->work, lwork,
             rwork, rwork ? &lrwork : NULL, f->integers, &liwork, info);
        break;
    }
    case ROTA_GEEV:
        CALL(has_left ? "V" : "N", has_right ? "V" : "N", n, a, n, values, imaginary, left, n,
             right, n, f->work, lwork, rwork, info);
        break;
    case ROTA_GEES: {
        int32_t unused = 0; /* stands for all that only sorting needs */
        CALL(has_left ? "V" : "N", "N", &unused, n, out, n, &unused, values, imaginary, left, n,
             f->work, lwork, rwork, &unused, info);
        break;
    }
    case ROTA_SYTRD:
        CALL(triangle, n, out, n, f->at[ROTA_ROLE_DIAGONAL], f->at[ROTA_ROLE_BELOW], tau, f->work,
             lwork, info);
        break;
    case ROTA_GEHRD:
        CALL(n, &(int32_t){1}, n, out, n, tau, f->work, lwork, info);
        break;
    default:
        CALL(m, n, (char *)f->at[ROTA_ROLE_BELOW] + rota_dtype_size(lapack->dtype),
             f->at[ROTA_ROLE_DIAGONAL], f->at[ROTA_ROLE_ABOVE], out, m, info);
    }
#undef CALL
}

/* Whether LAPACK gets a stand-in from the workspace: for an input that it would overwrite, if only
 * for a while as ormqr does, and for eigenvectors that it packs into a real matrix. */
static bool has_stand_in(const rota_lapack *lapack, const rota_parameter *parameter) {
    switch (parameter->role) {
    case ROTA_ROLE_A:
        return lapack->routine == ROTA_ORMQR || lapack->sizes[ROTA_ROLE_OUT] == 0;
    case ROTA_ROLE_BELOW:
    case ROTA_ROLE_DIAGONAL:
    case ROTA_ROLE_ABOVE:
        return parameter->use == ROTA_IS_READ;
    default:
        return parameter->element == ROTA_AS_COMPLEX && !lapack->is_complex;
    }
}

static double real_at(const rota_lapack *lapack, const void *reals, size_t index) {
    return rota_real_dtype(lapack->dtype) == ROTA_F32 ? ((const float *)reals)[index]
                                                      : ((const double *)reals)[index];
}

static void set_complex(const rota_lapack *lapack, void *numbers, size_t index, double real,
                        double imaginary) {
    if (rota_real_dtype(lapack->dtype) == ROTA_F32)
        memcpy((float *)numbers + 2 * index, (float[]){(float)real, (float)imaginary},
               2 * sizeof(float));
    else
        memcpy((double *)numbers + 2 * index, (double[]){real, imaginary}, 2 * sizeof(double));
}

/* A conjugate pair of eigenvectors comes as two columns: the real part and the imaginary. */
static void unpack_vectors(const rota_lapack *lapack, const void *imaginary, const void *packed,
                           void *vectors) {
    size_t n = lapack->rows;
    for (size_t column = 0; column < n; column++) {
        bool is_pair = column + 1 < n && real_at(lapack, imaginary, column) != 0;
        for (size_t i = column * n; i < (column + 1) * n; i++) {
            double x = real_at(lapack, packed, i);
            double y = is_pair ? real_at(lapack, packed, i + n) : 0;
            set_complex(lapack, vectors, i, x, y);
            if (is_pair)
                set_complex(lapack, vectors, i + n, x, -y);
        }
        column += is_pair;
    }
}

/* Given NaN or infinity, the iterative routines may print or never return. */
static bool would_misbehave(const rota_lapack *lapack, const void *a) {
    size_t rows = lapack->rows;
    bool is_half = lapack->routine == ROTA_SYEVD;
    if (is_half ? rows <= LARGEST_PLAIN_SYEVD : lapack->sizes[ROTA_ROLE_VALUES] == 0)
        return false;
    bool is_lower = lapack->options[ROTA_OPTION_LOWER];
    bool is_single = rota_real_dtype(lapack->dtype) == ROTA_F32;
    for (size_t column = 0; column < lapack->columns; column++) {
        size_t first = column * rows + (is_half && is_lower ? column : 0);
        size_t end = column * rows + (is_half && !is_lower ? column + 1 : rows);
        for (size_t i = first; i < end; i++) {
            double size = lapack->is_complex
                              ? hypot(real_at(lapack, a, 2 * i), real_at(lapack, a, 2 * i + 1))
                              : real_at(lapack, a, i);
            if (!isfinite(is_single ? (float)size : size))
                return true;
        }
    }
    return false;
}

/* Somewhere for arguments to point when there is no operand for them. */
typedef struct spare {
    double nothing[2];
    int32_t info;
} spare;

static frame frame_of(spare *unused) {
    frame f = {.reals = unused->nothing, .integers = unused->nothing, .work_count = -1};
    for (size_t role = 0; role < ROTA_ROLES; role++)
        f.at[role] = unused->nothing;
    f.at[ROTA_ROLE_INFO] = &unused->info;
    return f;
}

static void do_large(const rota_lapack *lapack, void *const *at, char *workspace) {
    if (would_misbehave(lapack, at[lapack->source])) {
        rota_lapack_fail(lapack, at, -1);
        return;
    }
    spare unused = {0};
    frame f = frame_of(&unused);
    f.work = workspace + lapack->work_at;
    f.reals = workspace + lapack->reals_at;
    f.integers = workspace + lapack->integers_at;
    f.work_count = lapack->work_count;
    for (size_t i = 0; i < lapack->operand_count; i++) {
        const rota_parameter *parameter = lapack->parameters[i];
        size_t size = lapack->sizes[parameter->role];
        if (size == 0)
            continue;
        f.at[parameter->role] = at[parameter->role];
        if (!has_stand_in(lapack, parameter))
            continue;
        if (parameter->use == ROTA_IS_READ)
            memcpy(workspace, at[parameter->role], size);
        f.at[parameter->role] = workspace;
        workspace += rota_round_up(size, ROTA_LINE);
    }
    if (lapack->routine == ROTA_GEQP3)
        memmove(at[ROTA_ROLE_PIVOTS], at[ROTA_ROLE_FIXED], lapack->sizes[ROTA_ROLE_FIXED]);

    invoke(lapack, &f);

    if (lapack->sizes[ROTA_ROLE_VALUES] > 0 && *(int32_t *)f.at[ROTA_ROLE_INFO] != 0)
        rota_lapack_fail(lapack, at, *(int32_t *)f.at[ROTA_ROLE_INFO]);
    else if (lapack->routine == ROTA_GEEV && !lapack->is_complex)
        for (rota_role side = ROTA_ROLE_LEFT; side <= ROTA_ROLE_RIGHT; side++)
            if (lapack->sizes[side] > 0)
                unpack_vectors(lapack, at[ROTA_ROLE_IMAGINARY], f.at[side], at[side]);
}

static bool takes_work(rota_routine routine) {
    return routine != ROTA_POTRF && routine != ROTA_GETRF && routine != ROTA_TRSM &&
           routine != ROTA_GTSV;
}

static double best_work_count(const rota_lapack *lapack) {
    float narrow[2] = {0};
    double wide[2] = {0};
    bool is_single = rota_real_dtype(lapack->dtype) == ROTA_F32;
    spare unused = {0};
    frame f = frame_of(&unused);
    f.work = is_single ? (void *)narrow : wide;
    invoke(lapack, &f);
    /* A float may have rounded a large count down. */
    return is_single ? floor(narrow[0] * (1 + 0x1p-22)) : wide[0];
}

rota_status rota_lapack_bind(rota_lapack *lapack, rota_error *error) {
    const rota_signature *signature = &rota_signatures[lapack->routine];
    const char *prefixes = lapack->is_complex ? "cz" : "sd";
    rota_dtype real = rota_real_dtype(lapack->dtype);
    char name[16];
    snprintf(name, sizeof name, "%c%s_", prefixes[real == ROTA_F64],
             lapack->is_complex ? signature->complex_name : signature->name);
    ROTA_TRY(rota_openblas_find(name, &lapack->function, error));

    size_t used = 0;
    for (size_t i = 0; i < lapack->operand_count; i++)
        if (has_stand_in(lapack, lapack->parameters[i]))
            used += rota_round_up(lapack->sizes[lapack->parameters[i]->role], ROTA_LINE);
    if (takes_work(lapack->routine)) {
        double count = best_work_count(lapack);
        if (!(count >= 0 && count <= INT32_MAX))
            return rota_fail(error, ROTA_UNSUPPORTED, "%zu by %zu is too large for LAPACK's %s",
                             lapack->rows, lapack->columns, signature->name);
        /* A routine with nothing to do may ask for less than it goes on to insist on. */
        size_t least = lapack->routine == ROTA_ORMQR && lapack->options[ROTA_OPTION_ON_RIGHT]
                           ? lapack->rows
                           : lapack->columns;
        lapack->work_count = (int32_t)rota_max((size_t)count, least);
        lapack->work_at = used;
        used += rota_round_up(lapack->work_count * rota_dtype_size(lapack->dtype), ROTA_LINE);
        lapack->reals_at = used;
        used += rota_round_up(real_count(lapack) * rota_dtype_size(real), ROTA_LINE);
        lapack->integers_at = used;
        used += rota_round_up(integer_count(lapack) * sizeof(int32_t), ROTA_LINE);
    }
    lapack->workspace = used;
    lapack->method = do_large;
    return ROTA_OK;
}
