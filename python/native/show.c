/* The Show type. A read is one slice of a wait, so Ctrl-C needs no handler of ours. */
#include "native.h"

#include "show/reader.h"

typedef struct show_object {
    PyObject_HEAD
    rota_show *show;
} show_object;

static void show_dealloc(PyObject *object) {
    rota_show_close(((show_object *)object)->show);
    free_object(object);
}

static PyObject *show_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    show_object *self = (show_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = rota_show_open(path, &self->show, &error);
    PyEval_RestoreThread(thread);
    if (status == ROTA_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&error);
}

static PyObject *show_describe(PyObject *object, PyObject *unused) {
    (void)unused;
    return describe_ports(&((show_object *)object)->show->outputs);
}

static PyObject *read_frame(rota_show *show, const arrays *outputs, uint64_t after,
                            rota_deadline deadline) {
    rota_frame_info info = {sizeof info};
    rota_error error;
    rota_deadline until = rota_earlier(deadline, rota_after(SLICE_NS));
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status =
        rota_show_read(show, after, until, outputs->tensors, outputs->count, &info, &error);
    PyEval_RestoreThread(thread);
    if (status == ROTA_EXPIRED && !rota_has_passed(deadline))
        return Py_NewRef(Py_None);
    if (status != ROTA_OK)
        return raise_error(&error);
    return Py_BuildValue("kkksNiy#kk", info.sequence, info.epoch, info.number,
                         rota_place_name(info.mode), PyBool_FromLong(info.is_alone), info.owner,
                         info.renderers, (Py_ssize_t)info.part_count, info.wait_ns, info.shown_at);
}

static PyObject *show_read(PyObject *object, PyObject *args) {
    rota_show *show = ((show_object *)object)->show;
    PyObject *list;
    unsigned long long after;
    unsigned long long deadline;
    if (!PyArg_ParseTuple(args, "O!KK", &PyList_Type, &list, &after, &deadline))
        return NULL;
    arrays outputs;
    PyObject *result = hold_list(&outputs, &show->outputs, list, true)
                           ? read_frame(show, &outputs, after, deadline)
                           : NULL;
    release_arrays(&outputs);
    return result;
}

static PyMethodDef methods[] = {
    {"describe", show_describe, METH_NOARGS, NULL},
    {"read", show_read, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, show_new},
    {Py_tp_dealloc, show_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec show_spec = {"rota._native.Show", sizeof(show_object), 0, Py_TPFLAGS_DEFAULT, slots};
