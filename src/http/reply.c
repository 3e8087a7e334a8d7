/* From replies to bytes. */
#include "http/connection.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    COPIED_BODY_BYTES = 2 << 10 /* a longer reply is sent from where it was written */
};

#define FIXED_REPLY(status, length, text)                                                          \
    "HTTP/1.1 " status "\r\nConnection: close\r\nContent-Type: application/json\r\n"               \
    "X-Content-Type-Options: nosniff\r\nContent-Length: " #length "\r\n\r\n{\"error\":\"" text     \
    "\"}"
#define UNAVAILABLE "503 Service Unavailable\r\nRetry-After: 1"

static rota_bytes bytes_of(const char *text) {
    return (rota_bytes){text, strlen(text)};
}

rota_bytes http_fixed_refusal(bool is_for_memory) {
    return bytes_of(is_for_memory ? FIXED_REPLY(UNAVAILABLE, 25, "out of memory")
                                  : FIXED_REPLY(UNAVAILABLE, 32, "too many connections"));
}

static const char *reason_for(int code) {
    static const struct {
        int code;
        const char *text;
    } reasons[] = {{200, "OK"},
                   {400, "Bad Request"},
                   {401, "Unauthorized"},
                   {403, "Forbidden"},
                   {404, "Not Found"},
                   {405, "Method Not Allowed"},
                   {409, "Conflict"},
                   {413, "Content Too Large"},
                   {417, "Expectation Failed"},
                   {500, "Internal Server Error"},
                   {503, "Service Unavailable"}};
    for (size_t i = 0; i < ROTA_COUNT(reasons); i++)
        if (reasons[i].code == code)
            return reasons[i].text;
    return "";
}

static const char *date_now(http_server *server) {
    time_t now = time(NULL);
    struct tm parts;
    if (now != server->date_time && gmtime_r(&now, &parts)) {
        server->date_time = now;
        strftime(server->date, sizeof server->date, "%a, %d %b %Y %H:%M:%S GMT", &parts);
    }
    return server->date;
}

static void add_number(buffer *to, size_t number, unsigned base) {
    char digits[24], *first = digits + sizeof digits;
    do
        *--first = "0123456789abcdef"[number % base];
    while ((number /= base) > 0);
    buffer_add(to, first, (size_t)(digits + sizeof digits - first));
}

/* All but the framing and the empty line. */
static void add_head(http_request *self, int code, const char *content_type) {
    http_connection *connection = self->connection;
    buffer *to = &connection->net.output;
    /* A client that was not told to continue may send its body, or may not. */
    connection->is_last |= self->server->transport.net->is_draining || connection->awaits_continue;
    buffer_add_text(to, "HTTP/1.1 ");
    add_number(to, (size_t)code, 10);
    buffer_add_text(to, " ");
    buffer_add_text(to, reason_for(code));
    buffer_add_text(to, "\r\nDate: ");
    buffer_add_text(to, date_now(self->server));
    if (content_type) {
        buffer_add_text(to, "\r\nContent-Type: ");
        buffer_add_text(to, content_type);
    }
    buffer_add_text(to, "\r\nX-Content-Type-Options: nosniff\r\n");
    if (connection->is_last)
        buffer_add_text(to, "Connection: close\r\n");
    else if (self->is_http_1_0)
        buffer_add_text(to, "Connection: keep-alive\r\n");
    buffer_add(to, self->reply_headers.data, self->reply_headers.size);
}

void http_add_header(http_request *self, const char *name, const char *value) {
    buffer *to = &self->reply_headers;
    buffer_add_text(to, name);
    buffer_add_text(to, ": ");
    buffer_add(to, value, strcspn(value, "\r\n"));
    buffer_add_text(to, "\r\n");
}

buffer *http_output(http_request *self) {
    return &self->output;
}

/* The connection's event has nothing to do if the reply has gone and no input waits. */
static void end_reply(http_request *self) {
    http_connection *connection = self->connection;
    connection->is_last |= self->server->transport.net->is_draining;
    http_end_request(self);
    net_flush(&connection->net);
    bool is_sent = net_output_size(&connection->net) == 0;
    if (!is_sent)
        net_restart_timeout(&connection->net);
    if (!is_sent || connection->is_last || connection->net.has_hung_up ||
        connection->pipelined.size > 0)
        net_wake(&connection->net);
}

static void add_body(http_request *self) {
    http_connection *connection = self->connection;
    if (self->output.size <= COPIED_BODY_BYTES) {
        buffer_add(&connection->net.output, self->output.data, self->output.size);
        return;
    }
    buffer unused = connection->net.tail_memory;
    connection->net.tail_memory = self->output;
    connection->net.tail = (rota_bytes){self->output.data, self->output.size};
    self->output = unused;
}

static void add_reply(http_request *self, int code, const char *content_type) {
    http_connection *connection = self->connection;
    buffer *to = &connection->net.output;
    size_t start = to->size;
    to->has_failed = self->output.has_failed || self->reply_headers.has_failed;
    add_head(self, code, content_type);
    buffer_add_text(to, "Content-Length: ");
    add_number(to, self->output.size, 10);
    buffer_add_text(to, "\r\n\r\n");
    if (!self->is_head)
        add_body(self);
    if (!to->has_failed)
        return;
    to->size = start;
    connection->net.tail = bytes_of(FIXED_REPLY("500 Internal Server Error", 25, "out of memory"));
    connection->is_last = true;
}

void http_reply(http_request *self, int code, const char *content_type) {
    ROTA_ASSERT(self->connection);
    if (self->stage == HTTP_STREAMING) /* only a cut can now show that something failed */
        net_break(&self->connection->net);
    if (!self->connection->net.is_broken)
        add_reply(self, code, content_type);
    end_reply(self);
}

void http_reply_json(http_request *self, int code, json_t *json) {
    buffer_add_json(&self->output, json);
    http_reply(self, code, "application/json");
}

void http_accept(http_request *self) {
    self->is_accepted = true;
}

void http_reply_error(http_request *self, int code, const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!self->is_accepted && self->server->on_refusal)
        self->server->on_refusal(self->server->context, self, code, text);
    if (code == 503)
        http_add_header(self, "Retry-After", "1");
    net_empty_buffer(self->server->transport.net, &self->output);
    http_reply_json(self, code, json_pack("{so}", "error", json_text(text)));
}

void http_refuse(http_connection *self, int code, const char *format, ...) {
    char text[256];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    bool is_unanswered = self->request ? !http_is_handled(self) : self->input == HTTP_IN_HEAD;
    self->input = HTTP_IN_ENDED;
    self->is_last = true;
    if (is_unanswered && (self->request || http_begin_request(self)))
        http_reply_error(self->request, code, "%s", text);
    else if (is_unanswered)
        self->net.tail = http_fixed_refusal(!self->net.is_excess);
    net_wake(&self->net);
}

/* HTTP/1.0 has no chunks, so there the close ends the body. */
static void add_chunk(http_request *self, const char *content_type) {
    http_connection *connection = self->connection;
    buffer *to = &connection->net.output;
    bool is_chunked = !self->is_http_1_0;
    if (net_output_size(&connection->net) == 0)
        net_restart_timeout(&connection->net);
    if (self->stage != HTTP_STREAMING) {
        connection->is_last |= !is_chunked;
        add_head(self, 200, content_type);
        buffer_add_text(to, is_chunked ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");
    }
    if (self->is_head || self->output.size == 0)
        return;
    if (is_chunked) {
        add_number(to, self->output.size, 16);
        buffer_add_text(to, "\r\n");
    }
    buffer_add(to, self->output.data, self->output.size);
    if (is_chunked)
        buffer_add_text(to, "\r\n");
}

/* The connection's event sends it, so that the chunks of one turn of the loop share a write. */
void http_send_chunk(http_request *self, const char *content_type) {
    http_connection *connection = self->connection;
    if (!connection->net.is_broken)
        add_chunk(self, content_type);
    if (self->output.has_failed || self->reply_headers.has_failed ||
        connection->net.output.has_failed)
        net_break(&connection->net);
    self->stage = HTTP_STREAMING;
    self->output.size = 0;
    net_wake(&connection->net);
}

size_t http_unsent_bytes(const http_request *self) {
    return self->connection ? net_output_size(&self->connection->net) : 0;
}

void http_end_chunks(http_request *self) {
    http_connection *connection = self->connection;
    http_send_chunk(self, NULL);
    if (!connection->net.is_broken && !self->is_http_1_0 && !self->is_head)
        buffer_add_text(&connection->net.output, "0\r\n\r\n");
    if (connection->net.output.has_failed)
        net_break(&connection->net);
    end_reply(self);
}
