/* ModelInfer and ModelStreamInfer: messages to the service's requests, and their ends to replies.
 */
#include "base/checked.h"
#include "server/calls.h"
#include "server/grpc/infer_messages.h"
#include "server/grpc/methods.h"
#include "store/models.h"

#include <stdlib.h>

enum {
    DEADLINE_SLACK_NS = 20000000
};

typedef struct grpc_inference grpc_inference;
typedef TAILQ_HEAD(inference_list, grpc_inference) inference_list;

/* It lasts until its call closes. */
typedef struct infer_stream {
    const grpc_router *router;
    grpc_call *call;
    inference_list in_order, iterating; /* the steps of the second go as they come */
    size_t count, bytes;
    bool ends_at_error, has_had_all, is_draining, is_closed;

    /* Its next request waits for this one to show its size, and for an answer from this model. */
    const grpc_inference *unmeasured;
    const model *crowded;
} infer_stream;

/* It lasts until the service has released it, and it has left its stream. */
struct grpc_inference {
    request request;
    inference *body; /* apart, so that both are small enough for glibc's cache for the thread */
    grpc_call *call;
    grpc_message *message;
    envelope envelope;
    response_form form;
    grpc_reply *reply; /* its last, until that is sent */
    bool wants_final, is_released;

    infer_stream *stream; /* or null */
    TAILQ_ENTRY(grpc_inference) link;
    size_t counted_bytes;
    rota_error *failure; /* owned; what is to end its stream, once its turn has come */
    bool is_answered;
};

static grpc_inference *inference_of(request *base) {
    return ROTA_CONTAINER(base, grpc_inference, request);
}

static void free_if_done(grpc_inference *self) {
    if (!self->is_released || self->stream)
        return;
    free(self->reply);
    free(self->failure);
    free(self->body);
    grpc_free_message(self->message);
    free(self);
}

static rota_status decode(request *base, request_room room, rota_error *error) {
    grpc_inference *self = inference_of(base);
    begin_inference(self->body, room);
    ROTA_TRY(read_infer_request(self->body, &self->envelope, &self->wants_final, error));
    return fill_request(base, self->body, error);
}

static rota_status encode(request *base, rota_error *error) {
    grpc_inference *self = inference_of(base);
    response_labels labels = labels_of_reply(base);
    self->reply = write_infer_response(self->body, &labels, self->envelope.id, self->form);
    return self->reply ? ROTA_OK : fail_to_write(error);
}

static void release(request *base) {
    grpc_inference *self = inference_of(base);
    release_inference(base, self->body);
    self->is_released = true;
    free_if_done(self);
}

/* Takes over the message, and refuses the call if it returns null. */
static grpc_inference *make_inference(grpc_call *call, grpc_message *message,
                                      const request_handlers *handlers, response_form form) {
    grpc_inference *self = malloc(sizeof *self);
    inference *body = self ? malloc(sizeof *body) : NULL;
    if (!body) {
        free(self);
        grpc_free_message(message);
        grpc_refuse(call, GRPC_INTERNAL, "out of memory");
        return NULL;
    }
    *self = (grpc_inference){
        {handlers, INFER, .deadline = grpc_deadline(call)}, body, call, message, .form = form};
    body->arena = (rota_arena){0};
    return self;
}

static rota_status find_target(grpc_inference *self, const grpc_router *in,
                               char name[MODEL_NAME_ROOM], model **found, rota_error *error) {
    envelope *given = &self->envelope;
    if (in->router->service->is_stopping)
        return rota_fail(error, ROTA_CLOSED, "the server is shutting down");
    ROTA_TRY(read_envelope(grpc_bytes(self->message), given, error));
    self->request.body_size = work_of_envelope(given);
    return find_named_model(in, given->model_name, given->model_version, A_MODEL, name, found,
                            error);
}

/* A client cancels at its deadline, just before the server would. That counts as a timeout. */
static void cancel(grpc_inference *self) {
    rota_deadline deadline = grpc_deadline(self->call);
    if (!deadline || rota_after(DEADLINE_SLACK_NS) < deadline)
        cancel_request(&self->request);
}

/* ModelInfer */

static void hear_close(grpc_call *call, void *self) {
    (void)call;
    cancel(self);
}

static void reply_once(request *base, const rota_error *outcome) {
    static const grpc_handlers none = {0};
    grpc_inference *self = inference_of(base);
    grpc_set_handlers(self->call, &none, NULL);
    if (outcome->status != ROTA_OK) {
        grpc_finish(self->call, grpc_code_for(outcome->status), outcome->message);
        return;
    }
    finish_with(self->call, self->reply);
    self->reply = NULL;
}

void answer_infer(grpc_call *call, grpc_message *message, void *context) {
    static const request_handlers handlers = {decode, NULL, encode, reply_once, release};
    static const grpc_handlers watching = {.on_close = hear_close};
    grpc_inference *self = make_inference(call, message, &handlers, UNARY_RESPONSE);
    if (!self)
        return;
    char name[MODEL_NAME_ROOM];
    model *found;
    rota_error error;
    if (find_target(self, context, name, &found, &error) != ROTA_OK) {
        refuse_with(call, &error);
        self->is_released = true;
        free_if_done(self);
        return;
    }
    grpc_set_handlers(call, &watching, self);
    submit_request(found, name, &self->request);
}

/* ModelStreamInfer */

static inference_list *list_of(grpc_inference *self) {
    return self->request.kind == STREAM ? &self->stream->iterating : &self->stream->in_order;
}

static void count_bytes(grpc_inference *self, size_t more) {
    self->counted_bytes += more;
    self->stream->bytes += more;
}

static void leave_stream(grpc_inference *self) {
    TAILQ_REMOVE(list_of(self), self, link);
    self->stream->count--;
    self->stream->bytes -= self->counted_bytes;
    self->stream = NULL;
}

static void pace_or_end(const infer_stream *self) {
    if (self->count == 0 && self->has_had_all)
        grpc_finish(self->call, GRPC_OK, NULL);
    else if (self->count == 0 && self->is_draining)
        grpc_finish(self->call, GRPC_UNAVAILABLE, "the server is shutting down");
    grpc_pause(self->call, self->is_draining || self->unmeasured || self->crowded ||
                               self->count >= MAX_STREAM_REQUESTS ||
                               self->bytes >= MAX_STREAM_BYTES);
}

static void send_last(grpc_inference *self) {
    if (self->failure)
        grpc_finish(self->call, grpc_code_for(self->failure->status), self->failure->message);
    else if (self->reply)
        grpc_send(self->call, self->reply);
    self->reply = NULL;
    leave_stream(self);
    free_if_done(self);
}

/* Returns false if memory has run out. */
static bool write_last(grpc_inference *self, const rota_error *outcome) {
    if (outcome->status == ROTA_OK && self->request.kind == STREAM && self->wants_final) {
        response_labels labels = labels_of_reply(&self->request);
        return (self->reply = write_infer_response(NULL, &labels, self->envelope.id, self->form));
    }
    if (outcome->status == ROTA_OK)
        return true;
    if (!self->stream->ends_at_error)
        return (self->reply = write_stream_error(outcome->message, self->envelope.id));
    if ((self->failure = malloc(sizeof *self->failure)))
        *self->failure = *outcome;
    return self->failure;
}

static void reply_in_turn(request *base, const rota_error *outcome) {
    grpc_inference *self = inference_of(base);
    infer_stream *stream = self->stream;
    self->is_answered = true;
    if (!stream || stream->is_closed)
        return;
    if (stream->unmeasured == self)
        stream->unmeasured = NULL;
    if (stream->crowded == base->model)
        stream->crowded = NULL;
    rota_deadline deadline = grpc_deadline(self->call);
    if (outcome->status == ROTA_EXPIRED && deadline && rota_now() >= deadline)
        grpc_finish(self->call, GRPC_DEADLINE_EXCEEDED, "the call's deadline passed");
    else if (!write_last(self, outcome))
        grpc_finish(self->call, GRPC_INTERNAL, "out of memory");
    count_bytes(self, self->reply ? self->reply->size : 0);
    if (base->kind == STREAM)
        send_last(self);
    for (grpc_inference *first = TAILQ_FIRST(&stream->in_order), *next; first && first->is_answered;
         first = next) {
        next = TAILQ_NEXT(first, link);
        send_last(first);
    }
    pace_or_end(stream);
}

static rota_status send_step(request *base, size_t row, uint64_t step, rota_error *error) {
    grpc_inference *self = inference_of(base);
    ROTA_TRY(check_backlog(grpc_unsent_bytes(self->call), error));
    response_labels labels = labels_of_step(base, row, step);
    grpc_reply *reply =
        write_infer_response(self->body, &labels, self->envelope.id, STREAM_RESPONSE);
    if (!reply)
        return fail_to_write(error);
    grpc_send(self->call, reply);
    return ROTA_OK;
}

static bool is_iterative(const model *of, const char *name) {
    const rota_entry *entry =
        of->deployment ? entry_of_model(of->deployment->program, of->name, name) : NULL;
    return entry && entry->kind == ROTA_KIND_ITERATIVE;
}

/* The next request waits for an answer rather than overflow the queue, if it is like this one. */
static void measure(request *base) {
    grpc_inference *self = inference_of(base);
    infer_stream *stream = self->stream;
    if (!stream || stream->is_closed)
        return;
    const deployment *serving = base->deployment;
    if (serving->rows + rota_max(base->call.rows, serving->capacity / 4) > serving->capacity)
        stream->crowded = base->model;
    count_bytes(self, base->bytes - rota_min(base->bytes, self->counted_bytes));
    stream->unmeasured = NULL;
    pace_or_end(stream);
}

static void take_request(grpc_call *call, grpc_message *message, void *context) {
    static const request_handlers handlers = {decode,        send_step, encode,
                                              reply_in_turn, release,   measure};
    infer_stream *stream = context;
    grpc_inference *self = make_inference(call, message, &handlers, FINAL_STREAM_RESPONSE);
    if (!self)
        return;
    char name[MODEL_NAME_ROOM];
    model *found;
    rota_error error;
    bool is_found = find_target(self, stream->router, name, &found, &error) == ROTA_OK;
    self->request.kind = is_found && is_iterative(found, name) ? STREAM : INFER;
    self->stream = stream;
    TAILQ_INSERT_TAIL(list_of(self), self, link);
    stream->count++;
    count_bytes(self, grpc_bytes(message).size);
    if (is_found) {
        stream->unmeasured = self;
        submit_request(found, name, &self->request);
        pace_or_end(stream);
        return;
    }
    note_refusal(stream->router->router->service, cause_of(error.status), error.message);
    self->is_released = true;
    reply_in_turn(&self->request, &error);
}

static void hear_last(grpc_call *call, void *context) {
    (void)call;
    infer_stream *self = context;
    self->has_had_all = true;
    pace_or_end(self);
}

static void hear_drain(grpc_call *call, void *context) {
    (void)call;
    infer_stream *self = context;
    self->is_draining = true;
    pace_or_end(self);
}

/* From the last, so that a cancel starts none that waited behind it. One may also end others, which
 * their place in the stream keeps from being freed. */
static void close_stream(grpc_call *call, void *context) {
    (void)call;
    infer_stream *self = context;
    self->is_closed = true;
    TAILQ_CONCAT(&self->iterating, &self->in_order, link);
    grpc_inference *each;
    TAILQ_FOREACH_REVERSE(each, &self->iterating, inference_list, link) {
        if (!each->is_answered)
            cancel(each);
    }
    for (grpc_inference *next = TAILQ_FIRST(&self->iterating); (each = next);) {
        next = TAILQ_NEXT(each, link);
        each->stream = NULL;
        free_if_done(each);
    }
    free(self);
}

void begin_infer_stream(grpc_call *call, void *context) {
    static const grpc_handlers handlers = {take_request, hear_last, close_stream, hear_drain};
    infer_stream *self = malloc(sizeof *self);
    if (!self) {
        grpc_refuse(call, GRPC_INTERNAL, "out of memory");
        return;
    }
    const char *wants_status = grpc_header(call, "triton_grpc_error");
    *self = (infer_stream){context, call,
                           .ends_at_error = wants_status && strcasecmp(wants_status, "true") == 0};
    TAILQ_INIT(&self->in_order);
    TAILQ_INIT(&self->iterating);
    if (!grpc_accept(call, SIZE_MAX, &handlers, self))
        free(self);
}
