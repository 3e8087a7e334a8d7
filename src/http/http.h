/* An HTTP/1.1 server on a libevent loop. It knows nothing of programs. All of it belongs to the
 * loop's thread.
 *
 * A request is shown as soon as its headers have come, and its body is read only if that is asked
 * for. Every error of this layer's own is JSON, {"error": ...}. */
#ifndef ROTA_HTTP_HTTP_H
#define ROTA_HTTP_HTTP_H

#include "net/net.h"

#include <time.h>

#define MAX_UPLOAD_BYTES ((size_t)4 << 30) /* of a local request's body */

typedef struct http_request http_request;

typedef void http_handler(http_request *request, void *context);

/* Its memory is the caller's, and must outlive every request. */
typedef struct http_server {
    net_transport transport; /* for `net_listen` */
    http_handler *on_headers;
    void *context;

    /* Null, or it is told of each error reply to a request that was not accepted. The request's
     * method and path may be null. */
    void (*on_refusal)(void *context, const http_request *request, int code, const char *text);

    SLIST_HEAD(, http_request) spare_requests;
    size_t request_count, spare_count;
    time_t date_time;
    char date[32];
} http_server;

/* `on_headers` must reply, at once or later, or else call `http_read_body` before it returns. */
void http_open(http_server *self, net_server *net, http_handler *on_headers, void *context);
void http_close(http_server *server); /* after `net_close` */

/* Requests. One lives until its reply has ended, even if its client goes first, and so do its
 * texts. Once the client has gone, replies are dropped. */

const char *http_method(const http_request *self); /* a HEAD is a "GET" whose body is not sent */
const char *http_path(const http_request *self);   /* as it was sent, without the query */
const char *http_query(const http_request *self);  /* likewise; empty if there is none */
const char *http_header(const http_request *self, const char *name); /* or null */
bool http_is_local(const http_request *self);

/* From now on its errors are the handler's, and not refusals. */
void http_accept(http_request *self);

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
