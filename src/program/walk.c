#include "program/walk.h"

/* Steps are numbered in this same order, so a number below `*next` has been seen. */
static void walk(const rota_plan *plan, const rota_step_visitor *visitor, unsigned depth,
                 uint32_t *next) {
    for (size_t i = 0; i < plan->count && plan->steps[i].number >= *next; i++) {
        const rota_step *step = &plan->steps[i];
        *next = step->number + 1;
        visitor->step(visitor->context, step, depth);
        for (uint32_t inner = 0; inner < step->plan_count; inner++) {
            if (visitor->plan)
                visitor->plan(visitor->context, step, inner, depth);
            walk(&step->plans[inner], visitor, depth + 1, next);
        }
    }
}

void rota_walk_steps(const rota_variant *variant, const rota_step_visitor *visitor) {
    uint32_t next = 0;
    walk(&variant->plan, visitor, 0, &next);
}
