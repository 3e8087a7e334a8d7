/* A stack of requests through a batcher, on the calling thread. The command and the binding use it.
 */
#ifndef ROTA_BATCH_MAP_H
#define ROTA_BATCH_MAP_H

#include "program/program.h"

#include <rota/batcher.h>

/* It serves all of its program's entries. */
typedef struct rota_mapper rota_mapper;

rota_status rota_mapper_create(rota_program *program, rota_pool *pool, rota_mapper **mapper,
                               rota_error *error);

/* The same, with a batcher that `make` creates, such as a resident's. */
typedef rota_status rota_batcher_maker(void *source, const rota_batcher_options *options,
                                       rota_batcher **batcher, rota_error *error);
rota_status rota_mapper_create_with(rota_program *program, rota_batcher_maker *make, void *source,
                                    rota_mapper **mapper, rota_error *error);

void rota_mapper_destroy(rota_mapper *mapper);

/* Tensors are dense at their true shapes. */
typedef struct rota_map {
    size_t count;
    void *const *stacks; /* for each input and then each output, `count` of them in a row */
    bool *has_ended;     /* for each request; one that is set already is skipped */
    uint64_t max_steps;
    rota_deadline deadline;
    const rota_cancel *cancel;

    /* Each may be null, and returns false to stop the map. */
    void *context;
    bool (*on_step)(void *context, size_t index);
    bool (*on_failure)(void *context, size_t index, rota_status status, const char *message);
    bool (*on_turn)(void *context, size_t ended); /* between steps; `ended` counts this run's */

    const rota_entry *entry; /* of the mapper's program; null for the main one */
    rota_sizes sizes;        /* of every request */

    /* For requests of different sizes, these take the place of `stacks` and `sizes`. */
    void *const *places; /* for each request, its inputs and then its outputs */
    const rota_sizes *each_sizes;

    /* The state that the requests share, which is in use for the whole run. By default it is the
     * batcher's own, or the resident's. Requests that write it go one at a time. */
    rota_session *session;

    /* Null, or each request's own session or null. After a request has failed, the later ones of
     * its session fail with ROTA_CANCELLED, and do not run. */
    rota_session *const *sessions;

    /* The requests are those of sessions, left out because the entry uses no state. If an upgrade
     * makes it use any, they fail with ROTA_CLOSED rather than run on the resident's own. */
    bool omits_sessions;
} rota_map;

/* Succeeds when every request has ended, well or not. Otherwise fails with ROTA_EXPIRED or
 * ROTA_CANCELLED, and a later run can go on with those that have not. Also fails as
 * `rota_batcher_submit` does. */
rota_status rota_mapper_run(rota_mapper *mapper, const rota_map *map, rota_error *error);

rota_group *rota_mapper_group(rota_mapper *mapper);

#endif
