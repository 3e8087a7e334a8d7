#include "server/actions.h"

#include "server/deploy.h"
#include "server/snapshot.h"
#include "server/store.h"

#include <string.h>
#include <sys/random.h>

rota_status find_own_model(const job *self, bool may_be_unloaded, model **found,
                           rota_error *error) {
    *found = find_model(self->server, self->name);
    if (!*found ||
        (!may_be_unloaded && strcmp(record_text((*found)->record, "status"), "unloaded") == 0))
        return rota_fail(error, ROTA_NOT_FOUND, "no program named \"%s\" is loaded", self->name);
    return ROTA_OK;
}

json_t *next_record(json_t *record, const char *status, bool has_new_state) {
    json_t *next = record ? json_deep_copy(record) : json_object();
    json_object_set_new(next, "status", json_string(status));
    uint64_t noise[3] = {rota_now()};
    if (has_new_state && getrandom(noise + 1, 2 * sizeof *noise, 0) > 0)
        json_object_set_new(next, "state",
                            json_string(digest_of((rota_bytes){(char *)noise, sizeof noise}).text));
    return next;
}

static void copy_fault(void *argument) {
    rota_error **pair = argument;
    *pair[0] = *pair[1];
}

void set_fault(server *self, model *of, const rota_error *fault) {
    rota_error copy = fault ? *fault : (rota_error){0};
    on_loop(self, copy_fault, (rota_error *[]){&of->fault, &copy});
}

/* Does to the model what makes `record` true of it. */
typedef rota_status deed(job *self, model *of, json_t *record, rota_error *error);

/* Takes over `record`. */
static rota_status transact(job *self, model *of, json_t *record, deed *act, rota_error *error) {
    store *disk = self->server->store;
    rota_status status = store_stage(disk, of->name, record, error);
    if (status == ROTA_OK && (status = act(self, of, record, error)) == ROTA_OK) {
        status = store_commit(disk, error);
        install(self->server, of, record, of->deployment);
    }
    json_decref(record);
    store_tidy(disk);
    return status;
}

static rota_status take_away(job *self, model *of, json_t *record, rota_error *error) {
    (void)error;
    deployment *old = of->deployment;
    install(self->server, of, record, NULL);
    set_fault(self->server, of, NULL);
    close_deployment(self->server, old, after_patience(self->server));
    return ROTA_OK;
}

static rota_status stop(job *self, model *of, json_t *record, rota_error *error) {
    refuse_requests(self->server, of);
    end_requests(of->deployment, after_patience(self->server));
    if (of->fault.status == ROTA_OK &&
        save_state(self->server, of->deployment, record, error) != ROTA_OK)
        log_event("snapshot-failed", of->name, error->message);
    return ROTA_OK;
}

static rota_status put_away(job *self, model *of, json_t *record, rota_error *error) {
    if (of->deployment)
        ROTA_TRY(stop(self, of, record, error));
    return take_away(self, of, record, error);
}

rota_status unload_program(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_own_model(self, true, &of, error));
    return transact(self, of, next_record(of->record, "unloaded", false), put_away, error);
}

rota_status forget_program(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_own_model(self, true, &of, error));
    rota_status status = transact(self, of, NULL, take_away, error);
    if (!of->record)
        remove_model(self->server, of);
    return status;
}

static rota_status find_deployed(const job *self, model **found, rota_error *error) {
    ROTA_TRY(find_own_model(self, false, found, error));
    if (!(*found)->deployment)
        return rota_fail(error, ROTA_INVALID,
                         "the program could not be opened, so load it again: %s",
                         (*found)->fault.message);
    return ROTA_OK;
}

/* A snapshot that could not be read must not be written over by the initial state. */
static rota_status check_has_state(const model *of, rota_error *error) {
    if (of->fault.status != ROTA_OK)
        return rota_fail(error, ROTA_INVALID, "%s. Restore or reset the state", of->fault.message);
    return ROTA_OK;
}

static rota_status start(job *self, model *of, json_t *record, rota_error *error) {
    (void)self;
    (void)record;
    return rota_resident_start(of->deployment->resident, ROTA_NO_DEADLINE, error);
}

rota_status start_program(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_deployed(self, &of, error));
    ROTA_TRY(check_has_state(of, error));
    return transact(self, of, next_record(of->record, "running", false), start, error);
}

rota_status stop_program(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_deployed(self, &of, error));
    return transact(self, of, next_record(of->record, "stopped", false), stop, error);
}

/* One that came back without its state was waiting for this. */
static rota_status note_new_state(job *self, model *of, json_t *record, rota_error *error) {
    if (of->fault.status == ROTA_OK)
        return ROTA_OK;
    set_fault(self->server, of, NULL);
    if (strcmp(record_text(record, "status"), "running") == 0 &&
        start(self, of, record, error) != ROTA_OK)
        log_event("start-failed", of->name, error->message);
    return ROTA_OK;
}

static rota_status reset(job *self, model *of, json_t *record, rota_error *error) {
    ROTA_TRY(rota_resident_reset(of->deployment->resident, after_patience(self->server), error));
    return note_new_state(self, of, record, error);
}

static json_t *with_new_state(const model *of) {
    return next_record(of->record, record_text(of->record, "status"), true);
}

rota_status reset_program(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_deployed(self, &of, error));
    return transact(self, of, with_new_state(of), reset, error);
}

static rota_status find_stateful(const job *self, model **found, rota_error *error) {
    ROTA_TRY(find_deployed(self, found, error));
    if (!rota_keeps_state((*found)->deployment->program))
        return rota_fail(error, ROTA_INVALID, "the program has no state");
    return ROTA_OK;
}

rota_status read_state(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_stateful(self, &of, error));
    ROTA_TRY(check_has_state(of, error));
    return snapshot_of(of->deployment, after_patience(self->server), &self->snapshot,
                       &self->snapshot_size, error);
}

static rota_status restore(job *self, model *of, json_t *record, rota_error *error) {
    ROTA_TRY(store_write(self->server->store, "state", record_text(record, "state"), self->bytes,
                         error));
    ROTA_TRY(restore_snapshot(of->deployment->resident, of->deployment->program, self->bytes,
                              after_patience(self->server), error));
    return note_new_state(self, of, record, error);
}

rota_status write_state(job *self, rota_error *error) {
    model *of;
    ROTA_TRY(find_stateful(self, &of, error));
    return transact(self, of, with_new_state(of), restore, error);
}
