/* A call: from Python objects to tensors, and the turns, the GIL and Ctrl-C around it. */
#include "native.h"

#include "base/checked.h"
#include "base/clock.h"

enum {
    /* Nobody notices Ctrl-C waiting for a shorter call. */
    INTERRUPTIBLE_NS = 50 * 1000 * 1000,
    PORTS_ON_STACK = 16,
};

static bool is_within(const rota_entry *entry, const rota_sizes *some, const rota_sizes *others) {
    for (size_t i = 0; i < entry->size_count; i++)
        if (some->of[i] > others->of[i])
            return false;
    return true;
}

uint64_t expected_time(const call *self) {
    const entry_glue *glue = self->glue;
    bool is_known = glue->last_time && is_within(self->entry, &self->sizes, &glue->timed_sizes);
    return is_known ? glue->last_time : UINT64_MAX;
}

void note_time(const call *self, uint64_t elapsed) {
    entry_glue *glue = self->glue;
    if (expected_time(self) != UINT64_MAX &&
        !is_within(self->entry, &glue->timed_sizes, &self->sizes))
        return;
    glue->last_time = rota_max(elapsed, 1);
    glue->timed_sizes = self->sizes;
}

static rota_status call_by_instance(call *self) {
    const rota_entry *entry = self->entry;
    rota_instance *instance = take_instance(self->owner);
    if (!instance)
        return ROTA_NO_MEMORY;
    uint64_t expected =
        entry->work_varies || self->checks_finite ? UINT64_MAX : expected_time(self);
    bool watches = expected >= INTERRUPTIBLE_NS &&
                   !(entry->writes_state && rota_must_finish(entry->program)) && watch_interrupts();
    rota_call_extras extras = {.deadline = self->deadline,
                               .cancel = watches ? &interrupted : NULL,
                               .outputs_are_fresh = true,
                               .session = state_of(self),
                               .sizes = &self->sizes,
                               .checks_finite = self->checks_finite};

    PyThreadState *thread = expected >= RELEASE_GIL_NS ? PyEval_SaveThread() : NULL;
    uint64_t began = rota_rough_now();
    rota_status status = rota_call_unchecked(
        instance, entry, self->tensors, self->tensors + entry->inputs.count, &extras, &self->error);
    uint64_t elapsed = rota_rough_now() - began;
    if (thread)
        PyEval_RestoreThread(thread);
    if (watches)
        unwatch_interrupts();
    return_instance(self->owner, instance);
    if (status == ROTA_OK && !self->checks_finite)
        note_time(self, elapsed);
    return status;
}

/* A lone call is quickest as a task. Sessions' calls that overlap gain from sharing steps, unless
 * they would have to wait for a map. */
static bool wants_far_batcher(const call *self) {
    const resident_object *host = self->owner->host;
    return self->entry->kind == ROTA_KIND_ITERATIVE ||
           (self->session && self->entry->most_rows > 1 && host->session_calls > 0 &&
            !has_writer(&host->batching.turns));
}

typedef rota_status way_to_call(call *self);

static way_to_call *choose_way(const call *self) {
    if (self->owner->host)
        return wants_far_batcher(self) ? call_by_batcher : call_by_task;
    return self->entry->kind == ROTA_KIND_ITERATIVE && !self->checks_finite ? call_by_mapper
                                                                            : call_by_instance;
}

static rota_status run_in_turn(call *self, way_to_call *way) {
    resident_object *host = self->owner->host;
    claim claims[2];
    size_t count = 0;
    if (self->session)
        claims[count++] = claim_on(self->session, self->entry->writes_state);
    if (way == call_by_batcher)
        claims[count++] = (claim){&host->batching.turns, !has_far_mapper(self->owner)};
    self->has_had_turn = count == 0 || take_turns(claims, count, self->deadline);
    if (!self->has_had_turn)
        return ROTA_BUSY;
    if (count == 0)
        return way(self);
    if (host)
        host->session_calls += self->session != NULL;
    rota_status status = way(self);
    if (host)
        host->session_calls -= self->session != NULL;
    end_turns(claims, count);
    return status;
}

/* A mapper counts its own requests. */
static void count_call(const call *self, way_to_call *way, rota_status status) {
    if (!self->has_had_turn || (way != call_by_instance && way != call_by_task))
        return;
    program_object *owner = self->owner;
    call_totals *totals = owner->host ? &owner->host->totals : &owner->lineage->totals;
    totals->calls++;
    totals->failures += status != ROTA_OK;
}

/* After Ctrl-C, if the user's handler does not raise, the call starts again, unless it has left
 * state half changed. */
static bool starts_again(const call *self, rota_status status) {
    return status == ROTA_CANCELLED && !self->owner->host && !PyErr_Occurred() &&
           PyErr_CheckSignals() == 0 && !(self->session && self->session->is_closed) &&
           !(self->entry->writes_state && self->entry->program->in_place);
}

static void raise_step_limit(const call *self, PyObject *outputs) {
    PyObject *errors = PyImport_ImportModule("rota._errors");
    PyObject *result =
        errors ? PyObject_CallFunctionObjArgs(self->glue->build, outputs, NULL) : NULL;
    PyObject *exception =
        result ? PyObject_CallMethod(errors, "step_limit", "yO", self->error.message, result)
               : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(result);
    Py_XDECREF(errors);
}

static bool run(call *self, PyObject *outputs) {
    /* Converting the arguments ran Python, in which another thread may have closed it. */
    if (self->session && !to_session((PyObject *)self->session, (void *)&self->session))
        return false;
    way_to_call *way = choose_way(self);
    rota_status status;
    do
        status = run_in_turn(self, way);
    while (starts_again(self, status));
    count_call(self, way, status);
    if (self->session)
        tidy_session(self->session);
    if (status == ROTA_OK || PyErr_Occurred())
        return !PyErr_Occurred();
    if (status == ROTA_LIMIT && self->entry->kind == ROTA_KIND_ITERATIVE)
        raise_step_limit(self, outputs);
    else
        raise_error(&self->error);
    return false;
}

static bool fits(const Py_buffer *view, const rota_buffer *buffer) {
    rota_type type = buffer->port.type;
    if ((uint32_t)view->ndim != type.rank || (size_t)view->itemsize != rota_dtype_size(type.dtype))
        return false;
    for (uint32_t axis = 0; axis < type.rank; axis++)
        if (view->shape[axis] != type.dims[axis] && !(buffer->axes && buffer->axes[axis]))
            return false;
    return true;
}

/* Makes `array` the next tensor if it is dense and has the buffer's fixed axes. */
static bool add_view(call *self, PyObject *array, const rota_buffer *buffer, int flags) {
    Py_buffer *view = &self->views[self->view_count];
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | flags) != 0)
        return false;
    if (!fits(view, buffer)) {
        PyBuffer_Release(view);
        PyErr_SetString(PyExc_ValueError, "the array has the wrong shape");
        return false;
    }
    rota_type type = {buffer->port.type.dtype, buffer->port.type.rank, view->shape};
    self->tensors[self->view_count++] = (rota_tensor){type, view->buf};
    return true;
}

static bool add_input(call *self, Py_ssize_t index, PyObject *value) {
    const rota_buffer *buffer = &self->entry->inputs.items[index];
    PyObject *dtype = PyObject_GetAttr(value, dtype_name);
    bool is_ready =
        dtype == PyTuple_GetItem(self->glue->dtypes, index) && add_view(self, value, buffer, 0);
    Py_XDECREF(dtype);
    if (is_ready)
        return true;
    PyErr_Clear();
    PyObject *converted = PyObject_CallFunction(self->glue->convert, "(nO)", index, value);
    is_ready = converted && add_view(self, converted, buffer, 0);
    Py_XDECREF(converted);
    return is_ready;
}

static bool add_inputs(call *self, PyObject *leaves) {
    const rota_entry *entry = self->entry;
    for (size_t i = 0; i < entry->inputs.count; i++) {
        PyObject *value = PyTuple_GetItem(leaves, (Py_ssize_t)i);
        if (!value || !add_input(self, (Py_ssize_t)i, value))
            return false;
    }
    return entry->size_count == 0 ||
           !rota_find_sizes(entry, self->tensors, entry->inputs.count, &self->sizes,
                            &self->error) ||
           raise_error(&self->error);
}

static PyObject *make_output(const call *self, size_t index) {
    const rota_buffer *buffer = &self->entry->outputs.items[index];
    PyObject *maker = PyTuple_GetItem(self->glue->makers, (Py_ssize_t)index);
    if (!buffer->axes)
        return PyObject_CallNoArgs(maker);
    int64_t dims[ROTA_MAX_RANK];
    return PyObject_CallFunction(
        maker, "(N)", describe_shape(rota_true_type(self->entry, buffer, &self->sizes, dims)));
}

static PyObject *make_outputs_and_run(call *self) {
    const rota_buffers *ports = &self->entry->outputs;
    PyObject *outputs = PyTuple_New((Py_ssize_t)ports->count);
    for (size_t i = 0; outputs && i < ports->count; i++) {
        PyObject *array = make_output(self, i);
        if (!array || PyTuple_SetItem(outputs, (Py_ssize_t)i, array) != 0 ||
            !add_view(self, array, &ports->items[i], PyBUF_WRITABLE))
            Py_CLEAR(outputs);
    }
    if (outputs && !run(self, outputs))
        Py_CLEAR(outputs);
    return outputs;
}

PyObject *call_entry(program_object *owner, const rota_entry *entry, session_object *session,
                     PyObject *leaves, rota_deadline deadline, bool checks_finite) {
    Py_buffer views[PORTS_ON_STACK];
    rota_tensor tensors[PORTS_ON_STACK];
    call self; /* an initializer would also clear the error's long message */
    self.owner = owner;
    self.entry = entry;
    self.glue = &owner->glue[entry->index];
    /* On a resident, an upgrade may make the entry use the state before the call runs. */
    self.session = entry->reads_state || owner->host ? session : NULL;
    self.deadline = deadline;
    self.checks_finite = checks_finite;
    self.sizes = (rota_sizes){0};
    self.view_count = 0;
    size_t ports = entry->inputs.count + entry->outputs.count;
    bool are_few = ports <= PORTS_ON_STACK;
    self.views = are_few ? views : PyMem_Malloc(ports * (sizeof *views + sizeof *tensors));
    if (!self.views)
        return PyErr_NoMemory();
    self.tensors = are_few ? tensors : (rota_tensor *)(self.views + ports);
    PyObject *outputs = add_inputs(&self, leaves) ? make_outputs_and_run(&self) : NULL;
    for (size_t i = 0; i < self.view_count; i++)
        PyBuffer_Release(&self.views[i]);
    if (!are_few)
        PyMem_Free(self.views);
    return outputs;
}

PyObject *program_call(PyObject *object, PyObject *args) {
    program_object *owner = (program_object *)object;
    PyObject *index;
    session_object *session;
    PyObject *leaves;
    unsigned long long deadline;
    int checks_finite = false;
    if (!PyArg_ParseTuple(args, "OO&O!K|p", &index, to_session, &session, &PyTuple_Type, &leaves,
                          &deadline, &checks_finite))
        return NULL;
    if (checks_finite && owner->host) {
        refuse(ROTA_INVALID,
               "check_finite= needs the program in this process: load it without backend=");
        return NULL;
    }
    const rota_entry *entry = entry_at(owner, index);
    return entry ? call_entry(owner, entry, session, leaves, deadline, checks_finite) : NULL;
}
