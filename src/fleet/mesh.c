/* The set of peers, and the loop that serves their links. */
#include "fleet/mesh.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/error.h"
#include "fleet/mesh_link.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define MAX_SOCKETS (MAX_MACHINES * 32) /* six for a peer, and closed ones that linger */
#define TURN_ITEMS 256                  /* of one source, before the others are served */
#define TURN_MS 1
#define STALL_MS 100
#define RELOAD_MS 1000
#define COMPLAINT_MS 5000
#define TEXT_ROOM 640

typedef struct peer {
    char name[MAX_MACHINE_NAME + 1];
    char address[MESH_ADDRESS_ROOM];
    const char *obstacle; /* static text on why it has no link */
    mesh_link link;
} peer;

/* Each has its own rate limit, so that a flood of one cannot hide another. */
typedef enum topic {
    ABOUT_LIST,
    ABOUT_STRANGER,
    ABOUT_MESSAGE,
    TOPICS
} topic;

typedef struct complaint {
    char text[TEXT_ROOM]; /* empty once told */
    rota_deadline quiet_until;
} complaint;

enum {
    FROM_CALLER,
    FROM_DIALERS,
    FROM_DOORMAN,
    FROM_CLOSINGS,
    FROM_PEERS,
    SOURCES
};

struct mesh {
    mesh_options options;
    dialer_home home;
    mesh_listener listener;
    allow_list allowed;
    rota_error list_error; /* the last one, so that it is told once */
    peer peers[MAX_MACHINES];
    machine_set named, linked, heard, reported;
    struct pollfd sources[SOURCES];
    bool has_more[SOURCES]; /* libzmq's descriptors tell only of what is new */
    rota_deadline tend_at, reload_at;
    complaint complaints[TOPICS];
    mesh_traffic traffic;
    char answer[TEXT_ROOM];
};

ROTA_PRINTF(3) static void complain(mesh *self, topic about, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(self->complaints[about].text, TEXT_ROOM, format, args);
    va_end(args);
}

static void tell_complaints(mesh *self, uint64_t now) {
    for (topic about = 0; about < TOPICS; about++) {
        complaint *each = &self->complaints[about];
        if (!*each->text || now < each->quiet_until)
            continue;
        if (self->options.on_trouble)
            self->options.on_trouble(self->options.context, each->text);
        *each = (complaint){.quiet_until = now + COMPLAINT_MS * MESH_MS};
    }
}

static void tend_peer(mesh *self, machine number, uint64_t now, bool was_stalled) {
    mesh_link *link = &self->peers[number].link;
    self->tend_at = rota_earlier(self->tend_at, tend_link(link, now, was_stalled));
    self->heard = link_trouble(link) ? self->heard & ~only(number) : self->heard | only(number);
}

static void unlink_peer(mesh *self, machine number) {
    stop_link(&self->peers[number].link);
    self->linked &= ~only(number);
    self->heard &= ~only(number);
}

/* Makes the link agree with the allow-list. */
static void link_peer(mesh *self, machine number) {
    peer *each = &self->peers[number];
    const allowed_machine *entry = find_allowed_name(&self->allowed, each->name);
    if (entry && strcmp(entry->key.text, each->link.out.key.text) == 0)
        return;
    unlink_peer(self, number);
    host_and_port place;
    if (!entry) {
        each->obstacle = "this machine's allow-list lacks it: add it with `rota keys`";
    } else if (strcmp(each->name, self->options.name) == 0) {
        each->obstacle = "it has this machine's own name";
    } else if (!parse_host_and_port(each->address, &place)) {
        each->obstacle = "its address is neither HOST:PORT nor [HOST]:PORT";
    } else {
        start_dialer(&each->link.out, &self->home, number, &entry->key, &place);
        self->linked |= only(number);
        tend_peer(self, number, rota_now(), false);
    }
}

static rota_status load_list(mesh *self, rota_error *error) {
    self->reload_at = rota_after(RELOAD_MS * MESH_MS);
    return read_allow_list(self->options.keys, self->options.name, &self->home.keys.public,
                           &self->allowed, error);
}

static void reload_list(mesh *self) {
    rota_error error = {0};
    if (load_list(self, &error) == ROTA_OK)
        EACH_MACHINE(number, self->named)
    link_peer(self, number);
    else if (strcmp(error.message, self->list_error.message) != 0)
        complain(self, ABOUT_LIST, "the former allow-list stays in force: %s", error.message);
    self->list_error = error;
}

static void tend_all(mesh *self, uint64_t now) {
    bool was_stalled = now > self->tend_at + STALL_MS * MESH_MS;
    self->tend_at = now + MESH_BEAT_MS * MESH_MS;
    EACH_MACHINE(number, self->linked)
    tend_peer(self, number, now, was_stalled);
    if (now >= self->reload_at)
        reload_list(self);
}

static void serve_dialers(mesh *self, uint64_t now) {
    struct epoll_event events[MAX_MACHINES];
    int count = epoll_wait(self->home.watcher, events, MAX_MACHINES, 0);
    for (int i = 0; i < count; i++) {
        machine number = (machine)events[i].data.u32;
        read_dialer_events(&self->peers[number].link.out, now);
        tend_peer(self, number, now, false);
    }
}

/* This and the next two return whether more may be waiting. */
static bool serve_doorman(mesh *self) {
    knock answered;
    for (size_t i = 0; i < TURN_ITEMS; i++) {
        if (!answer_knock(&self->listener, &self->allowed, &answered))
            return false;
        if (!answered.is_allowed)
            complain(self, ABOUT_STRANGER, "refused %s, whose key is not in the allow-list: %s",
                     answered.address, answered.key.text);
    }
    return true;
}

static bool serve_closings(mesh *self, uint64_t now) {
    socket_event event;
    for (size_t i = 0; i < TURN_ITEMS; i++) {
        if (!receive_event(self->listener.monitor, &event))
            return false;
        EACH_MACHINE(number, self->linked)
        if (note_closing(&self->peers[number].link, event.value))
            tend_peer(self, number, now, false);
    }
    return true;
}

static machine find_sender(const mesh *self, const curve_key *key) {
    EACH_MACHINE(number, self->linked)
    if (memcmp(&self->peers[number].link.out.key, key, sizeof *key) == 0)
        return number;
    return NO_MACHINE;
}

/* Returns whether it is a message to deliver. */
static bool admit(mesh *self, machine from, const arrival *taken, uint64_t now) {
    mesh_link *link = &self->peers[from].link;
    if (taken->flaw && taken->header.version == MESH_VERSION) {
        complain(self, ABOUT_MESSAGE, "dropped a message from %s: %s", self->peers[from].name,
                 taken->flaw);
        return false;
    }
    bool is_current = false;
    if (taken->flaw) {
        link->is_of_other_version = true;
        link->version = taken->header.version;
    } else {
        if (opens_connection(link, taken))
            self->has_more[FROM_CLOSINGS] = serve_closings(self, now);
        is_current = note_arrival(link, taken, now);
    }
    tend_peer(self, from, now, false);
    return is_current && taken->header.kind == MESH_MESSAGE;
}

static bool serve_peers(mesh *self, uint64_t now, bool *has_delivered) {
    rota_deadline end = now + TURN_MS * MESH_MS;
    arrival taken;
    for (size_t i = 0; i < TURN_ITEMS && now < end; i++, now = rota_now()) {
        if (!take_arrival(&self->listener, &taken))
            return false;
        machine from = find_sender(self, &taken.key);
        if (from != NO_MACHINE && admit(self, from, &taken, now)) {
            self->traffic.received_bytes += taken.bytes;
            *has_delivered = true;
            self->options.on_message(self->options.context, from, taken.pieces, taken.count);
        }
        release_arrival(&taken);
    }
    return true;
}

static void sleep_until(mesh *self, rota_deadline until) {
    bool is_due = self->heard != self->reported;
    for (size_t i = 0; i < SOURCES; i++) {
        is_due |= self->has_more[i];
        self->sources[i].revents = 0;
    }
    uint64_t now = rota_now();
    struct timespec timeout = rota_timespec(is_due || until < now ? 0 : until - now);
    ppoll(self->sources, SOURCES, &timeout, NULL);
}

static bool is_waiting(const mesh *self, size_t source) {
    return self->has_more[source] || self->sources[source].revents;
}

void mesh_wait(mesh *self, int fd, rota_deadline until) {
    self->sources[FROM_CALLER].fd = fd;
    bool has_delivered = false;
    do {
        sleep_until(self, rota_earlier(until, self->tend_at));
        uint64_t now = rota_now();
        if (now >= self->tend_at)
            tend_all(self, now);
        if (is_waiting(self, FROM_DIALERS))
            serve_dialers(self, now);
        if (is_waiting(self, FROM_DOORMAN))
            self->has_more[FROM_DOORMAN] = serve_doorman(self);
        if (is_waiting(self, FROM_CLOSINGS))
            self->has_more[FROM_CLOSINGS] = serve_closings(self, now);
        if (is_waiting(self, FROM_PEERS))
            self->has_more[FROM_PEERS] = serve_peers(self, now, &has_delivered);
        tell_complaints(self, now);
    } while (!has_delivered && self->heard == self->reported && !is_waiting(self, FROM_CALLER) &&
             !rota_has_passed(until));
    self->reported = self->heard;
}

bool mesh_send(mesh *self, machine to, lane by, blob *const *pieces, size_t count) {
    if (!is_among(to, self->linked) || by >= MESH_LANES || count > MAX_PIECES)
        return false;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i]->size > MAX_PIECE_BYTES)
            return false;
        bytes += pieces[i]->size;
    }
    if (bytes > MAX_MESSAGE_BYTES ||
        !dialer_send(&self->peers[to].link.out, by, MESH_MESSAGE, pieces, count))
        return false;
    self->traffic.sent_bytes += bytes;
    return true;
}

void mesh_set_peer(mesh *self, machine number, const char *name, const char *address) {
    if (number >= MAX_MACHINES)
        return;
    peer *each = &self->peers[number];
    if (strcmp(each->name, name) == 0 && strcmp(each->address, address) == 0)
        return;
    /* A key leads to one number, so a name that moves leaves its former one. */
    EACH_MACHINE(other, self->named)
    if (other == number || strcmp(self->peers[other].name, name) == 0) {
        unlink_peer(self, other);
        self->peers[other] = (peer){0};
        self->named &= ~only(other);
    }
    if (strlen(name) > MAX_MACHINE_NAME)
        return;
    snprintf(each->name, sizeof each->name, "%s", name);
    snprintf(each->address, sizeof each->address, "%s", address);
    self->named |= only(number);
    link_peer(self, number);
}

machine_set mesh_hears(const mesh *self) {
    return self->heard;
}

const char *mesh_trouble_with(mesh *self, machine number) {
    if (!is_among(number, self->named))
        return "its name and address are not known";
    const peer *each = &self->peers[number];
    const char *trouble =
        is_among(number, self->linked) ? link_trouble(&each->link) : each->obstacle;
    if (!trouble)
        return "";
    int used =
        snprintf(self->answer, TEXT_ROOM, "%s at %s: %s", each->name, each->address, trouble);
    if (each->link.is_of_other_version)
        snprintf(self->answer + used, TEXT_ROOM - (size_t)used,
                 " (%u, not %d): run the same release of Rota on both", each->link.version,
                 MESH_VERSION);
    return self->answer;
}

uint16_t mesh_port(const mesh *self) {
    return self->listener.port;
}

mesh_traffic mesh_count_traffic(const mesh *self) {
    return self->traffic;
}

static rota_status start(mesh *self, rota_error *error) {
    const mesh_options *options = &self->options;
    ROTA_TRY(check_machine_name(options->name, error));
    ROTA_TRY(read_key_pair(options->keys, options->name, &self->home.keys, error));
    ROTA_TRY(load_list(self, error));
    self->home.watcher = epoll_create1(EPOLL_CLOEXEC);
    self->home.context = self->home.watcher < 0 ? NULL : zmq_ctx_new();
    if (!self->home.context || zmq_ctx_set(self->home.context, ZMQ_IO_THREADS, MESH_THREADS) != 0 ||
        zmq_ctx_set(self->home.context, ZMQ_MAX_SOCKETS, MAX_SOCKETS) != 0)
        return rota_fail_errno(error, "cannot start ZeroMQ");
    ROTA_TRY(open_mesh_listener(&self->listener, self->home.context, &self->home.keys,
                                options->host, options->port, error));
    const int fds[SOURCES] = {[FROM_DIALERS] = self->home.watcher,
                              [FROM_DOORMAN] = zmq_descriptor(self->listener.doorman),
                              [FROM_CLOSINGS] = zmq_descriptor(self->listener.monitor),
                              [FROM_PEERS] = zmq_descriptor(self->listener.socket)};
    for (size_t i = 0; i < SOURCES; i++) {
        self->sources[i] = (struct pollfd){fds[i], POLLIN};
        self->has_more[i] = i >= FROM_DOORMAN;
    }
    self->tend_at = rota_now();
    return ROTA_OK;
}

rota_status mesh_open(const mesh_options *options, mesh **opened, rota_error *error) {
    *opened = NULL;
    mesh *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->options = *options;
    self->home.watcher = -1;
    rota_status status = start(self, error);
    if (status == ROTA_OK)
        *opened = self;
    else
        mesh_close(self);
    return status;
}

void mesh_close(mesh *self) {
    if (!self)
        return;
    EACH_MACHINE(number, self->linked)
    unlink_peer(self, number);
    close_mesh_listener(&self->listener);
    while (self->home.context && zmq_ctx_term(self->home.context) != 0 && errno == EINTR)
        continue;
    if (self->home.watcher >= 0)
        close(self->home.watcher);
    explicit_bzero(&self->home.keys, sizeof self->home.keys);
    free(self);
}
