/* A core reads memory over half again as fast from four places at once as from one, since the
 * processor prefetches only so far along each. So the bytes of a large packed matrix are dealt out,
 * a line at a time, to four streams. Reading them in their first order then follows all four. */
#ifndef ROTA_OPS_WEIGHTS_STREAMS_H
#define ROTA_OPS_WEIGHTS_STREAMS_H

#include <stddef.h>

#define ROTA_STREAMS ((size_t)4)
#define ROTA_RUN_BYTES ((size_t)128)

/* Bytes from a run to the next, and to the next of its own stream. */
typedef struct rota_streams {
    size_t across, along;
} rota_streams;

/* Leaves every byte in its place. */
#define ROTA_ONE_STREAM ((rota_streams){ROTA_RUN_BYTES, ROTA_STREAMS * ROTA_RUN_BYTES})

/* Where the byte that was at `offset` lies. */
static inline __attribute__((always_inline)) size_t rota_dealt(rota_streams streams,
                                                               size_t offset) {
    size_t run = offset / ROTA_RUN_BYTES;
    return run % ROTA_STREAMS * streams.across + run / ROTA_STREAMS * streams.along +
           offset % ROTA_RUN_BYTES;
}

#endif
