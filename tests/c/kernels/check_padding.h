#ifndef ROTA_TESTS_CHECK_PADDING_H
#define ROTA_TESTS_CHECK_PADDING_H

#include "ops/live.h"

enum {
    MOST_AXES = 8,
    MOST_REQUESTS = 32
};

typedef struct padding {
    rota_live live;
    rota_padded_axis axes[MOST_AXES];
    size_t longest[MOST_AXES], by_request[MOST_REQUESTS * MOST_AXES];
} padding;

/* Call it for the loops in order. It adds an axis within `*total` indices, and leaves there what a
 * further one may be within. */
void add_padded_axis(padding *self, rota_loop loop, size_t *total);
void choose_lengths(padding *self);

/* `place` has an index for each loop. Loops after `last` are not looked at. */
bool is_live(const padding *self, const size_t place[4], rota_loop last);

#endif
