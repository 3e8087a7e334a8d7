/* A server on src/http alone, for tests/python/test_http.py.
 *
 * Usage: http_echo SOCKET MAX_CONNECTIONS MAX_BODY IDLE_MS [CERTIFICATE KEY]. It prints its port.
 */
#include "base/checked.h"
#include "http/http.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>

static net_server net;
static http_server server;
static http_request *held[64], *retained[64];
static size_t held_count, retained_count, hangups;

static size_t number_in(const http_request *request) {
    return strtoull(http_query(request), NULL, 10);
}

static void echo(http_request *request, void *context) {
    (void)context;
    rota_bytes body = http_body(request);
    if (body.data[body.size] != '\0')
        abort();
    buffer_add(http_output(request), body.data, body.size);
    http_reply(request, 200, "application/octet-stream");
}

static void measure(http_request *request, void *context) {
    (void)context;
    http_reply_json(request, 200, json_integer((json_int_t)http_body(request).size));
}

static void retain(http_request *request, void *context) {
    http_retain(retained[retained_count++] = request);
    measure(request, context);
}

static void count_hangup(http_request *request, void *context) {
    (void)request;
    (void)context;
    hangups++;
}

static void hold_unwatched(http_request *request, void *context) {
    (void)context;
    held[held_count++] = request;
}

static void hold(http_request *request, void *context) {
    hold_unwatched(request, context);
    http_watch_hangup(request, count_hangup, NULL);
}

static void watch(http_request *request, void *context) {
    for (size_t i = 0; i < held_count; i++)
        http_watch_hangup(held[i], count_hangup, NULL);
    measure(request, context);
}

static void release_all(void) {
    while (held_count > 0)
        http_reply_json(held[--held_count], 200, json_string("held"));
    while (retained_count > 0)
        http_release(retained[--retained_count]);
}

static void release(http_request *request, void *context) {
    release_all();
    measure(request, context);
}

static void add_pattern(http_request *request, size_t size) {
    buffer *output = http_output(request);
    char *data = buffer_reserve(output, size);
    for (size_t i = 0; data && i < size; i++)
        output->data[output->size++] = (char)(i % 251);
}

static void send_bytes(http_request *request, void *context) {
    (void)context;
    add_pattern(request, number_in(request));
    http_reply(request, 200, "application/octet-stream");
}

static void stream(http_request *request, void *context) {
    (void)context;
    for (size_t i = 0; i < number_in(request); i++) {
        add_pattern(request, i);
        http_send_chunk(request, "text/event-stream");
    }
    http_end_chunks(request);
}

static void describe(http_request *request, void *context) {
    (void)context;
    char path[256], query[256];
    snprintf(path, sizeof path, "%s", http_path(request));
    snprintf(query, sizeof query, "%s", http_query(request));
    if (!http_unescape(path, false) || !http_unescape(query, true)) {
        http_reply_error(request, 404, "a 0 byte");
        return;
    }
    http_add_header(request, "X-Query", query);
    http_reply_json(request, 200,
                    json_pack("{ss ss ss ss? ss? sb}", "method", http_method(request), "path", path,
                              "query", query, "host", http_header(request, "host"), "note",
                              http_header(request, "X-Note"), "local", http_is_local(request)));
}

static void report(http_request *request, void *context) {
    (void)context;
    net_stats stats = net.stats;
    http_reply_json(request, 200,
                    json_pack("{si si si si}", "connections", (int)stats.connections, "refused",
                              (int)stats.refused_connections, "held", (int)held_count, "hangups",
                              (int)hangups));
}

static void deny(http_request *request, void *context) {
    (void)context;
    http_reply_error(request, 401, "no token");
}

static void drain(http_request *request, void *context) {
    net_drain(&net);
    measure(request, context);
}

static void route(http_request *request, void *context) {
    static const struct {
        const char *path;
        http_handler *handle;
        bool has_body;
    } routes[] = {{"/echo", echo, true},
                  {"/measure", measure, true},
                  {"/retain", retain, true},
                  {"/hold", hold},
                  {"/unwatched", hold_unwatched},
                  {"/watch", watch},
                  {"/release", release},
                  {"/bytes", send_bytes},
                  {"/stream", stream},
                  {"/stats", report},
                  {"/deny", deny},
                  {"/drain", drain}};
    for (size_t i = 0; i < ROTA_COUNT(routes); i++) {
        if (strcmp(routes[i].path, http_path(request)) != 0)
            continue;
        if (routes[i].has_body)
            http_read_body(request, routes[i].handle, context);
        else
            routes[i].handle(request, context);
        return;
    }
    describe(request, context);
}

static void log_line(const char *event, const char *program, const char *text) {
    (void)program;
    fprintf(stderr, "%s: %s\n", event, text);
}

static void stop(evutil_socket_t number, short what, void *base) {
    (void)number;
    (void)what;
    event_base_loopbreak(base);
}

int main(int count, char **arguments) {
    if (count != 5 && count != 7)
        return 2;
    signal(SIGPIPE, SIG_IGN);
    struct event_base *base = event_base_new();
    net_options options = {base,
                           .tls_certificate = count == 7 ? arguments[5] : NULL,
                           .tls_key = count == 7 ? arguments[6] : NULL,
                           .max_connections = strtoull(arguments[2], NULL, 10),
                           .max_body = strtoull(arguments[3], NULL, 10),
                           .idle_ns = strtoull(arguments[4], NULL, 10) * 1000000,

                           .log = log_line};
    rota_error error;
    if (work_queue_open(base, &options.work, &error) != ROTA_OK ||
        net_open(&net, &options, &error) != ROTA_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    http_open(&server, &net, route, NULL);
    struct sockaddr_un local = {AF_UNIX};
    snprintf(local.sun_path, sizeof local.sun_path, "%s", arguments[1]);
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = net_listen(&server.transport, (struct sockaddr *)&address, length);
    if (fd < 0 || getsockname(fd, (struct sockaddr *)&address, &length) != 0 ||
        net_listen(&server.transport, (struct sockaddr *)&local, sizeof local) < 0)
        return 1;
    struct event *on_signal = evsignal_new(base, SIGTERM, stop, base);
    event_add(on_signal, NULL);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    event_base_dispatch(base);

    work_queue_finish(options.work);
    while (held_count > 0)
        measure(held[--held_count], NULL);
    net_close(&net);
    http_close(&server);
    work_queue_close(options.work);
    release_all(); /* a retained request may outlive the server */
    event_free(on_signal);
    event_base_free(base);
    return 0;
}
