/* A call on a resident. It waits in slices, so Ctrl-C needs no handler of ours. */
#include "native.h"

typedef struct errand {
    rota_resident *resident;
    const char *entry;
    rota_task *task;
    rota_error error;
} errand;

typedef rota_status attempt(errand *self, rota_deadline until);

static rota_status try_to_open(errand *self, rota_deadline until) {
    return rota_task_open(self->resident, self->entry, until, &self->task, &self->error);
}

static rota_status try_to_finish(errand *self, rota_deadline until) {
    return rota_task_wait(self->task, until, &self->error);
}

/* Goes on while that gives `not_yet`, which it still returns after an exception or the deadline. */
static rota_status keep_trying(errand *self, attempt *try, rota_status not_yet,
                               rota_deadline first_until, rota_deadline deadline) {
    rota_status status = try(self, first_until);
    while (status == not_yet && !rota_has_passed(deadline) && PyErr_CheckSignals() == 0) {
        PyThreadState *thread = PyEval_SaveThread();
        status = try(self, rota_earlier(deadline, rota_after(SLICE_NS)));
        PyEval_RestoreThread(thread);
    }
    return status;
}

static rota_status run_task(errand *self, const rota_entry *entry, entry_glue *glue,
                            const rota_tensor *tensors, rota_deadline deadline) {
    const rota_entry *served = self->task->entry;
    const rota_tensor *outputs = tensors + entry->inputs.count;
    if (served != entry) {
        ROTA_TRY(rota_check_tensors(&served->inputs, tensors, entry->inputs.count, "input",
                                    &self->error));
        ROTA_TRY(rota_check_tensors(&served->outputs, outputs, entry->outputs.count, "output",
                                    &self->error));
    }
    rota_copy_ports(&served->inputs, rota_task_inputs(self->task), tensors);
    ROTA_TRY(rota_task_publish(self->task, deadline, &self->error));
    uint64_t began = rota_now();
    rota_deadline with_gil = glue->last_time < RELEASE_GIL_NS ? began + RELEASE_GIL_NS : 0;
    if (!with_gil || try_to_finish(self, with_gil) == ROTA_BUSY) {
        PyThreadState *thread = PyEval_SaveThread();
        try_to_finish(self, began + SLICE_NS);
        glue->last_time = rota_now() - began;
        PyEval_RestoreThread(thread);
    }
    rota_status status =
        keep_trying(self, try_to_finish, ROTA_BUSY, ROTA_NO_WAIT, ROTA_NO_DEADLINE);
    if (status == ROTA_OK)
        rota_copy_ports(&served->outputs, outputs, rota_task_outputs(self->task));
    /* Killing the worker would take in-place state back to its last snapshot. */
    else if (status == ROTA_BUSY && !entry->program->in_place)
        rota_task_cancel(self->task);
    return status;
}

bool call_resident(resident_object *owner, const rota_entry *entry, entry_glue *glue,
                   const rota_tensor *tensors, rota_deadline deadline) {
    errand self;
    self.resident = owner->resident;
    self.entry = entry == entry->program->main ? NULL : entry->name;
    rota_status status = keep_trying(&self, try_to_open, ROTA_FULL, ROTA_NO_WAIT, deadline);
    if (status == ROTA_OK) {
        status = run_task(&self, entry, glue, tensors, deadline);
        rota_task_close(self.task);
    } else if (status == ROTA_FULL) {
        rota_error_set(&self.error, ROTA_EXPIRED, "the deadline passed while %s",
                       self.error.message);
    }
    owner->totals.calls++;
    owner->totals.failures += status != ROTA_OK;
    if (status != ROTA_OK && !PyErr_Occurred())
        raise_error(&self.error);
    return status == ROTA_OK;
}
