/* Program.map: requests through a mapper, with the GIL taken back for callbacks. */
#include "native.h"

#include "base/clock.h"

enum {
    /* Taking the GIL can cost a switch interval of 5 ms, so this often costs at most 5%. */
    CHECK_IN_NS = 100 * 1000 * 1000
};

typedef struct mapping {
    rota_map map;
    PyObject *on_failure, *on_step, *on_progress;
    rota_error error;   /* of the run */
    rota_error failure; /* of a request, if there is no `on_failure` */
    PyThreadState *thread;
    bool watches;
    rota_deadline next_check_in;
} mapping;

static void leave_python(mapping *self) {
    self->watches = watch_interrupts();
    self->thread = PyEval_SaveThread();
}

/* Python's own handler goes back, since a callback may make a call that watches for itself. */
static void enter_python(mapping *self) {
    if (self->watches)
        unwatch_interrupts();
    PyEval_RestoreThread(self->thread);
}

/* Takes over a callback's result. Returns whether nothing has raised, and that is not False. */
static bool go_on_after(mapping *self, PyObject *result) {
    bool goes_on = result && result != Py_False && PyErr_CheckSignals() == 0;
    Py_XDECREF(result);
    leave_python(self);
    return goes_on;
}

static bool on_step(void *context, size_t index) {
    mapping *self = context;
    enter_python(self);
    return go_on_after(self, PyObject_CallFunction(self->on_step, "n", (Py_ssize_t)index));
}

static bool on_failure(void *context, size_t index, rota_status status, const char *message) {
    mapping *self = context;
    if (!self->on_failure) {
        rota_error_set(&self->failure, status, "%s", message);
        return true;
    }
    enter_python(self);
    return go_on_after(self, PyObject_CallFunction(self->on_failure, "nsy", (Py_ssize_t)index,
                                                   rota_status_name(status), message));
}

/* Handlers of other signals than SIGINT get their turn here too. */
static bool on_turn(void *context, size_t ended) {
    mapping *self = context;
    if (!rota_has_passed(self->next_check_in))
        return true;
    enter_python(self);
    PyObject *result = self->on_progress == Py_None
                           ? Py_NewRef(Py_None)
                           : PyObject_CallFunction(self->on_progress, "n", (Py_ssize_t)ended);
    self->next_check_in = rota_after(CHECK_IN_NS);
    return go_on_after(self, result);
}

static rota_status run_on(rota_mapper *mapper, mapping *self) {
    rota_map *map = &self->map;
    map->context = self;
    map->on_failure = on_failure;
    map->on_step = self->on_step == Py_None ? NULL : on_step;
    map->on_turn = self->on_progress != Py_None || is_main_thread() ? on_turn : NULL;
    self->next_check_in = rota_after(CHECK_IN_NS);
    outer_claims++;
    leave_python(self);
    map->cancel = self->watches ? &interrupted : NULL;
    rota_status status = rota_mapper_run(mapper, map, &self->error);
    enter_python(self);
    outer_claims--;
    return status;
}

/* It has its turns. */
static rota_status run(program_object *owner, mapping *self) {
    rota_mapper *mapper = owner->host ? fit_far_mapper(owner) : take_mapper(owner);
    if (!mapper)
        return ROTA_NO_MEMORY;
    rota_status status = run_on(mapper, self);
    if (!owner->host)
        return_mapper(owner, mapper);
    return status;
}

rota_status call_by_mapper(call *asked) {
    size_t ports = asked->view_count;
    void **places = (void **)PyMem_Calloc(ports + 1, sizeof *places);
    if (!places)
        return rota_fail_memory(&asked->error);
    for (size_t i = 0; i < ports; i++)
        places[i] = asked->tensors[i].data;
    bool has_ended = false;
    mapping self = {{.count = 1,
                     .stacks = places,
                     .has_ended = &has_ended,
                     .deadline = asked->deadline,
                     .entry = asked->entry,
                     .sizes = asked->sizes,
                     .session = state_of(asked)},
                    .on_step = Py_None,
                    .on_progress = Py_None};
    rota_status status = run(asked->owner, &self);
    PyMem_Free((void *)places);
    asked->error = has_ended ? self.failure : self.error;
    return has_ended ? self.failure.status : status;
}

/* The states that a map uses, and its turns at them and at a resident's batcher. */
typedef struct holdings {
    claim *claims;
    session_object **sessions; /* each once, as in `claims` */
    size_t session_count;
    session_object **each; /* by request */
    rota_session **states; /* likewise */
} holdings;

static bool gather(holdings *self, PyObject *list, size_t count, const rota_entry *entry) {
    for (size_t i = 0; i < count; i++) {
        PyObject *item = PyList_Check(list) ? PyList_GetItem(list, (Py_ssize_t)i) : list;
        if (!item || !to_session(item, (void *)&self->each[i]))
            return false;
    }
    for (size_t i = 0; i < count && entry->reads_state; i++) {
        session_object *session = self->each[i];
        if (!session || session->is_marked)
            continue;
        session->is_marked = true;
        self->claims[self->session_count] = claim_on(session, entry->writes_state);
        self->sessions[self->session_count++] = session;
    }
    for (size_t i = 0; i < self->session_count; i++)
        self->sessions[i]->is_marked = false;
    return true;
}

/* Only with the turns, since a reset may give a session other memory. */
static void point_at_states(const holdings *self, bool is_list, rota_map *map) {
    map->omits_sessions = self->session_count == 0 && self->each[0];
    if (self->session_count == 0)
        return;
    for (size_t i = 0; is_list && i < map->count; i++)
        self->states[i] = self->each[i] ? self->each[i]->session : NULL;
    map->sessions = is_list ? self->states : NULL;
    map->session = is_list ? NULL : self->sessions[0]->session;
}

/* A map whose time ran out in the wait ends as any other that did not get to its requests. */
static PyObject *end_without_turn(rota_deadline deadline) {
    if (!rota_has_passed(deadline) || !PyErr_ExceptionMatches(PyExc_TimeoutError))
        return NULL;
    PyErr_Clear();
    Py_RETURN_TRUE;
}

static PyObject *run_in_turn(program_object *owner, mapping *self, const holdings *held,
                             bool is_list) {
    size_t count = held->session_count;
    if (owner->host)
        held->claims[count++] = (claim){&owner->host->batching.turns, true};
    if (!take_turns(held->claims, count, self->map.deadline))
        return end_without_turn(self->map.deadline);
    point_at_states(held, is_list, &self->map);
    rota_status status = run(owner, self);
    end_turns(held->claims, count);
    if (PyErr_Occurred() || PyErr_CheckSignals() != 0)
        return NULL;
    if (status != ROTA_OK && status != ROTA_CANCELLED && status != ROTA_EXPIRED)
        return raise_error(&self->error);
    return PyBool_FromLong(status != ROTA_CANCELLED);
}

/* `sessions` is None, one for all, or a list. */
static PyObject *run_with_sessions(program_object *owner, mapping *self, PyObject *sessions) {
    bool is_list = PyList_Check(sessions);
    size_t count = is_list ? self->map.count : 1;
    holdings held = {.claims = PyMem_Calloc(count + 1, sizeof(claim)),
                     .sessions = (session_object **)PyMem_Calloc(count, sizeof(session_object *)),
                     .each = (session_object **)PyMem_Calloc(count, sizeof(session_object *)),
                     .states = (rota_session **)PyMem_Calloc(count, sizeof(rota_session *))};
    PyObject *result = NULL;
    if (!held.claims || !held.sessions || !held.each || !held.states)
        PyErr_NoMemory();
    else if (gather(&held, sessions, count, self->map.entry))
        result = run_in_turn(owner, self, &held, is_list);
    for (size_t i = 0; i < held.session_count; i++)
        tidy_session(held.sessions[i]);
    PyMem_Free(held.claims);
    PyMem_Free((void *)held.sessions);
    PyMem_Free((void *)held.each);
    PyMem_Free((void *)held.states);
    return result;
}

static PyObject *run_with_stacks(program_object *owner, mapping *self, PyObject *sessions,
                                 PyObject *list) {
    if (self->map.count == 0)
        Py_RETURN_TRUE;
    stacks held;
    PyObject *result =
        hold_stacks(&held, list, &self->map) ? run_with_sessions(owner, self, sessions) : NULL;
    release_stacks(&held);
    return result;
}

PyObject *program_map(PyObject *object, PyObject *args) {
    program_object *owner = (program_object *)object;
    PyObject *index;
    PyObject *sessions;
    PyObject *list;
    Py_buffer has_ended;
    unsigned long long max_steps;
    unsigned long long deadline;
    mapping self = {0};
    if (!PyArg_ParseTuple(args, "OOO!w*KKOOO", &index, &sessions, &PyList_Type, &list, &has_ended,
                          &max_steps, &deadline, &self.on_failure, &self.on_step,
                          &self.on_progress))
        return NULL;
    self.map = (rota_map){.count = (size_t)has_ended.len,
                          .has_ended = has_ended.buf,
                          .max_steps = max_steps,
                          .deadline = deadline,
                          .entry = entry_at(owner, index)};
    PyObject *result = self.map.entry ? run_with_stacks(owner, &self, sessions, list) : NULL;
    PyBuffer_Release(&has_ended);
    return result;
}
