#include "service/rows.h"

#include "program/instance.h"

#include <stdlib.h>

rota_status open_row_runner(row_runner *self, const rota_program *program, rota_error *error) {
    size_t most = rota_most_ports(program) + 1;
    self->tensors = calloc(most, sizeof *self->tensors);
    self->dims = calloc(most, sizeof *self->dims);
    return self->tensors && self->dims ? ROTA_OK : rota_fail_memory(error);
}

void close_row_runner(row_runner *self) {
    free(self->tensors);
    free(self->dims);
}

void fail_rows(call_rows *self, const rota_error *cause) {
    if (self->pending == 0 || self->call->outcome.status != ROTA_OK)
        return;
    self->call->outcome = *cause;
    for (size_t i = 0; i < self->call->rows; i++)
        rota_group_cancel(rota_batcher_group(self->runner->batcher), self->items[i].handle);
}

static void fail_row(call_rows *self, size_t index, rota_status status, const char *message) {
    rota_error cause;
    rota_error_set(&cause, status, "%s", message);
    if (self->call->rows > 1 && status != ROTA_EXPIRED && status != ROTA_CANCELLED)
        rota_error_prefix(&cause, "row %zu", index);
    fail_rows(self, &cause);
}

static void release_row(call_rows *self) {
    if (--self->pending == 0)
        self->on_end(self);
}

static bool stream_row(void *data, uint64_t step) {
    const row *stepped = data;
    call_rows *self = stepped->of;
    if (self->call->outcome.status == ROTA_OK)
        self->on_step(self, (size_t)(stepped - self->items), step);
    return true;
}

static void complete_row(const rota_result *result) {
    const row *ended = result->data;
    call_rows *self = ended->of;
    if (result->status == ROTA_OK)
        self->succeeded++;
    else
        fail_row(self, (size_t)(ended - self->items), result->status, result->message);
    release_row(self);
}

/* They begin at `first` among the runner's tensors. */
static const rota_tensor *describe_row(const call_rows *self, const rota_buffers *ports,
                                       char *const *data, size_t index, size_t first) {
    const executor_call *call = self->call;
    rota_tensor *tensors = self->runner->tensors + first;
    for (size_t i = 0; i < ports->count; i++) {
        const rota_buffer *port = &ports->items[i];
        tensors[i] = (rota_tensor){port->port.type, data[i] + index * port->size};
        if (port->axes)
            tensors[i] = (rota_tensor){
                rota_true_type(call->entry, port, &call->sizes, self->runner->dims[first + i]),
                data[i] + index * rota_true_size(call->entry, port, &call->sizes)};
    }
    return tensors;
}

void start_rows(call_rows *self, rota_session *state) {
    const executor_call *call = self->call;
    const rota_entry *entry = call->entry;
    const rota_buffers *inputs = &entry->inputs, *outputs = &entry->outputs;
    rota_batcher_request wanted = {sizeof wanted,
                                   .priority = call->priority,
                                   .deadline = call->deadline,
                                   .on_step = self->on_step ? stream_row : NULL,
                                   .complete = complete_row,
                                   .entry = entry == entry->program->main ? NULL : entry->name,
                                   .session = state};
    self->pending = 1;
    for (size_t i = 0; i < call->rows && call->outcome.status == ROTA_OK; i++) {
        rota_error error;
        self->items[i].of = self;
        wanted.data = &self->items[i];
        if (rota_batcher_submit(
                self->runner->batcher, describe_row(self, inputs, call->inputs, i, 0),
                inputs->count, describe_row(self, outputs, call->outputs, i, inputs->count),
                outputs->count, &wanted, ROTA_NO_WAIT, &self->items[i].handle, &error) == ROTA_OK) {
            rota_meter_request(self->runner->batcher, self->items[i].handle, &self->call->meter);
            self->pending++;
        } else {
            fail_row(self, i, error.status, error.message);
        }
    }
    release_row(self);
}
