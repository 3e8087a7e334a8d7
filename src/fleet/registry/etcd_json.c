#include "fleet/registry/etcd_json.h"

#include "base/json.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>

char *to_base64(const char *bytes, size_t size) {
    char *text = malloc((size + 2) / 3 * 4 + 1);
    if (text)
        EVP_EncodeBlock((unsigned char *)text, (const unsigned char *)bytes, (int)size);
    return text;
}

char *from_base64(const char *text, size_t *size) {
    size_t length = strlen(text);
    char *bytes = malloc(length / 4 * 3 + 1);
    int count =
        bytes ? EVP_DecodeBlock((unsigned char *)bytes, (const unsigned char *)text, (int)length)
              : -1;
    if (count < 0) {
        free(bytes);
        return NULL;
    }
    size_t padding = length - strcspn(text, "=");
    *size = (size_t)count > padding ? (size_t)count - padding : 0;
    bytes[*size] = '\0';
    return bytes;
}

const char *etcd_text(const json_t *object, const char *field) {
    const char *text = json_string_value(json_object_get(object, field));
    return text ? text : "";
}

uint64_t etcd_number(const json_t *object, const char *field) {
    return (uint64_t)strtoll(etcd_text(object, field), NULL, 10);
}

uint64_t etcd_revision(const json_t *reply) {
    return etcd_number(json_object_get(reply, "header"), "revision");
}

bool etcd_succeeded(const json_t *reply) {
    return json_is_true(json_object_get(reply, "succeeded"));
}

json_t *etcd_range_result(const json_t *reply, size_t index) {
    return json_object_get(json_array_get(json_object_get(reply, "responses"), index),
                           "response_range");
}

json_t *etcd_parse_value(const json_t *pair) {
    size_t size = 0;
    char *text = from_base64(etcd_text(pair, "value"), &size);
    json_t *value = NULL;
    if (text)
        rota_json_parse(text, size, 0, &value, NULL);
    free(text);
    return value;
}

json_t *etcd_integer(uint64_t number) {
    return json_sprintf("%" PRId64, (int64_t)number);
}

static json_t *if_equal(const char *key, const char *target, const char *field, uint64_t number) {
    return json_pack("{ssssssso}", "key", key, "result", "EQUAL", "target", target, field,
                     etcd_integer(number));
}

json_t *etcd_if_revision(const char *key, uint64_t revision) {
    return if_equal(key, "MOD", "mod_revision", revision);
}

json_t *etcd_if_created(const char *key, uint64_t revision) {
    return if_equal(key, "CREATE", "create_revision", revision);
}

json_t *etcd_if_lease(const char *key, uint64_t lease) {
    return if_equal(key, "LEASE", "lease", lease);
}

json_t *etcd_if_unchanged(const char *first, const char *end, uint64_t revision) {
    return json_pack("{ssssssssso}", "key", first, "range_end", end, "result", "LESS", "target",
                     "MOD", "mod_revision", etcd_integer(revision + 1));
}

json_t *etcd_change(const char *key, const char *value, uint64_t lease) {
    if (!value)
        return json_pack("{s{ss}}", "request_delete_range", "key", key);
    return json_pack("{s{ssssso}}", "request_put", "key", key, "value", value, "lease",
                     etcd_integer(lease));
}

json_t *etcd_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *etcd_transaction(json_t *conditions, json_t *operations) {
    return json_pack("{soso}", "compare", conditions, "success", operations);
}
