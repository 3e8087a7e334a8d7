/* Triangular solves. A part of small_template.h. */
#include "ops/linalg/small_lines.h"

/* With the right strides, every form of trsm is a forward substitution. */
typedef struct substitution {
    size_t order, sides;
    const real *triangle;
    ptrdiff_t down, across;
    real *b;
    ptrdiff_t next_unknown, next_side;
    bool has_unit_diagonal;
} substitution;

INLINE substitution as_substitution(const rota_lapack *lapack, void *const *at) {
    const bool *options = lapack->options;
    bool on_right = options[ROTA_OPTION_ON_RIGHT];
    bool is_flipped = (options[ROTA_OPTION_TRANSPOSE] || options[ROTA_OPTION_ADJOINT]) != on_right;
    ptrdiff_t order = (ptrdiff_t)rota_lapack_order(lapack);
    ptrdiff_t rows = (ptrdiff_t)lapack->rows;
    substitution s = {.order = (size_t)order,
                      .sides = on_right ? lapack->rows : lapack->columns,
                      .triangle = at[ROTA_ROLE_A],
                      .down = is_flipped ? order : 1,
                      .across = is_flipped ? 1 : order,
                      .b = at[ROTA_ROLE_OUT],
                      .next_unknown = on_right ? rows : 1,
                      .next_side = on_right ? 1 : rows,
                      .has_unit_diagonal = options[ROTA_OPTION_UNIT_DIAGONAL]};
    if (options[ROTA_OPTION_LOWER] == is_flipped) {
        s.triangle += order * order - 1;
        s.b += (order - 1) * s.next_unknown;
        s.down = -s.down;
        s.across = -s.across;
        s.next_unknown = -s.next_unknown;
    }
    return s;
}

INLINE real inverse_of_diagonal(const substitution *s, ptrdiff_t i) {
    return s->has_unit_diagonal ? 1 : 1 / s->triangle[i * (s->down + s->across)];
}

INLINE void substitute_one_side(const substitution *s) {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)s->order; i++) {
        real x = s->b[i * s->next_unknown];
        for (ptrdiff_t j = 0; j < i; j++)
            x -= s->triangle[i * s->down + j * s->across] * s->b[j * s->next_unknown];
        s->b[i * s->next_unknown] = x * inverse_of_diagonal(s, i);
    }
}

/* A line holds one unknown, with a lane for each right-hand side. Two are found at a time, so that
 * they share the loads of those before. An odd last one is paired with itself. */
INLINE void substitute_vectors(const substitution *s, real *unknowns, size_t width) {
    ptrdiff_t order = (ptrdiff_t)s->order;
    vector *x = vectors_of(unknowns);
    for (ptrdiff_t i = 0; i < order; i += 2) {
        bool is_pair = i + 1 < order;
        const real *row = s->triangle + i * s->down;
        const real *next_row = is_pair ? row + s->down : row;
        vector sums[4] = {0};
        vector next_sums[4] = {0};
        for (ptrdiff_t j = 0; j < i; j++) {
#pragma GCC unroll 4
            for (size_t v = 0; v < width; v++) {
                vector known = x[j * PITCH_VECTORS + v];
                sums[v] = add_product(sums[v], known, row[j * s->across]);
                next_sums[v] = add_product(next_sums[v], known, next_row[j * s->across]);
            }
        }
        vector *found = x + i * PITCH_VECTORS;
        vector *next = found + PITCH_VECTORS;
        real inverse = inverse_of_diagonal(s, i);
#pragma GCC unroll 4
        for (size_t v = 0; v < width; v++)
            found[v] = (found[v] - sums[v]) * inverse;
        if (!is_pair)
            break;
        inverse = inverse_of_diagonal(s, i + 1);
        real factor = next_row[i * s->across];
#pragma GCC unroll 4
        for (size_t v = 0; v < width; v++)
            next[v] = (next[v] - add_product(next_sums[v], found[v], factor)) * inverse;
    }
}

static void substitute_sides(substitution s, real *b, size_t sides, real *unknowns) {
    ptrdiff_t order = (ptrdiff_t)s.order;
    for (ptrdiff_t i = 0; i < order; i++)
        gather_line(unknowns + i * PITCH, b + i * s.next_unknown, s.next_side, 0, sides);
    size_t width = vectors_for(sides);
    if (width == 1)
        substitute_vectors(&s, unknowns, 1);
    else if (width == 2)
        substitute_vectors(&s, unknowns, 2);
    else if (width == 3)
        substitute_vectors(&s, unknowns, 3);
    else
        substitute_vectors(&s, unknowns, 4);
    for (ptrdiff_t side = 0; side < (ptrdiff_t)sides; side++)
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < order; i++)
            b[i * s.next_unknown + side * s.next_side] = unknowns[i * PITCH + side];
}

static void substitute(const substitution *s, char *workspace) {
    enum {
        SIDES_AT_ONCE = 4 * LANES
    };
    if (s->sides == 1)
        substitute_one_side(s);
    else
        for (size_t done = 0; done < s->sides; done += SIDES_AT_ONCE)
            substitute_sides(*s, s->b + (ptrdiff_t)done * s->next_side,
                             rota_min(s->sides - done, SIDES_AT_ONCE), (real *)workspace);
}

static void trsm(const rota_lapack *lapack, void *const *at, char *workspace) {
    substitution s = as_substitution(lapack, at);
    substitute(&s, workspace);
}
