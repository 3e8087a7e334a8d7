/* The bases of Python's programs, sessions and entries. With them `program["step"](x)` runs no
 * bytecode unless there is a pytree to take apart or to build. */
#include "native.h"

static unsigned upgrade_count;

PyObject *forget_entries(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    upgrade_count++;
    Py_RETURN_NONE;
}

typedef struct callee_object {
    PyObject_HEAD
    PyObject *loaded;  /* its `version.native` is the Program that serves now */
    PyObject *name;    /* None for the main entry */
    PyObject *session; /* or None */
    PyObject *bound;   /* a Module's dict of the entries that have been taken, or null */
    unsigned upgrades; /* `upgrade_count`, when it last used that */
} callee_object;

static int callee_init(PyObject *object, PyObject *args, PyObject *keywords) {
    (void)keywords;
    callee_object *self = (callee_object *)object;
    PyObject *loaded;
    PyObject *name;
    PyObject *session;
    if (self->loaded || !PyArg_ParseTuple(args, "OOO", &loaded, &name, &session)) {
        PyErr_SetString(PyExc_TypeError, "expected a loaded program, a name and a session, once");
        return -1;
    }
    self->loaded = Py_NewRef(loaded);
    self->name = Py_NewRef(name);
    self->session = Py_NewRef(session);
    return 0;
}

static void callee_dealloc(PyObject *object) {
    callee_object *self = (callee_object *)object;
    Py_XDECREF(self->bound);
    Py_XDECREF(self->session);
    Py_XDECREF(self->name);
    Py_XDECREF(self->loaded);
    free_object(object);
}

static PyObject *call_with(const callee_object *self, program_object *owner, PyObject *index,
                           PyObject *args, PyObject *keywords) {
    const rota_entry *entry = entry_at(owner, index);
    session_object *session;
    if (!entry || !to_session(self->session, (void *)&session))
        return NULL;
    const entry_glue *glue = &owner->glue[entry->index];
    bool are_leaves =
        glue->takes_leaves && !keywords && (size_t)Py_SIZE(args) == entry->inputs.count;
    PyObject *leaves =
        are_leaves
            ? Py_NewRef(args)
            : PyObject_CallFunctionObjArgs(glue->leaves, args, keywords ? keywords : Py_None, NULL);
    PyObject *outputs =
        leaves ? call_entry(owner, entry, session, leaves, ROTA_NO_DEADLINE, false) : NULL;
    Py_XDECREF(leaves);
    if (!outputs)
        return NULL;
    PyObject *result = glue->gives_leaf ? Py_XNewRef(PyTuple_GetItem(outputs, 0))
                                        : PyObject_CallFunctionObjArgs(glue->build, outputs, NULL);
    Py_DECREF(outputs);
    return result;
}

static PyObject *call_version(const callee_object *self, PyObject *version, PyObject *args,
                              PyObject *keywords) {
    PyObject *native = PyObject_GetAttr(version, native_name);
    if (!native)
        return NULL;
    program_object *owner = (program_object *)native;
    PyObject *index = Py_IS_TYPE(native, program_type) && owner->indices
                          ? PyDict_GetItemWithError(owner->indices, self->name)
                          : NULL;
    /* Python words the error for an entry that is not there. */
    PyObject *result = index ? call_with(self, owner, index, args, keywords)
                             : PyObject_CallMethod(version, "entry", "(O)", self->name);
    Py_DECREF(native);
    return result;
}

static PyObject *callee_call(PyObject *object, PyObject *args, PyObject *keywords) {
    const callee_object *self = (callee_object *)object;
    PyObject *version = PyObject_GetAttr(self->loaded ? self->loaded : Py_None, version_name);
    PyObject *result = version ? call_version(self, version, args, keywords) : NULL;
    Py_XDECREF(version);
    return result;
}

static PyObject *module_subscript(PyObject *object, PyObject *name) {
    callee_object *self = (callee_object *)object;
    if (!self->bound && !(self->bound = PyDict_New()))
        return NULL;
    if (self->upgrades != upgrade_count)
        PyDict_Clear(self->bound); /* a name may be gone */
    self->upgrades = upgrade_count;
    PyObject *entry = PyUnicode_Check(name) ? PyDict_GetItemWithError(self->bound, name) : NULL;
    if (entry)
        return Py_NewRef(entry);
    entry = PyObject_CallMethod(object, "_bind", "(O)", name);
    if (entry && PyDict_SetItem(self->bound, name, entry) != 0)
        Py_CLEAR(entry);
    return entry;
}

static PyType_Slot callee_slots[] = {
    {Py_tp_init, callee_init},
    {Py_tp_dealloc, callee_dealloc},
    {Py_tp_call, callee_call},
    {0},
};

PyType_Spec callee_spec = {"rota._native.Callee", sizeof(callee_object), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, callee_slots};

static PyType_Slot module_slots[] = {
    {Py_mp_subscript, module_subscript},
    {0},
};

PyType_Spec module_spec = {"rota._native.Module", sizeof(callee_object), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, module_slots};
