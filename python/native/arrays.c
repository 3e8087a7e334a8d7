#include "arrays.h"

static bool make_room(arrays *self, Py_ssize_t count) {
    *self = (arrays){0, PyMem_Calloc((size_t)count + 1, sizeof *self->views),
                     PyMem_Calloc((size_t)count + 1, sizeof *self->tensors),
                     PyMem_Calloc((size_t)count + 1, sizeof *self->named)};
    return (self->views && self->tensors && self->named) || PyErr_NoMemory();
}

static bool hold(arrays *self, const rota_buffers *ports, size_t index, PyObject *array,
                 bool is_written) {
    if (index >= ports->count)
        return PyErr_Format(PyExc_ValueError, "there is no port %zu", index) != NULL;
    Py_buffer *view = &self->views[self->count];
    if (!array || PyObject_GetBuffer(array, view, is_written ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0)
        return false;
    const rota_buffer *buffer = &ports->items[index];
    self->tensors[self->count] = (rota_tensor){buffer->port.type, view->buf};
    self->named[self->count] = (rota_named_tensor){buffer->port.name, self->tensors[self->count]};
    self->count++;
    return (size_t)view->len == buffer->size ||
           PyErr_Format(PyExc_ValueError, "the array for \"%s\" has the wrong size",
                        buffer->port.name);
}

bool hold_list(arrays *self, const rota_buffers *ports, PyObject *list, bool is_written) {
    bool is_held = make_room(self, (Py_ssize_t)ports->count);
    for (size_t i = 0; is_held && i < ports->count; i++)
        is_held = hold(self, ports, i, PyList_GetItem(list, (Py_ssize_t)i), is_written);
    return is_held;
}

bool hold_dict(arrays *self, const rota_buffers *ports, PyObject *dict, bool is_written) {
    bool is_held = make_room(self, PyDict_Size(dict));
    PyObject *index;
    PyObject *array;
    for (Py_ssize_t position = 0; is_held && PyDict_Next(dict, &position, &index, &array);)
        is_held = hold(self, ports, PyLong_AsSize_t(index), array, is_written);
    return is_held;
}

void release_arrays(arrays *self) {
    for (size_t i = 0; i < self->count; i++)
        PyBuffer_Release(&self->views[i]);
    PyMem_Free(self->views);
    PyMem_Free(self->tensors);
    PyMem_Free(self->named);
}
