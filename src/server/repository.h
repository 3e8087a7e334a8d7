/* Control actions that a client asks for, whatever its transport. All of this is for the event
 * loop.
 *
 *     job wanted = clients_job(load_program, "load", on_end, context);
 *     ... set_load_parameter(&wanted, key, text, error), and `wanted.bytes` for a file ...
 *     queue_clients_job(service, name, wanted, error), or else clear_job(&wanted) */
#ifndef ROTA_SERVER_REPOSITORY_H
#define ROTA_SERVER_REPOSITORY_H

#include "service/actions.h"

/* `on_end` finds the result in the job's `outcome`. */
static inline job clients_job(action *work, const char *event, void (*on_end)(job *),
                              void *context) {
    return (job){work, event, true, on_end, context, .settings = json_object()};
}

/* A setting, "reset", or Triton's "config" as JSON. Fails with ROTA_INVALID, ROTA_LIMIT or
 * ROTA_NO_MEMORY. */
rota_status set_load_parameter(job *wanted, const char *key, const char *text, rota_error *error);

/* Takes over what `wanted` owns. If it fails, `on_end` never runs. */
rota_status queue_clients_job(service *in, const char *name, job wanted, rota_error *error);

#endif
