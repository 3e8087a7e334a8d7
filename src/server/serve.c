/* The server's start, its loop and its end. */
#include "base/checked.h"
#include "server/actions.h"
#include "server/membership.h"
#include "server/store.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* A short step's answer comes sooner than the loop could be woken for it. */
    STEP_WAIT_NS = 40000,
    MOST_TURNS = 16
};

typedef struct life {
    server server;
    store store;
    struct event *events[5];
    size_t event_count;
    char link[PATH_MAX + 32];
    bool is_snapshotting;
    rota_deadline leaves_at;
    rota_error *error;
    rota_status status;
} life;

static life *life_of(const job *done) {
    return ROTA_CONTAINER(done->server, life, server);
}

static void run_batches(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    rota_driver *driver = ((life *)argument)->server.driver;
    rota_deadline until = rota_after(STEP_WAIT_NS);
    for (int turns = 0; rota_driver_run(driver, turns ? until : ROTA_NO_WAIT) &&
                        rota_now() < until && turns < MOST_TURNS;)
        turns++;
}

static void keep_failure(const job *done) {
    life *self = life_of(done);
    if (done->outcome.status != ROTA_OK && self->status == ROTA_OK) {
        self->status = done->outcome.status;
        *self->error = done->outcome;
    }
}

/* The last replies still have to reach their readers. */
static void leave_when_sent(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    life *self = argument;
    if (!has_busy_connection(&self->server) || rota_now() > self->leaves_at)
        event_base_loopbreak(self->server.base);
    else
        event_base_once(self->server.base, -1, EV_TIMEOUT, leave_when_sent, self,
                        &(struct timeval){0, 2000});
}

static void after_shutdown(job *done) {
    life *self = life_of(done);
    keep_failure(done);
    self->leaves_at = rota_max(self->leaves_at, rota_after(SECOND_NS));
    event_base_once(self->server.base, -1, EV_TIMEOUT, leave_when_sent, self, NULL);
}

static void begin_draining(life *self) {
    server *host = &self->server;
    if (host->is_draining)
        return;
    host->is_draining = true;
    self->leaves_at = rota_after(host->options->drain_ns);
    stop_listening(host);
    queue_job(host, (job){.work = shut_down, .finish = after_shutdown}, NULL);
}

static void hear_signal(evutil_socket_t number, short what, void *argument) {
    (void)what;
    log_event("draining", NULL, NULL);
    begin_draining(argument);
    /* A second Ctrl-C ends it at once, as a kill would. */
    if (number == SIGINT)
        signal(SIGINT, SIG_DFL);
}

static void after_snapshots(job *done) {
    life_of(done)->is_snapshotting = false;
}

static void snapshot(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    life *self = argument;
    if (!self->is_snapshotting && !self->server.is_draining)
        self->is_snapshotting =
            queue_job(&self->server, (job){.work = take_snapshots, .finish = after_snapshots},
                      NULL) == ROTA_OK;
}

static bool has_started;

static void after_start(job *done) {
    has_started = true;
    life *self = life_of(done);
    keep_failure(done);
    if (self->status != ROTA_OK)
        begin_draining(self);
    if (self->server.is_draining)
        return;
    self->server.is_ready = true;
    log_event("ready", NULL, self->server.address);
    printf("Serving on %s\n", self->server.address);
    fflush(stdout);
}

static bool add_event(life *self, int fd, short what, event_callback_fn callback,
                      uint64_t period_ns) {
    struct event *added =
        event_new(self->server.base, fd, (short)(what | EV_PERSIST), callback, self);
    if (added)
        self->events[self->event_count++] = added;
    struct timeval period = as_timeval(period_ns);
    return added && event_add(added, period_ns ? &period : NULL) == 0;
}

static void register_server(life *self) {
    char list[PATH_MAX];
    if (!server_list(list))
        return;
    snprintf(self->link, sizeof self->link, "%s/server-%d", list, getpid());
    unlink(self->link);
    if (symlink(self->store.path, self->link) != 0)
        self->link[0] = '\0';
}

static void log_library(int severity, const char *message) {
    if (severity < EVENT_LOG_WARN)
        return;
    /* With a change list, this is all that libevent says when the kernel has no room to listen. */
    bool is_unheard = (errno == ENOMEM || errno == ENOSPC) && strncmp(message, "Epoll ", 6) == 0;
    log_event("libevent", NULL, message);
    if (is_unheard && !has_started) /* it may be one of the server's own descriptors */
        give_up_for_memory();
    if (is_unheard)
        note_unheard_socket();
}

static rota_status start(life *self, rota_error *error) {
    server *host = &self->server;
    ROTA_TRY(store_open(&self->store, host->options->state_directory, error));
    event_set_log_callback(log_library);
    struct event_config *config = event_config_new();
    if (config) {
        /* It saves most of the calls of epoll_ctl that evhttp would cause for each request. */
        event_config_set_flag(config,
                              EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST | EVENT_BASE_FLAG_NOLOCK);
        host->base = event_base_new_with_config(config);
        event_config_free(config);
    }
    if (!host->base)
        return rota_fail_errno(error, "cannot start the server");
    ROTA_TRY(
        rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &host->driver, error));
    bool is_under_nohup = signal(SIGHUP, SIG_IGN) == SIG_IGN;
    if (!add_event(self, rota_driver_fd(host->driver), EV_READ, run_batches, 0) ||
        !add_event(self, SIGTERM, EV_SIGNAL, hear_signal, 0) ||
        (!is_under_nohup && !add_event(self, SIGHUP, EV_SIGNAL, hear_signal, 0)) ||
        !add_event(self, SIGINT, EV_SIGNAL, hear_signal, 0) ||
        !add_event(self, -1, 0, snapshot, host->options->snapshot_ns))
        return rota_fail_errno(error, "cannot start the server");
    ROTA_TRY(watch_connections(host, error));
    ROTA_TRY(listen_on_network(host, error));
    ROTA_TRY(listen_locally(host, error));
    ROTA_TRY(start_jobs(host, error));
    ROTA_TRY(begin_membership(host, error));
    register_server(self);
    return queue_job(host, (job){.work = bring_back, .finish = after_start}, error);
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
    life self = {.server = {options, .store = &self.store, .started = rota_now(), .hangups = -1,
                            .shortages = -1},
                 .error = error};
    server *host = &self.server;
    TAILQ_INIT(&host->models);
    if ((self.status = start(&self, error)) == ROTA_OK)
        event_base_dispatch(host->base);

    if (*self.link)
        unlink(self.link);
    end_membership(host);
    end_jobs(host);
    free_listeners(host);
    free_connections(host);
    while (self.event_count > 0)
        event_free(self.events[--self.event_count]);
    rota_driver_destroy(host->driver);
    if (host->base)
        event_base_free(host->base);
    store_close(&self.store);
    return self.status;
}
