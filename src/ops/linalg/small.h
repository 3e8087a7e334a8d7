/* Our own routines for small real matrices, on which LAPACK spends most of its time setting up. */
#ifndef ROTA_OPS_LINALG_SMALL_H
#define ROTA_OPS_LINALG_SMALL_H

#include "base/checked.h"
#include "ops/linalg/lapack.h"

/* The most rows, and the most that the longer side of an SVD may have instead. They decide which
 * programs need OpenBLAS, so they must never shrink. */
#define ROTA_SMALL_MATRIX 64
#define ROTA_SMALL_SVD_LENGTH 4096

enum {
    /* Elements from one line of a workspace to the next. With a power of two, a walk across the
     * lines would use few of the cache's sets. */
    ROTA_SMALL_PITCH = ROTA_SMALL_MATRIX + 8,
    /* Eigenvectors or singular vectors that are finished together. */
    ROTA_SMALL_GROUP = 16
};

/* The same, for lines of f64 that have any length. */
static inline size_t rota_small_pitch(size_t length) {
    return rota_round_up(length, 4) + (length > 16 ? 4 : 0);
}

/* By routine; null where we have none. The tables for f64 have syevd, gesdd and gesvd for both
 * types, since those compute in f64. */
typedef rota_lapack_method *const rota_small_methods[ROTA_ROUTINES];

extern rota_small_methods rota_small_f32_portable, rota_small_f64_portable, rota_small_f32_avx2,
    rota_small_f64_avx2;

/* The bytes of workspace that such a method needs, aligned to ROTA_LINE. */
size_t rota_small_workspace(const rota_lapack *lapack);

#endif
