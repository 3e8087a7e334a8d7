#include "fleet/engine.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/wait.h"
#include "resident/hosting.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A job takes no further input after this long, or as long as getting its state takes. A more
 * urgent call may have come meanwhile, or a client may have left. */
#define JOB_NS MILLISECONDS(1)

static rota_tensor *over(const rota_buffers *ports, const blob *data, rota_tensor *tensors) {
    rota_describe_buffers(ports, data->data, tensors);
    return tensors;
}

static void note_loaded(engine *self, blob *state) {
    const rota_buffer *number = self->program->frames.number;
    replace_blob(&self->loaded, state);
    if (number)
        memcpy(&self->number, state->data + number->offset, sizeof self->number);
    self->knows_number = true;
}

static rota_status load_state(engine *self, blob *state, rota_error *error) {
    const rota_buffers *ports = &self->program->state;
    if (!state || state == self->loaded)
        return ROTA_OK;
    self->has_observed = false;
    ROTA_TRY(rota_resident_set_state(self->resident, over(ports, state, self->tensors),
                                     ports->count, ROTA_NO_DEADLINE, error));
    note_loaded(self, state);
    return ROTA_OK;
}

/* It saves a trip to the supervisor. The engine is waiting for this task meanwhile. */
static void observe(void *context, const rota_applied_task *task) {
    engine *self = context;
    if ((self->has_observed = task->state.data != NULL))
        memcpy(self->observed->data, task->state.data, self->observed->size);
}

static rota_status fetch_state(engine *self, rota_error *error) {
    const rota_buffers *ports = &self->program->state;
    if (self->loaded)
        return ROTA_OK;
    blob *state =
        self->has_observed ? copy_to_blob(self->observed->data, ports->size) : new_blob_for(ports);
    if (!state)
        return rota_fail_memory(error);
    uint64_t began = rota_now();
    rota_status status = ROTA_OK;
    if (!self->has_observed)
        status = rota_resident_get_state(self->resident, over(ports, state, self->tensors),
                                         ports->count, ROTA_NO_DEADLINE, error);
    if (status == ROTA_OK)
        note_loaded(self, state);
    self->fetch_ns = rota_now() - began;
    release_blob(state);
    return status;
}

/* Sets `*is_refused` if the program was never asked. */
static rota_status call_entry(engine *self, const rota_entry *entry, const blob *input,
                              blob **output, bool *is_refused, rota_error *error) {
    release_blob(*output);
    if ((*is_refused = !(*output = new_blob_for(&entry->outputs))))
        return rota_fail_memory(error);
    rota_tensor *outputs = self->tensors + entry->inputs.count;
    rota_status status =
        rota_resident_call(self->resident, entry->name, over(&entry->inputs, input, self->tensors),
                           entry->inputs.count, over(&entry->outputs, *output, outputs),
                           entry->outputs.count, ROTA_CALL_OPTIONS(.cancel = &self->cancel), error);
    *is_refused = status == ROTA_CLOSED || status == ROTA_CANCELLED;
    return status;
}

static rota_status render(engine *self, engine_job *job) {
    ROTA_TRY(load_state(self, job->state, &job->outcome));
    uint64_t began = rota_now();
    for (int32_t part = 0; part < (int32_t)self->program->frames.part_count; part++) {
        if (!(job->parts >> part & 1))
            continue;
        bool is_refused;
        blob index = {.data = (char *)&part, .size = sizeof part};
        rota_status status = call_entry(self, self->program->frames.part, &index,
                                        &job->outputs[part], &is_refused, &job->outcome);
        job->done = is_refused ? 0 : job->done + 1;
        ROTA_TRY_IN(status, &job->outcome, "part %d", part);
    }
    job->nanoseconds = rota_now() - began;
    return ROTA_OK;
}

/* The resident puts back the exact state after a call that fails. A refusal after some successes is
 * left for the next job to meet. */
static void take_inputs(engine *self, engine_job *job) {
    const rota_entry *entry = job->is_whole ? self->program->main : self->program->frames.advance;
    rota_deadline until = rota_after(rota_max(JOB_NS, job->gives_state ? self->fetch_ns : 0));
    while (job->done < job->count && (job->done == 0 || rota_now() < until)) {
        bool is_refused;
        rota_error failure;
        replace_blob(&self->loaded, NULL);
        self->has_observed = false;
        if (call_entry(self, entry, job->inputs[job->done], &job->outputs[job->done], &is_refused,
                       &failure) != ROTA_OK) {
            if (!is_refused || job->done == 0)
                job->outcome = failure;
            job->done += !is_refused;
            return;
        }
        job->done++;
        self->number++;
    }
}

static rota_status step(engine *self, engine_job *job) {
    ROTA_TRY(load_state(self, job->state, &job->outcome));
    /* With no state to go back to, one that cannot be got afterwards would be lost. */
    if (job->gives_state ? !job->state : self->program->frames.number && !self->knows_number)
        ROTA_TRY(fetch_state(self, &job->outcome));
    if (job->gives_state && !job->state)
        job->state = retain_blob(self->loaded);
    take_inputs(self, job);
    rota_error failure;
    if (!job->gives_state || (job->outcome.status != ROTA_OK && job->done <= 1))
        return job->outcome.status;
    if (fetch_state(self, &failure) == ROTA_OK) {
        job->next_state = retain_blob(self->loaded);
    } else {
        job->outcome = failure;
        job->done = 0;
    }
    return job->outcome.status;
}

static rota_status keep(engine *self, engine_job *job) {
    return self->keep(self, job->state, &job->outcome);
}

static void *work(void *argument) {
    engine *self = argument;
    for (;;) {
        rota_await_semaphore(&self->has_job);
        engine_job *job = self->job;
        if (!job)
            return NULL;
        (job->parts ? render : job->keeps ? keep : step)(self, job);
        job->number = self->number;
        self->job = NULL;
        self->jobs_done++;
        rota_shared_wake(&self->jobs_done, 1);
        inbox_post(self->box, &self->done, self->on_done);
    }
}

rota_status start_engine(engine *self, rota_error *error) {
    const rota_program *program = self->program;
    const rota_entry *ports = program->main;
    size_t most = rota_max(program->state.count, ports->inputs.count + ports->outputs.count + 1);
    sem_init(&self->has_job, 0, 0);
    if (!(self->tensors = calloc(most, sizeof *self->tensors)))
        return rota_fail_memory(error);
    if (program->state.size <= ROTA_SMALL_STATE_BYTES) {
        if (!(self->observed = new_blob(program->state.size)))
            return rota_fail_memory(error);
        rota_resident_observe(self->resident, observe, self);
    }
    ROTA_TRY(rota_thread_start(&self->thread, "rota-engine", work, self, error));
    self->has_thread = true;
    return ROTA_OK;
}

void halt_engine(engine *self, rota_deadline until) {
    for (uint32_t seen = self->jobs_done; self->job && rota_now() < until; seen = self->jobs_done)
        rota_shared_sleep(&self->jobs_done, seen, until);
    rota_cancel_request(&self->cancel);
    if (self->has_thread) {
        sem_post(&self->has_job);
        pthread_join(self->thread, NULL);
    }
    self->has_thread = false;
}

void end_engine(engine *self) {
    halt_engine(self, ROTA_NO_WAIT);
    if (self->observed)
        rota_resident_observe(self->resident, NULL, NULL);
    replace_blob(&self->observed, NULL);
    replace_blob(&self->loaded, NULL);
    free(self->tensors);
    self->tensors = NULL;
}

void give_job(engine *self, engine_job *job) {
    self->job = job;
    sem_post(&self->has_job);
}
