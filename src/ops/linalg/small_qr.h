/* Householder QR. A part of small_template.h. */
#include "ops/linalg/small_reflectors.h"

/* A wide matrix is done in panels of as many columns as a line holds. */
static void geqrf(const rota_lapack *lapack, void *const *at, char *workspace) {
    size_t m = lapack->rows;
    real *a = at[ROTA_ROLE_OUT];
    real *tau = at[ROTA_ROLE_TAU];
    real *rows = (real *)workspace;
    for (size_t done = 0; done < lapack->columns; done += ROTA_SMALL_MATRIX) {
        size_t n = rota_min(lapack->columns - done, ROTA_SMALL_MATRIX);
        real *panel = a + done * m;
        for (size_t i = 0; i < m; i++)
            gather_line(rows + i * PITCH, panel + i, (ptrdiff_t)m, 0, n);
        for (size_t k = 0; k < m && done > 0; k++)
            reflect_across(&(lines){rows + k * PITCH, m - k, PITCH}, a + k * m + k, tau[k], 0, n);
        for (size_t k = 0; k < n; k++) {
            real *column = panel + k * m;
            for (size_t i = 0; i < m; i++)
                column[i] = rows[i * PITCH + k];
            if (done + k < m) {
                tau[k] = make_reflector(column + k, m - k);
                reflect_across(&(lines){rows + k * PITCH, m - k, PITCH}, column + k, tau[k], k + 1,
                               n);
            }
        }
    }
}

static void orgqr(const rota_lapack *lapack, void *const *at, char *workspace) {
    size_t m = lapack->rows;
    size_t n = lapack->columns;
    real *a = at[ROTA_ROLE_OUT];
    const real *tau = at[ROTA_ROLE_TAU];
    real *rows = (real *)workspace;
    for (size_t v = 0; v < vectors_for(n); v++)
        for (size_t i = 0; i < m; i++)
            vectors_of(rows)[i * PITCH_VECTORS + v] = (vector){0};
    for (size_t k = n; k-- > 0;) {
        /* Later reflectors do not touch this column, but NaN may have reached its lane. */
        for (size_t i = k; i < m; i++)
            rows[i * PITCH + k] = (real)(i == k);
        if (k < lapack->reflectors)
            reflect_across(&(lines){rows + k * PITCH, m - k, PITCH}, a + k * m + k, tau[k], k, n);
    }
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i < m; i++)
            a[j * m + i] = rows[i * PITCH + j];
}
