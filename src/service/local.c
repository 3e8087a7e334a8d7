/* The executor of a program that runs on this machine alone: its life, its status and its runs. */
#include "service/local.h"

#include "base/invariant.h"

#include <stdlib.h>

static void submit(executor *base, executor_call *given) {
    submit_local_call(local_of(base), given, NULL);
}

rota_status give_run_input(const local_executor *self, const blob *input, rota_error *error) {
    const rota_buffers *ports = run_inputs_of(self->program);
    rota_describe_buffers(ports, input->data, self->runner.tensors);
    return rota_resident_set_inputs(self->resident, self->runner.tensors, ports->count, error);
}

static executor_status get_status(executor *base, const rota_resident_status *worker) {
    const local_executor *self = local_of(base);
    rota_group_stats group = {sizeof group};
    rota_group_get_stats(rota_batcher_group(self->runner.batcher), &group, NULL);
    return (executor_status){.has_runs = self->has_runs,
                             worker->runs - rota_min(worker->runs, self->earlier_runs),
                             worker->overruns - rota_min(worker->overruns, self->earlier_overruns),
                             group.queued + self->waiting_count,
                             group.ready + group.blocked,
                             group.iterations,
                             (uint64_t)(group.mean_vector * (double)group.iterations + 0.5),
                             .sessions = self->sessions.live->count,
                             .expired_sessions = self->sessions.expired};
}

static rota_status get_latest(executor *base, char *const *outputs, latest_run *run,
                              rota_error *error) {
    const local_executor *self = local_of(base);
    const rota_buffers *ports = &self->program->main->outputs;
    rota_timeline_query(rota_resident_runs(self->resident), &run->number, NULL);
    if (run->number <= self->earlier_runs)
        return rota_fail(error, ROTA_NOT_FOUND, "no run has succeeded yet");
    rota_tensor *tensors = self->runner.tensors;
    for (size_t i = 0; i < ports->count; i++)
        tensors[i] = (rota_tensor){ports->items[i].port.type, outputs[i]};
    ROTA_TRY(rota_resident_get_outputs(self->resident, tensors, ports->count, &run->number, error));
    run->number -= self->earlier_runs;
    return ROTA_OK;
}

static void renew_on_loop(void *sessions) {
    renew_sessions(sessions);
}

static void refresh(executor *base) {
    local_executor *self = local_of(base);
    if (self->program->has_sessions)
        inbox_call(self->loop, renew_on_loop, &self->sessions);
}

static void close_on_loop(void *argument) {
    local_executor *self = argument;
    ROTA_ASSERT(TAILQ_EMPTY(&self->unsynced) && TAILQ_EMPTY(&self->numbered));
    close_session_keeper(&self->sessions);
    rota_batcher_destroy(self->runner.batcher);
}

static void close_local(executor *base, rota_deadline until) {
    (void)until;
    local_executor *self = local_of(base);
    rota_resident_suspend_runs(self->resident, true, NULL);
    if (self->journal) {
        rota_resident_observe(self->resident, NULL, NULL);
        journal_watch(self->journal, NULL, NULL);
    }
    inbox_call(self->loop, close_on_loop, self); /* and the last news has been taken */
    if (self->journal)
        recorder_close(&self->recorder);
    close_row_runner(&self->runner);
    free(self);
}

static const executor_methods methods = {submit,      cancel_local_call,  get_status,
                                         get_latest,  get_local_state,    refresh,
                                         close_local, get_local_sessions, edit_local_state};

typedef struct keeper_opening {
    session_keeper *keeper;
    struct event_base *base;
    rota_error *error;
    rota_status status;
} keeper_opening;

static void open_keeper_on_loop(void *argument) {
    keeper_opening *self = argument;
    self->status = open_session_keeper(self->keeper, self->base, self->error);
}

static rota_status open_journal_side(local_executor *self, const executor_options *options,
                                     rota_error *error) {
    ROTA_TRY(recorder_open(&self->recorder, options, error));
    if (options->settings->is_durable)
        journal_watch(self->journal, post_local_news, self);
    if (!self->program->has_sessions) {
        rota_resident_observe(self->resident, observe_local_task, self);
        return ROTA_OK;
    }
    keeper_opening opening = {&self->sessions, options->base, error};
    inbox_call(self->loop, open_keeper_on_loop, &opening);
    return opening.status;
}

static rota_status start(local_executor *self, const executor_options *options, rota_error *error) {
    if (self->journal)
        ROTA_TRY(open_journal_side(self, options, error));
    ROTA_TRY(open_row_runner(&self->runner, self->program, error));
    if (self->has_runs && options->extras->run_input)
        ROTA_TRY(give_run_input(self, options->extras->run_input, error));
    rota_resident_status worker = {sizeof worker};
    ROTA_TRY(rota_resident_get_status(self->resident, &worker, error));
    self->earlier_runs = worker.runs;
    self->earlier_overruns = worker.overruns;
    rota_batcher_options batching = options->settings->batcher;
    batching.driver = options->driver;
    ROTA_TRY(rota_resident_create_batcher(self->resident, &batching, &self->runner.batcher, error));
    rota_resident_watch_runs(self->resident, options->on_failed_run, options->context);
    return rota_resident_suspend_runs(self->resident, false, error);
}

rota_status open_local_executor(const executor_options *options, executor **opened,
                                rota_error *error) {
    local_executor *self = malloc(sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    *self = (local_executor){{&methods},
                             options->loop,
                             options->resident,
                             options->program,
                             .has_runs = options->settings->resident.policy != ROTA_ON_DEMAND,
                             .journal = options->journal,
                             .sessions = {options->sessions, options->settings->sessions,
                                          options->program, options->resident, &self->recorder}};
    TAILQ_INIT(&self->numbered);
    TAILQ_INIT(&self->ready);
    TAILQ_INIT(&self->unsynced);
    TAILQ_INIT(&self->holding);
    rota_status status = start(self, options, error);
    if (status == ROTA_OK)
        *opened = &self->base;
    else
        close_local(&self->base, ROTA_NO_WAIT);
    return status;
}
