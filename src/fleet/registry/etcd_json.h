/* The parts of etcd's messages, as its gateway spells them. Keys and values stay in base64.
 *
 * Whatever returns JSON returns a new reference, or null if memory ran out. A null argument gives
 * null, so that one check of the whole request is enough. Any thread. */
#ifndef ROTA_FLEET_ETCD_JSON_H
#define ROTA_FLEET_ETCD_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* The caller frees these. Decoding adds a terminator, and gives null for what is not base64. */
char *to_base64(const char *bytes, size_t size);
char *from_base64(const char *text, size_t *size);

/* A field that etcd left out is 0, or empty. */
uint64_t etcd_number(const json_t *object, const char *field);
const char *etcd_text(const json_t *object, const char *field);
uint64_t etcd_revision(const json_t *reply);
bool etcd_succeeded(const json_t *reply);

/* What the range at `index` in a transaction gave. Lent. */
json_t *etcd_range_result(const json_t *reply, size_t index);

/* The JSON in a key-value pair, or null if it has none. */
json_t *etcd_parse_value(const json_t *pair);

json_t *etcd_integer(uint64_t number);

/* Conditions. The last holds if nothing from `first` to before `end` changed after `revision`. */
json_t *etcd_if_revision(const char *key, uint64_t revision);
json_t *etcd_if_created(const char *key, uint64_t revision);
json_t *etcd_if_lease(const char *key, uint64_t lease);
json_t *etcd_if_unchanged(const char *first, const char *end, uint64_t revision);

/* An operation that puts `value`, or deletes the key if that is null. `lease` may be 0. */
json_t *etcd_change(const char *key, const char *value, uint64_t lease);

/* These take over their arguments. */
json_t *etcd_append(json_t *array, json_t *item);
json_t *etcd_transaction(json_t *conditions, json_t *operations);

#endif
