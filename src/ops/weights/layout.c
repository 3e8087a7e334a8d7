#include "ops/weights/layout.h"

#include "base/checked.h"
#include "ops/copy.h"
#include "ops/weights/tile.h"

#include <string.h>

enum {
    WORD_BYTES = 4
};

typedef uint8_t bytes __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint16_t halves __attribute__((vector_size(16), aligned(1), may_alias));

static size_t kept_rows(const rota_layout *self, rota_view view) {
    return self->has_one_row ? rota_min(row_count(view), 1) : row_count(view);
}

static size_t kept_columns(const rota_layout *self, rota_view view) {
    return self->has_one_panel ? rota_min(column_count(view), self->columns) : column_count(view);
}

void rota_layout_measure(rota_layout *self, rota_view view) {
    self->panel_bytes = rota_mul_capped(rota_round_up(kept_rows(self, view), self->padding),
                                        self->columns * self->element);
    self->matrix_bytes =
        rota_mul_capped(self->panel_bytes, rota_div_up(kept_columns(self, view), self->columns));
}

static bytes zip_bytes(bytes a, bytes b, bool is_high) {
    return is_high ? (bytes){a[8],  b[8],  a[9],  b[9],  a[10], b[10], a[11], b[11],
                             a[12], b[12], a[13], b[13], a[14], b[14], a[15], b[15]}
                   : (bytes){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3],
                             a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
}

static inline void zip_halves(halves a, halves b, halves *to) {
    to[0] = (halves){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
    to[1] = (halves){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
}

/* Makes whole lines from rows that are dense. */
static void interleave(const char *from, size_t row_bytes, size_t element, size_t lines,
                       halves *to) {
#define ROW(type, row) (*(const type *)(from + (row)*row_bytes + at))
    for (; lines > 0; lines--, from += WORD_BYTES / element * row_bytes)
        for (size_t at = 0; at < ROTA_TILE_COLUMNS * element; at += sizeof *to)
            if (element == 2) {
                zip_halves(ROW(halves, 0), ROW(halves, 1), to);
                to += 2;
            } else {
                bytes rows[] = {ROW(bytes, 0), ROW(bytes, 1), ROW(bytes, 2), ROW(bytes, 3)};
                zip_halves((halves)zip_bytes(rows[0], rows[1], false),
                           (halves)zip_bytes(rows[2], rows[3], false), to);
                zip_halves((halves)zip_bytes(rows[0], rows[1], true),
                           (halves)zip_bytes(rows[2], rows[3], true), to + 2);
                to += 4;
            }
#undef ROW
}

void rota_layout_pack_part(const rota_layout *self, rota_view view, const char *matrix,
                           rota_span rows, size_t column, char *to) {
    size_t element = self->element;
    size_t word_bytes = self->word * element;
    size_t line = self->columns * word_bytes;
    size_t row_bytes = row_step(view) * element;
    rota_copy_axis across = {rota_min(self->columns, column_count(view) - column),
                             column_step(view) * element, word_bytes};
    const char *from = matrix + rows.first * row_bytes + column * across.from;
    size_t size = rota_round_up(rows.count, self->padding) / self->word * line;
    size_t lines = rows.count / self->word;
    size_t filled = across.size < self->columns ? 0 : lines * line;
    memset(to + filled, 0, size - filled);

    if (self->word == 1 || row_bytes == element)
        rota_copy_plane(from, to, (rota_copy_axis){lines, self->word * row_bytes, line}, across,
                        word_bytes);
    else if (across.from == element && across.size == ROTA_TILE_COLUMNS)
        interleave(from, row_bytes, element, lines, (halves *)to);
    else
        lines = 0;
    for (size_t row = lines * self->word; row < rows.count; row++)
        rota_copy_plane(from + row * row_bytes,
                        to + row / self->word * line + row % self->word * element,
                        (rota_copy_axis){1}, across, element);
    for (size_t at = 0; self->flip && at < size; at += sizeof(bytes))
        *(bytes *)(to + at) ^= self->flip;
}

void rota_layout_pack(const rota_layout *self, rota_view view, const char *matrix, char *packed) {
    for (size_t column = 0; column < kept_columns(self, view); column += self->columns)
        rota_layout_pack_part(self, view, matrix, (rota_span){0, kept_rows(self, view)}, column,
                              packed + rota_layout_offset(self, 0, column));
}

void rota_layout_read_column(const rota_layout *self, const char *packed, rota_span rows,
                             size_t column, char *to, size_t to_step) {
    size_t element = self->element;
    size_t word = self->word;
    size_t line = self->has_one_row ? 0 : self->columns * word * element;
    size_t to_bytes = to_step * element;
    packed +=
        rota_layout_offset(self, rows.first, column) + column % self->columns * word * element;
    size_t done = 0;
    if (to_step == 1) {
        rota_copy_axis down = {rows.count / word, line, word * element};
        rota_copy_plane(packed, to, (rota_copy_axis){1}, down, down.to);
        done = down.size * word;
    }
    for (size_t i = 0; i < word && done + i < rows.count; i++)
        rota_copy_plane(
            packed + done / word * line + i * element, to + (done + i) * to_bytes,
            (rota_copy_axis){1},
            (rota_copy_axis){rota_div_up(rows.count - done - i, word), line, word * to_bytes},
            element);
    /* Where `to` repeats an element, it must be flipped only once. */
    size_t distinct = to_step ? rows.count : rota_min(rows.count, 1);
    for (size_t row = 0; self->flip && row < distinct; row++)
        ((uint8_t *)to)[row * to_bytes] ^= self->flip;
}

void rota_layout_unpack(const rota_layout *self, rota_view view, const char *packed, char *matrix) {
    for (size_t column = 0; column < kept_columns(self, view); column++)
        rota_layout_read_column(self, packed, (rota_span){0, kept_rows(self, view)}, column,
                                matrix + column * column_step(view) * self->element,
                                row_step(view));
}
