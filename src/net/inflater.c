#include "net/inflater.h"

#include "base/checked.h"

#include <limits.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    PIECE_BYTES = 16 << 10
};

typedef struct inflater {
    work_item item;
    z_stream stream;
    int outcome;
    buffer output;
    size_t most;
    inflated_handler *after;
    void *context;
} inflater;

/* Goes on until the data ends, which it returns, or the output is past `most`. */
static bool run(inflater *self, size_t most) {
    while (self->outcome == Z_OK && self->output.size <= most) {
        self->stream.next_out = (Bytef *)buffer_reserve(&self->output, PIECE_BYTES);
        self->stream.avail_out = PIECE_BYTES;
        self->outcome = self->stream.next_out ? inflate(&self->stream, Z_NO_FLUSH) : Z_MEM_ERROR;
        self->output.size += PIECE_BYTES - self->stream.avail_out;
    }
    return self->outcome != Z_OK;
}

static rota_status check(const inflater *self, size_t most, rota_error *error) {
    if (self->output.size > most)
        return rota_fail(error, ROTA_LIMIT,
                         "once inflated, the body is past the limit of %zu bytes", most);
    if (self->outcome == Z_MEM_ERROR)
        return rota_fail_memory(error);
    if (self->outcome != Z_STREAM_END || self->stream.avail_in > 0)
        return rota_fail(error, ROTA_INVALID, "the body is not whole gzip or deflate data");
    return ROTA_OK;
}

static void run_rest(work_item *item) {
    inflater *self = ROTA_CONTAINER(item, inflater, item);
    run(self, self->most);
}

static void end(work_item *item) {
    inflater *self = ROTA_CONTAINER(item, inflater, item);
    rota_error outcome = {0};
    inflateEnd(&self->stream);
    check(self, self->most, &outcome);
    self->after(self->context, self->output, &outcome);
    free(self);
}

void net_inflate(net_server *server, rota_bytes packed, size_t most, inflated_handler *after,
                 void *context) {
    inflater *self = malloc(sizeof *self);
    if (!self) {
        after(context, (buffer){0}, &(rota_error){ROTA_NO_MEMORY, "out of memory"});
        return;
    }
    *self = (inflater){.stream = {.next_in = (Bytef *)packed.data,
                                  .avail_in = (uInt)rota_min(packed.size, UINT_MAX)},
                       .most = most,
                       .after = after,
                       .context = context};
    self->outcome = inflateInit2(&self->stream, 32 + MAX_WBITS); /* with either header */
    if (packed.size < LARGE_WORK_BYTES && run(self, rota_min(most, LARGE_WORK_BYTES)))
        end(&self->item);
    else
        work_queue_post(server->options.work, &self->item, most, run_rest, end);
}
