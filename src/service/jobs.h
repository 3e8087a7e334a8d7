/* Control actions, which wait for disks and workers. Each runs on a thread of its own, as plain
 * sequential code. Those of one program run in turn, and no program waits for another's. */
#ifndef ROTA_SERVICE_JOBS_H
#define ROTA_SERVICE_JOBS_H

#include "formats/buffer.h"
#include "service/model.h"

#define MAX_JOBS 64 /* of clients, under way or waiting */

/* How a job gives tensors. */
typedef enum reply_form {
    AS_USUAL, /* a snapshot for all of the state, and otherwise .safetensors */
    AS_SAFETENSORS,
    AS_NPZ,
    AS_JSON,
    AS_TYPES,
} reply_form;

typedef struct job job;
typedef rota_status action(job *self, rota_error *error);

struct job {
    action *action;
    const char *event; /* for the log, or null */
    bool is_clients;   /* so it counts towards the limit */

    /* On the loop, or null. The job is freed afterwards, and then its model may be. */
    void (*on_end)(job *self);
    void *context;

    /* Each of these is for the actions that need it. */
    rota_bytes bytes; /* lent, or `owned` */
    void *owned;
    json_t *source; /* owned: as in a listing */
    digest refused; /* of the source's file that did not load, if it was whole */
    json_t *settings;
    json_t *config; /* owned, for `check_program` */
    rota_status (*check_program)(const job *self, const rota_program *next, rota_error *error);
    bool resets;
    bool is_named;   /* on the command line */
    bool is_watched; /* and it has changed since the start */
    session_call session;
    char *piece; /* owned: the name of some parameters or pieces of state, or null for all */
    reply_form form;
    bool is_whole; /* each of them must be given */
    fetched_program *fetched;
    bool upgrades_fleet; /* its change of version is one of a placed program */
    fleet_upgrade *upgrade;

    model *model;
    rota_error outcome;
    bool kept_state; /* a change of version carried it over */
    rota_pages made; /* a file that it has put together */
    size_t made_size;
    const char *reply_type; /* static; if it is set, the reply is this buffer or else that file */
    buffer reply;

    STAILQ_ENTRY(job) link;
    inbox_item done;
    pthread_t thread;
    bool has_thread;
};

/* On the loop. Takes a copy of `wanted`, and over what that owns. Fails with ROTA_FULL, ROTA_LIMIT
 * or ROTA_NO_MEMORY, and then never calls back. */
rota_status queue_job(service *in, const char *name, job wanted, rota_error *error);

/* Frees what a job owns. */
void clear_job(job *self);

#endif
