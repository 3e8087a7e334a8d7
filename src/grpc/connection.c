/* A connection's life: when it reads, writes and closes. Only its own event has nghttp2 send, so
 * that all the replies of one turn of the loop share a write. */
#include "grpc/connection.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

enum {
    MOST_QUEUED_FRAMES = 4 * MAX_CALLS_PER_CONNECTION /* with more waiting, nothing is read */
};

#define NOT_HTTP_2 "{\"error\":\"this port speaks only gRPC: the one that --port names has HTTP\"}"

static void close_call(grpc_call *call, uint64_t now) {
    (void)now;
    grpc_close_call(call);
}

static void end_session(grpc_connection *self) {
    nghttp2_session *ended = self->session;
    self->session = NULL;
    grpc_each_call(self, close_call, 0);
    nghttp2_session_del(ended);
    buffer_free(&self->headers);
}

static void refuse_other_protocol(grpc_connection *self) {
    buffer_printf(&self->net.output,
                  "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: application/json"
                  "\r\nContent-Length: %zu\r\n\r\n" NOT_HTTP_2,
                  strlen(NOT_HTTP_2));
    end_session(self);
}

static bool has_preface(const grpc_connection *self) {
    return self->preface_bytes == NGHTTP2_CLIENT_MAGIC_LEN;
}

static bool takes_input(const grpc_connection *self) {
    return !self->net.is_at_end && !self->net.is_broken &&
           (!self->session ||
            nghttp2_session_get_outbound_queue_size(self->session) < MOST_QUEUED_FRAMES);
}

static void parse(grpc_connection *self, const char *input, size_t count) {
    ssize_t outcome = nghttp2_session_mem_recv(self->session, (const uint8_t *)input, count);
    self->preface_bytes = rota_min(self->preface_bytes + count, NGHTTP2_CLIENT_MAGIC_LEN);
    if (outcome == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
        refuse_other_protocol(self);
    else if (outcome < 0)
        net_break(&self->net);
}

/* Small calls are dear by the byte, so a turn reads much only of a large message. */
static void receive(grpc_connection *self) {
    char *input = self->net.server->input;
    for (int i = 0; i < READS_PER_TURN && takes_input(self); i++) {
        bool is_cheap = self->large_count > 0 || !self->session;
        if (i > 0 && !is_cheap)
            return;
        size_t count = net_read(&self->net, input, is_cheap ? BODY_READ_BYTES : HEAD_READ_BYTES);
        if (count > 0 && self->session)
            parse(self, input, count);
        else if (count > 0 && self->net.linger_end)
            net_extend_linger(&self->net);
        if (ends_turn(count))
            return;
    }
}

/* Returns whether there may be more. */
static bool frame_output(grpc_connection *self) {
    net_connection *net = &self->net;
    while (self->session && has_preface(self) && !net->is_broken) {
        if (net_output_size(net) >= OUTPUT_BYTES)
            return true;
        const uint8_t *data;
        ssize_t size = nghttp2_session_mem_send(self->session, &data);
        if (size > 0)
            buffer_add(&net->output, data, (size_t)size);
        if (size < 0 || net->output.has_failed)
            net_break(net);
        if (size == 0 && net_output_size(net) < OUTPUT_BYTES)
            break;
    }
    return false;
}

static bool send_output(grpc_connection *self) {
    for (size_t total = 0;; total += OUTPUT_BYTES) {
        bool has_more = frame_output(self);
        net_flush(&self->net);
        if (!has_more || net_output_size(&self->net) > 0 || total >= WRITE_BYTES_PER_TURN)
            return has_more;
    }
}

static void close_socket(grpc_connection *self) {
    net_close_socket(&self->net);
    if (self->session)
        end_session(self);
}

/* Work that is left over waits for the socket to be writable, which gives others their turn. */
static void close_or_wait(grpc_connection *self, bool has_more) {
    net_connection *net = &self->net;
    if (self->session && !nghttp2_session_want_read(self->session) &&
        !nghttp2_session_want_write(self->session))
        end_session(self);
    if (net->is_broken || net->is_at_end) {
        close_socket(self);
        return;
    }
    bool writes = net_output_size(net) > 0 || has_more || self->has_due_calls;
    if (!self->session && !writes && !net->linger_end)
        net_linger(net);
    bool reads = takes_input(self) && !net->read_needs_write;
    if (!net_watch(net, (short)((reads ? EV_READ : 0) | (writes || !reads ? EV_WRITE : 0))))
        close_socket(self);
}

static void deliver_if_due(grpc_call *call, uint64_t now) {
    (void)now;
    if (call->is_due)
        grpc_deliver(call);
}

static void run(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    grpc_connection *self = argument;
    self->net.is_running = true;
    if (self->has_due_calls) {
        self->has_due_calls = false;
        grpc_each_call(self, deliver_if_due, 0);
    }
    if (what & (self->net.read_needs_write ? EV_WRITE : EV_READ))
        receive(self);
    if (self->net.fd >= 0)
        close_or_wait(self, send_output(self));
    self->net.is_running = self->net.is_woken = false;
    if (self->net.fd < 0 && TAILQ_EMPTY(&self->calls))
        net_free_connection(&self->net);
}

void grpc_say_farewell(grpc_connection *self) {
    if (!self->session || self->farewell == GRPC_GONE_AWAY)
        return;
    nghttp2_session *session = self->session;
    int outcome =
        self->farewell++ == GRPC_STAYING
            ? nghttp2_submit_shutdown_notice(session)
            : nghttp2_submit_goaway(session, 0, nghttp2_session_get_last_proc_stream_id(session),
                                    NGHTTP2_NO_ERROR, NULL, 0);
    self->farewell_at = rota_after(LINGER_SILENCE_NS);
    (outcome == 0 ? net_wake : net_break)(&self->net);
}

static void start(net_connection *base) {
    grpc_connection *self = (grpc_connection *)base;
    self->server = (grpc_server *)base->transport;
    TAILQ_INIT(&self->calls);
    self->farewell_at = base->deadline;
    if (!grpc_begin_session(self))
        net_break(base);
}

/* The answer to a ping restarts the timeout, so a client can keep a quiet connection. */
static void sweep(net_connection *base, uint64_t now) {
    grpc_connection *self = (grpc_connection *)base;
    grpc_each_call(self, grpc_sweep_call, now);
    bool is_late = now > base->deadline, is_idle = is_late && self->open_count == 0;
    bool is_stuck = net_output_size(base) > 0 || !self->session || !has_preface(self);
    if ((is_late && is_stuck) || (is_idle && self->farewell == GRPC_GONE_AWAY) ||
        (base->is_excess && now > self->farewell_at))
        net_break(base);
    else if (self->farewell == GRPC_STAYING ? is_idle : now > self->farewell_at)
        grpc_say_farewell(self);
}

static void shed_call(grpc_call *call, uint64_t now) {
    (void)now;
    if (call->arriving)
        grpc_refuse(call, GRPC_UNAVAILABLE, "out of memory");
}

static void shed(net_connection *base) {
    grpc_each_call((grpc_connection *)base, shed_call, 0);
}

static void drain_call(grpc_call *call, uint64_t now) {
    (void)now;
    if (!call->has_ended && call->handlers && call->handlers->on_drain)
        call->handlers->on_drain(call, call->context);
}

static void drain(net_connection *base) {
    grpc_connection *self = (grpc_connection *)base;
    if (self->farewell == GRPC_STAYING)
        grpc_say_farewell(self);
    grpc_each_call(self, drain_call, 0);
}

/* A client may send at any time, and after a close that would reset what the kernel still holds. */
static bool is_busy(const net_connection *base) {
    const grpc_call *each;
    TAILQ_FOREACH(each, &((const grpc_connection *)base)->calls, link) {
        if (each->id && (each->has_message || each->has_ended))
            return true;
    }
    int unsent = 0;
    return base->fd >= 0 && !base->linger_end && ioctl(base->fd, SIOCOUTQ, &unsent) == 0 &&
           unsent > 0;
}

/* The GOAWAY tells the client which of its calls were never seen, and can be made again. */
static void close_connection(net_connection *base) {
    grpc_connection *self = (grpc_connection *)base;
    if (self->session && nghttp2_session_terminate_session(self->session, NGHTTP2_NO_ERROR) == 0)
        send_output(self);
    if (base->fd >= 0)
        close_socket(self);
    net_free_connection(base);
}

void grpc_open(grpc_server *self, net_server *net, grpc_handler *on_call, void *context) {
    static const net_methods methods = {.connection_size = sizeof(grpc_connection),
                                        .alpn = "h2",
                                        .start = start,
                                        .run = run,
                                        .sweep = sweep,
                                        .shed = shed,
                                        .drain = drain,
                                        .is_busy = is_busy,
                                        .close = close_connection};
    *self = (grpc_server){{&methods, net}, on_call, context};
}
