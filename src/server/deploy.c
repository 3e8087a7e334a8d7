#include "server/deploy.h"

#include "base/clock.h"
#include "base/wait.h"
#include "server/settings.h"
#include "server/snapshot.h"
#include "server/store.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* What a job hands to the loop. */
typedef struct change {
    server *server;
    model *model;
    json_t *record;
    deployment *deployment;
} change;

static void link_model(void *argument) {
    const change *given = argument;
    TAILQ_INSERT_TAIL(&given->server->models, given->model, link);
}

rota_status add_model(server *self, const char *name, model **added, rota_error *error) {
    model *fresh = *added = calloc(1, sizeof *fresh);
    if (!fresh)
        return rota_fail_memory(error);
    snprintf(fresh->name, sizeof fresh->name, "%s", name);
    STAILQ_INIT(&fresh->held);
    pthread_mutex_init(&fresh->lock, NULL);
    on_loop(self, link_model, &(change){self, fresh});
    return ROTA_OK;
}

static void unlink_model(void *argument) {
    const change *given = argument;
    TAILQ_REMOVE(&given->server->models, given->model, link);
}

void remove_model(server *self, model *gone) {
    on_loop(self, unlink_model, &(change){self, gone});
    json_decref(gone->record);
    free(gone);
}

static void hear_news(void *context, rota_news news, const char *text) {
    model *of = context;
    log_event(rota_news_name(news), of->name, text);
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

static rota_status prepare(server *self, deployment *fresh, json_t *record, rota_error *error) {
    settings chosen;
    ROTA_TRY(read_settings(json_object_get(record, "settings"), &chosen, error));
    chosen.resident.is_stopped = true;
    chosen.resident.context = fresh->model;
    chosen.resident.on_news = hear_news;
    chosen.batcher.driver = self->driver;
    fresh->version = (uint64_t)json_integer_value(json_object_get(record, "version"));
    fresh->capacity = chosen.batcher.capacity;
    fresh->has_runs = chosen.resident.policy != ROTA_ON_DEMAND;

    /* From memory, so that messages do not name the stored copy. */
    rota_file file;
    store_path path = path_in_store(self->store, "programs", record_text(record, "file"));
    ROTA_TRY_IN(rota_file_open(path.text, &file, error), error, "%s", path.text);
    rota_status status =
        ATTEMPT(rota_resident_create_memory(file.contents.data, file.contents.size,
                                            &chosen.resident, &fresh->resident, error),
                error);
    rota_file_close(&file);
    ROTA_TRY(status);
    fresh->program = rota_resident_program(fresh->resident);
    if (self->fleet && fresh->program->place != ROTA_PLACE_LOCAL)
        ROTA_TRY(rota_resident_suspend_runs(fresh->resident, true, error));
    if (!fresh->program->batching.alone)
        return rota_fail(error, ROTA_INVALID,
                         "the program has several entries, and none is named \"main\"");
    return rota_resident_create_batcher(fresh->resident, &chosen.batcher, &fresh->batcher, error);
}

rota_status open_deployment(server *self, model *of, json_t *record, deployment **opened,
                            rota_error *error) {
    deployment *fresh = calloc(1, sizeof *fresh);
    *opened = NULL;
    if (!fresh)
        return rota_fail_memory(error);
    fresh->model = of;
    rota_status status = prepare(self, fresh, record, error);
    if (status == ROTA_OK)
        *opened = fresh;
    else
        close_deployment(self, fresh, ROTA_NO_WAIT);
    return status;
}

static void grant_targets(const server *self, const model *of) {
    const char *names = record_text(json_object_get(of->record, "settings"), "controls");
    for (unsigned target = 1; of->deployment && *names && target < ROTA_MAX_TARGETS; target++) {
        char name[MAX_NAME_BYTES + 1];
        size_t length = strcspn(names, ",");
        snprintf(name, sizeof name, "%.*s", (int)length, names);
        names += length + (names[length] == ',');
        const model *other = find_model(self, name);
        rota_resident_grant(of->deployment->resident, target,
                            other && other->deployment ? other->deployment->resident : NULL, NULL);
    }
}

static void swap_in(void *argument) {
    const change *given = argument;
    model *into = given->model;
    json_incref(given->record);
    json_decref(into->record);
    into->record = given->record;
    into->deployment = given->deployment;
    into->is_held = into->is_closing = false;
    const model *each;
    TAILQ_FOREACH(each, &given->server->models, link)
    grant_targets(given->server, each);
    release_held(given->server, into);
}

void install(server *self, model *into, json_t *record, deployment *serving) {
    on_loop(self, swap_in, &(change){self, into, record, serving});
}

static void set_flag(void *flag) {
    *(bool *)flag = true;
}

void hold_requests(server *self, model *of) {
    on_loop(self, set_flag, &of->is_held);
}

void refuse_requests(server *self, model *of) {
    on_loop(self, set_flag, &of->is_closing);
}

bool await_requests(const deployment *of, rota_deadline until) {
    for (uint32_t left; (left = of->requests) > 0 && !rota_has_passed(until);)
        rota_shared_sleep(&of->requests, left, until);
    return of->requests == 0;
}

/* Once the resident has stopped, the batcher's queue fails of itself. */
void end_requests(deployment *of, rota_deadline until) {
    await_requests(of, until);
    rota_resident_stop(of->resident, until, NULL);
    if (of->hosted)
        hosted_refresh(of->hosted);
    await_requests(of, ROTA_NO_DEADLINE);
}

static void destroy_batcher(void *argument) {
    const deployment *of = argument;
    rota_group_stats stats = {sizeof stats};
    rota_group_get_stats(rota_batcher_group(of->batcher), &stats, NULL);
    of->model->tallies.steps += stats.iterations;
    of->model->tallies.member_steps += member_steps_of(&stats);
    rota_batcher_destroy(of->batcher);
}

void close_deployment(server *self, deployment *of, rota_deadline until) {
    if (!of)
        return;
    if (of->batcher) {
        if (!await_requests(of, until))
            end_requests(of, until);
        on_loop(self, destroy_batcher, of);
    }
    fleet_detach(of->hosted, until);
    release_blob(of->saved_state);
    rota_resident_destroy(of->resident);
    rota_program_release(of->program);
    free(of);
}

rota_status snapshot_of(const deployment *of, rota_deadline until, rota_pages *pages, size_t *size,
                        rota_error *error) {
    if (!of->hosted)
        return take_snapshot(of->resident, of->program, until, pages, size, error);
    blob *state;
    ROTA_TRY(hosted_get_state(of->hosted, until, &state, error));
    rota_status status = pack_snapshot(of->program, state->data, pages, size, error);
    release_blob(state);
    return status;
}

/* Unmaps the pages. */
static rota_status write_snapshot(const server *self, json_t *record, rota_pages *pages,
                                  size_t size, rota_error *error) {
    rota_status status = store_write(self->store, "state", record_text(record, "state"),
                                     (rota_bytes){pages->data, size}, error);
    rota_pages_unmap(pages);
    return status;
}

static rota_status save_hosted_state(server *self, deployment *of, json_t *record,
                                     rota_deadline until, rota_error *error) {
    blob *state;
    ROTA_TRY(hosted_get_state(of->hosted, until, &state, error));
    rota_pages pages;
    size_t size;
    rota_status status = ROTA_OK;
    if (state != of->saved_state &&
        (status = pack_snapshot(of->program, state->data, &pages, &size, error)) == ROTA_OK &&
        (status = write_snapshot(self, record, &pages, size, error)) == ROTA_OK)
        replace_blob(&of->saved_state, state);
    release_blob(state);
    return status;
}

rota_status save_state(server *self, deployment *of, json_t *record, rota_error *error) {
    rota_deadline until = rota_after(self->options->snapshot_ns + SECOND_NS);
    rota_resident_status status = {sizeof status};
    if (!rota_keeps_state(of->program))
        return ROTA_OK;
    if (of->hosted)
        return save_hosted_state(self, of, record, until, error);
    ROTA_TRY(rota_resident_get_status(of->resident, &status, error));
    if (status.answered == of->snapshot_mark && status.published == status.answered)
        return ROTA_OK;
    rota_pages pages;
    size_t size;
    ROTA_TRY(take_snapshot(of->resident, of->program, until, &pages, &size, error));
    ROTA_TRY(write_snapshot(self, record, &pages, size, error));
    of->snapshot_mark = status.answered;
    return ROTA_OK;
}

rota_status recall_state(server *self, deployment *of, json_t *record, rota_error *error) {
    store_path path = path_in_store(self->store, "state", record_text(record, "state"));
    rota_bytes bytes;
    rota_status status = read_contents(path.text, &bytes, error);
    if (status == ROTA_NOT_FOUND)
        return ROTA_OK;
    if (status == ROTA_OK)
        status = restore_snapshot(of->resident, of->program, bytes, ROTA_NO_DEADLINE, error);
    free((void *)bytes.data);
    ROTA_TRY_IN(status, error, "its stored state");
    return ROTA_OK;
}
