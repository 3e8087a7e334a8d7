/* Registries, each with a listener that remembers what it was told. */
#ifndef ROTA_TESTS_MEMBERS_H
#define ROTA_TESTS_MEMBERS_H

#include "etcds.h"

#include "fleet/registry.h"

#include <sys/eventfd.h>

typedef struct member {
    registry *registry;
    int bell;
    json_t *records; /* by key: its value, revision and making */
    size_t news_count;
    rota_error why;
} member;

typedef struct ending {
    unsigned count;
    uint64_t revision;
    rota_status status;
} ending;

/* Each test has a fleet of its own. */
static char fleet[16];

static inline int name_fleet(void **unused __attribute__((unused))) {
    static unsigned count;
    snprintf(fleet, sizeof fleet, "fleet%u", count++);
    return 0;
}

#define IN_OWN_FLEET(test) cmocka_unit_test_setup(test, name_fleet)

static inline uint64_t put(etcd_server *server, const char *key, const char *text) {
    return change_etcd(server, json_pack("[o]", change_of(fleet, key, text, 0)));
}

static inline registry_options options_of(const char *endpoints, const char *name) {
    return (registry_options){{endpoints}, fleet, name, name, "tcp://mesh", "http://web", 600, -1};
}

static inline member open_member(registry_options options) {
    member self = {.bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .records = json_object()};
    options.bell = self.bell;
    assert_ok(registry_open(&options, &self.registry, &error));
    return self;
}

static inline void close_member(member *self) {
    registry_close(self->registry);
    close(self->bell);
    json_decref(self->records);
}

static inline void remember(void *context, const record_news *news) {
    member *self = context;
    self->news_count++;
    if (news->value)
        json_object_set_new(self->records, news->key,
                            json_pack("{sOsIsI}", "value", news->value, "revision",
                                      (json_int_t)news->revision, "created",
                                      (json_int_t)news->created));
    else
        json_object_del(self->records, news->key);
}

/* Only the bell ends the wait, so a ring that is missing fails the test. */
static inline void await_news(member *self, rota_deadline end, const char *condition) {
    struct pollfd bell = {self->bell, POLLIN};
    uint64_t now = rota_now();
    if (now > end || poll(&bell, 1, (int)((end - now) / MILLISECOND)) != 1)
        fail_msg("never true: %s (%s)", condition, self->why.message);
    eventfd_read(self->bell, &(eventfd_t){0});
    registry_take_news(self->registry, remember, self);
}

#define until(self, condition)                                                                     \
    for (rota_deadline end = rota_after(TEST_PATIENCE); !(condition);)                             \
    await_news(self, end, #condition)

static inline bool is_current(member *self) {
    return registry_is_current(self->registry, &self->why);
}

static inline bool says(member *self, const char *words) {
    return !is_current(self) && strstr(self->why.message, words);
}

static inline member join(registry_options options) {
    member self = open_member(options);
    until(&self, is_current(&self));
    return self;
}

/* 0 if there is no such record. */
static inline uint64_t fact(const member *self, const char *key, const char *which) {
    return (uint64_t)json_integer_value(
        json_object_get(json_object_get(self->records, key), which));
}

static inline json_t *value_of(const member *self, const char *key) {
    return json_object_get(json_object_get(self->records, key), "value");
}

static inline json_t *record(int n) {
    return json_pack("{si}", "n", n);
}

static inline int n_of(const member *self, const char *key) {
    return (int)json_integer_value(json_object_get(value_of(self, key), "n"));
}

static inline void note_end(void *context, uint64_t revision, const rota_error *outcome) {
    ending *self = context;
    *self = (ending){self->count + 1, revision, outcome->status};
}

static inline ending write_and_wait(member *self, record_write wanted) {
    ending ended = {0};
    wanted.on_end = note_end;
    wanted.context = &ended;
    assert_ok(registry_write(self->registry, wanted, &error));
    until(self, ended.count);
    return ended;
}

#endif
