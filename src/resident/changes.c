/* Tasks that use the state, and what the log and the observer get of those that write it. */
#include "program/packed.h"
#include "resident/resident.h"

#include <string.h>

/* The entry as the present version has it, if the task is a call that writes the state. */
static const rota_entry *writing_entry(const rota_task *task) {
    return task->flags & ROTA_CELL_WRITES_STATE ? rota_task_entry(task) : NULL;
}

/* Earlier tasks' bytes must not reach a journal. */
static void zero_gaps(const rota_task *task, const rota_buffers *ports, char *data) {
    for (const rota_buffer *port = ports->items; port < ports->items + ports->count; port++) {
        size_t used = rota_port_size(task->entry, port, &task->sizes);
        memset(data + port->offset + used, 0, rota_packed_room(used) - used);
    }
}

static void zero_outputs(const rota_task *task, char *data) {
    const rota_buffers *ports = &task->entry->outputs;
    for (const rota_buffer *port = ports->items; port < ports->items + ports->count; port++)
        memset(data + port->offset, 0,
               rota_packed_room(rota_port_size(task->entry, port, &task->sizes)));
}

static bool observer_wants_state(const rota_task *task) {
    const rota_resident_version *version = task->resident->version;
    return (!task->is_run || version->has_readers) &&
           version->layout.state_size <= ROTA_SMALL_STATE_BYTES &&
           rota_window_size(task->entry) + version->layout.state_size <= task->window.size;
}

static uint16_t prepare_write(rota_task *task) {
    const rota_resident *self = task->resident;
    const rota_entry *entry = task->entry;
    char *outputs = task->window.data + rota_outputs_offset(entry);
    bool is_logged = rota_version_takes_snapshots(self->version);
    if (self->observer && !task->is_replay)
        zero_gaps(task, &entry->inputs, task->window.data);
    if (is_logged || self->version->layout.state_size > ROTA_SMALL_STATE_BYTES) {
        /* A replay must give the same outputs, even where the kernels write nothing. */
        zero_outputs(task, outputs);
        return self->version->layout.can_undo ? 0 : ROTA_CELL_HAS_NO_UNDO;
    }
    if (!self->observer)
        return 0;
    zero_gaps(task, &entry->outputs, outputs);
    return observer_wants_state(task) ? ROTA_CELL_WANTS_STATE : 0;
}

uint16_t rota_prepare_change(rota_task *task) {
    if (task->has_session)
        return ROTA_CELL_HAS_SESSION;
    if (task->resident->version->layout.state_size == 0)
        return 0;
    const rota_entry *entry = rota_task_entry(task);
    if (entry->writes_state)
        return ROTA_CELL_WRITES_STATE | prepare_write(task);
    return entry->reads_state ? ROTA_CELL_READS_STATE : 0;
}

/* The copy is made while the worker runs the task, so the caller seldom waits for it. */
void rota_log_change(rota_task *task) {
    rota_resident *self = task->resident;
    rota_call_log *log = &self->version->log;
    task->logged = NULL;
    if (!rota_version_takes_snapshots(self->version) || task->is_replay || !writing_entry(task))
        return;
    const rota_entry *entry = task->entry;
    task->logged = rota_call_log_append(log, task->entry_index,
                                        rota_packed_size(entry, &entry->inputs, &task->sizes));
    rota_pack(entry, &entry->inputs, &task->sizes, task->window.data, task->logged->inputs);
    if (rota_call_log_is_full(log)) {
        rota_ring_write_orders(self);
        rota_resident_ring_bell(self);
    }
}

static void tell_observer(const rota_task *task, const rota_entry *entry) {
    const rota_resident *self = task->resident;
    const char *window = task->window.data;
    rota_applied_task applied = {task->request,
                                 task->is_run,
                                 {window, entry->inputs.size},
                                 {window + rota_outputs_offset(entry), entry->outputs.size},
                                 .entry = entry,
                                 .sizes = &task->sizes};
    if (task->flags & ROTA_CELL_WANTS_STATE)
        applied.state =
            (rota_bytes){window + rota_window_size(entry), self->version->layout.state_size};
    self->observer(self->observer_context, &applied);
}

void rota_note_success(rota_task *task) {
    rota_resident *self = task->resident;
    task->answer.status = ROTA_OK;
    const rota_entry *entry = writing_entry(task);
    if (!entry || task->is_replay)
        return;
    ROTA_ASSERT(!self->ring.is_behind);
    self->ring.has_changed = true;
    self->state_changes++;
    if (task->logged) {
        task->logged->checksum = rota_outputs_checksum(entry, &task->sizes, task->window.data);
        task->logged->has_succeeded = true;
    }
    if (self->observer)
        tell_observer(task, entry);
}
