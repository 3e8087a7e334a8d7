/* The Program type: loading, describing and instances. */
#include "native.h"

/* Calls of an iterative program's own entries also share a state: that of its requests. */
static bool has_state(const program_object *self) {
    return self->program->state.count > 0;
}

rota_instance *take_instance(program_object *self, rota_deadline deadline) {
    if (has_state(self) && !take_turn(&self->turn, deadline))
        return NULL;
    if (self->idle_count > 0)
        return self->idle[--self->idle_count];

    rota_instance *instance = NULL;
    rota_error error = {ROTA_NO_MEMORY, "out of memory"};
    rota_instance **idle =
        PyMem_Realloc(self->idle, (self->instance_count + 1) * sizeof(rota_instance *));
    if (idle)
        self->idle = idle;
    if (idle && rota_instance_create(self->program, self->pool, &instance, &error) == ROTA_OK) {
        self->instance_count++;
        return instance;
    }
    if (has_state(self))
        end_turn(&self->turn);
    raise_error(&error);
    return NULL;
}

void return_instance(program_object *self, rota_instance *instance) {
    self->idle[self->idle_count++] = instance;
    if (has_state(self))
        end_turn(&self->turn);
}

static void program_dealloc(PyObject *object) {
    program_object *self = (program_object *)object;
    for (size_t i = 0; i < self->idle_count; i++)
        rota_instance_destroy(self->idle[i]);
    for (size_t i = 0; self->glue && i < self->program->entry_count; i++) {
        Py_XDECREF(self->glue[i].dtypes);
        Py_XDECREF(self->glue[i].convert);
        Py_XDECREF(self->glue[i].makers);
    }
    destroy_mappers(self);
    PyMem_Free(self->idle);
    PyMem_Free(self->glue);
    rota_program_release(self->program);
    Py_XDECREF(self->pool_owner);
    Py_XDECREF((PyObject *)self->host);
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool prepare(program_object *self, PyObject *get_pool) {
    self->glue = PyMem_Calloc(self->program->entry_count, sizeof *self->glue);
    if (!self->glue)
        return PyErr_NoMemory() != NULL;
    if (self->host || !rota_program_is_parallel(self->program))
        return true;
    self->pool_owner = PyObject_CallNoArgs(get_pool);
    return self->pool_owner && (self->pool = PyCapsule_GetPointer(self->pool_owner, POOL_CAPSULE));
}

static PyObject *program_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const char *source;
    Py_ssize_t size;
    int is_path;
    PyObject *get_pool;
    if (!PyArg_ParseTuple(args, "y#pO", &source, &size, &is_path, &get_pool))
        return NULL;
    program_object *self = (program_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    init_turn(&self->turn);

    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status =
        is_path ? rota_program_load(source, &self->program, &error)
                : rota_program_load_memory(source, (size_t)size, &self->program, &error);
    PyEval_RestoreThread(thread);
    if (status != ROTA_OK)
        raise_error(&error);
    else if (prepare(self, get_pool))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

PyObject *make_view(resident_object *host, rota_program *program) {
    program_object *self = (program_object *)PyType_GenericAlloc((PyTypeObject *)program_type, 0);
    if (!self) {
        rota_program_release(program);
        return NULL;
    }
    self->program = program;
    self->host = (resident_object *)Py_NewRef((PyObject *)host);
    if (!prepare(self, NULL))
        Py_CLEAR(self);
    return (PyObject *)self;
}

void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *describe_ports(const rota_buffers *buffers) {
    PyObject *ports = PyList_New(0);
    for (size_t i = 0; ports && i < buffers->count; i++) {
        const rota_port *port = &buffers->items[i].port;
        PyObject *dims = PyList_New(0);
        for (uint32_t axis = 0; dims && axis < port->type.rank; axis++)
            append(&dims, PyLong_FromLongLong(port->type.dims[axis]));
        append(&ports, Py_BuildValue("ssN", port->name, rota_dtype_name(port->type.dtype), dims));
    }
    return ports;
}

static PyObject *program_describe(PyObject *object, PyObject *unused) {
    (void)unused;
    const rota_program *program = ((program_object *)object)->program;
    PyObject *entries = PyList_New(0);
    for (size_t i = 0; entries && i < program->listed_count; i++) {
        const rota_entry *entry = &program->entries[i];
        append(&entries, Py_BuildValue("sNN", entry->name, describe_ports(&entry->inputs),
                                       describe_ports(&entry->outputs)));
    }
    return Py_BuildValue("NNz", entries, describe_ports(&program->state), program->python);
}

static PyObject *program_describe_request(PyObject *object, PyObject *unused) {
    (void)unused;
    const program_object *self = (program_object *)object;
    const rota_program *program = self->program;
    static const size_t one = 1;
    static const rota_entry none = {.batch_count = 1, .batch = &one};
    const rota_entry *batching = program->main ? program->main : &none;
    PyObject *sizes = PyList_New(0);
    for (size_t i = 0; sizes && i < batching->batch_count; i++)
        append(&sizes, PyLong_FromSize_t(batching->batch[i]));
    return Py_BuildValue("sNNNN", rota_kind_name(program->kind), describe_ports(&batching->inputs),
                         describe_ports(&batching->outputs), sizes,
                         PyBool_FromLong(!self->host && rota_must_finish(program)));
}

static PyObject *program_attach(PyObject *object, PyObject *args) {
    program_object *self = (program_object *)object;
    Py_ssize_t index;
    entry_glue glue = {0};
    if (!PyArg_ParseTuple(args, "nO!OO!", &index, &PyTuple_Type, &glue.dtypes, &glue.convert,
                          &PyTuple_Type, &glue.makers))
        return NULL;
    const rota_entry *entry = rota_program_entry(self->program, (size_t)index);
    if (!entry || self->glue[index].dtypes ||
        (size_t)PyTuple_Size(glue.dtypes) != entry->inputs.count ||
        (size_t)PyTuple_Size(glue.makers) != entry->outputs.count)
        return PyErr_Format(PyExc_ValueError, "that does not fit entry %zd", index);
    Py_INCREF(glue.dtypes);
    Py_INCREF(glue.convert);
    Py_INCREF(glue.makers);
    self->glue[index] = glue;
    Py_RETURN_NONE;
}

static PyObject *program_reset(PyObject *object, PyObject *unused) {
    (void)unused;
    program_object *self = (program_object *)object;
    rota_instance *instance = take_instance(self, ROTA_NO_DEADLINE);
    if (!instance)
        return NULL;
    rota_error error;
    rota_status status = rota_instance_reset(instance, &error);
    return_instance(self, instance);
    return status == ROTA_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *program_stats(PyObject *object, PyObject *unused) {
    (void)unused;
    const program_object *self = (program_object *)object;
    mapper_totals mapped = add_up_mappers(self);
    return Py_BuildValue(
        self->program->main && self->program->main->is_batched ? "{sK sK sn sI sK sd}"
                                                               : "{sK sK sn sI}",
        "calls", self->calls + mapped.calls, "failures", self->failures + mapped.failures,
        "instances", (Py_ssize_t)(self->instance_count + mapped.mappers), "threads",
        rota_pool_threads(self->pool), "steps", mapped.steps, "mean_batch",
        mapped.steps ? mapped.member_steps / (double)mapped.steps : 0);
}

static PyMethodDef methods[] = {
    {"call", (PyCFunction)(void (*)(void))program_call, METH_FASTCALL, NULL},
    {"map", program_map, METH_VARARGS, NULL},
    {"describe_request", program_describe_request, METH_NOARGS, NULL},
    {"describe", program_describe, METH_NOARGS, NULL},
    {"attach", program_attach, METH_VARARGS, NULL},
    {"copy_state", program_copy_state, METH_VARARGS, NULL},
    {"copy_run", program_copy_run, METH_VARARGS, NULL},
    {"reset", program_reset, METH_NOARGS, NULL},
    {"stats", program_stats, METH_NOARGS, NULL},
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
