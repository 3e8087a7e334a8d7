/* Reading a program's parameters, and making the version that has others. */
#include "native.h"

#include <rota/params.h>

typedef PyObject *params_action(const program_object *self, const arrays *params,
                                rota_deadline deadline);

static PyObject *act_on_params(PyObject *object, PyObject *args, bool are_written,
                               params_action *act) {
    const program_object *self = (program_object *)object;
    PyObject *dict;
    unsigned long long deadline = ROTA_NO_DEADLINE;
    if (!PyArg_ParseTuple(args, "O!|K", &PyDict_Type, &dict, &deadline))
        return NULL;
    arrays params;
    PyObject *result = hold_dict(&params, &self->program->params, dict, are_written)
                           ? act(self, &params, deadline)
                           : NULL;
    release_arrays(&params);
    return result;
}

static PyObject *get(const program_object *self, const arrays *params, rota_deadline deadline) {
    (void)deadline;
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status =
        rota_program_get_params(self->program, params->named, params->count, &error);
    PyEval_RestoreThread(thread);
    return none_or_raise(status, &error);
}

static PyObject *replace(const program_object *self, const arrays *params, rota_deadline deadline) {
    (void)deadline;
    if (self->host)
        return PyErr_Format(PyExc_ValueError, "the program is a resident's");
    rota_program *next;
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status =
        rota_program_with_params(self->program, params->named, params->count, &next, &error);
    PyEval_RestoreThread(thread);
    return status == ROTA_OK ? make_successor(self, next) : raise_error(&error);
}

static PyObject *upgrade(const program_object *self, const arrays *params, rota_deadline deadline) {
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status =
        rota_resident_set_params(self->host ? self->host->resident : NULL, params->named,
                                 params->count, ROTA_UPGRADE_OPTIONS(.until = deadline), &error);
    PyEval_RestoreThread(thread);
    return none_or_raise(status, &error);
}

PyObject *program_get_params(PyObject *object, PyObject *args) {
    return act_on_params(object, args, true, get);
}

PyObject *program_with_params(PyObject *object, PyObject *args) {
    return act_on_params(object, args, false, replace);
}

PyObject *program_upgrade_params(PyObject *object, PyObject *args) {
    return act_on_params(object, args, false, upgrade);
}
