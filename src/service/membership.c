#include "service/membership.h"

#include "base/checked.h"
#include "formats/contents.h"
#include "service/deployment.h"
#include "service/log.h"
#include "service/placed.h"
#include "service/service.h"
#include "store/snapshot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* So that whoever has the server's answer finds it in the fleet too. */
#define JOINING_NS (2 * SECOND_NS)

static job *running_job(const model *of) {
    return STAILQ_FIRST(&of->jobs);
}

static executor *executor_of(const model *of) {
    return of->deployment ? of->deployment->executor : NULL;
}

static bool has_replica(const model *of) {
    return executor_of(of) && executor_of(of)->is_placed;
}

static bool changes_one_copy(const job *self) {
    return self->action == reset_state || self->action == restore_state ||
           self->action == unload_program || self->action == forget_program;
}

/* Parameters that are not given come from this machine's file, so an old one would undo the
 * fleet's later changes. The order checks that again; refusing here lets a fetch go on. */
static rota_status check_has_latest_file(const model *of, rota_error *error) {
    fleet *in = of->service->fleet;
    digest placed;
    fleet_await_joined(in, rota_after(JOINING_NS));
    if (!fleet_is_upgrading(in, of->name) &&
        (!fleet_is_placed(in, of->name, &placed) ||
         strcmp(placed.text, record_text(of->record, "file")) == 0))
        return ROTA_OK;
    return rota_fail(error, ROTA_BUSY,
                     "this machine does not have the fleet's latest version of \"%s\" yet: try "
                     "again, or ask another member",
                     of->name);
}

rota_status act_beside_fleet(job *self, rota_error *error) {
    const model *of = self->model;
    fleet *in = of->service->fleet;
    if (!in || keeps_deployment(self->action) || self->action == do_upkeep ||
        self->action == shut_down)
        return self->action(self, error);
    if (changes_one_copy(self) && has_replica(of) && fleet_is_placed(in, of->name, NULL))
        return rota_fail(error, ROTA_INVALID,
                         "\"%s\" is placed in the fleet, and this would change one machine's copy: "
                         "first run `rota place NAME local`",
                         of->name);
    if (self->action == set_params && has_replica(of))
        ROTA_TRY(check_has_latest_file(of, error));
    if (self->action != start_program && self->action != stop_program)
        fleet_explain_absence(in, of->name, "");
    error->status = self->action(self, error);
    bool loads = self->action == load_program || self->action == set_params;
    if (error->status == ROTA_OK && loads && has_replica(of))
        executor_of(of)->methods->refresh(executor_of(of)); /* a load also starts it */
    const deployment *serving = of->deployment;
    bool is_faulty = serving && serving->program->place != ROTA_PLACE_LOCAL && of->fault.status;
    fleet_explain_absence(in, of->name, is_faulty ? of->fault.message : NULL);
    fleet_end_upgrade(self->upgrade, error);
    fleet_await_joined(in, rota_after(JOINING_NS));
    return error->status;
}

static bool has_same_shared_settings(json_t *record, json_t *other) {
    json_t *first = shared_settings(json_object_get(record, "settings"));
    json_t *second = shared_settings(json_object_get(other, "settings"));
    bool is_same = json_equal(first, second);
    json_decref(first);
    json_decref(second);
    return is_same;
}

rota_status check_change_with_fleet(model *of, json_t *record, rota_error *error) {
    fleet *in = of->service->fleet;
    job *self = running_job(of);
    digest placed;
    self->upgrades_fleet = self->fetched && self->fetched->upgrade;
    if (!in || self->fetched || (self->is_named && !has_replica(of)))
        return ROTA_OK;
    if (self->is_named)
        fleet_await_joined(in, rota_after(JOINING_NS));
    if (!fleet_is_placed(in, of->name, &placed))
        return ROTA_OK;
    bool is_same_file = strcmp(placed.text, record_text(record, "file")) == 0;
    bool is_own_change = self->is_named || !has_replica(of);
    if (is_own_change && (!is_same_file || (self->resets && has_replica(of))))
        return rota_fail(error, ROTA_INVALID,
                         "another version of \"%s\" is placed in the fleet: upgrade it with `rota "
                         "load`, on a machine that runs it",
                         of->name);
    self->upgrades_fleet = !is_own_change && (!is_same_file || self->resets ||
                                              !has_same_shared_settings(record, of->record));
    return ROTA_OK;
}

rota_status await_fleet_staged(model *of, json_t *record, rota_program *next, rota_error *error) {
    job *self = running_job(of);
    settings chosen;
    if (!self->upgrades_fleet)
        return ROTA_OK;
    ROTA_TRY(settings_for(of, record, &chosen, error));
    store_path file;
    program_version version =
        version_for_fleet(of->service->store, of->name, record, &chosen, next, &file);
    if (self->action == set_params)
        version.base = record_text(of->record, "file");
    rota_status status = fleet_stage_upgrade(of->service->fleet, &version,
                                             self->fetched ? self->fetched->upgrade : 0,
                                             self->resets, &self->upgrade, error);
    json_decref(version.settings);
    return status;
}

rota_status await_fleet_drained(model *of, rota_error *error) {
    fleet_upgrade *upgrade = running_job(of)->upgrade;
    return upgrade ? fleet_await_switch(upgrade, error) : ROTA_OK;
}

static rota_status keep_replaced(void *context, const char *name, const rota_program *program,
                                 rota_bytes state, rota_error *error) {
    const store *disk = ((const service *)context)->store;
    struct timespec now;
    struct tm fields;
    char moment[32], file[MAX_PROGRAM_NAME + 64];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%S", gmtime_r(&now.tv_sec, &fields));
    snprintf(file, sizeof file, "%s-%s.%06ldZ", name, moment, now.tv_nsec / 1000);
    ROTA_TRY_IN(write_snapshot(disk, "replaced", file, program, state, error), error,
                "its own copy cannot be kept");
    store_path path;
    snprintf(path.text, sizeof path.text, "%s/replaced/%s", disk->path, file);
    log_event("replaced", name, path.text);
    return ROTA_OK;
}

static rota_status keep_own_copy(model *of, rota_error *error) {
    if (!executor_of(of))
        ROTA_TRY_IN(reopen(of, NULL, error), error,
                    "its own copy does not open, so it cannot be kept (mend it, or `rota unload "
                    "--forget` it)");
    blob *state;
    if (!rota_keeps_state(of->deployment->program))
        return ROTA_OK;
    refuse_requests(of, &(rota_error){ROTA_CLOSED, "the fleet's version is replacing this one"});
    deployment_await(of->deployment, after_drain(of->service));
    ROTA_TRY(deployment_get_state(of->deployment, after_drain(of->service), &state, error));
    rota_status status = keep_replaced(of->service, of->name, of->deployment->program,
                                       (rota_bytes){state->data, state->size}, error);
    release_blob(state);
    return status;
}

static bool has_stored_state(const model *of) {
    if (of->deployment)
        return rota_keeps_state(of->deployment->program);
    store_path snapshot =
        path_in_store(of->service->store, "state", record_text(of->record, "state"));
    return json_object_get(of->record, "journal") || access(snapshot.text, F_OK) == 0;
}

/* A state that carries over is left to the replica, which keeps it if it must. */
static rota_status load_fetched(job *self, rota_error *error) {
    model *of = self->model;
    self->fetched->has_own_state = of->record && has_stored_state(of);
    if (self->fetched->is_tentative && of->record)
        return rota_fail(error, ROTA_BUSY, "its own copy is kept until the change is made");
    if (strcmp(digest_of(self->bytes).text, self->fetched->hash) != 0)
        return rota_fail(error, ROTA_BAD_PROGRAM, "the file that a peer sent has the wrong hash");
    self->resets = self->fetched->resets;
    rota_status status = load_program(self, error);
    if (status != ROTA_INVALID || self->fetched->upgrade || !of->record)
        return status;
    self->resets = true;
    if ((status = keep_own_copy(of, error)) == ROTA_OK)
        status = load_program(self, error);
    if (status != ROTA_OK)
        install(of, of->record, of->deployment, &of->fault);
    return status;
}

static void after_fetched(job *done) {
    if (done->outcome.status != ROTA_BUSY)
        log_event(done->outcome.status ? "fetch-failed" : "fetch", done->model->name,
                  done->outcome.status ? done->outcome.message : NULL);
    fleet_note_loaded(done->model->service->fleet, done->fetched, &done->outcome);
}

static rota_status queue_load(service *self, fetched_program *fetched, rota_error *error) {
    if (self->is_stopping)
        return rota_fail(error, ROTA_CLOSED, "the server is shutting down");
    ROTA_TRY(check_program_name(fetched->name, error));
    return queue_job(self, fetched->name,
                     (job){load_fetched, .on_end = after_fetched, .bytes = fetched->file,
                           .settings = shared_settings(fetched->settings), .fetched = fetched},
                     error);
}

static void queue_fetched(void *context, fetched_program *fetched) {
    service *self = context;
    rota_error error;
    if (queue_load(self, fetched, &error) != ROTA_OK)
        fleet_note_loaded(self->fleet, fetched, &error);
}

/* Two servers cannot have one state directory, on one boot of one machine, at the same time. */
static rota_status name_instance(service *self, rota_error *error) {
    static const char path[] = "/proc/sys/kernel/random/boot_id";
    rota_bytes boot;
    struct stat facts;
    if (fstat(self->store->lock_file, &facts) != 0)
        return rota_fail_errno(error, "cannot read %s", self->store->path);
    ROTA_TRY_IN(read_contents(path, &boot, error), error, "%s", path);
    rota_bytes word = only_word(boot);
    snprintf(self->instance, sizeof self->instance, "%.*s-%jx-%jx", (int)word.size, word.data,
             (uintmax_t)facts.st_dev, (uintmax_t)facts.st_ino);
    free((void *)boot.data);
    return ROTA_OK;
}

rota_status begin_membership(service *self, rota_error *error) {
    if (!self->options->fleet.etcd.endpoints)
        return ROTA_OK;
    static const char *const folders[] = {"show", "replaced"};
    for (size_t i = 0; i < ROTA_COUNT(folders); i++)
        if (mkdirat(self->store->directory, folders[i], 0700) != 0 && errno != EEXIST)
            return rota_fail_errno(error, "cannot write %s", self->store->path);
    if (fsync(self->store->directory) != 0)
        return rota_fail_errno(error, "cannot write %s", self->store->path);
    ROTA_TRY(name_instance(self, error));
    fleet_host host = {&self->loop,   self->url,     self->instance, self,
                       queue_fetched, keep_replaced, log_event};
    if (fleet_open(&self->options->fleet, &host, &self->fleet, error) != ROTA_OK) {
        rota_error_prefix(error, "cannot join the fleet");
        return error->status = ROTA_INVALID;
    }
    const model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        fleet_explain_absence(self->fleet, each->name,
                              ""); /* it is on its way, and needs no fetch */
    }
    if (TAILQ_EMPTY(&self->models))
        fleet_await_joined(self->fleet, rota_after(JOINING_NS));
    return ROTA_OK;
}
