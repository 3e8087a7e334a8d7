/* The kernels of one type. An instruction set's file includes this once for each element type,
 * with:
 *
 *   VECTOR_BYTES, ACCUMULATORS   the register file: 12 or 24 registers may hold sums
 *   KERNEL, ELEMENT              the rota_typed_kernels to define, and its element type
 *   MULTIPLY_ADD(a, b, sum)      on vectors
 *   LOAD_PART(from, lanes), STORE_PART(to, vector, lanes)   if the set has masked moves */
#include "ops/strip.h"
#include "ops/unroll.h"

#include <string.h>

/* Allocating registers loop by loop, GCC spills sums in the innermost one. */
#if defined(__x86_64__) && defined(__FMA__) && defined(__OPTIMIZE__) && !defined(__clang__)
#pragma GCC optimize("ira-region=one")
#endif

#define JOIN_NOW(a, b) a##_##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define OWN(name) JOIN(KERNEL, name)

#define VECTOR OWN(vector)
#define CURSOR OWN(cursor)
#define LANES (VECTOR_BYTES / sizeof(ELEMENT))
#define PANEL (ROTA_PANEL_BYTES / sizeof(ELEMENT))
#define MOST_VECTORS 8
#define WIDTH(j) ((j) + 1 < vectors ? LANES : last)

/* The same value, of which the compiler then knows nothing. */
#define OPAQUE(pointer)                                                                            \
    __extension__({                                                                                \
        __typeof__((pointer) + 0) copy = (pointer);                                                \
        __asm__ volatile("" : "+r"(copy));                                                         \
        copy;                                                                                      \
    })

typedef ELEMENT VECTOR __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

#ifndef LOAD_PART
/* Not inlined: a copy of any length in each row of each tile would double the code. */
static __attribute__((noinline)) VECTOR OWN(load_part)(const ELEMENT *from, size_t lanes) {
    VECTOR part = {0};
    EACH(i, LANES) if (i < lanes) part[i] = from[i];
    return part;
}

static __attribute__((noinline)) void OWN(store_part)(ELEMENT *to, VECTOR vector, size_t lanes) {
    EACH(i, LANES) if (i < lanes) to[i] = vector[i];
}
#endif

INLINE VECTOR OWN(load)(const ELEMENT *from, size_t lanes) {
    if (lanes == LANES)
        return *(const VECTOR *)from;
#ifdef LOAD_PART
    return (VECTOR)LOAD_PART(from, lanes);
#else
    return OWN(load_part)(from, lanes);
#endif
}

INLINE void OWN(store)(ELEMENT *to, VECTOR vector, size_t lanes) {
    if (lanes == LANES)
        *(VECTOR *)to = vector;
    else
#ifdef STORE_PART
        STORE_PART(to, vector, lanes);
#else
        OWN(store_part)(to, vector, lanes);
#endif
}

/* max(x, 0) as JAX has it: NaN stays NaN. */
INLINE VECTOR OWN(relu)(VECTOR x) {
    __typeof__(x <= 0) is_cut = x <= 0;
    return (VECTOR)((__typeof__(is_cut))x & ~is_cut);
}

/* Adds one term to every sum. The operand with fewer registers is the one that is held. */
INLINE void OWN(term)(VECTOR sums[][MOST_VECTORS], const ELEMENT *const *a, size_t at,
                      const ELEMENT *b, size_t b_panel, size_t rows, size_t vectors) {
#define A(i) (a[i][at] - (VECTOR){0})
#define B(j) (*(const VECTOR *)(b + (j)*LANES / PANEL * b_panel + (j)*LANES % PANEL))
    VECTOR held[MOST_VECTORS];
    if (rows < vectors) {
        EACH(i, rows) held[i] = A(i);
        EACH(j, vectors) {
            VECTOR column = B(j);
            EACH(i, rows) sums[i][j] = (VECTOR)MULTIPLY_ADD(held[i], column, sums[i][j]);
        }
    } else {
        EACH(j, vectors) held[j] = B(j);
        EACH(i, rows) {
            VECTOR row = A(i);
            EACH(j, vectors) sums[i][j] = (VECTOR)MULTIPLY_ADD(row, held[j], sums[i][j]);
        }
    }
#undef A
#undef B
}

/* Steps from row to row. Left alone, GCC works out every address beforehand, and spills them. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared */
#define EACH_ROW(i, pointer, step)                                                                 \
    _Pragma("GCC unroll 8") for (size_t i = 0; i < rows; i++, pointer = OPAQUE(pointer + (step)))
/* NOLINTEND(bugprone-macro-parentheses) */

INLINE void OWN(add)(VECTOR sums[][MOST_VECTORS], const ELEMENT *from, size_t from_row, size_t rows,
                     size_t vectors, size_t last) {
    from = OPAQUE(from);
    EACH_ROW(i, from, from_row)
    EACH(j, vectors) sums[i][j] += OWN(load)(from + j * LANES, WIDTH(j));
}

/* Where a tile is in its right operand. */
typedef struct {
    const ELEMENT *b;
    uintptr_t ahead;
} CURSOR;

/* Adds `count` terms of one piece, from its term `first` on. */
INLINE void OWN(terms)(VECTOR sums[][MOST_VECTORS], const rota_strip *strip, const void **starts,
                       size_t first, size_t count, CURSOR *cursor, size_t rows, size_t vectors) {
    const size_t a_step = strip->a_step;
    const size_t b_step = strip->b_step;
    const size_t b_panel = strip->b_panel;
    const ELEMENT *b = cursor->b;
    const ELEMENT *a[ROTA_STRIP_ROWS];
    EACH(i, rows) a[i] = starts[i];
    size_t at = first * a_step;
    if (2 * rows * vectors > ACCUMULATORS && a_step == 1 && b_step == PANEL) {
        const size_t ahead_step = OPAQUE(strip->ahead_step);
        uintptr_t ahead = OPAQUE(cursor->ahead);
        for (const size_t end = at + count / 4 * 4; at != end; at += 4, b += 4 * PANEL)
            EACH(u, 4) {
                if (u % 2 == 0 && rows > 1) {
                    __builtin_prefetch((const void *)ahead, 0, 2);
                    ahead += ahead_step;
                }
                OWN(term)(sums, a, at + u, b + u * PANEL, b_panel, rows, vectors);
            }
        cursor->ahead = OPAQUE(ahead);
        count %= 4;
    }
    for (; count > 0; count--, at += a_step, b += b_step)
        OWN(term)(sums, a, at, b, b_panel, rows, vectors);
    cursor->b = b;
}

/* `rows` by `vectors` of output from `column` on. The last vector has `last` lanes. */
INLINE void OWN(tile)(const rota_strip *strip, size_t column, size_t rows, size_t vectors,
                      size_t last) {
    VECTOR sums[ROTA_STRIP_ROWS][MOST_VECTORS];
    ELEMENT *const out = (ELEMENT *)strip->out + column;
    if (strip->resume) {
        const ELEMENT *from = (const ELEMENT *)strip->resume + column;
        EACH_ROW(i, from, strip->resume_row)
        EACH(j, vectors) sums[i][j] = OWN(load)(from + j * LANES, WIDTH(j));
    } else {
        EACH(i, rows) EACH(j, vectors) sums[i][j] = (VECTOR){0};
    }
    const size_t row_bytes = strip->out_row * sizeof(ELEMENT);
    const uintptr_t next_out = column + vectors * LANES < strip->columns
                                   ? (uintptr_t)(out + vectors * LANES)
                                   : (uintptr_t)strip->out + rows * row_bytes;
    EACH(i, rows) __builtin_prefetch((const void *)(next_out + i * row_bytes), 1);

    CURSOR cursor = {(const ELEMENT *)strip->b + column / PANEL * strip->b_panel + column % PANEL,
                     strip->ahead + column / PANEL * strip->ahead_panel};
    /* In memory, which leaves the registers to the innermost loop. */
    const void **volatile starts = strip->a;
    volatile size_t first = 0;
    volatile size_t left = strip->taps * strip->depth;
    for (bool accumulates = strip->accumulates;; accumulates = true) {
        volatile size_t end = left > strip->chain ? left - strip->chain : 0;
        while (left > end) {
            size_t from = first;
            size_t count = left - end < strip->depth ? left - end : strip->depth;
            const void **piece = starts;
            left -= count;
            first = from + count < strip->depth ? from + count : 0;
            starts = from + count < strip->depth ? piece : piece + ROTA_STRIP_ROWS;
            OWN(terms)(sums, strip, piece, from, count, &cursor, rows, vectors);
        }
        const bool is_last = left == 0;
        if (accumulates)
            OWN(add)(sums, out, strip->out_row, rows, vectors, last);
        if (is_last && strip->add) {
            const ELEMENT *add = (const ELEMENT *)strip->add + column;
            OWN(add)(sums, add, strip->add_row, rows, vectors, last);
        }
        if (is_last && strip->relu) {
            EACH(i, rows) EACH(j, vectors) sums[i][j] = OWN(relu)(sums[i][j]);
        }
        ELEMENT *to = OPAQUE(out);
        const size_t out_row = strip->out_row;
        EACH_ROW(i, to, out_row) EACH(j, vectors) OWN(store)(to + j * LANES, sums[i][j], WIDTH(j));
        if (is_last)
            return;
        EACH(i, rows) EACH(j, vectors) sums[i][j] = (VECTOR){0};
    }
}

/* The widest tiles that the registers hold, then narrower ones for what is left. */
INLINE void OWN(rows)(const rota_strip *strip, size_t rows) {
    const size_t columns = strip->columns;
    size_t column = 0;
#define TILES(vectors)                                                                             \
    if (rows * (vectors) <= ACCUMULATORS)                                                          \
        for (; column + ((vectors)-1) * LANES < columns; column += (vectors)*LANES) {              \
            size_t last = columns - column - ((vectors)-1) * LANES;                                \
            OWN(tile)(strip, column, rows, vectors, last < LANES ? last : LANES);                  \
        }
    TILES(8)
    TILES(4)
    TILES(2)
    TILES(1)
#undef TILES
}

#define WITH_ROWS(count)                                                                           \
    static __attribute__((noinline)) void OWN(count)(const rota_strip *strip) {                    \
        OWN(rows)(strip, count);                                                                   \
    }
WITH_ROWS(1)
WITH_ROWS(2)
WITH_ROWS(3)
WITH_ROWS(4)
WITH_ROWS(5)
WITH_ROWS(6)

static void OWN(strip)(const rota_strip *strip) {
    static rota_strip_kernel *const by_rows[] = {OWN(1), OWN(2), OWN(3), OWN(4), OWN(5), OWN(6)};
    by_rows[strip->rows - 1](strip);
}

#include "ops/taps_template.h"

static const rota_typed_kernels KERNEL = {OWN(strip), OWN(taps)};

#undef KERNEL
#undef ELEMENT
#undef MULTIPLY_ADD
#undef LOAD_PART
#undef STORE_PART
