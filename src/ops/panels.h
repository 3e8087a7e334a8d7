/* Laying a right operand out for the strip kernels. */
#ifndef ROTA_OPS_PANELS_H
#define ROTA_OPS_PANELS_H

#include <rota/tensor.h>

/* Part of a matrix. Steps count elements. */
typedef struct rota_block {
    rota_dtype dtype;
    const char *data;
    size_t rows, columns;
    size_t row_step, column_step;
} rota_block;

/* Writes the block as panels that are `panel_bytes` apart, padding the last one with zeros. Each
 * has ROTA_PANEL_BYTES for every row. */
void rota_pack_panels(rota_block block, char *panels, size_t panel_bytes);

/* The reverse: it writes the block's memory. */
void rota_unpack_panels(rota_block block, const char *panels, size_t panel_bytes);

#endif
