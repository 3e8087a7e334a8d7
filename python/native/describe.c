/* Tells Python about a program: its entries, their ports, and their shapes at given sizes. */
#include "native.h"

void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *describe_shape(rota_type type) {
    PyObject *shape = PyTuple_New(type.rank);
    for (uint32_t axis = 0; shape && axis < type.rank; axis++) {
        PyObject *length = PyLong_FromLongLong(type.dims[axis]);
        if (!length || PyTuple_SetItem(shape, axis, length) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

PyObject *describe_ports(const rota_buffers *buffers) {
    PyObject *ports = PyList_New(0);
    for (size_t i = 0; ports && i < buffers->count; i++) {
        const rota_port *port = &buffers->items[i].port;
        PyObject *axes = PyList_New(0);
        for (uint32_t axis = 0; axes && axis < port->type.rank; axis++)
            append(&axes, Py_BuildValue("z", rota_port_axis(port, axis)));
        append(&ports, Py_BuildValue("ssNN", port->name, rota_dtype_name(port->type.dtype),
                                     describe_shape(port->type), axes));
    }
    return ports;
}

static PyObject *describe_entry(const rota_entry *entry) {
    PyObject *batch_sizes = PyList_New(0);
    for (size_t i = 0; batch_sizes && i < rota_entry_batch_size_count(entry); i++)
        append(&batch_sizes, PyLong_FromSize_t(rota_entry_batch_size(entry, i)));
    PyObject *sizes = batch_sizes ? PyList_New(0) : NULL;
    for (size_t i = 0; sizes && i < entry->size_count; i++)
        append(&sizes, Py_BuildValue("si", entry->size_names[i], entry->bounds.of[i]));
    return Py_BuildValue("{ss ss sN sN sN sN sN sN sN}", "name", entry->name, "kind",
                         rota_kind_name(entry->kind), "is_stage", PyBool_FromLong(entry->is_stage),
                         "uses_state", PyBool_FromLong(entry->reads_state), "writes_state",
                         PyBool_FromLong(entry->writes_state), "batch_sizes", batch_sizes, "sizes",
                         sizes, "inputs", describe_ports(&entry->inputs), "outputs",
                         describe_ports(&entry->outputs));
}

PyObject *program_describe(PyObject *object, PyObject *unused) {
    (void)unused;
    const program_object *self = (program_object *)object;
    const rota_program *program = self->program;
    PyObject *entries = PyList_New(0);
    for (size_t i = 0; entries && i < program->entry_count; i++)
        append(&entries, describe_entry(&program->entries[i]));
    const rota_buffers *state = rota_keeps_state(program) ? &program->state : &(rota_buffers){0};
    return Py_BuildValue(
        "{sN sn sz ss sN sN sN sN sz}", "entries", entries, "listed_count",
        (Py_ssize_t)program->listed_count, "main", program->main ? program->main->name : NULL,
        "kind", rota_kind_name(program->kind), "params", describe_ports(&program->params), "state",
        describe_ports(state), "has_sessions", PyBool_FromLong(program->has_sessions),
        "must_finish", PyBool_FromLong(!self->host && rota_must_finish(program)), "python",
        program->python);
}

/* Tensors with no elements behind them. `dims` has ROTA_MAX_RANK for each. */
static bool read_shapes(const rota_buffers *ports, PyObject *shapes, int64_t *dims,
                        rota_tensor *tensors) {
    for (size_t i = 0; i < ports->count && !PyErr_Occurred(); i++, dims += ROTA_MAX_RANK) {
        rota_type type = ports->items[i].port.type;
        PyObject *shape = PyTuple_GetItem(shapes, (Py_ssize_t)i);
        for (uint32_t axis = 0; axis < type.rank && !PyErr_Occurred(); axis++) {
            PyObject *length = PyTuple_GetItem(shape, axis);
            dims[axis] = length ? PyLong_AsLongLong(length) : 0;
        }
        tensors[i] = (rota_tensor){{type.dtype, type.rank, dims}, dims};
    }
    return !PyErr_Occurred();
}

static PyObject *describe_outputs(const rota_entry *entry, const rota_tensor *inputs) {
    rota_sizes sizes;
    rota_error error;
    if (rota_find_sizes(entry, inputs, entry->inputs.count, &sizes, &error) != ROTA_OK)
        return raise_error(&error);
    PyObject *shapes = PyList_New(0);
    int64_t dims[ROTA_MAX_RANK];
    for (size_t i = 0; shapes && i < entry->outputs.count; i++)
        append(&shapes,
               describe_shape(rota_true_type(entry, &entry->outputs.items[i], &sizes, dims)));
    return shapes;
}

PyObject *program_output_shapes(PyObject *object, PyObject *args) {
    PyObject *index;
    PyObject *shapes;
    if (!PyArg_ParseTuple(args, "OO!", &index, &PyTuple_Type, &shapes))
        return NULL;
    const rota_entry *entry = entry_at((program_object *)object, index);
    if (!entry)
        return NULL;
    int64_t *dims = PyMem_Calloc(entry->inputs.count + 1, ROTA_MAX_RANK * sizeof *dims);
    rota_tensor *inputs = PyMem_Calloc(entry->inputs.count + 1, sizeof *inputs);
    PyObject *result = NULL;
    if (!dims || !inputs)
        PyErr_NoMemory();
    else if (read_shapes(&entry->inputs, shapes, dims, inputs))
        result = describe_outputs(entry, inputs);
    PyMem_Free(dims);
    PyMem_Free(inputs);
    return result;
}
