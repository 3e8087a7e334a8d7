/* The names that a program is served under: its own for its main entry, and NAME.ENTRY for each
 * other. Its record lists them, so that they are known while it is not loaded. Any thread. */
#ifndef ROTA_STORE_MODELS_H
#define ROTA_STORE_MODELS_H

#include "program/program.h"

#include <jansson.h>

/* The entry that the program serves as `model`, or null. `name` is the program's. */
const rota_entry *entry_of_model(const rota_program *program, const char *name, const char *model);

/* The caller owns the name that an entry is listed under. A lone entry has the program's too. */
json_t *model_of_entry(const char *name, const rota_entry *entry);

/* Makes the record list the program's models. */
void record_models(json_t *record, const char *name, const rota_program *program);

/* Those of a record, which may be null. */
size_t count_models(json_t *record);
const char *model_at(json_t *record, const char *name, size_t index);
bool has_model(json_t *record, const char *name, const char *model);

/* Does `store_check_names`, on the index's records. */
rota_status check_names_are_free(json_t *programs, const char *name, json_t *record,
                                 rota_error *error);

#endif
