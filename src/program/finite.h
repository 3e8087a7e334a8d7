/* The checking mode: a run that fails at the first step that makes a NaN or an infinity.
 *
 * A step *makes* one if its results hold a kind that it was not given. It is given those of its
 * constants, and those of its operands that came from a port or a constant. Such a one is named
 * only if it reaches the outputs, since a mask or a bound is often infinite.
 *
 * Padding may make any number. So a padded run goes to its end, and fails only if its true results
 * hold one. It is then repeated, with what the first few makers made replaced by finite numbers,
 * until it has found the maker that the results depend on. */
#ifndef ROTA_PROGRAM_FINITE_H
#define ROTA_PROGRAM_FINITE_H

#include "program/step.h"

#define ROTA_LINES_NAMED 8 /* of one step */

/* Runs the plan of `run->checked`, with `run->check` set. */
rota_status rota_run_checked(rota_run *run);

/* Around each step of such a run. The second follows only a step that succeeded. */
void rota_check_before_step(const rota_step *step, const rota_run *run);
rota_status rota_check_after_step(const rota_step *step, const rota_run *run);

#endif
