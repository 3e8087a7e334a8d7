/* Finds each request's tensors in a map's stacks. A stack is an array with a leading axis, or a
 * list with an array for each request. */
#include "native.h"

static const rota_buffer *port_at(const rota_entry *entry, size_t index) {
    size_t inputs = entry->inputs.count;
    return index < inputs ? &entry->inputs.items[index] : &entry->outputs.items[index - inputs];
}

static bool hold_view(stacks *self, PyObject *array, const rota_map *map, size_t port,
                      bool is_stacked) {
    Py_buffer *view = &self->views[self->view_count];
    int flags = PyBUF_C_CONTIGUOUS | (port < map->entry->inputs.count ? 0 : PyBUF_WRITABLE);
    if (!array || PyObject_GetBuffer(array, view, flags) != 0)
        return false;
    self->view_count++;
    rota_type type = port_at(map->entry, port)->port.type;
    return ((uint32_t)view->ndim == type.rank + is_stacked &&
            (size_t)view->itemsize == rota_dtype_size(type.dtype) &&
            (!is_stacked || (size_t)view->shape[0] == map->count)) ||
           PyErr_Format(PyExc_ValueError, "stack %zu does not fit its port", port);
}

static bool hold_stack(stacks *self, PyObject *stack, const rota_map *map, size_t port) {
    if (!PyList_Check(stack))
        return hold_view(self, stack, map, port, true);
    for (size_t i = 0; i < map->count; i++)
        if (!hold_view(self, PyList_GetItem(stack, (Py_ssize_t)i), map, port, false))
            return false;
    return true;
}

static bool place_request(stacks *self, const rota_map *map, size_t request, rota_tensor *tensors) {
    const rota_entry *entry = map->entry;
    size_t inputs = entry->inputs.count;
    size_t ports = inputs + entry->outputs.count;
    const Py_buffer *views = self->views;
    for (size_t i = 0; i < ports; i++) {
        rota_type type = port_at(entry, i)->port.type;
        bool is_stacked = (uint32_t)views->ndim > type.rank;
        type.dims = is_stacked ? views->shape + 1 : views[request].shape;
        char *data = is_stacked ? (char *)views->buf + request * ((size_t)views->len / map->count)
                                : views[request].buf;
        tensors[i] = (rota_tensor){type, data};
        self->places[request * ports + i] = data;
        views += is_stacked ? 1 : map->count;
    }
    rota_error error;
    return !rota_check_ports(entry, tensors, inputs, tensors + inputs, entry->outputs.count,
                             &self->sizes[request], &error) ||
           raise_error(&error);
}

/* With no lists, the first request stands for all. */
static bool place_requests(stacks *self, rota_map *map, size_t ports, bool has_lists) {
    size_t count = has_lists ? map->count : 1;
    self->places = (void **)PyMem_Calloc(count, (ports + 1) * sizeof *self->places);
    self->sizes = PyMem_Calloc(count, sizeof *self->sizes);
    rota_tensor *tensors = PyMem_Calloc(ports + 1, sizeof *tensors);
    bool are_placed = self->places && self->sizes && tensors;
    if (!are_placed)
        PyErr_NoMemory();
    for (size_t i = 0; are_placed && i < count; i++)
        are_placed = place_request(self, map, i, tensors);
    PyMem_Free(tensors);
    if (are_placed && has_lists) {
        map->places = self->places;
        map->each_sizes = self->sizes;
    } else if (are_placed) {
        map->stacks = self->places;
        map->sizes = *self->sizes;
    }
    return are_placed;
}

bool hold_stacks(stacks *self, PyObject *list, rota_map *map) {
    *self = (stacks){0};
    size_t ports = map->entry->inputs.count + map->entry->outputs.count;
    if ((size_t)PyList_Size(list) != ports)
        return PyErr_Format(PyExc_ValueError, "expected a stack for each port") != NULL;
    size_t lists = 0;
    for (size_t i = 0; i < ports; i++)
        lists += PyList_Check(PyList_GetItem(list, (Py_ssize_t)i));
    self->views = PyMem_Calloc(ports + lists * map->count + 1, sizeof *self->views);
    bool is_held = self->views != NULL;
    if (!is_held)
        PyErr_NoMemory();
    for (size_t i = 0; is_held && i < ports; i++)
        is_held = hold_stack(self, PyList_GetItem(list, (Py_ssize_t)i), map, i);
    return is_held && place_requests(self, map, ports, lists > 0);
}

void release_stacks(stacks *self) {
    for (size_t i = 0; i < self->view_count; i++)
        PyBuffer_Release(&self->views[i]);
    PyMem_Free(self->views);
    PyMem_Free((void *)self->places);
    PyMem_Free(self->sizes);
}
