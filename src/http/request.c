/* A request's memory, and what a handler reads of it. */
#include "http/connection.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

enum {
#ifdef __SANITIZE_ADDRESS__
    SPARE_REQUESTS = 1 /* few, so that a use after the end is seen */
#else
    SPARE_REQUESTS = 256
#endif
};

http_request *http_begin_request(http_connection *connection) {
    http_server *server = connection->server;
    http_request *self = SLIST_FIRST(&server->spare_requests);
    if (self) {
        SLIST_REMOVE_HEAD(&server->spare_requests, link);
        server->spare_count--;
    } else if (!(self = calloc(1, sizeof *self))) {
        return NULL;
    }
    *self = (http_request){server,
                           connection,
                           .references = 1,
                           .is_local = connection->net.is_local,
                           .head = self->head,
                           .body = self->body,
                           .reply_headers = self->reply_headers,
                           .output = self->output};
    server->request_count++;
    return connection->request = self;
}

void http_end_request(http_request *self) {
    self->connection->request = NULL;
    self->connection = NULL;
    self->stage = HTTP_REPLIED;
    http_release(self);
}

static void free_request(http_request *self) {
    buffer_free(&self->head);
    buffer_free(&self->body);
    buffer_free(&self->reply_headers);
    buffer_free(&self->output);
    free(self);
}

void http_close(http_server *server) {
    for (http_request *each; (each = SLIST_FIRST(&server->spare_requests));) {
        SLIST_REMOVE_HEAD(&server->spare_requests, link);
        free_request(each);
    }
}

void http_retain(http_request *self) {
    ROTA_ASSERT(self->references > 0);
    self->references++;
}

void http_release(http_request *self) {
    ROTA_ASSERT(self->references > (self->connection ? 1 : 0));
    if (--self->references > 0)
        return;
    http_server *server = self->server;
    net_count_held(server->transport.net, &self->counted_size, 0);
    server->request_count--;
    net_empty_buffer(server->transport.net, &self->head);
    net_empty_buffer(server->transport.net, &self->body);
    net_empty_buffer(server->transport.net, &self->reply_headers);
    net_empty_buffer(server->transport.net, &self->output);
    if (server->transport.net->is_open && server->spare_count < SPARE_REQUESTS) {
        SLIST_INSERT_HEAD(&server->spare_requests, self, link);
        server->spare_count++;
        return;
    }
    free_request(self);
}

const char *http_method(const http_request *self) {
    return self->method;
}

const char *http_path(const http_request *self) {
    return self->path;
}

const char *http_query(const http_request *self) {
    return self->query;
}

bool http_is_local(const http_request *self) {
    return self->is_local;
}

const char *http_header(const http_request *self, const char *name) {
    if (self->authority && strcasecmp(name, "Host") == 0) /* an absolute target overrides it */
        return self->authority;
    size_t length = strlen(name);
    if (!(self->name_lengths >> length % 64 & 1))
        return NULL;
    for (const char *each = self->headers; each < self->head.data + self->head.size;) {
        size_t each_length = strlen(each);
        const char *value = each + each_length + 1;
        if (each_length == length && strcasecmp(each, name) == 0)
            return value;
        each = value + strlen(value) + 1;
    }
    return NULL;
}

static int hex_value(char digit) {
    return digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10;
}

bool http_unescape(char *text, bool is_query) {
    char *to = text;
    for (const char *from = text; *from; from++, to++) {
        if (*from == '%' && isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2])) {
            if (!(*to = (char)(hex_value(from[1]) << 4 | hex_value(from[2]))))
                return false;
            from += 2;
        } else {
            *to = (char)(is_query && *from == '+' ? ' ' : *from);
        }
    }
    *to = '\0';
    return true;
}

void http_watch_hangup(http_request *self, http_handler *on_hangup, void *context) {
    self->on_hangup = on_hangup;
    self->hangup_context = context;
    if (self->connection && self->connection->net.has_hung_up)
        net_wake(&self->connection->net);
}
