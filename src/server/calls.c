#include "server/calls.h"

#include "service/service.h"

static rota_status read_session(const sequence_parameters *given, session_call *call,
                                rota_error *error) {
    call->starts = given->starts;
    call->ends = given->ends;
    if (given->number)
        call->id = session_id_of_number(given->number);
    if (given->text.size > 0)
        return session_id_of_text(given->text.data, given->text.size, &call->id, error);
    return ROTA_OK;
}

rota_status fill_request(request *self, const inference *body, rota_error *error) {
    executor_call *call = &self->call;
    call->sizes = body->sizes;
    call->rows = body->rows;
    call->inputs = body->inputs;
    call->outputs = body->outputs;
    call->priority = body->priority;
    call->client = body->client;
    call->sequence = body->sequence;
    self->timeout_ns = body->timeout_ns;
    self->bytes = body->bytes;
    self->reply_size = inference_reply_size(body);
    return read_session(&body->session, &call->session, error);
}

response_labels labels_of_reply(const request *self) {
    response_labels labels = {self->counts->name, self->deployment->version,
                              .is_provisional = self->call.is_provisional,
                              .scalar_rank = self->deployment->scalar_rank};
    if (self->kind == GET_LATEST_RUN) {
        labels.counter = "run";
        labels.count = self->run.number;
        labels.frame = self->run.has_frame ? &self->run.frame : NULL;
        labels.is_provisional = self->run.frame.is_alone;
    }
    return labels;
}

response_labels labels_of_step(const request *self, size_t row, uint64_t step) {
    response_labels labels = labels_of_reply(self);
    labels.counter = "step";
    labels.count = step;
    labels.is_one_row = true;
    labels.row = row;
    return labels;
}

rota_status check_backlog(size_t unsent_bytes, rota_error *error) {
    if (unsent_bytes > MAX_STREAM_BACKLOG)
        return rota_fail(error, ROTA_CANCELLED,
                         "the stream was ended, since its reader fell 16 MiB behind");
    return ROTA_OK;
}

rota_status fail_to_write(rota_error *error) {
    return rota_fail(error, ROTA_NO_MEMORY,
                     "the program ran, but its answer cannot be written: out of memory");
}

void release_inference(const request *self, inference *body) {
    work_queue_free_arena(self->model->service->work, &body->arena, self->bytes);
}
