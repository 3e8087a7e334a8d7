/* Products of integers. A set's file defines this first:
 *
 *   words dot(words sums, words weights, words terms)   adds four products of bytes to each sum
 *
 * The weights are unsigned and the terms signed. If it defines SIGNED_DOTS, both are signed.
 *
 * Without such an instruction, a file defines NARROW_DOTS and these instead:
 *
 *   dot_halves(sums, weights, terms)    adds two products of 16 bits to each sum
 *   dot_nibbles(sums, weights, terms)   adds two products of bytes to each half of each sum
 *
 * Eight of the second cannot overflow, where even one would with weights of eight bits. */
#include "ops/weights/stage_template.h"

#ifdef NARROW_DOTS
#define INT8_ORDER HALVES_OF_BYTES
#define INT4_START_MASK 0xFFFFU
#else
#define INT8_ORDER BYTES_IN_ORDER
#define INT4_START_MASK UINT32_MAX
#endif

#ifdef SIGNED_DOTS
#define INT8_FLIP 128U
#else
#define INT8_FLIP 0U
#endif

#define LINE_PARTS(order) ((size_t)((order) == BYTES_IN_ORDER ? 1 : 2))

typedef uint16_t word_halves __attribute__((vector_size(VECTOR_BYTES)));

/* The terms of the words that one instruction takes. */
INLINE words part_of(words packed, size_t part, term_order order) {
    if (order == BYTES_OF_NIBBLES)
        return (part ? packed >> 4 : packed) & 0x0F0F0F0F;
    if (order == HALVES_OF_BYTES)
        return part ? (words)((word_halves)packed >> 8) : (words)(packed & 0x00FF00FF);
    return packed ^ INT8_FLIP * 0x01010101;
}

INLINE words add_products(words sums, words weights, words terms, term_order order) {
#ifdef NARROW_DOTS
    return order == HALVES_OF_BYTES ? dot_halves(sums, weights, terms)
                                    : dot_nibbles(sums, weights, terms);
#else
    (void)order;
    return dot(sums, weights, terms);
#endif
}

INLINE words whole_sums(words sums, term_order order) {
#ifdef NARROW_DOTS
    return order == BYTES_OF_NIBBLES ? add_halves(sums) : sums;
#else
    (void)order;
    return sums;
#endif
}

/* Adds the sums of one group to the tile's. */
INLINE void end_group(words sums[][MOST_VECTORS], const rota_tile *tile, const char *trailer,
                      size_t term, size_t column, size_t rows, size_t vectors, term_order order) {
#define TOTAL(type) (*(type *)(totals + i * ROTA_TILE_COLUMNS + j * FLOAT_LANES))
    float *totals = (float *)tile->sums + column;
    if (order != BYTES_OF_NIBBLES && tile->is_exact) {
        EACH(i, rows) EACH(j, vectors) TOTAL(words) += sums[i][j];
        return;
    }
    const floats *scales = (const floats *)(tile->b.scales + block_start(&tile->b, term) + column);
    EACH(i, rows) {
        floats scale =
            (floats)splat_word(trailer + i * tile->a_row + offsetof(rota_group_trailer, scale));
        EACH(j, vectors) {
            floats sum = __builtin_convertvector((integers)whole_sums(sums[i][j], order), floats);
            TOTAL(floats) = fused(sum * scales[j], scale, TOTAL(floats));
        }
    }
#undef TOTAL
}

INLINE void dots_tile(const rota_tile *given, size_t rows, term_order order) {
    const rota_tile tile = *given;
    const size_t vectors = PASS_VECTORS(rows);
    const size_t parts = LINE_PARTS(order);
    const size_t term_bytes = GROUP_BYTES(order) - sizeof(rota_group_trailer);
    uintptr_t ahead = tile.b.ahead;
    ROLLED for (size_t column = 0; column < ROTA_TILE_COLUMNS; column += vectors * FLOAT_LANES) {
        const char *line = tile.b.values + column * sizeof(uint32_t);
        const char *a = tile.a;
        for (size_t term = 0; term < tile.b.terms; term += ROTA_GROUP_TERMS) {
            const char *trailer = a + term_bytes;
            words sums[ROTA_TILE_ROWS][MOST_VECTORS];
            EACH(i, rows) EACH(j, vectors) {
                sums[i][j] =
                    splat_word(trailer + i * tile.a_row + offsetof(rota_group_trailer, start));
            }
            ROLLED for (; a < trailer; a += parts * sizeof(uint32_t), line += LINE_BYTES) {
                fetch_ahead(&ahead, tile.b.ahead_step, vectors * VECTOR_BYTES);
                EACH(part, parts) {
                    words weights[MOST_VECTORS];
                    EACH(j, vectors) weights[j] = part_of(((const words *)line)[j], part, order);
                    EACH(i, rows) {
                        words terms = splat_word(a + i * tile.a_row + part * sizeof(uint32_t));
                        EACH(j, vectors)
                        sums[i][j] = add_products(sums[i][j], weights[j], terms, order);
                    }
                }
            }
            end_group(sums, &tile, trailer, term, column, rows, vectors, order);
            a = trailer + sizeof(rota_group_trailer);
        }
    }
}

static void stage_for_int8(const void *from, rota_dtype dtype, size_t groups, uint32_t bias,
                           char *to) {
    stage_integers(from, dtype, groups, bias - INT8_FLIP, to, INT8_ORDER, UINT32_MAX);
}

DEFINE_TILES(int8_dots, dots_tile, INT8_ORDER)

#define INT8_DOTS                                                                                  \
    stage_for_int8, GROUP_BYTES(INT8_ORDER), TALLEST, {                                            \
        int8_dots_1, int8_dots_2, int8_dots_4, int8_dots_TALLEST                                   \
    }

#ifndef ONLY_INT8_DOTS
static void stage_for_int4(const void *from, rota_dtype dtype, size_t groups, uint32_t bias,
                           char *to) {
    (void)dtype;
    stage_integers(from, ROTA_F32, groups, bias, to, BYTES_OF_NIBBLES, INT4_START_MASK);
}

DEFINE_TILES(int4_dots, dots_tile, BYTES_OF_NIBBLES)

#define INT4_DOTS                                                                                  \
    stage_for_int4, GROUP_BYTES(BYTES_OF_NIBBLES), TALLEST, {                                      \
        int4_dots_1, int4_dots_2, int4_dots_4, int4_dots_TALLEST                                   \
    }
#endif
