/* From a ModelInferRequest to the description that the protocol's rules take. */
#include "base/checked.h"
#include "inference/given.h"
#include "server/grpc/infer_messages.h"

#include <stdio.h>

enum {
    MODEL_NAME_FIELD = 1,
    MODEL_VERSION_FIELD = 2,
    ID_FIELD = 3,
    RAW_INPUT_FIELD = 7
};

static bool take_varint(rota_bytes *rest, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; shift < 64 && rest->size > 0; shift += 7) {
        unsigned char next = (unsigned char)*rest->data++;
        rest->size--;
        *value |= (uint64_t)(next & 0x7f) << shift;
        if (next < 0x80)
            return true;
    }
    return false;
}

/* `*number` is 0 unless the field is one of bytes. */
static bool take_field(rota_bytes *rest, uint64_t *number, rota_bytes *value) {
    uint64_t tag, size = 0;
    if (!take_varint(rest, &tag))
        return false;
    unsigned type = tag & 7;
    *number = type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ? tag >> 3 : 0;
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT)
        return take_varint(rest, &size);
    if (type == PROTOBUF_C_WIRE_TYPE_32BIT || type == PROTOBUF_C_WIRE_TYPE_64BIT)
        size = type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8;
    else if (type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED || !take_varint(rest, &size))
        return false;
    if (size > rest->size)
        return false;
    *value = (rota_bytes){rest->data, size};
    *rest = (rota_bytes){rest->data + size, rest->size - size};
    return true;
}

/* Clients put the raw inputs last, so these need not pass through protobuf-c, which copies. */
rota_status read_envelope(rota_bytes message, envelope *self, rota_error *error) {
    *self = (envelope){{""}, {""}, {""}, {message.data}};
    rota_bytes rest = message;
    for (size_t count = 0; rest.size > 0; count++) {
        uint64_t number;
        rota_bytes value = {0};
        if (count == MAX_REQUEST_FIELDS)
            return rota_fail(error, ROTA_LIMIT, "the message is past the limit of %d fields",
                             MAX_REQUEST_FIELDS);
        if (!take_field(&rest, &number, &value))
            return rota_fail(error, ROTA_INVALID, "the message is not valid protobuf");
        if (number == MODEL_NAME_FIELD)
            self->model_name = value;
        else if (number == MODEL_VERSION_FIELD)
            self->model_version = value;
        else if (number == ID_FIELD)
            self->id = value;
        self->raw_count = number == RAW_INPUT_FIELD ? self->raw_count + 1 : 0;
        if (number != RAW_INPUT_FIELD)
            self->head.size = message.size - rest.size;
    }
    self->raw_inputs = (rota_bytes){message.data + self->head.size, message.size - self->head.size};
    if (self->id.size > MAX_JSON_BYTES) { /* each step of a stream repeats it */
        self->id.size = 0;
        return rota_fail(error, ROTA_LIMIT, "the id is past the limit of 1 MiB");
    }
    return ROTA_OK;
}

/* A datatype whose name ends in 64 may have to be converted. */
size_t work_of_envelope(const envelope *self) {
    size_t whole = self->head.size + self->raw_inputs.size;
    if (whole < LARGE_WORK_BYTES || self->head.size >= LARGE_WORK_BYTES ||
        memmem(self->head.data, self->head.size, "64", 2))
        return whole;
    return self->head.size + self->raw_inputs.size / BINARY_SPEEDUP;
}

static rota_status read_parameter(const Pb__Parameter *pair, given_parameter *given,
                                  rota_error *error) {
    const Pb__Value *value = pair->value;
    *given = (given_parameter){bytes_of_field(pair->key), OTHER_VALUE};
    switch (value ? value->kind_case : PB__VALUE__KIND__NOT_SET) {
    case PB__VALUE__KIND_TRUTH:
        *given = (given_parameter){given->key, TRUTH_VALUE, value->truth != 0};
        return ROTA_OK;
    case PB__VALUE__KIND_WHOLE:
        if (value->whole >= 0)
            *given = (given_parameter){given->key, WHOLE_VALUE, (uint64_t)value->whole};
        return ROTA_OK;
    case PB__VALUE__KIND_COUNT:
        *given = (given_parameter){given->key, WHOLE_VALUE, value->count};
        return ROTA_OK;
    case PB__VALUE__KIND_TEXT:
        *given = (given_parameter){given->key, TEXT_VALUE, .text = bytes_of_field(value->text)};
        return check_text(given->text, "a string_param", error);
    default:
        return ROTA_OK;
    }
}

static rota_status read_parameters(inference *body, const Pb__InferRequest *asked,
                                   bool *wants_final, rota_error *error) {
    for (size_t i = 0; i < asked->n_parameters; i++) {
        given_parameter each;
        ROTA_TRY(read_parameter(asked->parameters[i], &each, error));
        if (field_is(asked->parameters[i]->key, "triton_enable_empty_final_response"))
            *wants_final = each.number != 0;
        ROTA_TRY(set_request_parameter(body, &each, error));
    }
    return ROTA_OK;
}

typedef struct contents_list {
    const char *field, *datatypes; /* the second has a space on each side of each */
    rota_dtype dtype;
    const void *items;
    size_t count;
} contents_list;

static bool holds(const contents_list *list, rota_bytes datatype) {
    char spaced[16];
    return datatype.size < sizeof spaced - 2 &&
           snprintf(spaced, sizeof spaced, " %.*s ", (int)datatype.size, datatype.data) > 0 &&
           strstr(list->datatypes, spaced);
}

/* A tensor with no contents has no bytes, which suits one with no elements. */
static rota_status read_contents_of(const Pb__Contents *given, given_input *input,
                                    rota_error *error) {
    const contents_list lists[] = {
        {"bool", " BOOL ", ROTA_BOOL, given->bools, given->n_bools},
        {"int", " INT8 INT16 INT32 ", ROTA_I32, given->ints, given->n_ints},
        {"int64", " INT64 ", ROTA_I64, given->longs, given->n_longs},
        {"uint", " UINT8 UINT16 UINT32 ", ROTA_U32, given->uints, given->n_uints},
        {"uint64", " UINT64 ", ROTA_U64, given->ulongs, given->n_ulongs},
        {"fp32", " FP32 ", ROTA_F32, given->floats, given->n_floats},
        {"fp64", " FP64 ", ROTA_F64, given->doubles, given->n_doubles},
        {"bytes", " BYTES ", ROTA_U8, "", given->n_texts > 0}};
    for (const contents_list *each = lists; each < lists + ROTA_COUNT(lists); each++) {
        if (each->count == 0)
            continue;
        if (!holds(each, input->datatype))
            return rota_fail(
                error, ROTA_INVALID,
                "%s_contents is only for%sand any datatype can be in raw_input_contents",
                each->field, each->datatypes);
        input->dtype = each->dtype;
        input->bytes = (rota_bytes){each->items, each->count * rota_dtype_size(each->dtype)};
    }
    for (size_t i = 0; i < given->n_bools; i++) /* protobuf-c has an int for each */
        ((char *)given->bools)[i] = (char)(given->bools[i] != 0);
    return ROTA_OK;
}

static rota_status read_input(const Pb__Tensor *tensor, const rota_bytes *raw, given_input *input,
                              rota_error *error) {
    *input = (given_input){bytes_of_field(tensor->name), bytes_of_field(tensor->datatype),
                           tensor->n_shape, .form = IN_BYTES, .bytes = {""}};
    for (size_t i = 0; i < rota_min(tensor->n_shape, MAX_GIVEN_RANK); i++)
        input->dims[i] = tensor->shape[i];
    for (size_t i = 0; i < tensor->n_parameters; i++) {
        given_parameter each;
        ROTA_TRY(read_parameter(tensor->parameters[i], &each, error));
        ROTA_TRY(check_input_parameter(&each, error));
    }
    if (tensor->contents)
        ROTA_TRY(read_contents_of(tensor->contents, input, error));
    if (raw && input->dtype)
        return rota_fail(error, ROTA_INVALID,
                         "it has contents, and the request has raw_input_contents too");
    if (raw)
        input->bytes = *raw;
    return ROTA_OK;
}

static rota_status read_inputs(const Pb__InferRequest *asked, const envelope *given,
                               given_input *inputs, rota_error *error) {
    size_t raw_count = asked->n_raw_inputs + given->raw_count;
    rota_bytes rest = given->raw_inputs;
    for (size_t i = 0; i < asked->n_inputs; i++) {
        const Pb__Tensor *tensor = asked->inputs[i];
        rota_bytes raw = {""}, name = bytes_of_field(tensor->name);
        if (i < asked->n_raw_inputs)
            raw = bytes_of_field(asked->raw_inputs[i]);
        else if (i < raw_count)
            take_field(&rest, &(uint64_t){0}, &raw);
        ROTA_TRY_IN(read_input(tensor, i < raw_count ? &raw : NULL, &inputs[i], error), error,
                    "input \"%.*s\"", (int)rota_min(name.size, 100), name.data);
    }
    if (raw_count > 0 && raw_count != asked->n_inputs)
        return rota_fail(error, ROTA_INVALID,
                         "the request has %zu inputs, and %zu raw_input_contents", asked->n_inputs,
                         raw_count);
    return ROTA_OK;
}

static rota_status read_output(const Pb__WantedOutput *wanted, given_output *output,
                               rota_error *error) {
    output->name = bytes_of_field(wanted->name);
    for (size_t i = 0; i < wanted->n_parameters; i++) {
        given_parameter each;
        ROTA_TRY(read_parameter(wanted->parameters[i], &each, error));
        ROTA_TRY(set_output_parameter(output, &each, error));
    }
    return ROTA_OK;
}

rota_status read_infer_request(inference *body, const envelope *given, bool *wants_final,
                               rota_error *error) {
    void *unpacked;
    body->is_all_binary = true;
    ROTA_TRY(unpack_message(&pb__infer_request__descriptor, given->head, &body->arena, &unpacked,
                            error));
    const Pb__InferRequest *asked = unpacked;
    ROTA_TRY(read_parameters(body, asked, wants_final, error));
    given_input *inputs = rota_arena_alloc(&body->arena, asked->n_inputs, sizeof *inputs);
    given_output *outputs = rota_arena_alloc(&body->arena, asked->n_outputs, sizeof *outputs);
    if (!inputs || !outputs)
        return rota_fail_memory(error);
    ROTA_TRY(read_inputs(asked, given, inputs, error));
    for (size_t i = 0; i < asked->n_outputs; i++)
        ROTA_TRY(read_output(asked->outputs[i], &outputs[i], error));
    return inference_apply(
        body, &(given_request){{0}, inputs, asked->n_inputs, outputs, asked->n_outputs}, error);
}
