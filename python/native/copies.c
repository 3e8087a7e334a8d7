/* Copying a program's state, and a policy's inputs and outputs, to and from lists of arrays. */
#include "native.h"

static bool view_all(const rota_buffers *ports, PyObject *arrays, bool inwards, Py_buffer *views,
                     rota_tensor *tensors) {
    for (size_t i = 0; i < ports->count; i++) {
        PyObject *array = PyList_GetItem(arrays, (Py_ssize_t)i);
        if (!array ||
            PyObject_GetBuffer(array, &views[i], inwards ? PyBUF_SIMPLE : PyBUF_WRITABLE) != 0)
            return false;
        if ((size_t)views[i].len != ports->items[i].size)
            return PyErr_Format(PyExc_ValueError, "array %zu has the wrong size", i) != NULL;
        tensors[i] = (rota_tensor){ports->items[i].port.type, views[i].buf};
    }
    return true;
}

PyObject *copy_arrays(void *context, const rota_buffers *ports, PyObject *arrays, bool inwards,
                      copier *act) {
    Py_buffer *views = PyMem_Calloc(ports->count + 1, sizeof *views);
    rota_tensor *tensors = PyMem_Calloc(ports->count + 1, sizeof *tensors);
    PyObject *result = NULL;
    if (!views || !tensors)
        PyErr_NoMemory();
    else if (view_all(ports, arrays, inwards, views, tensors))
        result = act(context, tensors, ports->count, inwards);
    for (size_t i = 0; views && i < ports->count; i++)
        PyBuffer_Release(&views[i]);
    PyMem_Free(views);
    PyMem_Free(tensors);
    return result;
}

static PyObject *copy_state(void *context, const rota_tensor *tensors, size_t count, bool inwards) {
    program_object *self = context;
    rota_error error;
    rota_status status;
    if (self->host) {
        PyThreadState *thread = PyEval_SaveThread();
        status = (inwards ? rota_resident_set_state : rota_resident_get_state)(
            self->host->resident, tensors, count, ROTA_NO_DEADLINE, &error);
        PyEval_RestoreThread(thread);
    } else {
        rota_instance *instance = take_instance(self, ROTA_NO_DEADLINE);
        if (!instance)
            return NULL;
        status = (inwards ? rota_instance_set_state : rota_instance_get_state)(instance, tensors,
                                                                               count, &error);
        return_instance(self, instance);
    }
    return status == ROTA_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

PyObject *program_copy_state(PyObject *object, PyObject *args) {
    program_object *self = (program_object *)object;
    PyObject *arrays;
    int inwards;
    if (!PyArg_ParseTuple(args, "O!p", &PyList_Type, &arrays, &inwards))
        return NULL;
    return copy_arrays(self, &self->program->state, arrays, inwards, copy_state);
}

static PyObject *copy_run(void *context, const rota_tensor *tensors, size_t count, bool inwards) {
    program_object *self = context;
    rota_resident *resident = self->host ? self->host->resident : NULL;
    rota_error error;
    uint64_t run = 0;
    rota_status status = inwards
                             ? rota_resident_set_inputs(resident, tensors, count, &error)
                             : rota_resident_get_outputs(resident, tensors, count, &run, &error);
    return status == ROTA_OK ? PyLong_FromUnsignedLongLong(run) : raise_error(&error);
}

PyObject *program_copy_run(PyObject *object, PyObject *args) {
    program_object *self = (program_object *)object;
    const rota_entry *batching = self->program->main;
    PyObject *arrays;
    int inwards;
    if (!PyArg_ParseTuple(args, "O!p", &PyList_Type, &arrays, &inwards))
        return NULL;
    return copy_arrays(self, inwards ? &batching->inputs : &batching->outputs, arrays, inwards,
                       copy_run);
}
