/* Starting, stopping and removing a program. */
#include "service/actions.h"

#include "service/deployment.h"
#include "service/log.h"
#include "service/service.h"

static rota_status fail_unknown(const model *of, rota_error *error) {
    return rota_fail(error, ROTA_NOT_FOUND, "no program named \"%s\" is loaded", of->name);
}

rota_status check_is_loaded(const model *of, rota_error *error) {
    return of->record && is_loaded(of) ? ROTA_OK : fail_unknown(of, error);
}

rota_status check_keeps_state(const model *of, rota_error *error) {
    ROTA_TRY(check_is_loaded(of, error));
    if (!of->deployment)
        return rota_fail(error, ROTA_INVALID,
                         "the program could not be opened, so load it again: %s",
                         of->fault.message);
    if (!rota_keeps_state(of->deployment->program))
        return rota_fail(error, ROTA_INVALID, "the program has no state");
    return ROTA_OK;
}

json_t *with_status(json_t *record, const char *status) {
    json_t *next = record ? json_deep_copy(record) : json_object();
    json_object_set_new(next, "status", json_string(status));
    return next;
}

rota_status put_record(const model *of, json_t *record, rota_error *error) {
    if (record == of->record || json_equal(record, of->record))
        return ROTA_OK;
    return store_put_record(of->service->store, of->name, record, error);
}

/* Every answered call is in the journal, so a checkpoint that fails loses none. */
static void stop(model *of) {
    deployment *serving = of->deployment;
    rota_error error;
    if (!serving || !serving->executor)
        return;
    refuse_requests(of, &(rota_error){ROTA_CLOSED, "the program is stopping"});
    deployment_stop(serving, after_drain(of->service));
    if (deployment_checkpoint(serving, ROTA_NO_DEADLINE, &error) != ROTA_OK)
        log_event("snapshot-failed", of->name, error.message);
}

rota_status stop_program(job *self, rota_error *error) {
    model *of = self->model;
    ROTA_TRY(check_is_loaded(of, error));
    json_t *record = with_status(of->record, "stopped");
    rota_status status = put_record(of, record, error);
    if (status == ROTA_OK) {
        stop(of);
        install(of, record, of->deployment, &of->fault);
    }
    json_decref(record);
    return status;
}

/* With durable=false, the worker may hold the only copy of the state. */
static rota_status check_may_drop(const model *of, rota_error *error) {
    deployment *serving = of->deployment;
    if (!serving || !serving->executor || serving->is_durable)
        return ROTA_OK;
    return deployment_checkpoint(serving, after_drain(of->service), error);
}

static rota_status take_away(model *of, json_t *record, rota_error *error) {
    deployment *old = of->deployment;
    ROTA_TRY(put_record(of, record, error));
    if (record)
        stop(of);
    install(of, record, NULL, NULL);
    deployment_close(old, after_drain(of->service));
    return ROTA_OK;
}

rota_status unload_program(job *self, rota_error *error) {
    model *of = self->model;
    if (!of->record)
        return forget_program(self, error);
    ROTA_TRY(check_may_drop(of, error));
    json_t *record = with_status(of->record, "unloaded");
    rota_status status = take_away(of, record, error);
    json_decref(record);
    return status;
}

rota_status forget_program(job *self, rota_error *error) {
    model *of = self->model;
    return of->record || is_loaded(of) ? take_away(of, NULL, error) : fail_unknown(of, error);
}

static rota_status start(model *of, json_t *record, rota_error *error) {
    if (of->fault.status != ROTA_OK && reopen(of, NULL, error) != ROTA_OK)
        return rota_fail(error, ROTA_INVALID, "%s%s", of->fault.message,
                         of->deployment ? "" : ". Load it again");
    rota_status status = deployment_set_running(of->deployment, record, error);
    if (status == ROTA_OK && (status = put_record(of, record, error)) != ROTA_OK)
        deployment_set_running(of->deployment, of->record, &(rota_error){0});
    if (status == ROTA_OK)
        install(of, record, of->deployment, NULL);
    return status;
}

rota_status start_program(job *self, rota_error *error) {
    ROTA_TRY(check_is_loaded(self->model, error));
    json_t *record = with_status(self->model->record, "running");
    rota_status status = start(self->model, record, error);
    json_decref(record);
    return status;
}
