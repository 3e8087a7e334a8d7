/* Program.map: a stack of requests through a mapper, with the GIL taken back for callbacks. */
#include "native.h"

#include "base/clock.h"

#include <math.h>

enum {
    /* Taking the GIL can cost a switch interval of 5 ms, so this often costs at most 5%. */
    CHECK_IN_NS = 100 * 1000 * 1000
};

/* A program gets one for each concurrent map. */
struct kept_mapper {
    rota_mapper *mapper;
    kept_mapper *next;
    unsigned forks; /* a forked child cannot use its parent's */
    bool is_busy;
};

static kept_mapper *take_mapper(program_object *owner) {
    kept_mapper *kept = owner->mappers;
    while (kept && (kept->is_busy || kept->forks != fork_count))
        kept = kept->next;
    if (!kept) {
        rota_error error = {ROTA_NO_MEMORY, "out of memory"};
        kept = PyMem_Malloc(sizeof *kept);
        if (!kept || rota_mapper_create(owner->program, owner->pool, &kept->mapper, &error)) {
            PyMem_Free(kept);
            raise_error(&error);
            return NULL;
        }
        kept->next = owner->mappers;
        kept->forks = fork_count;
        owner->mappers = kept;
    }
    kept->is_busy = true;
    return kept;
}

void destroy_mappers(program_object *owner) {
    for (kept_mapper *kept; (kept = owner->mappers);) {
        owner->mappers = kept->next;
        rota_mapper_destroy(kept->mapper);
        PyMem_Free(kept);
    }
}

void add_mapper(mapper_totals *totals, rota_mapper *mapper) {
    rota_group_stats stats = {sizeof stats};
    rota_group_get_stats(rota_mapper_group(mapper), &stats, NULL);
    totals->mappers++;
    totals->calls += stats.completed + stats.failed;
    totals->failures += stats.failed;
    totals->steps += stats.iterations;
    totals->member_steps += round(stats.mean_vector * (double)stats.iterations);
}

mapper_totals add_up_mappers(const program_object *owner) {
    mapper_totals totals = {0};
    for (const kept_mapper *kept = owner->mappers; kept; kept = kept->next)
        add_mapper(&totals, kept->mapper);
    return totals;
}

static rota_status make_far_batcher(void *resident, const rota_batcher_options *options,
                                    rota_batcher **batcher, rota_error *error) {
    return rota_resident_create_batcher(resident, options, batcher, error);
}

static rota_status fit_far_mapper(resident_object *host, rota_program *program, rota_error *error) {
    ROTA_TRY(rota_resident_check(host->resident, error));
    if (host->mapper && host->mapped == program)
        return ROTA_OK;
    if (host->mapper)
        add_mapper(&host->totals, host->mapper);
    rota_mapper_destroy(host->mapper);
    rota_program_release(host->mapped);
    rota_program_retain(host->mapped = program);
    return rota_mapper_create_with(program, make_far_batcher, host->resident, &host->mapper, error);
}

typedef struct mapping {
    PyObject *on_failure, *on_step, *on_progress;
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

/* Takes over a callback's result. Returns whether nothing has raised. */
static bool go_on_after(mapping *self, PyObject *result) {
    bool goes_on = result && PyErr_CheckSignals() == 0;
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

static PyObject *run_on(rota_mapper *mapper, mapping *self, rota_map map) {
    map.context = self;
    map.on_failure = on_failure;
    map.on_step = self->on_step == Py_None ? NULL : on_step;
    map.on_turn = self->on_progress != Py_None || is_main_thread() ? on_turn : NULL;
    self->next_check_in = rota_after(CHECK_IN_NS);
    leave_python(self);
    map.cancel = self->watches ? &interrupted : NULL;
    rota_error error;
    rota_status status = rota_mapper_run(mapper, &map, &error);
    enter_python(self);
    if (PyErr_Occurred() || PyErr_CheckSignals() != 0)
        return NULL;
    if (status != ROTA_OK && status != ROTA_CANCELLED && status != ROTA_EXPIRED)
        return raise_error(&error);
    return PyBool_FromLong(status != ROTA_CANCELLED);
}

static PyObject *run(program_object *owner, mapping *self, rota_map map) {
    resident_object *host = owner->host;
    if (!host) {
        kept_mapper *kept = take_mapper(owner);
        if (!kept)
            return NULL;
        PyObject *result = run_on(kept->mapper, self, map);
        kept->is_busy = false;
        return result;
    }
    if (!take_turn(&host->turn, map.deadline))
        return NULL;
    rota_error error;
    PyObject *result = fit_far_mapper(host, owner->program, &error) == ROTA_OK
                           ? run_on(host->mapper, self, map)
                           : raise_error(&error);
    end_turn(&host->turn);
    return result;
}

/* `views` and `stacks` have room for every port. */
static bool view_stacks(const rota_entry *batching, PyObject *arrays, size_t count,
                        Py_buffer *views, void **stacks) {
    size_t inputs = batching->inputs.count;
    for (size_t i = 0; i < inputs + batching->outputs.count; i++) {
        PyObject *array = PyList_GetItem(arrays, (Py_ssize_t)i);
        if (!array ||
            PyObject_GetBuffer(array, &views[i], i < inputs ? PyBUF_SIMPLE : PyBUF_WRITABLE) != 0)
            return false;
        const rota_buffer *port =
            i < inputs ? &batching->inputs.items[i] : &batching->outputs.items[i - inputs];
        size_t size;
        if (__builtin_mul_overflow(count, port->size, &size) || size != (size_t)views[i].len)
            return PyErr_Format(PyExc_ValueError, "stack %zu has the wrong size", i) != NULL;
        stacks[i] = views[i].buf;
    }
    return true;
}

PyObject *program_map(PyObject *object, PyObject *args) {
    program_object *owner = (program_object *)object;
    PyObject *arrays;
    Py_buffer has_ended;
    unsigned long long max_steps;
    unsigned long long deadline;
    mapping self = {0};
    if (!PyArg_ParseTuple(args, "O!w*KKOOO", &PyList_Type, &arrays, &has_ended, &max_steps,
                          &deadline, &self.on_failure, &self.on_step, &self.on_progress))
        return NULL;
    const rota_entry *batching = owner->program->main;
    size_t count = (size_t)has_ended.len;
    size_t ports = batching->inputs.count + batching->outputs.count;
    Py_buffer *views = PyMem_Calloc(ports + 1, sizeof *views);
    void **stacks = (void **)PyMem_Calloc(ports + 1, sizeof *stacks);
    PyObject *result = NULL;
    if (!views || !stacks)
        PyErr_NoMemory();
    else if (view_stacks(batching, arrays, count, views, stacks))
        result = run(owner, &self, (rota_map){count, stacks, has_ended.buf, max_steps, deadline});
    for (size_t i = 0; views && i < ports; i++)
        PyBuffer_Release(&views[i]);
    PyBuffer_Release(&has_ended);
    PyMem_Free(views);
    PyMem_Free((void *)stacks);
    return result;
}
