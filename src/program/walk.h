/* Visiting a variant's steps in the order that they are written. */
#ifndef ROTA_PROGRAM_WALK_H
#define ROTA_PROGRAM_WALK_H

#include "program/program.h"

typedef struct rota_step_visitor {
    void (*step)(void *context, const rota_step *step, unsigned depth);
    /* Before each of a step's own plans. May be null. */
    void (*plan)(void *context, const rota_step *owner, uint32_t index, unsigned depth);
    void *context;
} rota_step_visitor;

/* A plan that several steps call is visited once, under the first. */
void rota_walk_steps(const rota_variant *variant, const rota_step_visitor *visitor);

#endif
