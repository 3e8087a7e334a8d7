/* The executor of a program that can be placed, on a member of a fleet. */
#include "service/placed.h"

#include "base/checked.h"
#include "placement/timing.h"
#include "resident/schedule.h"
#include "service/placed_calls.h"

#include <stdlib.h>

typedef struct placed_executor {
    executor base;
    inbox *loop;
    call_router router;
} placed_executor;

static placed_executor *placed_of(executor *base) {
    return ROTA_CONTAINER(base, placed_executor, base);
}

json_t *shared_settings(json_t *all) {
    static const char *const keys[] = {"rate",     "alone",          "timeout",
                                       "queue",    "memory",         "durable",
                                       "sessions", "session-memory", "session-idle"};
    json_t *shared = json_object();
    for (size_t i = 0; i < ROTA_COUNT(keys); i++)
        json_object_set_new(shared, keys[i], json_string(record_text(all, keys[i])));
    if (strcmp(record_text(all, "backend"), "wasm") == 0)
        json_object_set_new(shared, "backend", json_string("wasm"));
    return shared;
}

program_version version_for_fleet(const store *disk, const char *name, json_t *record,
                                  const settings *chosen, rota_program *program, store_path *file) {
    const rota_resident_options *worker = &chosen->resident;
    *file = path_in_store(disk, "programs", record_text(record, "file"));
    return (program_version){name,
                             record_text(record, "file"),
                             file->text,
                             program,
                             worker->policy == ROTA_CONTINUOUS ? ROTA_BACK_TO_BACK
                                                               : worker->period_ns,
                             chosen->alone,
                             shared_settings(json_object_get(record, "settings")),
                             program->has_sessions ? chosen->sessions : (session_limits){0}};
}

static void submit(executor *base, executor_call *call) {
    route_call(&placed_of(base)->router, call);
}

static void cancel(executor *base, executor_call *call) {
    (void)base;
    cancel_routed_call(call);
}

static executor_status get_status(executor *base, const rota_resident_status *worker) {
    (void)worker;
    const call_router *router = &placed_of(base)->router;
    hosted_status now = hosted_get_status(router->hosted);
    rota_group_stats group = {sizeof group};
    if (router->runner.batcher)
        rota_group_get_stats(rota_batcher_group(router->runner.batcher), &group, NULL);
    return (executor_status){now.role,
                             now.refusal,
                             now.has_runs,
                             now.runs,
                             now.overruns,
                             now.queued,
                             now.active + router->direct_rows,
                             now.steps + group.iterations,
                             now.steps +
                                 (uint64_t)(group.mean_vector * (double)group.iterations + 0.5),
                             now.failure,
                             now.sessions,
                             now.expired_sessions};
}

static rota_status get_latest(executor *base, char *const *outputs, latest_run *run,
                              rota_error *error) {
    ROTA_TRY(hosted_get_frame(placed_of(base)->router.hosted, outputs, &run->frame, error));
    run->number = run->frame.number;
    run->has_frame = true;
    return ROTA_OK;
}

static rota_status get_state(executor *base, rota_deadline until, blob **state, uint64_t *mark,
                             rota_error *error) {
    return hosted_get_state(placed_of(base)->router.hosted, until, state, mark, error);
}

static void refresh(executor *base) {
    hosted_refresh(placed_of(base)->router.hosted);
}

static rota_status get_sessions(executor *base, const session_id *only, bool wants_states,
                                session_table *into, rota_error *error) {
    (void)wants_states; /* a fleet changes none in place */
    return hosted_get_sessions(placed_of(base)->router.hosted, only, into, error);
}

static rota_status edit_state(executor *base, const state_edit *edit, rota_deadline until,
                              rota_error *error) {
    return hosted_edit_state(placed_of(base)->router.hosted, edit, until, error);
}

static void destroy_batcher(void *batcher) {
    rota_batcher_destroy(batcher);
}

static void close_placed(executor *base, rota_deadline until) {
    placed_executor *self = placed_of(base);
    fleet_detach(self->router.hosted, until);
    if (self->router.runner.batcher)
        inbox_call(self->loop, destroy_batcher, self->router.runner.batcher);
    close_row_runner(&self->router.runner);
    free(self);
}

static const executor_methods methods = {submit,  cancel,       get_status,   get_latest, get_state,
                                         refresh, close_placed, get_sessions, edit_state};

/* The engine calls writers of the shared state by itself. */
static bool needs_batcher(const rota_program *program) {
    bool needs = program->has_sessions;
    for (size_t i = 0; i < program->entry_count; i++)
        needs |= !program->entries[i].is_stage && !program->entries[i].writes_state;
    return needs;
}

static rota_status open_runner(row_runner *runner, const executor_options *options,
                               rota_error *error) {
    if (!needs_batcher(options->program))
        return ROTA_OK;
    ROTA_TRY(open_row_runner(runner, options->program, error));
    rota_batcher_options batching = options->settings->batcher;
    batching.driver = options->driver;
    batching.capacity = (uint32_t)rota_min(batching.capacity + MAX_CALLS_OUT, ROTA_MAX_CAPACITY);
    return rota_resident_create_batcher(options->resident, &batching, &runner->batcher, error);
}

static rota_status attach(fleet *in, call_router *router, const executor_options *options,
                          rota_error *error) {
    ROTA_TRY(open_runner(&router->runner, options, error));
    store_path file;
    store_path show = path_in_store(options->store, "show", options->name);
    attachment given = {version_for_fleet(options->store, options->name, options->record,
                                          options->settings, options->program, &file),
                        show.text,
                        options->resident,
                        options->journal,
                        options->settings->is_durable,
                        options->extras,
                        options->sessions,
                        router->runner.batcher,
                        options->on_failed_run,
                        options->context};
    rota_status status = fleet_attach(in, &given, &router->hosted, error);
    json_decref(given.version.settings);
    return status;
}

rota_status open_placed_executor(fleet *in, const executor_options *options, executor **opened,
                                 rota_error *error) {
    placed_executor *self = malloc(sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    *self = (placed_executor){{&methods, true}, options->loop};
    rota_status status = attach(in, &self->router, options, error);
    if (status == ROTA_OK)
        *opened = &self->base;
    else
        close_placed(&self->base, ROTA_NO_WAIT);
    return status;
}
