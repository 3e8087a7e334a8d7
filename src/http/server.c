/* The server as a whole: its limits, its timeouts, and its memory. */
#include "formats/reserve.h"
#include "http/connection.h"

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
    http_server *self = argument;
    uint64_t now = rota_now();
    refill_reserve();
    http_connection *each;
    LIST_FOREACH(each, &self->connections, link) {
        bool waits_for_client = !http_is_handled(each) || http_output_size(each) > 0;
        if (waits_for_client && now > each->deadline)
            http_break(each);
    }
    /* Doing this at each free would cost a busy server a page fault for every page of a body. */
    if (self->freed_bytes >= TRIM_AFTER_BYTES) {
        self->freed_bytes = 0;
        work_queue_trim(self->options.work);
    }
    if (LIST_EMPTY(&self->connections))
        event_del(self->sweep);
}

void http_start_sweep(http_server *self) {
    if (self->is_closed || event_pending(self->sweep, EV_TIMEOUT, NULL))
        return;
    size_t period_us = rota_min(self->options.idle_ns / 4000 + 1, LONGEST_SWEEP_US);
    event_add(self->sweep, &(struct timeval){0, (suseconds_t)period_us});
}

void http_empty_buffer(http_server *self, buffer *used) {
    used->size = 0;
    used->has_failed = false;
    if (used->room <= KEPT_BUFFER_BYTES)
        return;
    self->freed_bytes += used->room;
    work_queue_free(self->is_closed ? NULL : self->options.work, used->data, used->room);
    *used = (buffer){0};
    http_start_sweep(self);
}

/* Requests that are still arriving are the only memory that this layer can take back. */
static void hear_shortage(evutil_socket_t fd, short what, void *argument) {
    (void)what;
    http_server *self = argument;
    eventfd_read(fd, &(eventfd_t){0});
    if (refill_reserve())
        return;
    http_connection *each;
    LIST_FOREACH(each, &self->connections, link) {
        if (each->request && !http_is_handled(each))
            http_refuse(each, 503, "out of memory");
    }
    refill_reserve();
    self->options.log("out-of-memory", NULL, "connections with no whole request were closed");
}

static void raise_descriptor_limit(http_server *self) {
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

static rota_status start(http_server *self, rota_error *error) {
    struct event_base *base = self->options.base;
    raise_descriptor_limit(self);
    if ((self->shortage_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        !(self->sweep = event_new(base, -1, EV_PERSIST, sweep, self)) ||
        !(self->shortage =
              event_new(base, self->shortage_fd, EV_READ | EV_PERSIST, hear_shortage, self)) ||
        event_add(self->shortage, NULL) != 0 || !begin_reserve(self->shortage_fd))
        return rota_fail_errno(error, "cannot start the server");
    return self->options.tls_certificate ? http_load_tls(self, error) : ROTA_OK;
}

rota_status http_open(const http_options *options, http_server **server, rota_error *error) {
    http_server *self = *server = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->options = *options;
    rota_status status = start(self, error);
    if (status != ROTA_OK) {
        http_close(self);
        *server = NULL;
    }
    return status;
}

void http_close(http_server *self) {
    if (!self)
        return;
    http_stop_listening(self);
    while (!LIST_EMPTY(&self->connections))
        http_free_connection(LIST_FIRST(&self->connections));
    http_free_spare_requests(self);
    end_reserve();
    if (self->sweep)
        event_free(self->sweep);
    if (self->shortage)
        event_free(self->shortage);
    if (self->shortage_fd >= 0)
        close(self->shortage_fd);
    SSL_CTX_free(self->tls);
    self->is_closed = true;
    if (self->request_count == 0) /* or else the last retained request frees it */
        free(self);
}

void http_drain(http_server *self) {
    self->is_draining = true;
    http_stop_listening(self);
}

http_stats http_get_stats(const http_server *self) {
    return self->stats;
}

bool http_is_busy(const http_server *self) {
    const http_connection *each;
    LIST_FOREACH(each, &self->connections, link) {
        if (http_is_handled(each) || http_output_size(each) > 0)
            return true;
    }
    return false;
}
