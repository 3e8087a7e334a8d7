/* rota._native: the part of the binding that must be fast. It knows arrays only through the buffer
 * protocol, and leaves pytrees and conversions to Python. python/rota/_native.pyi describes it. */
#ifndef ROTA_PYTHON_NATIVE_H
#define ROTA_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "batch/map.h"
#include "program/instance.h"
#include "resident/resident.h"

#include <pthread.h>

enum {
    /* Taking the GIL back can cost a whole switch interval, so a shorter call keeps it. */
    RELEASE_GIL_NS = 25 * 1000,
    /* A long wait comes back this often, to let signal handlers run. */
    SLICE_NS = 20 * 1000 * 1000,
};

/* Python's side of an entry. */
typedef struct entry_glue {
    PyObject *dtypes;   /* a tuple: an input with this very dtype needs no conversion */
    PyObject *convert;  /* (index, value) -> an array of the input's type */
    PyObject *makers;   /* a tuple: each makes an empty output */
    uint64_t last_time; /* of a call, in nanoseconds; 0 before the first */
} entry_glue;

typedef struct turn {
    pthread_mutex_t lock;
    pthread_t holder;
    unsigned forks;
} turn;

/* Under the GIL. False means that an exception is set. */
void init_turn(turn *self);
bool take_turn(turn *self, rota_deadline deadline);
void end_turn(turn *self);

typedef struct kept_mapper kept_mapper;

typedef struct mapper_totals {
    size_t mappers;
    unsigned long long calls, failures, steps;
    double member_steps;
} mapper_totals;

/* A resident has one batcher, so its maps take turns. */
typedef struct resident_object {
    PyObject_HEAD
    rota_resident *resident;
    turn turn;
    rota_mapper *mapper;
    rota_program *mapped; /* the version that the mapper was made for */
    mapper_totals totals; /* apart from that mapper's */
} resident_object;

/* Fields change only under the GIL. */
typedef struct program_object {
    PyObject_HEAD
    rota_program *program;
    resident_object *host; /* if the program only describes a resident's */
    PyObject *pool_owner;
    rota_pool *pool;
    entry_glue *glue;

    /* A plain function gets an instance for each concurrent call. One with state has a single
     * instance, and calls take turns. */
    rota_instance **idle;
    size_t idle_count, instance_count;
    turn turn;

    kept_mapper *mappers;

    unsigned long long calls, failures; /* apart from the mappers' */
} program_object;

extern PyType_Spec program_spec, resident_spec, show_spec;
extern PyObject *program_type;
extern PyObject *dtype_name;
extern unsigned fork_count;
extern unsigned long main_thread;

#define POOL_CAPSULE "rota.pool"

/* Raises the rota.Error that goes with the status, and returns null. */
PyObject *raise_error(const rota_error *error);

/* Null means that an exception is set. */
rota_instance *take_instance(program_object *self, rota_deadline deadline);
void return_instance(program_object *self, rota_instance *instance);

PyObject *program_call(PyObject *object, PyObject *const *args, Py_ssize_t count);
PyObject *program_map(PyObject *object, PyObject *args);
PyObject *program_copy_state(PyObject *object, PyObject *args);
PyObject *program_copy_run(PyObject *object, PyObject *args);

/* Returns a result, or null with an exception set. */
typedef PyObject *copier(void *context, const rota_tensor *tensors, size_t count, bool inwards);

/* Has `act` copy to or from a list of arrays, as tensors of these ports. */
PyObject *copy_arrays(void *context, const rota_buffers *ports, PyObject *arrays, bool inwards,
                      copier *act);

/* A list of (name, element type, shape). */
PyObject *describe_ports(const rota_buffers *buffers);

/* Takes over `program`. */
PyObject *make_view(resident_object *host, rota_program *program);

/* `tensors` are the inputs and then the outputs. False means that an exception is set. */
bool call_resident(resident_object *owner, const rota_entry *entry, entry_glue *glue,
                   const rota_tensor *tensors, rota_deadline deadline);

/* Takes over `item`. After any failure `*list` is null. */
void append(PyObject **list, PyObject *item);

void add_mapper(mapper_totals *totals, rota_mapper *mapper);
mapper_totals add_up_mappers(const program_object *owner);
void destroy_mappers(program_object *owner);

static inline bool is_main_thread(void) {
    return (unsigned long)pthread_self() == main_thread;
}

/* If this returns true, Ctrl-C requests `interrupted` until `unwatch_interrupts`. No Python code
 * may run on this thread between the two. */
bool watch_interrupts(void);
void unwatch_interrupts(void);
extern rota_cancel interrupted;

#endif
