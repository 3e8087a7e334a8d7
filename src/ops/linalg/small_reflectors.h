/* Householder reflections of lines. A part of small_template.h. */
#ifndef ROTA_OPS_LINALG_SMALL_REFLECTORS_H
#define ROTA_OPS_LINALG_SMALL_REFLECTORS_H

#include "ops/linalg/small_lines.h"

/* Fewer elements than this are quicker one by one. */
#define LEAST_FOR_VECTORS 12

static real sum_of_squares(const real *x, size_t count) {
    real sum = 0;
    size_t i = 0;
    if (count >= LEAST_FOR_VECTORS) {
        vector sums = {0};
        for (; i + LANES <= count; i += LANES)
            sums += *(const loose_vector *)(x + i) * *(const loose_vector *)(x + i);
        sum = sum_of_lanes(sums);
    }
    for (; i < count; i++)
        sum += x[i] * x[i];
    return sum;
}

static bool is_all_zero(const real *x, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (x[i] != 0)
            return false;
    return true;
}

/* As LAPACK's larfg: replaces `x` by its new first element and the tail of the reflector that
 * clears the rest, and returns tau. */
static real make_reflector(real *x, size_t count) {
    if (is_all_zero(x + 1, count - 1))
        return 0;
    real squares = x[0] * x[0] + sum_of_squares(x + 1, count - 1);
    real unit = 1;
    real limit = sizeof(real) == sizeof(float) ? 0x1p80F : (real)0x1p900;
    if (!(squares > 1 / limit && squares < limit)) {
        /* Squares may have overflowed or vanished, so measure in the largest element. */
        unit = squares = 0;
        for (size_t i = 0; i < count; i++)
            unit = fmax(unit, fabs(x[i]));
        for (size_t i = 0; i < count; i++) {
            x[i] /= unit;
            squares += x[i] * x[i];
        }
    }
    real alpha = x[0];
    real beta = -copysign(sqrt(squares), alpha);
    real inverse = 1 / (alpha - beta);
    size_t i = 1;
    for (; count > LEAST_FOR_VECTORS && i + LANES <= count; i += LANES)
        *(loose_vector *)(x + i) *= inverse;
    for (; i < count; i++)
        x[i] *= inverse;
    x[0] = beta * unit;
    return (beta - alpha) / beta;
}

typedef struct lines {
    real *at;
    size_t count, pitch;
} lines;

INLINE real *line_of(lines all, size_t index) {
    return all.at + index * all.pitch;
}

INLINE lines lines_from(lines all, size_t first) {
    return (lines){line_of(all, first), all.count - first, all.pitch};
}

INLINE void reflect_vectors(lines these, const real *reflector, real tau, size_t first,
                            size_t width) {
    vector *top = vectors_of(these.at) + first;
    size_t pitch = these.pitch / LANES;
    vector changes[4] = {0};
    for (size_t i = 1; i < these.count; i++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < width; v++)
            changes[v] = add_product(changes[v], top[i * pitch + v], reflector[i]);
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < width; v++) {
        changes[v] = (-top[v] - changes[v]) * tau;
        top[v] += changes[v];
    }
    for (size_t i = 1; i < these.count; i++) {
        real factor = reflector[i];
#pragma GCC unroll 4
        for (size_t v = 0; v < width; v++)
            top[i * pitch + v] = add_product(top[i * pitch + v], changes[v], factor);
    }
}

/* Mixes the lines, in their elements from `first` to `end`. The reflector has an element for each
 * line, and starts with an implied 1. */
static void reflect_across(const lines *these, const real *reflector, real tau, size_t first,
                           size_t end) {
    if (tau == 0 || first == end)
        return;
    size_t v = first / LANES;
    for (; v + 4 <= vectors_for(end); v += 4)
        reflect_vectors(*these, reflector, tau, v, 4);
    size_t rest = vectors_for(end) - v;
    if (rest == 1)
        reflect_vectors(*these, reflector, tau, v, 1);
    else if (rest == 2)
        reflect_vectors(*these, reflector, tau, v, 2);
    else if (rest == 3)
        reflect_vectors(*these, reflector, tau, v, 3);
}

#endif
