/* How one matrix of weights, or of their scales, lies once it is packed.
 *
 * It is cut into panels of neighbouring columns. A panel is a list of lines, and a line has one
 * word for each column: some neighbouring rows of it, as a dot instruction takes them. */
#ifndef ROTA_OPS_WEIGHTS_LAYOUT_H
#define ROTA_OPS_WEIGHTS_LAYOUT_H

#include "ops/live.h"
#include "ops/matrices.h"
#include "ops/weights/streams.h"

typedef struct rota_layout {
    size_t element; /* bytes */
    size_t word;    /* elements; if there are several, they fill four bytes */
    size_t columns; /* in a panel */
    size_t padding; /* a panel's rows are a multiple of this, and end in zeros */
    uint8_t flip;   /* is XORed with each byte, which makes signed integers unsigned */

    /* If all rows are the same only one is kept, and likewise with panels. */
    bool has_one_row, has_one_panel;
    bool may_be_dealt; /* to streams */

    size_t panel_bytes, matrix_bytes;
    rota_streams streams;
} rota_layout;

/* Sets the sizes and the streams for the last two axes of `view`. Sizes stick at SIZE_MAX. */
void rota_layout_measure(rota_layout *layout, rota_view view);

/* Where that row begins in the panel of that column, before dealing. The row is the first of a
 * word. */
static inline size_t rota_layout_offset(const rota_layout *layout, size_t row, size_t column) {
    return (layout->has_one_panel ? 0 : column / layout->columns * layout->panel_bytes) +
           (layout->has_one_row ? 0 : row * layout->columns * layout->element);
}

/* Packs those rows, and their padding, of the panel that begins at `column`. `matrix` is where one
 * of the view's matrices begins. They are not dealt. */
void rota_layout_pack_part(const rota_layout *layout, rota_view view, const char *matrix,
                           rota_span rows, size_t column, char *to);

void rota_layout_pack(const rota_layout *layout, rota_view view, const char *matrix, char *packed);

/* The reverse, which gives the same bits. */
void rota_layout_unpack(const rota_layout *layout, rota_view view, const char *packed,
                        char *matrix);

/* Copies those rows of one column, as they were before packing, to elements `to_step` apart. */
void rota_layout_read_column(const rota_layout *layout, const char *packed, rota_span rows,
                             size_t column, char *to, size_t to_step);

#endif
