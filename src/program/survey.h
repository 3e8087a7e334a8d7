/* Looking through a tensor for numbers that are not finite. */
#ifndef ROTA_PROGRAM_SURVEY_H
#define ROTA_PROGRAM_SURVEY_H

#include "ops/view.h"

/* Kinds of number. A set of them is an unsigned. */
enum {
    ROTA_INFINITY = 1,
    ROTA_NAN = 2,
    ROTA_NOT_FINITE = ROTA_INFINITY | ROTA_NAN,
};

typedef struct rota_survey {
    unsigned kinds;
    size_t first[2]; /* the row-major index of the first infinity, and of the first NaN */
    uint64_t digest; /* changes with where they are; 0 if there are none */
} rota_survey;

/* Floats of less than 16 bits count as finite. Numbers of the kinds in `replaced` are counted, and
 * then replaced by a finite neighbour. Nothing else is written. */
rota_survey rota_survey_view(rota_view view, void *data, unsigned replaced);

#endif
