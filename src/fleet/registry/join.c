/* Claiming a number and a name. */
#include "base/error.h"
#include "fleet/registry/parts.h"

#include <string.h>

/* One reading of the keys that a claim depends on. */
typedef struct claim {
    registry *registry;
    uint64_t lease, patience, revision;
    const json_t *machine_pair, *member_pair; /* of this name, or null */
    machine_set taken;                        /* by other names */
    machine number;
} claim;

machine number_in(const json_t *pair) {
    json_t *record = etcd_parse_value(pair);
    json_t *field = json_object_get(record, "number");
    json_int_t number = json_is_integer(field) ? json_integer_value(field) : -1;
    json_decref(record);
    return number >= 0 && number < MAX_MACHINES ? (machine)number : NO_MACHINE;
}

static rota_status transact(const claim *self, json_t *conditions, json_t *operations,
                            json_t **reply, rota_error *error) {
    etcd_request request = {"kv/txn", etcd_transaction(conditions, operations), self->patience};
    return etcd_call(&self->registry->etcd.links[KEEPER], request, reply, error);
}

static rota_status try_again(rota_error *error) {
    return rota_fail(error, ROTA_BUSY, "this machine is joining the fleet");
}

static void note_standing(registry *self, machine number, bool is_member) {
    pthread_mutex_lock(&self->lock);
    if (self->number == NO_MACHINE && number != NO_MACHINE) {
        self->number = number;
        ring_bell(self);
    }
    if (is_member && !self->is_member) {
        publication *each;
        TAILQ_FOREACH(each, &self->publications, link)
        each->is_due = true;
        pthread_cond_broadcast(&self->changed);
    }
    self->is_member = is_member;
    pthread_mutex_unlock(&self->lock);
}

static rota_status choose_number(claim *self, rota_error *error) {
    registry *shared = self->registry;
    const char *name = shared->options.name;
    pthread_mutex_lock(&shared->lock);
    machine known = shared->number;
    pthread_mutex_unlock(&shared->lock);

    if (self->machine_pair)
        self->number = number_in(self->machine_pair);
    else
        self->number = known != NO_MACHINE ? known : first_machine(~self->taken);
    if (self->number == NO_MACHINE && self->machine_pair)
        return rota_fail(error, ROTA_FULL, "etcd's key %smachines/%s holds no number: delete it",
                         shared->prefix, name);
    if (self->number == NO_MACHINE)
        return rota_fail(error, ROTA_FULL,
                         "the fleet already has %d machines, which is the limit: remove one that "
                         "is gone",
                         MAX_MACHINES);
    if (known != NO_MACHINE &&
        (self->number != known || (!self->machine_pair && is_among(known, self->taken))))
        return rota_fail(error, ROTA_FULL,
                         "%s lost its number, %u, while it was away: restart this server", name,
                         known);
    return ROTA_OK;
}

/* Revoking ends what the key's holder published, too. */
static rota_status remove_member(const claim *self, rota_error *error) {
    uint64_t lease = etcd_number(self->member_pair, "lease");
    if (lease)
        return revoke_lease(self->registry, lease, self->patience, ROTA_NO_DEADLINE, error);
    const char *key = self->registry->member_key;
    uint64_t revision = etcd_number(self->member_pair, "mod_revision");
    return transact(self, json_pack("[o]", etcd_if_revision(key, revision)),
                    json_pack("[o]", etcd_change(key, NULL, 0)), NULL, error);
}

static rota_status face_holder(const claim *self, rota_error *error) {
    const registry_options *options = &self->registry->options;
    json_t *record = etcd_parse_value(self->member_pair);
    bool is_ours = json_object_get(record, "instance") &&
                   strcmp(etcd_text(record, "instance"), options->instance) == 0;
    if (!is_ours)
        rota_error_set(error, ROTA_FULL,
                       "another server (%.200s) has the name %s: stop it, or give this one "
                       "another name",
                       *etcd_text(record, "url") ? etcd_text(record, "url") : "with no URL",
                       options->name);
    json_decref(record);
    if (!is_ours)
        return ROTA_FULL;
    ROTA_TRY(remove_member(self, error));
    return try_again(error);
}

static json_t *put_record(const char *key, json_t *record, uint64_t lease) {
    char *text = json_dumps(record, JSON_COMPACT);
    char *value = text ? to_base64(text, strlen(text)) : NULL;
    json_t *operation = value ? etcd_change(key, value, lease) : NULL;
    json_decref(record);
    free(text);
    free(value);
    return operation;
}

static rota_status write_missing(const claim *self, rota_error *error) {
    const registry *shared = self->registry;
    const registry_options *options = &shared->options;
    json_t *conditions = json_pack(
        "[oo]",
        etcd_if_revision(shared->member_key, etcd_number(self->member_pair, "mod_revision")),
        etcd_if_revision(shared->machine_key, etcd_number(self->machine_pair, "mod_revision")));
    json_t *operations = json_array();
    if (!self->machine_pair) {
        conditions =
            etcd_append(conditions, etcd_if_unchanged(shared->first_machine_key,
                                                      shared->end_machine_key, self->revision));
        json_t *record = json_pack("{sisi}", "version", RECORD_VERSION, "number", self->number);
        operations = etcd_append(operations, put_record(shared->machine_key, record, 0));
    }
    if (!self->member_pair) {
        json_t *record =
            json_pack("{sisissssss}", "version", RECORD_VERSION, "number", self->number, "instance",
                      options->instance, "address", options->address, "url", options->url);
        operations = etcd_append(operations, put_record(shared->member_key, record, self->lease));
    }
    json_t *reply;
    ROTA_TRY(transact(self, conditions, operations, &reply, error));
    bool has_won = etcd_succeeded(reply);
    json_decref(reply);
    return has_won ? ROTA_OK : try_again(error);
}

static rota_status settle_claim(claim *self, rota_error *error) {
    bool holds_name = etcd_number(self->member_pair, "lease") == self->lease;
    rota_status status = choose_number(self, error);
    if (status != ROTA_OK || !holds_name)
        note_standing(self->registry,
                      status == ROTA_OK && self->machine_pair ? self->number : NO_MACHINE, false);
    if (status != ROTA_OK && holds_name)
        ROTA_TRY(remove_member(self, error));
    ROTA_TRY(status);
    if (self->member_pair && !holds_name)
        return face_holder(self, error);
    if (!self->member_pair || !self->machine_pair)
        ROTA_TRY(write_missing(self, error));
    note_standing(self->registry, self->number, true);
    return ROTA_OK;
}

rota_status join_fleet(registry *self, uint64_t lease, uint64_t patience, rota_error *error) {
    claim wanted = {.registry = self, .lease = lease, .patience = patience};
    json_t *reads =
        json_pack("[{s{ssss}}{s{ss}}]", "request_range", "key", self->first_machine_key,
                  "range_end", self->end_machine_key, "request_range", "key", self->member_key);
    json_t *reply;
    ROTA_TRY(transact(&wanted, json_array(), reads, &reply, error));
    wanted.revision = etcd_revision(reply);
    wanted.member_pair = json_array_get(json_object_get(etcd_range_result(reply, 1), "kvs"), 0);
    json_t *machines = json_object_get(etcd_range_result(reply, 0), "kvs");
    for (size_t i = 0; i < json_array_size(machines); i++) {
        const json_t *pair = json_array_get(machines, i);
        if (strcmp(etcd_text(pair, "key"), self->machine_key) == 0)
            wanted.machine_pair = pair;
        else
            wanted.taken |= only(number_in(pair));
    }
    rota_status status = settle_claim(&wanted, error);
    json_decref(reply);
    return status;
}
