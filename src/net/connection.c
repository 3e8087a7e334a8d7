/* A socket's life, whatever is spoken over it. */
#include "net/connection.h"

#include <stdlib.h>
#include <unistd.h>

void net_wake(net_connection *self) {
    self->is_woken = true;
    if (!self->is_running)
        event_active(self->event, EV_TIMEOUT, 0);
}

void net_break(net_connection *self) {
    if (!self->is_broken)
        net_wake(self);
    self->is_broken = self->has_hung_up = true;
}

void net_restart_timeout(net_connection *self) {
    self->deadline = rota_after(self->server->options.idle_ns);
}

static void drop_output(net_connection *self) {
    net_empty_buffer(self->server, &self->output);
    net_empty_buffer(self->server, &self->tail_memory);
    self->sent = self->tail.size = 0;
}

static void note_sent(net_connection *self, size_t count) {
    size_t of_output = rota_min(count, self->output.size - self->sent);
    self->sent += of_output;
    if (count > of_output) {
        self->tail.data += count - of_output;
        self->tail.size -= count - of_output;
    }
}

void net_flush(net_connection *self) {
    size_t total = 0;
    while (!self->is_broken && net_output_size(self) > 0 && total < WRITE_BYTES_PER_TURN) {
        size_t size = self->output.size - self->sent;
        rota_bytes first = {size ? self->output.data + self->sent : NULL,
                            rota_min(size, WRITE_BYTES_PER_TURN)};
        rota_bytes second = {self->tail.data,
                             rota_min(self->tail.size, WRITE_BYTES_PER_TURN - first.size)};
        size_t count = net_write(self, first, second);
        if (count == 0)
            break;
        note_sent(self, count);
        total += count;
    }
    if (total == 0)
        return;
    net_restart_timeout(self);
    if (net_output_size(self) == 0) {
        drop_output(self);
    } else if (self->sent > self->output.size / 2) { /* a stream's output may never be empty */
        self->output.size -= self->sent;
        memmove(self->output.data, self->output.data + self->sent, self->output.size);
        self->sent = 0;
    }
}

void net_extend_linger(net_connection *self) {
    self->deadline = rota_min(self->linger_end, rota_after(LINGER_SILENCE_NS));
}

bool net_watch(net_connection *self, short events) {
    if (events == self->watched)
        return true;
    event_del(self->event);
    event_assign(self->event, self->server->options.base, self->fd, (short)(events | EV_PERSIST),
                 self->transport->methods->run, self);
    bool is_watched = !events || event_add(self->event, NULL) == 0;
    self->watched = (short)(is_watched ? events : 0);
    return is_watched;
}

void net_linger(net_connection *self) {
    net_end_tls(self);
    shutdown(self->fd, SHUT_WR);
    self->linger_end = rota_after(self->server->options.idle_ns);
    net_extend_linger(self);
}

void net_close_socket(net_connection *self) {
    net_server *server = self->server;
    net_watch(self, 0);
    net_end_tls(self);
    close(self->fd);
    self->fd = -1;
    self->is_broken = self->has_hung_up = true;
    --*(self->is_excess ? &server->excess_count : &server->stats.connections);
    drop_output(self);
}

void net_free_connection(net_connection *self) {
    event_free(self->event);
    buffer_free(&self->output);
    buffer_free(&self->tail_memory);
    LIST_REMOVE(self, link);
    free(self);
}

static bool start(net_transport *transport, int fd, bool is_local, bool is_excess) {
    net_server *server = transport->net;
    net_connection *self = calloc(1, transport->methods->connection_size);
    if (!self)
        return false;
    *self =
        (net_connection){server, transport, .fd = fd, .is_local = is_local, .is_excess = is_excess};
    if (!(self->event = event_new(server->options.base, fd, 0, transport->methods->run, self)) ||
        (server->tls && !is_local && !net_begin_tls(self)) || !net_watch(self, EV_READ)) {
        net_end_tls(self);
        if (self->event)
            event_free(self->event);
        free(self);
        return false;
    }
    LIST_INSERT_HEAD(&server->connections, self, link);
    ++*(is_excess ? &server->excess_count : &server->stats.connections);
    net_restart_timeout(self);
    net_start_sweep(server);
    if (is_excess)
        self->deadline = rota_min(self->deadline, rota_after(LINGER_SILENCE_NS));
    transport->methods->start(self);
    return true;
}

void net_adopt(net_transport *transport, int fd, bool is_local) {
    net_server *server = transport->net;
    size_t most = server->max_connections + (is_local ? LOCAL_CONNECTIONS : 0);
    bool is_excess = server->stats.connections >= most;
    server->stats.refused_connections += is_excess;
    bool has_room = !is_excess || server->excess_count < server->max_excess;
    if (has_room && start(transport, fd, is_local, is_excess))
        return;
    if (transport->methods->fixed_refusal && (is_local || !server->tls)) {
        rota_bytes refusal = transport->methods->fixed_refusal(!is_excess);
        send(fd, refusal.data, refusal.size, MSG_NOSIGNAL);
        recv(fd, server->input, BODY_READ_BYTES, 0); /* or the close is a reset */
    }
    close(fd);
}
