/* The symbols that casadi::external looks up: see docs/solvers.md.
 *
 * CasADi passes them no context, so one copy of this library serves one entry at a time. It also
 * learns which derivatives there are from the symbols alone, so there is a family for each order:
 * rota0, rota1 and rota2. Any thread may call any of them. */
#include "casadi/forms.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    pthread_mutex_t lock;
    size_t references;
    char *path, *entry; /* as they were given; the entry may be "" */
    problem *source;
    form *forms[FORM_KINDS];
} bound = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local rota_error last_error;

/* librota keeps its own to itself. */
void rota_error_set(rota_error *error, rota_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error->status = status;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

/* Why this thread's last call into the library failed. CasADi reports only that it did. */
ROTA_API const char *rota_casadi_error(void) {
    return last_error.message;
}

static void unbind(void) {
    for (int kind = 0; kind < FORM_KINDS; kind++) {
        form_free(bound.forms[kind]);
        bound.forms[kind] = NULL;
    }
    problem_close(bound.source);
    free(bound.path);
    free(bound.entry);
    bound.source = NULL;
    bound.path = bound.entry = NULL;
}

static rota_status bind(const char *path, const char *entry, int order, rota_error *error) {
    if (!bound.references) {
        unbind();
        bound.path = strdup(path);
        bound.entry = strdup(entry);
        if (!bound.path || !bound.entry)
            return rota_fail_memory(error);
        ROTA_TRY(problem_open(path, *entry ? entry : NULL, &bound.source, error));
    } else if (!bound.source || strcmp(path, bound.path) != 0 || strcmp(entry, bound.entry) != 0) {
        return rota_fail(error, ROTA_BUSY,
                         "this library serves another function: load a copy of it for each");
    }
    if (bound.source->order < order)
        return rota_fail(error, ROTA_INVALID, "rota%d needs derivatives=%s at export", order,
                         order == 1 ? "\"jacobian\"" : "(\"jacobian\", \"hessian\")");
    return form_get(bound.forms, bound.source, VALUE, error) ? ROTA_OK : error->status;
}

/* After the library's own path come `config_args`: the program's path, and perhaps an entry. */
static int configure(int order, int count, const char **words) {
    if (count != 2 && count != 3)
        return rota_fail(&last_error, ROTA_INVALID,
                         "config_args must be a program's path, and perhaps an entry's name");
    pthread_mutex_lock(&bound.lock);
    rota_status status = bind(words[1], count == 3 ? words[2] : "", order, &last_error);
    if (status != ROTA_OK && !bound.references)
        unbind();
    pthread_mutex_unlock(&bound.lock);
    return (int)status;
}

static void retain(void) {
    pthread_mutex_lock(&bound.lock);
    bound.references++;
    pthread_mutex_unlock(&bound.lock);
}

static void release(void) {
    pthread_mutex_lock(&bound.lock);
    if (bound.references && !--bound.references)
        unbind();
    pthread_mutex_unlock(&bound.lock);
}

/* Null after a failure, which CasADi then learns of from `_work`. */
static const form *get(form_kind kind) {
    int order = (kind > VALUE) + (kind > ADJOINT);
    const form *found = NULL;
    pthread_mutex_lock(&bound.lock);
    if (bound.source && order <= bound.source->order)
        found = form_get(bound.forms, bound.source, kind, &last_error);
    else
        rota_error_set(&last_error, ROTA_INVALID, "no program with that derivative is loaded");
    pthread_mutex_unlock(&bound.lock);
    return found;
}

static casadi_int count_of(form_kind kind, bool is_output) {
    const form *self = get(kind);
    return !self ? 0 : (casadi_int)(is_output ? self->output_count : self->input_count);
}

static block block_of(form_kind kind, bool is_output, casadi_int index) {
    const form *self = get(kind);
    if (!self || index < 0 || index >= count_of(kind, is_output))
        return (block){0};
    return (is_output ? self->outputs : self->inputs)[index];
}

static int is_differentiated(bool is_output, casadi_int index) {
    if (!block_of(VALUE, is_output, index).name)
        return 0;
    const int32_t *starts = is_output ? bound.source->output_starts : bound.source->input_starts;
    return starts && starts[index] >= 0;
}

static int work_of(form_kind kind, casadi_int *arguments, casadi_int *results, casadi_int *integers,
                   casadi_int *doubles) {
    const form *self = get(kind);
    if (!self)
        return 1;
    casadi_int *places[] = {arguments, results, integers, doubles};
    size_t sizes[] = {self->input_count, self->output_count, 0, self->second_count};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (places[i])
            *places[i] = (casadi_int)sizes[i];
    return 0;
}

/* Each call takes a workspace of its own, so there is no memory for CasADi to check out. */
static int evaluate(form_kind kind, const double **arguments, double **results, double *work) {
    const form *self = get(kind);
    workspace *space = NULL;
    if (!self || problem_take(bound.source, &space, &last_error))
        return 1;
    rota_status status =
        form_call(self, bound.source, space, arguments, results, work, &last_error);
    problem_give_back(bound.source, space);
    return status != ROTA_OK;
}

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FUNCTION(f, kind)                                                                          \
    ROTA_API int f(const double **arguments, double **results, casadi_int *integers,               \
                   double *work, int memory) {                                                     \
        (void)integers, (void)memory;                                                              \
        return evaluate(kind, arguments, results, work);                                           \
    }                                                                                              \
    ROTA_API int f##_work(casadi_int *a, casadi_int *r, casadi_int *i, casadi_int *d) {            \
        return work_of(kind, a, r, i, d);                                                          \
    }                                                                                              \
    ROTA_API void f##_incref(void) { retain(); }                                                   \
    ROTA_API void f##_decref(void) { release(); }                                                  \
    ROTA_API casadi_int f##_n_in(void) { return count_of(kind, false); }                           \
    ROTA_API casadi_int f##_n_out(void) { return count_of(kind, true); }                           \
    ROTA_API const char *f##_name_in(casadi_int i) { return block_of(kind, false, i).name; }       \
    ROTA_API const char *f##_name_out(casadi_int i) { return block_of(kind, true, i).name; }       \
    ROTA_API const casadi_int *f##_sparsity_in(casadi_int i) {                                     \
        return block_of(kind, false, i).sparsity;                                                  \
    }                                                                                              \
    ROTA_API const casadi_int *f##_sparsity_out(casadi_int i) {                                    \
        return block_of(kind, true, i).sparsity;                                                   \
    }

#define WITH_VALUE(f, order)                                                                       \
    FUNCTION(f, VALUE)                                                                             \
    ROTA_API int f##_config(int count, const char **words) { return configure(order, count, words); }

#define WITH_JACOBIAN(f, order)                                                                    \
    WITH_VALUE(f, order)                                                                           \
    FUNCTION(jac_##f, JACOBIAN)                                                                    \
    FUNCTION(adj1_##f, ADJOINT)                                                                    \
    ROTA_API int f##_diff_in(casadi_int i) { return is_differentiated(false, i); }                 \
    ROTA_API int f##_diff_out(casadi_int i) { return is_differentiated(true, i); }
// NOLINTEND(bugprone-macro-parentheses)

WITH_VALUE(rota0, 0)
WITH_JACOBIAN(rota1, 1)
WITH_JACOBIAN(rota2, 2)
FUNCTION(jac_adj1_rota2, ADJOINT_JACOBIAN)
FUNCTION(jac_jac_rota2, SECOND_JACOBIAN)
// clang-format on
