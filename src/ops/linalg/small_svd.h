/* The singular value decomposition, by Demmel and Kahan's QR iteration ("Accurate singular values
 * of bidiagonal matrices", 1990). A part of small_template.h. */
#include "ops/linalg/small_spectral.h"

/* `left` starts with the columns of a matrix that is not wide. The band is then an upper one. */
static void bidiagonalize(reflections *left, reflections *right, band *b) {
    for (size_t k = 0; k < b->order; k++) {
        b->diagonal[k] = add_reflection(left, k);
        if (k + 1 == b->order)
            return;
        lines rest = lines_from(left->reflectors, k + 1);
        reflect_along(&rest, left, k);
        real *row = line_of(right->reflectors, k) + k + 1;
        for (size_t j = 0; j < rest.count; j++)
            row[j] = line_of(rest, j)[k];
        b->beside[k + 1] = add_reflection(right, k);
        reflect_across(&rest, row, right->tau[k], k + 1, left->length);
    }
}

/* Factors the columns in `q`, and puts R or its transpose in `triangle`. */
static void triangularize(reflections *q, lines triangle, bool transposes) {
    size_t down = transposes ? triangle.pitch : 1;
    size_t across = transposes ? 1 : triangle.pitch;
    lines so_far = q->reflectors;
    for (size_t done = 0; done < triangle.count; done = so_far.count) {
        so_far.count = rota_min(done + group_for(q->length), triangle.count);
        for (size_t k = 0; k < so_far.count; k++) {
            if (k >= done) {
                for (size_t i = 0; i < k; i++)
                    triangle.at[i * down + k * across] = line_of(so_far, k)[i];
                line_of(triangle, k)[k] = add_reflection(q, k);
            }
            lines rest = lines_from(so_far, rota_max(k + 1, done));
            reflect_along(&rest, q, k);
        }
    }
}

static void make_lower_band_upper(band *b, lines u) {
    for (ptrdiff_t i = 0; i + 1 < (ptrdiff_t)b->order; i++) {
        rotation by = rotation_of(b->diagonal[i], b->beside[i + 1]);
        b->diagonal[i] = by.length;
        b->beside[i + 1] = by.sine * b->diagonal[i + 1];
        b->diagonal[i + 1] *= by.cosine;
        rotate(u, i, i + 1, by);
    }
}

/* Of the triangle with x and y on its diagonal. */
INLINE real larger_singular_value(real x, real corner, real y) {
    real sum = fabs(x) + fabs(y);
    real difference = fabs(x) - fabs(y);
    real square = corner * corner;
    return (sqrt(sum * sum + square) + sqrt(difference * difference + square)) / 2;
}

/* Rows i and i + 1. The larger value comes first, and either may be negative. */
static void solve_triangular_pair(band *b, ptrdiff_t i, lines u, lines v) {
    real *d = b->diagonal + i;
    real e = b->beside[i + 1];
    /* With the larger of the diagonal last, solve the matrix that is reversed and transposed. */
    bool is_mirrored = fabs(d[1]) > fabs(d[0]);
    real x = d[is_mirrored];
    real y = d[!is_mirrored];
    real sum = fabs(x) + fabs(y);
    real difference = fabs(x) - fabs(y);
    real outer = sqrt(sum * sum + e * e);
    real inner = sqrt(difference * difference + e * e);
    real larger = (outer + inner) / 2;
    /* The tangent is (larger^2 - x^2) / (x e), written so that nothing cancels. */
    real excess = (e / (outer + sum) + e / (inner + difference)) / 2;
    rotation right = rotation_of(x, excess * (larger + fabs(x)));
    rotation left = rotation_of(x * right.cosine + e * right.sine, y * right.sine);
    d[0] = copysign(larger, left.length);
    d[1] = x / d[0] * y;
    rotate(u, i, i + 1, is_mirrored ? (rotation){right.sine, right.cosine} : left);
    rotate(v, i, i + 1, is_mirrored ? (rotation){left.sine, left.cosine} : right);
    b->beside[i + 1] = 0;
}

/* Chases a bulge from the first row to the last. */
INLINE void sweep_with_shift(block part, real shift, lines u, lines v) {
    real *d = part.d;
    real *e = part.e;
    ptrdiff_t step = part.step;
    real here = d[part.first];
    real beside = e[part.first];
    real pivot = (fabs(here) - shift) * (copysign(1.0, here) + shift / here);
    real bulge = beside;
    for (ptrdiff_t i = part.first; i != part.last; i += step) {
        rotation right = rotation_of(pivot, bulge);
        e[i - step] = right.length;
        rotation left =
            rotation_of(right.cosine * here + right.sine * beside, right.sine * d[i + step]);
        d[i] = left.length;
        real above = right.cosine * beside - right.sine * here;
        real next = right.cosine * d[i + step];
        pivot = left.cosine * above + left.sine * next;
        here = left.cosine * next - left.sine * above;
        bulge = left.sine * e[i + step];
        beside = left.cosine * e[i + step];
        rotate(v, i, i + step, right);
        rotate(u, i, i + step, left);
    }
    d[part.last] = here;
    e[part.last - step] = pivot;
}

/* The same with no shift. It subtracts nothing, so tiny values keep their digits. */
INLINE void sweep_without_shift(block part, lines u, lines v) {
    real *d = part.d;
    rotation right = {1, 0};
    rotation left = {1, 0};
    for (ptrdiff_t i = part.first; i != part.last; i += part.step) {
        right = rotation_of(d[i] * right.cosine, part.e[i]);
        part.e[i - part.step] = left.sine * right.length;
        left = rotation_of(left.cosine * right.length, d[i + part.step] * right.sine);
        d[i] = left.length;
        rotate(v, i, i + part.step, right);
        rotate(u, i, i + part.step, left);
    }
    real last = d[part.last] * right.cosine;
    d[part.last] = last * left.cosine;
    part.e[part.last - part.step] = last * left.sine;
}

/* Estimates the block's least singular value. But if dropping an element moves no value by more
 * than that fraction of itself, it drops the first such and returns -1. */
static real estimate_or_split(const block *part, real tolerance) {
    real inverse = 1 / fabs(part->d[part->first]);
    real largest = inverse;
    for (ptrdiff_t i = part->first; i != part->last; i += part->step) {
        real ratio = fabs(part->e[i]) * inverse;
        if (ratio < tolerance) {
            part->e[i] = 0;
            return -1;
        }
        inverse = (1 + ratio) * (1 / fabs(part->d[i + part->step]));
        largest = inverse > largest ? inverse : largest;
    }
    return 1 / largest;
}

/* False if it does not converge. Each block is swept towards its smaller end. */
static bool diagonalize_bidiagonal(band *b, lines u, lines v, real rounding) {
    ptrdiff_t n = (ptrdiff_t)b->order;
    real *d = b->diagonal;
    real *e = b->beside + 1;
    e[-1] = e[n - 1] = 0;
    real tolerance = rounding * (rounding > DBL_EPSILON ? 10 : 98.7);
    block whole = block_of(b, 0, n - 1, false);
    real threshold = tolerance * estimate_or_split(&whole, 0) / sqrt((real)n);
    threshold = threshold > NEGLIGIBLE ? threshold : NEGLIGIBLE;
    ptrdiff_t sweeps_left = MOST_SWEEPS_FOR_A_VALUE * n;
    ptrdiff_t swept_from = n;
    bool is_reversed = false;
    for (ptrdiff_t high = n - 1; high > 0;) {
        ptrdiff_t low = high;
        real largest = fabs(d[high]);
        for (; low > 0 && fabs(e[low - 1]) > threshold; low--) {
            real size = fabs(d[low - 1]) > fabs(e[low - 1]) ? fabs(d[low - 1]) : fabs(e[low - 1]);
            largest = size > largest ? size : largest;
        }
        e[low - 1] = 0;
        if (high - low == 1)
            solve_triangular_pair(b, low, u, v);
        if (high - low <= 1) {
            high = low - 1;
            continue;
        }
        if (high < swept_from)
            is_reversed = fabs(d[low]) < fabs(d[high]);
        block part = block_of(b, low, high, is_reversed);
        real *corner = &part.e[part.last - part.step];
        real end = d[part.last];
        real before_end = d[part.last - part.step];
        if (fabs(*corner) <= tolerance * fabs(end)) {
            *corner = 0;
            continue;
        }
        real least = estimate_or_split(&part, tolerance);
        if (least < 0)
            continue;
        if (sweeps_left-- == 0)
            return false;
        swept_from = low;
        real shift = fabs(before_end * end) / larger_singular_value(before_end, *corner, end);
        /* A shift would cost the least value its digits, or is too small to matter. */
        if ((real)n * tolerance * least <= rounding * largest ||
            shift * shift < rounding * d[part.first] * d[part.first])
            sweep_without_shift(part, is_reversed ? v : u, is_reversed ? u : v);
        else
            sweep_with_shift(part, shift, is_reversed ? v : u, is_reversed ? u : v);
        e[low - 1] = e[high] = 0;
    }
    return true;
}

static void find_bidiagonal_cuts(cuts *c, const band *b, lines u, real rounding) {
    size_t low;
    size_t n = find_divided_block(b, rounding, &low);
    size_t places[] = {n / 2, n / 2 - n / 4 - 1, n / 2 + (n - n / 2 - 1) / 2 + 1};
    c->count = n == 0 ? 0 : n / 2 <= LARGEST_UNDIVIDED ? 1 : 3;
    for (size_t cut = 0; cut < c->count; cut++)
        memcpy(c->directions[cut], line_of(u, low + places[cut]), u.count * sizeof(real));
}

/* Equal values, as of a diagonal matrix, come in LAPACK's order. Its gesdd sorts three times. */
static void sort_descending(band *b, uint8_t *order, rota_routine routine) {
    start_order(order, b->order);
    for (size_t i = b->order - 1; i > 0; i--) {
        size_t best = i;
        real least = b->diagonal[i];
        for (size_t j = i; j-- > 0;) {
            best = b->diagonal[j] < least ? j : best;
            least = b->diagonal[j] < least ? b->diagonal[j] : least;
        }
        swap_values(b, order, i, best);
    }
    bool has_ties = false;
    for (size_t i = 1; i < b->order; i++)
        has_ties |= b->diagonal[i - 1] == b->diagonal[i];
    if (has_ties && routine == ROTA_GESDD) {
        sort_from_front(b, order, 1);
        sort_from_front(b, order, -1);
    }
}

/* Leaves the values positive. False if it does not converge. */
static bool decompose_band(const rota_lapack *lapack, band *b, bool is_lower, lines u, lines v) {
    bool divides = lapack->routine == ROTA_GESDD;
    for (size_t j = 0; j < u.count; j++)
        line_of(u, j)[j] = line_of(v, j)[j] = 1;
    if (is_lower)
        make_lower_band_upper(b, u);
    cuts c;
    c.count = 0;
    if (divides && u.count > 0)
        find_bidiagonal_cuts(&c, b, u, rounding_of(lapack));
    if (!diagonalize_bidiagonal(b, u, v, rounding_of(lapack)))
        return false;
    for (size_t j = 0; j < b->order; j++) {
        real sign = copysign(1.0, b->diagonal[j]);
        b->diagonal[j] *= sign;
        real left_sign = divides && b->order == 1 ? sign : 1;
        if (is_against_cuts(&c, line_of(u, j), u.count, rounding_of(lapack)))
            left_sign = -1;
        normalize(line_of(u, j), u.count, left_sign);
        normalize(line_of(v, j), v.count, left_sign * sign);
    }
    return true;
}

/* The lines are the longer of the columns and the rows. If those are much longer, QR comes first.
 */
static void svd(const rota_lapack *lapack, void *const *at, char *workspace) {
    ptrdiff_t m = (ptrdiff_t)lapack->rows;
    bool is_wide = lapack->columns > lapack->rows;
    bool is_single = lapack->dtype == ROTA_F32;
    size_t n = rota_min(lapack->rows, lapack->columns);
    size_t length = rota_max(lapack->rows, lapack->columns);
    reflections whole;
    start_reflections(&whole, &workspace, n, length, 0);
    array a = {at[ROTA_ROLE_A], is_single, 0, is_wide ? 1 : m, is_wide ? m : 1};
    real largest = read_lines(whole.reflectors, length, a, false);
    if (!isfinite(largest)) {
        rota_lapack_fail(lapack, at, -1);
        return;
    }
    real factor = bring_into_range(whole.reflectors, largest);

    bool is_long = length >= (lapack->routine == ROTA_GESDD ? n * 11 / 6 : n * 8 / 5);
    reflections square;
    if (is_long) {
        start_reflections(&square, &workspace, n, n, 0);
        triangularize(&whole, square.reflectors, is_wide);
    }
    reflections *along = is_long ? &square : &whole;
    reflections across;
    start_reflections(&across, &workspace, n, n, 1);
    band b;
    b.order = n;
    bidiagonalize(along, &across, &b);

    bool is_transposed = is_wide && !is_long;
    size_t count = lapack->sizes[ROTA_ROLE_LEFT] ? n : 0;
    side u = {take_lines(&workspace, count, n), is_transposed ? &across : along, NULL, count};
    side v = {take_lines(&workspace, count, n), is_transposed ? along : &across, NULL, count};
    if (!decompose_band(lapack, &b, is_transposed, u.basis, v.basis)) {
        rota_lapack_fail(lapack, at, 1);
        return;
    }
    uint8_t order[ROTA_SMALL_MATRIX];
    sort_descending(&b, order, lapack->routine);
    write_values(lapack, at, &b, factor);
    if (count == 0)
        return;
    side *longer = is_wide ? &v : &u;
    longer->outer = is_long ? &whole : NULL;
    longer->count = lapack->options[ROTA_OPTION_FULL] ? length : n;
    u.to = (array){at[ROTA_ROLE_LEFT], is_single, 0, m, 1};
    v.to = (array){at[ROTA_ROLE_RIGHT], is_single, 0, 1, (ptrdiff_t)v.count};
    write_vectors(&u, order, workspace);
    write_vectors(&v, order, workspace);
}
