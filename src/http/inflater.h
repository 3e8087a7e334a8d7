/* Undoes gzip or deflate, in as many goes as the caller likes. One thread at a time. */
#ifndef ROTA_HTTP_INFLATER_H
#define ROTA_HTTP_INFLATER_H

#include "formats/buffer.h"
#include "formats/contents.h"

#include <zlib.h>

typedef struct inflater {
    z_stream stream;
    int outcome;
    buffer output; /* with room for a 0 after it; the caller frees it */
} inflater;

/* `packed` is lent until the end, and `self` must not move. */
void inflater_begin(inflater *self, rota_bytes packed);

/* Goes on until the data ends, which it returns, or the output is past `most`. */
bool inflater_run(inflater *self, size_t most);

/* Fails with ROTA_LIMIT if the output is past `most`, ROTA_INVALID or ROTA_NO_MEMORY. */
rota_status inflater_end(inflater *self, size_t most, rota_error *error);

#endif
