#include "casadi/forms.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_CASADI_BLOCKS = 1 << 16,
    MOST_SECOND_DERIVATIVES = 1 << 24
};

/* A nonzero of one of a form's results. */
typedef struct element {
    size_t block;
    casadi_int column, row;
    size_t source;
} element;

static casadi_int size_of(const block *self) {
    return self->sparsity[0] * self->sparsity[1];
}

/* Gives it a name, and room for `count` nonzeros, which are still to be placed. */
static bool make_block(block *self, const char *prefix, const char *name, const char *other,
                       casadi_int rows, casadi_int columns, size_t count) {
    if (asprintf(&self->name, "%s%s%s%s", prefix, name, other ? "_" : "", other ? other : "") < 0) {
        self->name = NULL;
        return false;
    }
    self->count = count;
    self->sparsity = calloc(3 + (size_t)columns + count, sizeof *self->sparsity);
    if (!self->sparsity)
        return false;
    self->sparsity[0] = rows;
    self->sparsity[1] = columns;
    return true;
}

static bool make_dense(block *self, const char *prefix, const char *name, casadi_int rows,
                       casadi_int columns) {
    if (!make_block(self, prefix, name, NULL, rows, columns, (size_t)(rows * columns)))
        return false;
    for (casadi_int column = 0; column <= columns; column++)
        self->sparsity[2 + column] = column * rows;
    for (casadi_int at = 0; at < rows * columns; at++)
        self->sparsity[3 + columns + at] = at % rows;
    return true;
}

/* One of the same shape, which is dense or has no nonzeros. */
static bool make_like(block *self, const char *prefix, const block *like, bool is_dense) {
    casadi_int rows = like->sparsity[0];
    casadi_int columns = like->sparsity[1];
    return is_dense ? make_dense(self, prefix, like->name, rows, columns)
                    : make_block(self, prefix, like->name, NULL, rows, columns, 0);
}

static bool make_port(block *self, const rota_port *port) {
    if (port->type.rank == 2)
        return make_dense(self, "", port->name, port->type.dims[0], port->type.dims[1]);
    return make_dense(self, "", port->name, (casadi_int)rota_type_count(port->type), 1);
}

static rota_status make_room(form *self, size_t inputs, size_t outputs, rota_error *error) {
    if (inputs + outputs > MOST_CASADI_BLOCKS)
        return rota_fail(error, ROTA_LIMIT,
                         "a function of %zu arguments and results is past the limit of %d: "
                         "join small inputs or outputs into arrays",
                         inputs + outputs, MOST_CASADI_BLOCKS);
    self->inputs = calloc(inputs + outputs + 1, sizeof *self->inputs);
    if (!self->inputs)
        return rota_fail_memory(error);
    self->outputs = self->inputs + inputs;
    self->input_count = inputs;
    self->output_count = outputs;
    return ROTA_OK;
}

static rota_status make_value(form *self, const problem *source, rota_error *error) {
    ROTA_TRY(make_room(self, source->input_count, source->output_count, error));
    bool is_made = true;
    for (size_t i = 0; is_made && i < self->input_count; i++)
        is_made = make_port(&self->inputs[i], rota_entry_input(source->entry, i));
    for (size_t i = 0; is_made && i < self->output_count; i++)
        is_made = make_port(&self->outputs[i], rota_entry_output(source->entry, i));
    return is_made ? ROTA_OK : rota_fail_memory(error);
}

/* A derivative takes its base's arguments, and then its results. Those have no nonzeros here, so
 * that CasADi does not compute them. */
static bool inherit_inputs(form *self, const form *base) {
    bool is_made = true;
    for (size_t i = 0; is_made && i < base->input_count; i++)
        is_made = make_like(&self->inputs[i], "", &base->inputs[i], base->inputs[i].count > 0);
    for (size_t i = 0; is_made && i < base->output_count; i++)
        is_made = make_like(&self->inputs[base->input_count + i], "out_", &base->outputs[i], false);
    return is_made;
}

static rota_status make_adjoint(form *self, const form *base, const problem *source,
                                rota_error *error) {
    size_t first = base->input_count + base->output_count;
    ROTA_TRY(make_room(self, first + base->output_count, base->input_count, error));
    bool is_made = inherit_inputs(self, base);
    for (size_t i = 0; is_made && i < base->output_count; i++)
        is_made = make_like(&self->inputs[first + i], "adj_", &base->outputs[i], true);
    for (size_t i = 0; is_made && i < base->input_count; i++)
        is_made =
            make_like(&self->outputs[i], "adj_", &base->inputs[i], source->input_starts[i] >= 0);
    return is_made ? ROTA_OK : rota_fail_memory(error);
}

static int by_place(const void *first, const void *second_) {
    const element *a = first;
    const element *b = second_;
    if (a->block != b->block)
        return a->block < b->block ? -1 : 1;
    if (a->column != b->column)
        return a->column < b->column ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static bool place_elements(block *self, const element *elements) {
    self->sources = calloc(self->count + 1, sizeof *self->sources);
    if (!self->sources)
        return false;
    casadi_int columns = self->sparsity[1];
    casadi_int *starts = self->sparsity + 2;
    for (size_t i = 0; i < self->count; i++) {
        starts[elements[i].column + 1]++;
        starts[(size_t)columns + 1 + i] = elements[i].row;
        self->sources[i] = elements[i].source;
    }
    for (casadi_int column = 0; column < columns; column++)
        starts[column + 1] += starts[column];
    return true;
}

/* The nonzeros of a Jacobian of `base`, as they are listed. */
typedef struct listing {
    const form *base;
    element *elements;
    size_t count;
} listing;

static void list(listing *self, place output, place input, size_t source) {
    size_t number = output.port * self->base->input_count + input.port;
    self->elements[self->count++] = (element){number, input.index, output.index, source};
}

static bool make_blocks(form *self, const listing *listed) {
    const form *base = listed->base;
    qsort(listed->elements, listed->count, sizeof *listed->elements, by_place);
    for (size_t i = 0, first = 0, end = 0; i < self->output_count; i++, first = end) {
        while (end < listed->count && listed->elements[end].block == i)
            end++;
        const block *output = &base->outputs[i / base->input_count];
        const block *input = &base->inputs[i % base->input_count];
        if (!make_block(&self->outputs[i], "jac_", output->name, input->name, size_of(output),
                        size_of(input), end - first) ||
            !place_elements(&self->outputs[i], listed->elements + first))
            return false;
    }
    return true;
}

/* A call of ADJOINT_JACOBIAN finds the Hessian right after the Jacobian, in the workspace. */
static void list_first(listing *listed, const problem *source, bool is_adjoint) {
    const derivative *jacobian = &source->jacobian;
    const derivative *hessian = &source->hessian;
    size_t multipliers = source->input_count + source->output_count;
    for (size_t column = 0; column < source->width; column++) {
        place input = source->columns[column];
        for (int32_t at = jacobian->indptr[column]; at < jacobian->indptr[column + 1]; at++) {
            place output = source->rows[jacobian->indices[at]];
            if (is_adjoint)
                list(listed, input, (place){multipliers + output.port, output.index}, (size_t)at);
            else
                list(listed, output, input, (size_t)at);
        }
        if (!is_adjoint)
            continue;
        for (int32_t at = hessian->indptr[column]; at < hessian->indptr[column + 1]; at++) {
            place other = source->columns[hessian->indices[at]];
            list(listed, input, other, jacobian->count + (size_t)at);
            if ((size_t)hessian->indices[at] != column)
                list(listed, other, input, jacobian->count + (size_t)at);
        }
    }
}

/* A row can have an element of the Hessian only if it depends on both of that one's variables.
 * With null, it only counts. */
static size_t find_seconds(const problem *source, second *found) {
    const int32_t *starts = source->jacobian.indptr;
    const int32_t *rows = source->jacobian.indices;
    const derivative *hessian = &source->hessian;
    size_t count = 0;
    for (size_t column = 0; column < source->width && count <= MOST_SECOND_DERIVATIVES; column++)
        for (int32_t at = hessian->indptr[column]; at < hessian->indptr[column + 1]; at++) {
            int32_t other = hessian->indices[at];
            for (int32_t a = starts[column], b = starts[other];
                 a < starts[column + 1] && b < starts[other + 1];) {
                int32_t row = rows[a] < rows[b] ? rows[a] : rows[b];
                if (rows[a] == rows[b] && found)
                    found[count] = (second){row, at};
                count += rows[a] == rows[b];
                a += rows[a] == row;
                b += rows[b] == row;
            }
        }
    return count;
}

static int by_row(const void *a, const void *b) {
    return ((const second *)a)->row - ((const second *)b)->row;
}

static rota_status make_seconds(form *self, const problem *source, rota_error *error) {
    self->second_count = find_seconds(source, NULL);
    if (self->second_count > MOST_SECOND_DERIVATIVES)
        return rota_fail(error, ROTA_LIMIT,
                         "the second derivatives are past the limit of %d nonzeros: take the "
                         "Hessian of a weighted sum",
                         MOST_SECOND_DERIVATIVES);
    self->seconds = calloc(self->second_count + 1, sizeof *self->seconds);
    if (!self->seconds)
        return rota_fail_memory(error);
    find_seconds(source, self->seconds);
    qsort(self->seconds, self->second_count, sizeof *self->seconds, by_row);
    return ROTA_OK;
}

static size_t column_of(const derivative *matrix, size_t width, int32_t at) {
    size_t low = 0;
    for (size_t high = width; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(matrix->indptr[middle] <= at ? &low : &high) = middle;
    }
    return low;
}

/* Where an element of the Jacobian is among JACOBIAN's results. */
static place in_jacobian(const form *jacobian, const problem *source, place output, place input) {
    size_t number = output.port * source->input_count + input.port;
    return (place){number, input.index * jacobian->outputs[number].sparsity[0] + output.index};
}

static void list_seconds(listing *listed, const form *self, const problem *source) {
    for (size_t i = 0; i < self->second_count; i++) {
        int32_t at = self->seconds[i].element;
        place output = source->rows[self->seconds[i].row];
        const place *one = &source->columns[source->hessian.indices[at]];
        const place *other = &source->columns[column_of(&source->hessian, source->width, at)];
        list(listed, in_jacobian(listed->base, source, output, *one), *other, i);
        if (one != other)
            list(listed, in_jacobian(listed->base, source, output, *other), *one, i);
    }
}

static rota_status make_jacobian(form *self, const form *base, const problem *source,
                                 rota_error *error) {
    ROTA_TRY(make_room(self, base->input_count + base->output_count,
                       base->output_count * base->input_count, error));
    if (self->kind == SECOND_JACOBIAN)
        ROTA_TRY(make_seconds(self, source, error));
    size_t most = source->jacobian.count + 2 * (source->hessian.count + self->second_count);
    listing listed = {base, calloc(most + 1, sizeof(element))};
    if (!listed.elements)
        return rota_fail_memory(error);
    if (self->kind == SECOND_JACOBIAN)
        list_seconds(&listed, self, source);
    else
        list_first(&listed, source, self->kind == ADJOINT_JACOBIAN);
    bool is_made = inherit_inputs(self, base) && make_blocks(self, &listed);
    free(listed.elements);
    return is_made ? ROTA_OK : rota_fail_memory(error);
}

const form *form_get(form *forms[FORM_KINDS], const problem *self, form_kind kind,
                     rota_error *error) {
    static const form_kind bases[FORM_KINDS] = {
        [ADJOINT_JACOBIAN] = ADJOINT, [SECOND_JACOBIAN] = JACOBIAN};
    if (forms[kind])
        return forms[kind];
    const form *base = kind == VALUE ? NULL : form_get(forms, self, bases[kind], error);
    if (kind != VALUE && !base)
        return NULL;
    form *made = calloc(1, sizeof *made);
    if (!made) {
        (void)rota_fail_memory(error);
        return NULL;
    }
    made->kind = kind;
    if (kind == VALUE     ? make_value(made, self, error)
        : kind == ADJOINT ? make_adjoint(made, base, self, error)
                          : make_jacobian(made, base, self, error))
        form_free(made);
    else
        forms[kind] = made;
    return forms[kind];
}

void form_free(form *self) {
    if (!self)
        return;
    for (size_t i = 0; i < self->input_count + self->output_count; i++) {
        free(self->inputs[i].name);
        free(self->inputs[i].sparsity);
        free(self->inputs[i].sources);
    }
    free(self->inputs);
    free(self->seconds);
    free(self);
}

static void read_multipliers(const problem *source, const double **arguments, double *multipliers) {
    const double **given = arguments + source->input_count + source->output_count;
    for (size_t row = 0; row < source->height; row++) {
        place output = source->rows[row];
        multipliers[row] = given[output.port] ? given[output.port][output.index] : 0;
    }
}

static rota_status call_adjoint(const problem *source, workspace *space, const double **arguments,
                                double **results, rota_error *error) {
    ROTA_TRY(problem_jacobian(source, space, arguments, error));
    read_multipliers(source, arguments, space->multipliers);
    const derivative *jacobian = &source->jacobian;
    for (size_t column = 0; column < source->width; column++) {
        double sum = 0;
        for (int32_t at = jacobian->indptr[column]; at < jacobian->indptr[column + 1]; at++)
            sum += space->jacobian[at] * space->multipliers[jacobian->indices[at]];
        place input = source->columns[column];
        if (results[input.port])
            results[input.port][input.index] = sum;
    }
    return ROTA_OK;
}

static rota_status compute_wanted(const form *self, const problem *source, workspace *space,
                                  const double **arguments, double **results, rota_error *error) {
    bool wants_jacobian = false;
    bool wants_hessian = false;
    for (size_t i = 0; i < self->output_count; i++)
        if (results[i] && self->outputs[i].count)
            *(self->outputs[i].sources[0] < source->jacobian.count ? &wants_jacobian
                                                                   : &wants_hessian) = true;
    if (wants_jacobian)
        ROTA_TRY(problem_jacobian(source, space, arguments, error));
    if (!wants_hessian)
        return ROTA_OK;
    read_multipliers(source, arguments, space->multipliers);
    return problem_hessian(source, space, arguments, error);
}

static rota_status compute_seconds(const form *self, const problem *source, workspace *space,
                                   const double **arguments, double *values, rota_error *error) {
    for (size_t i = 0; i < self->second_count; i++) {
        if (!i || self->seconds[i].row != self->seconds[i - 1].row) {
            memset(space->multipliers, 0, source->height * sizeof *space->multipliers);
            space->multipliers[self->seconds[i].row] = 1;
            ROTA_TRY(problem_hessian(source, space, arguments, error));
        }
        values[i] = space->hessian[self->seconds[i].element];
    }
    return ROTA_OK;
}

rota_status form_call(const form *self, const problem *source, workspace *space,
                      const double **arguments, double **results, double *work, rota_error *error) {
    if (self->kind == VALUE)
        return problem_value(source, space, arguments, results, error);
    if (self->kind == ADJOINT)
        return call_adjoint(source, space, arguments, results, error);
    bool is_second = self->kind == SECOND_JACOBIAN;
    ROTA_TRY(is_second ? compute_seconds(self, source, space, arguments, work, error)
                       : compute_wanted(self, source, space, arguments, results, error));
    const double *values = is_second ? work : space->jacobian;
    for (size_t i = 0; i < self->output_count; i++)
        for (size_t at = 0; results[i] && at < self->outputs[i].count; at++)
            results[i][at] = values[self->outputs[i].sources[at]];
    return ROTA_OK;
}
