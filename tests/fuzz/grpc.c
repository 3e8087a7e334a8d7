/* What a client sends to the gRPC server. It is given the preface, unless it begins with a "G". */
#include "grpc/connection.h"
#include "rig/fuzz.h"

#include <unistd.h>

enum {
    MOST_MESSAGE_BYTES = 100000,
    MOST_KEPT = 8
};

static net_server net;
static size_t open_calls, kept_count;
static grpc_message *kept[MOST_KEPT];

/* Some outlive their call, as a request's does while its step runs. */
static void echo(grpc_call *call, grpc_message *message, void *context) {
    (void)context;
    rota_bytes bytes = grpc_bytes(message);
    ensure(bytes.size <= MOST_MESSAGE_BYTES);
    grpc_reply *reply = grpc_new_reply(bytes.size);
    memcpy(reply->data, bytes.data, bytes.size);
    grpc_send(call, reply);
    grpc_pause(call, starts_with(bytes, "p"));
    if (starts_with(bytes, "k") && kept_count < MOST_KEPT)
        kept[kept_count++] = message;
    else
        grpc_free_message(message);
    accepted_count++;
}

static void finish(grpc_call *call, void *context) {
    (void)context;
    grpc_finish(call, GRPC_OK, " 100% \n");
}

static void echo_once(grpc_call *call, grpc_message *message, void *context) {
    echo(call, message, context);
    finish(call, context);
}

static void count_close(grpc_call *call, void *context) {
    (void)call;
    (void)context;
    ensure(open_calls-- > 0);
}

static void route(grpc_call *call, void *context) {
    static const grpc_handlers unary = {echo_once, NULL, count_close};
    static const grpc_handlers stream = {echo, finish, count_close, finish};
    const char *path = grpc_header(call, ":path");
    ensure(path && !grpc_header(call, "no such name"));
    if (path[1] == 'u' || path[1] == 's')
        open_calls += grpc_accept(call, SIZE_MAX, path[1] == 'u' ? &unary : &stream, context);
    else
        grpc_refuse(call, GRPC_UNIMPLEMENTED, "%s", path);
}

static void never_log(const char *event, const char *program, const char *text) {
    (void)event;
    (void)program;
    give_up(text, __FILE__, __LINE__);
}

static void take_replies(int fd) {
    event_base_loop(net.options.base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
    work_queue_finish(net.options.work);
    char replies[4096];
    while (read(fd, replies, sizeof replies) > 0)
        continue;
}

/* The piece's size also chooses whether timeouts or a drain come before the end. */
static void exchange(grpc_server *server, rota_bytes sent, size_t piece) {
    int ends[2];
    ensure(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    net_adopt(&server->transport, ends[1], false);
    if (!starts_with(sent, "G"))
        send(ends[0], NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN, MSG_NOSIGNAL);
    for (size_t at = 0; at < sent.size; at += piece) {
        send(ends[0], sent.data + at, rota_min(piece, sent.size - at), MSG_NOSIGNAL);
        take_replies(ends[0]);
    }
    for (uint64_t turn = 1; turn < 4 && !LIST_EMPTY(&net.connections); turn++) {
        if (piece % 3 == 1)
            server->transport.methods->drain(LIST_FIRST(&net.connections));
        if (piece % 3 == 2)
            server->transport.methods->sweep(LIST_FIRST(&net.connections),
                                             rota_after(2 * turn * net.options.idle_ns));
        take_replies(ends[0]);
    }
    shutdown(ends[0], SHUT_WR);
    for (int turns = 0; !LIST_EMPTY(&net.connections); turns++) {
        ensure(turns < 10000);
        take_replies(ends[0]);
        while (kept_count > 0 && net.stats.connections == 0)
            grpc_free_message(kept[--kept_count]);
    }
    close(ends[0]);
    ensure(open_calls == 0 && kept_count == 0 && net.body_bytes == 0 && !net_is_busy(&net));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static grpc_server server;
    if (!net.is_open) {
        net_options options = {event_base_new(), .max_connections = 64,
                               .max_body = MOST_MESSAGE_BYTES, .idle_ns = (uint64_t)1e12,
                               .log = never_log};
        ensure(succeeds(work_queue_open(options.base, &options.work, &error)));
        ensure(succeeds(net_open(&net, &options, &error)));
        grpc_open(&server, &net, route, NULL);
    }
    rota_bytes sent = {(const char *)data, size};
    exchange(&server, sent, size);
    exchange(&server, sent, 1 + size % 11 + size / 32);
    return 0;
}

static void add_frame(buffer *to, uint8_t type, uint8_t flags, uint8_t stream, rota_bytes payload) {
    buffer_add(to, (uint8_t[]){0, 0, (uint8_t)payload.size, type, flags, 0, 0, 0, stream}, 9);
    buffer_add(to, payload.data, payload.size);
}

#define BYTES(text) ((rota_bytes){text, sizeof(text) - 1})
#define HEADERS(path, more)                                                                        \
    BYTES("\x83\x86\x01\x01h\x04\x02/" path "\x0f\x10\x10"                                         \
          "application/grpc" more)

static void add_call(rota_bytes settings, rota_bytes headers, rota_bytes data, bool is_reset) {
    buffer seed = {0};
    add_frame(&seed, NGHTTP2_SETTINGS, 0, 0, settings);
    for (uint8_t stream = 1; stream <= 3; stream += 2) {
        add_frame(&seed, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, headers);
        add_frame(&seed, NGHTTP2_DATA, stream == 1 ? NGHTTP2_FLAG_END_STREAM : 0, stream, data);
    }
    add_frame(&seed, NGHTTP2_PING, 0, 0, BYTES("12345678"));
    add_frame(&seed, is_reset ? NGHTTP2_RST_STREAM : NGHTTP2_WINDOW_UPDATE, 0, 3,
              BYTES("\0\0\0\x08"));
    add_seed((rota_bytes){seed.data, seed.size});
    buffer_free(&seed);
}

void make_seeds(void) {
    rota_bytes usual = BYTES(""), small_window = BYTES("\0\x04\0\0\0\x03");
    add_call(usual,
             HEADERS("u", "\0\x0cgrpc-timeout\x02"
                          "5S"),
             BYTES("\0\0\0\0\x02kk"), false);
    add_call(usual, HEADERS("s", ""), BYTES("\0\0\0\0\0\0\0\0\0\x01p\0\0\0\0\x02k"), true);
    add_call(small_window, HEADERS("s", ""), BYTES("\0\0\0\0\x01k\0\0\0\0\x03xyz"), false);
    add_call(usual, HEADERS("s", "\0\x0dgrpc-encoding\x04gzip"),
             BYTES("\x01\0\0\0\x09\x78\x9c\x4b\x04\0\0\x62\0\x62\0\0\0\0\x01k"), true);
}
