#include "store/replay.h"

#include <stdlib.h>

enum {
    MOST_TRIES = 10
};

typedef struct replay {
    rota_resident *resident;
    rota_program *program;
    rota_task *task;
} replay;

static rota_status set_state(void *context, rota_bytes state, rota_error *error) {
    const replay *self = context;
    const rota_buffers *ports = &self->program->state;
    rota_tensor *tensors = calloc(ports->count + 1, sizeof *tensors);
    if (!tensors)
        return rota_fail_memory(error);
    rota_describe_buffers(ports, state.data, tensors);
    rota_status status =
        rota_resident_set_state(self->resident, tensors, ports->count, ROTA_NO_DEADLINE, error);
    free(tensors);
    return status;
}

/* The resident begins stopped, and a call may ask it to stop again. */
static rota_status call_once(const replay *self, rota_bytes input, rota_error *error) {
    const rota_buffers *ports = &self->program->main->inputs;
    const rota_tensor *window = rota_task_inputs(self->task);
    for (size_t i = 0; i < ports->count; i++)
        memcpy(window[i].data, input.data + ports->items[i].offset, ports->items[i].size);
    rota_status status;
    while ((status = rota_task_publish(self->task, ROTA_NO_DEADLINE, error)) == ROTA_CLOSED)
        ROTA_TRY(rota_resident_start(self->resident, ROTA_NO_DEADLINE, error));
    ROTA_TRY(status);
    return rota_task_wait(self->task, ROTA_NO_DEADLINE, error);
}

/* A call whose worker dies leaves no trace, so it can be made again. */
static rota_status call_again(const replay *self, rota_bytes input, rota_error *error) {
    rota_status status = ROTA_CRASHED;
    for (int tries = 0; status == ROTA_CRASHED && tries < MOST_TRIES; tries++)
        status = call_once(self, input, error);
    ROTA_TRY_IN(status, error, "a call failed when it was replayed");
    return ROTA_OK;
}

static rota_status call(void *context, call_record record, rota_bytes input, rota_error *error) {
    replay *self = context;
    const rota_buffers *outputs = &self->program->main->outputs;
    if (!self->task)
        ROTA_TRY(rota_task_open(self->resident, NULL, ROTA_NO_WAIT, &self->task, error));
    for (uint64_t i = 0; i < record.repeats; i++)
        ROTA_TRY(call_again(self, input, error));
    const char *given = outputs->count ? rota_task_outputs(self->task)->data : NULL;
    if (hash_tensors(outputs, given) != record.output_hash)
        return rota_fail(error, ROTA_INVALID,
                         "a call gave another answer when it was replayed, so the program is not "
                         "deterministic");
    return ROTA_OK;
}

rota_status replay_into(rota_resident *resident, database *from, rota_error *error) {
    replay self = {resident, rota_resident_program(resident)};
    rota_status status = database_replay(from, (replayer){&self, set_state, call}, error);
    rota_task_close(self.task);
    rota_program_release(self.program);
    return status;
}
