/* What a program keeps in order to give its parameters back, and to take new ones. */
#ifndef ROTA_PROGRAM_PARAMS_H
#define ROTA_PROGRAM_PARAMS_H

#include "program/program.h"

#include <rota/params.h>

/* Builds the program's file, with those parameters replaced, in fresh pages that the caller unmaps.
 * `*size` is its length. It runs no code, and works for a program that was loaded to inspect. Any
 * thread. Fails as rota_program_get_params does, or with ROTA_NO_MEMORY. */
rota_status rota_file_with_params(const rota_program *program, const rota_named_tensor *params,
                                  size_t count, rota_pages *pages, size_t *size, rota_error *error);

#endif
