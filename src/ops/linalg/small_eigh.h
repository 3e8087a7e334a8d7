/* Eigenvalues and vectors of a symmetric matrix, by implicit QL. A part of small_template.h. */
#include "ops/linalg/small_spectral.h"

static void tridiagonalize(reflections *q, band *b) {
    for (size_t k = 0; k < b->order; k++) {
        real *column = line_of(q->reflectors, k);
        b->diagonal[k] = column[k];
        if (k + 1 == b->order)
            return;
        b->beside[k + 1] = add_reflection(q, k);
        lines rest = lines_from(q->reflectors, k + 1);
        reflect_across(&rest, column + k + 1, q->tau[k], k + 1, b->order);
        reflect_along(&rest, q, k);
    }
}

/* An element beside the diagonal is dropped if it is within `rounding` of its two neighbours, or
 * below `floor`. A bulge must not underflow as it passes the least that are kept. */
typedef struct precision {
    real rounding, floor;
} precision;

/* The first place from which the next is cut off, or the block's last. */
INLINE ptrdiff_t find_split(block part, precision p) {
    ptrdiff_t i = part.first;
    for (; i != part.last; i += part.step) {
        real square = part.e[i] * part.e[i];
        if (fabs(part.e[i]) <= p.floor ||
            square <= p.rounding * p.rounding * fabs(part.d[i] * part.d[i + part.step]))
            break;
    }
    return i;
}

/* Rows i and i + 1. The value of larger magnitude comes first. */
static void solve_symmetric_pair(band *b, ptrdiff_t i, lines basis) {
    real *d = b->diagonal + i;
    real e = b->beside[i + 1];
    real mean = (d[0] + d[1]) / 2;
    real gap = (d[0] - d[1]) / 2;
    real radius = sqrt(gap * gap + e * e);
    rotation by = rotation_of(gap < 0 ? gap - radius : gap + radius, e);
    real sign = gap == 0 && e > 0 ? 1 : -1;
    if ((mean < 0) == (gap < 0))
        by = (rotation){sign * by.cosine, sign * by.sine};
    else
        by = (rotation){sign * by.sine, -sign * by.cosine};
    rotate(basis, i, i + 1, by);
    real larger = mean < 0 ? mean - radius : mean + radius;
    d[1] = (d[0] * d[1] - e * e) / larger;
    d[0] = larger;
}

/* Chases a bulge from the last row to the first, with Wilkinson's shift. */
INLINE void sweep_tridiagonal(block part, lines basis) {
    real *d = part.d;
    real *e = part.e;
    ptrdiff_t step = part.step;
    real gap = (d[part.first + step] - d[part.first]) / 2;
    real square = e[part.first] * e[part.first];
    real radius = copysign(sqrt(gap * gap + square), gap == 0 ? e[part.first] : gap);
    real pivot = d[part.last] - d[part.first] + square / (gap + radius);
    real moved = 0;
    rotation by = {1, 1};
    for (ptrdiff_t i = part.last; i != part.first; i -= step) {
        real kept = by.cosine * e[i - step];
        by = rotation_of(pivot, by.sine * e[i - step]);
        e[i] = by.length;
        real here = d[i] - moved;
        real mixed = (d[i - step] - here) * by.sine + 2 * kept * by.cosine;
        moved = by.sine * mixed;
        d[i] = here + moved;
        pivot = by.cosine * mixed - kept;
        rotate(basis, i, i - step, by);
    }
    d[part.first] -= moved;
    e[part.first] = pivot;
    e[part.last] = 0;
}

/* False if it does not converge. Each block is solved from its smaller end. */
static bool diagonalize_tridiagonal(band *b, lines basis, precision p) {
    ptrdiff_t n = (ptrdiff_t)b->order;
    ptrdiff_t sweeps_left = MOST_SWEEPS_FOR_A_VALUE * n;
    for (ptrdiff_t low = 0, high; low < n; low = high + 1) {
        high = find_split(block_of(b, low, n - 1, false), p);
        block rest = block_of(b, low, high, fabs(b->diagonal[high]) < fabs(b->diagonal[low]));
        while (rest.first != rest.last + rest.step) {
            block part = rest;
            part.last = find_split(rest, p);
            ptrdiff_t size = (part.last - part.first) * part.step + 1;
            if (size == 2)
                solve_symmetric_pair(b, part.step > 0 ? part.first : part.last, basis);
            if (size <= 2)
                rest.first = part.last + part.step;
            else if (sweeps_left-- == 0 || isnan(part.d[part.first]))
                return false;
            else
                sweep_tridiagonal(part, basis);
        }
    }
    return true;
}

static void find_tridiagonal_cuts(cuts *c, const band *b, lines basis, real rounding) {
    size_t low;
    size_t n = basis.count ? find_divided_block(b, rounding, &low) : 0;
    size_t places[] = {n / 2, n / 4, n / 2 + (n + 1) / 4};
    c->count = n == 0 ? 0 : (n + 1) / 2 <= LARGEST_UNDIVIDED ? 1 : 3;
    for (size_t cut = 0; cut < c->count; cut++) {
        const real *before = line_of(basis, low + places[cut] - 1);
        real sign = copysign(1.0, b->beside[low + places[cut]]);
        for (size_t i = 0; i < basis.count; i++)
            c->directions[cut][i] = before[i] + sign * before[basis.pitch + i];
    }
}

static void reverse(real *x, size_t count) {
    for (size_t i = 0; i < count / 2; i++) {
        real held = x[i];
        x[i] = x[count - 1 - i];
        x[count - 1 - i] = held;
    }
}

/* An upper triangle is reduced from its last column, so it is read and written backwards. */
static void syevd(const rota_lapack *lapack, void *const *at, char *workspace) {
    size_t n = lapack->rows;
    bool is_lower = lapack->options[ROTA_OPTION_LOWER];
    bool is_single = lapack->dtype == ROTA_F32;
    ptrdiff_t step = is_lower ? 1 : -1;
    ptrdiff_t last = is_lower ? 0 : (ptrdiff_t)n - 1;
    reflections q;
    start_reflections(&q, &workspace, n, n, 1);
    array a = {at[ROTA_ROLE_A], is_single, last * ((ptrdiff_t)n + 1), step * (ptrdiff_t)n, step};
    real largest = read_lines(q.reflectors, n, a, true);
    /* As in JAX, NaN in a small matrix spoils only the values that it is joined to, if it can. */
    if (isinf(largest) ? n > 1 : isnan(largest) && n > LARGEST_UNDIVIDED) {
        rota_lapack_fail(lapack, at, -1);
        return;
    }
    real factor = bring_into_range(q.reflectors, largest);
    band b;
    b.order = n;
    tridiagonalize(&q, &b);
    if (!is_lower) {
        reverse(b.diagonal, n);
        reverse(b.beside + 1, n - 1);
    }

    lines basis = take_lines(&workspace, lapack->sizes[ROTA_ROLE_OUT] ? n : 0, n);
    for (size_t j = 0; j < basis.count; j++)
        line_of(basis, j)[is_lower ? j : n - 1 - j] = 1;
    cuts c;
    find_tridiagonal_cuts(&c, &b, basis, rounding_of(lapack));
    real least = largest / factor * 0x1p-400;
    precision p = {rounding_of(lapack), least > NEGLIGIBLE ? least : NEGLIGIBLE};
    if (!diagonalize_tridiagonal(&b, basis, p)) {
        rota_lapack_fail(lapack, at, 1);
        return;
    }
    for (size_t j = 0; j < basis.count; j++) {
        real *line = line_of(basis, j);
        normalize(line, n, is_against_cuts(&c, line, n, rounding_of(lapack)) ? -1 : 1);
    }

    uint8_t order[ROTA_SMALL_MATRIX];
    start_order(order, n);
    sort_from_front(&b, order, 1);
    write_values(lapack, at, &b, factor);
    array out = {at[ROTA_ROLE_OUT], is_single, last, (ptrdiff_t)n, step};
    write_vectors(&(side){basis, &q, NULL, basis.count, out}, order, workspace);
}
