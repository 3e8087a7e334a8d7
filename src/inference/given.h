/* A request as its client described it, whatever the transport, and the protocol's rules for that.
 *
 * A reader sets the parameters one by one, describes the inputs and outputs, and calls
 * `inference_apply`. All of these fail as `inference_read` does. Any thread. */
#ifndef ROTA_INFERENCE_GIVEN_H
#define ROTA_INFERENCE_GIVEN_H

#include "formats/stored_array.h"
#include "inference/inference.h"

#define MAX_GIVEN_RANK (ROTA_MAX_RANK + 3) /* with rows, complex parts and an axis of 1 */

typedef enum given_form {
    IN_BYTES,      /* little-endian and row-major */
    IN_JSON_DATA,  /* a list that is flat, or nested as the shape is */
    IN_JSON_VALUE, /* one row as "generate" has it, with neither datatype nor shape */
    IN_ARRAY_FILE, /* `dtype` and the shape are Rota's own, and the reader loads it */
} given_form;

typedef struct given_input {
    rota_bytes name, datatype;
    size_t rank; /* past MAX_GIVEN_RANK it is refused, and `dims` is not read */
    int64_t dims[MAX_GIVEN_RANK];
    given_form form;

    /* These bytes must last as long as the inference, which may write to them. They need not be
     * aligned. `dtype` is that of their elements, such as ROTA_I32 for protobuf's INT8, or 0 for
     * the datatype's own. */
    rota_bytes bytes;
    rota_dtype dtype;
    const json_node *json;
    bool null_is_nan; /* IN_JSON_DATA */

    size_t port; /* the rules set this */
} given_input;

typedef struct given_output {
    rota_bytes name;
    uint64_t class_count; /* or 0 for the tensor itself */
    bool is_binary, is_json;
} given_output;

typedef struct given_request {
    rota_bytes id; /* UTF-8 with no 0, or null. It is copied. */
    given_input *inputs;
    size_t input_count;
    const given_output *outputs;
    size_t output_count; /* 0 asks for all */
} given_request;

typedef enum value_kind {
    OTHER_VALUE, /* such as a negative number, or a fraction */
    TRUTH_VALUE, /* `number` is 0 or 1 */
    WHOLE_VALUE,
    TEXT_VALUE, /* UTF-8 with no 0. It is copied. */
} value_kind;

typedef struct given_parameter {
    rota_bytes key;
    value_kind kind;
    uint64_t number;
    rota_bytes text;
} given_parameter;

/* Keys that mean nothing to Rota are ignored, as the protocol asks. */
rota_status set_request_parameter(inference *self, const given_parameter *given, rota_error *error);
rota_status check_input_parameter(const given_parameter *given, rota_error *error);
rota_status set_output_parameter(given_output *self, const given_parameter *given,
                                 rota_error *error);

/* Checks the request against the entry, fills the inputs, and makes room for the outputs. An input
 * IN_ARRAY_FILE only gets room. */
rota_status inference_apply(inference *self, const given_request *given, rota_error *error);

#endif
