/* Which part of a padded product is worth computing. The rest of its output is written as zeros,
 * since stale numbers there could take slow paths in later kernels. */
#ifndef ROTA_OPS_LIVE_H
#define ROTA_OPS_LIVE_H

#include <stdbool.h>
#include <stddef.h>

#define ROTA_MAX_PADDED_AXES 16

typedef struct rota_span {
    size_t first, count;
} rota_span;

/* A product's loops. All its batch axes count as one, and so do a convolution's pixels. */
typedef enum rota_loop {
    ROTA_OVER_BATCHES,
    ROTA_OVER_ROWS,
    ROTA_OVER_COLUMNS,
    ROTA_OVER_TERMS, /* both factors hold zeros in the padding */
} rota_loop;

/* Index `i` of the loop is at `i / step % size` along this axis. */
typedef struct rota_padded_axis {
    rota_loop loop;
    size_t step, size;
} rota_padded_axis;

/* A list of lengths has one for each axis, which is at most its size. Past that is padding. */
typedef struct rota_live {
    const rota_padded_axis *axes;
    size_t count;
    const size_t *longest;

    /* Or null. The first axis counts requests, and this has a list of lengths for each that is not
     * padding. That axis is over batches, or over rows and outside the others that are. */
    const size_t *by_request;
} rota_live;

/* Where the last live index of a loop of `total` ends, at the latest. */
size_t rota_live_end(const rota_live *live, const size_t *lengths, rota_loop loop, size_t total);

/* The lengths that hold in that batch, or null if all of it is padding. */
const size_t *rota_live_in_batch(const rota_live *live, size_t batch);

/* The first run of live rows from `row` to `end`. If there is none, it is empty and at `end`. */
rota_span rota_next_live_rows(const rota_live *live, const size_t *lengths, size_t row, size_t end);

/* Rows of an output, in bytes. Each live row has `live_width` that are computed. */
typedef struct rota_padded_rows {
    char *data;
    size_t step, width, live_width;
} rota_padded_rows;

/* Zeroes what is not computed in those rows. Null `lengths` make all of them padding. */
void rota_clear_padding(const rota_live *live, const size_t *lengths, rota_padded_rows out,
                        rota_span rows);

#endif
