#include "program/cost.h"

#include "base/checked.h"
#include "program/sizes.h"
#include "program/step_live.h"

#include <math.h>
#include <string.h>

/* Rough rates of one core. Only their ratios matter. */
#define CALL_NS 40.0
#define STEP_NS 15.0
#define BYTES_PER_NS 16.0
#define PRODUCTS_PER_NS 46.0
#define SKIPPED_SHARE 0.9  /* of a spare row's products, since its results are still cleared */
#define SLOW_OP_FACTOR 8.0 /* a sort, an FFT or a factorization, against a copy */
#define UNKNOWN_TURNS 8.0
#define CACHED_KEYS 128.0 /* that are in use, however many a cache has room for */
#define MOST_NS 1e30

/* What reading the weights adds to the products, from a cache and from memory. */
#define CACHED_WEIGHT_BYTES_PER_NS 140.0
#define WEIGHT_BYTES_PER_NS 60.0
#define CACHED_BYTES ((size_t)16 << 20)

/* Code that cannot be seen into is taken to work by the row, and to cost two rows to start. */
#define OPAQUE_ROW_NS 1000.0
#define OPAQUE_START_NS 2000.0

static double elements(const rota_operand *operand) {
    return (double)rota_type_count(operand->view.type);
}

/* Shared tables are left out, since a gather reads little of them, and so are caches. */
static double moving_cost(const rota_operand *operands, size_t count) {
    double bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (operands[i].buffer->kind != ROTA_CONSTANT && operands[i].buffer->kind != ROTA_STATE &&
            !(operands[i].access & (ROTA_UPDATES | ROTA_CLEARS)))
            bytes += (double)operands[i].size;
    return bytes / BYTES_PER_NS;
}

typedef struct step_cost {
    double whole, skipped;
} step_cost;

/* The operands are the left, the right and the result. */
static step_cost product_cost(const rota_variant *variant, const rota_step *step,
                              bool is_convolution) {
    const rota_operand *operands = &variant->operands[step->first_operand];
    rota_type right = operands[1].view.type;
    rota_type left = operands[0].view.type;
    double terms = (double)left.dims[left.rank - 1];
    for (uint32_t axis = 1; is_convolution && axis + 2 < right.rank; axis++)
        terms *= (double)right.dims[axis];
    double products = elements(&operands[2]) * terms / PRODUCTS_PER_NS;
    bool is_cached = variant->program->file.data.size <= CACHED_BYTES;
    double reading =
        (double)operands[1].size / (is_cached ? CACHED_WEIGHT_BYTES_PER_NS : WEIGHT_BYTES_PER_NS);
    return (step_cost){STEP_NS + products + reading,
                       step->skips_rows ? SKIPPED_SHARE * products : 0};
}

/* The operands are the query, the key, the value and the result. */
static step_cost attention_cost(const rota_variant *variant, const rota_step *step) {
    const rota_operand *operands = &variant->operands[step->first_operand];
    rota_type key = operands[1].view.type;
    double keys = (double)key.dims[key.rank - 2];
    if (operands[1].buffer->kind == ROTA_STATE || operands[1].buffer->kind == ROTA_CARRIED)
        keys = fmin(keys, CACHED_KEYS);
    double cost = (elements(&operands[0]) + elements(&operands[3])) * keys / PRODUCTS_PER_NS;
    return (step_cost){STEP_NS + cost, step->skips_rows ? SKIPPED_SHARE * cost : 0};
}

static step_cost control_cost(const rota_step *step) {
    double runs = 1.0 / step->plan_count;
    if (strcmp(step->op, "while") == 0)
        runs = step->plan_count == 1 ? (double)*(const size_t *)step->detail : UNKNOWN_TURNS;
    step_cost sum = {0};
    for (uint32_t i = 0; i < step->plan_count; i++) {
        sum.whole += runs * step->plans[i].cost;
        sum.skipped += runs * step->plans[i].skipped_cost;
    }
    return sum;
}

static step_cost cost_of(const rota_variant *variant, const rota_step *step) {
    if (step->plan_count > 0)
        return control_cost(step);
    if (step->operand_count == 0)
        return (step_cost){STEP_NS};
    if (strcmp(step->op, "attention") == 0)
        return attention_cost(variant, step);
    bool is_convolution = strcmp(step->op, "convolution") == 0;
    if (is_convolution || strcmp(step->op, "matmul") == 0)
        return product_cost(variant, step, is_convolution);
    double cost = moving_cost(&variant->operands[step->first_operand], step->operand_count);
    if (strcmp(step->op, "softmax") == 0 || strcmp(step->op, "fusion") == 0)
        return (step_cost){STEP_NS + cost, step->skips_rows ? SKIPPED_SHARE * cost : 0};
    if (strcmp(step->op, "kernel") != 0 && strcmp(step->op, "copy") != 0 &&
        strcmp(step->op, "update") != 0 && strcmp(step->op, "pooling") != 0)
        cost *= SLOW_OP_FACTOR;
    if (step->is_opaque)
        cost += OPAQUE_START_NS + OPAQUE_ROW_NS * (double)rota_max(variant->rows, 1);
    return (step_cost){STEP_NS + cost};
}

void rota_add_step_cost(const rota_variant *variant, const rota_step *step, rota_plan *plan) {
    step_cost cost = cost_of(variant, step);
    plan->cost = fmin(plan->cost + cost.whole, MOST_NS);
    plan->skipped_cost = fmin(plan->skipped_cost + cost.skipped, SKIPPED_SHARE * plan->cost);
}

const rota_variant *rota_cheapest_variant(rota_variants all, const rota_sizes *sizes) {
    const rota_variant *best = NULL;
    for (size_t i = 0; i < all.count; i++)
        if ((!best || all.items[i]->cost < best->cost) && rota_serves(all.items[i], sizes))
            best = all.items[i];
    return best;
}

static double cost_of_rows(const rota_variant *variant, size_t count) {
    if (count >= variant->rows || variant->plan.skipped_cost == 0 ||
        !rota_skips_spare_rows(variant))
        return variant->cost;
    return variant->cost -
           variant->plan.skipped_cost * (double)(variant->rows - count) / (double)variant->rows;
}

/* From the last request back, each takes the variant that is cheapest together with the rest. */
void rota_split_requests(rota_variants all, const rota_sizes *const *sizes, size_t count,
                         size_t room, rota_split *splits) {
    uint32_t served[ROTA_MAX_ENTRIES]; /* by each variant, of the requests in a row from here */
    memset(served, 0, all.count * sizeof *served);
    splits[count] = (rota_split){0};
    for (size_t first = count; first-- > 0;) {
        rota_split best = {.cost = INFINITY};
        for (size_t i = 0; i < all.count; i++) {
            const rota_variant *variant = all.items[i];
            size_t rows = rota_max(variant->rows, 1);
            served[i] = !sizes || rota_serves(variant, sizes[first]) ? served[i] + 1 : 0;
            size_t taken = rota_min(rows, served[i]);
            if (taken == 0 || rows > room - first)
                continue;
            double cost = CALL_NS + cost_of_rows(variant, taken) + splits[first + taken].cost;
            if (cost <= best.cost * (1 + 1e-12)) /* of equals, the larger goes first */
                best = (rota_split){variant, taken, cost};
        }
        splits[first] = best;
    }
}
