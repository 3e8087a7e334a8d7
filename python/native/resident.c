/* The Resident type: a worker and its controls. Calls go through the Program that `view` gives. */
#include "native.h"

#include "base/checked.h"

#include <stdio.h>
#include <string.h>

static rota_resident *resident_of(PyObject *object) {
    return ((resident_object *)object)->resident;
}

static void print_output(void *context, rota_news news, const char *text) {
    (void)context;
    if (news == ROTA_NEWS_OUTPUT)
        fprintf(stderr, "%s\n", text);
}

static void resident_dealloc(PyObject *object) {
    resident_object *self = (resident_object *)object;
    PyThreadState *thread = PyEval_SaveThread();
    rota_mapper_destroy(self->batching.mapper);
    rota_resident_destroy(self->resident);
    PyEval_RestoreThread(thread);
    rota_program_release(self->batching.program);
    free_object(object);
}

static PyObject *resident_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {
        "",          "",        "backend",    "is_stopped",  "policy",       "period_ns",
        "nodes",     "threads", "timeout_ns", "snapshot_ns", "most_crashes", "memory_bytes",
        "cpu_share", "nice",    "is_idle",    "cpus",        "tasks",        "idle_ns",
        NULL};
    const char *source;
    const char *cpus;
    Py_ssize_t size;
    Py_ssize_t cpus_size;
    int is_path;
    int is_stopped;
    int is_idle;
    /* In a process that began without standard error, descriptor 2 is some other file. */
    bool may_print = PySys_GetObject("__stderr__") != Py_None;
    rota_resident_options options = {sizeof options, .on_news = may_print ? print_output : NULL};
    rota_limits *limits = &options.limits;
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "y#pspiKIIKKIKdipy#IK", names, &source, &size, &is_path,
            &options.backend, &is_stopped, &options.policy, &options.period_ns, &options.nodes,
            &options.threads, &options.timeout_ns, &options.snapshot_ns, &options.most_crashes,
            &limits->memory_bytes, &limits->cpu_share, &limits->nice, &is_idle, &cpus, &cpus_size,
            &options.tasks, &options.idle_ns))
        return NULL;
    options.is_stopped = is_stopped;
    limits->is_idle = is_idle;
    memcpy(&limits->cpus, cpus, rota_min((size_t)cpus_size, sizeof limits->cpus));
    resident_object *self = (resident_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    init_far_batcher(&self->batching);
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = is_path ? rota_resident_create(source, &options, &self->resident, &error)
                                 : rota_resident_create_memory(source, (size_t)size, &options,
                                                               &self->resident, &error);
    PyEval_RestoreThread(thread);
    if (status == ROTA_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&error);
}

static PyObject *resident_view(PyObject *object, PyObject *unused) {
    (void)unused;
    rota_error error;
    if (rota_resident_check(resident_of(object), &error) != ROTA_OK)
        return raise_error(&error);
    drop_far_batcher((resident_object *)object);
    return make_view((resident_object *)object, rota_resident_program(resident_of(object)));
}

static rota_status resume(rota_resident *resident, rota_deadline until, rota_error *error) {
    (void)until;
    return rota_resident_resume(resident, error);
}

static PyObject *resident_control(PyObject *object, PyObject *args) {
    static const struct {
        const char *name;
        rota_status (*act)(rota_resident *, rota_deadline, rota_error *);
    } actions[] = {{"start", rota_resident_start},
                   {"stop", rota_resident_stop},
                   {"halt", rota_resident_halt},
                   {"resume", resume},
                   {"reset", rota_resident_reset}};
    const char *name;
    unsigned long long until;
    if (!PyArg_ParseTuple(args, "sK", &name, &until))
        return NULL;
    for (size_t i = 0; i < ROTA_COUNT(actions); i++)
        if (strcmp(actions[i].name, name) == 0) {
            rota_error error;
            PyThreadState *thread = PyEval_SaveThread();
            rota_status status = actions[i].act(resident_of(object), until, &error);
            PyEval_RestoreThread(thread);
            return none_or_raise(status, &error);
        }
    return PyErr_Format(PyExc_ValueError, "no action is named %s", name);
}

static PyObject *resident_upgrade(PyObject *object, PyObject *args) {
    const char *source;
    Py_ssize_t size;
    int is_path;
    int resets;
    rota_upgrade_options options = {sizeof options};
    if (!PyArg_ParseTuple(args, "z#ppK", &source, &size, &is_path, &resets, &options.until))
        return NULL;
    options.resets = resets;
    rota_resident *resident = resident_of(object);
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status =
        !source   ? rota_resident_rollback(resident, &options, &error)
        : is_path ? rota_resident_upgrade(resident, source, &options, &error)
                  : rota_resident_upgrade_memory(resident, source, (size_t)size, &options, &error);
    PyEval_RestoreThread(thread);
    return none_or_raise(status, &error);
}

static PyObject *resident_grant(PyObject *object, PyObject *args) {
    int target;
    PyObject *other = NULL;
    if (!PyArg_ParseTuple(args, "i|O!", &target, Py_TYPE(object), &other))
        return NULL;
    rota_error error;
    return none_or_raise(rota_resident_grant(resident_of(object), (unsigned)target,
                                             other ? resident_of(other) : NULL, &error),
                         &error);
}

static PyObject *resident_await_run(PyObject *object, PyObject *args) {
    unsigned long long number;
    unsigned long long until;
    if (!PyArg_ParseTuple(args, "KK", &number, &until))
        return NULL;
    rota_error error;
    if (rota_resident_check(resident_of(object), &error) != ROTA_OK)
        return raise_error(&error);
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status =
        rota_timeline_wait(rota_resident_runs(resident_of(object)), number, until, NULL);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(status == ROTA_OK);
}

static const char *message_or_null(const rota_error *error) {
    return error->status == ROTA_OK ? NULL : error->message;
}

static PyObject *describe_limits(const rota_limits *held) {
    return Py_BuildValue("{sK sd si sN sy#}", "memory", held->memory_bytes, "cpu_share",
                         held->cpu_share, "nice", held->nice, "idle",
                         PyBool_FromLong(held->is_idle), "cpus", (const char *)&held->cpus,
                         (Py_ssize_t)sizeof held->cpus);
}

static PyObject *describe_counters(rota_resident *resident, const rota_resident_status *status) {
    rota_program *program = rota_resident_program(resident);
    PyObject *counters = PyDict_New();
    for (size_t i = 0; counters && i < program->counter_count; i++) {
        PyObject *count = PyLong_FromUnsignedLongLong(status->counters[i]);
        if (!count || PyDict_SetItemString(counters, program->counter_names[i], count) != 0)
            Py_CLEAR(counters);
        Py_XDECREF(count);
    }
    rota_program_release(program);
    return counters;
}

static PyObject *resident_status(PyObject *object, PyObject *unused) {
    (void)unused;
    const resident_object *self = (resident_object *)object;
    rota_resident_status now = {sizeof now};
    rota_error error;
    if (rota_resident_get_status(self->resident, &now, &error) != ROTA_OK)
        return raise_error(&error);
    call_totals totals = self->totals;
    if (self->batching.mapper)
        add_mapper(&totals, self->batching.mapper);
    return Py_BuildValue(
        "{sK sK sK sd ss ss sN sN sK sz sz sz si sI sK sK sK sd sK sN sI sK sK sK sd sd sd sN ss "
        "sN sK sN}",
        "calls", totals.calls, "failures", totals.failures, "steps", totals.steps, "mean_batch",
        totals.steps ? totals.member_steps / (double)totals.steps : 0, "backend", now.backend,
        "state", rota_run_state_name(now.state), "serving", PyBool_FromLong(now.is_serving),
        "halted", PyBool_FromLong(now.is_halted), "version", now.version, "reason",
        message_or_null(&now.reason), "last_crash", message_or_null(&now.last_crash), "first_fault",
        message_or_null(&now.first_fault), "pid", now.pid, "nodes", now.nodes, "spawns", now.spawns,
        "crashes", now.crashes, "launches", now.launches, "cpu_seconds", (double)now.cpu_ns / 1e9,
        "memory_bytes", now.resident_bytes, "limits", describe_limits(&now.limits), "sandbox",
        now.sandbox, "runs", now.runs, "overruns", now.overruns, "restores", now.restores,
        "snapshot_age_seconds", (double)now.snapshot_age_ns / 1e9, "pause_seconds",
        (double)now.pause_ns / 1e9, "recovery_seconds", (double)now.recovery_ns / 1e9, "counters",
        describe_counters(self->resident, &now), "backend_reason", now.backend_reason, "persistent",
        PyBool_FromLong(now.is_persistent), "device_launches", now.device_launches, "kept_state",
        PyBool_FromLong(now.kept_state));
}

static PyObject *resident_trace(PyObject *object, PyObject *unused) {
    (void)unused;
    rota_trace_record *records = PyMem_Calloc(ROTA_TRACE_LENGTH, sizeof *records);
    if (!records)
        return PyErr_NoMemory();
    rota_program *program = rota_resident_program(resident_of(object));
    size_t count = rota_resident_trace(resident_of(object), records, ROTA_TRACE_LENGTH);
    PyObject *list = PyList_New(0);
    for (const rota_trace_record *each = records; list && each < records + count; each++) {
        const rota_entry *entry = rota_program_entry(program, each->entry);
        append(&list, Py_BuildValue("{sI ss sI ss sK sK}", "ticket", each->ticket, "entry",
                                    entry ? entry->name : "batch", "node", each->node, "status",
                                    rota_status_name(each->status), "began_ns", each->began,
                                    "ended_ns", each->ended));
    }
    rota_program_release(program);
    PyMem_Free(records);
    return list;
}

static PyMethodDef methods[] = {
    {"view", resident_view, METH_NOARGS, NULL},
    {"control", resident_control, METH_VARARGS, NULL},
    {"upgrade", resident_upgrade, METH_VARARGS, NULL},
    {"grant", resident_grant, METH_VARARGS, NULL},
    {"await_run", resident_await_run, METH_VARARGS, NULL},
    {"status", resident_status, METH_NOARGS, NULL},
    {"trace", resident_trace, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, resident_new},
    {Py_tp_dealloc, resident_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec resident_spec = {"rota._native.Resident", sizeof(resident_object), 0,
                             Py_TPFLAGS_DEFAULT, slots};
