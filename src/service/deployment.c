#include "service/deployment.h"

#include "base/clock.h"
#include "base/invariant.h"
#include "base/wait.h"
#include "formats/reserve.h"
#include "service/log.h"
#include "service/request.h"
#include "service/service.h"
#include "store/models.h"

#include <stdlib.h>
#include <unistd.h>

static void hear_news(void *context, rota_news news, const char *text) {
    model *of = context;
    if (news != ROTA_NEWS_UPGRADED)
        log_event(rota_news_name(news), of->name, text);
    if (news == ROTA_NEWS_STOPPED || news == ROTA_NEWS_SERVING || news == ROTA_NEWS_FAILED)
        request_upkeep(of->service);
    if (news != ROTA_NEWS_CRASHED)
        return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    pthread_mutex_lock(&of->lock);
    crash *latest = &of->crashes[of->crash_count++ % KEPT_CRASHES];
    latest->time = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    rota_error_set(&latest->cause, ROTA_CRASHED, "%s", text);
    pthread_mutex_unlock(&of->lock);
}

/* Every resident gets its options here, so this is where --wasm-only holds. */
rota_status settings_for(model *of, json_t *record, settings *chosen, rota_error *error) {
    ROTA_TRY(read_settings(json_object_get(record, "settings"), chosen, error));
    if (of->service->options->is_wasm_only)
        ROTA_TRY(hold_to_wasm(chosen, error));
    chosen->resident.is_stopped = true;
    chosen->resident.context = of;
    chosen->resident.on_news = hear_news;
    return ROTA_OK;
}

rota_status open_program_file(const model *of, json_t *record, rota_file *file, rota_error *error) {
    store_path path = path_in_store(of->service->store, "programs", record_text(record, "file"));
    ROTA_TRY_IN(rota_file_open(path.text, file, error), error, "%s", path.text);
    return ROTA_OK;
}

/* Not by its path, so that messages do not name the stored copy. */
rota_status begin_opening(opening *self, const model *of, json_t *record, const settings *chosen,
                          rota_error *error) {
    *self = (opening){.bundle = take_bundle(&of->service->bundles, record_text(record, "file"),
                                            &chosen->resident)};
    if (!self->bundle)
        return rota_fail_memory(error);
    pthread_mutex_lock(&self->bundle->lock);
    self->origin = (rota_origin){&self->bundle->fd, &self->file, .drops_params = true};
    return self->bundle->fd < 0 ? open_program_file(of, record, &self->file, error) : ROTA_OK;
}

void end_opening(opening *self) {
    rota_file_close(&self->file);
    if (self->bundle)
        pthread_mutex_unlock(&self->bundle->lock);
}

void explain_refusal(const model *of, rota_status status, rota_error *error) {
    if (status == ROTA_UNSUPPORTED && of->service->options->is_wasm_only)
        rota_error_prefix(error, "this server is --wasm-only");
}

static rota_status check_sessions(const rota_program *program, const settings *chosen,
                                  rota_error *error) {
    size_t size = program->state.size;
    if (size > MAX_SESSION_BYTES)
        return rota_fail(error, ROTA_LIMIT,
                         "a session's state of %zu bytes is past the limit of 512 MiB", size);
    if (size > chosen->sessions.bytes)
        return rota_fail(error, ROTA_LIMIT,
                         "one session needs %zu bytes, so raise the setting \"session-memory\"",
                         size);
    if (chosen->resident.policy != ROTA_ON_DEMAND && program->main && program->main->reads_state)
        return rota_fail(error, ROTA_INVALID,
                         "runs belong to no session, and its main entry needs one: leave out "
                         "\"rate\"");
    return ROTA_OK;
}

rota_status accept_program(const model *of, const rota_program *program, const settings *chosen,
                           json_t *record, rota_error *error) {
    if (program->has_sessions)
        ROTA_TRY(check_sessions(program, chosen, error));
    record_models(record, of->name, program);
    if (count_models(record) == 0)
        return rota_fail(error, ROTA_INVALID, "the program has no entry that serves requests");
    return store_check_names(of->service->store, of->name, record, error);
}

static rota_status create_resident(deployment *self, json_t *record, rota_error *error) {
    settings chosen;
    ROTA_TRY(settings_for(self->model, record, &chosen, error));
    self->capacity = chosen.batcher.capacity;
    self->is_durable = chosen.is_durable;
    self->session_limits = chosen.sessions;
    self->scalar_rank = chosen.scalar_rank;
    opening source;
    rota_status status = begin_opening(&source, self->model, record, &chosen, error);
    if (status == ROTA_OK)
        status = ATTEMPT(
            rota_resident_create_from(source.origin, &chosen.resident, &self->resident, error),
            error);
    end_opening(&source);
    self->bundle = source.bundle;
    explain_refusal(self->model, status, error);
    ROTA_TRY(status);
    self->program = rota_resident_program(self->resident);
    rota_resident_share(self->resident);
    ROTA_TRY(rota_resident_suspend_runs(self->resident, true, error));
    return accept_program(self->model, self->program, &chosen, record, error);
}

rota_status deployment_open(model *of, json_t *record, deployment **opened, rota_error *error) {
    deployment *self = calloc(1, sizeof *self);
    *opened = NULL;
    if (!self)
        return rota_fail_memory(error);
    self->model = of;
    TAILQ_INIT(&self->requests);
    TAILQ_INIT(&self->arrivals);
    open_sessions(&self->sessions);
    rota_status status = create_resident(self, record, error);
    if (status == ROTA_OK)
        *opened = self;
    else
        deployment_close(self, ROTA_NO_WAIT);
    return status;
}

static void note_journal_status(void *in) {
    request_upkeep(in);
}

/* A program without state must not pass over what another version has stored. */
static bool needs_journal(const deployment *self, json_t *record) {
    store_path snapshot =
        path_in_store(self->model->service->store, "state", record_text(record, "state"));
    return rota_keeps_state(self->program) ||
           json_object_get(json_object_get(record, "settings"), "rate") ||
           json_object_get(record, "journal") || access(snapshot.text, F_OK) == 0;
}

/* Only what is wrong with the state itself is a reason to give it up. */
static const char *mend_for(rota_status status) {
    if (status == ROTA_INVALID || status == ROTA_FAILED)
        return ". To go on, restore or reset the state";
    return status == ROTA_SYSTEM || status == ROTA_UNSUPPORTED ? "" : ". A start tries again";
}

rota_status deployment_recover(deployment *self, json_t *record, const rota_error *fault,
                               rota_error *error) {
    service *in = self->model->service;
    if ((self->has_state = !needs_journal(self, record)))
        return ROTA_OK;
    journal_options options = {in->store,
                               record_text(record, "state"),
                               json_is_true(json_object_get(record, "journal")),
                               {self->program, record_text(record, "file"), self->is_durable},
                               fault ? *fault : (rota_error){0},
                               note_journal_status,
                               in};
    rota_status status = journal_open(&options, &self->journal, error);
    if (status == ROTA_OK) {
        json_object_set_new(record, "journal", json_true());
        status = journal_recover(self->journal, self->resident, &self->sessions, error);
    }
    if (!(self->has_state = status == ROTA_OK))
        rota_error_set(error, status, "its stored state: %s%s", error->message, mend_for(status));
    return status;
}

rota_status deployment_set_running(deployment *self, json_t *record, rota_error *error) {
    rota_status status = has_status(record, "running")
                             ? rota_resident_start(self->resident, ROTA_NO_DEADLINE, error)
                             : rota_resident_stop(self->resident, ROTA_NO_DEADLINE, error);
    if (self->executor)
        self->executor->methods->refresh(self->executor);
    return status;
}

/* What a job exchanges with the loop. */
typedef struct handover {
    deployment *deployment;
    executor *executor;
    rota_program *program;
    uint64_t version;
    const settings *settings;
} handover;

static void give_executor(void *argument) {
    handover *given = argument;
    deployment *self = given->deployment;
    rota_program *former = self->program;
    self->program = given->program;
    given->program = former;
    self->executor = given->executor;
    self->version = given->version;
    self->capacity = given->settings->batcher.capacity;
    self->is_durable = given->settings->is_durable;
    self->session_limits = given->settings->sessions;
    self->scalar_rank = given->settings->scalar_rank;
}

static rota_status open_executor(deployment *self, json_t *record, handover *made,
                                 rota_error *error) {
    model *of = self->model;
    service *in = of->service;
    state_extras extras = {0};
    executor_options options = {
        &in->loop, in->driver,      in->store,      of->name,        record_text(record, "file"),
        record,    made->settings,  self->resident, made->program,   self->journal,
        &extras,   &self->sessions, in->base,       note_failed_run, of};
    rota_status status =
        self->journal ? journal_read_extras(self->journal, &extras, error) : ROTA_OK;
    if (status == ROTA_OK)
        status = in->fleet && made->program->place != ROTA_PLACE_LOCAL
                     ? open_placed_executor(in->fleet, &options, &made->executor, error)
                     : open_local_executor(&options, &made->executor, error);
    clear_extras(&extras);
    return status;
}

rota_status deployment_serve(deployment *self, json_t *record, rota_error *error) {
    settings chosen;
    ROTA_ASSERT(!self->executor);
    ROTA_TRY(settings_for(self->model, record, &chosen, error));
    handover made = {self, NULL, rota_resident_program(self->resident), version_in(record),
                     &chosen};
    rota_status status = open_executor(self, record, &made, error);
    inbox_call(&self->model->service->loop, give_executor, &made);
    rota_program_release(made.program);
    return status;
}

bool deployment_await(const deployment *self, rota_deadline until) {
    for (uint32_t left; (left = self->request_count) > 0 && !rota_has_passed(until);)
        rota_shared_sleep(&self->request_count, left, until);
    return self->request_count == 0;
}

static void evict_all(void *self) {
    evict_requests(self, false);
}

static void evict_run_inputs(void *self) {
    evict_requests(self, true);
}

void deployment_freeze_run_input(deployment *self) {
    hold_requests(self->model);
    inbox_call(&self->model->service->loop, evict_run_inputs, self);
}

void deployment_stop(deployment *self, rota_deadline until) {
    if (!deployment_await(self, until))
        inbox_call(&self->model->service->loop, evict_all, self);
    rota_resident_stop(self->resident, until, NULL);
    if (self->executor)
        self->executor->methods->refresh(self->executor);
    deployment_await(self, ROTA_NO_DEADLINE);
}

static void take_executor(void *argument) {
    handover *taken = argument;
    deployment *self = taken->deployment;
    executor_status last =
        self->executor->methods->get_status(self->executor, &(rota_resident_status){0});
    self->model->steps += last.steps;
    self->model->stepped_rows += last.stepped_rows;
    self->model->expired_sessions += last.expired_sessions;
    taken->executor = self->executor;
    self->executor = NULL;
}

void deployment_close_executor(deployment *self, rota_deadline until) {
    handover taken = {self};
    if (!self->executor)
        return;
    ROTA_ASSERT(self->request_count == 0);
    inbox_call(&self->model->service->loop, take_executor, &taken);
    taken.executor->methods->close(taken.executor, until);
}

rota_status deployment_get_state(const deployment *self, rota_deadline until, blob **state,
                                 rota_error *error) {
    executor *running = self->executor;
    if (!self->program->has_sessions)
        return running->methods->get_state(running, until, state, NULL, error);
    session_table all;
    open_sessions(&all);
    rota_status status = running->methods->get_sessions(running, NULL, true, &all, error);
    if (status == ROTA_OK && !(*state = encode_sessions(&all, self->program->state.size)))
        status = rota_fail_memory(error);
    clear_sessions(&all);
    return status;
}

rota_status deployment_checkpoint(deployment *self, rota_deadline until, rota_error *error) {
    executor *running = self->executor;
    journal_status disk = journal_get_status(self->journal);
    if (!disk.is_dirty)
        return ROTA_OK;
    if (!disk.has_new_state)
        return journal_flush(self->journal, error);
    blob *state;
    uint64_t mark;
    ROTA_TRY(running
                 ? running->methods->get_state(running, until, &state, &mark, error)
                 : get_resident_state(self->resident, self->journal, until, &state, &mark, error));
    rota_status status = journal_checkpoint(self->journal, state, mark, error);
    release_blob(state);
    return status;
}

void deployment_close(deployment *self, rota_deadline until) {
    if (!self)
        return;
    if (!deployment_await(self, until))
        deployment_stop(self, until);
    deployment_close_executor(self, until);
    rota_resident_destroy(self->resident);
    journal_close(self->journal);
    clear_sessions(&self->sessions);
    rota_program_release(self->program);
    release_bundle(&self->model->service->bundles, self->bundle);
    free(self);
}
