#include "state/sessions.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_BUCKETS = 16
};

session_id session_id_of_number(uint64_t number) {
    session_id id = {0};
    if (number)
        id.size = (uint8_t)snprintf(id.bytes, sizeof id.bytes, "%" PRIu64, number);
    return id;
}

rota_status session_id_of_text(const char *text, size_t size, session_id *id, rota_error *error) {
    if (size > MAX_SESSION_ID)
        return rota_fail(error, ROTA_LIMIT, "a session's id of %zu bytes is past the limit of %d",
                         size, MAX_SESSION_ID);
    *id = (session_id){(uint8_t)size, size > 0};
    if (size > 0)
        memcpy(id->bytes, text, size);
    return ROTA_OK;
}

static bool is_utf8(const char *text, size_t size) {
    uint32_t code;
    for (size_t at = 0, length; at < size; at += length)
        if ((length = rota_utf8_read(text + at, &code)) == 0)
            return false;
    return true;
}

bool is_valid_session_id(const session_id *id) {
    if (id->size == 0 || id->size > MAX_SESSION_ID)
        return false;
    char text[MAX_SESSION_ID + 1] = "";
    memcpy(text, id->bytes, id->size);
    if (id->is_text)
        return is_utf8(text, id->size);
    session_id number = session_id_of_number(strtoull(text, NULL, 10));
    return compare_session_ids(id, &number) == 0;
}

rota_status parse_session_id(const char *text, session_id *id, rota_error *error) {
    size_t size = strlen(text);
    bool is_quoted = size >= 2 && text[0] == '"' && text[size - 1] == '"';
    ROTA_TRY(session_id_of_text(text + is_quoted, is_quoted ? size - 2 : size, id, error));
    if (!is_valid_session_id(id) || strcmp(text, "0") == 0)
        return rota_fail(error, ROTA_INVALID, "a session's id must be UTF-8, and not 0 or empty");
    id->is_text = false;
    id->is_text = is_quoted || !is_valid_session_id(id);
    return ROTA_OK;
}

int compare_session_ids(const session_id *a, const session_id *b) {
    if (a->is_text != b->is_text)
        return a->is_text - b->is_text;
    return a->size != b->size ? a->size - b->size : memcmp(a->bytes, b->bytes, a->size);
}

uint64_t hash_session_id(const session_id *id, uint64_t seed) {
    uint64_t hash = rota_mix(seed + (uint64_t)id->size * 2 + id->is_text);
    for (size_t at = 0; at < id->size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, id->bytes + at, rota_min(sizeof word, id->size - at));
        hash = rota_mix(hash ^ word);
    }
    return hash;
}

/* Clients choose the ids, so the hash has a seed that they do not know. */
static session **bucket_of(const session_table *self, const session_id *id) {
    return &self->buckets[hash_session_id(id, (uintptr_t)self->buckets) % self->bucket_count];
}

static void add_to_bucket(const session_table *self, session *added) {
    session **bucket = bucket_of(self, &added->id);
    added->next_in_bucket = *bucket;
    *bucket = added;
}

/* Without memory the chains grow longer. */
static void add_buckets(session_table *self) {
    size_t count = rota_max(FIRST_BUCKETS, 2 * self->bucket_count);
    session **buckets = calloc(count, sizeof *buckets);
    if (!buckets)
        return;
    free(self->buckets);
    self->buckets = buckets;
    self->bucket_count = count;
    session *each;
    TAILQ_FOREACH(each, &self->all, link) {
        add_to_bucket(self, each);
    }
}

void open_sessions(session_table *self) {
    *self = (session_table){0};
    TAILQ_INIT(&self->all);
}

void clear_sessions(session_table *self) {
    for (session *each = TAILQ_FIRST(&self->all), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        release_blob(each->state);
        free(each);
    }
    free(self->buckets);
    open_sessions(self);
}

session *find_session(const session_table *self, const session_id *id) {
    session *each = self->count > 0 ? *bucket_of(self, id) : NULL;
    while (each && compare_session_ids(&each->id, id) != 0)
        each = each->next_in_bucket;
    return each;
}

static session *add_session(session_table *self, const session_id *id) {
    if (self->count >= self->bucket_count)
        add_buckets(self);
    session *added = self->buckets ? malloc(sizeof *added) : NULL;
    if (!added)
        return NULL;
    *added = (session){.id = *id};
    add_to_bucket(self, added);
    TAILQ_INSERT_TAIL(&self->all, added, link);
    self->count++;
    return added;
}

session *put_session(session_table *self, const session_id *id, blob *state, uint64_t now) {
    session *found = find_session(self, id);
    if (!found && !(found = add_session(self, id)))
        return NULL;
    replace_blob(&found->state, state);
    touch_session(self, found, now);
    return found;
}

void touch_session(session_table *self, session *used, uint64_t now) {
    used->used_at = now;
    TAILQ_REMOVE(&self->all, used, link);
    TAILQ_INSERT_TAIL(&self->all, used, link);
}

void drop_session(session_table *self, session *ended) {
    session **place = bucket_of(self, &ended->id);
    while (*place != ended)
        place = &(*place)->next_in_bucket;
    *place = ended->next_in_bucket;
    TAILQ_REMOVE(&self->all, ended, link);
    self->count--;
    release_blob(ended->state);
    free(ended);
}

bool select_sessions(session_table *self, const session_table *from, const session_id *only,
                     uint64_t shift_ns) {
    for (const session *each = only ? find_session(from, only) : TAILQ_FIRST(&from->all); each;
         each = only ? NULL : TAILQ_NEXT(each, link))
        if (!put_session(self, &each->id, each->state, each->used_at + shift_ns))
            return false;
    return true;
}

bool copy_sessions(session_table *self, const session_table *from) {
    return select_sessions(self, from, NULL, 0);
}

bool apply_sessions(session_table *self, const session_table *changes, uint64_t now) {
    const session *each;
    TAILQ_FOREACH(each, &changes->all, link) {
        session *ended = each->state ? NULL : find_session(self, &each->id);
        if (ended)
            drop_session(self, ended);
        if (each->state && !put_session(self, &each->id, each->state, now))
            return false;
    }
    return true;
}

rota_deadline next_expiry(const session_table *self, const session_limits *limits) {
    const session *first = TAILQ_FIRST(&self->all);
    return first ? rota_add_capped(first->used_at, limits->idle_ns) : ROTA_NO_DEADLINE;
}

size_t most_sessions(const session_limits *limits, size_t state_size) {
    return rota_min(limits->count, limits->bytes / rota_max(state_size, 1));
}

#define IS_UNKNOWN " is unknown, has ended, or expired"

const char *after_session_id(const char *message) {
    const char *last = NULL; /* since an id may have the same words */
    for (const char *found = message; (found = strstr(found, IS_UNKNOWN)); found++)
        last = found;
    return last;
}

rota_status check_session_call(const session_table *self, const session_call *call,
                               const session_limits *limits, size_t state_size, size_t starting,
                               rota_error *error) {
    const char *quote = call->id.is_text ? "\"" : "";
    size_t most = most_sessions(limits, state_size);
    if (find_session(self, &call->id) || (call->starts && self->count + starting < most))
        return ROTA_OK;
    if (!call->starts)
        return rota_fail(error, ROTA_INVALID,
                         "session %s%.*s%s" IS_UNKNOWN " after %.15g s idle: "
                         "begin one with \"sequence_start\"",
                         quote, call->id.size, call->id.bytes, quote,
                         (double)limits->idle_ns / 1e9);
    return rota_fail(error, ROTA_FULL,
                     "the program is at its limit of %zu sessions: end one, or raise the setting "
                     "\"%s\"",
                     most, most == limits->count ? "sessions" : "session-memory");
}
