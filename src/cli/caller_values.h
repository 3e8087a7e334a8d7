/* The options of `rota run` and `rota bench` that give parameters, state and sizes. Each function
 * that returns an exit code has reported any failure. */
#ifndef ROTA_CLI_CALLER_VALUES_H
#define ROTA_CLI_CALLER_VALUES_H

#include "cli/command.h"

#include <rota/session.h>

struct rota_sizes;

/* --params. It replaces `*program`. */
exit_code apply_params(const options *given, rota_program **program);

/* --state. It also refuses a --save-state that could not be done, before any call is made. */
exit_code apply_state(const options *given, const rota_program *program, rota_session *session);

/* --save-state */
exit_code write_final_state(const options *given, const rota_program *program,
                            rota_session *session);

/* --size. Those that are not given are at their bounds. */
exit_code read_sizes(const options *given, const rota_entry *entry, struct rota_sizes *sizes);

#endif
