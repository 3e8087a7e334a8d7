/* "auto": shares out parts by what they are measured to cost.
 *
 * Parts differ as much as machines do, so a time is taken to be a machine's slowness times a part's
 * weight. The two can be told apart once some part has been on both of two machines. */
#ifndef ROTA_PLACEMENT_BALANCE_H
#define ROTA_PLACEMENT_BALANCE_H

#include "placement/spec.h"

typedef struct balancer {
    unsigned part_count;
    machine renderers[ROTA_MAX_PARTS];
    machine_set members;
    float costs[MAX_MACHINES][ROTA_MAX_PARTS]; /* in microseconds; 0 if it was never there */
    uint32_t kept[MAX_MACHINES];               /* its parts in the last window */
    float probes[MAX_MACHINES];                /* a mirror's time for a whole frame */

    double sums[ROTA_MAX_PARTS]; /* of this window */
    unsigned frames;
    uint64_t window_began;

    unsigned urges;   /* windows in a row that called for a change */
    unsigned changes; /* lately */
    uint64_t changed_at;
} balancer;

/* Zero it before the first. What it has learnt is kept. */
void begin_balancing(balancer *self, const machine *renderers, unsigned part_count,
                     machine_set members, uint64_t now);

void note_probe(balancer *self, machine mirror, uint64_t nanoseconds);

/* Takes the costs of one frame. Returns whether `better`, unless it is null, is worth a change. */
bool note_costs(balancer *self, const uint32_t *microseconds, uint64_t now, spec *better);

#endif
