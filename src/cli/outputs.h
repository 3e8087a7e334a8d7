/* Delivers tensors as JSON or as files. */
#ifndef ROTA_CLI_OUTPUTS_H
#define ROTA_CLI_OUTPUTS_H

#include "cli/stack.h"

/* As one JSON object. */
void print_tensors(const rota_named_tensor *tensors, size_t count);

/* The same. If the requests are a stack, `has_failed` may say whose results are null. */
void print_outputs(const stack *requests, const bool *has_failed);

/* Makes its parents too. */
rota_status make_output_directory(const char *directory, rota_error *error);

/* As DIRECTORY/NAME.npy, or if an output is ragged as NAME.npz, with an array for each request. */
rota_status write_outputs(const char *directory, const stack *requests, rota_error *error);

#endif
