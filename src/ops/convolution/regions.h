#ifndef ROTA_OPS_CONVOLUTION_REGIONS_H
#define ROTA_OPS_CONVOLUTION_REGIONS_H

#include "ops/convolution/ways.h"

/* Computes the whole sums of pixels that lie in those stretches, one for each axis. `chain` has all
 * but its terms. `totals` has room for each output, or is null if the sums are one section. */
void rota_sum_region(const rota_convolution *convolution, const rota_stretch *stretches,
                     rota_chain *chain, double *totals);

#endif
