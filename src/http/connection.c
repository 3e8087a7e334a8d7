/* A connection's life: what it waits for, and when it reads, writes and closes.
 *
 * It waits for input all the time, even while a handler has its request. So a request needs no
 * epoll_ctl, and a hang-up shows as the end of input. */
#include "http/connection.h"

#include <poll.h>

enum {
    PIPELINED_BYTES = 16 << 10 /* with this much waiting, no more is read */
};

static bool takes_input(const http_connection *self) {
    return !self->net.is_at_end && !self->net.is_broken && self->pipelined.size < PIPELINED_BYTES;
}

/* A long read never passes the end of a body, so little of the next request has to be kept. */
static size_t read_size(const http_connection *self) {
    size_t expected = self->input == HTTP_IN_ENDED  ? BODY_READ_BYTES
                      : self->input == HTTP_IN_BODY ? self->parser.content_length
                                                    : 0;
    return rota_max(HEAD_READ_BYTES, rota_min(expected, BODY_READ_BYTES));
}

static void receive(http_connection *self) {
    char *input = self->net.server->input;
    for (int i = 0; i < READS_PER_TURN && takes_input(self); i++) {
        size_t count = net_read(&self->net, input, read_size(self));
        if (count == 0)
            return;
        size_t taken = self->pipelined.size ? 0 : http_parse(self, (rota_bytes){input, count});
        buffer_add(&self->pipelined, input + taken, count - taken);
        if (self->pipelined.has_failed)
            http_refuse(self, 503, "out of memory");
        if (self->net.linger_end)
            net_extend_linger(&self->net);
        if (ends_turn(count))
            return;
    }
}

static void parse_pipelined(http_connection *self) {
    buffer *waiting = &self->pipelined;
    size_t taken = http_parse(self, (rota_bytes){waiting->data, waiting->size});
    waiting->size -= taken;
    if (waiting->size == 0)
        net_empty_buffer(self->net.server, waiting);
    else if (taken > 0)
        memmove(waiting->data, waiting->data + taken, waiting->size);
}

/* For when the end of input is behind bytes that are not being read. */
static void poll_for_hangup(http_connection *self) {
    struct pollfd socket = {self->net.fd, POLLRDHUP};
    if (poll(&socket, 1, 0) > 0)
        self->net.has_hung_up = true;
}

static void report_hangup(http_connection *self) {
    http_request *request = self->request;
    if (!self->net.has_hung_up || !http_is_handled(self) || !request->on_hangup)
        return;
    http_handler *on_hangup = request->on_hangup;
    request->on_hangup = NULL;
    on_hangup(request, request->hangup_context);
}

static short events_wanted(const http_connection *self) {
    bool writes = net_output_size(&self->net) > 0;
    if (takes_input(self))
        return (short)(self->net.read_needs_write ? EV_WRITE : EV_READ | (writes ? EV_WRITE : 0));
    if (self->net.has_hung_up)
        return writes ? EV_WRITE : 0;
    /* libevent reports a reset only as EV_READ or EV_WRITE, so EV_CLOSED alone would spin. */
    return writes ? EV_WRITE | EV_CLOSED : EV_READ | EV_ET;
}

static void close_socket(http_connection *self) {
    net_close_socket(&self->net);
    net_empty_buffer(self->net.server, &self->pipelined);
    if (self->request && !http_is_handled(self))
        http_end_request(self->request);
}

static void close_connection(net_connection *base) {
    http_connection *self = (http_connection *)base;
    if (base->fd >= 0)
        close_socket(self);
    if (self->request)
        http_end_request(self->request);
    buffer_free(&self->pipelined);
    net_free_connection(base);
}

static void linger(http_connection *self) {
    net_linger(&self->net);
    self->input = HTTP_IN_ENDED;
    net_empty_buffer(self->net.server, &self->pipelined);
}

static void close_or_wait(http_connection *self) {
    bool owes_nothing = !http_is_handled(self) && net_output_size(&self->net) == 0;
    bool has_sent_all =
        self->net.is_at_end || (self->client_closes && self->input == HTTP_IN_PAUSED);
    if (self->net.is_broken || (owes_nothing && has_sent_all)) {
        close_socket(self);
        return;
    }
    if (owes_nothing && !self->request && self->is_last && !self->net.linger_end)
        linger(self);
    if (!net_watch(&self->net, events_wanted(self)))
        net_break(&self->net);
}

static void run(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    http_connection *self = argument;
    self->net.is_running = true;
    if (self->net.watched & (EV_ET | EV_CLOSED))
        poll_for_hangup(self);
    if (what & (self->net.read_needs_write ? EV_WRITE : EV_READ))
        receive(self);
    do {
        self->net.is_woken = false;
        net_flush(&self->net);
        if (self->pipelined.size > 0)
            parse_pipelined(self);
        report_hangup(self);
        if (self->net.fd >= 0 && !self->net.is_woken)
            close_or_wait(self);
    } while (self->net.is_woken);
    self->net.is_running = false;
    if (self->net.fd < 0 && !self->request)
        close_connection(&self->net);
}

static void start(net_connection *base) {
    http_connection *self = (http_connection *)base;
    self->server = (http_server *)base->transport;
    http_expect_request(self);
    if (base->is_excess && !base->tls) /* with TLS, the refusal has to wait for the handshake */
        http_parse(self, (rota_bytes){"", 0});
}

static bool is_busy(const net_connection *base) {
    return http_is_handled((const http_connection *)base);
}

static void sweep(net_connection *base, uint64_t now) {
    bool waits_for_client = !is_busy(base) || net_output_size(base) > 0;
    if (waits_for_client && now > base->deadline)
        net_break(base);
}

static void shed(net_connection *base) {
    http_connection *self = (http_connection *)base;
    if (self->request && !http_is_handled(self))
        http_refuse(self, 503, "out of memory");
}

void http_open(http_server *self, net_server *net, http_handler *on_headers, void *context) {
    static const net_methods methods = {.connection_size = sizeof(http_connection),
                                        .start = start,
                                        .run = run,
                                        .sweep = sweep,
                                        .shed = shed,
                                        .is_busy = is_busy,
                                        .close = close_connection,
                                        .fixed_refusal = http_fixed_refusal};
    *self = (http_server){{&methods, net}, on_headers, context};
}
