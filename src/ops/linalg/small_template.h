/* The small routines, for one element type and instruction set. Define METHODS as the name of their
 * table, what small_lines.h asks for, and WITH_SPECTRAL if the type is f64. */
#include "ops/linalg/small_lines.h"
#include "ops/linalg/small_qr.h"
#include "ops/linalg/small_trsm.h"

#ifdef WITH_SPECTRAL
#include "ops/linalg/small_eigh.h"
#include "ops/linalg/small_svd.h"
#endif

static void potrf(const rota_lapack *lapack, void *const *at, char *workspace) {
    size_t n = lapack->rows;
    real *a = at[ROTA_ROLE_OUT];
    int32_t *info = at[ROTA_ROLE_INFO];
    real *columns = (real *)workspace;
    for (size_t j = 0; j < n; j++) {
        real *column = columns + j * PITCH;
        size_t skipped = j / LANES * LANES;
        load_line(column + skipped, a + j * n + skipped, n - skipped);
        subtract(column, j, n, (combination){columns, j, columns + j, PITCH}, 1);
        /* NaN passes, as in OpenBLAS, and spreads through the rest of the factor. */
        if (column[j] <= 0) {
            a[j * n + j] = column[j];
            *info = (int32_t)j + 1;
            return;
        }
        real root = sqrt(column[j]);
        scale_line(column, j, n, 1 / root);
        a[j * n + j] = root;
        for (size_t i = j + 1; i < n; i++) {
            a[j * n + i] = column[i];
            __asm__(""); /* as in load_line */
        }
    }
    *info = 0;
}

/* The columns that no line had room for are right-hand sides of L. */
static void finish_wide_lu(real *a, size_t m, size_t n, const uint32_t *row_at, char *workspace) {
    real *rest = a + ROTA_SMALL_MATRIX * m;
    for (real *column = rest; column < a + n * m; column += m) {
        memcpy(workspace, column, m * sizeof *column);
        for (size_t i = 0; i < m; i++)
            column[i] = ((real *)workspace)[row_at[i]];
    }
    substitute(&(substitution){.order = m,
                               .sides = n - ROTA_SMALL_MATRIX,
                               .triangle = a,
                               .down = 1,
                               .across = (ptrdiff_t)m,
                               .b = rest,
                               .next_unknown = 1,
                               .next_side = (ptrdiff_t)m,
                               .has_unit_diagonal = true},
               workspace);
}

/* Crout's order: each column of L and row of U is finished in one pass. Rows stay where they are
 * until the end, and `row_at` says which of them LAPACK would have at each place. */
static void getrf(const rota_lapack *lapack, void *const *at, char *workspace) {
    size_t m = lapack->rows;
    size_t n = rota_min(lapack->columns, ROTA_SMALL_MATRIX);
    real *a = at[ROTA_ROLE_OUT];
    int32_t *pivots = at[ROTA_ROLE_PIVOTS];
    int32_t info = 0;
    real *lower = (real *)workspace;
    real *upper = lower + m * PITCH;
    uint32_t row_at[ROTA_SMALL_MATRIX];
    for (uint32_t i = 0; i < m; i++)
        row_at[i] = i;

    for (size_t k = 0; k < rota_min(m, n); k++) {
        real *column = lower + k * PITCH;
        load_line(column, a + k * m, m);
        subtract(column, 0, m, (combination){lower, k, upper + k, PITCH}, 1);
        size_t best = k;
        real largest = fabs(column[row_at[k]]);
        for (size_t i = k + 1; i < m; i++) {
            real size = fabs(column[row_at[i]]);
            best = size > largest ? i : best;
            largest = size > largest ? size : largest;
        }
        uint32_t chosen = row_at[best];
        row_at[best] = row_at[k];
        row_at[k] = chosen;
        pivots[k] = (int32_t)best + 1;
        real pivot = column[chosen];
        if (pivot != 0)
            scale_line(column, 0, m, 1 / pivot);
        else if (info == 0)
            info = (int32_t)k + 1;

        real *row = upper + k * PITCH;
        if (k + 1 < n) {
            gather_line(row, a + chosen, (ptrdiff_t)m, k + 1, n);
            subtract(row, k + 1, n, (combination){upper, k, lower + chosen, PITCH}, 1);
        }
        row[k] = pivot;
    }

    for (size_t j = 0; j < n; j++) {
        for (size_t i = 0; i < rota_min(j + 1, m); i++)
            a[j * m + i] = upper[i * PITCH + j];
        for (size_t i = j + 1; i < m; i++)
            a[j * m + i] = lower[j * PITCH + row_at[i]];
    }
    *(int32_t *)at[ROTA_ROLE_INFO] = info;
    if (lapack->columns > n)
        finish_wide_lu(a, m, lapack->columns, row_at, workspace);
}

/* Elimination with partial pivoting. A swap gives U a third diagonal. */
static void gtsv(const rota_lapack *lapack, void *const *at, char *workspace) {
    size_t n = lapack->rows;
    const real *below = at[ROTA_ROLE_BELOW];
    const real *diagonal = at[ROTA_ROLE_DIAGONAL];
    const real *above = at[ROTA_ROLE_ABOVE];
    real *b = at[ROTA_ROLE_OUT];
    real *b_end = b + n * lapack->columns;
    int32_t *info = at[ROTA_ROLE_INFO];
    real(*upper)[3] = (real(*)[3])workspace;

    real first = diagonal[0];
    real second = above[0];
    for (size_t i = 0; i + 1 < n; i++) {
        real held[3] = {first, second, 0};
        real next[3] = {below[i + 1], diagonal[i + 1], i + 2 < n ? above[i + 1] : 0};
        bool swaps = !(fabs(first) >= fabs(next[0]));
        if (!swaps && first == 0) {
            *info = (int32_t)i + 1;
            return;
        }
        real factor = swaps ? first / next[0] : next[0] / first;
        first = swaps ? second - factor * next[1] : next[1] - factor * second;
        second = swaps ? -factor * next[2] : next[2];
        memcpy(upper[i], swaps ? next : held, sizeof held);
        for (real *x = b; x < b_end; x += n) {
            real kept = x[i + swaps];
            x[i + 1] = x[i + !swaps] - factor * kept;
            x[i] = kept;
        }
    }
    *info = first == 0 ? (int32_t)n : 0;
    for (real *x = b; x < b_end && first != 0; x += n) {
        real after_next = 0;
        real next = x[n - 1] /= first;
        for (size_t i = n - 1; i-- > 0;) {
            x[i] = (x[i] - upper[i][1] * next - upper[i][2] * after_next) / upper[i][0];
            after_next = next;
            next = x[i];
        }
    }
}

rota_small_methods METHODS = {
    [ROTA_POTRF] = potrf, [ROTA_GETRF] = getrf, [ROTA_TRSM] = trsm,
    [ROTA_GEQRF] = geqrf, [ROTA_ORGQR] = orgqr, [ROTA_GTSV] = gtsv,
#ifdef WITH_SPECTRAL
    [ROTA_SYEVD] = syevd, [ROTA_GESDD] = svd,   [ROTA_GESVD] = svd,
#endif
};
