/* Models and their deployments. All of this is for a job's thread. */
#ifndef ROTA_SERVER_DEPLOY_H
#define ROTA_SERVER_DEPLOY_H

#include "server/jobs.h"

rota_status add_model(server *self, const char *name, model **added, rota_error *error);

/* It must have no deployment. */
void remove_model(server *self, model *gone);

/* Opens the record's program, stopped. It serves nobody until it is installed. */
rota_status open_deployment(server *self, model *of, json_t *record, deployment **opened,
                            rota_error *error);

/* Gives the model this record and deployment, which may be null, and lets held requests in. */
void install(server *self, model *into, json_t *record, deployment *serving);

/* Makes new requests wait, or be refused, until the next install. */
void hold_requests(server *self, model *of);
void refuse_requests(server *self, model *of);

/* Returns whether its requests had all ended by `until`. */
bool await_requests(const deployment *of, rota_deadline until);

/* Waits for its requests until then, cancels the rest, and stops it. */
void end_requests(deployment *of, rota_deadline until);

/* Ends its requests, and frees it. It must not be installed. Null is ignored. */
void close_deployment(server *self, deployment *of, rota_deadline until);

/* As `take_snapshot`, from whichever of the resident and the fleet has the state. */
rota_status snapshot_of(const deployment *of, rota_deadline until, rota_pages *pages, size_t *size,
                        rota_error *error);

/* Writes its state under the record's name for it, if it has any. */
rota_status save_state(server *self, deployment *of, json_t *record, rota_error *error);

/* Does nothing if there is no such file. */
rota_status recall_state(server *self, deployment *of, json_t *record, rota_error *error);

static inline rota_deadline after_patience(const server *self) {
    return rota_after(self->options->drain_ns);
}

#endif
