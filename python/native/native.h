/* rota._native: the part of the binding that must be fast. It knows arrays only through the buffer
 * protocol, and leaves pytrees and conversions to Python. python/rota/_native.pyi describes it.
 *
 * Fields change only under the GIL. A null or false result means that an exception is set. */
#ifndef ROTA_PYTHON_NATIVE_H
#define ROTA_PYTHON_NATIVE_H

#include "arrays.h"
#include "turns.h"

#include "batch/map.h"
#include "program/instance.h"
#include "program/session.h"
#include "program/sizes.h"
#include "resident/resident.h"

enum {
    /* Taking the GIL back can cost a whole switch interval, so a shorter call keeps it. */
    RELEASE_GIL_NS = 25 * 1000,
    /* A long wait comes back this often, to let signal handlers run. */
    SLICE_NS = 20 * 1000 * 1000,
};

/* Python's side of an entry: the attributes of a LoadedEntry. */
typedef struct entry_glue {
    PyObject *dtypes;  /* a tuple: an input with this very dtype needs no conversion */
    PyObject *convert; /* (index, value) -> an array of the input's type */
    PyObject *makers;  /* a tuple: each makes an empty output, given its shape if that varies */
    PyObject *leaves;  /* (args, kwargs) -> a value for each input */
    PyObject *build;   /* (outputs) -> the result */
    bool takes_leaves, gives_leaf; /* so that a plain call needs neither of those two */

    uint64_t last_time;     /* of a call, in nanoseconds; 0 before the first */
    rota_sizes timed_sizes; /* of that call */
} entry_glue;

typedef struct call_totals {
    unsigned long long calls, failures, steps;
    double member_steps;
} call_totals;

/* A resident's one batcher. A map has it alone, and calls share it. */
typedef struct far_batcher {
    turns turns;
    rota_mapper *mapper;
    rota_program *program; /* the version that the mapper was made for */
    rota_batcher *batcher; /* the mapper's, as is the driver */
    rota_driver *driver;

    /* Without the GIL: one of the waiting callers runs the driver for all. */
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    bool is_driven;
} far_batcher;

typedef struct resident_object {
    PyObject_HEAD
    rota_resident *resident;
    far_batcher batching;
    size_t session_calls; /* under way */
    call_totals totals;   /* apart from the present mapper's */
} resident_object;

typedef struct kept_mapper kept_mapper;

/* What a program in this process hands on to its versions with other parameters. */
typedef struct lineage {
    size_t references;
    PyObject *pool_owner;
    rota_pool *pool;
    kept_mapper *mappers;
    call_totals totals; /* apart from those mappers' */
} lineage;

/* One version of a program. */
typedef struct program_object {
    PyObject_HEAD
    rota_program *program;
    resident_object *host; /* if the program only describes a resident's */
    lineage *lineage;      /* or else */

    entry_glue *glue;
    PyObject *indices; /* a dict: each entry's, by its name */

    /* There is an instance for each concurrent call. */
    rota_instance **idle;
    size_t idle_count, instance_count;
} program_object;

/* A state: a client's, or the program's own if that is in this process. */
typedef struct session_object {
    PyObject_HEAD
    rota_session *session;
    turns turns;
    bool is_own, is_closed;
    bool is_marked; /* while a map gathers its sessions */
} session_object;

/* module.c */

extern PyType_Spec program_spec, session_spec, callee_spec, module_spec, resident_spec, show_spec,
    block_spec;
extern PyTypeObject *program_type, *session_type;
extern PyObject *dtype_name, *version_name, *native_name;
extern unsigned fork_count;
extern unsigned long main_thread;

#define POOL_CAPSULE "rota.pool"

/* These raise the rota.Error that goes with the status. */
PyObject *raise_error(const rota_error *error);
bool refuse(rota_status status, const char *message);
PyObject *none_or_raise(rota_status status, const rota_error *error);

void free_object(PyObject *object);

static inline bool is_main_thread(void) {
    return (unsigned long)pthread_self() == main_thread;
}

/* interrupts.c. If this returns true, Ctrl-C requests `interrupted` until `unwatch_interrupts`. No
 * Python code may run on this thread between the two. */
bool watch_interrupts(void);
void unwatch_interrupts(void);
extern rota_cancel interrupted;

/* program.c. These two take over `program`. */

PyObject *make_view(resident_object *host, rota_program *program);
PyObject *make_successor(const program_object *before, rota_program *program);

rota_instance *take_instance(program_object *self);

static inline void return_instance(program_object *self, rota_instance *instance) {
    self->idle[self->idle_count++] = instance;
}

/* glue.c */

PyObject *program_attach(PyObject *object, PyObject *entries);
void free_glue(program_object *self);

/* The attached entry that has this index. */
const rota_entry *entry_at(const program_object *self, PyObject *index);

/* callee.c */

PyObject *forget_entries(PyObject *module, PyObject *unused);

/* describe.c */

/* Takes over `item`. After any failure `*list` is null. */
void append(PyObject **list, PyObject *item);

PyObject *describe_shape(rota_type type);

/* A list of (name, element type, shape, axes). */
PyObject *describe_ports(const rota_buffers *buffers);

PyObject *program_describe(PyObject *object, PyObject *unused);
PyObject *program_output_shapes(PyObject *object, PyObject *args);

/* session.c */

/* A converter for "O&": None is null, and a closed session is refused. */
int to_session(PyObject *object, void *session);

/* Calls of a client's session take turns even if they only read. */
static inline claim claim_on(session_object *self, bool writes) {
    return (claim){&self->turns, writes || !self->is_own};
}

/* After a claim has ended: frees the state of a closed session that nobody has any more. */
void tidy_session(session_object *self);

PyObject *program_own_session(PyObject *object, PyObject *unused);
PyObject *program_new_session(PyObject *object, PyObject *unused);
PyObject *program_copy_state(PyObject *object, PyObject *args);
PyObject *program_reset(PyObject *object, PyObject *session);

/* params.c and files.c */

PyObject *program_get_params(PyObject *object, PyObject *args);
PyObject *program_with_params(PyObject *object, PyObject *args);
PyObject *program_upgrade_params(PyObject *object, PyObject *args);
PyObject *quantize_weights(PyObject *module, PyObject *args);
PyObject *program_read_tensors(PyObject *object, PyObject *args);
PyObject *program_write_tensors(PyObject *object, PyObject *args);
PyObject *program_save(PyObject *object, PyObject *args);

/* call.c */

typedef struct call {
    program_object *owner;
    const rota_entry *entry;
    entry_glue *glue;
    session_object *session; /* null for a resident's own state, or if the entry uses none */
    rota_deadline deadline;
    Py_buffer *views; /* inputs, then outputs */
    rota_tensor *tensors;
    size_t view_count;
    rota_sizes sizes;
    bool checks_finite, has_had_turn;
    rota_error error;
} call;

static inline rota_session *state_of(const call *self) {
    return self->session ? self->session->session : NULL;
}

/* Returns a tuple of the outputs. */
PyObject *call_entry(program_object *owner, const rota_entry *entry, session_object *session,
                     PyObject *leaves, rota_deadline deadline, bool checks_finite);
PyObject *program_call(PyObject *object, PyObject *args);

/* How long the call should take, by an earlier one that was no smaller; or UINT64_MAX. */
uint64_t expected_time(const call *self);
void note_time(const call *self, uint64_t elapsed);

/* The ways to run a call that has its turns. Each gives its status, and either fills in `error` or
 * sets an exception. */
rota_status call_by_mapper(call *self);  /* map.c */
rota_status call_by_task(call *self);    /* task.c */
rota_status call_by_batcher(call *self); /* far_batcher.c */

PyObject *program_copy_run(PyObject *object, PyObject *args);

/* mappers.c and far_batcher.c */

/* A mapper in this process that nobody else has, until it is returned. */
rota_mapper *take_mapper(program_object *owner);
void return_mapper(program_object *owner, const rota_mapper *mapper);
void destroy_mappers(program_object *owner);

void add_mapper(call_totals *totals, rota_mapper *mapper);
PyObject *program_stats(PyObject *object, PyObject *unused);

void init_far_batcher(far_batcher *self);

/* Whether the resident's mapper is for this version. If not, fitting it needs a writer's turn. */
static inline bool has_far_mapper(const program_object *view) {
    return view->host->batching.mapper && view->host->batching.program == view->program;
}
rota_mapper *fit_far_mapper(const program_object *view);

/* Lets go of an older version, unless the batcher is in use. */
void drop_far_batcher(resident_object *host);

/* stacks.c and map.c */

/* Where a map's requests lie. */
typedef struct stacks {
    Py_buffer *views;
    size_t view_count;
    void **places;
    rota_sizes *sizes;
} stacks;

/* Points `map`, which has its entry and a count above 0, at a list with a stack for each port.
 * Release them even after a failure. */
bool hold_stacks(stacks *self, PyObject *list, rota_map *map);
void release_stacks(stacks *self);

PyObject *program_map(PyObject *object, PyObject *args);

/* variants.c */

PyObject *program_variants(PyObject *object, PyObject *unused);
PyObject *program_call_variant(PyObject *object, PyObject *args);

#endif
