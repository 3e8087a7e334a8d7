/* The protocol's request and response as protobuf. The rules are src/inference's. Any thread. */
#ifndef ROTA_SERVER_GRPC_INFER_MESSAGES_H
#define ROTA_SERVER_GRPC_INFER_MESSAGES_H

#include "inference/inference.h"
#include "server/grpc/messages.h"

/* At its top level: parameters, inputs, outputs and the like. */
#define MAX_REQUEST_FIELDS (1 << 16)

/* What a request shows without being unpacked. It all points into the message. */
typedef struct envelope {
    rota_bytes model_name, model_version, id;
    rota_bytes head, raw_inputs; /* the whole of it: the second is a run of only those fields */
    size_t raw_count;            /* in that run */
} envelope;

/* It takes little time however large the tensors are. Fails with ROTA_INVALID or ROTA_LIMIT. */
rota_status read_envelope(rota_bytes message, envelope *self, rota_error *error);

/* The work of `read_infer_request`, in bytes of JSON that would take as long. */
size_t work_of_envelope(const envelope *self);

/* As `inference_read`. Raw inputs stay in the message, which may be written to. `*wants_final` gets
 * whether an empty response is to follow the last step's. */
rota_status read_infer_request(inference *body, const envelope *given, bool *wants_final,
                               rota_error *error);

typedef enum response_form {
    UNARY_RESPONSE,
    STREAM_RESPONSE, /* more follow for its request */
    FINAL_STREAM_RESPONSE,
} response_form;

/* The caller owns what these return, which is null if memory has run out. Without `body`, it has no
 * outputs. */
grpc_reply *write_infer_response(const inference *body, const response_labels *labels,
                                 rota_bytes id, response_form form);
grpc_reply *write_stream_error(const char *text, rota_bytes id);

#endif
