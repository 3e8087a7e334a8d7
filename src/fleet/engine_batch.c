#include "fleet/engine_batch.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/wait.h"

static void give_held(batch_row *self, bool is_last) {
    engine_batch *in = self->batch;
    if (self->held)
        in->on_output(in, (size_t)(self - in->rows),
                      (step_output){self->steps, is_last, self->held});
    replace_blob(&self->held, NULL);
}

/* A step that cannot be copied is a gap, by which the stream fails. */
static bool hold_step(void *data, uint64_t step) {
    batch_row *self = data;
    give_held(self, false);
    self->held = copy_to_blob(self->input->reply->data, self->input->reply->size);
    self->steps = step;
    return true;
}

static void end_row(batch_row *self, const rota_error *outcome) {
    give_held(self, outcome->status == ROTA_OK);
    if (outcome->status != ROTA_OK)
        fail_input(self->input, outcome);
    sem_post(&self->batch->ended);
}

static void complete_row(const rota_result *result) {
    rota_error outcome = {0};
    if (result->status != ROTA_OK)
        rota_error_set(&outcome, result->status, "%s", result->message);
    end_row(result->data, &outcome);
}

static void time_step(rota_step_meter *meter, const rota_metered_step *step) {
    step_span *span = &ROTA_CONTAINER(meter, batch_row, meter)->input->span;
    if (!span->began)
        span->began = span->ended = step->began;
    span->ended += step->ended - step->began;
}

static rota_status submit_row(batch_row *self, rota_error *error) {
    engine_batch *in = self->batch;
    const job_input *given = self->input;
    const rota_entry *entry = given->entry;
    if (self->is_cancelled)
        return rota_fail(error, ROTA_CANCELLED, "the request was cancelled");
    describe_request(&in->tensors, entry, given->data, given->reply);
    ROTA_TRY(rota_batcher_submit(
        in->batcher, in->tensors.inputs, entry->inputs.count, in->tensors.outputs,
        entry->outputs.count,
        ROTA_BATCHER_REQUEST(.data = self, .on_step = given->streams ? hold_step : NULL,
                             .complete = complete_row, .entry = entry->name,
                             .session = given->session ? &self->session : NULL),
        ROTA_NO_WAIT, &self->handle, error));
    self->meter.note = time_step;
    rota_meter_request(in->batcher, self->handle, &self->meter);
    return ROTA_OK;
}

static bool is_to_run(const job_input *given) {
    return given->status == ROTA_OK && given->entry;
}

/* On the driver's thread, so that no step begins before all of them are in. */
static void submit_rows(void *argument) {
    engine_batch *self = argument;
    pthread_mutex_lock(&self->lock);
    for (batch_row *each = self->rows; each < self->rows + self->job->count; each++) {
        rota_error failure;
        if (is_to_run(each->input) && !(each->is_submitted = submit_row(each, &failure) == ROTA_OK))
            end_row(each, &failure);
    }
    pthread_mutex_unlock(&self->lock);
}

/* An input that writes its session gets a copy of its own. */
static rota_status prepare_row(batch_row *self, rota_error *error) {
    const rota_program *program = self->batch->program;
    job_input *given = self->input;
    if (given->entry && !(given->reply = new_outputs(given->entry, given->data)))
        return rota_fail_memory(error);
    if (!given->session)
        return ROTA_OK;
    if (!given->entry || given->entry->writes_state) {
        blob *copy = copy_session_state(given->session);
        if (!copy)
            return rota_fail_memory(error);
        release_blob(given->session);
        given->session = copy;
    }
    if (!given->entry && given->data->size > 0)
        edit_session_state(given->session, program, given->data->data,
                           given->data->data + program->state.size);
    self->session =
        rota_session_over(given->session->data, program->state.size, program->state_hash);
    return ROTA_OK;
}

rota_status run_engine_batch(engine_batch *self, rota_error *error) {
    engine_job *job = self->job;
    size_t count = 0;
    for (batch_row *each = self->rows; each < self->rows + job->count; each++) {
        rota_error failure;
        if (each->input->status == ROTA_OK && prepare_row(each, &failure) != ROTA_OK)
            fail_input(each->input, &failure);
        count += is_to_run(each->input);
    }
    if (count > 0)
        inbox_call(self->driver_box, submit_rows, self);
    for (; count > 0; count--)
        rota_await_semaphore(&self->ended);
    for (const batch_row *each = self->rows; each < self->rows + job->count; each++)
        if (each->input->status == ROTA_CLOSED)
            return (*error = failure_of(each->input)).status;
    job->done = job->count;
    return ROTA_OK;
}

void reset_engine_batch(engine_batch *self, engine_job *job) {
    self->job = job;
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < job->count; i++)
        self->rows[i] = (batch_row){self, &job->inputs[i]};
    pthread_mutex_unlock(&self->lock);
}

void cancel_in_batch(engine_batch *self, size_t index) {
    batch_row *row = &self->rows[index];
    pthread_mutex_lock(&self->lock);
    row->is_cancelled = true;
    if (row->is_submitted)
        rota_group_cancel(rota_batcher_group(self->batcher), row->handle);
    pthread_mutex_unlock(&self->lock);
}

rota_status open_engine_batch(engine_batch *self, rota_error *error) {
    sem_init(&self->ended, 0, 0);
    pthread_mutex_init(&self->lock, NULL);
    return open_request_tensors(&self->tensors, self->program, error);
}

void close_engine_batch(engine_batch *self) {
    close_request_tensors(&self->tensors);
}
