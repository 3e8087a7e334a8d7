/* What a client sends to the HTTP server. The replies are the same however it is cut into reads. */
#include "http/connection.h"
#include "rig/fuzz.h"

#include <unistd.h>

static net_server net;

static void echo(http_request *request, void *context) {
    (void)context;
    rota_bytes body = http_body(request);
    ensure(body.data[body.size] == '\0');
    buffer_add(http_output(request), body.data, body.size);
    http_reply(request, 200, "text/plain");
}

static void route(http_request *request, void *context) {
    const char *host = http_header(request, "Host");
    ensure(!http_header(request, "no such name") && !(host && strpbrk(host, "\r\n")));
    ensure(!strpbrk(http_path(request), "?# \r\n"));
    buffer_printf(http_output(request), "%s %s %s %s", http_method(request), http_path(request),
                  http_query(request), host ? host : "");
    accepted_count++;
    if (strcmp(http_method(request), "POST") == 0) {
        http_read_body(request, echo, context);
    } else {
        http_send_chunk(request, "text/plain");
        http_end_chunks(request);
    }
}

static void never_log(const char *event, const char *program, const char *text) {
    (void)event;
    (void)program;
    give_up(text, __FILE__, __LINE__);
}

static void take_replies(int fd, buffer *replies) {
    event_base_loop(net.options.base, EVLOOP_NONBLOCK);
    work_queue_finish(net.options.work);
    ssize_t count;
    while ((count = read(fd, buffer_reserve(replies, 4096), 4096)) > 0)
        replies->size += (size_t)count;
}

/* Of an error, only that there was one: of two faults, the cuts decide which is seen first. */
static size_t size_before_error(buffer replies) {
    const char *mark = "HTTP/1.1 4", *at = memmem(replies.data, replies.size, mark, strlen(mark));
    return at ? (size_t)(at - replies.data) + strlen(mark) : replies.size;
}

static void blank_dates(buffer replies) {
    for (size_t at = 0; at + 40 < replies.size; at++)
        if (memcmp(replies.data + at, "\nDate: ", 7) == 0)
            memset(replies.data + at, ' ', 36);
}

static buffer exchange(http_server *server, rota_bytes sent, size_t piece) {
    int ends[2];
    ensure(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    net_adopt(&server->transport, ends[1], false);
    buffer replies = {0};
    for (size_t at = 0; at < sent.size; at += piece) {
        send(ends[0], sent.data + at, rota_min(piece, sent.size - at), MSG_NOSIGNAL);
        take_replies(ends[0], &replies);
    }
    shutdown(ends[0], SHUT_WR);
    for (int turns = 0; net.stats.connections > 0; turns++) {
        ensure(turns < 10000);
        take_replies(ends[0], &replies);
    }
    take_replies(ends[0], &replies);
    close(ends[0]);
    ensure(server->request_count == 0 && net.body_bytes == 0 && !net_is_busy(&net));
    blank_dates(replies);
    replies.size = size_before_error(replies);
    return replies;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static http_server server;
    if (!net.is_open) {
        net_options options = {event_base_new(), .max_connections = 64, .max_body = 100000,
                               .idle_ns = (uint64_t)1e12, .log = never_log};
        ensure(succeeds(work_queue_open(options.base, &options.work, &error)));
        ensure(succeeds(net_open(&net, &options, &error)));
        http_open(&server, &net, route, NULL);
    }
    rota_bytes sent = {(const char *)data, size};
    buffer whole = exchange(&server, sent, size),
           cut = exchange(&server, sent, 1 + size % 7 + size / 256);
    ensure(whole.size == cut.size && memcmp(whole.data, cut.data, whole.size) == 0);
    buffer_free(&whole);
    buffer_free(&cut);
    return 0;
}

#define ADD_SEED(text) add_seed((rota_bytes){text, sizeof(text) - 1})

void make_seeds(void) {
    ADD_SEED("GET /a?b=c HTTP/1.1\r\nHost: h \r\nEmpty:\r\n\r\nHEAD http://h:1/a HTTP/1.0\r\n\r\n");
    ADD_SEED("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\nabc"
             "PUT / HTTP/1.1\r\nContent-Length: 1\r\nConnection: close\r\n\r\nd");
    ADD_SEED("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=\"b\"\r\nab\r\n"
             "1 ; c\r\nc\r\n0\r\nHost: late\r\n\r\nGET / HTTP/1.1\r\nHost: h\r\n\r\n");
    ADD_SEED("POST / HTTP/1.1\r\nContent-Encoding: deflate\r\nContent-Length: 9\r\n\r\n"
             "\x78\x9c\x4b\x04\x00\x00\x62\x00\x62");
}
