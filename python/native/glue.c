/* Keeps Python's side of each entry where a call finds it at once. */
#include "native.h"

static bool read_flag(PyObject *entry, const char *name, bool *flag) {
    PyObject *value = PyObject_GetAttrString(entry, name);
    *flag = value == Py_True;
    Py_XDECREF(value);
    return value != NULL;
}

static bool read_object(PyObject *entry, const char *name, PyObject **value) {
    *value = PyObject_GetAttrString(entry, name);
    return *value != NULL;
}

static bool read_glue(entry_glue *glue, const rota_entry *entry, PyObject *theirs) {
    if (!theirs || !read_object(theirs, "dtypes", &glue->dtypes) ||
        !read_object(theirs, "convert", &glue->convert) ||
        !read_object(theirs, "makers", &glue->makers) ||
        !read_object(theirs, "leaves", &glue->leaves) ||
        !read_object(theirs, "build", &glue->build) ||
        !read_flag(theirs, "takes_leaves", &glue->takes_leaves) ||
        !read_flag(theirs, "gives_leaf", &glue->gives_leaf))
        return false;
    return ((size_t)PyTuple_Size(glue->dtypes) == entry->inputs.count &&
            (size_t)PyTuple_Size(glue->makers) == entry->outputs.count) ||
           PyErr_Format(PyExc_ValueError, "that does not fit entry \"%s\"", entry->name);
}

static bool add_index(PyObject *indices, const rota_entry *entry) {
    PyObject *index = PyLong_FromSize_t(entry->index);
    bool is_added = index && PyDict_SetItemString(indices, entry->name, index) == 0 &&
                    (entry != entry->program->main || PyDict_SetItem(indices, Py_None, index) == 0);
    Py_XDECREF(index);
    return is_added;
}

PyObject *program_attach(PyObject *object, PyObject *entries) {
    program_object *self = (program_object *)object;
    const rota_program *program = self->program;
    if (self->glue)
        return PyErr_Format(PyExc_ValueError, "the entries are attached already");
    self->glue = PyMem_Calloc(program->entry_count, sizeof *self->glue);
    if (!self->glue)
        return PyErr_NoMemory();
    PyObject *indices = PyDict_New();
    for (size_t i = 0; indices && i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        if (!read_glue(&self->glue[i], entry, PyTuple_GetItem(entries, (Py_ssize_t)i)) ||
            !add_index(indices, entry))
            Py_CLEAR(indices);
    }
    self->indices = indices;
    return indices ? Py_NewRef(Py_None) : NULL;
}

void free_glue(program_object *self) {
    for (size_t i = 0; self->glue && i < self->program->entry_count; i++) {
        const entry_glue *glue = &self->glue[i];
        Py_XDECREF(glue->dtypes);
        Py_XDECREF(glue->convert);
        Py_XDECREF(glue->makers);
        Py_XDECREF(glue->leaves);
        Py_XDECREF(glue->build);
    }
    PyMem_Free(self->glue);
    Py_XDECREF(self->indices);
}

const rota_entry *entry_at(const program_object *self, PyObject *index) {
    size_t number = PyLong_AsSize_t(index);
    if (self->indices && number < self->program->entry_count)
        return &self->program->entries[number];
    PyErr_SetString(PyExc_ValueError, "expected the index of an attached entry");
    return NULL;
}
