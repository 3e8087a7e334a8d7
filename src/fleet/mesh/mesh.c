/* Opening and closing a mesh, and sending. */
#include "fleet/mesh/state.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define MAX_SOCKETS (MAX_MACHINES * 32) /* six for a peer, and closed ones that linger */

bool mesh_send(mesh *self, machine to, lane by, blob *const *pieces, size_t count) {
    if (!is_among(to, self->linked) || by >= MESH_LANES || count > MAX_PIECES)
        return false;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i]->size > MAX_PIECE_BYTES)
            return false;
        bytes += pieces[i]->size;
    }
    if (bytes > MAX_MESSAGE_BYTES ||
        !dialer_send(&self->peers[to].link.out, by, MESH_MESSAGE, pieces, count))
        return false;
    self->traffic.sent_bytes += bytes;
    return true;
}

uint16_t mesh_port(const mesh *self) {
    return self->listener.port;
}

mesh_traffic mesh_count_traffic(const mesh *self) {
    return self->traffic;
}

static rota_status start(mesh *self, rota_error *error) {
    const mesh_options *options = &self->options;
    ROTA_TRY(check_machine_name(options->name, error));
    ROTA_TRY(read_key_pair(options->keys, options->name, &self->home.keys, error));
    ROTA_TRY(mesh_load_list(self, error));
    self->home.watcher = epoll_create1(EPOLL_CLOEXEC);
    self->home.context = self->home.watcher < 0 ? NULL : zmq_ctx_new();
    if (!self->home.context || zmq_ctx_set(self->home.context, ZMQ_IO_THREADS, MESH_THREADS) != 0 ||
        zmq_ctx_set(self->home.context, ZMQ_MAX_SOCKETS, MAX_SOCKETS) != 0)
        return rota_fail_errno(error, "cannot start ZeroMQ");
    ROTA_TRY(open_mesh_listener(&self->listener, self->home.context, &self->home.keys,
                                options->host, options->port, error));
    const int fds[SOURCES] = {[FROM_DIALERS] = self->home.watcher,
                              [FROM_DOORMAN] = zmq_descriptor(self->listener.doorman),
                              [FROM_CLOSINGS] = zmq_descriptor(self->listener.monitor),
                              [FROM_PEERS] = zmq_descriptor(self->listener.socket)};
    for (size_t i = 0; i < SOURCES; i++) {
        self->sources[i] = (struct pollfd){fds[i], POLLIN};
        self->has_more[i] = i >= FROM_DOORMAN;
    }
    self->tend_at = rota_now();
    return ROTA_OK;
}

rota_status mesh_open(const mesh_options *options, mesh **opened, rota_error *error) {
    *opened = NULL;
    mesh *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->options = *options;
    self->home.watcher = -1;
    rota_status status = start(self, error);
    if (status == ROTA_OK)
        *opened = self;
    else
        mesh_close(self);
    return status;
}

void mesh_close(mesh *self) {
    if (!self)
        return;
    EACH_MACHINE (number, self->linked) {
        mesh_unlink_peer(self, number);
    }
    close_mesh_listener(&self->listener);
    while (self->home.context && zmq_ctx_term(self->home.context) != 0 && errno == EINTR)
        continue;
    if (self->home.watcher >= 0)
        close(self->home.watcher);
    explicit_bzero(&self->home.keys, sizeof self->home.keys);
    free(self);
}
