/* The kernels that multiply and that end a sum. */
#include "base/checked.h"
#include "ops/convolution/kernels.h"
#include "ops/vectors.h"

#include <math.h>

/* The vectors of a strip's row, and the terms for each prefetch. */
#if defined(VECTORS_AVX512) || defined(VECTORS_NEON)
#define STRIP_VECTORS 4
#define TERMS_A_FETCH 1
#else
#define STRIP_VECTORS 2
#define TERMS_A_FETCH 2
#endif
#if defined(VECTORS_AVX512) || defined(VECTORS_AVX2) || defined(VECTORS_NEON)
#define IS_TUNED 1
#else
#define IS_TUNED 0
#endif
#define STRIP_COLUMNS (STRIP_VECTORS * FLOAT_LANES)

/* Given the intrinsic, GCC moves the sums from register to register, and then spills some. */
#if defined(VECTORS_AVX2) || (defined(VECTORS_AVX512) && !defined(ROTA_EMULATED_AVX512))
#define ADD_PRODUCT(sum, a, b)                                                                     \
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define ADD_PRODUCT(sum, a, b) ((sum) = fused(a, b, sum))
#endif

INLINE floats load_or(const float *vector, size_t at, size_t lanes, float otherwise) {
    if (vector)
        return load_floats(vector + at, lanes);
    return splat(otherwise);
}

INLINE void end_columns(const rota_outputs *out, const rota_ending *ending, size_t column,
                        size_t lanes) {
    const floats mean = load_or(ending->mean, column, lanes, 0);
    const floats scale = load_or(ending->scale, column, lanes, 1);
    const floats bias = load_or(ending->bias, column, lanes, -0.0F);
    const floats ceiling = splat(ending->ceiling);
    /* Nothing is at most NaN. */
    const floats cut = splat(ending->relu ? 0 : NAN);
    for (size_t i = 0; i < out->count; i++) {
        const size_t pixel = out->pixels[i];
        float *at = out->data + pixel * out->step + column;
        floats x = fused(load_floats(at, lanes) - mean, scale, bias);
        if (ending->add)
            x += load_floats(ending->add + pixel * ending->add_step + column, lanes);
        x = (floats)((integers)x & ~(x <= cut));
        store_floats(at, choose(x > ceiling, ceiling, x), lanes);
    }
}

static __attribute__((noinline)) void end(const rota_outputs *all, const rota_ending *given) {
    /* Copies, so that stores cannot seem to change them. */
    const rota_ending ending = *given;
    rota_outputs out = *all;
    for (size_t left = out.count; left > 0; left -= out.count, out.pixels += out.count) {
        out.count = rota_min(left, 8);
        size_t column = 0;
        for (; column + FLOAT_LANES <= out.columns; column += FLOAT_LANES)
            end_columns(&out, &ending, column, FLOAT_LANES);
        if (column < out.columns)
            end_columns(&out, &ending, column, out.columns - column);
    }
}

INLINE void add_term(floats sums[][STRIP_VECTORS], const float *const *a, size_t at, const float *b,
                     size_t b_panel, size_t rows, size_t vectors) {
    floats held[STRIP_VECTORS];
    EACH(j, vectors) {
        const size_t column = j * FLOAT_LANES;
        held[j] = *(const floats *)(b + column / ROTA_PANEL_FLOATS * b_panel +
                                    column % ROTA_PANEL_FLOATS);
    }
    EACH(i, rows) {
        const floats x = splat(a[i][at]);
        EACH(j, vectors) ADD_PRODUCT(sums[i][j], x, held[j]);
    }
}

/* Where a strip is in its chain. */
typedef struct place {
    rota_chain *chain;
    size_t row, last_row, column; /* a kernel with more rows repeats the last */
    size_t ahead_step;            /* for each prefetch */
} place;

INLINE size_t row_of(const place *strip, size_t i, size_t fewest) {
    return i < fewest ? strip->row + i : rota_min(strip->row + i, strip->last_row);
}

INLINE void add_terms(floats sums[][STRIP_VECTORS], const place *strip, size_t fewest, size_t rows,
                      size_t vectors) {
    rota_chain *const chain = strip->chain;
    const float *a[ROTA_STRIP_ROWS];
    EACH(i, rows) a[i] = chain->a + chain->a_offsets[row_of(strip, i, fewest)];
    const size_t b_panel = chain->b_panel;
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): only the tuned sets prefetch */
    const size_t ahead_step = strip->ahead_step;
    /* In memory, which leaves the registers to the innermost loop. */
    const float *volatile columns =
        chain->b + strip->column / ROTA_PANEL_FLOATS * b_panel + strip->column % ROTA_PANEL_FLOATS;
    const rota_terms *volatile last = chain->terms + chain->term_runs;
    for (const rota_terms *volatile next = chain->terms; next < last; next++) {
        const rota_terms run = *next;
        const float *b = columns + run.b;
        size_t at = run.a;
        if (IS_TUNED && 2 * rows * vectors > ROTA_STRIP_ROWS * STRIP_VECTORS) {
            uintptr_t ahead = chain->ahead.at;
            for (const size_t stop = at + run.count / 4 * 4; at != stop;
                 at += 4, b += 4 * ROTA_PANEL_FLOATS)
                EACH(u, 4) {
                    if (u % TERMS_A_FETCH == 0) {
                        __builtin_prefetch((const void *)ahead, 0, 2);
                        ahead += ahead_step;
                    }
                    add_term(sums, a, at + u, b + u * ROTA_PANEL_FLOATS, b_panel, rows, vectors);
                }
            chain->ahead.at = ahead;
        }
        for (const size_t stop = next->a + next->count; at != stop; at++, b += ROTA_PANEL_FLOATS)
            add_term(sums, a, at, b, b_panel, rows, vectors);
    }
}

/* For a strip whose last vector is cut short. */
static __attribute__((noinline)) void store_short(const place *strip, const floats *sums,
                                                  size_t vectors) {
    const rota_outputs *out = &strip->chain->out;
    for (size_t i = 0; strip->row + i <= strip->last_row; i++)
        for (size_t j = 0; j < vectors; j++) {
            size_t column = strip->column + j * FLOAT_LANES;
            size_t lanes = lanes_before(out->columns, column);
            float *to = out->data + out->pixels[strip->row + i] * out->step + column;
            floats sum = sums[i * vectors + j];
            if (strip->chain->accumulates)
                sum += load_floats(to, lanes);
            store_floats(to, sum, lanes);
        }
}

INLINE void multiply_strip(const place *strip, size_t fewest, size_t rows, size_t vectors) {
    floats sums[ROTA_STRIP_ROWS][STRIP_VECTORS];
    EACH(i, rows) EACH(j, vectors) sums[i][j] = splat(0);
    add_terms(sums, strip, fewest, rows, vectors);
    const rota_outputs out = strip->chain->out;
    if (strip->column + vectors * FLOAT_LANES > out.columns) {
        floats spilled[ROTA_STRIP_ROWS * STRIP_VECTORS];
        EACH(i, rows) EACH(j, vectors) spilled[i * vectors + j] = sums[i][j];
        store_short(strip, spilled, vectors);
        return;
    }
    floats *to[ROTA_STRIP_ROWS];
    EACH(i, rows)
    to[i] = (floats *)(out.data + out.pixels[row_of(strip, i, fewest)] * out.step + strip->column);
    if (strip->chain->accumulates) {
        EACH(i, rows) EACH(j, vectors) sums[i][j] += to[i][j];
    }
    EACH(i, rows) EACH(j, vectors) to[i][j] = sums[i][j];
}

#define STRIP(name, fewest, rows, vectors)                                                         \
    static void name(const place *strip) {                                                         \
        multiply_strip(strip, fewest, rows, vectors);                                              \
    }

/* Only the widest strips come in several heights. The others would be hardly faster for it. */
STRIP(one_vector, 1, 6, 1)
STRIP(two_vectors, 1, 6, 2)
#if IS_TUNED
STRIP(two_rows, 1, 2, STRIP_VECTORS)
STRIP(four_rows, 3, 4, STRIP_VECTORS)
STRIP(five_rows, 5, 5, STRIP_VECTORS)
STRIP(six_rows, 6, 6, STRIP_VECTORS)
#endif

/* Returns the columns that it has done. */
INLINE size_t run_strip(const place *strip, size_t columns) {
#if IS_TUNED
    static void (*const widest[])(const place *) = {two_rows,  two_rows,  four_rows,
                                                    four_rows, five_rows, six_rows};
    if (columns > STRIP_COLUMNS - FLOAT_LANES) {
        widest[strip->last_row - strip->row](strip);
        return STRIP_COLUMNS;
    }
#endif
    if ((!IS_TUNED || STRIP_VECTORS > 2) && columns > FLOAT_LANES) {
        two_vectors(strip);
        return 2 * FLOAT_LANES;
    }
    one_vector(strip);
    return FLOAT_LANES;
}

/* The last strips are evened out, since very few rows cannot keep the multipliers busy. */
INLINE size_t next_rows(size_t left) {
    if (left > (size_t)2 * ROTA_STRIP_ROWS)
        return left >= 16 ? ROTA_STRIP_ROWS : 5;
    return left > ROTA_STRIP_ROWS ? (left + 1) / 2 : left;
}

static void multiply(rota_chain *chain) {
    place strip = {chain, .ahead_step = rota_min(rota_div_up(chain->ahead.rate * TERMS_A_FETCH, 16),
                                                 ROTA_PANEL_BYTES)};
    const size_t columns = chain->out.columns;
    for (size_t rows; strip.row < chain->out.count; strip.row += rows) {
        rows = next_rows(chain->out.count - strip.row);
        strip.last_row = strip.row + rows - 1;
        for (strip.column = 0; strip.column < columns;)
            strip.column += run_strip(&strip, columns - strip.column);
        if (chain->ahead.pieces > 1 && chain->ahead.at >= chain->ahead.end) {
            chain->ahead.pieces--;
            chain->ahead.end += chain->ahead.piece_step;
            chain->ahead.at = chain->ahead.end - chain->ahead.piece;
        }
        if (chain->ending) {
            rota_outputs done = chain->out;
            done.pixels += strip.row;
            done.count = rows;
            end(&done, chain->ending);
        }
    }
}
