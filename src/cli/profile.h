/* A step in words, as `rota bench` and `rota inspect` show it. */
#ifndef ROTA_CLI_PROFILE_H
#define ROTA_CLI_PROFILE_H

#include "program/profile.h"

/* Prints what the step does, its shapes and its lines, with no newline. Unless `is_whole`, long
 * lists of shapes and lines are cut. */
void print_step(const rota_variant *variant, const rota_step *step, bool is_whole);

#endif
