/* Loading a program, rolling it back, and giving it another state.
 *
 * State that carries over stays in its resident, which does the upgrade. With nothing to carry, a
 * new deployment takes over at once, and the old one finishes its requests beside it. */
#include "base/clock.h"
#include "formats/reserve.h"
#include "program/compare.h"
#include "resident/hosting.h"
#include "service/actions.h"
#include "service/deployment.h"
#include "service/membership.h"
#include "service/records.h"
#include "service/service.h"
#include "store/snapshot.h"

#include <string.h>

/* Whether it is the program that the running job's client has described. */
static rota_status check_as_asked(const model *of, const rota_program *next, rota_error *error) {
    const job *running = STAILQ_FIRST(&of->jobs);
    return running->check_program ? running->check_program(running, next, error) : ROTA_OK;
}

/* Holds new requests, and closes the executor once the others have ended. */
static rota_status quiesce(model *of, json_t *record, rota_program *next, rota_error *error) {
    ROTA_TRY(await_fleet_staged(of, record, next, error));
    hold_requests(of);
    if (!deployment_await(of->deployment, after_drain(of->service)))
        return rota_fail(error, ROTA_EXPIRED,
                         "the old version did not finish its requests in time");
    ROTA_TRY(await_fleet_drained(of, error));
    deployment_close_executor(of->deployment, after_drain(of->service));
    return ROTA_OK;
}

/* `*staged` and `*weights` are the caller's even after a failure. */
static rota_status stage(model *of, json_t *record, const settings *chosen, rota_program **staged,
                         bundle **weights, rota_error *error) {
    const deployment *serving = of->deployment;
    opening source;
    rota_status status = begin_opening(&source, of, record, chosen, error);
    if (status == ROTA_OK)
        status = ATTEMPT(rota_resident_stage(serving->resident, source.origin, &chosen->resident,
                                             false, staged, error),
                         error);
    end_opening(&source);
    *weights = source.bundle;
    explain_refusal(of, status, error);
    ROTA_TRY(status);
    if ((*staged)->has_sessions != serving->program->has_sessions)
        return rota_fail(error, ROTA_INVALID,
                         "the %s version has sessions, and the other has not, so the state cannot "
                         "carry over: ask for a reset",
                         serving->program->has_sessions ? "old" : "new");
    ROTA_TRY(check_as_asked(of, *staged, error));
    return accept_program(of, *staged, chosen, record, error);
}

/* After the checkpoint the journal has no call to replay, so it suits either version. */
static rota_status switch_version(model *of, json_t *record, journal_program next,
                                  rota_error *error) {
    deployment *serving = of->deployment;
    ROTA_TRY(quiesce(of, record, next.program, error));
    ROTA_TRY(deployment_checkpoint(serving, after_drain(of->service), error));
    ROTA_TRY(put_record(of, record, error));
    rota_status status = rota_resident_switch(serving->resident, ROTA_NO_DEADLINE, error);
    if (status == ROTA_OK)
        journal_set_program(serving->journal, next);
    else if (store_put_record(of->service->store, of->name, of->record, &(rota_error){0}))
        journal_break(serving->journal, error);
    return status;
}

static rota_status upgrade(model *of, json_t *record, rota_error *error) {
    deployment *serving = of->deployment;
    settings chosen;
    rota_program *staged = NULL;
    bundle *weights = NULL;
    ROTA_TRY(settings_for(of, record, &chosen, error));
    rota_status status = stage(of, record, &chosen, &staged, &weights, error);
    if (status == ROTA_OK)
        status = switch_version(
            of, record, (journal_program){staged, record_text(record, "file"), chosen.is_durable},
            error);
    rota_resident_unstage(serving->resident);
    rota_program_release(staged);
    release_bundle(&of->service->bundles, status == ROTA_OK ? serving->bundle : weights);
    if (status == ROTA_OK) {
        serving->bundle = weights;
        /* If it does not start, its status says why. */
        deployment_set_running(serving, record, &(rota_error){0});
    }
    resume_serving(of, status == ROTA_OK ? record : of->record);
    return status;
}

/* Clients' numbers end with the state that they were applied to. Without state, they go on. */
static rota_status carry_extras(journal *from, bool has_receipts, journal *to, rota_error *error) {
    state_extras old = {0};
    rota_status status = has_receipts ? journal_read_extras(from, &old, error) : ROTA_OK;
    blob *input = journal_run_input(from);
    if (status == ROTA_OK && (input || old.receipts.count > 0)) {
        journal_append(to, &(state_change){.run_input = input,
                                           .receipts = has_receipts ? &old.receipts : NULL});
        status = journal_flush(to, error);
    }
    release_blob(input);
    clear_extras(&old);
    return status;
}

static void ignore_status(void *context) {
    (void)context;
}

static rota_status carry_run_input(const model *of, json_t *record, const deployment *new,
                                   rota_error *error) {
    const deployment *old = of->deployment;
    const char *old_id = record_text(of->record, "state");
    if (!new->journal || strcmp(old_id, record_text(record, "state")) == 0)
        return ROTA_OK;
    if (old && old->journal)
        return rota_same_ports(run_inputs_of(old->program), run_inputs_of(new->program), NULL)
                   ? carry_extras(old->journal, !rota_keeps_state(old->program), new->journal,
                                  error)
                   : ROTA_OK;
    /* It is unloaded. A journal that does not open may be the very reason for the reset. */
    journal *stored = NULL;
    if (json_object_get(of->record, "journal"))
        journal_open(&(journal_options){of->service->store,
                                        old_id,
                                        true,
                                        {new->program, ""},
                                        .on_status_change = ignore_status},
                     &stored, error);
    rota_status status = stored ? carry_extras(stored, false, new->journal, error) : ROTA_OK;
    journal_close(stored);
    return status;
}

static rota_status restore_sessions(deployment *into, json_t *record, rota_bytes encoded,
                                    rota_error *error) {
    size_t size = into->program->state.size;
    size_t most = most_sessions(&into->session_limits, size);
    size_t count = count_encoded_sessions(encoded, size);
    if (count > most)
        return rota_fail(error, ROTA_LIMIT,
                         "the snapshot's %zu sessions are past the limit of %zu: raise the "
                         "settings \"sessions\" and \"session-memory\"",
                         count, most);
    ROTA_TRY(decode_sessions(&into->sessions, encoded, size, false, rota_now(), error));
    ROTA_TRY(deployment_recover(into, record, NULL, error));
    journal_append(into->journal, &(state_change){.sessions = &into->sessions});
    return journal_flush(into->journal, error);
}

/* A journal of shared state begins from the snapshot's file. Sessions become its rows. */
static rota_status restore(deployment *into, json_t *record, rota_bytes snapshot,
                           rota_error *error) {
    rota_file file;
    ROTA_TRY(open_snapshot(into->program, snapshot, &file, error));
    bool has_sessions = into->program->has_sessions;
    rota_status status = has_sessions ? restore_sessions(into, record, file.data, error) : ROTA_OK;
    rota_file_close(&file);
    if (has_sessions)
        return status;
    ROTA_TRY(store_write(into->model->service->store, "state", record_text(record, "state"),
                         snapshot, error));
    return deployment_recover(into, record, NULL, error);
}

/* Even a program that stays stopped is started once, to learn whether it loads. */
static rota_status make_ready(model *of, json_t *record, rota_bytes snapshot, deployment **made,
                              rota_error *error) {
    ROTA_TRY(deployment_open(of, record, made, error));
    ROTA_TRY(check_as_asked(of, (*made)->program, error));
    ROTA_TRY(snapshot.data ? restore(*made, record, snapshot, error)
                           : deployment_recover(*made, record, NULL, error));
    ROTA_TRY(rota_resident_start((*made)->resident, ROTA_NO_DEADLINE, error));
    return deployment_set_running(*made, record, error);
}

static rota_status take_over(model *of, json_t *record, deployment *new, rota_error *error) {
    deployment *old = of->deployment;
    /* A fleet has one program of a name on each machine. */
    if (old && old->executor && old->executor->is_placed)
        ROTA_TRY(quiesce(of, record, new->program, error));
    else if (old && old->executor && old->journal)
        deployment_freeze_run_input(old);
    ROTA_TRY(carry_run_input(of, record, new, error));
    ROTA_TRY(put_record(of, record, error));
    rota_error fault = {0};
    fault.status = deployment_serve(new, record, &fault);
    install(of, record, new, &fault);
    return ROTA_OK;
}

/* `record` names a journal that no deployment has open. */
static rota_status replace(model *of, json_t *record, rota_bytes snapshot, rota_error *error) {
    store *disk = of->service->store;
    deployment *old = of->deployment;
    deployment *new = NULL;
    store_pin(disk, record_text(record, "state"));
    rota_status status = make_ready(of, record, snapshot, &new, error);
    if (status == ROTA_OK)
        status = take_over(of, record, new, error);
    if (status != ROTA_OK && old && of->fault.status == ROTA_OK)
        resume_serving(of, of->record);
    deployment_close(status == ROTA_OK ? old : new, after_drain(of->service));
    store_unpin(disk, record_text(record, "state"));
    return status;
}

static rota_status start_afresh(model *of, json_t *record, rota_bytes snapshot, rota_error *error) {
    digest id;
    ROTA_TRY(random_digest(&id, error));
    set_text(record, "state", id.text);
    json_object_del(record, "journal");
    return replace(of, record, snapshot, error);
}

static rota_status go_on_from_disk(model *of, json_t *record, rota_error *error) {
    deployment *failed = of->deployment;
    if (failed) {
        install(of, of->record, NULL, &of->fault);
        deployment_close(failed, ROTA_NO_WAIT);
    }
    rota_status status = replace(of, record, (rota_bytes){0}, error);
    if (status != ROTA_OK && failed)
        reopen(of, NULL, &(rota_error){0});
    return status;
}

/* Takes over `record`. */
static rota_status change_version(job *self, json_t *record, rota_error *error) {
    model *of = self->model;
    const deployment *old = of->deployment;
    if (check_change_with_fleet(of, record, error) != ROTA_OK) {
        json_decref(record);
        return error->status;
    }
    /* The old record comes back if the switch fails, so its files have to stay until then. */
    json_t *former = json_incref(of->record);
    store_pin(of->service->store, record_text(former, "file"));
    store_pin(of->service->store, record_text(former, "previous"));
    rota_status status;
    bool is_fresh = !of->record || self->resets || (old && !rota_keeps_state(old->program));
    if (is_fresh)
        status = start_afresh(of, record, (rota_bytes){0}, error);
    else if (old && old->executor)
        status = upgrade(of, record, error);
    else
        status = go_on_from_disk(of, record, error);
    self->kept_state = status == ROTA_OK && !is_fresh &&
                       (old || json_object_get(former, "journal")) &&
                       rota_keeps_state(of->deployment->program);
    store_unpin(of->service->store, record_text(former, "file"));
    store_unpin(of->service->store, record_text(former, "previous"));
    json_decref(former);
    json_decref(record);
    return status;
}

static bool is_as_recorded(const model *of, json_t *record) {
    rota_resident_status status = {sizeof status};
    json_t *bare[] = {json_copy(of->record), json_copy(record)};
    for (size_t i = 0; i < 2; i++) {
        json_object_del(bare[i], "named");
        json_object_del(bare[i], "source");
        json_object_del(bare[i], "folder_version");
    }
    bool is_same = json_equal(bare[0], bare[1]);
    json_decref(bare[0]);
    json_decref(bare[1]);
    return is_same &&
           (!has_status(record, "running") ||
            (of->deployment && of->deployment->executor &&
             rota_resident_get_status(of->deployment->resident, &status, NULL) == ROTA_OK &&
             status.state == ROTA_RUNNING));
}

/* What came in untrusted stays so, after a start without --wasm-only and on a fleet's members. */
static void record_distrust(json_t *record) {
    json_t *all = json_object_get(record, "settings");
    if (!*record_text(all, "backend") || strcmp(record_text(all, "backend"), "auto") == 0)
        set_text(all, "backend", "wasm");
}

rota_status load_record(job *self, json_t *record, rota_error *error) {
    model *of = self->model;
    if (of->service->options->is_wasm_only && !self->fetched) /* a peer sends its own setting */
        record_distrust(record);
    if (self->resets || (!has_status(record, "unloaded") && !is_as_recorded(of, record)))
        return change_version(self, record, error);
    rota_status status =
        of->deployment ? check_as_asked(of, of->deployment->program, error) : ROTA_OK;
    if (status == ROTA_OK)
        status = put_record(of, record, error);
    if (status == ROTA_OK)
        install(of, record, of->deployment, &of->fault);
    json_decref(record);
    return status;
}

static json_t *record_for_load(const job *self, const char *file) {
    json_t *old = self->model->record;
    bool stays_stopped =
        (self->fetched || self->action == set_params) && has_status(old, "stopped");
    json_t *record = with_status(old, stays_stopped ? "stopped" : "running");
    if (strcmp(record_text(old, "file"), file) != 0)
        change_file(record, old, file, UNNUMBERED);
    if (self->bytes.data)
        set_text(record, "source", NULL);
    change_settings(record, self->settings);
    return record;
}

rota_status store_and_load(job *self, json_t *record, rota_bytes contents, digest file,
                           rota_pages *pages, rota_error *error) {
    store *disk = self->model->service->store;
    bool is_chosen = strcmp(record_text(record, "file"), file.text) == 0;
    rota_status status = is_chosen ? store_add_program(disk, contents, file, error) : ROTA_OK;
    rota_pages_unmap(pages);
    if (status != ROTA_OK) {
        json_decref(record);
        return status;
    }
    status = load_record(self, record, error);
    if (is_chosen)
        store_unpin(disk, file.text);
    return status;
}

rota_status load_file(job *self, rota_bytes contents, rota_pages *pages, rota_error *error) {
    digest file = digest_of(contents);
    return store_and_load(self, record_for_load(self, file.text), contents, file, pages, error);
}

rota_status load_program(job *self, rota_error *error) {
    json_t *old = self->model->record;
    if (self->bytes.data)
        return load_file(self, self->bytes, &(rota_pages){0}, error);
    if (find_source(self))
        return load_named(self, error);
    if (!old)
        return rota_fail(error, ROTA_NOT_FOUND,
                         "no program is named \"%s\": send its file, or put it in a directory "
                         "that is served",
                         self->model->name);
    const char *path = record_text(old, "source");
    rota_file source;
    rota_status status = rota_file_open(path, &source, error);
    if (status == ROTA_NOT_FOUND)
        return load_record(self, record_for_load(self, record_text(old, "file")), error);
    ROTA_TRY_IN(status, error, "%s", path);
    return load_file(self, source.contents, &source.pages, error);
}

rota_status roll_back(job *self, rota_error *error) {
    json_t *old = self->model->record;
    ROTA_TRY(check_is_loaded(self->model, error));
    if (!*record_text(old, "previous"))
        return rota_fail(error, ROTA_INVALID, "the program has no earlier version");
    json_t *record = json_deep_copy(old);
    change_file(record, old, record_text(old, "previous"), record_number(old, "previous_version"));
    set_text(record, "source", NULL); /* or the next load without a file would undo this */
    return change_version(self, record, error);
}

rota_status replace_state(model *of, rota_bytes snapshot, rota_error *error) {
    json_t *record = json_deep_copy(of->record);
    rota_status status = start_afresh(of, record, snapshot, error);
    json_decref(record);
    return status;
}

rota_status reset_state(job *self, rota_error *error) {
    ROTA_TRY(check_is_loaded(self->model, error));
    return replace_state(self->model, (rota_bytes){0}, error);
}
