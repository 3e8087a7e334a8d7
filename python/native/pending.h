/* Stands in for what batchers and residents do not offer yet, and refuses what would need it. */
#ifndef ROTA_PYTHON_PENDING_H
#define ROTA_PYTHON_PENDING_H

#define NOT_YET(error, what) rota_fail(error, ROTA_UNSUPPORTED, what " is not supported yet")

typedef struct pending_map {
    size_t count;
    void *const *stacks;
    bool *has_ended;
    uint64_t max_steps;
    rota_deadline deadline;
    const rota_cancel *cancel;
    void *context;
    bool (*on_step)(void *context, size_t index);
    bool (*on_failure)(void *context, size_t index, rota_status status, const char *message);
    bool (*on_turn)(void *context, size_t ended);
    const rota_entry *entry;
    rota_sizes sizes;
    const rota_sizes *each_sizes;
    void *const *places;
    rota_session *session;
    rota_session *const *sessions;
} pending_map;

static inline rota_status pending_run(rota_mapper *mapper, const pending_map *map,
                                      rota_error *error) {
    if (map->entry != map->entry->program->main || map->entry->size_count || map->session ||
        map->sessions)
        return NOT_YET(error, "such a map");
    return rota_mapper_run(mapper,
                           &(rota_map){map->count, map->stacks, map->has_ended, map->max_steps,
                                       map->deadline, map->cancel, map->context, map->on_step,
                                       map->on_failure, map->on_turn},
                           error);
}
#define rota_map pending_map
#define rota_mapper_run pending_run

static inline rota_status rota_task_fill(rota_task *task, const rota_tensor *in, size_t n,
                                         const rota_tensor *out, size_t m, rota_error *error) {
    ROTA_TRY(rota_check_tensors(&task->entry->inputs, in, n, "input", error));
    ROTA_TRY(rota_check_tensors(&task->entry->outputs, out, m, "output", error));
    rota_copy_ports(&task->entry->inputs, rota_task_inputs(task), in);
    return ROTA_OK;
}
#define rota_task_read(task, out)                                                                  \
    rota_copy_ports(&(task)->entry->outputs, out, rota_task_outputs(task))
#define rota_task_set_session(task, session, error) NOT_YET(error, "a session on a resident")
#define rota_resident_set_params(resident, named, count, options, error)                           \
    ((void)(resident), (void)(named), (void)(options), NOT_YET(error, "that"))

#endif
