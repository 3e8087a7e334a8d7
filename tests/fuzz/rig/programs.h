/* Checks of a program that the loader has accepted. */
#ifndef ROTA_FUZZ_PROGRAMS_H
#define ROTA_FUZZ_PROGRAMS_H

#include "program/instance.h"

#include "fuzz.h"

/* Every operand lies in its buffer and every value in the file, and nothing writes a constant. */
void check_program(const rota_program *program);

/* Runs each entry that is small enough. The program must have no code. Every buffer and workspace
 * is an allocation of its own, so ASan sees a step that leaves one. */
void run_entries(const rota_program *program);

/* Calls each entry of a small program, at the least sizes of each variant. */
void call_entries(rota_program *program);

#endif
