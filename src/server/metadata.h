/* The protocol's questions about the server and its models, for any transport. All of this is for
 * the event loop. The caller owns each `json_t`, whose keys are the protocol's own. */
#ifndef ROTA_SERVER_METADATA_H
#define ROTA_SERVER_METADATA_H

#include "service/service.h"

typedef enum name_kind {
    A_PROGRAM,
    A_MODEL,
    A_MODEL_OR_PROGRAM, /* one with no main entry can still be asked whether it is ready */
} name_kind;

/* The loaded program that serves `name`. `version` may be null or empty. Fails with ROTA_NOT_FOUND.
 */
rota_status find_served(const service *in, const char *name, name_kind kind, const char *version,
                        model **found, rota_error *error);

/* Null if it is ready. The first names no program, since anyone may ask. The second may point into
 * `now`, which it fills. */
const char *why_server_not_ready(const service *in);
const char *why_model_not_ready(const model *of, model_status *now);

json_t *describe_server(void);
json_t *describe_ports(const rota_entry *entry, const rota_buffers *ports, uint32_t scalar_rank);

/* These fail with ROTA_CLOSED while the program is starting, or has failed. */
rota_status describe_model(const model *of, const char *name, json_t **json, rota_error *error);
rota_status describe_model_config(const model *of, const char *name, json_t **json,
                                  rota_error *error);

/* The index. Without `wants_ready`, call it from `after_listing`. */
json_t *describe_repository(const service *in, bool wants_ready);

#endif
