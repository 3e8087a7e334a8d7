/* One row by the definition, for the rare ones that the tiles may get wrong. The tiles give a
 * hidden key a weight of 0, which does not cancel NaN or infinity. They divide by the total last,
 * so their sums can overflow. And they skip hidden keys before they know the largest score. */
#include "ops/attention/rows.h"
#include "ops/attention/tiles.h"

#include <math.h>

static float product(const rota_attending *call, const rota_head *head, const rota_row *row,
                     int32_t key) {
    float widened[ROTA_MAX_HEAD_WIDTH];
    rota_pack_tile(call->attention->kernels, head->keys, (rota_range){key, key + 1}, widened, 0);
    double sums[4] = {0};
    for (size_t i = 0; i < head->keys.width; i++)
        sums[i % 4] += (double)row->query[i] * widened[i];
    float scaled = (float)((sums[0] + sums[1] + sums[2] + sums[3]) * row->scale);
    return call->cap ? *call->cap * tanhf(scaled) : scaled;
}

static bool is_masked(const rota_row *row, int32_t key) {
    return key < row->sight->shown.first || key >= row->sight->shown.end ||
           (row->sight->mask && !row->sight->mask[key]);
}

static bool is_hidden(const rota_attending *call, const rota_row *row, int32_t key) {
    bool only_adds = call->attention->masking == ROTA_ADD && !(call->fill <= ROTA_HIDING_BIAS);
    return (is_masked(row, key) && !only_adds) ||
           (row->sight->bias && row->sight->bias[key] <= ROTA_HIDING_BIAS);
}

static float score(const rota_attending *call, const rota_head *head, const rota_row *row,
                   int32_t key) {
    float bias = row->sight->bias ? row->sight->bias[key] : 0;
    if (!is_masked(row, key))
        return product(call, head, row, key) + bias;
    switch (call->attention->masking) {
    case ROTA_REPLACE:
        return call->fill;
    case ROTA_REPLACE_BEFORE_BIAS:
        return call->fill + bias;
    case ROTA_ADD:
        return product(call, head, row, key) + (call->fill + bias);
    default:
        return -INFINITY;
    }
}

/* Of the hidden keys or of the others. NaN wins. */
static float largest_score(const rota_attending *call, const rota_head *head, const rota_row *row,
                           bool hidden, float largest) {
    for (int32_t key = 0; key < head->length && !isnan(largest); key++)
        if (is_hidden(call, row, key) == hidden) {
            float own = score(call, head, row, key);
            largest = own <= largest ? largest : own;
        }
    return largest;
}

/* Whether a hidden key may have weight, beside the others' largest score. */
static bool may_show_hidden(const rota_row *row, float largest) {
    return !(largest > row->sight->floor) || largest <= ROTA_HIDING_BIAS / 2;
}

void rota_attend_plainly(const rota_attending *call, const rota_head *head, const rota_row *row) {
    float largest = largest_score(call, head, row, false, -INFINITY);
    bool takes_hidden = may_show_hidden(row, largest);
    if (takes_hidden)
        largest = largest_score(call, head, row, true, largest);
    double sums[ROTA_MAX_HEAD_WIDTH] = {0};
    double total = 0;
    for (int32_t key = 0; key < head->length && isfinite(largest); key++) {
        bool hidden = is_hidden(call, row, key);
        float weight = hidden && !takes_hidden ? 0 : expf(score(call, head, row, key) - largest);
        if (hidden && weight == 0)
            continue;
        float value[ROTA_MAX_HEAD_WIDTH];
        rota_pack_tile(call->attention->kernels, head->values, (rota_range){key, key + 1}, value,
                       0);
        for (size_t i = 0; i < head->values.width; i++)
            sums[i] += (double)weight * value[i];
        total += weight;
    }
    for (size_t i = 0; i < head->values.width; i++)
        row->result[i] = isfinite(largest) ? (float)(sums[i] / total) : NAN;
}
