/* A program made ready to call, as `rota run` and `rota bench` both need it. */
#ifndef ROTA_CLI_CALLER_H
#define ROTA_CLI_CALLER_H

#include "batch/map.h"
#include "cli/command.h"
#include "cli/stack.h"

#include <rota/instance.h>

/* The own options that `with_caller` reads. */
#define PARAMS_OPTION                                                                              \
    { "params", "VALUES", "use these parameters; may be repeated" }
#define STATE_OPTION                                                                               \
    { "state", "VALUES", "begin from this state; may be repeated" }

typedef struct caller {
    rota_program *program;
    rota_pool *pool;
    rota_instance *instance; /* its session is the state that all calls work on */
    const rota_entry *entry;
    stack requests;
    double timeout;

    /* For a stack, or a request of an iterative entry. Otherwise there is no mapper. */
    rota_mapper *mapper;
    void *
        *addresses; /* of the inputs, and then the outputs; for each request, if they are ragged */
    uint64_t max_steps;
} caller;

typedef enum input_rule {
    ONE_OR_A_STACK,
    ONE_OR_NONE, /* giving none leaves them zero, at the sizes in the option "size" */
} input_rule;

/* Loads the program and reads its inputs, hands them to `use`, and frees everything. */
exit_code with_caller(const options *given, input_rule rule,
                      exit_code (*use)(const caller *self, const options *given));

/* For one request. */
rota_status call_once(const caller *self, rota_error *error);

/* One of its requests alone, in the checking mode. */
rota_status call_checked(const caller *self, size_t request, rota_deadline deadline,
                         rota_error *error);

/* When the timeout will have passed. */
rota_deadline deadline_from_now(const caller *self);

/* The caller's requests, for its mapper, with the timeout running from now. */
rota_map map_of(const caller *self, bool *has_ended);

#endif
