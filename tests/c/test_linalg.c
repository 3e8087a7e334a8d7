/* The small routines, at every size and in every build of them, held to their definitions. */
#include "random.h"
#include "support.h"

#include "base/checked.h"
#include "base/cpu.h"
#include "base/tuning.h"
#include "ops/linalg/small.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    MOST = ROTA_SMALL_MATRIX,
    WIDEST = MOST + 3
};

typedef struct matrix {
    size_t rows, columns;
    double at[WIDEST][WIDEST];
} matrix;

/* The routines under test, and their type. */
static rota_lapack_method *const *methods;
static bool is_single;

static matrix random_matrix(size_t rows, size_t columns) {
    matrix a = {rows, columns};
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < columns; j++)
            a.at[i][j] = ((double)random_below(1 << 20) + 0.5) / (1 << 19) - 1;
    return a;
}

static matrix transposed(matrix a) {
    matrix t = {a.columns, a.rows};
    for (size_t i = 0; i < a.rows; i++)
        for (size_t j = 0; j < a.columns; j++)
            t.at[j][i] = a.at[i][j];
    return t;
}

static matrix product(matrix a, matrix b) {
    matrix c = {a.rows, b.columns};
    for (size_t i = 0; i < c.rows; i++)
        for (size_t j = 0; j < c.columns; j++)
            for (size_t k = 0; k < rota_min(a.columns, b.rows); k++)
                c.at[i][j] += a.at[i][k] * b.at[k][j];
    return c;
}

static matrix triangle(matrix a, bool is_lower, bool has_unit_diagonal, double elsewhere) {
    for (size_t i = 0; i < a.rows; i++)
        for (size_t j = 0; j < a.columns; j++)
            if (i == j ? has_unit_diagonal : (i > j) != is_lower)
                a.at[i][j] = i == j && elsewhere == 0 ? 1 : elsewhere;
    return a;
}

static void assert_near(matrix actual, matrix expected, double roundings) {
    double tolerance = roundings * (is_single ? FLT_EPSILON : DBL_EPSILON);
    for (size_t i = 0; i < expected.rows; i++)
        for (size_t j = 0; j < expected.columns; j++)
            if (!(fabs(actual.at[i][j] - expected.at[i][j]) <= tolerance))
                fail_msg("at %zu,%zu of %zu by %zu: %.17g is not %.17g", i, j, expected.rows,
                         expected.columns, actual.at[i][j], expected.at[i][j]);
}

typedef struct operand {
    rota_role role;
    matrix *matrix;
} operand;

static void convert(matrix *a, void *memory, bool is_outward) {
    for (size_t i = 0; i < a->rows * a->columns; i++) {
        double *element = &a->at[i % a->rows][i / a->rows];
        if (!is_outward)
            *element = is_single ? ((float *)memory)[i] : ((double *)memory)[i];
        else if (is_single)
            ((float *)memory)[i] = (float)*element;
        else
            ((double *)memory)[i] = *element;
    }
}

static int32_t pivots[MOST];

/* Each operand gets a block of its exact size, so that ASan sees any step outside. The first has
 * the routine's rows and columns. Returns info. */
static int32_t run_on(rota_lapack lapack, const operand *operands) {
    int32_t info = 0;
    void *at[ROTA_ROLES] = {[ROTA_ROLE_INFO] = &info, [ROTA_ROLE_PIVOTS] = pivots};
    size_t element = is_single ? sizeof(float) : sizeof(double);
    lapack.dtype = is_single ? ROTA_F32 : ROTA_F64;
    lapack.rows = operands->matrix->rows;
    lapack.columns = operands->matrix->columns;
    for (const operand *o = operands; o->matrix; o++) {
        lapack.sizes[o->role] = o->matrix->rows * o->matrix->columns * element;
        at[o->role] = malloc(lapack.sizes[o->role]);
        convert(o->matrix, at[o->role], true);
    }
    char *workspace = aligned_alloc(ROTA_LINE, rota_small_workspace(&lapack));
    memset(workspace, 0xFF, rota_small_workspace(&lapack));
    methods[lapack.routine](&lapack, at, workspace);
    free(workspace);
    for (const operand *o = operands; o->matrix; o++) {
        convert(o->matrix, at[o->role], false);
        free(at[o->role]);
    }
    return info;
}

#define run(lapack, out, ...) run_on(lapack, (operand[]){{ROTA_ROLE_OUT, out}, __VA_ARGS__})

static void check_cholesky(size_t n) {
    matrix root = random_matrix(n, n);
    matrix a = product(root, transposed(root));
    for (size_t i = 0; i < n; i++)
        a.at[i][i] += 1;
    matrix factor = triangle(a, true, false, NAN);
    assert_int_equal(run((rota_lapack){ROTA_POTRF}, &factor, {0}), 0);
    assert_true(n == 1 || isnan(factor.at[0][n - 1]));
    factor = triangle(factor, true, false, 0);
    assert_near(product(factor, transposed(factor)), a, n <= 32 ? 64 : 128);

    size_t spoiled = random_below(n);
    a.at[spoiled][spoiled] = 0;
    assert_int_equal(run((rota_lapack){ROTA_POTRF}, &a, {0}), spoiled + 1);
}

static void check_lu(size_t m, size_t n, bool is_singular) {
    matrix a = random_matrix(m, n);
    size_t spoiled = random_below(rota_min(m, n));
    for (size_t i = 0; i < m && is_singular; i++)
        a.at[i][spoiled] = 0;
    matrix lu = a;
    assert_int_equal(run((rota_lapack){ROTA_GETRF}, &lu, {0}), is_singular ? spoiled + 1 : 0);
    for (size_t k = 0; k < rota_min(m, n); k++) {
        assert_in_range(pivots[k], k + 1, m);
        for (size_t j = 0; j < n; j++) {
            double held = a.at[k][j];
            a.at[k][j] = a.at[pivots[k] - 1][j];
            a.at[pivots[k] - 1][j] = held;
        }
        for (size_t i = k + 1; i < m; i++)
            assert_true(fabs(lu.at[i][k]) <= 1);
    }
    assert_near(product(triangle(lu, true, true, 0), triangle(lu, false, false, 0)), a,
                m <= 32 ? 32 : 64);
}

static void check_triangular_solve(size_t n, size_t sides, unsigned form) {
    rota_lapack trsm = {ROTA_TRSM};
    bool is_lower = trsm.options[ROTA_OPTION_LOWER] = form & 1;
    bool on_right = trsm.options[ROTA_OPTION_ON_RIGHT] = form & 2;
    bool transposes = trsm.options[ROTA_OPTION_TRANSPOSE] = form & 4;
    bool is_unit = trsm.options[ROTA_OPTION_UNIT_DIAGONAL] = form & 8;
    matrix a = random_matrix(n, n);
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++)
            a.at[i][j] = a.at[i][j] / 8 + 2 * (i == j);
    a = triangle(a, is_lower, is_unit, NAN);
    matrix b = on_right ? random_matrix(sides, n) : random_matrix(n, sides);
    matrix x = b;
    run(trsm, &x, {ROTA_ROLE_A, &a}, {0});
    a = triangle(a, is_lower, is_unit, 0);
    a = transposes ? transposed(a) : a;
    assert_near(on_right ? product(x, a) : product(a, x), b, 8);
}

static void check_qr(size_t m, size_t n) {
    size_t k = rota_min(m, n);
    matrix a = random_matrix(m, n);
    matrix r = a;
    matrix tau = {k, 1};
    run((rota_lapack){ROTA_GEQRF}, &r, {ROTA_ROLE_TAU, &tau}, {0});
    assert_true(m == 1 ? tau.at[0][0] == 0 : r.at[0][0] * a.at[0][0] < 0);
    matrix q = r;
    q.columns = m;
    run(((rota_lapack){ROTA_ORGQR, .reflectors = k}), &q, {ROTA_ROLE_TAU, &tau}, {0});
    assert_near(product(q, triangle(r, false, false, 0)), a, 32);
    assert_near(product(transposed(q), q), triangle((matrix){m, m}, true, true, 0), 16);
}

static void check_tridiagonal_solve(size_t n, size_t sides) {
    matrix below = random_matrix(n, 1);
    matrix diagonal = random_matrix(n, 1);
    matrix above = random_matrix(n, 1);
    below.at[0][0] = above.at[n - 1][0] = NAN;
    matrix a = {n, n};
    for (size_t i = 0; i < n; i++) {
        a.at[i][i] = diagonal.at[i][0];
        if (i + 1 < n) {
            a.at[i + 1][i] = below.at[i + 1][0];
            a.at[i][i + 1] = above.at[i][0];
        }
    }
    matrix b = product(a, random_matrix(n, sides));
    matrix x = b;
    const operand operands[] = {{ROTA_ROLE_OUT, &x},
                                {ROTA_ROLE_BELOW, &below},
                                {ROTA_ROLE_DIAGONAL, &diagonal},
                                {ROTA_ROLE_ABOVE, &above},
                                {0}};
    assert_int_equal(run_on((rota_lapack){ROTA_GTSV}, operands), 0);
    assert_near(product(a, x), b, 8);

    diagonal.at[0][0] = below.at[1][0] = 0;
    assert_int_equal(run_on((rota_lapack){ROTA_GTSV}, operands), 1);
}

static void check_every_size(rota_lapack_method *const *these, bool single) {
    methods = these;
    is_single = single;
    for (size_t n = 1; n <= MOST; n++) {
        check_cholesky(n);
        check_tridiagonal_solve(n, 1 + n % 3);
        const size_t others[] = {1, n, 1 + random_below(MOST), MOST};
        check_lu(n, WIDEST, false);
        check_qr(n, WIDEST);
        for (size_t i = 0; i < ROTA_COUNT(others); i++) {
            check_lu(n, others[i], false);
            check_lu(others[i], n, true);
            check_qr(n, others[i]);
            check_qr(others[i], n);
        }
        for (unsigned form = 0; form < 16; form++) {
            check_triangular_solve(n, 1, form);
            check_triangular_solve(n, 2 + random_below(WIDEST - 1), form);
        }
    }
}

static matrix scaled_columns(matrix a, matrix factors) {
    a.columns = factors.rows;
    for (size_t i = 0; i < a.rows; i++)
        for (size_t j = 0; j < a.columns; j++)
            a.at[i][j] *= factors.at[j][0];
    return a;
}

static void assert_orthonormal(matrix q) {
    matrix identity = triangle((matrix){q.columns, q.columns}, true, true, 0);
    assert_near(product(transposed(q), q), identity, 32);
}

static void check_eigenvectors(size_t n, bool is_lower) {
    matrix a = random_matrix(n, n);
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < i; j++)
            a.at[i][j] = a.at[j][i];
    matrix half = triangle(a, is_lower, false, NAN);
    matrix vectors = {n, n};
    matrix values = {n, 1};
    matrix alone = values;
    rota_lapack syevd = {ROTA_SYEVD, .options[ROTA_OPTION_LOWER] = is_lower};
    assert_int_equal(run(syevd, &vectors, {ROTA_ROLE_A, &half}, {ROTA_ROLE_VALUES, &values}, {0}),
                     0);
    double norm = fmax(-values.at[0][0], values.at[n - 1][0]);
    assert_near(product(a, vectors), scaled_columns(vectors, values), 16 * norm);
    assert_orthonormal(vectors);
    for (size_t i = 1; i < n; i++)
        assert_true(values.at[i - 1][0] <= values.at[i][0]);
    run_on(syevd, (operand[]){{ROTA_ROLE_A, &half}, {ROTA_ROLE_VALUES, &alone}, {0}});
    assert_near(alone, values, 0);
}

static void check_singular_vectors(size_t m, size_t n, rota_routine routine, bool is_full) {
    size_t k = rota_min(m, n);
    matrix a = random_matrix(m, n);
    matrix u = {m, is_full ? m : k};
    matrix vt = {is_full ? n : k, n};
    matrix values = {k, 1};
    matrix alone = values;
    rota_lapack svd = {routine, .options[ROTA_OPTION_FULL] = is_full};
    const operand operands[] = {{ROTA_ROLE_A, &a},
                                {ROTA_ROLE_VALUES, &values},
                                {ROTA_ROLE_LEFT, &u},
                                {ROTA_ROLE_RIGHT, &vt},
                                {0}};
    assert_int_equal(run_on(svd, operands), 0);
    /* In f64 the iteration stops at 49 roundings of a value, as LAPACK's does. */
    assert_near(product(scaled_columns(u, values), vt), a, 64 * values.at[0][0]);
    assert_orthonormal(u);
    assert_orthonormal(transposed(vt));
    for (size_t i = 0; i < k; i++)
        assert_true(values.at[i][0] >= (i + 1 < k ? values.at[i + 1][0] : 0));
    run_on(svd, (operand[]){{ROTA_ROLE_A, &a}, {ROTA_ROLE_VALUES, &alone}, {0}});
    assert_near(alone, values, 0);
}

static void check_every_spectrum(rota_lapack_method *const *these) {
    methods = these;
    for (size_t n = 1; n <= MOST; n++)
        for (unsigned form = 0; form < 4; form++) {
            is_single = form & 1;
            check_eigenvectors(n, form & 2);
            const size_t others[] = {n, 1 + random_below(WIDEST), WIDEST};
            for (size_t i = 0; i < ROTA_COUNT(others); i++) {
                rota_routine routine = random_below(2) ? ROTA_GESDD : ROTA_GESVD;
                check_singular_vectors(form & 2 ? n : others[i], form & 2 ? others[i] : n, routine,
                                       random_below(2));
            }
        }
}

TEST(portable_routines_meet_their_definitions) {
    check_every_size(rota_small_f32_portable, true);
    check_every_size(rota_small_f64_portable, false);
    check_every_spectrum(rota_small_f64_portable);
}

#if defined(__x86_64__)
TEST(avx2_routines_meet_their_definitions) {
    if (!rota_cpu_has("avx2") || !rota_cpu_has("fma"))
        skip();
    check_every_size(rota_small_f32_avx2, true);
    check_every_size(rota_small_f64_avx2, false);
    check_every_spectrum(rota_small_f64_avx2);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(portable_routines_meet_their_definitions),
#if defined(__x86_64__)
        cmocka_unit_test(avx2_routines_meet_their_definitions),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
