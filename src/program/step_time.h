/* What a timed run adds to, for each of its steps. */
#ifndef ROTA_PROGRAM_STEP_TIME_H
#define ROTA_PROGRAM_STEP_TIME_H

#include <stdint.h>

/* Time spent in a step, the plans inside it included. */
typedef struct rota_step_time {
    uint64_t nanoseconds, runs;
} rota_step_time;

#endif
