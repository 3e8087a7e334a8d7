/* The executor of a program that runs on this machine alone. Each row of a call is a request to the
 * resident's batcher, and the resident makes the runs. */
#include "base/checked.h"
#include "base/invariant.h"
#include "service/executor.h"
#include "service/recorder.h"

#include <stdlib.h>
#include <string.h>

typedef struct local_executor local_executor;
typedef struct local_call local_call;

typedef struct row {
    local_call *call;
    rota_handle handle;
} row;

struct local_call {
    local_executor *executor;
    executor_call *given;
    call_number number;
    TAILQ_ENTRY(local_call) numbered, unsynced;
    bool is_parked; /* behind an earlier call of its client's */
    bool is_applied;
    size_t pending; /* rows */
    uint64_t serial;
    row rows[];
};

TAILQ_HEAD(call_list, local_call);

struct local_executor {
    executor base;
    inbox *loop;
    rota_resident *resident;
    rota_program *program;
    rota_batcher *batcher;
    rota_tensor *tensors; /* for one row's inputs and then its outputs */
    bool has_runs;
    uint64_t earlier_runs, earlier_overruns; /* of the resident's earlier versions */

    journal *journal;
    recorder recorder;
    struct call_list numbered; /* that have not ended, in the order in which they came */
    struct call_list unsynced; /* that wait only for the disk */
    inbox_item news;
    _Atomic bool has_news;
};

static local_executor *local_of(executor *base) {
    return ROTA_CONTAINER(base, local_executor, base);
}

static void begin(local_call *self);

static local_call *first_of_client(const local_executor *in, client_id client) {
    local_call *each;
    TAILQ_FOREACH(each, &in->numbered, numbered) {
        if (is_same_client(each->number.client, client))
            break;
    }
    return each;
}

static void end(local_call *self) {
    local_executor *in = self->executor;
    executor_call *given = self->given;
    if (given->on_step && rota_keeps_state(in->program) && given->outcome.status == ROTA_OK)
        given->on_step(given, 0, 1);
    call_number number = self->number;
    if (number.sequence)
        TAILQ_REMOVE(&in->numbered, self, numbered);
    free(self);
    given->on_end(given);
    local_call *next = number.sequence ? first_of_client(in, number.client) : NULL;
    if (next && next->is_parked)
        begin(next);
}

static void end_synced_calls(local_executor *self) {
    journal_status disk =
        journal_has_fault(self->journal) ? journal_get_status(self->journal) : (journal_status){0};
    uint64_t safe = journal_safe_serial(self->journal);
    for (local_call *call;
         (call = TAILQ_FIRST(&self->unsynced)) && (call->serial <= safe || disk.is_broken);) {
        TAILQ_REMOVE(&self->unsynced, call, unsynced);
        if (call->serial > safe)
            call->given->outcome = disk.fault;
        end(call);
    }
}

static void take_news(inbox_item *item) {
    local_executor *self = ROTA_CONTAINER(item, local_executor, news);
    self->has_news = false;
    end_synced_calls(self);
}

static void post_news(void *context) {
    local_executor *self = context;
    if (!atomic_exchange(&self->has_news, true))
        inbox_post(self->loop, &self->news, take_news);
}

static void release_row(local_call *self) {
    local_executor *in = self->executor;
    if (--self->pending > 0)
        return;
    rota_error *outcome = &self->given->outcome;
    if (self->is_applied) /* though its cancel or its deadline came during the step */
        outcome->status = ROTA_OK;
    if (!self->serial || outcome->status != ROTA_OK ||
        self->serial <= journal_safe_serial(in->journal)) {
        end(self);
        return;
    }
    TAILQ_INSERT_TAIL(&in->unsynced, self, unsynced);
    if (journal_has_fault(in->journal))
        post_news(in);
}

static void cancel_rows(const local_call *self) {
    for (size_t i = 0; i < self->given->rows; i++)
        rota_group_cancel(rota_batcher_group(self->executor->batcher), self->rows[i].handle);
}

static void fail_row(local_call *self, size_t index, rota_status status, const char *cause) {
    rota_error *outcome = &self->given->outcome;
    if (outcome->status != ROTA_OK)
        return;
    rota_error_set(outcome, status, "%s", cause);
    if (self->given->rows > 1 && status != ROTA_EXPIRED && status != ROTA_CANCELLED)
        rota_error_prefix(outcome, "row %zu", index);
    cancel_rows(self);
}

static bool stream_row(void *data, uint64_t step) {
    const row *stepped = data;
    executor_call *given = stepped->call->given;
    if (given->outcome.status == ROTA_OK)
        given->on_step(given, (size_t)(stepped - stepped->call->rows), step);
    return true;
}

static void complete_row(const rota_result *result) {
    const row *ended = result->data;
    local_call *self = ended->call;
    if (result->status != ROTA_OK)
        fail_row(self, (size_t)(ended - self->rows), result->status, result->message);
    if (result->status == ROTA_FAILED && self->number.sequence)
        record_failure(&self->executor->recorder, self->number, &self->given->outcome);
    release_row(self);
}

static void observe_task(void *context, const rota_applied_task *task) {
    local_executor *self = context;
    local_call *call = task->request ? ((row *)task->request)->call : NULL;
    uint64_t serial = record_task(&self->recorder, task, call ? call->number : (call_number){0});
    if (call) {
        call->serial = serial;
        call->is_applied = true;
    }
}

static const rota_tensor *describe_row(const rota_buffers *ports, char *const *data, size_t index,
                                       rota_tensor *tensors) {
    for (size_t i = 0; i < ports->count; i++)
        tensors[i] =
            (rota_tensor){ports->items[i].port.type, data[i] + index * ports->items[i].size};
    return tensors;
}

static void submit_rows(local_call *self) {
    const local_executor *in = self->executor;
    const executor_call *given = self->given;
    const rota_buffers *inputs = &in->program->main->inputs;
    const rota_buffers *outputs = &in->program->main->outputs;
    /* A step on state is shown only once it is on the disk. */
    bool streams = given->on_step && !rota_keeps_state(in->program);
    rota_batcher_request wanted = {
        sizeof wanted, .priority = given->priority, .deadline = given->deadline,
        .on_step = streams ? stream_row : NULL, .complete = complete_row};
    for (size_t i = 0; i < given->rows && given->outcome.status == ROTA_OK; i++) {
        rota_error error;
        self->rows[i].call = self;
        wanted.data = &self->rows[i];
        if (rota_batcher_submit(
                in->batcher, describe_row(inputs, given->inputs, i, in->tensors), inputs->count,
                describe_row(outputs, given->outputs, i, in->tensors + inputs->count),
                outputs->count, &wanted, ROTA_NO_WAIT, &self->rows[i].handle, &error) == ROTA_OK)
            self->pending++;
        else
            fail_row(self, i, error.status, error.message);
    }
}

static rota_status give_run_input(const local_executor *self, const blob *input,
                                  rota_error *error) {
    const rota_buffers *ports = &self->program->main->inputs;
    rota_describe_buffers(ports, input->data, self->tensors);
    return rota_resident_set_inputs(self->resident, self->tensors, ports->count, error);
}

static rota_status set_run_input(local_call *self, rota_error *error) {
    local_executor *in = self->executor;
    const rota_buffers *ports = &in->program->main->inputs;
    blob *input = new_blob_for(ports);
    if (!input)
        return rota_fail_memory(error);
    for (size_t i = 0; i < ports->count; i++)
        memcpy(input->data + ports->items[i].offset, self->given->inputs[i], ports->items[i].size);
    rota_status status = give_run_input(in, input, error);
    if (status == ROTA_OK)
        self->serial = record_run_input(&in->recorder, input, self->number);
    release_blob(input);
    return status;
}

static void begin(local_call *self) {
    executor_call *given = self->given;
    self->is_parked = false;
    bool is_repeat =
        self->number.sequence &&
        recall_reply(&self->executor->recorder, self->number,
                     given->sets_run_input ? NULL : given->outputs, &given->outcome, &self->serial);
    if (!is_repeat && given->sets_run_input)
        set_run_input(self, &given->outcome);
    else if (!is_repeat)
        submit_rows(self);
    release_row(self);
}

static void submit(executor *base, executor_call *given) {
    local_executor *in = local_of(base);
    local_call *self = given->own = calloc(1, sizeof *self + given->rows * sizeof *self->rows);
    if (!self) {
        rota_error_set(&given->outcome, ROTA_NO_MEMORY, "out of memory");
        given->on_end(given);
        return;
    }
    *self = (local_call){in, given, .pending = 1};
    /* A repeat of a call that changes nothing can simply run again. */
    if (given->client && (rota_keeps_state(in->program) || given->sets_run_input)) {
        self->number = (call_number){client_id_of(given->client), given->sequence};
        self->is_parked = first_of_client(in, self->number.client) != NULL;
        TAILQ_INSERT_TAIL(&in->numbered, self, numbered);
    }
    if (!self->is_parked)
        begin(self);
}

static void cancel(executor *base, executor_call *given) {
    (void)base;
    local_call *self = given->own;
    if (self->pending > 0)
        fail_row(self, 0, ROTA_CANCELLED, "the request was cancelled");
    if (self->is_parked)
        end(self);
}

static executor_status get_status(executor *base, const rota_resident_status *worker) {
    const local_executor *self = local_of(base);
    rota_group_stats group = {sizeof group};
    rota_group_get_stats(rota_batcher_group(self->batcher), &group, NULL);
    return (executor_status){.has_runs = self->has_runs,
                             worker->runs - rota_min(worker->runs, self->earlier_runs),
                             worker->overruns - rota_min(worker->overruns, self->earlier_overruns),
                             group.queued,
                             group.ready + group.blocked,
                             group.iterations,
                             (uint64_t)(group.mean_vector * (double)group.iterations + 0.5)};
}

static rota_status get_latest(executor *base, char *const *outputs, latest_run *run,
                              rota_error *error) {
    const local_executor *self = local_of(base);
    const rota_buffers *ports = &self->program->main->outputs;
    rota_timeline_query(rota_resident_runs(self->resident), &run->number, NULL);
    if (run->number <= self->earlier_runs)
        return rota_fail(error, ROTA_NOT_FOUND, "no run has succeeded yet");
    ROTA_TRY(rota_resident_get_outputs(self->resident,
                                       describe_row(ports, outputs, 0, self->tensors), ports->count,
                                       &run->number, error));
    run->number -= self->earlier_runs;
    return ROTA_OK;
}

typedef struct state_copy {
    journal *journal;
    blob *state;
    uint64_t *mark;
} state_copy;

static void copy_state(void *context, rota_bytes state) {
    state_copy *copy = context;
    if ((copy->state = copy_to_blob(state.data, state.size)) && copy->mark)
        *copy->mark = journal_mark(copy->journal, copy->state);
}

rota_status get_resident_state(rota_resident *resident, journal *of, rota_deadline until,
                               blob **state, uint64_t *mark, rota_error *error) {
    state_copy copy = {of};
    copy.mark = mark;
    ROTA_TRY(rota_resident_visit_state(resident, copy_state, &copy, until, error));
    return (*state = copy.state) ? ROTA_OK : rota_fail_memory(error);
}

static rota_status get_state(executor *base, rota_deadline until, blob **state, uint64_t *mark,
                             rota_error *error) {
    const local_executor *self = local_of(base);
    return get_resident_state(self->resident, self->journal, until, state, mark, error);
}

static void refresh(executor *base) {
    (void)base;
}

static void destroy_batcher(void *argument) {
    const local_executor *self = argument;
    ROTA_ASSERT(TAILQ_EMPTY(&self->unsynced) && TAILQ_EMPTY(&self->numbered));
    rota_batcher_destroy(self->batcher);
}

static void close_local(executor *base, rota_deadline until) {
    (void)until;
    local_executor *self = local_of(base);
    rota_resident_suspend_runs(self->resident, true, NULL);
    if (self->journal) {
        rota_resident_observe(self->resident, NULL, NULL);
        journal_watch(self->journal, NULL, NULL);
        recorder_close(&self->recorder);
    }
    inbox_call(self->loop, destroy_batcher, self); /* and the last news has been taken */
    free(self->tensors);
    free(self);
}

static const executor_methods methods = {submit,    cancel,  get_status, get_latest,
                                         get_state, refresh, close_local};

static rota_status start(local_executor *self, const executor_options *options, rota_error *error) {
    const rota_entry *ports = self->program->main;
    if (self->journal) {
        ROTA_TRY(recorder_open(&self->recorder, self->journal, self->resident, self->program,
                               &options->extras->receipts, error));
        if (options->settings->is_durable)
            journal_watch(self->journal, post_news, self);
        rota_resident_observe(self->resident, observe_task, self);
    }
    if (!(self->tensors =
              calloc(ports->inputs.count + ports->outputs.count + 1, sizeof(rota_tensor))))
        return rota_fail_memory(error);
    if (self->has_runs && options->extras->run_input)
        ROTA_TRY(give_run_input(self, options->extras->run_input, error));
    rota_resident_status worker = {sizeof worker};
    ROTA_TRY(rota_resident_get_status(self->resident, &worker, error));
    self->earlier_runs = worker.runs;
    self->earlier_overruns = worker.overruns;
    rota_batcher_options batching = options->settings->batcher;
    batching.driver = options->driver;
    ROTA_TRY(rota_resident_create_batcher(self->resident, &batching, &self->batcher, error));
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
                             .journal = options->journal};
    TAILQ_INIT(&self->numbered);
    TAILQ_INIT(&self->unsynced);
    rota_status status = start(self, options, error);
    if (status == ROTA_OK)
        *opened = &self->base;
    else
        close_local(&self->base, ROTA_NO_WAIT);
    return status;
}
