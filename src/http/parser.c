/* From bytes to requests. llhttp pauses at the end of a head and of a body, so that no handler runs
 * inside it. */
#include "http/connection.h"

#include <ctype.h>
#include <strings.h>

static http_connection *connection_of(llhttp_t *parser) {
    return ROTA_CONTAINER(parser, http_connection, parser);
}

/* Trailers come here too, and are dropped. */
static int add_text(llhttp_t *parser, const char *text, size_t size) {
    http_connection *self = connection_of(parser);
    if (self->input == HTTP_IN_HEAD)
        buffer_add(&self->request->head, text, size);
    return HPE_OK;
}

static int end_text(llhttp_t *parser) {
    http_connection *self = connection_of(parser);
    if (self->input == HTTP_IN_HEAD) {
        buffer_add(&self->request->head, "", 1);
        self->request->text_start = self->request->head.size;
    }
    return HPE_OK;
}

static int end_name(llhttp_t *parser) {
    http_connection *self = connection_of(parser);
    http_request *request = self->request;
    if (self->input == HTTP_IN_HEAD)
        request->name_lengths |= (uint64_t)1 << (request->head.size - request->text_start) % 64;
    return end_text(parser);
}

static int end_value(llhttp_t *parser) {
    http_connection *self = connection_of(parser);
    if (self->input != HTTP_IN_HEAD || self->request->head.has_failed)
        return HPE_OK;
    buffer *head = &self->request->head;
    while (head->data[head->size - 1] == ' ' || head->data[head->size - 1] == '\t')
        head->size--;
    self->header_count++;
    return end_text(parser);
}

static int add_body(llhttp_t *parser, const char *data, size_t size) {
    http_connection *self = connection_of(parser);
    self->body_bytes += size;
    if (self->body_bytes > http_body_limit(self))
        return HPE_USER;
    if (self->request && self->request->stage == HTTP_READING_BODY)
        http_add_to_body(self->request, (rota_bytes){data, size});
    return HPE_OK;
}

static int pause_parser(llhttp_t *parser) {
    parser->upgrade = 0; /* an offer of another protocol is ignored */
    return HPE_PAUSED;
}

static int end_chunk(llhttp_t *parser) {
    if (parser->flags & F_TRAILING)
        return HPE_OK;
    connection_of(parser)->chunk = HTTP_CHUNK_SIZE;
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_url = add_text,
    .on_url_complete = end_text,
    .on_header_field = add_text,
    .on_header_field_complete = end_name,
    .on_header_value = add_text,
    .on_header_value_complete = end_value,
    .on_headers_complete = pause_parser,
    .on_body = add_body,
    .on_chunk_complete = end_chunk,
    .on_message_complete = pause_parser,
};

void http_expect_request(http_connection *self) {
    llhttp_init(&self->parser, HTTP_REQUEST, &settings);
    self->input = HTTP_IN_HEAD;
    self->head_bytes = self->header_count = self->body_bytes = 0;
}

static void split_target(http_request *request) {
    char *target = request->head.data;
    request->headers = target + strlen(target) + 1;
    char *end = target + strcspn(target, "?#");
    request->query = *end == '?' ? end + 1 : "";
    *strchrnul(end, '#') = '\0';
    *end = '\0';
    request->path = target;
    const char *scheme_end = *target == '/' ? NULL : strstr(target, "://");
    if (!scheme_end)
        return;
    const char *authority = scheme_end + strlen("://"), *path = strchrnul(authority, '/');
    size_t size = (size_t)(path - authority);
    request->authority = memmove(target, authority, size);
    target[size] = '\0';
    request->path = *path ? path : "/";
}

static void describe_request(http_connection *self) {
    http_request *request = self->request;
    const llhttp_t *parser = &self->parser;
    request->is_head = parser->method == HTTP_HEAD;
    request->method = llhttp_method_name(request->is_head ? HTTP_GET : parser->method);
    request->is_http_1_0 = parser->http_minor == 0;
    request->declared_size = parser->flags & F_CHUNKED ? SIZE_MAX : parser->content_length;
    split_target(request);
    self->is_last = self->client_closes = !llhttp_should_keep_alive(parser);
}

/* llhttp has refused two lengths, and a length beside an encoding. */
static bool has_clear_framing(const http_connection *self) {
    const char *encoding = http_header(self->request, "Transfer-Encoding");
    return !encoding || (self->parser.flags & F_CHUNKED && !self->request->is_http_1_0 &&
                         strcasecmp(encoding, "chunked") == 0);
}

static void refuse_large_body(http_connection *self) {
    http_refuse(self, 413, "the body is past the limit of %zu bytes%s", http_body_limit(self),
                self->net.is_local ? "" : " (--max-body raises it)");
}

static void show_request(http_connection *self) {
    http_request *request = self->request;
    bool has_body = request->declared_size > 0;
    self->input = has_body ? HTTP_IN_BODY : HTTP_IN_PAUSED;
    self->chunk = self->parser.flags & F_CHUNKED ? HTTP_CHUNK_SIZE : HTTP_CHUNK_NONE;
    request->stage = HTTP_HANDLING;
    http_retain(request);
    self->server->on_headers(request, self->server->context);
    if (!has_body && request->stage == HTTP_READING_BODY)
        http_finish_body(request);
    http_release(request);
}

static void finish_head(http_connection *self) {
    describe_request(self);
    const http_request *request = self->request;
    const char *expectation = request->is_http_1_0 ? NULL : http_header(request, "Expect");
    self->awaits_continue = expectation && request->declared_size > 0;
    if (self->parser.http_major != 1)
        http_refuse(self, 400, "the request is not HTTP/1.0 or HTTP/1.1");
    else if (!has_clear_framing(self))
        http_refuse(self, 400, "the Transfer-Encoding must be chunked, and needs HTTP/1.1");
    else if (self->parser.content_length > http_body_limit(self))
        refuse_large_body(self);
    else if (expectation && strcasecmp(expectation, "100-continue") != 0)
        http_refuse(self, 417, "the Expect header must be 100-continue");
    else
        show_request(self);
}

static void finish_message(http_connection *self) {
    self->input = HTTP_IN_PAUSED;
    self->awaits_continue = false;
    if (self->request && self->request->stage == HTTP_READING_BODY)
        http_finish_body(self->request);
}

/* The ends of lines do not count. */
static bool has_long_head(const http_connection *self) {
    return self->head_bytes > MAX_HEADER_BYTES + strlen("\r\n") * (self->header_count + 2);
}

/* Parses up to the end of a head, a chunk or a body, and returns how much that took. */
static size_t parse_part(http_connection *self, rota_bytes input) {
    llhttp_t *parser = &self->parser;
    bool is_head = self->input == HTTP_IN_HEAD;
    llhttp_errno_t outcome = llhttp_execute(parser, input.data, input.size);
    bool is_paused = outcome == HPE_PAUSED;
    size_t taken = is_paused ? (size_t)(llhttp_get_error_pos(parser) - input.data) : input.size;
    llhttp_resume(parser);
    self->head_bytes += is_head ? taken : 0;
    if (self->body_bytes > http_body_limit(self))
        refuse_large_body(self);
    else if (outcome != HPE_OK && !is_paused)
        http_refuse(self, 400, "the request is not valid HTTP: %s",
                    llhttp_get_error_reason(parser));
    else if (is_head && has_long_head(self))
        http_refuse(self, 400, "the request line and headers are past the limit of %d KiB",
                    MAX_HEADER_BYTES >> 10);
    else if (is_head && self->request->head.has_failed)
        http_refuse(self, 503, "out of memory");
    else if (is_paused && self->chunk == HTTP_CHUNK_NONE)
        (is_head ? finish_head : finish_message)(self);
    return taken;
}

/* Extensions are skipped here, since llhttp refuses some valid ones: any with a space, and in
 * version 8 any with a quote. It still parses the size and the end of the line. */
static size_t parse_chunk_line(http_connection *self, rota_bytes input) {
    unsigned char next = (unsigned char)*input.data;
    bool is_space = next == ' ' || next == '\t';
    if (next == '\r') {
        self->chunk = HTTP_CHUNK_NONE;
        return 0;
    }
    if (self->chunk == HTTP_CHUNK_SIZE && isxdigit(next))
        return parse_part(self, (rota_bytes){input.data, 1});
    if (self->chunk == HTTP_CHUNK_EXTENSION ? next < ' ' && !is_space : next != ';' && !is_space)
        http_refuse(self, 400, "the request is not valid HTTP: a chunk has a bad first line");
    else if (self->chunk != HTTP_CHUNK_EXTENSION)
        self->chunk = is_space ? HTTP_CHUNK_SPACE : HTTP_CHUNK_EXTENSION;
    return 1;
}

size_t http_parse(http_connection *self, rota_bytes input) {
    if (self->net.is_excess && self->input != HTTP_IN_ENDED)
        http_refuse(self, 503, "too many connections");
    size_t taken = 0;
    while (taken < input.size && self->input != HTTP_IN_ENDED && !self->net.is_broken) {
        if (self->input == HTTP_IN_PAUSED) {
            if (self->request || self->is_last || net_output_size(&self->net) > 0)
                return taken;
            http_expect_request(self);
        }
        rota_bytes rest = {input.data + taken, input.size - taken};
        if (self->input == HTTP_IN_HEAD && !self->request && !http_begin_request(self))
            http_refuse(self, 503, "out of memory");
        else
            taken += (self->chunk == HTTP_CHUNK_NONE ? parse_part : parse_chunk_line)(self, rest);
    }
    return input.size;
}
