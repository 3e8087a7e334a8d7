/* An argument that gives values: SOURCE or NAME=SOURCE, where SOURCE is a file, - or JSON. */
#ifndef ROTA_CLI_ARGUMENTS_H
#define ROTA_CLI_ARGUMENTS_H

#include "formats/tensor_file.h"

/* The length of its NAME, or 0. */
size_t argument_name_length(const char *argument);

/* `name` may be "". A 0 follows `contents`, which lives until this returns. */
typedef rota_status argument_function(void *context, const char *name, rota_bytes contents,
                                      rota_error *error);

/* Reads the source and hands it to `use`. A failure's message begins with the source. */
rota_status read_argument(const char *argument, argument_function *use, void *context,
                          rota_error *error);

/* Adds what it holds to the set. */
rota_status read_tensor_argument(tensor_set *set, const char *argument, rota_error *error);

#endif
