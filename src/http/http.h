/* An HTTP/1.1 server on a libevent loop. It knows nothing of programs. All of it belongs to the
 * loop's thread.
 *
 * A request is shown as soon as its headers have come, and its body is read only if that is asked
 * for. Every error of this layer's own is JSON, {"error": ...}. */
#ifndef ROTA_HTTP_HTTP_H
#define ROTA_HTTP_HTTP_H

#include "formats/buffer.h"
#include "formats/contents.h"
#include "threads/work_queue.h"

#include <event2/event.h>
#include <sys/socket.h>

#define MAX_HEADER_BYTES (16 << 10)
#define MAX_UPLOAD_BYTES ((size_t)4 << 30) /* of a local request's body */

/* Of all bodies from the network, arriving or retained; or `max_body`, if that is more. A small
 * body always gets in, so that large ones cannot shut out other clients. */
#define MAX_BODY_BYTES_HELD ((size_t)256 << 20)
#define SMALL_BODY_BYTES (64 << 10)

typedef struct http_server http_server;
typedef struct http_request http_request;

typedef void http_handler(http_request *request, void *context);

typedef struct http_options {
    struct event_base *base; /* with no change list, which would hide a failure of epoll_ctl */
    work_queue *work;        /* finish it before the server is closed, and close it after */
    const char *tls_certificate, *tls_key; /* paths; each may be null */
    size_t max_connections;
    size_t max_body;          /* of one request over the network, and of any once inflated */
    size_t spare_descriptors; /* that the rest of the process needs */
    uint64_t idle_ns;

    /* It must reply, at once or later, or else call `http_read_body` before it returns. */
    http_handler *on_headers;
    void *context;
    void (*log)(const char *event, const char *program, const char *text);
} http_options;

/* The caller owns `*server`, and the options' texts must outlive it. It raises the limit on open
 * files, and holds the reserve of formats/reserve.h until it is closed. Ignore SIGPIPE first. */
rota_status http_open(const http_options *options, http_server **server, rota_error *error);

/* Closes every connection. No request may be waiting for its reply. Null is ignored. */
void http_close(http_server *self);

/* A Unix socket's peers are local: they get no TLS, and larger limits. Returns the socket, which
 * stays the server's, or -1 with errno set. */
int http_listen(http_server *self, const struct sockaddr *address, socklen_t length);

/* Stops listening, and closes each connection after its next reply. */
void http_drain(http_server *self);

typedef struct http_stats {
    size_t connections;
    uint64_t refused_connections;
} http_stats;

http_stats http_get_stats(const http_server *self);

/* Whether some request has not had all of its reply sent. */
bool http_is_busy(const http_server *self);

/* Requests. One lives until its reply has ended, even if its client goes first, and so do its
 * texts. Once the client has gone, replies are dropped. */

const char *http_method(const http_request *self); /* a HEAD is a "GET" whose body is not sent */
const char *http_path(const http_request *self);   /* as it was sent, without the query */
const char *http_query(const http_request *self);  /* likewise; empty if there is none */
const char *http_header(const http_request *self, const char *name); /* or null */
bool http_is_local(const http_request *self);

/* Undoes percent-encoding in place, and in a query also "+". False if that gives a 0 byte. */
bool http_unescape(char *text, bool is_query);

/* Calls `on_body` once the body is whole and inflated, which may be before this returns. If it
 * never is, the request ends unseen: this layer refuses it, or its client has gone. */
void http_read_body(http_request *self, http_handler *on_body, void *context);

/* A 0 follows it. The caller may write to it. */
rota_bytes http_body(const http_request *self);

/* Keep the request's memory, body included, beyond the end of its reply. */
void http_retain(http_request *self);
void http_release(http_request *self);

/* `on_hangup` runs at most once, if the client closes its sending half before the reply has ended,
 * or has already. It never runs inside another function of this header. */
void http_watch_hangup(http_request *self, http_handler *on_hangup, void *context);

/* Replies. None of these calls back. */

void http_add_header(http_request *self, const char *name, const char *value); /* it copies them */

/* The reply's body so far, or a stream's next chunk. */
buffer *http_output(http_request *self);

/* Each ends the request. If memory ran out for the output, the reply is a 500 that says so. */
void http_reply(http_request *self, int code, const char *content_type);
void http_reply_json(http_request *self, int code, json_t *json); /* takes it over */

/* Drops the output so far. A 503 gets "Retry-After: 1". */
ROTA_PRINTF(3) void http_reply_error(http_request *self, int code, const char *format, ...);

/* Sends the output as a chunk of a 200. The first sends the headers, with this type. */
void http_send_chunk(http_request *self, const char *content_type);
size_t http_unsent_bytes(const http_request *self);
void http_end_chunks(http_request *self); /* ends the request */

#endif
