/* The jobs that the server gives itself: at its start, now and then, and at its end. */
#include "server/actions.h"
#include "server/deploy.h"
#include "server/membership.h"
#include "server/store.h"

#include <stdlib.h>
#include <string.h>

/* Whatever goes wrong, the record stays, and the other programs come back. */
static void bring_one_back(server *host, model *of, json_t *record) {
    deployment *opened = NULL;
    rota_error fault;
    const char *status = record_text(record, "status");
    if (strcmp(status, "unloaded") != 0 && (open_deployment(host, of, record, &opened, &fault) ||
                                            recall_state(host, opened, record, &fault))) {
        set_fault(host, of, &fault);
        log_event("failed", of->name, fault.message);
    } else if (opened && strcmp(status, "running") == 0) {
        rota_resident_start(opened->resident, ROTA_NO_DEADLINE, NULL);
    }
    install(host, of, record, opened);
}

static rota_status load_named(server *host, const char *path, rota_error *error) {
    char name[NAME_MAX + 1];
    char source[PATH_MAX];
    name_from_path(path, name);
    ROTA_TRY(check_name(name, error));
    rota_file file;
    ROTA_TRY(rota_file_open(path, &file, error));
    job load = {.server = host,
                .bytes = file.contents,
                .source = realpath(path, source),
                .settings = host->options->settings,
                .resets = host->options->resets};
    memcpy(load.name, name, strlen(name) + 1);
    rota_status status = load_program(&load, error);
    rota_file_close(&file);
    if (status == ROTA_OK)
        log_event("load", name, NULL);
    return status;
}

rota_status bring_back(job *self, rota_error *error) {
    server *host = self->server;
    /* Before any is loaded, so that a mistyped name changes nothing. */
    for (size_t i = 0; i < host->options->program_count; i++) {
        rota_file file;
        ROTA_TRY_IN(rota_file_open(host->options->programs[i], &file, error), error, "%s",
                    host->options->programs[i]);
        rota_file_close(&file);
    }
    const char *name;
    json_t *record;
    json_object_foreach(host->store->programs, name, record) {
        model *of;
        ROTA_TRY(add_model(host, name, &of, error));
        bring_one_back(host, of, record);
    }
    for (size_t i = 0; i < host->options->program_count; i++)
        ROTA_TRY_IN(load_named(host, host->options->programs[i], error), error, "%s",
                    host->options->programs[i]);
    hand_all_to_fleet(host);
    return ROTA_OK;
}

/* A program may have stopped itself, or been started or stopped by another. */
static rota_status record_run_state(server *host, model *of, rota_error *error) {
    rota_resident_status now = {sizeof now};
    ROTA_TRY(rota_resident_get_status(of->deployment->resident, &now, error));
    const char *status = now.state == ROTA_STOPPED ? "stopped" : "running";
    if (strcmp(record_text(of->record, "status"), status) == 0)
        return ROTA_OK;
    json_t *record = next_record(of->record, status, false);
    rota_status outcome = store_stage(host->store, of->name, record, error);
    if (outcome == ROTA_OK && (outcome = store_commit(host->store, error)) == ROTA_OK)
        install(host, of, record, of->deployment);
    json_decref(record);
    return outcome;
}

rota_status take_snapshots(job *self, rota_error *error) {
    model *of;
    TAILQ_FOREACH(of, &self->server->models, link) {
        if (of->deployment && of->fault.status == ROTA_OK &&
            (save_state(self->server, of->deployment, of->record, error) ||
             record_run_state(self->server, of, error)))
            log_event("snapshot-failed", of->name, error->message);
    }
    return ROTA_OK;
}

rota_status shut_down(job *self, rota_error *error) {
    server *host = self->server;
    if (host->fleet)
        fleet_begin_leaving(host->fleet);
    take_snapshots(self, &(rota_error){0}); /* in case one program is slow to end */
    rota_deadline until = after_patience(host);
    rota_status status = ROTA_OK;
    for (model *of; (of = TAILQ_FIRST(&host->models));) {
        deployment *last = of->deployment;
        if (last && of->fault.status == ROTA_OK) {
            record_run_state(host, of, &(rota_error){0});
            end_requests(last, until);
            if (save_state(host, last, of->record, error) != ROTA_OK) {
                rota_error_prefix(error, "the state of \"%s\" was not saved", of->name);
                status = ROTA_SYSTEM;
            }
        }
        install(host, of, of->record, NULL);
        close_deployment(host, last, until);
        remove_model(host, of);
    }
    return status;
}
