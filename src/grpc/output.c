/* From replies and a status to frames. */
#include "grpc/connection.h"

#include <stdlib.h>

_Static_assert(offsetof(grpc_reply, data) == offsetof(grpc_reply, prefix) + PREFIX_BYTES,
               "a reply is sent as one piece");

enum {
    ANSWER_HEADERS = 3,
    STATUS_HEADERS = 2
};

grpc_reply *grpc_new_reply(size_t size) {
    grpc_reply *self = size <= INT32_MAX ? malloc(sizeof *self + size) : NULL;
    if (!self)
        return NULL;
    self->size = size;
    self->prefix[0] = 0;
    for (int i = 1; i < PREFIX_BYTES; i++)
        self->prefix[i] = (uint8_t)(size >> 8 * (PREFIX_BYTES - 1 - i));
    return self;
}

static void free_reply(const grpc_call *self, grpc_reply *reply) {
    buffer memory = {(char *)reply, .room = sizeof *reply + reply->size};
    net_empty_buffer(self->connection->net.server, &memory);
    buffer_free(&memory);
}

static void drop_first(grpc_call *self) {
    grpc_reply *first = STAILQ_FIRST(&self->replies);
    STAILQ_REMOVE_HEAD(&self->replies, link);
    self->sent_of_first = 0;
    free_reply(self, first);
}

static bool falls_below(size_t *count, size_t less, size_t limit) {
    bool was_past = *count >= limit;
    *count -= less;
    return was_past && *count < limit;
}

static void uncount_unsent(grpc_call *self, size_t size) {
    if (falls_below(&self->unsent_bytes, size, MAX_UNSENT_BEFORE_PAUSE))
        grpc_make_due(self);
    if (!falls_below(&self->connection->unsent_bytes, size, MAX_UNSENT_PER_CONNECTION))
        return;
    grpc_call *each;
    TAILQ_FOREACH(each, &self->connection->calls, link) {
        if (each->handlers)
            grpc_make_due(each);
    }
}

void grpc_drop_replies(grpc_call *self) {
    while (!STAILQ_EMPTY(&self->replies))
        drop_first(self);
    uncount_unsent(self, self->unsent_bytes);
}

void grpc_copy_replies(grpc_call *self, size_t size, buffer *to) {
    uncount_unsent(self, size);
    self->output_stalled_at = 0;
    while (size > 0) {
        const grpc_reply *first = STAILQ_FIRST(&self->replies);
        size_t left = PREFIX_BYTES + first->size - self->sent_of_first;
        size_t count = rota_min(size, left);
        buffer_add(to, (const char *)first + offsetof(grpc_reply, prefix) + self->sent_of_first,
                   count);
        self->sent_of_first += count;
        size -= count;
        if (count == left)
            drop_first(self);
    }
}

/* The value must be a constant, unless it is to be copied. */
static nghttp2_nv header(const char *name, const char *value, bool is_copied) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NO_COPY_NAME |
                            (is_copied ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NO_COPY_VALUE)};
}

static void write_answer(const char *http_status, nghttp2_nv headers[ANSWER_HEADERS]) {
    headers[0] = header(":status", http_status, false);
    headers[1] = header("content-type", "application/grpc", false);
    headers[2] = header("grpc-accept-encoding", "identity,deflate,gzip", false);
}

/* Returns how many it wrote. */
static size_t write_status(const grpc_call *self, nghttp2_nv headers[STATUS_HEADERS]) {
    static const char codes[][3] = {"0", "1",  "2",  "3",  "4",  "5",  "6",  "7", "8",
                                    "9", "10", "11", "12", "13", "14", "15", "16"};
    headers[0] = header("grpc-status", codes[self->code], false);
    if (self->text)
        headers[1] = header("grpc-message", self->text, true);
    return self->text ? 2 : 1;
}

static ssize_t offer_data(nghttp2_session *session, int32_t id, uint8_t *unused, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *context) {
    (void)unused;
    (void)context;
    const grpc_call *self = source->ptr;
    size_t size = rota_min(room, self->unsent_bytes);
    if (size > 0)
        *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (!self->has_ended || size < self->unsent_bytes)
        return size > 0 ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    nghttp2_nv trailers[STATUS_HEADERS];
    if (nghttp2_submit_trailer(session, id, trailers, write_status(self, trailers)) != 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    return (ssize_t)size;
}

static void go_on(grpc_call *self, const char *http_status) {
    grpc_connection *connection = self->connection;
    nghttp2_session *session = connection->session;
    if (!session)
        return;
    int outcome;
    if (self->has_answered) {
        outcome = nghttp2_session_resume_data(session, self->id); /* it may not be deferred */
    } else {
        nghttp2_nv headers[ANSWER_HEADERS + STATUS_HEADERS];
        write_answer(http_status, headers);
        size_t more = self->has_ended ? write_status(self, headers + ANSWER_HEADERS) : 0;
        nghttp2_data_provider data = {{.ptr = self}, offer_data};
        outcome = nghttp2_submit_response(session, self->id, headers, ANSWER_HEADERS + more,
                                          self->has_ended ? NULL : &data);
        self->has_answered = true;
    }
    (nghttp2_is_fatal(outcome) ? net_break : net_wake)(&connection->net);
}

void grpc_send(grpc_call *self, grpc_reply *reply) {
    if (self->has_ended) {
        free_reply(self, reply);
        return;
    }
    bool was_quiet = self->unsent_bytes == 0;
    STAILQ_INSERT_TAIL(&self->replies, reply, link);
    self->unsent_bytes += PREFIX_BYTES + reply->size;
    self->connection->unsent_bytes += PREFIX_BYTES + reply->size;
    if (was_quiet)
        go_on(self, "200");
}

size_t grpc_unsent_bytes(const grpc_call *self) {
    return self->unsent_bytes;
}

void grpc_send_status(grpc_call *self, const char *http_status) {
    if (self->unsent_bytes == 0)
        go_on(self, http_status);
}
