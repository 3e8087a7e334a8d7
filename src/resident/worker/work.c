/* What a task does: a call on its window, or a batch's step on the annex's rows. */
#include "base/error.h"
#include "program/instance.h"
#include "resident/worker/worker.h"

#include <stdio.h>
#include <string.h>

/* The last store makes the call count: a worker that dies after it has finished the task. */
void rota_worker_seal_state(rota_worker *worker, uint64_t turn, uint64_t task, const char *state) {
    rota_shared_block *block = worker->block;
    rota_commit *commit = &block->worker.commit;
    ROTA_WORKER_WRITE(block, commit->copies[turn % 2].task, task, RELAXED);
    ROTA_WORKER_WRITE(block, commit->copies[turn % 2].checksum,
                      rota_state_checksum(state, worker->layout.state_size), RELAXED);
    ROTA_WORKER_WRITE(block, commit->turn, turn, RELEASE);
}

void rota_worker_commit(rota_worker *worker, uint64_t task) {
    const char *state = worker->nodes[0].instance->session.state;
    uint64_t turn =
        worker->layout.can_undo ? ROTA_READ(worker->block->worker.commit.turn, RELAXED) + 1 : 0;
    memcpy(rota_state_copy_in(worker->annex.data, &worker->layout, turn), state,
           worker->layout.state_size);
    rota_worker_seal_state(worker, turn, task, state);
}

void rota_worker_load_state(rota_worker *worker) {
    uint64_t turn =
        worker->layout.can_undo ? ROTA_READ(worker->block->worker.commit.turn, ACQUIRE) : 0;
    memcpy(worker->nodes[0].instance->session.state,
           rota_state_copy_in(worker->annex.data, &worker->layout, turn),
           worker->layout.state_size);
}

rota_status rota_stepper_create(rota_worker *worker, rota_error *error) {
    rota_stepper *stepper = &worker->stepper;
    const rota_entry *batching = worker->program->main;
    size_t rows = worker->layout.row_count;
    size_t ports = batching->inputs.count + batching->outputs.count;
    stepper->members = rota_arena_alloc(&worker->arena, rows, sizeof *stepper->members);
    rota_member_order *orders = rota_arena_alloc(&worker->arena, rows, sizeof *orders);
    void **addresses = rota_arena_alloc(&worker->arena, rows * ports, sizeof *addresses);
    if (!stepper->members || !orders || !addresses)
        return rota_fail_memory(error);
    for (size_t row = 0; row < rows; row++, addresses += ports) {
        orders[row] = (rota_member_order){
            {batching, (const void **)addresses, addresses + batching->inputs.count}};
        stepper->members[row].data = &orders[row];
    }
    return rota_roster_create(worker->program, worker->pool, rows, &stepper->roster, error);
}

void rota_stepper_attach(rota_worker *worker) {
    const rota_entry *batching = worker->program->main;
    for (size_t row = 0; row < worker->layout.row_count; row++) {
        rota_member_order *order = worker->stepper.members[row].data;
        char *data = (char *)(rota_row_in(worker->annex.data, &worker->layout, row) + 1);
        for (size_t i = 0; i < batching->inputs.count; i++) {
            order->arguments.inputs[i] = data;
            data += rota_row_room(&batching->inputs.items[i]);
        }
        for (size_t i = 0; i < batching->outputs.count; i++) {
            order->arguments.outputs[i] = data;
            data += rota_row_room(&batching->outputs.items[i]);
        }
    }
    rota_instance_use_mailbox(rota_roster_instance(worker->stepper.roster),
                              &worker->block->worker.mailbox);
}

static void step(rota_worker *worker, size_t count, const rota_cancel *cancel) {
    rota_member *members = worker->stepper.members;
    pthread_mutex_lock(&worker->stepper.lock);
    for (size_t i = 0; i < count; i++) {
        const rota_step_row *row = rota_row_in(worker->annex.data, &worker->layout, i);
        members[i] = (rota_member){members[i].data, row->handle};
        rota_member_order *order = members[i].data;
        order->steps = row->steps;
        order->wants_outputs = row->wants_outputs;
    }
    rota_roster_step(worker->stepper.roster, members, count, ROTA_CALL_OPTIONS(.cancel = cancel));
    for (size_t i = 0; i < count; i++) {
        rota_step_row *row = rota_row_in(worker->annex.data, &worker->layout, i);
        row->verdict = members[i].verdict;
        row->status = members[i].status;
        if (members[i].verdict == ROTA_ERROR)
            snprintf(rota_row_message_in(worker->annex.data, &worker->layout, i),
                     sizeof(rota_block_text), "%s", members[i].message);
    }
    pthread_mutex_unlock(&worker->stepper.lock);
}

static rota_status call(rota_node *node, const rota_entry *entry, const rota_cell *task,
                        const rota_cancel *cancel, rota_error *error) {
    rota_worker *worker = node->worker;
    char *window = worker->windows.data + task->argument;
    /* The host wrote these lines, so fetch them together rather than one by one. */
    for (size_t at = 0; at < rota_min(entry->inputs.size, ROTA_PREFETCH_BYTES); at += 64)
        __builtin_prefetch(window + at);
    rota_window_tensors(entry, window, node->tensors);
    rota_call_extras extras = {.cancel = cancel, .outputs_are_fresh = true, .caller_undoes = true};
    rota_status status = rota_call_unchecked(node->instance, entry, node->tensors,
                                             node->tensors + entry->inputs.count, &extras, error);
    if (!entry->writes_state || !worker->layout.can_undo)
        return status;
    if (status != ROTA_OK) {
        rota_worker_load_state(worker);
        return status;
    }
    if (task->flags & ROTA_CELL_WANTS_STATE && worker->layout.state_size <= ROTA_SMALL_STATE_BYTES)
        memcpy(window + rota_window_size(entry), node->instance->session.state,
               worker->layout.state_size);
    rota_worker_commit(worker, rota_task_word(task->slot, task->sequence));
    return ROTA_OK;
}

rota_status rota_check_task(const rota_worker *worker, const rota_cell *task,
                            const rota_entry **found, rota_error *error) {
    const rota_entry *entry = *found = rota_program_entry(worker->program, task->entry);
    bool is_step = task->entry == ROTA_STEP_ENTRY && task->length > 0 &&
                   task->length <= worker->layout.row_count;
    bool is_call = entry && worker->program->kind != ROTA_KIND_ITERATIVE &&
                   task->length == rota_length_word(entry->inputs.size) &&
                   rota_within(task->argument,
                               task->flags & ROTA_CELL_WANTS_STATE ? rota_window_room(entry)
                                                                   : rota_window_size(entry),
                               worker->windows.size);
    return is_step || is_call
               ? ROTA_OK
               : rota_fail(error, ROTA_CRASHED, "the task was overwritten in the ring");
}

rota_status rota_node_work(rota_node *node, const rota_cell *task, uint32_t *length,
                           rota_error *error) {
    rota_worker *worker = node->worker;
    const rota_cancel *cancel = &worker->block->host.heeds[task->slot].cancel;
    const rota_entry *entry;
    ROTA_TRY(rota_check_task(worker, task, &entry, error));
    *length = entry ? rota_length_word(entry->outputs.size) : task->length;
    if (entry)
        return call(node, entry, task, cancel, error);
    step(worker, task->length, cancel);
    return ROTA_OK;
}
