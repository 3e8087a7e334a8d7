/* The "live" key of a step: which of its axes have padding, and their true lengths. */
#ifndef ROTA_PROGRAM_STEP_LIVE_H
#define ROTA_PROGRAM_STEP_LIVE_H

#include "ops/live.h"
#include "program/step.h"

/* How a step's axes make up its loops. A softmax has those of a product with no sum. */
typedef struct rota_product_axes {
    rota_type out; /* its batch axes, then those of its rows, and then its columns */
    uint32_t batch_axes;
    size_t terms; /* 0 if the sum is not one axis */
    size_t parts; /* of an element, which the loops over columns and terms count */
    bool (*skips)(const void *product, rota_padded_axis axis);
    const void *product;
    size_t shared_workspace; /* that the product needs for itself */
} rota_product_axes;

typedef struct rota_padding rota_padding;

/* `list` may be null. `*padding` stays null if nothing can be skipped. */
ROTA_COLD rota_status rota_load_live(rota_loader *loader, json_t *list, rota_product_axes axes,
                                     rota_step *step, const rota_padding **padding);

/* Fills in `live` for this call and returns it, or returns null if nothing is padding. The lengths
 * lie in the run's shared workspace. */
const rota_live *rota_find_live(const rota_padding *padding, const rota_run *run, rota_live *live);

/* Whether steps leave out the rows that have no request. Ask once the entry has been loaded. */
bool rota_skips_spare_rows(const rota_variant *variant);

#endif
