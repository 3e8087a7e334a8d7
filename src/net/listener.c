/* Listening sockets. */
#include "net/connection.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 64,
    ACCEPT_PAUSE_US = 100000
};

typedef struct net_listener {
    net_transport *transport;
    LIST_ENTRY(net_listener) link;
    int fd;
    bool is_local;
    struct event *readable, *resume;
} net_listener;

/* Out of descriptors, the socket would stay readable and the loop would spin. */
static void pause_accepting(net_listener *self) {
    self->transport->net->options.log("accept-failed", NULL, strerror(errno));
    event_del(self->readable);
    event_add(self->resume, &(struct timeval){0, ACCEPT_PAUSE_US});
}

static void resume_accepting(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    net_listener *self = argument;
    if (event_add(self->readable, NULL) != 0)
        pause_accepting(self);
}

static void accept_connections(evutil_socket_t fd, short what, void *argument) {
    (void)what;
    net_listener *self = argument;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int accepted = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (accepted < 0) {
            if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
                pause_accepting(self);
            return;
        }
        net_adopt(self->transport, accepted, self->is_local);
    }
}

static void free_listener(net_listener *self) {
    if (self->readable)
        event_free(self->readable);
    if (self->resume)
        event_free(self->resume);
    if (self->fd >= 0)
        close(self->fd);
    free(self);
}

static bool start(net_listener *self, const struct sockaddr *address, socklen_t length) {
    struct event_base *base = self->transport->net->options.base;
    int fd = self->fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    if (!self->is_local) { /* accepted sockets inherit these */
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    return bind(fd, address, length) == 0 && listen(fd, SOMAXCONN) == 0 &&
           (self->resume = evtimer_new(base, resume_accepting, self)) &&
           (self->readable = event_new(base, fd, EV_READ | EV_PERSIST, accept_connections, self)) &&
           event_add(self->readable, NULL) == 0;
}

int net_listen(net_transport *transport, const struct sockaddr *address, socklen_t length) {
    net_listener *listener = malloc(sizeof *listener);
    if (!listener)
        return -1;
    *listener = (net_listener){.transport = transport, .is_local = address->sa_family == AF_UNIX};
    if (!start(listener, address, length)) {
        int cause = errno;
        free_listener(listener);
        errno = cause;
        return -1;
    }
    LIST_INSERT_HEAD(&transport->net->listeners, listener, link);
    return listener->fd;
}

void net_stop_listening(net_server *self) {
    for (net_listener *each = LIST_FIRST(&self->listeners), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        free_listener(each);
    }
    LIST_INIT(&self->listeners);
}
