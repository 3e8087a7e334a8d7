/* For a device that shares no live memory: a node on the CPU launches the same kernel once for each
 * task, on a ring in device memory that holds only that task. */
#include "base/error.h"
#include "worker/poller.h"

typedef struct parcel {
    int argument;
    size_t offset; /* on the device */
    void *data;
    size_t size;
} parcel;

#define IN_BLOCK(field, data)                                                                      \
    { DEVICE_BLOCK, offsetof(rota_shared_block, field), data, sizeof *(data) }

static rota_status move(const poller *self, bool is_inwards, const parcel *list, size_t count,
                        rota_error *error) {
    for (const parcel *each = list; each < list + count; each++) {
        device_memory memory = self->arguments[each->argument];
        if (each->size > 0)
            ROTA_TRY(is_inwards
                         ? self->driver->write(memory, each->offset, each->data, each->size, false,
                                               error)
                         : self->driver->read(memory, each->offset, each->data, each->size, error));
    }
    return ROTA_OK;
}

/* What a task has in the host's memory. */
typedef struct parcels {
    parcel in, out, state, messages;
} parcels;

static parcels parcels_of_step(const rota_worker *worker, const rota_cell *task,
                               const rota_entry *entry) {
    const rota_annex_layout *layout = &worker->layout;
    rota_rows_layout rows = rota_lay_out_rows(layout, entry);
    parcel all = {DEVICE_ANNEX, rows.offset, worker->annex.data + rows.offset,
                  task->length * rows.stride};
    return (parcels){all, all,
                     .messages = {DEVICE_ANNEX, layout->messages,
                                  worker->annex.data + layout->messages,
                                  task->length * sizeof(rota_block_text)}};
}

/* A call that may be replayed also takes the zeros that the host has put in its outputs. */
static parcels parcels_of_call(const rota_worker *worker, const rota_cell *task,
                               const rota_entry *entry) {
    char *window = worker->windows.data + task->argument;
    size_t outputs = rota_outputs_offset(entry);
    size_t end = rota_window_size(entry);
    return (parcels){{DEVICE_WINDOWS, 0, window, entry->writes_state ? end : entry->inputs.size},
                     {DEVICE_WINDOWS, outputs, window + outputs, entry->outputs.size},
                     {DEVICE_WINDOWS, end, window + end,
                      task->flags & ROTA_CELL_HAS_SESSION ? worker->layout.state_size : 0}};
}

static rota_status launch(poller *self, rota_worker *worker, const rota_cell *task,
                          const rota_entry *entry, rota_answer *answer, rota_error *error) {
    rota_mailbox *mailbox = &worker->block->worker.mailbox;
    size_t mailbox_size = worker->program->uses_mailbox ? sizeof *mailbox : 0;
    parcels own =
        (task->flags & ROTA_CELL_IS_STEP ? parcels_of_step : parcels_of_call)(worker, task, entry);
    rota_cell cell = {.entry = task->entry,
                      .flags = task->flags & (ROTA_CELL_IS_STEP | ROTA_CELL_HAS_SESSION),
                      .length = task->length,
                      .sequence = 1};
    const parcel inwards[] = {
        IN_BLOCK(host.cells[0], &cell),
        {DEVICE_BLOCK, offsetof(rota_shared_block, worker.mailbox), mailbox, mailbox_size},
        own.in,
        own.state};
    const parcel outwards[] = {IN_BLOCK(worker.answers[0], answer), inwards[1], own.out, own.state,
                               own.messages};
    ROTA_TRY(move(self, true, inwards, ROTA_COUNT(inwards), error));
    ROTA_WORKER_ADD(worker->block, worker->block->worker.poller.launches, 1);
    ROTA_TRY(poller_launch(self, 0, 0, 1, error));
    ROTA_TRY(self->driver->check(true, &(bool){0}, error));
    return move(self, false, outwards, ROTA_COUNT(outwards), error);
}

rota_status poller_launch_task(poller *self, rota_node *node, const rota_cell *task,
                               uint32_t *length, rota_error *error) {
    rota_worker *worker = node->worker;
    const rota_entry *entry;
    ROTA_TRY(rota_check_task(worker, task, &entry, error));
    rota_answer answer = {0};
    poller_insist(launch(self, worker, task, entry, &answer, error), error);
    *length = answer.length;
    if (answer.status == ROTA_OK)
        return ROTA_OK;
    const parcel message = IN_BLOCK(worker.messages[0], &error->message);
    poller_insist(move(self, false, &message, 1, error), error);
    error->message[sizeof error->message - 1] = '\0';
    return error->status = answer.status;
}
