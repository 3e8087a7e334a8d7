#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "fleet/registry/parts.h"

#include <string.h>
#include <sys/eventfd.h>

#define MAX_LEASE_SECONDS 3600
#define MAX_MEMBER_TEXT 1024

void ring_bell(const registry *self) {
    eventfd_write(self->options.bell, 1);
}

void await_change(registry *self, rota_deadline deadline) {
    struct timespec moment = rota_timespec(deadline);
    pthread_cond_timedwait(&self->changed, &self->lock, &moment);
}

void note_trouble(registry *self, unsigned thread, rota_status status, const rota_error *error) {
    rota_error *noted = &self->troubles[thread];
    if (noted->status != status ||
        (status != ROTA_OK && strcmp(noted->message, error->message) != 0))
        ring_bell(self);
    if (status != ROTA_OK)
        *noted = *error;
    noted->status = status;
}

char *whole_key(const registry *self, const char *key) {
    char whole[sizeof self->prefix + MAX_KEY_BYTES];
    snprintf(whole, sizeof whole, "%s%s", self->prefix, key);
    return to_base64(whole, strlen(whole));
}

static rota_status encode_value(const char *key, json_t *value, char **encoded, rota_error *error) {
    if (!json_is_object(value))
        return rota_fail(error, ROTA_INVALID, "the record %s must be a JSON object", key);
    bool has_version = json_object_set_new(value, "version", json_integer(RECORD_VERSION)) == 0;
    char *text = has_version ? json_dumps(value, JSON_COMPACT) : NULL;
    size_t size = text ? strlen(text) : 0;
    if (text && size <= MAX_RECORD_BYTES)
        *encoded = to_base64(text, size);
    free(text);
    if (size > MAX_RECORD_BYTES)
        return rota_fail(error, ROTA_LIMIT, "the record %s has %zu bytes, past the limit of 1 MiB",
                         key, size);
    return *encoded ? ROTA_OK : rota_fail_memory(error);
}

rota_status encode_record(const registry *self, const char *key, json_t *value, char **encoded_key,
                          char **encoded_value, rota_error *error) {
    *encoded_key = *encoded_value = NULL;
    rota_status status = value ? encode_value(key, value, encoded_value, error) : ROTA_OK;
    json_decref(value);
    ROTA_TRY(status);
    if (!*key || strlen(key) > MAX_KEY_BYTES)
        return rota_fail(error, ROTA_INVALID, "a record's key must have 1 to %d bytes",
                         MAX_KEY_BYTES);
    *encoded_key = whole_key(self, key);
    return *encoded_key ? ROTA_OK : rota_fail_memory(error);
}

static rota_status check_member_text(const char *text, const char *what, rota_error *error) {
    json_t *string = json_string(text);
    bool is_good = string && json_string_length(string) <= MAX_MEMBER_TEXT;
    json_decref(string);
    if (!is_good)
        return rota_fail(error, ROTA_INVALID, "a member's %s must be at most %d bytes of UTF-8",
                         what, MAX_MEMBER_TEXT);
    return ROTA_OK;
}

static rota_status check_options(const registry_options *options, rota_error *error) {
    ROTA_TRY_IN(check_machine_name(options->fleet ? options->fleet : "", error), error, "fleet");
    ROTA_TRY_IN(check_machine_name(options->name ? options->name : "", error), error, "machine");
    ROTA_TRY(check_member_text(options->instance, "instance", error));
    ROTA_TRY(check_member_text(options->address, "address", error));
    ROTA_TRY(check_member_text(options->url, "URL", error));
    if (options->lease_seconds < 1 || options->lease_seconds > MAX_LEASE_SECONDS)
        return rota_fail(error, ROTA_INVALID, "a lease must last 1 to %d seconds, not %u",
                         MAX_LEASE_SECONDS, options->lease_seconds);
    return ROTA_OK;
}

/* A range ends before its prefix with a "0" for the last "/", since that is the next character. */
static bool make_keys(registry *self) {
    char text[MAX_MACHINE_NAME + 16];
    snprintf(self->prefix, sizeof self->prefix, "/rota/%s/", self->options.fleet);
    self->first_key = whole_key(self, "");
    snprintf(text, sizeof text, "/rota/%s0", self->options.fleet);
    self->end_key = to_base64(text, strlen(text));
    self->first_machine_key = whole_key(self, "machines/");
    self->end_machine_key = whole_key(self, "machines0");
    snprintf(text, sizeof text, "machines/%s", self->options.name);
    self->machine_key = whole_key(self, text);
    snprintf(text, sizeof text, "members/%s", self->options.name);
    self->member_key = whole_key(self, text);
    return self->first_key && self->end_key && self->first_machine_key && self->end_machine_key &&
           self->machine_key && self->member_key;
}

static rota_status start(registry *self, rota_error *error) {
    ROTA_TRY(etcd_open(&self->etcd, &self->options.etcd, error));
    self->told = json_object();
    self->newer = json_object();
    if (!make_keys(self) || !self->told || !self->newer)
        return rota_fail_memory(error);
    static const struct {
        const char *name;
        void *(*run)(void *);
    } threads[] = {[KEEPER] = {"rota-lease", keep_membership},
                   [WATCHER] = {"rota-watch", watch_records},
                   [WRITER] = {"rota-write", write_records}};
    for (unsigned i = 0; i < ETCD_LINKS; i++, self->thread_count++)
        ROTA_TRY(
            rota_thread_start(&self->threads[i], threads[i].name, threads[i].run, self, error));
    return ROTA_OK;
}

rota_status registry_open(const registry_options *options, registry **opened, rota_error *error) {
    *opened = NULL;
    ROTA_TRY(check_options(options, error));
    registry *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->options = *options;
    self->number = self->told_number = NO_MACHINE;
    TAILQ_INIT(&self->publications);
    STAILQ_INIT(&self->waiting_writes);
    STAILQ_INIT(&self->ended_writes);
    pthread_mutex_init(&self->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &attributes);
    pthread_condattr_destroy(&attributes);

    rota_status status = start(self, error);
    if (status == ROTA_OK)
        *opened = self;
    else
        registry_close(self);
    return status;
}

void registry_close(registry *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->is_closing = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    etcd_stop(&self->etcd);
    for (unsigned i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    give_up_lease(self);

    queued_write *each;
    STAILQ_FOREACH(each, &self->waiting_writes, link)
    rota_error_set(&each->outcome, ROTA_CLOSED, "the registry is closed");
    STAILQ_CONCAT(&self->ended_writes, &self->waiting_writes);
    end_writes(self, &self->ended_writes);

    forget_publications(self);
    etcd_close(&self->etcd);
    json_decref(self->news);
    json_decref(self->told);
    json_decref(self->newer);
    free(self->first_key);
    free(self->end_key);
    free(self->first_machine_key);
    free(self->end_machine_key);
    free(self->machine_key);
    free(self->member_key);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
