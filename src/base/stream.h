#ifndef ROTA_BASE_STREAM_H
#define ROTA_BASE_STREAM_H

#include <stdio.h>

/* As `open_memstream`, which drops what it has no memory for and reports nothing. Here `fclose`
 * then fails, and leaves `*data` null. The caller frees `*data`, which a 0 follows. The stream
 * can tell its place, but not seek. Null if memory ran out. Any thread. */
FILE *rota_open_memory_stream(char **data, size_t *size);

#endif
