/* A request's body: held within the server's limit, and inflated once it is whole. */
#include "http/connection.h"
#include "net/inflater.h"

#include <strings.h>

/* These three refuse the request if they return false. */

static bool check_room(http_request *self, size_t size) {
    rota_error error;
    if (self->is_local ||
        net_check_room(self->server->transport.net, self->counted_size, size, &error) == ROTA_OK)
        return true;
    http_reply_error(self, 503, "%s", error.message);
    return false;
}

static bool refuse_for_memory(http_request *self) {
    net_server *net = self->server->transport.net;
    net_empty_buffer(net, &self->body);
    http_reply_error(self, 503, "out of memory");
    net->options.log("out-of-memory", NULL, "a request's body was refused");
    return false;
}

static bool append(http_request *self, rota_bytes piece, size_t most) {
    if (!check_room(self, self->body.size + piece.size))
        return false;
    if (!net_append(&self->body, piece, most))
        return refuse_for_memory(self);
    if (!self->is_local)
        net_count_held(self->server->transport.net, &self->counted_size, self->body.size);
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

static void after_inflating(void *context, buffer output, const rota_error *outcome) {
    http_request *self = context;
    net_server *net = self->server->transport.net;
    net_empty_buffer(net, &self->body);
    buffer_free(&self->body);
    self->body = output;
    net_count_held(net, &self->counted_size, 0);
    if (outcome->status == ROTA_NO_MEMORY)
        refuse_for_memory(self);
    else if (outcome->status != ROTA_OK)
        http_reply_error(self, 400, "%s", outcome->message);
    else if (append(self, (rota_bytes){"", 0}, 0))
        show_body(self);
}

/* Inflating as it came would let a few bytes, and then silence, hold much memory. */
static void inflate_body(http_request *self) {
    net_server *net = self->server->transport.net;
    self->stage = HTTP_HANDLING;
    net_inflate(net, (rota_bytes){self->body.data, self->body.size}, net->options.max_body,
                after_inflating, self);
}

void http_finish_body(http_request *self) {
    if (self->is_compressed)
        inflate_body(self);
    else if (append(self, (rota_bytes){"", 0}, 0))
        show_body(self);
}

static void send_continue(http_connection *connection) {
    connection->awaits_continue = false;
    buffer_add_text(&connection->net.output, "HTTP/1.1 100 Continue\r\n\r\n");
    connection->net.output.has_failed = false; /* a client that is not told sends all the same */
    net_flush(&connection->net);
}

void http_read_body(http_request *self, http_handler *on_body, void *context) {
    ROTA_ASSERT(self->stage == HTTP_HANDLING && !self->on_body && self->connection->net.is_running);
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
