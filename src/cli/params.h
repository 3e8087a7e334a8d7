/* The form of `rota params` that works on a program's file. */
#ifndef ROTA_CLI_PARAMS_H
#define ROTA_CLI_PARAMS_H

#include "cli/command.h"

#define PARAMS_USAGE "PROGRAM [VALUES...] [-o PATH]"
#define PARAMS_SUMMARY "List, replace or write out a program's parameters"
#define PARAMS_HELP                                                                                \
    "VALUES are a .safetensors, .npz or JSON file, NAME=FILE, or NAME=JSON, for any\n"             \
    "of the parameters. -o is the new program, and may be PROGRAM itself. If it ends\n"            \
    "in .safetensors or .npz, the parameters are written instead. With neither, they\n"            \
    "are listed; --json prints their values. None of the program's code is run.\n"

/* Whether an operand means a file, and not the name of a served program. */
bool is_program_path(const char *operand);

exit_code run_params_on_file(const options *given);

#endif
