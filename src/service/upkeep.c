/* The jobs that the service gives itself: at its start, now and then, and at its end. */
#include "resident/hosting.h"
#include "service/actions.h"
#include "service/deployment.h"
#include "service/log.h"
#include "service/service.h"

void resume_serving(model *of, json_t *record) {
    deployment *serving = of->deployment;
    rota_error fault = {0};
    if (!serving->executor)
        fault.status = deployment_serve(serving, record, &fault);
    install(of, record, serving, &fault);
}

static rota_status open_stored(model *of, json_t *record, const rota_error *fault,
                               deployment **opened, rota_error *error) {
    ROTA_TRY(deployment_open(of, record, opened, error));
    ROTA_TRY(deployment_recover(*opened, record, fault, error));
    /* If it does not start, its status says why. */
    deployment_set_running(*opened, record, &(rota_error){0});
    return deployment_serve(*opened, record, error);
}

/* Whatever goes wrong, the record and the stored state stay as they are. */
rota_status reopen(model *of, const rota_error *fault, rota_error *error) {
    deployment *old = of->deployment;
    if (old) {
        rota_error meanwhile = fault ? *fault : of->fault;
        if (meanwhile.status == ROTA_OK)
            rota_error_set(&meanwhile, ROTA_CLOSED, "its state is being read from the disk again");
        meanwhile.status = fault ? ROTA_SYSTEM : meanwhile.status;
        install(of, of->record, NULL, &meanwhile);
        deployment_close(old, ROTA_NO_WAIT);
    }
    json_t *record = json_deep_copy(of->record);
    deployment *opened = NULL;
    rota_status status = open_stored(of, record, fault, &opened, error);
    if (status != ROTA_OK)
        log_event("failed", of->name, error->message);
    if (status != ROTA_OK && opened)
        rota_resident_stop(opened->resident, ROTA_NO_WAIT, NULL);
    /* The next record will say that there is a journal, if this one cannot. */
    put_record(of, record, &(rota_error){0});
    install(of, record, opened, status == ROTA_OK ? NULL : error);
    json_decref(record);
    return status;
}

rota_status start_up(job *self, rota_error *error) {
    if (self->model->record && is_loaded(self->model))
        reopen(self->model, NULL, &(rota_error){0});
    if (!self->is_named)
        return ROTA_OK;
    rota_status status = load_named(self, error);
    if (status != ROTA_OK && !self->model->record)
        install(self->model, NULL, NULL, error);
    return status;
}

/* A program may have stopped itself, or been started or stopped by another. */
static const char *true_status(const model *of) {
    rota_resident_status now = {sizeof now};
    rota_resident_get_status(of->deployment->resident, &now, NULL);
    return now.state == ROTA_STOPPED ? "stopped" : "running";
}

static rota_status record_status(model *of, rota_error *error) {
    json_t *record = with_status(of->record, true_status(of));
    bool is_news = !json_equal(record, of->record);
    rota_status status = put_record(of, record, error);
    if (status == ROTA_OK && is_news)
        install(of, record, of->deployment, NULL);
    json_decref(record);
    return status;
}

/* Whether the disk has the true state, and the worker has not. */
static bool must_reopen(const deployment *serving, const journal_status *disk) {
    return disk->is_broken ||
           (serving->is_durable && rota_resident_has_lost_state(serving->resident));
}

static const rota_error *fault_in(const journal_status *disk) {
    return disk->fault.status ? &disk->fault : &disk->snapshot_fault;
}

bool needs_upkeep(const model *of, bool is_periodic) {
    const deployment *serving = of->deployment;
    if (lacks_only_executor(of))
        return is_periodic || of->admission == HOLDS;
    if (!serving || !serving->executor)
        return is_periodic && of->record && has_storage_fault(of);
    journal_status disk = journal_get_status(serving->journal);
    return must_reopen(serving, &disk) || disk.is_long || (is_periodic && disk.is_dirty) ||
           (fault_in(&disk)->status != ROTA_OK) != of->has_logged_fault ||
           !has_status(of->record, true_status(of));
}

static void log_storage(model *of, const journal_status *disk) {
    const rota_error *fault = fault_in(disk);
    if (of->has_logged_fault != (fault->status != ROTA_OK))
        log_event(fault->status ? "storage-failed" : "storage-recovered", of->name,
                  fault->status ? fault->message : NULL);
    of->has_logged_fault = fault->status != ROTA_OK;
}

rota_status do_upkeep(job *self, rota_error *error) {
    model *of = self->model;
    deployment *serving = of->deployment;
    if (lacks_only_executor(of)) {
        resume_serving(of, of->record);
        return ROTA_OK;
    }
    if (!serving || !serving->executor)
        return of->record && has_storage_fault(of) ? reopen(of, NULL, error) : ROTA_OK;
    journal_status disk = journal_get_status(serving->journal);
    log_storage(of, &disk);
    rota_status status = record_status(of, error);
    if (must_reopen(serving, &disk))
        return reopen(of, disk.fault.status ? &disk.fault : NULL, error);
    ROTA_TRY(status);
    status = deployment_checkpoint(serving, after_drain(of->service), error);
    disk = journal_get_status(serving->journal);
    log_storage(of, &disk);
    if (status == ROTA_EXPIRED || status == ROTA_NO_MEMORY)
        log_event("snapshot-failed", of->name, error->message);
    return status;
}

rota_status shut_down(job *self, rota_error *error) {
    model *of = self->model;
    deployment *last = of->deployment;
    rota_deadline until = after_drain(of->service);
    rota_status status = ROTA_OK;
    if (last && last->executor) {
        record_status(of, &(rota_error){0});
        refuse_requests(of, &(rota_error){ROTA_CLOSED, "the server is shutting down"});
        deployment_stop(last, until);
        deployment_close_executor(last, until);
        status = deployment_checkpoint(last, ROTA_NO_DEADLINE, error);
    }
    if (status != ROTA_OK)
        log_event("snapshot-failed", of->name, error->message);
    bool is_lost = status != ROTA_OK && !last->is_durable;
    install(of, NULL, NULL, NULL);
    deployment_close(last, until);
    if (!is_lost)
        return ROTA_OK;
    rota_error_prefix(error, "the state of \"%s\" was not saved", of->name);
    return error->status = ROTA_SYSTEM;
}
