/* Control actions. They run one at a time, off the event loop, as plain sequential code.
 *
 * Only a job changes which models and deployments there are, and it does so on the loop. So it may
 * read those fields from its own thread. */
#ifndef ROTA_SERVER_JOBS_H
#define ROTA_SERVER_JOBS_H

#include "server/server.h"

#define MAX_JOBS 64 /* waiting */

typedef struct job job;

struct job {
    STAILQ_ENTRY(job) link;
    server *server;
    rota_status (*work)(job *self, rota_error *error); /* on the job thread */
    void (*finish)(job *self); /* on the loop; the job is freed afterwards */
    rota_error outcome;
    rota_status (*action)(job *self, rota_error *error); /* that `work` wraps, if it wraps one */

    /* Each of these is for the actions that need it. */
    request *request;
    char name[MAX_NAME_BYTES + 1];
    rota_bytes bytes; /* the request's, or `owned` */
    void *owned;
    const char *source;
    json_t *settings;
    bool resets;
    fetched_program *fetched;
    rota_pages snapshot;
    size_t snapshot_size;
};

rota_status start_jobs(server *self, rota_error *error);

/* None may be left. */
void end_jobs(server *self);

/* Takes a copy of `wanted`, and over what that owns. Fails with ROTA_FULL or ROTA_NO_MEMORY. */
rota_status queue_job(server *self, job wanted, rota_error *error);

/* From a job: runs `function` on the loop, and waits for it. */
void on_loop(server *self, void (*function)(void *), void *argument);

#endif
