/* An entry of a program, with the entries that `derivatives=` added for it, on doubles.
 *
 * CasADi sees a port of rank 2 as that matrix, which it keeps by columns, and any other as a
 * column. Like any plugin, this library has only the public functions of librota. */
#ifndef ROTA_CASADI_PROBLEM_H
#define ROTA_CASADI_PROBLEM_H

#include "base/error.h"

#include <rota/instance.h>

#include <pthread.h>

/* A matrix's nonzeros in compressed columns, and the entry that computes them. */
typedef struct derivative {
    const rota_entry *entry;
    int32_t *indptr, *indices;
    size_t count;
} derivative;

/* A row or a column of the Jacobian: its port, and CasADi's index of the element in that. */
typedef struct place {
    size_t port;
    int64_t index;
} place;

/* What one thread needs for a call. */
typedef struct workspace {
    struct workspace *next;
    rota_instance *instance;
    double *jacobian, *hessian, *multipliers;
    double *arguments; /* those for which `jacobian` holds, if `has_jacobian` */
    bool has_jacobian;
} workspace;

typedef struct problem {
    rota_program *program;
    const rota_entry *entry;
    size_t input_count, output_count;
    size_t argument_size; /* the elements of all the inputs */
    int order;            /* 1 with the Jacobian, 2 with the Hessian too */
    derivative jacobian, hessian;
    size_t height, width; /* of the Jacobian */
    place *rows, *columns;
    int32_t *input_starts, *output_starts;
    pthread_mutex_t lock; /* of `idle` */
    workspace *idle;
} problem;

/* The caller owns `*opened`. Fails as `rota_program_load` does, and with ROTA_INVALID for an entry
 * that CasADi cannot call. */
rota_status problem_open(const char *path, const char *entry, problem **opened, rota_error *error);

/* No workspace may be taken. Null is ignored. */
void problem_close(problem *self);

/* Any thread. It allocates only if more threads are calling than ever before. */
rota_status problem_take(problem *self, workspace **taken, rota_error *error);
void problem_give_back(problem *self, workspace *space);

/* A null argument is zeros, and a null result is not wanted. The derivatives go to the workspace,
 * and the Hessian takes its multipliers from there. */
rota_status problem_value(const problem *self, workspace *space, const double **arguments,
                          double **results, rota_error *error);
rota_status problem_jacobian(const problem *self, workspace *space, const double **arguments,
                             rota_error *error);
rota_status problem_hessian(const problem *self, workspace *space, const double **arguments,
                            rota_error *error);

#endif
