/* From outputs to a ModelInferResponse. They always go as raw contents, as Triton's do: its clients
 * read no other form, and the protocol has every client read that one. */
#include "server/grpc/infer_messages.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_PARAMETERS = 4
};

/* A response, with the memory that it points to. It must not move. */
typedef struct draft {
    Pb__InferResponse response;
    char version[24];
    Pb__Parameter *list[MOST_PARAMETERS], parameters[MOST_PARAMETERS];
    Pb__Value values[MOST_PARAMETERS];
} draft;

static void begin(draft *self, rota_bytes id) {
    self->response = (Pb__InferResponse)PB__INFER_RESPONSE__INIT;
    self->response.id = field_of_bytes(id);
    self->response.parameters = self->list;
}

static Pb__Value *add_parameter(draft *self, const char *key, Pb__Value__KindCase kind) {
    size_t at = self->response.n_parameters++;
    self->values[at] = (Pb__Value)PB__VALUE__INIT;
    self->values[at].kind_case = kind;
    *(self->list[at] = &self->parameters[at]) = (Pb__Parameter)PB__PARAMETER__INIT;
    self->parameters[at].key = field_of_text(key);
    return self->parameters[at].value = &self->values[at];
}

static void add_labels(draft *self, const response_labels *labels) {
    snprintf(self->version, sizeof self->version, "%" PRIu64, labels->version);
    self->response.model_name = (char *)labels->name;
    self->response.model_version = self->version;
    if (labels->counter) {
        add_parameter(self, labels->counter, PB__VALUE__KIND_WHOLE)->whole = (int64_t)labels->count;
        add_parameter(self, "row", PB__VALUE__KIND_WHOLE)->whole = (int64_t)labels->row;
    }
    if (labels->is_provisional)
        add_parameter(self, "provisional", PB__VALUE__KIND_TRUTH)->truth = true;
}

typedef struct output_draft {
    Pb__Tensor tensor;
    response_output output;
    buffer classes;
} output_draft;

static grpc_reply *pack(draft *self, response_form form, const char *failure) {
    if (form == UNARY_RESPONSE)
        return pack_message(&self->response.base);
    add_parameter(self, "triton_final_response", PB__VALUE__KIND_TRUTH)->truth =
        form == FINAL_STREAM_RESPONSE;
    Pb__StreamResponse wrapped = PB__STREAM_RESPONSE__INIT;
    wrapped.response = &self->response;
    if (failure)
        wrapped.error_message = (char *)failure;
    return pack_message(&wrapped.base);
}

/* `outputs` has room for the two lists after it. Returns false if memory has run out. */
static bool add_outputs(draft *self, const inference *body, const response_labels *labels,
                        output_draft *outputs) {
    Pb__InferResponse *response = &self->response;
    size_t count = response->n_outputs = response->n_raw_outputs = body->requested_count;
    response->raw_outputs = (ProtobufCBinaryData *)(outputs + count);
    response->outputs = (Pb__Tensor **)(response->raw_outputs + count);
    bool has_all = true;
    for (size_t i = 0; i < count; i++) {
        output_draft *each = &outputs[i];
        each->classes = (buffer){0};
        inference_output(body, labels, i, &each->classes, &each->output);
        has_all &= !each->classes.has_failed;
        *(response->outputs[i] = &each->tensor) = (Pb__Tensor)PB__TENSOR__INIT;
        each->tensor.name = field_of_text(each->output.name);
        each->tensor.datatype = field_of_text(each->output.type.name);
        each->tensor.n_shape = each->output.type.rank;
        each->tensor.shape = each->output.type.dims;
        response->raw_outputs[i] = field_of_bytes(each->output.bytes);
    }
    return has_all;
}

grpc_reply *write_infer_response(const inference *body, const response_labels *labels,
                                 rota_bytes id, response_form form) {
    draft self;
    begin(&self, id);
    add_labels(&self, labels);
    if (!body || body->requested_count == 0)
        return pack(&self, form, NULL);
    output_draft *outputs = malloc(
        body->requested_count * (sizeof *outputs + sizeof(ProtobufCBinaryData) + sizeof(void *)));
    if (!outputs)
        return NULL;
    grpc_reply *reply = add_outputs(&self, body, labels, outputs) ? pack(&self, form, NULL) : NULL;
    for (size_t i = 0; i < body->requested_count; i++)
        buffer_free(&outputs[i].classes);
    free(outputs);
    return reply;
}

/* A client cannot parse a string that is not UTF-8, and this one may quote a kernel. */
grpc_reply *write_stream_error(const char *text, rota_bytes id) {
    draft self;
    begin(&self, id);
    json_t *valid = json_text(text);
    grpc_reply *reply = valid ? pack(&self, FINAL_STREAM_RESPONSE, json_string_value(valid)) : NULL;
    json_decref(valid);
    return reply;
}
