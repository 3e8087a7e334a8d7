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
    if ((*is_refused = !(*output = new_outputs(entry, input))))
        return rota_fail_memory(error);
    describe_request(&self->request, entry, input, *output);
    rota_status status =
        rota_resident_call(self->resident, entry->name, self->request.inputs, entry->inputs.count,
                           self->request.outputs, entry->outputs.count,
                           ROTA_CALL_OPTIONS(.cancel = &self->cancel), error);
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
                                        &job->rendered[part], &is_refused, &job->outcome);
        job->done = is_refused ? 0 : job->done + 1;
        ROTA_TRY_IN(status, &job->outcome, "part %d", part);
    }
    job->nanoseconds = rota_now() - began;
    return ROTA_OK;
}

/* Returns false if the program was never asked. The resident puts back the exact state after a
 * call that fails. */
static bool take_input(engine *self, const engine_job *job, job_input *given, rota_error *failure) {
    bool is_refused;
    replace_blob(&self->loaded, NULL);
    self->has_observed = false;
    given->span.began = rota_now();
    if (call_entry(self, job->is_whole ? given->entry : self->program->frames.advance, given->data,
                   &given->reply, &is_refused, failure) == ROTA_OK)
        self->number += given->entry == self->program->main;
    else
        fail_input(given, failure);
    given->span.ended = rota_now();
    return !is_refused;
}

/* A refusal after some successes is left for the next job to meet. */
static rota_status take_inputs(engine *self, engine_job *job, bool *has_changed) {
    rota_deadline until = rota_after(rota_max(JOB_NS, job->gives_state ? self->fetch_ns : 0));
    for (; job->done < job->count && (job->done == 0 || rota_now() < until); job->done++) {
        rota_error failure;
        if (!take_input(self, job, &job->inputs[job->done], &failure))
            return job->done == 0 ? (job->outcome = failure).status : ROTA_OK;
        *has_changed |= job->inputs[job->done].status == ROTA_OK;
    }
    return ROTA_OK;
}

/* With no state to go back to, one that cannot be got afterwards would be lost. */
static rota_status secure_state(engine *self, engine_job *job) {
    if (job->state)
        return load_state(self, job->state, &job->outcome);
    if (job->gives_state || (self->program->frames.number && !self->knows_number))
        ROTA_TRY(fetch_state(self, &job->outcome));
    job->state = job->gives_state ? retain_blob(self->loaded) : NULL;
    return ROTA_OK;
}

static rota_status call_in_turn(engine *self, engine_job *job) {
    bool has_changed = false;
    ROTA_TRY(secure_state(self, job));
    ROTA_TRY(take_inputs(self, job, &has_changed));
    if (!job->gives_state || (job->count > 0 && !has_changed))
        return ROTA_OK;
    if (fetch_state(self, &job->outcome) == ROTA_OK)
        job->next_state = retain_blob(self->loaded);
    else
        job->done = 0;
    return job->outcome.status;
}

static rota_status call_at_once(engine *self, engine_job *job) {
    ROTA_TRY(load_state(self, job->state, &job->outcome));
    return run_engine_batch(&self->batch, &job->outcome);
}

/* The next job loads the result, as it would any other state. */
static rota_status edit(engine *self, engine_job *job) {
    if (!job->state)
        ROTA_TRY(secure_state(self, job));
    if (!(job->next_state = edited(self->program, job->state, job->inputs->data)))
        fail_input(job->inputs, &(rota_error){ROTA_NO_MEMORY, "out of memory"});
    job->done = 1;
    return ROTA_OK;
}

static rota_status keep(engine *self, engine_job *job) {
    return self->keep(self, job->state, &job->outcome);
}

static rota_status (*const workers[])(engine *self,
                                      engine_job *job) = {[CALLS_IN_TURN] = call_in_turn,
                                                          [CALLS_AT_ONCE] = call_at_once,
                                                          [EDITS] = edit,
                                                          [RENDERS] = render,
                                                          [KEEPS] = keep};

static void *work(void *argument) {
    engine *self = argument;
    for (;;) {
        rota_await_semaphore(&self->has_job);
        engine_job *job = self->job;
        if (!job)
            return NULL;
        workers[job->kind](self, job);
        job->number = self->number;
        self->job = NULL;
        self->jobs_done++;
        rota_shared_wake(&self->jobs_done, 1);
        inbox_post(self->box, &self->done, self->on_done);
    }
}

rota_status start_engine(engine *self, rota_error *error) {
    const rota_program *program = self->program;
    sem_init(&self->has_job, 0, 0);
    ROTA_TRY(open_engine_batch(&self->batch, error));
    ROTA_TRY(open_request_tensors(&self->request, program, error));
    if (!(self->tensors = calloc(program->state.count, sizeof *self->tensors)))
        return rota_fail_memory(error);
    if (!program->has_sessions && program->state.size <= ROTA_SMALL_STATE_BYTES) {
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
    for (size_t i = 0; self->job && i < MAX_CALLS_OUT; i++)
        cancel_in_batch(&self->batch, i);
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
    close_request_tensors(&self->request);
    close_engine_batch(&self->batch);
}

void give_job(engine *self, engine_job *job) {
    if (job->kind == CALLS_AT_ONCE)
        reset_engine_batch(&self->batch, job);
    self->job = job;
    sem_post(&self->has_job);
}
