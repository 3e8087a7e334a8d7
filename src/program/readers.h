/* How many readers each page of some memory has, so that it can go with the last of them. */
#ifndef ROTA_PROGRAM_READERS_H
#define ROTA_PROGRAM_READERS_H

#include "program/file.h"

typedef struct rota_readers {
    rota_bytes memory;
    size_t page_size, page_count;
    size_t *counts; /* the caller frees them */
} rota_readers;

/* False if there is no memory. */
bool rota_readers_init(rota_readers *readers, rota_bytes memory);

/* Add all the readers, then sum them once, and then drop any. A part elsewhere is ignored. */
void rota_readers_add(rota_readers *readers, rota_bytes part);
void rota_readers_sum(rota_readers *readers);

/* Evicts the pages that the part was the last reader of. */
void rota_readers_drop(rota_readers *readers, rota_bytes part);

/* Moves `run` on to the next pages that have readers, or returns false. The memory must begin on a
 * page, and `run` as nothing at that address. */
bool rota_readers_next(const rota_readers *readers, rota_bytes *run);

#endif
