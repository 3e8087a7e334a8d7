/* Files of a program's parameters or state, and the program's own file. */
#include "native.h"

#include "formats/tensor_file.h"
#include "program/params.h"

#include <string.h>

static const rota_buffers *group_named(PyObject *object, const char *name) {
    const rota_program *program = ((program_object *)object)->program;
    return strcmp(name, "params") == 0 ? &program->params : &program->state;
}

static PyObject *copy_by_name(const tensor_set *set) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < set->count; i++) {
        const rota_tensor *tensor = &set->items[i].tensor;
        PyObject *bytes =
            PyBytes_FromStringAndSize(tensor->data, (Py_ssize_t)rota_type_size(tensor->type));
        if (!bytes || PyDict_SetItemString(dict, set->items[i].name, bytes) != 0)
            Py_CLEAR(dict);
        Py_XDECREF(bytes);
    }
    return dict;
}

PyObject *program_read_tensors(PyObject *object, PyObject *args) {
    const char *group;
    const char *path;
    int is_whole;
    if (!PyArg_ParseTuple(args, "syp", &group, &path, &is_whole))
        return NULL;
    tensor_set set = {group_named(object, group), group};
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = read_tensor_file(&set, path, &error);
    if (status == ROTA_OK && is_whole)
        status = check_tensor_set_is_whole(&set, &error);
    PyEval_RestoreThread(thread);
    PyObject *result = status == ROTA_OK ? copy_by_name(&set) : raise_error(&error);
    tensor_set_free(&set);
    return result;
}

static PyObject *write_tensors(const char *path, const arrays *pieces) {
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = write_tensor_file(path, pieces->named, pieces->count, &error);
    PyEval_RestoreThread(thread);
    return none_or_raise(status, &error);
}

PyObject *program_write_tensors(PyObject *object, PyObject *args) {
    const char *group;
    const char *path;
    PyObject *dict;
    if (!PyArg_ParseTuple(args, "syO!", &group, &path, &PyDict_Type, &dict))
        return NULL;
    arrays pieces;
    PyObject *result = hold_dict(&pieces, group_named(object, group), dict, false)
                           ? write_tensors(path, &pieces)
                           : NULL;
    release_arrays(&pieces);
    return result;
}

static rota_status save(const rota_program *program, const char *path, rota_error *error) {
    rota_pages pages;
    size_t size;
    ROTA_TRY(rota_file_with_params(program, NULL, 0, &pages, &size, error));
    rota_status status = rota_file_replace(path, (rota_bytes){pages.data, size}, error);
    rota_pages_unmap(&pages);
    return status;
}

PyObject *program_save(PyObject *object, PyObject *args) {
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = save(((program_object *)object)->program, path, &error);
    PyEval_RestoreThread(thread);
    return none_or_raise(status, &error);
}
