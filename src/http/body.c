/* A request's body: held within the server's limit, and inflated once it is whole. */
#include "http/connection.h"
#include "http/inflater.h"

#include <stdlib.h>
#include <strings.h>

static size_t most_held(const http_server *server) {
    return rota_max(MAX_BODY_BYTES_HELD, server->options.max_body);
}

/* These three refuse the request if they return false. */

static bool check_room(http_request *self, size_t size) {
    const http_server *server = self->server;
    if (self->is_local || size <= SMALL_BODY_BYTES ||
        server->body_bytes - self->counted_size + size <= most_held(server))
        return true;
    http_reply_error(self, 503, "the server holds its limit of %zu MiB of request bodies",
                     most_held(server) >> 20);
    return false;
}

static bool refuse_for_memory(http_request *self) {
    const http_options *options = &self->server->options;
    http_empty_buffer(self->server, &self->body);
    http_reply_error(self, 503, "out of memory");
    options->log("out-of-memory", NULL, "a request's body was refused");
    return false;
}

/* A small body is not counted. Its room never passes `most`, and the 0 after it. */
static bool append(http_request *self, rota_bytes piece, size_t most) {
    buffer *body = &self->body;
    size_t size = body->size + piece.size;
    if (!check_room(self, size))
        return false;
    if (size >= body->room) {
        size_t room = rota_max(size, rota_min(2 * body->room, most)) + 1;
        char *data = realloc(body->data, room);
        if (!data)
            return refuse_for_memory(self);
        body->data = data;
        body->room = room;
    }
    memcpy(body->data + body->size, piece.data, piece.size);
    body->data[body->size = size] = '\0';
    if (!self->is_local && size > SMALL_BODY_BYTES) {
        self->server->body_bytes += size - self->counted_size;
        self->counted_size = size;
    }
    return true;
}

void http_add_to_body(http_request *self, rota_bytes piece) {
    append(self, piece, rota_min(self->declared_size, http_body_limit(self->connection)));
}

static void show_body(http_request *self) {
    self->stage = HTTP_HANDLING;
    http_retain(self);
    self->on_body(self, self->body_context);
    http_release(self);
}

typedef struct inflation {
    work_item item;
    http_request *request;
    inflater inflater;
} inflation;

static void inflate_rest(work_item *item) {
    inflation *self = ROTA_CONTAINER(item, inflation, item);
    inflater_run(&self->inflater, self->request->server->options.max_body);
}

static void after_inflating(work_item *item) {
    inflation *done = ROTA_CONTAINER(item, inflation, item);
    http_request *self = done->request;
    http_server *server = self->server;
    rota_error error;
    rota_status status = inflater_end(&done->inflater, server->options.max_body, &error);
    http_empty_buffer(server, &self->body);
    buffer_free(&self->body);
    self->body = done->inflater.output;
    free(done);
    server->body_bytes -= self->counted_size;
    self->counted_size = 0;
    if (status == ROTA_NO_MEMORY)
        refuse_for_memory(self);
    else if (status != ROTA_OK)
        http_reply_error(self, 400, "%s", error.message);
    else if (append(self, (rota_bytes){"", 0}, 0))
        show_body(self);
}

/* Inflating as it came would let a few bytes, and then silence, hold much memory. */
static void inflate_body(http_request *self) {
    const http_options *options = &self->server->options;
    inflation *begun = malloc(sizeof *begun);
    if (!begun) {
        refuse_for_memory(self);
        return;
    }
    self->stage = HTTP_HANDLING;
    begun->request = self;
    inflater_begin(&begun->inflater, (rota_bytes){self->body.data, self->body.size});
    if (self->body.size < LARGE_WORK_BYTES && inflater_run(&begun->inflater, LARGE_WORK_BYTES))
        after_inflating(&begun->item);
    else
        work_queue_post(options->work, &begun->item, options->max_body, inflate_rest,
                        after_inflating);
}

void http_finish_body(http_request *self) {
    if (self->is_compressed)
        inflate_body(self);
    else if (append(self, (rota_bytes){"", 0}, 0))
        show_body(self);
}

static void send_continue(http_connection *connection) {
    connection->awaits_continue = false;
    buffer_add_text(&connection->output, "HTTP/1.1 100 Continue\r\n\r\n");
    connection->output.has_failed = false; /* a client that is not told sends all the same */
    http_flush(connection);
}

void http_read_body(http_request *self, http_handler *on_body, void *context) {
    ROTA_ASSERT(self->stage == HTTP_HANDLING && !self->on_body && self->connection->is_running);
    const char *encoding = http_header(self, "Content-Encoding");
    self->is_compressed = encoding && strcasecmp(encoding, "identity") != 0;
    if (self->is_compressed && strcasecmp(encoding, "gzip") != 0 &&
        strcasecmp(encoding, "deflate") != 0) {
        http_reply_error(self, 400, "the Content-Encoding must be gzip or deflate, not \"%s\"",
                         encoding);
        return;
    }
    if (self->declared_size != SIZE_MAX && !check_room(self, self->declared_size))
        return;
    self->stage = HTTP_READING_BODY;
    self->on_body = on_body;
    self->body_context = context;
    if (self->connection->awaits_continue)
        send_continue(self->connection);
}

rota_bytes http_body(const http_request *self) {
    return (rota_bytes){self->on_body ? self->body.data : "", self->body.size};
}
