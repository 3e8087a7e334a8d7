/* What eigh and the SVD share. A part of small_template.h.
 *
 * Each reflects its matrix to two diagonals, rotates those to one, and reflects the rotations'
 * product back. The signs of the vectors depend on every choice along the way: of a reflector, a
 * shift, a direction, or when to stop. So each is made as LAPACK makes it, since jax.jit uses that.
 *
 * A matrix of f32 is computed in f64, and only stops sooner. Here lanes do mix, so a line's padding
 * is zero. */
#ifndef ROTA_OPS_LINALG_SMALL_SPECTRAL_H
#define ROTA_OPS_LINALG_SMALL_SPECTRAL_H

#include "ops/linalg/small_reflectors.h"

#include <float.h>

enum {
    /* Two or three are usual. */
    MOST_SWEEPS_FOR_A_VALUE = 30,
    /* Above this order, syevd and gesdd divide and conquer. */
    LARGEST_UNDIVIDED = 25
};

/* An element that is smaller counts as zero, so the square of any other is a normal number. */
#define NEGLIGIBLE 0x1p-500

INLINE real rounding_of(const rota_lapack *lapack) {
    return lapack->dtype == ROTA_F32 ? FLT_EPSILON / 2 : DBL_EPSILON / 2;
}

/* One of the caller's matrices, in any order. */
typedef struct array {
    void *at;
    bool is_single;
    ptrdiff_t first, next_line, next_element;
} array;

INLINE real read_element(array from, ptrdiff_t index) {
    return from.is_single ? ((const float *)from.at)[index] : ((const double *)from.at)[index];
}

static void write_line(const array *to, size_t index, const real *line, size_t length) {
    ptrdiff_t at = to->first + (ptrdiff_t)index * to->next_line;
    ptrdiff_t step = to->next_element;
    void *base = to->at;
    if (to->is_single)
        for (size_t i = 0; i < length; i++, at += step)
            ((float *)base)[at] = (float)line[i];
    else
        for (size_t i = 0; i < length; i++, at += step)
            ((double *)base)[at] = line[i];
}

INLINE void clear(real *line, size_t length) {
    for (size_t v = 0; v < vectors_for(length); v++) {
        vectors_of(line)[v] = (vector){0};
        __asm__(""); /* as in load_line */
    }
}

/* Takes lines of zeros from the workspace. */
static lines take_lines(char **workspace, size_t count, size_t length) {
    lines taken = {(real *)*workspace, count, rota_small_pitch(length)};
    *workspace = (char *)line_of(taken, count);
    clear(taken.at, count * taken.pitch);
    return taken;
}

/* The bits of a magnitude. They order as it does, with NaN last. */
INLINE uint64_t magnitude_bits(real x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits & INT64_MAX;
}

/* Returns the largest magnitude, which is NaN if any is. Of a symmetric matrix it reads only each
 * line's elements from the diagonal on. */
static real read_lines(lines to, size_t length, array from, bool is_symmetric) {
    uint64_t largest = 0;
    for (size_t j = 0; j < to.count; j++) {
        ptrdiff_t start = from.first + (ptrdiff_t)j * from.next_line;
        for (size_t i = is_symmetric ? j : 0; i < length; i++) {
            real x = read_element(from, start + (ptrdiff_t)i * from.next_element);
            line_of(to, j)[i] = x;
            if (is_symmetric)
                line_of(to, i)[j] = x;
            largest = magnitude_bits(x) > largest ? magnitude_bits(x) : largest;
        }
    }
    real magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

/* Scales a huge or tiny matrix by a power of two, so that no sum of squares overflows and what is
 * NEGLIGIBLE is far below rounding. Returns the factor that undoes it. */
static real bring_into_range(lines a, real largest) {
    real factor = largest > 0x1p700    ? 0x1p-600
                  : largest > 0x1p425  ? 0x1p-300
                  : largest < 0x1p-500 ? 0x1p900
                  : largest < 0x1p-150 ? 0x1p550
                                       : 1;
    if (factor == 1)
        return 1;
    scale_line(a.at, 0, a.count * a.pitch, factor);
    return 1 / factor;
}

/* A product of reflections. Line k is the whole of reflector k, whose 1 is element k + `offset`. */
typedef struct reflections {
    lines reflectors;
    size_t length, offset;
    real tau[ROTA_SMALL_MATRIX];
} reflections;

INLINE void start_reflections(reflections *q, char **workspace, size_t count, size_t length,
                              size_t offset) {
    q->reflectors = take_lines(workspace, count, length);
    q->length = length;
    q->offset = offset;
}

/* Makes line k into the reflector that clears it after its head. Returns the new head. */
static real add_reflection(reflections *q, size_t k) {
    real *line = line_of(q->reflectors, k);
    size_t head = k + q->offset;
    q->tau[k] = make_reflector(line + head, q->length - head);
    real beta = line[head];
    line[head] = 1;
    for (size_t i = head / LANES * LANES; i < head; i++) {
        line[i] = 0;
        __asm__(""); /* as in load_line */
    }
    return beta;
}

/* Applies reflection k to each line, four at a time. The last line stands in for any missing. */
static void reflect_along(const lines *these, const reflections *q, size_t k) {
    const vector *reflector = vectors_of(line_of(q->reflectors, k));
    size_t first = (k + q->offset) / LANES;
    size_t end = vectors_for(q->length);
    real tau = q->tau[k];
    lines all = *these;
    for (size_t j = 0; j < all.count && tau != 0; j += 4) {
        vector *line[4];
        vector sums[4] = {0};
        real factors[4];
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            line[i] = vectors_of(line_of(all, rota_min(j + i, all.count - 1)));
        /* Eight sums keep the processor busy, and repay their adding up in a long line. */
        size_t middle = end - first < 24 ? first : end - (end - first) % 2;
        if (middle > first) {
            vector others[4] = {0};
            for (size_t v = first; v < middle; v += 2) {
#pragma GCC unroll 4
                for (size_t i = 0; i < 4; i++) {
                    sums[i] = add_products(sums[i], line[i][v], reflector[v]);
                    others[i] = add_products(others[i], line[i][v + 1], reflector[v + 1]);
                }
            }
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++)
                sums[i] += others[i];
        }
        for (size_t v = middle; v < end; v++) {
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++)
                sums[i] = add_products(sums[i], line[i][v], reflector[v]);
        }
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            factors[i] = -tau * sum_of_lanes(sums[i]);
        for (size_t v = first; v < end; v++) {
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++)
                sums[i] = add_product(line[i][v], reflector[v], factors[i]);
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++)
                line[i][v] = sums[i];
        }
    }
}

typedef struct rotation {
    real cosine, sine, length;
} rotation;

/* A sweep waits for each rotation in turn, so the division does not wait for the root. */
INLINE rotation rotation_in_range(real x, real y) {
    real squares = x * x + y * y;
    real inverse = 1 / squares;
    real root = sqrt(squares);
    return (rotation){fabs(x) * inverse * root, y * copysign(1.0, x) * inverse * root,
                      copysign(root, x)};
}

__attribute__((cold, noinline)) static rotation rotation_of_tiny(real x, real y) {
    if (y == 0)
        return (rotation){1, 0, x};
    rotation by = rotation_in_range(x * 0x1p600, y * 0x1p600);
    by.length *= 0x1p-600;
    return by;
}

/* The rotation that takes (x, y) to (length, 0). Its cosine is not negative. */
static inline rotation rotation_of(real x, real y) {
    return x * x + y * y < 0x1p-900 ? rotation_of_tiny(x, y) : rotation_in_range(x, y);
}

/* The lines are square, and there are none if no vectors are wanted. */
static inline void rotate(lines basis, ptrdiff_t one, ptrdiff_t other, rotation by) {
    vector *x = vectors_of(line_of(basis, (size_t)one));
    vector *y = vectors_of(line_of(basis, (size_t)other));
    for (size_t v = 0; v < vectors_for(basis.count); v++) {
        vector old_x = x[v];
        vector old_y = y[v];
        x[v] = add_product(old_x * by.cosine, old_y, by.sine);
        y[v] = add_product(old_y * by.cosine, old_x, -by.sine);
    }
}

/* A diagonal, and the one beside it. `beside[i + 1]` joins i and i + 1, and its ends are spare. */
typedef struct band {
    size_t order;
    real diagonal[ROTA_SMALL_MATRIX], beside[ROTA_SMALL_MATRIX + 1];
} band;

/* A part of a band that does not split, seen from either end. `e[i]` joins i and i + `step`. */
typedef struct block {
    real *d, *e;
    ptrdiff_t first, last, step;
} block;

INLINE block block_of(band *b, ptrdiff_t low, ptrdiff_t high, bool is_reversed) {
    return is_reversed ? (block){b->diagonal, b->beside, high, low, -1}
                       : (block){b->diagonal, b->beside + 1, low, high, 1};
}

/* Dividing and conquering, LAPACK cuts a block in halves, and a long one in quarters. The secular
 * equation then gives each vector a negative component along the cut, unless it has next to none.
 * So these are those directions, the middle one first. */
typedef struct cuts {
    size_t count;
    real directions[3][ROTA_SMALL_MATRIX];
} cuts;

/* The order of the first block that is long enough to be cut, or 0. It starts at row `*low`. */
static size_t find_divided_block(const band *b, real rounding, size_t *low) {
    *low = 0;
    for (size_t i = 1; i <= b->order && b->order > LARGEST_UNDIVIDED; i++) {
        if (i < b->order && fabs(b->beside[i]) > rounding * fabs(b->diagonal[i]))
            continue;
        if (i - *low > LARGEST_UNDIVIDED)
            return i - *low;
        *low = i;
    }
    return 0;
}

static bool is_against_cuts(const cuts *c, const real *line, size_t length, real rounding) {
    for (size_t cut = 0; cut < c->count; cut++) {
        real component = 0;
        for (size_t i = 0; i < length; i++)
            component += c->directions[cut][i] * line[i];
        if (fabs(component) > 16 * rounding)
            return component > 0;
    }
    return false;
}

/* Rounding in a hundred rotations adds up in a line's length, and hardly in its direction. */
static void normalize(real *line, size_t length, real sign) {
    scale_line(line, 0, length, sign * (3 - sum_of_squares(line, length)) / 2);
}

/* Lines that are reflected together should stay in the first-level cache. */
INLINE size_t group_for(size_t length) {
    return length > 256 ? 4 : ROTA_SMALL_GROUP;
}

/* How to make one side's vectors from the rotated basis. */
typedef struct side {
    lines basis;
    const reflections *inner, *outer; /* there may be no outer ones */
    size_t count;                     /* those beyond the basis complete it */
    array to;
} side;

/* `order` gives the line of the basis for each vector. */
static void write_vectors(const side *s, const uint8_t *order, char *workspace) {
    size_t length = (s->outer ? s->outer : s->inner)->length;
    for (size_t done = 0; done < s->count; done += group_for(length)) {
        char *room = workspace;
        lines group = take_lines(&room, rota_min(s->count - done, group_for(length)), length);
        for (size_t j = 0; j < group.count; j++)
            if (done + j < s->basis.count)
                load_line(line_of(group, j), line_of(s->basis, order[done + j]),
                          vectors_for(s->basis.count) * LANES);
            else
                line_of(group, j)[done + j] = 1;
        for (const reflections *q = s->inner; q; q = q == s->outer ? NULL : s->outer)
            for (size_t k = q->reflectors.count - q->offset; k-- > 0;)
                reflect_along(&group, q, k);
        for (size_t j = 0; j < group.count; j++)
            write_line(&s->to, done + j, line_of(group, j), length);
    }
}

static void write_values(const rota_lapack *lapack, void *const *at, band *b, real factor) {
    for (size_t i = 0; i < b->order; i++)
        b->diagonal[i] *= factor;
    array to = {at[ROTA_ROLE_VALUES], lapack->dtype == ROTA_F32, .next_element = 1};
    write_line(&to, 0, b->diagonal, b->order);
    *(int32_t *)at[ROTA_ROLE_INFO] = 0;
}

INLINE void swap_values(band *b, uint8_t *order, size_t i, size_t j) {
    real value = b->diagonal[i];
    uint8_t place = order[i];
    b->diagonal[i] = b->diagonal[j];
    order[i] = order[j];
    b->diagonal[j] = value;
    order[j] = place;
}

INLINE void start_order(uint8_t *order, size_t count) {
    for (size_t i = 0; i < count; i++)
        order[i] = (uint8_t)i;
}

/* Ascending if `sign` is 1, and descending if it is -1. The method decides the order of ties. */
static void sort_from_front(band *b, uint8_t *order, real sign) {
    for (size_t i = 0; i + 1 < b->order; i++) {
        size_t best = i;
        real least = sign * b->diagonal[i];
        for (size_t j = i + 1; j < b->order; j++) {
            real value = sign * b->diagonal[j];
            best = value < least ? j : best;
            least = value < least ? value : least;
        }
        swap_values(b, order, i, best);
    }
}

#endif
