/* The Session type, and reading, setting and resetting any state. */
#include "native.h"

#include <structmember.h>

int to_session(PyObject *object, void *session) {
    session_object *self = object == Py_None ? NULL : (session_object *)object;
    *(session_object **)session = self;
    if (self && !Py_IS_TYPE(object, session_type))
        return PyErr_Format(PyExc_TypeError, "expected a session or None") != NULL;
    return !self || !self->is_closed ||
           refuse(ROTA_CLOSED, "the session is closed: open another with program.session()");
}

void tidy_session(session_object *self) {
    if (self->is_closed && !self->turns.first) {
        rota_session_destroy(self->session);
        self->session = NULL;
    }
}

static void session_dealloc(PyObject *object) {
    rota_session_destroy(((session_object *)object)->session);
    free_object(object);
}

static PyObject *session_close(PyObject *object, PyObject *unused) {
    (void)unused;
    session_object *self = (session_object *)object;
    self->is_closed = true;
    tidy_session(self);
    Py_RETURN_NONE;
}

static PyObject *session_check_is_open(PyObject *object, PyObject *unused) {
    (void)unused;
    session_object *self;
    return to_session(object, (void *)&self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *make_session(const rota_program *program, bool is_own) {
    session_object *self = (session_object *)PyType_GenericAlloc(session_type, 0);
    if (!self)
        return NULL;
    self->is_own = is_own;
    rota_error error;
    if (rota_session_create(program, &self->session, &error) == ROTA_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&error);
}

PyObject *program_own_session(PyObject *object, PyObject *unused) {
    (void)unused;
    const program_object *self = (program_object *)object;
    bool has_one = !self->host && rota_keeps_state(self->program);
    return has_one ? make_session(self->program, true) : Py_NewRef(Py_None);
}

PyObject *program_new_session(PyObject *object, PyObject *unused) {
    (void)unused;
    return make_session(((program_object *)object)->program, false);
}

static PyObject *copy_far_state(const program_object *view, const arrays *pieces, bool inwards) {
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = (inwards ? rota_resident_set_named_state : rota_resident_get_named_state)(
        view->host ? view->host->resident : NULL, pieces->named, pieces->count, ROTA_NO_DEADLINE,
        &error);
    PyEval_RestoreThread(thread);
    return none_or_raise(status, &error);
}

static PyObject *copy_state(session_object *self, const rota_program *program, const arrays *pieces,
                            bool inwards) {
    claim turn = claim_on(self, inwards);
    if (!take_turns(&turn, 1, ROTA_NO_DEADLINE))
        return NULL;
    rota_error error;
    rota_status status = (inwards ? rota_session_set_state : rota_session_get_state)(
        self->session, program, pieces->named, pieces->count, &error);
    end_turns(&turn, 1);
    tidy_session(self);
    return none_or_raise(status, &error);
}

PyObject *program_copy_state(PyObject *object, PyObject *args) {
    const program_object *self = (program_object *)object;
    session_object *session;
    PyObject *dict;
    int inwards;
    if (!PyArg_ParseTuple(args, "O&O!p", to_session, &session, &PyDict_Type, &dict, &inwards))
        return NULL;
    arrays pieces;
    PyObject *result = NULL;
    if (hold_dict(&pieces, &self->program->state, dict, !inwards))
        result = session ? copy_state(session, self->program, &pieces, inwards)
                         : copy_far_state(self, &pieces, inwards);
    release_arrays(&pieces);
    return result;
}

/* A session that an upgrade has left with other names or types takes on the new ones. */
static rota_status reset(session_object *self, const rota_program *program, rota_error *error) {
    if (self->session->state_hash == program->state_hash)
        return rota_session_reset(self->session, program, error);
    rota_session *fresh;
    ROTA_TRY(rota_session_create(program, &fresh, error));
    rota_session_destroy(self->session);
    self->session = fresh;
    return ROTA_OK;
}

PyObject *program_reset(PyObject *object, PyObject *session) {
    session_object *self;
    if (!to_session(session, (void *)&self))
        return NULL;
    if (!self)
        Py_RETURN_NONE;
    claim turn = claim_on(self, true);
    if (!take_turns(&turn, 1, ROTA_NO_DEADLINE))
        return NULL;
    rota_error error;
    rota_status status = reset(self, ((program_object *)object)->program, &error);
    end_turns(&turn, 1);
    tidy_session(self);
    return none_or_raise(status, &error);
}

static PyMethodDef methods[] = {
    {"check_is_open", session_check_is_open, METH_NOARGS, NULL},
    {"close", session_close, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"is_own", T_BOOL, offsetof(session_object, is_own), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, session_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

PyType_Spec session_spec = {"rota._native.Session", sizeof(session_object), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
