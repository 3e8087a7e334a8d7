#include "ops/panels.h"

#include "base/checked.h"
#include "ops/copy.h"
#include "ops/strip.h"

#include <string.h>

void rota_pack_panels(rota_block block, char *panels, size_t panel_bytes) {
    size_t element = rota_dtype_size(block.dtype);
    size_t width = ROTA_PANEL_BYTES / element;
    size_t row_bytes = block.row_step * element;
    size_t column = 0;
    if (block.column_step == 1) {
        /* Row by row, which is the order that memory delivers fastest. */
        size_t whole = block.columns / width;
        for (size_t row = 0; row < block.rows; row++)
            for (size_t panel = 0; panel < whole; panel++) {
                const char *from = block.data + row * row_bytes + panel * ROTA_PANEL_BYTES;
                __builtin_prefetch((const void *)((uintptr_t)from + 8 * row_bytes));
                memcpy(panels + panel * panel_bytes + row * ROTA_PANEL_BYTES, from,
                       ROTA_PANEL_BYTES);
            }
        column = whole * width;
    }
    for (; column < block.columns; column += width) {
        char *panel = panels + column / width * panel_bytes;
        size_t columns = rota_min(width, block.columns - column);
        if (columns < width)
            memset(panel, 0, block.rows * ROTA_PANEL_BYTES);
        rota_copy_plane(block.data + column * block.column_step * element, panel,
                        (rota_copy_axis){block.rows, row_bytes, ROTA_PANEL_BYTES},
                        (rota_copy_axis){columns, block.column_step * element, element}, element);
    }
}

void rota_unpack_panels(rota_block block, const char *panels, size_t panel_bytes) {
    size_t element = rota_dtype_size(block.dtype);
    size_t width = ROTA_PANEL_BYTES / element;
    for (size_t column = 0; column < block.columns; column += width, panels += panel_bytes)
        rota_copy_plane(panels, (char *)block.data + column * block.column_step * element,
                        (rota_copy_axis){block.rows, ROTA_PANEL_BYTES, block.row_step * element},
                        (rota_copy_axis){rota_min(width, block.columns - column), element,
                                         block.column_step * element},
                        element);
}
