/* "auto": shares out parts by what they are measured to cost.
 *
 * Parts differ as much as machines do, so a time is taken to be a machine's slowness times a part's
 * weight. The two can be told apart once some part has been on both of two machines. On top
 * of that, each machine has an overhead for a frame: transfer, or the owner's advance. */
#ifndef ROTA_PLACEMENT_BALANCE_H
#define ROTA_PLACEMENT_BALANCE_H

#include "placement/spec.h"

typedef struct balancer {
    unsigned part_count;
    machine renderers[ROTA_MAX_PARTS];
    machine_set members;
    float costs[MAX_MACHINES][ROTA_MAX_PARTS]; /* in microseconds; 0 if it was never there */
    uint32_t kept[MAX_MACHINES];               /* its parts in the last window */
    float overheads[MAX_MACHINES];
    float probes[MAX_MACHINES]; /* a mirror's time for a whole frame */

    double sums[ROTA_MAX_PARTS], span_sums[ROTA_MAX_PARTS]; /* of this window */
    unsigned frames;
    uint64_t window_began;

    unsigned urges;   /* windows in a row that called for a change */
    unsigned changes; /* lately */
    uint64_t changed_at;
} balancer;

/* Zero it before the first. What it has learnt is kept. */
void begin_balancing(balancer *self, const machine *renderers, unsigned part_count,
                     machine_set members, uint64_t now);

void note_probe(balancer *self, machine mirror, uint64_t render_ns, uint64_t transfer_ns);

/* Takes the microseconds of one frame: what each part took to render, and its span, from when its
 * machine could begin until the owner had it. Only an owner gives `spans` and `better`. Returns
 * whether that is worth a change. */
bool note_costs(balancer *self, const uint32_t *costs, const uint32_t *spans, uint64_t now,
                spec *better);

#endif
