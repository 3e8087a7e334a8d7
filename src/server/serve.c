/* The server's start, its loop and its end. */
#include "server/serve.h"

#include "base/checked.h"
#include "formats/reserve.h"
#include "server/grpc/methods.h"
#include "server/listen.h"
#include "service/log.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct server {
    const serve_options *options;
    struct event_base *base;
    work_queue *work;
    store store;
    service service;
    net_server net;
    http_server http;
    router router;
    bool has_service;
    grpc_router grpc;
    addresses at;
    char link[PATH_MAX + 32];
    struct event *events[3];
    size_t event_count;
    rota_deadline leaves_at;
    rota_error failure; /* the first */
} server;

static void keep_failure(server *self, const rota_error *outcome) {
    if (self->failure.status == ROTA_OK)
        self->failure = *outcome;
}

/* The last replies still have to reach their readers. */
static void leave_when_sent(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    server *self = argument;
    if (!net_is_busy(&self->net) || rota_now() > self->leaves_at)
        event_base_loopbreak(self->base);
    else
        event_base_once(self->base, -1, EV_TIMEOUT, leave_when_sent, self,
                        &(struct timeval){0, 2000});
}

static void after_stop(void *context, const rota_error *outcome) {
    server *self = context;
    keep_failure(self, outcome);
    self->leaves_at = rota_max(self->leaves_at, rota_after(SECOND_NS));
    event_base_once(self->base, -1, EV_TIMEOUT, leave_when_sent, self, NULL);
}

static void begin_draining(server *self) {
    if (self->service.is_stopping)
        return;
    self->leaves_at = after_drain(&self->service);
    net_drain(&self->net);
    unlinkat(self->store.directory, CONTROL_SOCKET, 0);
    service_stop(&self->service);
}

/* A container's first process is not ended by a signal's default action. */
static void leave_at_once(int number) {
    signal(number, SIG_DFL);
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, number);
    pthread_sigmask(SIG_UNBLOCK, &own, NULL);
    raise(number);
    _exit(128 + number);
}

static void hear_signal(evutil_socket_t number, short what, void *self) {
    (void)what;
    log_event("draining", NULL, NULL);
    begin_draining(self);
    /* A second Ctrl-C ends it at once, as a kill would. */
    if (number == SIGINT)
        signal(SIGINT, leave_at_once);
}

static void after_start(void *context, const rota_error *outcome) {
    server *self = context;
    if (outcome->status != ROTA_OK) {
        keep_failure(self, outcome);
        begin_draining(self);
    }
    if (self->service.is_stopping)
        return;
    log_event("ready", NULL, self->at.url);
    printf("Serving on %s\n%s%s%s", self->at.url, *self->at.grpc ? "Serving gRPC on " : "",
           self->at.grpc, *self->at.grpc ? "\n" : "");
    fflush(stdout);
}

static bool watch_signal(server *self, int number) {
    struct event *added = evsignal_new(self->base, number, hear_signal, self);
    if (added)
        self->events[self->event_count++] = added;
    return added && event_add(added, NULL) == 0;
}

static void register_server(server *self) {
    char list[PATH_MAX];
    if (!server_list(list))
        return;
    snprintf(self->link, sizeof self->link, "%s/server-%d", list, getpid());
    unlink(self->link);
    if (symlink(self->store.path, self->link) != 0)
        self->link[0] = '\0';
}

static void log_library(int severity, const char *message) {
    if (severity >= EVENT_LOG_WARN)
        log_event("libevent", NULL, message);
}

static rota_status make_loop(server *self, rota_error *error) {
    event_set_log_callback(log_library);
    bool is_under_nohup = signal(SIGHUP, SIG_IGN) == SIG_IGN;
    if (!(self->base = event_base_new()) || !watch_signal(self, SIGTERM) ||
        (!is_under_nohup && !watch_signal(self, SIGHUP)) || !watch_signal(self, SIGINT))
        return rota_fail_errno(error, "cannot start the server");
    return ROTA_OK;
}

static rota_status start(server *self, rota_error *error) {
    const serve_options *options = self->options;
    ROTA_TRY(store_open(&self->store, options->state_directory, error));
    ROTA_TRY(make_loop(self, error));
    ROTA_TRY(work_queue_open(self->base, &self->work, error));
    self->router = (router){&self->service, &self->http, {options}, rota_now()};
    ROTA_TRY(net_open(&self->net,
                      &(net_options){.base = self->base,
                                     .work = self->work,
                                     .tls_certificate = options->tls_certificate,
                                     .tls_key = options->tls_key,
                                     .max_connections = options->max_connections,
                                     .max_body = options->max_body,
                                     .spare_descriptors = SERVICE_DESCRIPTORS,
                                     .idle_ns = options->idle_ns,
                                     .log = log_event},
                      error));
    http_open(&self->http, &self->net, route_request, &self->router);
    self->http.on_refusal = hear_refusal;
    grpc_router_open(&self->grpc, &self->router, &self->net);
    ROTA_TRY(listen_on_network(&self->router, &self->grpc.server.transport, &self->store, &self->at,
                               error));
    ROTA_TRY(listen_locally(&self->router, &self->store, error));
    register_server(self);
    self->service = (service){&options->service, self->base,  self->work, &self->store,
                              self->at.url,      after_start, after_stop, self};
    self->has_service = true;
    return service_open(&self->service, error);
}

static void *realloc_for_tls(void *block, size_t size, const char *file, int line) {
    (void)file;
    (void)line;
    return sure_realloc(block, size);
}

static void *malloc_for_tls(size_t size, const char *file, int line) {
    return realloc_for_tls(NULL, size, file, line);
}

static void free_for_tls(void *block, const char *file, int line) {
    (void)file;
    (void)line;
    free(block);
}

rota_status serve(const serve_options *options, rota_error *error) {
    event_set_mem_functions(sure_malloc, sure_realloc, free);
    CRYPTO_set_mem_functions(malloc_for_tls, realloc_for_tls, free_for_tls);
    umask(0077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    static char log_line[BUFSIZ];
    setvbuf(stderr, log_line, _IOLBF, sizeof log_line);
    server self = {options};
    if (start(&self, error) == ROTA_OK)
        event_base_dispatch(self.base);
    else
        keep_failure(&self, error);

    if (*self.link)
        unlink(self.link);
    work_queue_finish(self.work);
    if (self.has_service) {
        unlinkat(self.store.directory, CONTROL_SOCKET, 0);
        service_close(&self.service);
    }
    net_close(&self.net);
    http_close(&self.http);
    work_queue_close(self.work);
    while (self.event_count > 0)
        event_free(self.events[--self.event_count]);
    if (self.base)
        event_base_free(self.base);
    store_close(&self.store);
    *error = self.failure;
    return self.failure.status;
}
