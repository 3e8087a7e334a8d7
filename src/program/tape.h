/* A tape: what a kernel computes, one scalar term at a time, with the source
 * of each. The checking mode replays it to find the very operation that made a NaN.
 * docs/file-format.md describes its bytes. */
#ifndef ROTA_PROGRAM_TAPE_H
#define ROTA_PROGRAM_TAPE_H

#include "program/step.h"

#define ROTA_MAX_TAPE_TERMS 32768
#define ROTA_MAX_TAPE_LOCALS (1 << 20)
#define ROTA_MAX_REPLAYED_TERMS (1 << 26) /* over all the turns of a loop */

struct rota_tape {
    rota_bytes code;
    rota_function **functions; /* for each, that of one argument and that of two; one is null */
    size_t function_count, term_count;
    size_t locals;   /* bytes */
    bool goes_first; /* it is replayed before the kernel runs, whatever that then gives */
};

/* For a step that has its operands and its sources. */
rota_status rota_load_tape(rota_loader *loader, json_t *json, const rota_step *step,
                           const rota_tape **tape);

/* A number that is not finite, as a tape stores it. */
typedef struct rota_tape_store {
    size_t operand, element; /* the first counts from the step's, and past those is a loop's own */
    unsigned kind;           /* as in survey.h */

    /* The term that it came from, which made it of operands that were not of that kind. If it came
     * from a load or a constant instead, `maker` is 0. */
    size_t maker; /* its place in the tape, from 1 */
    unsigned made_kind;
    uint32_t source; /* a row of the program's table */
} rota_tape_store;

/* The kernels of one region hand floats on in an operand of plain bytes, where a check cannot see
 * them, and a later kernel may yet mask them. This remembers where those came from, by offset. */
typedef struct rota_handed_on {
    uint32_t origins[1024];
} rota_handed_on;

typedef void rota_tape_listener(const rota_step *step, const rota_run *run,
                                const rota_tape_store *store);

/* Tells `listen` of each such number, and writes only `handed` and the run's shared workspace.
 * It leaves a loop after a turn that made one, or once the call must stop. */
void rota_replay_tape(const rota_tape *tape, const rota_step *step, const rota_run *run,
                      rota_handed_on *handed, rota_tape_listener *listen);

#endif
