/* What matmul and lookup steps share: weights in one of the formats, and one packed copy of them.
 */
#ifndef ROTA_PROGRAM_STEP_WEIGHTS_H
#define ROTA_PROGRAM_STEP_WEIGHTS_H

#include "ops/weights/lookup.h"
#include "program/step.h"

/* The keys that describe "b". */
#define ROTA_WEIGHT_FIELDS                                                                         \
    ROTA_NEEDS(ANY, "b", NULL), ROTA_MAY_HAVE(TEXT, "format", NULL),                               \
        ROTA_MAY_HAVE(ANY, "scales", NULL), ROTA_MAY_HAVE(ANY, "zeros", NULL),                     \
        ROTA_MAY_HAVE(ANY, "offsets", NULL)

/* Whether the step has any of them but "b". */
bool rota_describes_weights(json_t *json);

typedef struct rota_step_weights {
    rota_weights *weights;
    uint32_t places[ROTA_WEIGHT_PARTS]; /* among the step's operands, of the arrays that it has */
} rota_step_weights;

/* The step has its output, which is the operand `out`, and its values, whose view and place are
 * set. This takes the other arrays as operands, and prepares the weights. */
rota_status rota_load_weights(rota_loader *loader, json_t *json, rota_step *step, size_t out,
                              rota_step_weights *self);

/* Has the arrays packed that are marked for it, once they have layouts, and offers them. */
rota_status rota_pack_weight_arrays(rota_loader *loader, const rota_step *step,
                                    const rota_step_weights *self);

/* A matrix that some matmul may pack, before or after a lookup asks for it. */
typedef struct rota_packed_matrix rota_packed_matrix;

/* Says that the constant's first matrix will be at `*packed`, in that layout. */
rota_status rota_offer_packed(rota_loader *loader, const rota_operand *operand, rota_layout layout,
                              const char *const *packed);

/* Has the step read an offered copy in the place of `operand`, if there ever is one. `*matrix`
 * stays null if there cannot be. */
rota_status rota_ask_for_packed(rota_loader *loader, const rota_operand *operand,
                                const rota_packed_matrix **matrix);

/* The copy, or else `data`, which is the operand's. `matrix` may be null. */
rota_lookup_source rota_packed_or(const rota_packed_matrix *matrix, const void *data);

#endif
