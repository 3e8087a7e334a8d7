/* Compiled apart from the peer, so that no work is moved out of the loop. */
#include "peer.h"

#include <time.h>

/* Returns the seconds taken. */
double peer_run(const double **inputs, double **outputs, int count) {
    struct timespec began;
    struct timespec ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (int i = 0; i < count; i++)
        peer_call(inputs, outputs);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    return (double)(ended.tv_sec - began.tv_sec) + (double)(ended.tv_nsec - began.tv_nsec) * 1e-9;
}
