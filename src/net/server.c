/* The server as a whole: its limits, its timeouts, and its memory. */
#include "formats/reserve.h"
#include "net/connection.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MOST_DESCRIPTORS = 1 << 20,
    MOST_EXCESS_CONNECTIONS = 64,
    LONGEST_SWEEP_US = 500000,
    TRIM_AFTER_BYTES = 1 << 20
};

static void sweep(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    net_server *self = argument;
    uint64_t now = rota_now();
    refill_reserve();
    net_connection *each;
    LIST_FOREACH(each, &self->connections, link)
    each->transport->methods->sweep(each, now);
    /* Doing this at each free would cost a busy server a page fault for every page of a body. */
    if (self->freed_bytes >= TRIM_AFTER_BYTES) {
        self->freed_bytes = 0;
        work_queue_trim(self->options.work);
    }
    if (LIST_EMPTY(&self->connections))
        event_del(self->sweep);
}

void net_start_sweep(net_server *self) {
    if (!self->is_open || event_pending(self->sweep, EV_TIMEOUT, NULL))
        return;
    size_t period_us = rota_min(self->options.idle_ns / 4000 + 1, LONGEST_SWEEP_US);
    event_add(self->sweep, &(struct timeval){0, (suseconds_t)period_us});
}

/* Requests that are still arriving are the only memory that this layer can take back. */
static void hear_shortage(evutil_socket_t fd, short what, void *argument) {
    (void)what;
    net_server *self = argument;
    eventfd_read(fd, &(eventfd_t){0});
    if (refill_reserve())
        return;
    net_connection *each;
    LIST_FOREACH(each, &self->connections, link)
    each->transport->methods->shed(each);
    refill_reserve();
    self->options.log("out-of-memory", NULL, "connections with no whole request were closed");
}

static void raise_descriptor_limit(net_server *self) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    size_t needed =
        self->options.max_connections + LOCAL_CONNECTIONS + self->options.spare_descriptors;
    files.rlim_cur = rota_min(rota_min(files.rlim_max, MOST_DESCRIPTORS), 2 * needed);
    setrlimit(RLIMIT_NOFILE, &files);
    size_t others = rota_min(needed - self->options.max_connections, files.rlim_cur / 2);
    self->max_connections = rota_min(self->options.max_connections, files.rlim_cur - others);
    self->max_excess = rota_min(MOST_EXCESS_CONNECTIONS, files.rlim_cur / 16);
}

rota_status net_open(net_server *self, const net_options *options, rota_error *error) {
    struct event_base *base = options->base;
    *self = (net_server){*options, .is_open = true};
    raise_descriptor_limit(self);
    if ((self->shortage_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        !(self->input = malloc(BODY_READ_BYTES)) ||
        !(self->sweep = event_new(base, -1, EV_PERSIST, sweep, self)) ||
        !(self->shortage =
              event_new(base, self->shortage_fd, EV_READ | EV_PERSIST, hear_shortage, self)) ||
        event_add(self->shortage, NULL) != 0 || !begin_reserve(self->shortage_fd))
        return rota_fail_errno(error, "cannot start the server");
    return self->options.tls_certificate ? net_load_tls(self, error) : ROTA_OK;
}

void net_close(net_server *self) {
    if (!self->is_open)
        return;
    net_stop_listening(self);
    for (net_connection *each; (each = LIST_FIRST(&self->connections));)
        each->transport->methods->close(each);
    end_reserve();
    if (self->sweep)
        event_free(self->sweep);
    if (self->shortage)
        event_free(self->shortage);
    if (self->shortage_fd >= 0)
        close(self->shortage_fd);
    SSL_CTX_free(self->tls);
    free(self->input);
    self->is_open = false;
}

void net_drain(net_server *self) {
    self->is_draining = true;
    net_stop_listening(self);
    net_connection *each;
    LIST_FOREACH(each, &self->connections, link) {
        if (each->transport->methods->drain)
            each->transport->methods->drain(each);
    }
}

bool net_is_busy(const net_server *self) {
    const net_connection *each;
    LIST_FOREACH(each, &self->connections, link) {
        if (net_output_size(each) > 0 || each->transport->methods->is_busy(each))
            return true;
    }
    return false;
}
