/* Memory that a worker maps too. */
#ifndef ROTA_RESIDENT_SHARED_MEMORY_H
#define ROTA_RESIDENT_SHARED_MEMORY_H

#include "base/memory.h"

/* Maps part of `fd` between two pages that fault, so that an overrun of a neighbour stops short of
 * it. `offset` is a multiple of the page size. */
rota_status rota_shared_map(int fd, size_t offset, size_t size, rota_pages *pages,
                            rota_error *error);

/* Zeroes the struct. A zeroed one is ignored. */
void rota_shared_unmap(rota_pages *pages);

/* Closes `*fd` unless it is -1, and sets it to that. */
void rota_close(int *fd);

#endif
