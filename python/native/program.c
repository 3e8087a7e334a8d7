/* The Program type: loading, versions and instances. */
#include "native.h"

rota_instance *take_instance(program_object *self) {
    if (self->idle_count > 0)
        return self->idle[--self->idle_count];
    rota_instance *instance = NULL;
    rota_error error = {ROTA_NO_MEMORY, "out of memory"};
    rota_instance **idle =
        PyMem_Realloc(self->idle, (self->instance_count + 1) * sizeof(rota_instance *));
    if (idle)
        self->idle = idle;
    if (idle &&
        !rota_instance_create_stateless(self->program, self->lineage->pool, &instance, &error))
        self->instance_count++;
    else
        raise_error(&error);
    return instance;
}

static void program_dealloc(PyObject *object) {
    program_object *self = (program_object *)object;
    for (size_t i = 0; i < self->idle_count; i++)
        rota_instance_destroy(self->idle[i]);
    PyMem_Free(self->idle);
    if (self->lineage)
        destroy_mappers(self);
    if (self->lineage && --self->lineage->references == 0) {
        Py_XDECREF(self->lineage->pool_owner);
        PyMem_Free(self->lineage);
    }
    free_glue(self);
    rota_program_release(self->program);
    Py_XDECREF((PyObject *)self->host);
    free_object(object);
}

/* Takes over `program`. */
static program_object *wrap(rota_program *program) {
    program_object *self = (program_object *)PyType_GenericAlloc(program_type, 0);
    if (self)
        self->program = program;
    else
        rota_program_release(program);
    return self;
}

static bool begin_lineage(program_object *self, PyObject *get_pool) {
    lineage *first = self->lineage = PyMem_Calloc(1, sizeof *first);
    if (!first)
        return PyErr_NoMemory() != NULL;
    first->references = 1;
    if (!rota_program_is_parallel(self->program))
        return true;
    first->pool_owner = PyObject_CallNoArgs(get_pool);
    first->pool = first->pool_owner ? PyCapsule_GetPointer(first->pool_owner, POOL_CAPSULE) : NULL;
    return first->pool != NULL;
}

static PyObject *program_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)type;
    (void)keywords;
    const char *source;
    Py_ssize_t size;
    int is_path;
    PyObject *get_pool;
    if (!PyArg_ParseTuple(args, "y#pO", &source, &size, &is_path, &get_pool))
        return NULL;
    rota_program *program;
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = is_path ? rota_program_load(source, &program, &error)
                                 : rota_program_load_memory(source, (size_t)size, &program, &error);
    PyEval_RestoreThread(thread);
    if (status != ROTA_OK)
        return raise_error(&error);
    program_object *self = wrap(program);
    if (self && !begin_lineage(self, get_pool))
        Py_CLEAR(self);
    return (PyObject *)self;
}

PyObject *make_view(resident_object *host, rota_program *program) {
    program_object *self = wrap(program);
    if (self)
        self->host = (resident_object *)Py_NewRef((PyObject *)host);
    return (PyObject *)self;
}

PyObject *make_successor(const program_object *before, rota_program *program) {
    program_object *self = wrap(program);
    if (self) {
        self->lineage = before->lineage;
        self->lineage->references++;
    }
    return (PyObject *)self;
}

static PyMethodDef methods[] = {
    {"describe", program_describe, METH_NOARGS, NULL},
    {"output_shapes", program_output_shapes, METH_VARARGS, NULL},
    {"attach", program_attach, METH_O, NULL},
    {"call", program_call, METH_VARARGS, NULL},
    {"map", program_map, METH_VARARGS, NULL},
    {"own_session", program_own_session, METH_NOARGS, NULL},
    {"new_session", program_new_session, METH_NOARGS, NULL},
    {"copy_state", program_copy_state, METH_VARARGS, NULL},
    {"reset", program_reset, METH_O, NULL},
    {"get_params", program_get_params, METH_VARARGS, NULL},
    {"with_params", program_with_params, METH_VARARGS, NULL},
    {"upgrade_params", program_upgrade_params, METH_VARARGS, NULL},
    {"read_tensors", program_read_tensors, METH_VARARGS, NULL},
    {"write_tensors", program_write_tensors, METH_VARARGS, NULL},
    {"save", program_save, METH_VARARGS, NULL},
    {"copy_run", program_copy_run, METH_VARARGS, NULL},
    {"stats", program_stats, METH_NOARGS, NULL},
    {"variants", program_variants, METH_NOARGS, NULL},
    {"call_variant", program_call_variant, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, program_new},
    {Py_tp_dealloc, program_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec program_spec = {"rota._native.Program", sizeof(program_object), 0, Py_TPFLAGS_DEFAULT,
                            slots};
