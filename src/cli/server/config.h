/* The server's config file, in YAML or JSON. docs/deploy.md describes it. */
#ifndef ROTA_CLI_SERVER_CONFIG_H
#define ROTA_CLI_SERVER_CONFIG_H

#include "cli/command.h"
#include "program/file.h"

#define MAX_CONFIG_BYTES (1 << 20)

/* Values are texts, as flags give them. Paths have been joined to the file's directory. */
typedef struct config {
    json_t *values;   /* by the option's name; a switch that is off is left out */
    json_t *lines;    /* of each of those */
    json_t *paths;    /* an array */
    json_t *programs; /* by name: settings, which have been checked, and perhaps a "path" */
} config;

/* The keys are the names in `known`. Both fail with ROTA_INVALID, or as reading does. The caller
 * clears `*result` even then. */
rota_status read_config(const char *path, const own_option *known, config *result,
                        rota_error *error);
rota_status parse_config(rota_bytes text, const char *path, const own_option *known, config *result,
                         rota_error *error);

void clear_config(config *self);

#endif
