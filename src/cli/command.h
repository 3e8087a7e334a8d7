/* What the commands of `rota` share: options, messages and exit codes. */
#ifndef ROTA_CLI_COMMAND_H
#define ROTA_CLI_COMMAND_H

#include "base/error.h"

#include <jansson.h>
#include <stdio.h>

typedef enum exit_code {
    EXIT_DONE = 0,
    EXIT_FAILED = 1, /* the call, the build or a write */
    EXIT_USAGE = 2,
    EXIT_BAD_PROGRAM = 3,
    EXIT_BAD_INPUT = 4,
} exit_code;

/* Returns the code of a step that has failed, and has reported it. */
#define TRY_EXIT(step)                                                                             \
    do {                                                                                           \
        exit_code tried = (step);                                                                  \
        if (tried != EXIT_DONE)                                                                    \
            return tried;                                                                          \
    } while (0)

/* Every command's options. Each command names the ones that it takes. */
typedef struct options {
    const struct command *command;
    const char *output;
    const char *entry;
    unsigned threads;
    double timeout, seconds;
    size_t calls, max_steps;
    bool json;
    json_t *own;      /* the command's own options by name, as strings; "" for one with no value */
    json_t *repeated; /* the same, as lists of every value that was given */
    char **operands;
    size_t operand_count; /* at least 1 if its usage begins with a capital */
} options;

/* An option with no letter. A list of them ends with a null name. */
typedef struct own_option {
    const char *name, *value, *help;
} own_option;

/* Null if it was not given. */
static inline const char *own_value(const options *given, const char *name) {
    return json_string_value(json_object_get(given->own, name));
}

/* Of an option that may be repeated. Null past the last. */
static inline const char *own_value_at(const options *given, const char *name, size_t index) {
    return json_string_value(json_array_get(json_object_get(given->repeated, name), index));
}

typedef struct command {
    const char *name;
    const char *usage;
    const char *summary; /* null for one that only Rota runs, which the overview leaves out */
    const char *details;
    const char *option_letters;
    const own_option *own_options;
    bool takes_inputs; /* more than one operand */
    exit_code (*run)(const options *given);
} command;

extern const command run_command, inspect_command, bench_command, params_command, header_command,
    build_command, devices_command, try_variants_command, served_params_command, serve_command,
    load_command, unload_command, start_command, stop_command, rollback_command, ps_command,
    top_command, failures_command, call_command, state_command, trace_command, keys_command,
    fleet_command, place_command;

/* Prints the error, and returns `code`. */
exit_code report(exit_code code, const rota_error *error);

/* Prints the message and the command's usage, and returns EXIT_USAGE. */
ROTA_PRINTF(2) exit_code misuse(const command *self, const char *format, ...);

/* Prints text that came from a file, with control characters made harmless. */
void print_text(FILE *stream, const char *text);

#endif
