/* Real etcd servers on loopback, for the tests of the fleet. */
#ifndef ROTA_TESTS_ETCDS_H
#define ROTA_TESTS_ETCDS_H

#include "support.h"

#include "base/checked.h"
#include "fleet/registry/etcd.h"
#include "fleet/registry/etcd_json.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEST_PATIENCE (30 * SECOND)

typedef struct etcd_server {
    pid_t pid;
    int sockets[2]; /* bound but not listening, which keeps the ports while etcd is down */
    unsigned port;
    char name[16], url[40], peer_url[40], flags[600];
    etcd_client admin;
} etcd_server;

static char scratch[] = "/tmp/rota-etcd-XXXXXX";
static char etcd_program[PATH_MAX + 32];

/* Starts a command of words with spaces between, which cannot outlive the test. */
static inline pid_t start_command(char *line) {
    char *words[64] = {0};
    for (size_t i = 0; i + 1 < ROTA_COUNT(words) && (words[i] = strtok_r(line, " ", &line));)
        i++;
    const char *program = !words[0] || strcmp(words[0], "etcd") == 0 ? etcd_program : words[0];
    int log = open("log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        execvp(program, words);
        _exit(127);
    }
    close(log);
    assert_true(pid > 0);
    return pid;
}

__attribute__((format(printf, 1, 2))) static inline void run_command(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    int status = -1;
    waitpid(start_command(line), &status, 0);
    assert_int_equal(status, 0);
}

/* Files are made in the working directory from here on. etcd is in build/tools/, or on PATH. */
static inline int enter_scratch(void **unused __attribute__((unused))) {
    char path[PATH_MAX] = "";
    bool is_found = false;
    if (readlink("/proc/self/exe", path, sizeof path - 1) < 0)
        return -1;
    for (char *slash; !is_found && (slash = strrchr(path, '/'));) {
        *slash = '\0';
        snprintf(etcd_program, sizeof etcd_program, "%s/tools/usr/bin/etcd", path);
        is_found = access(etcd_program, X_OK) == 0;
    }
    if (!is_found)
        snprintf(etcd_program, sizeof etcd_program, "etcd");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static inline int leave_scratch(void **unused __attribute__((unused))) {
    run_command("rm -rf %s", scratch);
    return 0;
}

static inline unsigned reserve_port(int *bound) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    *bound = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(*bound, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(*bound, (struct sockaddr *)&address, sizeof address), 0);
    getsockname(*bound, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return ntohs(address.sin_port);
}

/* `access` says how the test itself reaches it. */
static inline void plan_etcd(etcd_server *self, etcd_options access) {
    static unsigned count;
    memset(self, 0, sizeof *self);
    snprintf(self->name, sizeof self->name, "etcd%u", count++);
    self->port = reserve_port(&self->sockets[0]);
    snprintf(self->url, sizeof self->url, "%s://127.0.0.1:%u", access.ca_file ? "https" : "http",
             self->port);
    snprintf(self->peer_url, sizeof self->peer_url, "http://127.0.0.1:%u",
             reserve_port(&self->sockets[1]));
    snprintf(self->flags, sizeof self->flags, "--initial-cluster %s=%s", self->name,
             self->peer_url);
    access.endpoints = self->url;
    assert_ok(etcd_open(&self->admin, &access, &error));
}

static inline void launch_etcd(etcd_server *self) {
    char line[1200];
    snprintf(line, sizeof line,
             "etcd --name %s --data-dir %s --listen-client-urls %s --advertise-client-urls %s "
             "--listen-peer-urls %s --initial-advertise-peer-urls %s --heartbeat-interval 20 "
             "--election-timeout 200 --bcrypt-cost 4 %s",
             self->name, self->name, self->url, self->url, self->peer_url, self->peer_url,
             self->flags);
    /* Older releases refuse to run on Arm without this. */
    setenv("ETCD_UNSUPPORTED_ARCH", "arm64", 0);
    self->pid = start_command(line);
}

static inline void await_etcd(etcd_server *self) {
    rota_deadline end = rota_after(TEST_PATIENCE);
    for (;;) {
        etcd_request request = {"kv/range", json_pack("{ss}", "key", "AA=="), SECOND};
        if (!is_outage(etcd_call(self->admin.links, request, NULL, &error)))
            return;
        if (rota_now() > end || waitpid(self->pid, NULL, WNOHANG) != 0)
            fail_msg("etcd did not start (scripts/setup test unpacks it): %s", error.message);
        poll(NULL, 0, 5);
    }
}

static inline void start_etcd(etcd_server *self) {
    launch_etcd(self);
    await_etcd(self);
}

static inline void freeze_etcd(const etcd_server *self) {
    kill(self->pid, SIGSTOP);
    waitpid(self->pid, NULL, WUNTRACED);
}

static inline void kill_etcd(etcd_server *self) {
    if (self->pid > 0 && kill(self->pid, SIGKILL) == 0)
        waitpid(self->pid, NULL, 0);
    self->pid = 0;
}

static inline void end_etcd(etcd_server *self) {
    kill_etcd(self);
    etcd_close(&self->admin);
    close(self->sockets[0]);
    close(self->sockets[1]);
}

/* Returns the reply's revision. */
static inline uint64_t ask_etcd(etcd_server *self, const char *path, json_t *body) {
    json_t *reply;
    assert_ok(
        etcd_call(self->admin.links, (etcd_request){path, body, TEST_PATIENCE}, &reply, &error));
    uint64_t revision = etcd_revision(reply);
    json_decref(reply);
    return revision;
}

/* `text` has ' for ", and null deletes. */
static inline json_t *change_of(const char *fleet, const char *key, const char *text,
                                uint64_t lease) {
    char whole[200], value[200];
    snprintf(whole, sizeof whole, "/rota/%s/%s", fleet, key);
    snprintf(value, sizeof value, "%s", text ? text : "");
    swap_quotes(value);
    char *encoded_key = to_base64(whole, strlen(whole)), *encoded = to_base64(value, strlen(value));
    json_t *change = etcd_change(encoded_key, text ? encoded : NULL, lease);
    free(encoded_key);
    free(encoded);
    return change;
}

static inline uint64_t change_etcd(etcd_server *self, json_t *changes) {
    return ask_etcd(self, "kv/txn", etcd_transaction(json_array(), changes));
}

#endif
