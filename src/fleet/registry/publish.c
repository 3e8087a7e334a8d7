/* The keys that are kept under the lease. */
#include "base/error.h"
#include "fleet/registry/parts.h"

#include <string.h>

#define MAX_BATCH 128 /* etcd's limit on the operations of a transaction */

static publication *find(const registry *self, const char *key) {
    publication *each = TAILQ_FIRST(&self->publications);
    while (each && strcmp(each->key, key) != 0)
        each = TAILQ_NEXT(each, link);
    return each;
}

static publication *add(registry *self, const char *key) {
    publication *added = calloc(1, sizeof *added);
    char *copy = strdup(key);
    if (!added || !copy) {
        free(added);
        free(copy);
        return NULL;
    }
    added->key = copy;
    TAILQ_INSERT_TAIL(&self->publications, added, link);
    self->publication_count++;
    return added;
}

static void forget(registry *self, publication *gone) {
    TAILQ_REMOVE(&self->publications, gone, link);
    self->publication_count--;
    free(gone->key);
    free(gone->value);
    free(gone);
}

void forget_publications(registry *self) {
    for (publication *each = TAILQ_FIRST(&self->publications), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        forget(self, each);
    }
}

/* Swaps `*value` for the one that it replaces. */
static rota_status set_value(registry *self, const char *key, char **value, rota_error *error) {
    publication *kept = find(self, key);
    if (!kept && !*value)
        return ROTA_OK;
    if (!kept && self->publication_count >= MAX_PUBLICATIONS)
        return rota_fail(error, ROTA_LIMIT, "a machine may publish at most %d records",
                         MAX_PUBLICATIONS);
    kept = kept ? kept : add(self, key);
    if (!kept)
        return rota_fail_memory(error);
    if (kept->value && *value && strcmp(kept->value, *value) == 0)
        return ROTA_OK;
    char *replaced = kept->value;
    kept->value = *value;
    *value = replaced;
    kept->is_due = true;
    TAILQ_REMOVE(&self->publications, kept, link);
    TAILQ_INSERT_TAIL(&self->publications, kept, link);
    pthread_cond_broadcast(&self->changed);
    return ROTA_OK;
}

void registry_publish(registry *self, const char *key, json_t *value) {
    char *encoded_key, *encoded_value;
    rota_error *refusal = &self->refused_publication;
    rota_status status = encode_record(self, key, value, &encoded_key, &encoded_value, refusal);
    if (status == ROTA_OK) {
        pthread_mutex_lock(&self->lock);
        status = set_value(self, encoded_key, &encoded_value, refusal);
        pthread_mutex_unlock(&self->lock);
    }
    free(encoded_key);
    free(encoded_value);
    if (status != ROTA_OK)
        snprintf(self->refused_key, sizeof self->refused_key, "%s", key);
    else if (strcmp(self->refused_key, key) == 0)
        refusal->status = ROTA_OK;
}

static bool is_ours(const registry *self, const json_t *pair) {
    return self->lease && etcd_number(pair, "lease") == self->lease;
}

static bool holds_value(const json_t *pair, const publication *kept) {
    return kept->value && strcmp(etcd_text(pair, "value"), kept->value) == 0;
}

/* A put that timed out may yet land, after the removal that followed it. */
static publication *find_or_adopt(registry *self, const json_t *pair) {
    const char *key = etcd_text(pair, "key");
    publication *kept = find(self, key);
    if (!kept && is_ours(self, pair) && strcmp(key, self->member_key) != 0)
        kept = add(self, key);
    return kept;
}

void compare_publication(registry *self, const json_t *pair, bool is_gone) {
    if (!is_gone && !is_ours(self, pair))
        return;
    publication *kept = find_or_adopt(self, pair);
    if (kept && (is_gone ? kept->value != NULL : !holds_value(pair, kept)))
        kept->wrong_at = etcd_number(pair, "mod_revision");
}

void forget_revisions(registry *self) {
    publication *each;
    TAILQ_FOREACH(each, &self->publications, link)
    each->written_at = each->wrong_at = 0;
}

void compare_publications(registry *self, const json_t *pairs, uint64_t revision) {
    publication *each;
    TAILQ_FOREACH(each, &self->publications, link)
    each->wrong_at = revision;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        each = is_ours(self, pair) ? find_or_adopt(self, pair) : NULL;
        if (each)
            each->wrong_at = holds_value(pair, each) ? 0 : revision;
    }
}

static bool is_due(const publication *self) {
    return self->is_due || self->wrong_at > self->written_at;
}

bool has_due_publications(const registry *self) {
    const publication *each = self->is_member ? TAILQ_FIRST(&self->publications) : NULL;
    while (each && !is_due(each))
        each = TAILQ_NEXT(each, link);
    return each != NULL;
}

static json_t *gather_batch(registry *self) {
    json_t *operations = json_array();
    size_t count = 0, bytes = 0;
    publication *each;
    TAILQ_FOREACH(each, &self->publications, link) {
        if (!is_due(each))
            continue;
        bytes += strlen(each->key) + (each->value ? strlen(each->value) : 0);
        if (count == MAX_BATCH || (count > 0 && bytes > MAX_RECORD_BYTES))
            break;
        count++;
        operations = etcd_append(operations, etcd_change(each->key, each->value, self->lease));
        each->is_due = false;
        each->wrong_at = 0;
        each->is_being_sent = true;
    }
    return operations;
}

/* `revision` is 0 if it failed. */
static void end_batch(registry *self, uint64_t revision) {
    for (publication *each = TAILQ_FIRST(&self->publications), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!each->is_being_sent)
            continue;
        each->is_being_sent = false;
        each->is_due |= revision == 0;
        each->written_at = revision;
        if (!each->value && !is_due(each))
            forget(self, each);
    }
}

rota_status send_publications(registry *self, rota_error *error) {
    /* So nothing is published before the membership, or over that of the name's next holder. */
    json_t *conditions = json_pack("[o]", etcd_if_lease(self->member_key, self->lease));
    etcd_request request = {"kv/txn", etcd_transaction(conditions, gather_batch(self)),
                            WRITE_PATIENCE};
    pthread_mutex_unlock(&self->lock);
    json_t *reply;
    rota_status status = etcd_call(&self->etcd.links[WRITER], request, &reply, error);
    uint64_t revision = etcd_succeeded(reply) ? etcd_revision(reply) : 0;
    json_decref(reply);
    pthread_mutex_lock(&self->lock);
    end_batch(self, revision);
    if (status == ROTA_NOT_FOUND || (status == ROTA_OK && !revision)) {
        self->must_check_membership = true;
        pthread_cond_broadcast(&self->changed);
        return rota_fail(error, ROTA_BUSY, "this machine is no member");
    }
    return status;
}
