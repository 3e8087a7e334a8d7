/* The functions that CasADi asks of a problem, with their arguments and results.
 *
 *   VALUE             f(x) -> y
 *   JACOBIAN          jac_f(x, y) -> dy/dx, a block for each output and input
 *   ADJOINT           adj1_f(x, y, m) -> g, which is (dy/dx)' m
 *   ADJOINT_JACOBIAN  jac_adj1_f(x, y, m, g) -> dg/dx, which is the weighted Hessian, and dg/dm
 *   SECOND_JACOBIAN   jac_jac_f(x, y, dy/dx) -> the second derivatives of every output
 *
 * A solver's Hessian goes through ADJOINT_JACOBIAN. SECOND_JACOBIAN takes a Hessian for each row,
 * and serves only those who differentiate a Jacobian. */
#ifndef ROTA_CASADI_FORMS_H
#define ROTA_CASADI_FORMS_H

#include "casadi/problem.h"

typedef long long casadi_int;

typedef enum form_kind {
    VALUE,
    JACOBIAN,
    ADJOINT,
    ADJOINT_JACOBIAN,
    SECOND_JACOBIAN,
    FORM_KINDS
} form_kind;

/* An argument or a result. */
typedef struct block {
    char *name;
    casadi_int *sparsity; /* rows, columns, where each column starts, and each nonzero's row */
    size_t *sources;      /* for a result: where each nonzero is among what a call computes */
    size_t count;         /* of nonzeros */
} block;

/* One of the second derivatives: an element of the Hessian of one row alone. */
typedef struct second {
    int32_t row, element;
} second;

typedef struct form {
    form_kind kind;
    size_t input_count, output_count;
    block *inputs, *outputs;
    second *seconds;     /* by row */
    size_t second_count; /* a call needs as many doubles of work */
} form;

/* Gives `forms[kind]`, and makes it and those that it derives from if they are null. The caller
 * owns them. Null if memory runs out, or past a limit. */
const form *form_get(form *forms[FORM_KINDS], const problem *self, form_kind kind,
                     rota_error *error);
void form_free(form *self);

rota_status form_call(const form *self, const problem *source, workspace *space,
                      const double **arguments, double **results, double *work, rota_error *error);

#endif
