/* Fair turns at something that readers share and a writer has alone. Everything here happens under
 * the GIL, so a turn that nobody contends costs a few plain stores. */
#ifndef ROTA_PYTHON_TURNS_H
#define ROTA_PYTHON_TURNS_H

#include <rota/base.h>

#include <pthread.h>
#include <semaphore.h>

typedef struct claim claim;

/* The claims that run or wait, in the order of their turns. Zeros are a free one. */
typedef struct turns {
    claim *first;
    unsigned forks;
} turns;

/* Set the first two fields. */
struct claim {
    turns *turns;
    bool writes;
    claim *next;
    pthread_t thread;
    sem_t *bell; /* null once it runs */
};

/* Takes all the claims, which are on different turns, or none. It waits with the GIL released, in
 * slices, so that Ctrl-C is seen. False means that an exception is set. */
bool take_turns(claim *claims, size_t count, rota_deadline deadline);
void end_turns(claim *claims, size_t count);

bool has_writer(const turns *self);

/* How many of this thread's callers hold or await a turn, and are running Python meanwhile. */
extern _Thread_local unsigned outer_claims;

#endif
