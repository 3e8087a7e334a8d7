/* Writes, and the writer's thread. */
#include "base/clock.h"
#include "base/error.h"
#include "fleet/registry/parts.h"

#define AUDIT_PERIOD (500 * MILLISECOND)

static json_t *conditions_of(registry *self, const record_write *wanted, const char *key) {
    json_t *conditions = json_array();
    if (wanted->expected != ANY_REVISION)
        conditions = etcd_append(conditions, etcd_if_revision(key, wanted->expected));
    if (!wanted->needs_membership)
        return conditions;
    const json_t *member = json_object_get(self->told, self->member_key);
    uint64_t lease = etcd_number(member, "lease");
    pthread_mutex_lock(&self->lock);
    bool is_ours = lease && lease == self->lease;
    pthread_mutex_unlock(&self->lock);
    uint64_t created = is_ours ? etcd_number(member, "create_revision") : INT64_MAX; /* never */
    conditions = etcd_append(conditions, etcd_if_created(self->member_key, created));
    return etcd_append(conditions, etcd_if_lease(self->member_key, lease));
}

static rota_status queue_write(registry *self, const record_write *wanted, const char *key,
                               const char *value, rota_error *error) {
    if (self->is_closing)
        return rota_fail(error, ROTA_CLOSED, "the registry is closed");
    if (self->write_count == MAX_WAITING_WRITES)
        return rota_fail(error, ROTA_FULL, "%d writes are already waiting for etcd",
                         MAX_WAITING_WRITES);
    json_t *transaction = etcd_transaction(conditions_of(self, wanted, key),
                                           json_pack("[o]", etcd_change(key, value, 0)));
    queued_write *queued = transaction ? malloc(sizeof *queued) : NULL;
    if (!queued) {
        json_decref(transaction);
        return rota_fail_memory(error);
    }
    *queued = (queued_write){.transaction = transaction,
                             .on_end = wanted->on_end,
                             .context = wanted->context,
                             .queued_at = rota_now()};
    self->write_count++;
    pthread_mutex_lock(&self->lock);
    STAILQ_INSERT_TAIL(&self->waiting_writes, queued, link);
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return ROTA_OK;
}

rota_status registry_write(registry *self, record_write wanted, rota_error *error) {
    char *key, *value;
    rota_status status = encode_record(self, wanted.key, wanted.value, &key, &value, error);
    if (status == ROTA_OK)
        status = queue_write(self, &wanted, key, value, error);
    free(key);
    free(value);
    return status;
}

void end_writes(registry *self, write_queue *writes) {
    for (queued_write *each = STAILQ_FIRST(writes), *next; each; each = next) {
        next = STAILQ_NEXT(each, link);
        self->write_count--;
        if (each->on_end)
            each->on_end(each->context, each->revision, &each->outcome);
        json_decref(each->transaction);
        free(each);
    }
}

static void end_first_write(registry *self, uint64_t revision, const rota_error *outcome) {
    queued_write *first = STAILQ_FIRST(&self->waiting_writes);
    STAILQ_REMOVE_HEAD(&self->waiting_writes, link);
    first->revision = revision;
    first->outcome = *outcome;
    STAILQ_INSERT_TAIL(&self->ended_writes, first, link);
    ring_bell(self);
}

/* These let go of the lock while they wait for etcd. */

static void send_write(registry *self) {
    queued_write *first = STAILQ_FIRST(&self->waiting_writes);
    etcd_request request = {"kv/txn", first->transaction, WRITE_PATIENCE, .is_once = true};
    first->transaction = NULL;
    pthread_mutex_unlock(&self->lock);
    json_t *reply;
    rota_error failure, outcome = {ROTA_OK};
    if (etcd_call(&self->etcd.links[WRITER], request, &reply, &failure) != ROTA_OK)
        outcome = failure;
    else if (!etcd_succeeded(reply))
        rota_error_set(&outcome, ROTA_BUSY, "the record or the membership changed meanwhile");
    uint64_t revision = outcome.status == ROTA_OK ? etcd_revision(reply) : 0;
    json_decref(reply);
    pthread_mutex_lock(&self->lock);
    end_first_write(self, revision, &outcome);
    /* Those behind it do not each wait as long again. */
    while (is_outage(outcome.status) && (first = STAILQ_FIRST(&self->waiting_writes)) &&
           rota_now() - first->queued_at > WRITE_PATIENCE / 2)
        end_first_write(self, 0, &outcome);
}

/* The watch's connection can die alone, in silence. It has, if etcd was ahead of it at the last
 * audit and it has not moved since. Audits also keep the connection and the token ready for a
 * write. Returns the position that etcd is ahead of, or 0. */
static uint64_t audit_watch(registry *self, uint64_t behind_at) {
    watch_position at = self->position;
    if (!self->is_watching)
        return 0;
    if (at.revision == behind_at) {
        etcd_start_over(&self->etcd);
        return 0;
    }
    pthread_mutex_unlock(&self->lock);
    json_t *condition = etcd_if_unchanged(self->first_key, self->end_key, at.revision);
    json_t *count = json_pack("[{s{sssssb}}]", "request_range", "key", self->first_key, "range_end",
                              self->end_key, "count_only", true);
    etcd_request request = {"kv/txn", etcd_transaction(json_pack("[o]", condition), count), SECOND};
    json_t *reply;
    rota_error ignored;
    bool is_behind = etcd_call(&self->etcd.links[WRITER], request, &reply, &ignored) == ROTA_OK &&
                     (!etcd_succeeded(reply) || etcd_revision(reply) < at.revision ||
                      etcd_number(etcd_range_result(reply, 0), "count") != at.key_count);
    json_decref(reply);
    pthread_mutex_lock(&self->lock);
    return is_behind ? at.revision : 0;
}

/* Returns when the next batch may go. */
static rota_deadline publish(registry *self) {
    rota_error error;
    rota_status status = send_publications(self, &error);
    note_trouble(self, WRITER, status == ROTA_FAILED ? status : ROTA_OK, &error);
    return status == ROTA_OK ? ROTA_NO_WAIT : etcd_next_try(&self->etcd.links[WRITER], status);
}

void *write_records(void *argument) {
    registry *self = argument;
    rota_deadline next_batch = ROTA_NO_WAIT, next_audit = rota_after(AUDIT_PERIOD);
    uint64_t behind_at = 0;
    pthread_mutex_lock(&self->lock);
    while (!self->is_closing) {
        if (has_due_publications(self) && rota_has_passed(next_batch))
            next_batch = publish(self);
        if (!STAILQ_EMPTY(&self->waiting_writes))
            send_write(self);
        if (rota_has_passed(next_audit)) {
            behind_at = audit_watch(self, behind_at);
            next_audit = rota_after(AUDIT_PERIOD);
        }
        rota_deadline next =
            has_due_publications(self) ? rota_earlier(next_batch, next_audit) : next_audit;
        if (!self->is_closing && STAILQ_EMPTY(&self->waiting_writes) && !rota_has_passed(next))
            await_change(self, next);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}
