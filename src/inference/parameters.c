/* A request's id and parameters. */
#include "base/checked.h"
#include "inference/parsing.h"

#include <rota/batch.h>

#include <ctype.h>

enum {
    USUAL_PRIORITY = 10
};

static bool read_scalar(const json_node *value, rota_dtype dtype, void *to) {
    return read_json_tensor(value, (rota_tensor){{dtype}, to}, NULL) == ROTA_OK;
}

rota_status read_count(parsing *self, const json_node *object, const char *key, uint64_t *count) {
    const json_node *value = node_get(object, key);
    *count = 0;
    if (value && (!read_scalar(value, ROTA_U64, count) || *count > INT64_MAX))
        return refuse(self, "\"%s\" must be a whole number, 0 or more", key);
    return ROTA_OK;
}

static rota_status keep_string(parsing *self, rota_bytes string, const char **kept) {
    char *copy;
    KEEP(self, copy, string.size + 1);
    *kept = memcpy(copy, string.data, string.size);
    return ROTA_OK;
}

/* In a plain request, an input of that name comes first. */
static const json_node *own_field(const parsing *self, const json_node *body, const char *key) {
    const json_node *field = node_get(body, key);
    bool is_input = field && self->request->is_plain &&
                    find_port_name(self->input_names, key, strlen(key)) != NO_PORT;
    return is_input ? NULL : field;
}

static rota_status read_client(parsing *self, const json_node *parameters) {
    inference *request = self->request;
    const json_node *client = node_get(parameters, "client_id");
    ROTA_TRY(read_count(self, parameters, "sequence_number", &request->sequence));
    if (!client && !node_get(parameters, "sequence_number"))
        return ROTA_OK;
    if (node_string(client).size == 0 || request->sequence == 0)
        return refuse(
            self,
            "\"client_id\", a string that is not empty, goes with \"sequence_number\", 1 or more");
    return keep_string(self, client->string, &request->client);
}

static rota_status read_flag(parsing *self, const json_node *parameters, const char *key,
                             bool *flag) {
    const json_node *value = node_get(parameters, key);
    *flag = node_is(value, 't');
    if (value && !*flag && !node_is(value, 'f'))
        return refuse(self, "\"%s\" must be true or false", key);
    return ROTA_OK;
}

/* Only digits are taken, since a number that was rounded could be another client's. */
static bool read_id_number(const json_node *id, uint64_t *number) {
    for (size_t i = 0; i < id->text.size; i++)
        if (!isdigit((unsigned char)id->text.data[i]))
            return false;
    return read_scalar(id, ROTA_U64, number);
}

static rota_status read_sequence(parsing *self, const json_node *parameters) {
    sequence_parameters *into = &self->request->session;
    const json_node *id = node_get(parameters, "sequence_id");
    ROTA_TRY(read_flag(self, parameters, "sequence_start", &into->starts));
    ROTA_TRY(read_flag(self, parameters, "sequence_end", &into->ends));
    if (node_is(id, '"')) {
        into->text.size = id->string.size;
        return into->text.size ? keep_string(self, id->string, &into->text.data) : ROTA_OK;
    }
    if (id && !read_id_number(id, &into->number))
        return refuse(self, "\"sequence_id\" must be a string, or a whole number up to 2^64 - 1");
    return ROTA_OK;
}

rota_status read_request_parameters(parsing *self, const json_node *body) {
    inference *request = self->request;
    const json_node *id = own_field(self, body, "id");
    const json_node *parameters = own_field(self, body, "parameters");
    if (id && !id->string.data)
        return refuse(self, "\"id\" must be a string");
    if (id)
        ROTA_TRY(keep_string(self, id->string, &request->id));
    if (!parameters)
        return ROTA_OK;
    if (!node_is(parameters, '{'))
        return refuse(self, "\"parameters\" must be an object");
    ROTA_TRY(read_sequence(self, parameters));
    ROTA_TRY(read_client(self, parameters));
    uint64_t priority;
    uint64_t microseconds;
    ROTA_TRY(read_count(self, parameters, "priority", &priority));
    ROTA_TRY(read_count(self, parameters, "timeout", &microseconds));
    request->priority =
        priority ? USUAL_PRIORITY - (int32_t)rota_min(priority, ROTA_MAX_PRIORITY) : 0;
    request->timeout_ns = rota_mul_capped(microseconds, 1000);
    return ROTA_OK;
}
