/* What variants cost, and the cheapest way to serve some requests.
 *
 * Costs are estimated from the manifest, never measured, so that the same requests always take the
 * same variants and get the same bits. */
#ifndef ROTA_PROGRAM_COST_H
#define ROTA_PROGRAM_COST_H

#include "program/program.h"

/* Adds a step that has been loaded to the costs of its plan. */
ROTA_COLD void rota_add_step_cost(const rota_variant *variant, const rota_step *step,
                                  rota_plan *plan);

/* For one request. Null if none serves those sizes. */
const rota_variant *rota_cheapest_variant(rota_variants all, const rota_sizes *sizes);

/* One call of a variant, on `count` requests in a row. */
typedef struct rota_split {
    const rota_variant *variant;
    size_t count;
    double cost; /* of this call and all later ones */
} rota_split;

/* Cuts `count` requests into calls. `splits` has room for `count` + 1, and `splits[i]` is then the
 * call that begins at request i.
 *
 * `sizes` has each request's, which the entry serves, with the dearest first. It is null if all
 * variants serve all. No call's rows, padding included, reach past `room`. */
void rota_split_requests(rota_variants all, const rota_sizes *const *sizes, size_t count,
                         size_t room, rota_split *splits);

#endif
