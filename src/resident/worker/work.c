/* What a task does: a call on its window, and the commit of the state that it leaves. */
#include "base/error.h"
#include "program/instance.h"
#include "resident/worker/worker.h"

#include <string.h>

/* The last store makes the call count: a worker that dies after it has finished the task. */
void rota_worker_seal_state(rota_worker *worker, uint64_t turn, uint64_t task, const char *state) {
    rota_shared_block *block = worker->block;
    rota_commit *commit = &block->worker.commit;
    ROTA_WORKER_WRITE(block, commit->copies[turn % 2].task, task, RELAXED);
    ROTA_WORKER_WRITE(block, commit->copies[turn % 2].checksum,
                      rota_state_checksum(&worker->layout, state), RELAXED);
    ROTA_WORKER_WRITE(block, commit->turn, turn, RELEASE);
}

void rota_worker_commit(rota_worker *worker, uint64_t task) {
    const char *state = worker->state->state;
    uint64_t turn =
        worker->layout.is_logged ? 0 : ROTA_READ(worker->block->worker.commit.turn, RELAXED) + 1;
    rota_copy_to_annex(&worker->layout,
                       rota_state_copy_in(worker->annex.data, &worker->layout, turn), state);
    rota_worker_seal_state(worker, turn, task, state);
}

void rota_worker_load_state(rota_worker *worker) {
    uint64_t turn =
        worker->layout.is_logged ? 0 : ROTA_READ(worker->block->worker.commit.turn, ACQUIRE);
    rota_copy_from_annex(&worker->layout, worker->state->state,
                         rota_state_copy_in(worker->annex.data, &worker->layout, turn));
}

rota_status rota_read_sizes(const rota_entry *entry, const char *inputs, rota_sizes *sizes,
                            rota_error *error) {
    *sizes = (rota_sizes){0};
    for (size_t i = 0; i < entry->size_count; i++)
        sizes->of[i] = ROTA_READ(rota_sizes_in(entry, inputs)->of[i], RELAXED);
    return rota_check_sizes(entry, sizes, error);
}

rota_status rota_find_session(const rota_worker *worker, char *room, char **state,
                              rota_error *error) {
    size_t size = worker->layout.state_size;
    *state = room;
    if (!rota_has_marks(size))
        return ROTA_OK;
    const rota_mirror_place *place = (const rota_mirror_place *)room;
    uint64_t offset = ROTA_READ(place->offset, RELAXED);
    const rota_pages *in =
        ROTA_READ(place->is_in_annex, RELAXED) ? &worker->annex : &worker->windows;
    if (offset == 0 || offset % ROTA_ALIGNMENT ||
        !rota_within(offset, rota_state_extent(size), in->size))
        return rota_fail(error, ROTA_INVALID, "the session's place was overwritten");
    *state = in->data + offset;
    return ROTA_OK;
}

static void settle_state(rota_worker *worker, const rota_cell *task, rota_status status,
                         char *copy) {
    if (status != ROTA_OK) {
        rota_worker_load_state(worker);
        return;
    }
    if (task->flags & ROTA_CELL_WANTS_STATE)
        memcpy(copy, worker->state->state, worker->layout.state_size);
    rota_worker_commit(worker, rota_task_word(task->slot, task->sequence));
}

/* A session's state needs no undoing, since the host takes it only from a call that succeeded.
 * State that is logged has no copy to go back to, so there the call undoes itself, if it can. */
static rota_status call(rota_node *node, const rota_entry *entry, const rota_cell *task,
                        const rota_cancel *cancel, rota_error *error) {
    rota_worker *worker = node->worker;
    char *window = worker->windows.data + task->argument;
    /* The host wrote these lines, so fetch them together rather than one by one. */
    for (size_t at = 0; at < rota_min(entry->inputs.size, ROTA_PREFETCH_BYTES); at += 64)
        __builtin_prefetch(window + at);
    rota_window_tensors(entry, window, node->tensors);
    rota_sizes sizes;
    if (entry->size_count > 0)
        ROTA_TRY(rota_read_sizes(entry, window, &sizes, error));
    rota_call_extras extras = {.cancel = cancel,
                               .session = worker->state,
                               .sizes = &sizes,
                               .outputs_are_fresh = true,
                               .caller_undoes = !worker->layout.is_logged ||
                                                task->flags & ROTA_CELL_HAS_SESSION};
    char *room = window + rota_window_size(entry);
    rota_session session;
    if (task->flags & ROTA_CELL_HAS_SESSION) {
        session = rota_session_over(room, worker->layout.state_size, worker->program->state_hash);
        ROTA_TRY(rota_find_session(worker, room, &session.state, error));
        extras.session = &session;
    }
    rota_status status = rota_call_unchecked(node->instance, entry, node->tensors,
                                             node->tensors + entry->inputs.count, &extras, error);
    if (worker->state && extras.session == worker->state && entry->writes_state &&
        !worker->layout.is_logged)
        settle_state(worker, task, status, room);
    return status;
}

static bool is_sound(const rota_worker *worker, const rota_cell *task, const rota_entry *entry) {
    if (task->flags & ROTA_CELL_IS_STEP)
        return entry->is_batched && task->length > 0 && task->length <= entry->most_rows;
    bool has_state = task->flags & (ROTA_CELL_WANTS_STATE | ROTA_CELL_HAS_SESSION);
    size_t size = rota_window_size(entry) + (has_state ? worker->layout.state_size : 0);
    return rota_takes_tasks(entry) && task->length == rota_length_word(entry->inputs.size) &&
           rota_within(task->argument, size, worker->windows.size);
}

rota_status rota_check_task(const rota_worker *worker, const rota_cell *task,
                            const rota_entry **entry, rota_error *error) {
    const rota_program *program = worker->program;
    if (task->entry >= program->entry_count ||
        !is_sound(worker, task, *entry = &program->entries[task->entry]))
        return rota_fail(error, ROTA_CRASHED, "the task was overwritten in the ring");
    return ROTA_OK;
}

rota_status rota_node_work(rota_node *node, const rota_cell *task, uint32_t *length,
                           rota_error *error) {
    rota_worker *worker = node->worker;
    const rota_cancel *cancel = &worker->block->host.heeds[task->slot].cancel;
    const rota_entry *entry;
    ROTA_TRY(rota_check_task(worker, task, &entry, error));
    rota_step_time *times = node->instance->times = rota_profiler_begin(worker);
    rota_status status = ROTA_OK;
    if (task->flags & ROTA_CELL_IS_STEP) {
        rota_step_rows(worker, entry, *length = task->length, cancel, times);
    } else {
        *length = rota_length_word(entry->outputs.size);
        status = call(node, entry, task, cancel, error);
    }
    if (times)
        rota_profiler_end(worker);
    return status;
}
