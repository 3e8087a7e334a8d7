/* Program.call: from Python objects to tensors, and the GIL and Ctrl-C around the call. */
#include "native.h"

#include "base/checked.h"
#include "base/clock.h"

enum {
    /* Nobody notices Ctrl-C waiting for a shorter call. */
    INTERRUPTIBLE_NS = 50 * 1000 * 1000,
    PORTS_ON_STACK = 16,
};

typedef struct call {
    program_object *owner;
    const rota_entry *entry;
    entry_glue *glue;
    rota_deadline deadline;
    Py_buffer *views; /* inputs, then outputs */
    rota_tensor *tensors;
    size_t view_count;
} call;

static rota_status run_once(const call *self, rota_instance *instance, rota_error *error) {
    const rota_entry *entry = self->entry;
    uint64_t expected =
        entry->work_varies || !self->glue->last_time ? UINT64_MAX : self->glue->last_time;
    bool watches =
        expected >= INTERRUPTIBLE_NS && !rota_must_finish(entry->program) && watch_interrupts();
    rota_call_extras extras = {self->deadline, watches ? &interrupted : NULL,
                               .outputs_are_fresh = true};

    PyThreadState *thread = expected >= RELEASE_GIL_NS ? PyEval_SaveThread() : NULL;
    uint64_t began = rota_rough_now();
    rota_status status = rota_call_unchecked(instance, entry, self->tensors,
                                             self->tensors + entry->inputs.count, &extras, error);
    uint64_t elapsed = rota_rough_now() - began;
    if (thread)
        PyEval_RestoreThread(thread);
    if (watches)
        unwatch_interrupts();
    if (status == ROTA_OK)
        self->glue->last_time = rota_max(elapsed, 1);
    return status;
}

static bool run(const call *self) {
    program_object *owner = self->owner;
    if (owner->host)
        return call_resident(owner->host, self->entry, self->glue, self->tensors, self->deadline);
    rota_error error;
    rota_status status;
    do {
        rota_instance *instance = take_instance(owner, self->deadline);
        if (!instance)
            return false;
        status = run_once(self, instance, &error);
        return_instance(owner, instance);
        /* If the user's handler does not raise, the call starts again, unless it has left state
         * half changed. */
    } while (status == ROTA_CANCELLED && PyErr_CheckSignals() == 0 && !owner->program->in_place);
    owner->calls++;
    owner->failures += status != ROTA_OK;
    if (status != ROTA_OK && !PyErr_Occurred())
        raise_error(&error);
    return status == ROTA_OK;
}

/* Makes `array` the next tensor if it is dense and has the buffer's shape. */
static bool add_view(call *self, PyObject *array, const rota_buffer *buffer, int flags) {
    Py_buffer *view = &self->views[self->view_count];
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | flags) != 0)
        return false;
    rota_type type = buffer->port.type;
    bool fits = (uint32_t)view->ndim == type.rank && (size_t)view->len == buffer->size;
    for (uint32_t axis = 0; fits && axis < type.rank; axis++)
        fits = view->shape[axis] == type.dims[axis];
    if (!fits) {
        PyBuffer_Release(view);
        PyErr_SetString(PyExc_ValueError, "the array has the wrong shape");
        return false;
    }
    self->tensors[self->view_count++] = (rota_tensor){type, view->buf};
    return true;
}

static bool add_input(call *self, Py_ssize_t index, PyObject *value) {
    const rota_buffer *buffer = &self->entry->inputs.items[index];
    PyObject *dtype = PyObject_GetAttr(value, dtype_name);
    bool is_ready =
        dtype == PyTuple_GetItem(self->glue->dtypes, index) && add_view(self, value, buffer, 0);
    Py_XDECREF(dtype);
    if (is_ready)
        return true;
    PyErr_Clear();
    PyObject *converted = PyObject_CallFunction(self->glue->convert, "(nO)", index, value);
    is_ready = converted && add_view(self, converted, buffer, 0);
    Py_XDECREF(converted);
    return is_ready;
}

static PyObject *make_outputs_and_run(call *self, PyObject *leaves) {
    const rota_entry *entry = self->entry;
    for (size_t i = 0; i < entry->inputs.count; i++)
        if (!add_input(self, (Py_ssize_t)i, PyTuple_GetItem(leaves, (Py_ssize_t)i)))
            return NULL;
    PyObject *outputs = PyTuple_New((Py_ssize_t)entry->outputs.count);
    for (size_t i = 0; outputs && i < entry->outputs.count; i++) {
        PyObject *array = PyObject_CallNoArgs(PyTuple_GetItem(self->glue->makers, (Py_ssize_t)i));
        if (!array || PyTuple_SetItem(outputs, (Py_ssize_t)i, array) != 0 ||
            !add_view(self, array, &entry->outputs.items[i], PyBUF_WRITABLE))
            Py_CLEAR(outputs);
    }
    if (outputs && !run(self))
        Py_CLEAR(outputs);
    return outputs;
}

PyObject *program_call(PyObject *object, PyObject *const *args, Py_ssize_t count) {
    program_object *owner = (program_object *)object;
    size_t index = count == 3 ? PyLong_AsSize_t(args[0]) : SIZE_MAX;
    const rota_entry *entry = rota_program_entry(owner->program, index);
    if (!entry || !owner->glue[index].dtypes ||
        (size_t)PyTuple_Size(args[1]) != entry->inputs.count)
        return PyErr_Format(PyExc_ValueError,
                            "expected an attached entry, its leaves and a timeout");
    Py_buffer views[PORTS_ON_STACK];
    rota_tensor tensors[PORTS_ON_STACK];
    call self = {owner, entry, &owner->glue[index], ROTA_NO_DEADLINE, views, tensors};
    if (args[2] != Py_None) {
        self.deadline = rota_after(PyLong_AsUnsignedLongLong(args[2]));
        if (PyErr_Occurred())
            return NULL;
    }
    size_t ports = entry->inputs.count + entry->outputs.count;
    if (ports > PORTS_ON_STACK) {
        self.views = PyMem_Malloc(ports * (sizeof *views + sizeof *tensors));
        if (!self.views)
            return PyErr_NoMemory();
        self.tensors = (rota_tensor *)(self.views + ports);
    }
    PyObject *outputs = make_outputs_and_run(&self, args[1]);
    for (size_t i = 0; i < self.view_count; i++)
        PyBuffer_Release(&self.views[i]);
    if (self.views != views)
        PyMem_Free(self.views);
    return outputs;
}
