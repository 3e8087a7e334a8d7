/* Which machines a user wants a program's parts on, and what that comes to among those there are.
 */
#ifndef ROTA_PLACEMENT_SPEC_H
#define ROTA_PLACEMENT_SPEC_H

#include "placement/machines.h"

#include <rota/program.h>

#define MAX_SPEC_BYTES 8192

typedef enum spec_kind {
    ALL_MACHINES,
    LISTED,   /* contiguous runs, on each in turn */
    PER_PART, /* one machine for each part */
    MEASURED, /* "auto" */
} spec_kind;

typedef struct spec {
    spec_kind kind;
    uint8_t count;
    machine machines[MAX_MACHINES];
} spec;

/* By number; empty where there is no such machine. */
typedef struct machine_names {
    char of[MAX_MACHINES][MAX_MACHINE_NAME + 1];
} machine_names;

/* `word` is a number or a name. Fails with ROTA_INVALID. */
rota_status find_machine(const machine_names *names, const char *word, machine *found,
                         rota_error *error);

/* Fails with ROTA_INVALID or ROTA_LIMIT. */
rota_status parse_spec(const char *text, const machine_names *names, unsigned part_count,
                       spec *parsed, rota_error *error);

machine_set machines_in(const machine *list, size_t count);

/* Gives every part to one of `present`, which is not empty. Those that the spec names and are
 * present keep their order and proportions; if none is, all share alike. */
void assign_parts(const spec *wanted, machine_set present, unsigned part_count, machine *renderers);

#endif
