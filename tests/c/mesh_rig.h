/* Meshes on loopback, all served by the test's one thread, and a relay that can spoil a link. */
#ifndef ROTA_TESTS_MESH_RIG_H
#define ROTA_TESTS_MESH_RIG_H

#include "base/checked.h"
#include "base/directory.h"
#include "fleet/keys.h"
#include "fleet/mesh.h"
#include "fleet/mesh/wire.h"
#include "support.h"

#include <arpa/inet.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_MS 30000
#define MAX_RELAYED 32

typedef struct node {
    mesh *net;
    char name[8];
    size_t messages, count;
    machine from;
    blob *pieces[MAX_PIECES]; /* of the last message */
    void (*check)(struct node *self);
    size_t troubles;
    char trouble[1024];
} node;

typedef struct relayed {
    int near, far;
    size_t allowance; /* bytes each millisecond; with none it is silently cut */
} relayed;

static node nodes[3];
static char home[] = "/tmp/rota-mesh-XXXXXX";
static pid_t child;
static struct {
    int door;
    uint16_t target;
    size_t count, allowance;
    relayed each[MAX_RELAYED];
} relay;

static inline void forget_pieces(node *self) {
    while (self->count > 0)
        release_blob(self->pieces[--self->count]);
}

static inline void keep_message(void *context, machine from, blob *const *pieces, size_t count) {
    node *self = context;
    forget_pieces(self);
    for (; self->count < count; self->count++)
        self->pieces[self->count] = retain_blob(pieces[self->count]);
    self->from = from;
    if (self->check)
        self->check(self);
    self->messages++;
}

static inline void keep_trouble(void *context, const char *text) {
    node *self = context;
    snprintf(self->trouble, sizeof self->trouble, "%s", text);
    self->troubles++;
}

/* It lasts until the next call. */
static inline const char *in_home(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", home, name);
    return path;
}

static inline void make_key(const char *directory, const char *name) {
    assert_ok(make_machine_key(directory, name, &(key_outcome){0}, &error));
}

static inline key_pair keys_of(const char *name) {
    key_pair keys;
    assert_ok(read_key_pair(home, name, &keys, &error));
    return keys;
}

static inline void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

/* Node 0 is named m0, and so on. */
static inline rota_status try_open(machine number, const char *keys, const char *host) {
    node *self = &nodes[number];
    snprintf(self->name, sizeof self->name, "m%u", number);
    mesh_options options = {self->name, keys, host, 0, self, keep_message, keep_trouble};
    return mesh_open(&options, &self->net, &error);
}

static inline void open_node(machine number) {
    assert_ok(try_open(number, home, "127.0.0.1"));
}

static inline void point_at(machine from, machine to, const char *host, uint16_t port) {
    char name[8];
    char address[64];
    snprintf(name, sizeof name, "m%u", to);
    snprintf(address, sizeof address, "%s:%u", host, port);
    mesh_set_peer(nodes[from].net, to, name, address);
}

static inline void introduce(machine from, machine to) {
    point_at(from, to, "127.0.0.1", mesh_port(nodes[to].net));
}

static inline struct sockaddr_in loopback(uint16_t port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

static inline uint16_t open_relay(uint16_t target) {
    relay.door = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    relay.target = target;
    relay.allowance = 4096;
    struct sockaddr_in at = loopback(0);
    assert_int_equal(bind(relay.door, (struct sockaddr *)&at, sizeof at), 0);
    assert_int_equal(listen(relay.door, MAX_RELAYED), 0);
    assert_int_equal(getsockname(relay.door, (struct sockaddr *)&at, &(socklen_t){sizeof at}), 0);
    return ntohs(at.sin_port);
}

static inline void pass_on(int from, int to, size_t allowance) {
    char bytes[4096];
    ssize_t size = recv(from, bytes, rota_min(allowance, sizeof bytes), MSG_DONTWAIT);
    if (size > 0)
        send(to, bytes, (size_t)size, MSG_NOSIGNAL);
    else if (size == 0)
        shutdown(to, SHUT_WR);
}

static inline void serve_relay(void) {
    int near = accept4(relay.door, NULL, NULL, SOCK_CLOEXEC);
    if (near >= 0) {
        int far = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        struct sockaddr_in to = loopback(relay.target);
        assert_int_equal(connect(far, (struct sockaddr *)&to, sizeof to), 0);
        setsockopt(far, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        assert_true(relay.count < MAX_RELAYED);
        relay.each[relay.count++] = (relayed){near, far, relay.allowance};
    }
    for (relayed *each = relay.each; each < relay.each + relay.count; each++)
        if (each->allowance > 0) {
            pass_on(each->near, each->far, each->allowance);
            pass_on(each->far, each->near, each->allowance);
        }
}

static inline void serve_all(void) {
    rota_deadline until = rota_after(MESH_MS);
    for (size_t i = 0; i < ROTA_COUNT(nodes); i++)
        if (nodes[i].net)
            mesh_wait(nodes[i].net, -1, until);
    if (relay.target)
        serve_relay();
}

#define serve_until(condition)                                                                     \
    for (rota_deadline limit = rota_after(PATIENCE_MS * MESH_MS); !(condition); serve_all())       \
        if (rota_now() > limit)                                                                    \
    fail_msg("never held: %s", #condition)

static inline bool hears(machine listener, machine speaker) {
    return is_among(speaker, mesh_hears(nodes[listener].net));
}

static inline bool are_linked(machine a, machine b) {
    return hears(a, b) && hears(b, a);
}

static inline bool blames(machine from, machine to, const char *words) {
    return strstr(mesh_trouble_with(nodes[from].net, to), words) != NULL;
}

static inline void join(machine a, machine b) {
    introduce(a, b);
    introduce(b, a);
    serve_until(are_linked(a, b));
}

static inline void open_pair(void) {
    open_node(0);
    open_node(1);
    join(0, 1);
}

static inline bool send_number(machine from, machine to, lane by, size_t number) {
    blob *piece = copy_to_blob(&number, sizeof number);
    bool is_sent = mesh_send(nodes[from].net, to, by, &piece, 1);
    release_blob(piece);
    return is_sent;
}

static inline size_t last_number(const node *self) {
    size_t number;
    assert_true(self->count == 1 && self->pieces[0]->size == sizeof number);
    memcpy(&number, self->pieces[0]->data, sizeof number);
    return number;
}

static inline blob *patterned(size_t size) {
    blob *piece = new_blob(size);
    assert_non_null(piece);
    for (size_t at = 0; at < size; at += 251)
        memset(piece->data + at, (char)rota_mix(size + at), rota_min(251, size - at));
    return piece;
}

static inline int set_up(void **unused __attribute__((unused))) {
    memset(home + strlen(home) - 6, 'X', 6);
    assert_non_null(mkdtemp(home));
    make_key(home, "m0");
    make_key(home, "m1");
    make_key(home, "m2");
    return 0;
}

static inline void kill_child(void) {
    if (child > 0 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    child = 0;
}

static inline int tear_down(void **unused __attribute__((unused))) {
    kill_child();
    for (size_t i = 0; i < ROTA_COUNT(nodes); i++) {
        mesh_close(nodes[i].net);
        forget_pieces(&nodes[i]);
    }
    memset(nodes, 0, sizeof nodes);
    for (size_t i = 0; i < relay.count; i++) {
        close(relay.each[i].near);
        close(relay.each[i].far);
    }
    if (relay.target)
        close(relay.door);
    memset(&relay, 0, sizeof relay);
    return rota_remove_directory(home) ? 0 : -1;
}

#define MESH_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

#endif
