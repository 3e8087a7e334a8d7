/* Matches the INPUT arguments of a command to an entry's inputs. */
#ifndef ROTA_CLI_INPUTS_H
#define ROTA_CLI_INPUTS_H

#include "cli/stack.h"

#define INPUTS_HELP                                                                                \
    "An INPUT is a .npy, .npz, .safetensors or JSON file, - for standard input, or\n"              \
    "JSON itself. Inputs go in order, or by name: NAME=INPUT, the arrays of a file,\n"             \
    "the keys of a JSON object, or files that are all named after inputs. VALUES\n"                \
    "have the same forms, and go by name.\n"

/* Makes and fills every one of the requests' inputs, or says what is wrong. */
rota_status read_inputs(stack *requests, bool may_be_stack, char *const *arguments, size_t count,
                        rota_error *error);

#endif
