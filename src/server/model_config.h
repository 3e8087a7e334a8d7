/* Triton's model configuration, as JSON. A key is a setting, or describes the program, or is
 * refused by its name. As in protobuf's JSON, keys may be in camel case and numbers in quotes. */
#ifndef ROTA_SERVER_MODEL_CONFIG_H
#define ROTA_SERVER_MODEL_CONFIG_H

#include "service/model.h"

/* The caller owns it. The model must have a deployment. On the loop. */
json_t *make_model_config(const model *of, const char *name, const rota_entry *entry);

/* Adds the settings that `config` stands for to `wanted`. A value that is as in the config
 * `present` gives none. `kept` are the settings that the program has; both may be null. Fails with
 * ROTA_INVALID. Any thread. */
rota_status read_model_config(json_t *config, json_t *present, json_t *kept, json_t *wanted,
                              rota_error *error);

/* Whether a config that has been read describes the program, whose own name is `name`. Fails with
 * ROTA_INVALID. Any thread. */
rota_status check_model_config(json_t *config, const rota_program *program, const char *name,
                               rota_error *error);

#endif
