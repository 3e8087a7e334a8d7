/* What the two halves of the "fusion" step's loader share. */
#ifndef ROTA_PROGRAM_STEP_FUSION_H
#define ROTA_PROGRAM_STEP_FUSION_H

#include "ops/fusion/fusion.h"
#include "program/step.h"

#define ROTA_MAX_FUSION_OPERANDS 32
#define ROTA_MAX_PASSES 32
#define ROTA_MAX_INSTRUCTIONS 512 /* in a pass */

/* Reads "passes" into a fusion that has its shape and its operands, the inputs first. It refuses
 * instructions that would read what nothing has written, or leave an output unwritten. */
rota_status rota_load_passes(rota_loader *loader, json_t *list, size_t inputs, size_t outputs,
                             rota_fusion *fusion);

#endif
