/* What evhttp does not do for a connection: count it, time it out, drop it when memory is short,
 * and notice that its client has gone while a request is being worked on. */
#include "base/checked.h"
#include "server/server.h"

#include <event2/bufferevent.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MOST_DESCRIPTORS = 1 << 20,
    LOCAL_CONNECTIONS = 64, /* beyond the limit, so that the owner always gets in */
    DESCRIPTORS_PER_PROGRAM = 16
};

connection *connection_of(const server *self, request *asked) {
    struct evhttp_connection *http = evhttp_request_get_connection(asked);
    int fd = http ? bufferevent_getfd(evhttp_connection_get_bufferevent(http)) : -1;
    return fd >= 0 && (size_t)fd < self->fd_count ? self->by_fd[fd] : NULL;
}

static void note_reply_sent(request *asked, void *argument) {
    (void)asked;
    connection *self = argument;
    self->is_busy = false;
    self->idle_since = rota_now();
}

/* evhttp stops listening during each request and starts again after it, at two system calls. A
 * second listener spares both. It reads nothing, so it leaves when input goes on waiting. */
static void hold_place(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    connection *self = argument;
    if (++self->stirs > 2)
        event_del(self->placeholder);
}

void note_request(connection *self, request *asked) {
    self->is_busy = true;
    self->stirs = 0;
    if (self->placeholder)
        event_add(self->placeholder, NULL);
    evhttp_request_set_on_complete_cb(asked, note_reply_sent, self);
}

bool has_busy_connection(const server *self) {
    const connection *each;
    LIST_FOREACH(each, &self->connections, link) {
        if (each->is_busy)
            return true;
    }
    return false;
}

static void hear_close(struct evhttp_connection *http, void *argument) {
    (void)http;
    connection *self = argument;
    if (self->exchange)
        cancel_exchange(self->exchange);
    epoll_ctl(self->server->hangups, EPOLL_CTL_DEL, self->fd, NULL);
    if (self->placeholder)
        event_free(self->placeholder);
    self->server->by_fd[self->fd] = NULL;
    self->server->connection_count--;
    LIST_REMOVE(self, link);
    free(self);
}

/* evhttp does not read while a request is with us, and cannot safely be made to. */
static void hear_hangups(evutil_socket_t fd, short what, void *argument) {
    (void)what;
    const server *self = argument;
    struct epoll_event events[64];
    for (int i = epoll_wait(fd, events, ROTA_COUNT(events), 0); i-- > 0;) {
        connection *gone = self->by_fd[events[i].data.fd];
        gone->is_gone = true;
        if (gone->exchange)
            cancel_exchange(gone->exchange);
    }
}

/* A request must come whole in this time, however its bytes trickle in. */
static void sweep(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    server *self = argument;
    uint64_t now = rota_now();
    refill_reserve();
    for (connection *each = LIST_FIRST(&self->connections), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->is_busy && now - each->idle_since > self->options->idle_ns)
            evhttp_connection_free(each->http);
    }
    if (LIST_EMPTY(&self->connections))
        event_del(self->sweep_event);
}

static void close_with_refusal(const connection *self, const char *why) {
    char reply[256];
    int length =
        snprintf(reply, sizeof reply,
                 "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
                 "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n{\"error\":\"%s\"}",
                 strlen("{'error':''}") + strlen(why), why);
    char unread[4096];
    self->server->refused_connections++;
    if (!self->server->tls || self->is_trusted) {
        send(self->fd, reply, (size_t)length, MSG_DONTWAIT | MSG_NOSIGNAL);
        recv(self->fd, unread, sizeof unread, MSG_DONTWAIT); /* or the close is a reset */
    }
    evhttp_connection_free(self->http);
}

static void turn_away(connection *self, const char *why) {
    close_with_refusal(self, why);
    free(self);
}

static bool has_unheard_socket;

void note_unheard_socket(void) {
    has_unheard_socket = true;
    ring_reserve_bell();
}

/* Bodies that are still arriving are all that grows with nothing to refuse it. */
static void hear_shortage(evutil_socket_t fd, short what, void *argument) {
    (void)what;
    server *self = argument;
    eventfd_read(fd, &(eventfd_t){0});
    if (refill_reserve() && !has_unheard_socket)
        return;
    has_unheard_socket = false;
    listen_afresh(self);
    for (connection *each = LIST_FIRST(&self->connections), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->is_busy)
            close_with_refusal(each, "out of memory");
    }
    refill_reserve();
    log_event("out-of-memory", NULL, "connections with no whole request were closed");
}

static void keep(connection *self) {
    server *host = self->server;
    host->by_fd[self->fd] = self;
    host->connection_count++;
    LIST_INSERT_HEAD(&host->connections, self, link);
    self->placeholder = event_new(host->base, self->fd, EV_READ | EV_PERSIST, hold_place, self);
    evhttp_connection_set_closecb(self->http, hear_close, self);
    setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct timeval patience = as_timeval(host->options->idle_ns);
    bufferevent_set_timeouts(self->events, NULL, &patience);
    /* During a stream, evhttp reads on without a limit of its own. */
    size_t most = self->is_trusted ? MAX_UPLOAD_BYTES : host->options->max_body;
    bufferevent_setwatermark(self->events, EV_READ, 0, most + 2 * MAX_HEADER_BYTES);
    struct timeval interval = as_timeval(rota_min(host->options->idle_ns / 4, SECOND_NS));
    if (!event_pending(host->sweep_event, EV_TIMEOUT, NULL))
        event_add(host->sweep_event, &interval);
}

/* By now evhttp has made its connection, and has not yet read from it. */
static void adopt(evutil_socket_t unused, short what, void *argument) {
    (void)unused;
    (void)what;
    connection *self = argument;
    const server *host = self->server;
    struct bufferevent *events = self->events;
    bufferevent_getcb(events, NULL, NULL, NULL, (void **)&self->http);
    self->fd = bufferevent_getfd(events);
    struct epoll_event hangup = {EPOLLRDHUP | EPOLLONESHOT, {.fd = self->fd}};
    if (!self->http)
        free(self);
    else if (host->connection_count >=
                 host->most_connections + (self->is_trusted ? LOCAL_CONNECTIONS : 0) ||
             (size_t)self->fd >= host->fd_count)
        turn_away(self, "too many connections");
    else if (epoll_ctl(host->hangups, EPOLL_CTL_ADD, self->fd, &hangup) != 0)
        turn_away(self, "out of memory");
    else
        keep(self);
    bufferevent_decref(events);
}

struct bufferevent *welcome_connection(server *host, struct bufferevent *events, bool is_trusted) {
    connection *self = events ? sure_malloc(sizeof *self) : NULL;
    if (!self)
        return events;
    *self = (connection){
        .server = host, .events = events, .is_trusted = is_trusted, .idle_since = rota_now()};
    if (event_base_once(host->base, -1, EV_TIMEOUT, adopt, self, NULL) == 0)
        bufferevent_incref(events);
    else
        free(self);
    return events;
}

rota_status watch_connections(server *self, rota_error *error) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    size_t spare = LOCAL_CONNECTIONS + DESCRIPTORS_PER_PROGRAM * MAX_PROGRAMS + FLEET_DESCRIPTORS;
    self->fd_count = files.rlim_cur = rota_min(rota_min(files.rlim_max, MOST_DESCRIPTORS),
                                               2 * (self->options->max_connections + spare));
    setrlimit(RLIMIT_NOFILE, &files);
    self->most_connections = rota_min(self->options->max_connections, self->fd_count / 2);
    if (!(self->by_fd = calloc(self->fd_count + 1, sizeof *self->by_fd)) ||
        (self->hangups = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        !(self->hangup_event =
              event_new(self->base, self->hangups, EV_READ | EV_PERSIST, hear_hangups, self)) ||
        !(self->sweep_event = event_new(self->base, -1, EV_PERSIST, sweep, self)) ||
        event_add(self->hangup_event, NULL) != 0 ||
        (self->shortages = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        !(self->shortage_event =
              event_new(self->base, self->shortages, EV_READ | EV_PERSIST, hear_shortage, self)) ||
        event_add(self->shortage_event, NULL) != 0 || !begin_reserve(self->shortages))
        return rota_fail_errno(error, "cannot start the server");
    return ROTA_OK;
}

void free_connections(server *self) {
    end_reserve();
    if (self->shortage_event)
        event_free(self->shortage_event);
    if (self->shortages >= 0)
        close(self->shortages);
    if (self->hangup_event)
        event_free(self->hangup_event);
    if (self->sweep_event)
        event_free(self->sweep_event);
    if (self->hangups >= 0)
        close(self->hangups);
    free(self->by_fd);
}
