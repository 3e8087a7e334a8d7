/* A program in this process gets a mapper for each concurrent map, and keeps them. Its statistics
 * are the sum of theirs and of its direct calls. */
#include "native.h"

#include <math.h>

struct kept_mapper {
    rota_mapper *mapper;
    const program_object *owner;
    kept_mapper *next;
    unsigned forks; /* a forked child cannot use its parent's */
    bool is_busy;
};

static kept_mapper *make_mapper(program_object *owner) {
    lineage *line = owner->lineage;
    rota_error error = {ROTA_NO_MEMORY, "out of memory"};
    kept_mapper *kept = PyMem_Malloc(sizeof *kept);
    if (kept)
        *kept = (kept_mapper){NULL, owner, line->mappers, fork_count};
    if (kept && rota_mapper_create(owner->program, line->pool, &kept->mapper, &error) == ROTA_OK)
        return line->mappers = kept;
    PyMem_Free(kept);
    raise_error(&error);
    return NULL;
}

rota_mapper *take_mapper(program_object *owner) {
    kept_mapper *kept = owner->lineage->mappers;
    while (kept && (kept->owner != owner || kept->is_busy || kept->forks != fork_count))
        kept = kept->next;
    if (!kept && !(kept = make_mapper(owner)))
        return NULL;
    kept->is_busy = true;
    return kept->mapper;
}

void return_mapper(program_object *owner, const rota_mapper *mapper) {
    for (kept_mapper *kept = owner->lineage->mappers; kept; kept = kept->next)
        kept->is_busy &= kept->mapper != mapper;
}

void add_mapper(call_totals *totals, rota_mapper *mapper) {
    rota_group_stats stats = {sizeof stats};
    rota_group_get_stats(rota_mapper_group(mapper), &stats, NULL);
    totals->calls += stats.completed + stats.failed;
    totals->failures += stats.failed;
    totals->steps += stats.iterations;
    totals->member_steps += round(stats.mean_vector * (double)stats.iterations);
}

void destroy_mappers(program_object *owner) {
    for (kept_mapper **link = &owner->lineage->mappers, *kept; (kept = *link);) {
        if (kept->owner != owner) {
            link = &kept->next;
            continue;
        }
        *link = kept->next;
        add_mapper(&owner->lineage->totals, kept->mapper);
        rota_mapper_destroy(kept->mapper);
        PyMem_Free(kept);
    }
}

static bool has_batches(const rota_program *program) {
    for (size_t i = 0; i < program->entry_count; i++)
        if (program->entries[i].is_batched || program->entries[i].kind == ROTA_KIND_ITERATIVE)
            return true;
    return false;
}

PyObject *program_stats(PyObject *object, PyObject *unused) {
    (void)unused;
    const program_object *self = (program_object *)object;
    if (self->host)
        return PyErr_Format(PyExc_ValueError, "the program is a resident's");
    call_totals totals = self->lineage->totals;
    size_t instances = self->instance_count;
    for (const kept_mapper *kept = self->lineage->mappers; kept; kept = kept->next) {
        add_mapper(&totals, kept->mapper);
        instances += kept->owner == self;
    }
    return Py_BuildValue(has_batches(self->program) ? "{sK sK sn sI sK sd}" : "{sK sK sn sI}",
                         "calls", totals.calls, "failures", totals.failures, "instances",
                         (Py_ssize_t)instances, "threads", rota_pool_threads(self->lineage->pool),
                         "steps", totals.steps, "mean_batch",
                         totals.steps ? totals.member_steps / (double)totals.steps : 0);
}
