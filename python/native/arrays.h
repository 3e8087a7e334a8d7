/* Python's arrays as tensors of known ports, held for as long as C uses them. */
#ifndef ROTA_PYTHON_ARRAYS_H
#define ROTA_PYTHON_ARRAYS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "program/program.h"

typedef struct arrays {
    size_t count;
    Py_buffer *views;
    rota_tensor *tensors;
    rota_named_tensor *named; /* the same, with their ports' names */
} arrays;

/* From a list with an array for each port, or from a dict of arrays by their ports' indices. False
 * means that an exception is set. Release them either way. */
bool hold_list(arrays *self, const rota_buffers *ports, PyObject *list, bool is_written);
bool hold_dict(arrays *self, const rota_buffers *ports, PyObject *dict, bool is_written);

void release_arrays(arrays *self);

#endif
