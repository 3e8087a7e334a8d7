/* A call on a resident, and a policy's runs. A call waits in slices, so Ctrl-C needs no handler of
 * ours. */
#include "native.h"

#include "resident/hosting.h"

typedef struct errand {
    call *call;
    rota_task *task;
} errand;

typedef rota_status attempt(errand *self, rota_deadline until);

static rota_status try_to_open(errand *self, rota_deadline until) {
    const rota_entry *entry = self->call->entry;
    return rota_task_open(self->call->owner->host->resident,
                          entry == entry->program->main ? NULL : entry->name, until, &self->task,
                          &self->call->error);
}

static rota_status try_to_finish(errand *self, rota_deadline until) {
    return rota_task_wait(self->task, until, &self->call->error);
}

static rota_status try_without_gil(errand *self, attempt *try, rota_deadline until) {
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = try(self, until);
    PyEval_RestoreThread(thread);
    return status;
}

/* Goes on while that gives `not_yet`, which it still returns after an exception or the deadline. */
static rota_status keep_trying(errand *self, attempt *try, rota_status not_yet,
                               rota_deadline deadline) {
    rota_status status = try(self, ROTA_NO_WAIT);
    outer_claims++;
    while (status == not_yet && !rota_has_passed(deadline) && PyErr_CheckSignals() == 0)
        status = try_without_gil(self, try, rota_earlier(deadline, rota_after(SLICE_NS)));
    outer_claims--;
    return status;
}

static rota_status await_answer(errand *self) {
    uint64_t began = rota_now();
    bool keeps_gil = expected_time(self->call) < RELEASE_GIL_NS;
    if (!keeps_gil || try_to_finish(self, began + RELEASE_GIL_NS) == ROTA_BUSY) {
        PyThreadState *thread = PyEval_SaveThread();
        try_to_finish(self, began + SLICE_NS);
        uint64_t elapsed = rota_now() - began;
        PyEval_RestoreThread(thread);
        note_time(self->call, elapsed);
    }
    return keep_trying(self, try_to_finish, ROTA_BUSY, ROTA_NO_DEADLINE);
}

static void give_up(errand *self) {
    const call *asked = self->call;
    /* Killing the worker would take in-place state back to its last snapshot. */
    if (asked->session || !asked->entry->program->in_place)
        rota_task_cancel(self->task);
    /* The task has the session until it has an answer. */
    if (asked->session)
        try_without_gil(self, try_to_finish, ROTA_NO_DEADLINE);
}

static rota_status run_task(errand *self) {
    call *asked = self->call;
    const rota_entry *entry = asked->entry;
    const rota_tensor *outputs = asked->tensors + entry->inputs.count;
    ROTA_TRY(rota_task_fill(self->task, asked->tensors, entry->inputs.count, outputs,
                            entry->outputs.count, &asked->error));
    if (asked->session)
        ROTA_TRY(rota_task_set_session(self->task, state_of(asked), &asked->error));
    ROTA_TRY(rota_task_publish(self->task, asked->deadline, &asked->error));
    rota_status status = await_answer(self);
    if (status == ROTA_OK)
        rota_task_read(self->task, outputs);
    else if (status == ROTA_BUSY)
        give_up(self);
    return status;
}

rota_status call_by_task(call *asked) {
    errand self = {asked};
    rota_status status = keep_trying(&self, try_to_open, ROTA_FULL, asked->deadline);
    if (status == ROTA_FULL)
        return rota_fail(&asked->error, ROTA_EXPIRED, "the deadline passed while %s",
                         asked->error.message);
    ROTA_TRY(status);
    status = run_task(&self);
    rota_task_close(self.task);
    return status;
}

static PyObject *copy_run(rota_resident *resident, const arrays *ports, bool inwards) {
    rota_error error;
    uint64_t run = 0;
    rota_status status =
        inwards ? rota_resident_set_inputs(resident, ports->tensors, ports->count, &error)
                : rota_resident_get_outputs(resident, ports->tensors, ports->count, &run, &error);
    return status == ROTA_OK ? PyLong_FromUnsignedLongLong(run) : raise_error(&error);
}

PyObject *program_copy_run(PyObject *object, PyObject *args) {
    const program_object *self = (program_object *)object;
    const rota_entry *entry = self->program->main;
    PyObject *list;
    int inwards;
    if (!PyArg_ParseTuple(args, "O!p", &PyList_Type, &list, &inwards))
        return NULL;
    if (!self->host || !entry)
        return PyErr_Format(PyExc_ValueError, "the program has no runs");
    arrays ports;
    PyObject *result = hold_list(&ports, inwards ? &entry->inputs : &entry->outputs, list, !inwards)
                           ? copy_run(self->host->resident, &ports, inwards)
                           : NULL;
    release_arrays(&ports);
    return result;
}
