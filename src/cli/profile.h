/* Where a variant's time goes, by the user's lines, as `rota bench` and `rota inspect` show it. */
#ifndef ROTA_CLI_PROFILE_H
#define ROTA_CLI_PROFILE_H

#include "program/sources.h"
#include "program/step.h"

typedef struct step_time {
    const rota_variant *variant;
    const rota_step *step;
    double nanoseconds, runs; /* in one call */
} step_time;

typedef struct source_time {
    rota_source source;
    double nanoseconds;
    bool is_estimate; /* some is a share of a step that has other lines too */
} source_time;

typedef enum grouping {
    BY_LINE,
    BY_LIBRARY_LINE, /* and by the user's line that led to it */
    BY_SCOPE,
    GROUPINGS
} grouping;

/* Sums the steps that ran and have a source, the longest sum first. A sum's source has only what
 * all of its parts share. The caller frees the result, which is null if memory runs out. */
source_time *sum_times(const step_time *steps, size_t step_count, grouping by, size_t *count);

/* Prints what the step does, its shapes and its lines, with no newline. Unless `is_whole`, long
 * lists of shapes and lines are cut. */
void print_step(const rota_variant *variant, const rota_step *step, bool is_whole);

#endif
