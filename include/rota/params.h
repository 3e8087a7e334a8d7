/* Parameters: named, read-only arrays that can be replaced with no compiler. rota_program_param
 * lists them.
 *
 * A program is immutable, so new parameters make a new program, and no call sees a mix. A name is
 * given as the program has it, or with "params." before it. Both functions may be called on any
 * thread, also while the program runs. They fail with ROTA_INVALID, and change nothing, if a name
 * is unknown or repeated, or if a tensor is not of its parameter's type. The message names it. */
#ifndef ROTA_PARAMS_H
#define ROTA_PARAMS_H

#include "program.h"

ROTA_BEGIN_DECLS

/* Copies any of the parameters into the caller's tensors, with the very bits that were given. */
ROTA_API rota_status rota_program_get_params(const rota_program *program,
                                             const rota_named_tensor *params, size_t count,
                                             rota_error *error);

/* Makes a program like this one, with any of the parameters replaced by copies of these.
 *
 * The caller owns one reference to `*next`, which is null after a failure. Either program may be
 * released first. If little changes they share the other weights, which are then neither copied nor
 * packed again. A session of one fits the other. Also fails as rota_program_load does, and with
 * ROTA_FAILED if a kernel refuses the new values while it prepares them. */
ROTA_API rota_status rota_program_with_params(const rota_program *program,
                                              const rota_named_tensor *params, size_t count,
                                              rota_program **next, rota_error *error);

ROTA_END_DECLS

#endif
