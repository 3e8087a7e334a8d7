/* A call's life: its headers, its timeouts and its end. */
#include "grpc/connection.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define CONTENT_TYPE "application/grpc"

enum {
    MOST_TIMEOUT_DIGITS = 8,
    STATUS_ROOM = 1024
};

grpc_call *grpc_begin_call(grpc_connection *connection, int32_t id) {
    grpc_call *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (grpc_call){connection, .id = id, .references = 1};
    STAILQ_INIT(&self->waiting);
    STAILQ_INIT(&self->replies);
    TAILQ_INSERT_TAIL(&connection->calls, self, link);
    connection->open_count++;
    return self;
}

void grpc_retain(grpc_call *self) {
    self->references++;
}

void grpc_release(grpc_call *self) {
    ROTA_ASSERT(self->references > (self->id ? 1 : 0));
    if (--self->references > 0)
        return;
    grpc_connection *connection = self->connection;
    TAILQ_REMOVE(&connection->calls, self, link);
    if (self->handlers)
        grpc_let_go(connection, CALL_BYTES);
    free(self->text);
    free(self);
    if (connection->net.fd < 0)
        net_wake(&connection->net);
}

void grpc_each_call(grpc_connection *connection, void (*visit)(grpc_call *, uint64_t),
                    uint64_t now) {
    for (grpc_call *each = TAILQ_FIRST(&connection->calls), *next; each; each = next) {
        grpc_retain(each);
        if (each->id)
            visit(each, now);
        next = TAILQ_NEXT(each, link);
        grpc_release(each);
    }
}

void grpc_close_call(grpc_call *self) {
    self->has_ended = true;
    self->id = 0;
    self->connection->open_count--;
    if (self->is_public && self->connection->public_count-- > OWN_PUBLIC_CALLS)
        self->connection->server->further_public_count--;
    grpc_drop_input(self);
    grpc_drop_replies(self);
    if (self->handlers && self->handlers->on_close)
        self->handlers->on_close(self, self->context);
    grpc_release(self);
}

/* Without memory for the text, the code goes alone. */
static char *percent_encode(const char *text) {
    size_t size = strnlen(text, STATUS_ROOM);
    char *encoded = malloc(3 * size + 1), *to = encoded;
    for (size_t i = 0; encoded && i < size; i++) {
        unsigned char each = (unsigned char)text[i];
        bool is_inner_space = each == ' ' && i > 0 && i + 1 < size;
        if ((each > ' ' && each <= '~' && each != '%') || is_inner_space)
            *to++ = (char)each;
        else
            to += sprintf(to, "%%%02X", each);
    }
    if (encoded)
        *to = '\0';
    return encoded;
}

static void finish(grpc_call *self, const char *http_status, grpc_code code, const char *text) {
    self->has_ended = true;
    self->code = code;
    self->text = text ? percent_encode(text) : NULL;
    grpc_drop_input(self);
    grpc_send_status(self, http_status);
}

void grpc_finish(grpc_call *self, grpc_code code, const char *text) {
    if (!self->has_ended)
        finish(self, "200", code, text);
}

void grpc_refuse(grpc_call *self, grpc_code code, const char *format, ...) {
    if (self->has_ended)
        return;
    const grpc_server *server = self->connection->server;
    char text[STATUS_ROOM];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (server->on_refusal)
        server->on_refusal(server->context, code, text);
    finish(self, "200", code, text);
}

const char *grpc_header(const grpc_call *self, const char *name) {
    const buffer *all = &self->connection->headers;
    for (size_t at = 0, length = strlen(name); at < all->size;) {
        const char *each = all->data + at;
        size_t each_length = strlen(each);
        if (each_length == length && memcmp(each, name, length) == 0)
            return each + length + 1;
        at += each_length + strlen(each + each_length + 1) + 2;
    }
    return NULL;
}

static bool is_grpc(const grpc_call *self) {
    const char *type = grpc_header(self, "content-type"), *method = grpc_header(self, ":method");
    if (!type || !method || strcmp(method, "POST") != 0 ||
        strncmp(type, CONTENT_TYPE, strlen(CONTENT_TYPE)) != 0)
        return false;
    const char *rest = type + strlen(CONTENT_TYPE);
    return !*rest || *rest == ';' || strncmp(rest, "+proto", strlen("+proto")) == 0;
}

static bool read_timeout(grpc_call *self, const char *text) {
    static const char units[] = "numSMH";
    static const uint64_t unit_ns[] = {1, 1000, 1000000, 1000000000, 60000000000, 3600000000000};
    size_t digits = strspn(text, "0123456789");
    const char *unit = text[digits] ? strchr(units, text[digits]) : NULL;
    if (digits == 0 || digits > MOST_TIMEOUT_DIGITS || !unit || text[digits + 1])
        return false;
    uint64_t count = strtoull(text, NULL, 10), each_ns = unit_ns[unit - units];
    if (count < INT64_MAX / 2 / each_ns) /* or else it is longer than a century */
        self->deadline = rota_after(count * each_ns);
    return true;
}

void grpc_show_call(grpc_call *self) {
    grpc_connection *connection = self->connection;
    if (connection->has_long_headers) {
        grpc_refuse(self, GRPC_RESOURCE_EXHAUSTED, "the metadata is past the limit of %d KiB",
                    MAX_HEADER_BYTES >> 10);
        return;
    }
    if (connection->headers.has_failed || connection->net.is_excess) {
        grpc_refuse(self, GRPC_UNAVAILABLE,
                    connection->net.is_excess ? "too many connections" : "out of memory");
        if (connection->farewell == GRPC_STAYING)
            grpc_say_farewell(connection);
        return;
    }
    const char *encoding = grpc_header(self, "grpc-encoding");
    const char *timeout = grpc_header(self, "grpc-timeout");
    self->may_be_compressed = encoding && strcmp(encoding, "identity") != 0;
    if (!is_grpc(self))
        finish(self, "415", GRPC_INVALID_ARGUMENT,
               "this port speaks only gRPC: a call is a POST of " CONTENT_TYPE);
    else if (self->may_be_compressed && strcmp(encoding, "gzip") != 0 &&
             strcmp(encoding, "deflate") != 0)
        grpc_refuse(self, GRPC_UNIMPLEMENTED,
                    "the grpc-encoding must be gzip or deflate, not \"%.40s\"", encoding);
    else if (timeout && !read_timeout(self, timeout))
        grpc_refuse(self, GRPC_INVALID_ARGUMENT,
                    "the grpc-timeout must be up to 8 digits and a unit, not \"%.40s\"", timeout);
    else
        connection->server->on_call(self, connection->server->context);
    ROTA_ASSERT(self->handlers || self->has_ended);
    net_empty_buffer(connection->net.server, &connection->headers);
}

bool grpc_accept(grpc_call *self, size_t most_bytes, const grpc_handlers *handlers, void *context) {
    rota_error error;
    if (grpc_hold(self->connection, CALL_BYTES, &error) != ROTA_OK) {
        grpc_refuse(self, GRPC_UNAVAILABLE, "%s", error.message);
        return false;
    }
    self->most_bytes = rota_min(most_bytes, self->connection->net.server->options.max_body);
    grpc_set_handlers(self, handlers, context);
    return true;
}

bool grpc_count_public(grpc_call *self) {
    grpc_connection *connection = self->connection;
    bool is_further = connection->public_count >= OWN_PUBLIC_CALLS;
    if (is_further && connection->server->further_public_count == MAX_FURTHER_PUBLIC_CALLS) {
        grpc_refuse(self, GRPC_UNAVAILABLE, "too many health checks are open on this connection");
        return false;
    }
    connection->server->further_public_count += is_further;
    connection->public_count++;
    return self->is_public = true;
}

void grpc_set_handlers(grpc_call *self, const grpc_handlers *handlers, void *context) {
    self->handlers = handlers;
    self->context = context;
}

rota_deadline grpc_deadline(const grpc_call *self) {
    return self->deadline;
}

/* Reading the clock only here keeps that off the path of a call. */
static bool has_stalled(const grpc_call *self, bool waits, uint64_t *since, uint64_t now) {
    *since = !waits ? 0 : *since ? *since : now;
    return waits && now - *since > self->connection->net.server->options.idle_ns;
}

void grpc_sweep_call(grpc_call *self, uint64_t now) {
    grpc_connection *connection = self->connection;
    if (has_stalled(self, self->unsent_bytes > 0 || self->has_ended, &self->output_stalled_at,
                    now)) {
        grpc_refuse(self, GRPC_CANCELLED, "the client stopped reading");
        bool is_reset =
            nghttp2_submit_rst_stream(connection->session, 0, self->id, NGHTTP2_CANCEL) == 0;
        (is_reset ? net_wake : net_break)(&connection->net);
    } else if (has_stalled(self, grpc_awaits_input(self), &self->input_stalled_at, now)) {
        if (self->handlers)
            grpc_refuse(self, GRPC_DEADLINE_EXCEEDED,
                        "the message did not come whole in time (--idle-timeout allows more)");
        else /* no other frame can come before the end of its headers */
            net_break(&connection->net);
    } else if (self->deadline && now > self->deadline) {
        grpc_finish(self, GRPC_DEADLINE_EXCEEDED, "the call's deadline passed");
    }
}
