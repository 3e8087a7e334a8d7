/* The watcher's thread. Each watch starts from a fresh copy of the records, so that a compaction,
 * a restart and an etcd that went back in time all need the same handling. */
#include "base/clock.h"
#include "base/error.h"
#include "fleet/registry/parts.h"

#include <string.h>

#define READ_PATIENCE SECOND

static size_t size_of_pair(const json_t *pair) {
    return json_string_length(json_object_get(pair, "key")) +
           json_string_length(json_object_get(pair, "value"));
}

/* Takes over `item`. */
static rota_status queue_news(registry *self, json_t *item, size_t changes, size_t bytes,
                              bool is_copy, rota_error *error) {
    if (self->untaken_changes + changes > MAX_UNTAKEN_CHANGES ||
        self->untaken_bytes + bytes > MAX_UNTAKEN_BYTES) {
        json_array_clear(self->news);
        self->untaken_changes = self->untaken_bytes = 0;
        if (!is_copy) {
            json_decref(item);
            self->is_watching = false;
            return rota_fail(error, ROTA_FULL, "too much news piled up, so it is being read anew");
        }
    }
    if (!self->news)
        self->news = json_array();
    if (json_array_append_new(self->news, item) != 0)
        return rota_fail_memory(error);
    self->untaken_changes += changes;
    self->untaken_bytes += bytes;
    self->has_untaken_copy |= is_copy;
    ring_bell(self);
    return ROTA_OK;
}

/* The watch may see a claim before the keeper has its answer. */
static void notice_own_number(registry *self, const json_t *pair) {
    if (self->number == NO_MACHINE && self->lease && etcd_number(pair, "lease") == self->lease &&
        strcmp(etcd_text(pair, "key"), self->member_key) == 0)
        self->number = number_in(pair);
}

static size_t notice_event(registry *self, const json_t *event) {
    const json_t *pair = json_object_get(event, "kv");
    const char *key = etcd_text(pair, "key");
    bool is_gone = strcmp(etcd_text(event, "type"), "DELETE") == 0;
    self->position.revision = etcd_number(pair, "mod_revision");
    if (is_gone)
        self->position.key_count--;
    else if (etcd_number(pair, "version") == 1)
        self->position.key_count++;
    /* Any key that goes may free a number for a machine that is waiting for one. */
    if (strcmp(key, self->member_key) == 0 || strcmp(key, self->machine_key) == 0 ||
        (is_gone && !self->is_member))
        self->must_check_membership = true;
    notice_own_number(self, pair);
    compare_publication(self, pair, is_gone);
    return size_of_pair(pair);
}

static rota_status take_result(registry *self, json_t *result, rota_error *error) {
    if (json_is_true(json_object_get(result, "canceled")))
        return rota_fail(error, ROTA_FAILED, "it compacted its history, which is being read anew");
    if (json_is_true(json_object_get(result, "created"))) {
        if (etcd_revision(result) < self->position.revision)
            return rota_fail(error, ROTA_FAILED, "it went back to an earlier revision");
        self->is_watching = true;
        note_trouble(self, WATCHER, ROTA_OK, NULL);
        ring_bell(self);
    }
    json_t *events = json_object_get(result, "events");
    size_t count = json_array_size(events), bytes = 0;
    if (count == 0)
        return ROTA_OK;
    for (size_t i = 0; i < count; i++)
        bytes += notice_event(self, json_array_get(events, i));
    if (self->must_check_membership || has_due_publications(self))
        pthread_cond_broadcast(&self->changed);
    json_t *item = json_pack("{sO}", "events", events);
    json_object_del(result, "events"); /* they are the owner's once the lock is let go */
    return queue_news(self, item, count, bytes, false, error);
}

static rota_status on_line(void *context, json_t *result, rota_error *error) {
    registry *self = context;
    pthread_mutex_lock(&self->lock);
    rota_status status = take_result(self, result, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static rota_status copy_records(registry *self, uint64_t *revision, rota_error *error) {
    pthread_mutex_lock(&self->lock);
    forget_revisions(self);
    pthread_mutex_unlock(&self->lock);
    etcd_request request = {"kv/range",
                            json_pack("{ssss}", "key", self->first_key, "range_end", self->end_key),
                            READ_PATIENCE};
    json_t *reply;
    ROTA_TRY(etcd_call(&self->etcd.links[WATCHER], request, &reply, error));
    const json_t *pairs = json_object_get(reply, "kvs");
    *revision = etcd_revision(reply);

    pthread_mutex_lock(&self->lock);
    size_t bytes = 0;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        notice_own_number(self, json_array_get(pairs, i));
        bytes += size_of_pair(json_array_get(pairs, i));
    }
    compare_publications(self, pairs, *revision);
    self->position = (watch_position){*revision, json_array_size(pairs)};
    self->must_check_membership = true;
    pthread_cond_broadcast(&self->changed);
    rota_status status = queue_news(self, reply, 1, bytes, true, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static rota_status follow(registry *self, rota_error *error) {
    etcd_link *link = &self->etcd.links[WATCHER];
    unsigned failures = link->failures;
    uint64_t revision;
    ROTA_TRY(copy_records(self, &revision, error));
    link->failures = failures; /* or there would be no pause where only watches fail */
    etcd_request request = {.path = "watch",
                            .body = json_pack("{s{ssssso}}", "create_request", "key",
                                              self->first_key, "range_end", self->end_key,
                                              "start_revision", etcd_integer(revision + 1)),
                            .patience = READ_PATIENCE,
                            .on_line = on_line,
                            .context = self};
    return etcd_call(link, request, NULL, error);
}

void *watch_records(void *argument) {
    registry *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->is_closing) {
        pthread_mutex_unlock(&self->lock);
        rota_error error;
        rota_status status = follow(self, &error);
        pthread_mutex_lock(&self->lock);
        self->is_watching = false;
        note_trouble(self, WATCHER, status, &error);
        rota_deadline next = etcd_next_try(&self->etcd.links[WATCHER], status);
        while (!self->is_closing && !rota_has_passed(next))
            await_change(self, next);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}
