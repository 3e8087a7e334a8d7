/* Where a program's time goes, by step and by the user's lines. Any thread. */
#ifndef ROTA_PROGRAM_PROFILE_H
#define ROTA_PROGRAM_PROFILE_H

#include "program/sources.h"
#include "program/step.h"

typedef struct rota_timed_step {
    const rota_variant *variant;
    const rota_step *step;
    double nanoseconds, runs; /* in one call */
} rota_timed_step;

typedef struct rota_source_time {
    rota_source source;
    double nanoseconds;
    bool is_estimate; /* some is a share of a step that has other lines too */
} rota_source_time;

typedef enum rota_grouping {
    ROTA_BY_LINE,
    ROTA_BY_LIBRARY_LINE, /* and by the user's line that led to it */
    ROTA_BY_SCOPE,
    ROTA_GROUPINGS
} rota_grouping;

/* The nanoseconds that reading the clock adds to the time of a step. */
double rota_measure_clock_cost(void);

/* From an instance's `times` after that many calls: the steps of each variant that ran, less those
 * that only run others, the longest first. The caller frees the result, which is null if memory
 * runs out. */
rota_timed_step *rota_list_times(const rota_program *program, const rota_step_time *times,
                                 double calls, double clock_cost, size_t *count);

/* The longest first. */
void rota_sort_times(rota_timed_step *steps, size_t count);

/* Sums the steps that ran and have a source, the longest sum first. A sum's source has only what
 * all of its parts share. The caller frees the result, which is null if memory runs out. */
rota_source_time *rota_sum_times(const rota_timed_step *steps, size_t step_count, rota_grouping by,
                                 size_t *count);

#endif
