/* Loading a program, the first time or over another version.
 *
 * Each version is a resident of its own, so ports, batch sizes and settings may all change. The new
 * one loads while the old one serves. Without state, it takes over at once and the old one finishes
 * its queue beside it. With state, new requests wait for that. */
#include "program/compare.h"
#include "server/actions.h"
#include "server/deploy.h"
#include "server/snapshot.h"
#include "server/store.h"

#include <stdlib.h>
#include <string.h>

static bool has_status(json_t *record, const char *status) {
    return strcmp(record_text(record, "status"), status) == 0;
}

static rota_status move_state(server *self, deployment *old, deployment *new, rota_error *error) {
    rota_deadline until = after_patience(self);
    if (!await_requests(old, until))
        return rota_fail(error, ROTA_EXPIRED,
                         "the old version did not finish its requests in time");
    /* These keep a program that runs by itself from going on, and fail only if it is stopped. */
    rota_resident_halt(new->resident, until, NULL);
    rota_resident_halt(old->resident, until, NULL);
    rota_pages pages;
    size_t size;
    ROTA_TRY(take_snapshot(old->resident, old->program, until, &pages, &size, error));
    rota_status status =
        restore_snapshot(new->resident, new->program, (rota_bytes){pages.data, size}, until, error);
    rota_pages_unmap(&pages);
    new->snapshot_mark = UINT64_MAX;
    return status == ROTA_OK ? rota_resident_resume(new->resident, error) : status;
}

static rota_status carry_run_inputs(const deployment *old, deployment *new, rota_error *error) {
    if (!old || !old->has_runs || !new->has_runs)
        return ROTA_OK;
    const rota_buffers *ports = &new->program->batching.alone->inputs;
    if (!rota_same_ports(&old->program->batching.alone->inputs, ports, NULL))
        return ROTA_OK;
    char *data = malloc(ports->size + 1);
    rota_tensor *inputs = data ? tensors_over(ports, data) : NULL;
    rota_status status = inputs
                             ? rota_resident_get_inputs(old->resident, inputs, ports->count, error)
                             : rota_fail_memory(error);
    if (status == ROTA_OK)
        status = rota_resident_set_inputs(new->resident, inputs, ports->count, error);
    free(inputs);
    free(data);
    return status;
}

/* Even a program that stays stopped is started once, to learn whether it loads. */
static rota_status make_ready(job *self, model *of, json_t *record, deployment *new,
                              rota_error *error) {
    deployment *old = of->deployment;
    bool has_live_state = old && rota_keeps_state(old->program) && of->fault.status == ROTA_OK;
    if (has_live_state && !self->resets)
        ROTA_TRY(rota_check_state_carries(old->program, new->program,
                                          "Give --reset, or reset=true, to start afresh", error));
    ROTA_TRY(carry_run_inputs(old, new, error));
    ROTA_TRY(rota_resident_start(new->resident, ROTA_NO_DEADLINE, error));
    if (!has_status(record, "running"))
        ROTA_TRY(rota_resident_stop(new->resident, after_patience(self->server), error));
    if (self->resets)
        return ROTA_OK;
    if (!has_live_state)
        return recall_state(self->server, new, record, error);
    hold_requests(self->server, of);
    rota_status status = move_state(self->server, old, new, error);
    if (status != ROTA_OK) {
        rota_resident_resume(old->resident, NULL);
        install(self->server, of, of->record, old);
    }
    return status;
}

static rota_status replace(job *self, model *of, json_t *record, rota_error *error) {
    server *host = self->server;
    deployment *old = of->deployment;
    deployment *new;
    ROTA_TRY(open_deployment(host, of, record, &new, error));
    rota_status status = store_stage(host->store, of->name, record, error);
    if (status == ROTA_OK)
        status = make_ready(self, of, record, new, error);
    if (status != ROTA_OK) {
        close_deployment(host, new, ROTA_NO_WAIT);
        return status;
    }
    install(host, of, record, new);
    set_fault(host, of, NULL);
    status = store_commit(host->store, error);
    close_deployment(host, old, after_patience(host));
    return status;
}

static void set_text(json_t *record, const char *key, const char *text) {
    if (text && *text)
        json_object_set_new(record, key, json_string(text));
    else
        json_object_del(record, key);
}

static void change_file(json_t *record, json_t *old, const char *file) {
    set_text(record, "previous", record_text(old, "file"));
    set_text(record, "file", file);
    json_object_set_new(record, "version",
                        json_integer(json_integer_value(json_object_get(old, "version")) + 1));
}

/* The settings that were not given stay, and an empty one goes back to its default. */
static json_t *record_for_load(const job *self, json_t *old, const char *file) {
    json_t *record = next_record(old, "running", !old || self->resets);
    if (strcmp(record_text(old, "file"), file) != 0)
        change_file(record, old, file);
    if (self->bytes.data)
        set_text(record, "source", self->source);
    if (!json_is_object(json_object_get(record, "settings")))
        json_object_set_new(record, "settings", json_object());
    const char *key;
    json_t *value;
    json_object_foreach(self->settings, key, value) {
        set_text(json_object_get(record, "settings"), key, json_string_value(value));
    }
    return record;
}

static rota_status store_program(const store *disk, rota_bytes bytes, digest *name,
                                 rota_error *error) {
    rota_file file;
    ROTA_TRY(rota_file_copy(bytes, &file, error));
    rota_file_close(&file);
    *name = digest_of(bytes);
    if (rota_file_open(path_in_store(disk, "programs", name->text).text, &file, NULL) != ROTA_OK)
        return store_write(disk, "programs", name->text, bytes, error);
    rota_file_close(&file);
    return ROTA_OK;
}

static rota_status choose_file(const job *self, const model *of, digest *name, rota_error *error) {
    if (self->bytes.data)
        return store_program(self->server->store, self->bytes, name, error);
    if (!of)
        return rota_fail(error, ROTA_NOT_FOUND, "no program is named \"%s\": send its file",
                         self->name);
    snprintf(name->text, sizeof name->text, "%s", record_text(of->record, "file"));
    rota_file source;
    rota_status status = rota_file_open(record_text(of->record, "source"), &source, error);
    if (status == ROTA_NOT_FOUND)
        return ROTA_OK;
    ROTA_TRY_IN(status, error, "%s", record_text(of->record, "source"));
    status = store_program(self->server->store, source.contents, name, error);
    rota_file_close(&source);
    return status;
}

static bool is_running_already(const model *of, json_t *record) {
    rota_resident_status status = {sizeof status};
    return of->deployment && json_equal(of->record, record) &&
           rota_resident_get_status(of->deployment->resident, &status, NULL) == ROTA_OK &&
           status.state == ROTA_RUNNING;
}

static rota_status load(job *self, rota_error *error) {
    server *host = self->server;
    model *of = find_model(host, self->name);
    if (!of && json_object_size(host->store->programs) >= MAX_PROGRAMS)
        return rota_fail(error, ROTA_LIMIT, "the server has %d programs, which is the limit",
                         MAX_PROGRAMS);
    digest file;
    ROTA_TRY(choose_file(self, of, &file, error));
    if (!of)
        ROTA_TRY(add_model(host, self->name, &of, error));
    json_t *record = record_for_load(self, of->record, file.text);
    rota_status status =
        is_running_already(of, record) ? ROTA_OK : replace(self, of, record, error);
    json_decref(record);
    if (!of->record)
        remove_model(host, of);
    return status;
}

rota_status load_program(job *self, rota_error *error) {
    rota_status status = load(self, error);
    store_tidy(self->server->store);
    return status;
}

rota_status roll_back(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_own_model(self, false, &of, error));
    const char *previous = record_text(of->record, "previous");
    if (!*previous)
        return rota_fail(error, ROTA_INVALID, "the program has no earlier version");
    json_t *record = next_record(of->record, record_text(of->record, "status"), self->resets);
    change_file(record, of->record, previous);
    set_text(record, "source", NULL); /* or the next load without a file would undo this */
    rota_status status = replace(self, of, record, error);
    json_decref(record);
    store_tidy(self->server->store);
    return status;
}
