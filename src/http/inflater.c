#include "http/inflater.h"

#include "base/checked.h"

#include <limits.h>

enum {
    PIECE_BYTES = 16 << 10
};

void inflater_begin(inflater *self, rota_bytes packed) {
    *self = (inflater){
        {.next_in = (Bytef *)packed.data, .avail_in = (uInt)rota_min(packed.size, UINT_MAX)}};
    self->outcome = inflateInit2(&self->stream, 32 + MAX_WBITS); /* with either header */
}

bool inflater_run(inflater *self, size_t most) {
    while (self->outcome == Z_OK && self->output.size <= most) {
        self->stream.next_out = (Bytef *)buffer_reserve(&self->output, PIECE_BYTES);
        self->stream.avail_out = PIECE_BYTES;
        self->outcome = self->stream.next_out ? inflate(&self->stream, Z_NO_FLUSH) : Z_MEM_ERROR;
        self->output.size += PIECE_BYTES - self->stream.avail_out;
    }
    return self->outcome != Z_OK;
}

rota_status inflater_end(inflater *self, size_t most, rota_error *error) {
    inflateEnd(&self->stream);
    if (self->output.size > most)
        return rota_fail(error, ROTA_LIMIT,
                         "once inflated, the body is past the limit of %zu bytes", most);
    if (self->outcome == Z_MEM_ERROR)
        return rota_fail_memory(error);
    if (self->outcome != Z_STREAM_END || self->stream.avail_in > 0)
        return rota_fail(error, ROTA_INVALID, "the body is not whole gzip or deflate data");
    return ROTA_OK;
}
