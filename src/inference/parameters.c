/* The parameters of a request, of its inputs and of its outputs. */
#include "inference/rules.h"

#include <rota/batch.h>

enum {
    USUAL_PRIORITY = 10
};

rota_status keep_text(inference *self, rota_bytes text, const char **kept, rota_error *error) {
    char *copy;
    KEEP(self, copy, text.size + 1, error);
    *kept = memcpy(copy, text.data, text.size);
    return ROTA_OK;
}

static rota_status read_count(const given_parameter *given, uint64_t *count, rota_error *error) {
    if (given->kind != WHOLE_VALUE || given->number > INT64_MAX)
        return refuse(error, "\"%.*s\" must be a whole number, 0 or more", SHOWN(given->key));
    *count = given->number;
    return ROTA_OK;
}

static rota_status read_flag(const given_parameter *given, bool *flag, rota_error *error) {
    if (given->kind != TRUTH_VALUE)
        return refuse(error, "\"%.*s\" must be true or false", SHOWN(given->key));
    *flag = given->number;
    return ROTA_OK;
}

static rota_status refuse_client(rota_error *error) {
    return refuse(
        error,
        "\"client_id\", a string that is not empty, goes with \"sequence_number\", 1 or more");
}

static rota_status read_sequence_id(inference *self, const given_parameter *given,
                                    rota_error *error) {
    if (given->kind != TEXT_VALUE && given->kind != WHOLE_VALUE)
        return refuse(error, "\"sequence_id\" must be a string, or a whole number up to 2^64 - 1");
    sequence_parameters *into = &self->session;
    into->number = given->kind == WHOLE_VALUE ? given->number : 0;
    into->text.size = given->kind == TEXT_VALUE ? given->text.size : 0;
    return into->text.size ? keep_text(self, given->text, &into->text.data, error) : ROTA_OK;
}

rota_status set_request_parameter(inference *self, const given_parameter *given,
                                  rota_error *error) {
    uint64_t count = 0;
    if (is_text(given->key, "binary_data_output"))
        return read_flag(given, &self->prefers_binary, error);
    if (is_text(given->key, "sequence_id"))
        return read_sequence_id(self, given, error);
    if (is_text(given->key, "sequence_start"))
        return read_flag(given, &self->session.starts, error);
    if (is_text(given->key, "sequence_end"))
        return read_flag(given, &self->session.ends, error);
    if (is_text(given->key, "client_id"))
        return given->kind == TEXT_VALUE && given->text.size > 0
                   ? keep_text(self, given->text, &self->client, error)
                   : refuse_client(error);
    if (is_text(given->key, "sequence_number")) {
        ROTA_TRY(read_count(given, &self->sequence, error));
        return self->sequence ? ROTA_OK : refuse_client(error);
    }
    if (is_text(given->key, "priority")) {
        ROTA_TRY(read_count(given, &count, error));
        self->priority = count ? USUAL_PRIORITY - (int32_t)rota_min(count, ROTA_MAX_PRIORITY) : 0;
    } else if (is_text(given->key, "timeout")) {
        ROTA_TRY(read_count(given, &count, error));
        self->timeout_ns = rota_mul_capped(count, 1000);
    }
    return ROTA_OK;
}

rota_status check_parameters(const inference *self, rota_error *error) {
    return !self->client == !self->sequence ? ROTA_OK : refuse_client(error);
}

rota_status check_input_parameter(const given_parameter *given, rota_error *error) {
    if (is_text(given->key, "shared_memory_region"))
        return refuse(error, "shared memory is not supported: have tensors in the request and in "
                             "its response");
    return ROTA_OK;
}

rota_status set_output_parameter(given_output *self, const given_parameter *given,
                                 rota_error *error) {
    if (is_text(given->key, "classification"))
        return read_count(given, &self->class_count, error);
    if (!is_text(given->key, "binary_data"))
        return check_input_parameter(given, error);
    ROTA_TRY(read_flag(given, &self->is_binary, error));
    self->is_json = !self->is_binary;
    return ROTA_OK;
}
