/* What the server's transports share, on a libevent loop: listeners, TLS, and one set of limits on
 * connections, time and memory. All of it belongs to the loop's thread. */
#ifndef ROTA_NET_NET_H
#define ROTA_NET_NET_H

#include "formats/buffer.h"
#include "formats/contents.h"
#include "threads/work_queue.h"

#include <event2/event.h>
#include <openssl/types.h>
#include <sys/queue.h>
#include <sys/socket.h>

#define MAX_HEADER_BYTES (16 << 10)

/* Of all bodies from the network, arriving or retained; or `max_body`, if that is more. A small
 * body always gets in, so that large ones cannot shut out other clients. */
#define MAX_BODY_BYTES_HELD ((size_t)256 << 20)
#define SMALL_BODY_BYTES (64 << 10)

typedef struct net_options {
    struct event_base *base; /* with no change list, which would hide a failure of epoll_ctl */
    work_queue *work;        /* finish it before the server is closed, and close it after */
    const char *tls_certificate, *tls_key; /* paths; each may be null */
    size_t max_connections;
    size_t max_body;          /* of one request over the network, and of any once inflated */
    size_t spare_descriptors; /* that the rest of the process needs */
    uint64_t idle_ns;
    void (*log)(const char *event, const char *program, const char *text);
} net_options;

typedef struct net_stats {
    size_t connections;
    uint64_t refused_connections;
} net_stats;

/* Its memory is the caller's, and must outlive every request. */
typedef struct net_server {
    net_options options;
    net_stats stats;
    SSL_CTX *tls;
    LIST_HEAD(, net_listener) listeners;
    LIST_HEAD(, net_connection) connections;
    struct event *sweep, *shortage;
    int shortage_fd;
    size_t max_connections;
    size_t excess_count, max_excess; /* connections past the limit, which are being told so */
    size_t body_bytes;               /* that count toward MAX_BODY_BYTES_HELD */
    size_t freed_bytes;              /* of large buffers, since malloc last gave memory back */
    bool is_open, is_draining;
    char *input; /* every connection reads into this */
} net_server;

/* A transport's server begins with this. */
typedef struct net_transport {
    const struct net_methods *methods;
    net_server *net;
} net_transport;

/* The options' texts must outlive it. It raises the limit on open files, and holds the reserve of
 * formats/reserve.h until it is closed. Ignore SIGPIPE first. Close it even after a failure. */
rota_status net_open(net_server *self, const net_options *options, rota_error *error);

/* Closes every connection. No request may be waiting for its reply. One of zeros is ignored. */
void net_close(net_server *self);

/* A Unix socket's peers are local: they get no TLS, and larger limits. Returns the socket, which
 * stays the server's, or -1 with errno set. */
int net_listen(net_transport *transport, const struct sockaddr *address, socklen_t length);

/* Takes over a socket that is connected, as a listener does. */
void net_adopt(net_transport *transport, int fd, bool is_local);

/* Stops listening, and has each connection close once it has replied. */
void net_drain(net_server *self);

/* Whether some request has not had all of its reply sent. */
bool net_is_busy(const net_server *self);

#endif
