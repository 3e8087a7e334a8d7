/* The body of a request for inference, read against a program's ports, and the reply to it. */
#ifndef ROTA_SERVER_QUESTION_H
#define ROTA_SERVER_QUESTION_H

#include "server/server.h"
#include "server/wire.h"

typedef struct wanted_output {
    size_t port;
    bool is_binary;
} wanted_output;

typedef struct question {
    /* Set these before reading. */
    const rota_program *program;
    size_t most_rows, most_bytes;

    int64_t axis; /* the leading one's length, or NO_ROWS */
    size_t rows;
    bool is_plain; /* it came as Triton's "generate" has it: an object of nested lists by name */
    json_t *id;
    int32_t priority;
    uint64_t timeout_ns;
    json_t *client; /* or null */
    uint64_t sequence;
    char **inputs, **outputs; /* by port, the rows of each. Binary inputs stay in the body. */
    wanted_output *wanted;
    size_t wanted_count, bytes;
    rota_arena arena;
} question;

/* `header_length` is the text of that header, or null. Fails with ROTA_INVALID or ROTA_LIMIT; or
 * with ROTA_FULL past `most_bytes`. Free it even then. */
rota_status read_question(question *self, rota_bytes body, const char *header_length,
                          bool may_be_plain, rota_error *error);

/* A question with room for one row of every output. */
rota_status ask_for_everything(question *self, bool is_binary, rota_error *error);

/* One for the call's program, ready to be read. */
question blank_question(const call *asked);

/* For the inputs and then the outputs of one row. Null if memory has run out. */
rota_tensor *room_for_tensors(question *self);
void describe_row(const rota_buffers *ports, char *const *data, size_t index, rota_tensor *tensors);

void free_question(question *self);

/* answer.c */

typedef struct answer_labels {
    const char *name;
    uint64_t version;
    const char *counter; /* the name of a parameter, such as "step", or null */
    uint64_t count;
    bool is_one_row; /* only `row`, in JSON */
    size_t row;
    bool is_provisional;
    const rota_frame_info *frame; /* or null */
} answer_labels;

answer_labels labels_for(const deployment *serving);

/* Ends the request. */
void send_answer(request *asked, const question *answered, const answer_labels *labels);

/* `*json_length` is that of the JSON if binary tensors follow it, and otherwise 0. If memory runs
 * out, `to` is left empty. */
rota_status write_answer(const question *self, const answer_labels *labels, struct evbuffer *to,
                         size_t *json_length, rota_error *error);

#endif
