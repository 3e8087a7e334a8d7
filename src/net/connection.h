/* What a transport builds on: a socket with its event and its output, and memory for bodies. */
#ifndef ROTA_NET_CONNECTION_H
#define ROTA_NET_CONNECTION_H

#include "base/checked.h"
#include "base/invariant.h"
#include "net/net.h"

enum {
    LOCAL_CONNECTIONS = 64,     /* beyond the limit, so that the owner always gets in */
    HEAD_READ_BYTES = 16 << 10, /* a whole TLS record, so that none waits inside OpenSSL */
    BODY_READ_BYTES = 256 << 10,
    READS_PER_TURN = 8,
    WRITE_BYTES_PER_TURN = 512 << 10,
    KEPT_BUFFER_BYTES = 4 << 10, /* a larger buffer is freed, not used again */
    LINGER_SILENCE_NS = 2000000000
};

/* After a short read no more has come. After the longest, it is the other connections' turn. */
static inline bool ends_turn(size_t read_size) {
    return read_size < HEAD_READ_BYTES || read_size == BODY_READ_BYTES;
}

/* A transport's connection begins with this. It may outlive its socket. */
typedef struct net_connection {
    net_server *server;
    net_transport *transport;
    LIST_ENTRY(net_connection) link;
    int fd; /* -1 once closed */
    SSL *tls;
    struct event *event;
    short watched;
    rota_deadline deadline;
    rota_deadline linger_end; /* 0 until its sending half is closed */

    /* What is to be sent: `output` from `sent` on, and then `tail`. */
    buffer output;
    size_t sent;
    rota_bytes tail;
    buffer tail_memory;

    bool is_local, is_excess;
    bool is_running, is_woken;
    bool read_needs_write; /* in a TLS handshake */
    bool has_hung_up;      /* the client sends no more, though some input may be unread */
    bool is_at_end;        /* and all input has been read */
    bool is_broken;        /* the socket is to be closed at once */
} net_connection;

/* Only `run` and `close` may free a connection. */
typedef struct net_methods {
    size_t connection_size;
    const char *alpn; /* the protocol's name in a TLS handshake, or null */

    void (*start)(net_connection *self); /* the rest of it is zeros */
    event_callback_fn run;               /* its event, whose argument is the connection */
    void (*sweep)(net_connection *self, uint64_t now); /* a few times a second, for timeouts */
    void (*shed)(net_connection *self);                /* refuses what is still arriving */
    void (*drain)(net_connection *self);               /* may be null */
    bool (*is_busy)(const net_connection *self);
    void (*close)(net_connection *self);

    /* For a client that gets no connection at all. It may be null. */
    rota_bytes (*fixed_refusal)(bool is_for_memory);
} net_methods;

static inline size_t net_output_size(const net_connection *self) {
    return self->output.size - self->sent + self->tail.size;
}

/* connection.c */

void net_wake(net_connection *self);  /* has its event look at it again, soon */
void net_break(net_connection *self); /* has its event close the socket */
void net_restart_timeout(net_connection *self);
void net_flush(net_connection *self); /* sends what the socket takes now */
bool net_watch(net_connection *self, short events);

/* A close with input unread is a reset, which could destroy the reply before the client reads it.
 * So this closes the sending half, and the transport drops input until the client closes, falls
 * silent, or runs out of time. Each read extends that. */
void net_linger(net_connection *self);
void net_extend_linger(net_connection *self);

void net_close_socket(net_connection *self);
void net_free_connection(net_connection *self); /* once its socket is closed */

/* transfer.c. Reading and writing return 0 if nothing passed, and note an end or an error. */

rota_status net_load_tls(net_server *self, rota_error *error);
bool net_begin_tls(net_connection *self);
size_t net_read(net_connection *self, char *into, size_t room);
size_t net_write(net_connection *self, rota_bytes first, rota_bytes second);
void net_end_tls(net_connection *self);

/* listener.c and server.c */

void net_stop_listening(net_server *self);
void net_start_sweep(net_server *self);

/* memory.c */

/* Whether a holder whose share of `body_bytes` is `counted` may hold `size`. Fails with ROTA_FULL.
 */
rota_status net_check_room(const net_server *self, size_t counted, size_t size, rota_error *error);

static inline void net_count_held(net_server *self, size_t *counted, size_t size) {
    size_t share = size > SMALL_BODY_BYTES ? size : 0;
    self->body_bytes += share - *counted;
    *counted = share;
}

/* Adds the piece and a 0. The room never passes `most` and that 0. False if memory ran out. */
bool net_append(buffer *body, rota_bytes piece, size_t most);

void net_empty_buffer(net_server *self, buffer *used); /* a small one keeps its memory */

#endif
