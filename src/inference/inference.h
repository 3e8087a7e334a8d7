/* A request of the Open Inference Protocol, read against an entry's ports, and the response to it.
 * given.h has the rules for any transport, and HTTP's bodies are here. It knows no socket. */
#ifndef ROTA_INFERENCE_INFERENCE_H
#define ROTA_INFERENCE_INFERENCE_H

#include "formats/buffer.h"
#include "inference/datatype.h"
#include "program/sizes.h"

#include <rota/show.h>

#define MAX_JSON_BYTES (1 << 20) /* apart from tensors' data */
#define MAX_JSON_DEPTH 40
#define MAX_REQUEST_BYTES ((size_t)2 << 30) /* of its inputs and outputs */

/* Tensors as bytes convert this many times as fast as JSON. */
#define BINARY_SPEEDUP 16

typedef struct requested_output {
    size_t port;
    size_t class_count; /* of each row */
    bool is_binary, is_classified;
} requested_output;

/* Triton's, as they came. The id is the text if that is not empty, and otherwise the number. */
typedef struct sequence_parameters {
    rota_bytes text;
    uint64_t number;
    bool starts, ends;
} sequence_parameters;

typedef struct inference {
    /* Set these, and zero the rest. */
    const rota_entry *entry;
    size_t most_rows, most_bytes;
    size_t most_unpacked; /* the bytes of a .npz body's arrays */
    bool is_all_binary;   /* the transport has no JSON */

    int64_t axis; /* the leading one's length, or NO_ROWS */
    size_t rows;
    rota_sizes sizes;
    bool is_plain; /* it came as "generate" has it: an object of nested lists by name */
    bool prefers_binary;
    const char *id; /* or null */
    int32_t priority;
    uint64_t timeout_ns;
    const char *client; /* or null */
    uint64_t sequence;
    sequence_parameters session;
    char **inputs, **outputs; /* by port, the rows of each. Binary inputs stay in the body. */
    requested_output *requested;
    size_t requested_count;
    size_t bytes; /* of all inputs and outputs, at their true sizes */
    rota_arena arena;
} inference;

/* Of one row of a port. The type may point at `dims`. */
static inline rota_type true_type_in(const inference *self, const rota_buffer *port,
                                     int64_t dims[ROTA_MAX_RANK]) {
    return port->axes ? rota_true_type(self->entry, port, &self->sizes, dims) : port->port.type;
}

static inline size_t true_size_in(const inference *self, const rota_buffer *port) {
    return port->axes ? rota_true_size(self->entry, port, &self->sizes) : port->size;
}

/* A 0 follows `body`, which may be written to. `header_length` is the text of
 * Inference-Header-Content-Length, or null. Fails with ROTA_INVALID, ROTA_LIMIT or ROTA_NO_MEMORY;
 * or with ROTA_FULL past `most_bytes`. Free it even then. */
rota_status inference_read(inference *self, rota_bytes body, const char *header_length,
                           bool may_be_plain, rota_error *error);

/* The work of `inference_read`, in bytes of JSON that would take as long. */
size_t inference_body_size(rota_bytes body, const char *header_length);

/* Instead of reading: makes room for one row of every output, at `sizes`. */
rota_status inference_request_all(inference *self, bool is_binary, rota_error *error);

/* The work of `inference_write`, in bytes of JSON that would take as long. */
size_t inference_reply_size(const inference *self);

void inference_free(inference *self);

typedef struct response_labels {
    const char *name;
    uint64_t version;
    const char *counter; /* the name of a parameter, such as "step", or null */
    uint64_t count;
    bool is_one_row; /* only `row`, in JSON */
    size_t row;
    bool is_provisional;
    uint32_t scalar_rank;
    const rota_frame_info *frame; /* or null */
} response_labels;

/* The length of the outputs' leading axis, or NO_ROWS. */
static inline int64_t response_axis(const inference *self, const response_labels *labels) {
    return labels->is_one_row && self->axis != NO_ROWS ? 1 : self->axis;
}

typedef struct response_output {
    const char *name;
    wire_type type;   /* its `dtype` is 0 for BYTES */
    rota_bytes bytes; /* little-endian. Each element of BYTES follows its length, in 4 bytes. */
} response_output;

/* One of the `requested_count` outputs. A classification is appended to `classes`, so its bytes
 * last until that next grows; check `classes->has_failed` afterwards. */
void inference_output(const inference *self, const response_labels *labels, size_t index,
                      buffer *classes, response_output *output);

/* Its tensor, even if it is classified. */
rota_bytes inference_output_bytes(const inference *self, const response_labels *labels,
                                  size_t index);

/* Appends the response. Returns the length of its JSON if binary tensors follow that, or else 0. */
size_t inference_write(const inference *self, const response_labels *labels, buffer *to);

#endif
