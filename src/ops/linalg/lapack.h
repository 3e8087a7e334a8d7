/* LAPACK's routines over a batch of column-major matrices. docs/linear-algebra.md lists them. */
#ifndef ROTA_OPS_LINALG_LAPACK_H
#define ROTA_OPS_LINALG_LAPACK_H

#include "ops/view.h"

#include <rota/kernel.h>
#include <rota/pool.h>

/* Named for the real routine. With complex elements each stands for its counterpart. */
typedef enum rota_routine {
    ROTA_POTRF,
    ROTA_GETRF,
    ROTA_TRSM,
    ROTA_GEQRF,
    ROTA_GEQP3,
    ROTA_ORGQR,
    ROTA_ORMQR,
    ROTA_GESDD,
    ROTA_GESVD,
    ROTA_SYEVD,
    ROTA_GEEV,
    ROTA_GEES,
    ROTA_SYTRD,
    ROTA_GEHRD,
    ROTA_GTSV,
    ROTA_ROUTINES
} rota_routine;

/* What an operand is to its routine. */
typedef enum rota_role {
    ROTA_ROLE_A,
    ROTA_ROLE_B,
    ROTA_ROLE_OUT, /* starts as a copy of B, or of A if there is no B */
    ROTA_ROLE_INFO,
    ROTA_ROLE_TAU,
    ROTA_ROLE_FIXED,
    ROTA_ROLE_PIVOTS,
    ROTA_ROLE_VALUES,
    ROTA_ROLE_IMAGINARY,
    ROTA_ROLE_LEFT,  /* singular vectors, eigenvectors or Schur vectors */
    ROTA_ROLE_RIGHT, /* singular vectors or eigenvectors */
    ROTA_ROLE_BELOW,
    ROTA_ROLE_DIAGONAL,
    ROTA_ROLE_ABOVE,
    ROTA_ROLES
} rota_role;

typedef enum rota_option {
    ROTA_OPTION_LOWER,
    ROTA_OPTION_ON_RIGHT,
    ROTA_OPTION_TRANSPOSE,
    ROTA_OPTION_ADJOINT,
    ROTA_OPTION_UNIT_DIAGONAL,
    ROTA_OPTION_FULL,
    ROTA_OPTIONS
} rota_option;

enum {
    ROTA_LAPACK_MAX_OPERANDS = 6
};

typedef struct rota_lapack rota_lapack;

/* Does one item of the batch, in place in OUT. `at` is indexed by role. */
typedef void rota_lapack_method(const rota_lapack *lapack, void *const *at, char *workspace);

struct rota_lapack {
    /* The caller fills in these. */
    rota_routine routine;
    bool options[ROTA_OPTIONS];
    size_t operand_count;
    const struct rota_parameter *parameters[ROTA_LAPACK_MAX_OPERANDS];

    /* rota_lapack_check fills in these. */
    rota_role source; /* the matrix of `rows` by `columns` that the routine works on */
    rota_dtype dtype;
    bool is_complex;
    size_t batch, rows, columns, reflectors;
    size_t sizes[ROTA_ROLES]; /* bytes in one item; 0 for an absent operand */

    /* rota_lapack_prepare fills in these. */
    rota_lapack_method *method;
    size_t workspace; /* bytes for each thread */
    bool needs_openblas;
    size_t band; /* the columns that each task takes of a lone matrix, or 0 */

    /* rota_lapack_bind fills in these, and `method` and `workspace`. */
    void *function;
    int32_t work_count;
    size_t work_at, reals_at, integers_at; /* in the workspace, after the copies of operands */
};

/* `views` has one for each parameter. Refuses whatever LAPACK would, and any other layout. */
rota_status rota_lapack_check(rota_lapack *lapack, const rota_view *views, rota_error *error);

/* Chooses our own code if there is some for this case. Otherwise sets `needs_openblas`. */
void rota_lapack_prepare(rota_lapack *lapack);

/* Opens OpenBLAS, and asks it how much workspace it wants. */
rota_status rota_lapack_bind(rota_lapack *lapack, rota_error *error);

size_t rota_lapack_tasks(const rota_lapack *lapack);

/* `args` has one for each parameter. A lone task uses only the first thread's workspace. */
void rota_lapack_run(const rota_lapack *lapack, const rota_kernel_arg *args, char *workspace,
                     rota_pool *pool);

/* For a method: fills one item's results with NaN, and sets its `info`. */
void rota_lapack_fail(const rota_lapack *lapack, void *const *at, int32_t info);

/* The order of the triangle or of Q, which multiplies B from one side. */
static inline size_t rota_lapack_order(const rota_lapack *lapack) {
    return lapack->options[ROTA_OPTION_ON_RIGHT] ? lapack->columns : lapack->rows;
}

static inline rota_dtype rota_real_dtype(rota_dtype dtype) {
    return dtype == ROTA_F32 || dtype == ROTA_C64 ? ROTA_F32 : ROTA_F64;
}

#endif
