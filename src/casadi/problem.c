#include "casadi/problem.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The outputs of an entry that gives a pattern. */
enum {
    INDICES,
    INDPTR,
    INPUT_STARTS,
    OUTPUT_STARTS,
    SHAPE,
    PATTERN_PORTS
};

enum {
    NAME_BYTES = 128
};

typedef const rota_port *port_getter(const rota_entry *entry, size_t index);

static size_t casadi_index(rota_type type, size_t index) {
    if (type.rank != 2)
        return index;
    size_t columns = (size_t)type.dims[1];
    return index % columns * (size_t)type.dims[0] + index / columns;
}

static bool is_convertible(rota_dtype dtype) {
    return dtype == ROTA_F64 || dtype == ROTA_F32 || dtype == ROTA_I64 || dtype == ROTA_I32 ||
           dtype == ROTA_U32 || dtype == ROTA_BOOL;
}

/* False if the type has no such number. */
static bool store(rota_tensor tensor, size_t index, double value) {
    bool is_whole = value >= -0x1p63 && value < 0x1p63 && value == (double)(int64_t)value;
    int64_t whole = is_whole ? (int64_t)value : 0;
    switch (tensor.type.dtype) {
    case ROTA_F64:
        ((double *)tensor.data)[index] = value;
        return true;
    case ROTA_F32:
        ((float *)tensor.data)[index] = (float)value;
        return true;
    case ROTA_I64:
        ((int64_t *)tensor.data)[index] = whole;
        return is_whole;
    case ROTA_I32:
        ((int32_t *)tensor.data)[index] = (int32_t)whole;
        return is_whole && whole == (int32_t)whole;
    case ROTA_U32:
        ((uint32_t *)tensor.data)[index] = (uint32_t)whole;
        return is_whole && whole == (uint32_t)whole;
    default:
        ((uint8_t *)tensor.data)[index] = value != 0;
        return true;
    }
}

static double load(rota_tensor tensor, size_t index) {
    switch (tensor.type.dtype) {
    case ROTA_F64:
        return ((const double *)tensor.data)[index];
    case ROTA_F32:
        return ((const float *)tensor.data)[index];
    case ROTA_I64:
        return (double)((const int64_t *)tensor.data)[index];
    case ROTA_I32:
        return ((const int32_t *)tensor.data)[index];
    case ROTA_U32:
        return ((const uint32_t *)tensor.data)[index];
    default:
        return ((const uint8_t *)tensor.data)[index];
    }
}

static rota_status fill(const rota_port *port, rota_tensor tensor, const double *values,
                        rota_error *error) {
    size_t count = rota_type_count(tensor.type);
    for (size_t i = 0; i < count; i++) {
        double value = values ? values[casadi_index(tensor.type, i)] : 0;
        if (!store(tensor, i, value))
            return rota_fail(error, ROTA_INVALID, "input \"%s\": %g is no %s", port->name, value,
                             rota_dtype_name(tensor.type.dtype));
    }
    return ROTA_OK;
}

static void drain(rota_tensor tensor, double *values) {
    size_t count = values ? rota_type_count(tensor.type) : 0;
    if (count && tensor.type.dtype == ROTA_F64 && tensor.type.rank != 2)
        memcpy(values, tensor.data, count * sizeof *values);
    else
        for (size_t i = 0; i < count; i++)
            values[casadi_index(tensor.type, i)] = load(tensor, i);
}

static rota_status call(const problem *self, workspace *space, const rota_entry *entry,
                        const double **arguments, double **results, rota_error *error) {
    const rota_tensor *inputs = rota_instance_inputs(space->instance, entry);
    const rota_tensor *outputs = rota_instance_outputs(space->instance, entry);
    size_t input_count = rota_entry_input_count(entry);
    size_t output_count = rota_entry_output_count(entry);
    for (size_t i = 0; i < input_count; i++) {
        const double *values = i < self->input_count ? arguments[i] : space->multipliers;
        ROTA_TRY(fill(rota_entry_input(entry, i), inputs[i], values, error));
    }
    ROTA_TRY(
        rota_call(space->instance, entry, inputs, input_count, outputs, output_count, NULL, error));
    for (size_t i = 0; i < output_count; i++)
        drain(outputs[i], results[i]);
    return ROTA_OK;
}

rota_status problem_value(const problem *self, workspace *space, const double **arguments,
                          double **results, rota_error *error) {
    return call(self, space, self->entry, arguments, results, error);
}

/* Returns whether they differ from those that the workspace had. */
static bool keep_arguments(const problem *self, workspace *space, const double **arguments) {
    bool differ = false;
    double *kept = space->arguments;
    for (size_t i = 0; i < self->input_count; i++) {
        size_t count = rota_type_count(rota_entry_input(self->entry, i)->type);
        size_t size = count * sizeof *kept;
        differ |= !arguments[i] || memcmp(kept, arguments[i], size) != 0;
        if (arguments[i])
            memcpy(kept, arguments[i], size);
        else
            memset(kept, 0, size);
        kept += count;
    }
    return differ;
}

/* Reverse mode asks for the Jacobian at one point once for each of its directions. */
rota_status problem_jacobian(const problem *self, workspace *space, const double **arguments,
                             rota_error *error) {
    if (!keep_arguments(self, space, arguments) && space->has_jacobian)
        return ROTA_OK;
    rota_status status =
        call(self, space, self->jacobian.entry, arguments, &space->jacobian, error);
    space->has_jacobian = status == ROTA_OK;
    return status;
}

rota_status problem_hessian(const problem *self, workspace *space, const double **arguments,
                            rota_error *error) {
    return call(self, space, self->hessian.entry, arguments, &space->hessian, error);
}

rota_status problem_take(problem *self, workspace **taken, rota_error *error) {
    pthread_mutex_lock(&self->lock);
    *taken = self->idle;
    if (*taken)
        self->idle = (*taken)->next;
    pthread_mutex_unlock(&self->lock);
    if (*taken)
        return ROTA_OK;

    size_t count = self->jacobian.count + self->hessian.count + self->height + self->argument_size;
    workspace *space = calloc(1, sizeof *space + count * sizeof(double));
    if (!space)
        return rota_fail_memory(error);
    space->jacobian = (double *)(space + 1);
    space->hessian = space->jacobian + self->jacobian.count;
    space->multipliers = space->hessian + self->hessian.count;
    space->arguments = space->multipliers + self->height;
    rota_status status = rota_instance_create(self->program, NULL, &space->instance, error);
    if (status != ROTA_OK) {
        free(space);
        return status;
    }
    *taken = space;
    return ROTA_OK;
}

void problem_give_back(problem *self, workspace *space) {
    pthread_mutex_lock(&self->lock);
    space->next = self->idle;
    self->idle = space;
    pthread_mutex_unlock(&self->lock);
}

static rota_status check_ports(const rota_entry *entry, port_getter *get, rota_error *error) {
    const rota_port *port = NULL;
    for (size_t i = 0; (port = get(entry, i)); i++)
        if (!is_convertible(port->type.dtype))
            return rota_fail(error, ROTA_INVALID,
                             "\"%s\" is %s, and CasADi's numbers become only f64, f32, i64, i32, "
                             "u32 and bool: convert it in the function",
                             port->name, rota_port_text(port).text);
    return ROTA_OK;
}

static rota_status check_entry(const rota_entry *entry, rota_error *error) {
    if (rota_entry_kind(entry) != ROTA_KIND_FUNCTION || rota_entry_reads_state(entry) ||
        rota_entry_size_count(entry))
        return rota_fail(error, ROTA_INVALID,
                         "CasADi takes only a function of its arguments, with fixed shapes: "
                         "export \"%s\" without state=, step= and sizes=",
                         rota_entry_name(entry));
    ROTA_TRY(check_ports(entry, rota_entry_input, error));
    return check_ports(entry, rota_entry_output, error);
}

static const rota_entry *find_added(const problem *self, const char *ending) {
    const char *base = rota_entry_name(self->entry);
    bool is_main = strcmp(base, "main") == 0;
    char name[NAME_BYTES];
    int length =
        snprintf(name, sizeof name, "%s%s%s", is_main ? "" : base, is_main ? "" : "_", ending);
    return length < NAME_BYTES ? rota_program_find_entry(self->program, name) : NULL;
}

static bool are_same(rota_type a, rota_type b) {
    return a.dtype == b.dtype && a.rank == b.rank &&
           (!a.rank || memcmp(a.dims, b.dims, a.rank * sizeof *a.dims) == 0);
}

static bool is_vector(rota_type type, size_t count) {
    return type.rank == 1 && (size_t)type.dims[0] == count;
}

/* A module's own entries may have these names too, so nothing about them is taken on trust. */
static bool has_ports_of_a_derivative(const problem *self, const rota_entry *values,
                                      const rota_entry *pattern, bool is_hessian) {
    bool fits = rota_entry_input_count(values) == self->input_count + is_hessian &&
                rota_entry_output_count(values) == 1 && !rota_entry_input_count(pattern) &&
                rota_entry_output_count(pattern) == PATTERN_PORTS;
    for (size_t i = 0; fits && i < self->input_count; i++)
        fits = are_same(rota_entry_input(values, i)->type, rota_entry_input(self->entry, i)->type);
    for (size_t i = 0; fits && i < PATTERN_PORTS; i++)
        fits = rota_entry_output(pattern, i)->type.dtype == ROTA_I32;
    if (!fits)
        return false;
    size_t count = rota_type_count(rota_entry_output(pattern, INDICES)->type);
    return is_vector(rota_entry_output(values, 0)->type, count) &&
           is_vector(rota_entry_output(pattern, INPUT_STARTS)->type, self->input_count) &&
           is_vector(rota_entry_output(pattern, OUTPUT_STARTS)->type, self->output_count) &&
           (!is_hessian ||
            is_vector(rota_entry_input(values, self->input_count)->type, self->height));
}

static bool is_compressed(const problem *self, const derivative *matrix, bool is_hessian) {
    const int32_t *indptr = matrix->indptr;
    if (indptr[0] != 0 || (size_t)indptr[self->width] != matrix->count)
        return false;
    for (size_t column = 0; column < self->width; column++) {
        if (indptr[column + 1] < indptr[column] || (size_t)indptr[column + 1] > matrix->count)
            return false;
        int64_t last = -1;
        int64_t end = (int64_t)(is_hessian ? column + 1 : self->height);
        for (int32_t at = indptr[column]; at < indptr[column + 1]; last = matrix->indices[at++])
            if (matrix->indices[at] <= last || matrix->indices[at] >= end)
                return false;
    }
    return true;
}

static int32_t *copy_of(rota_tensor tensor) {
    size_t size = rota_type_size(tensor.type);
    int32_t *copy = calloc(1, size + sizeof *copy);
    return copy && size ? memcpy(copy, tensor.data, size) : copy;
}

/* Lists the elements of the ports that have a start. */
static place *list_places(const rota_entry *entry, port_getter *get, const int32_t *starts,
                          size_t *count) {
    const rota_port *port = NULL;
    size_t most = 1;
    for (size_t i = 0; (port = get(entry, i)); i++)
        most += starts[i] < 0 ? 0 : rota_type_count(port->type);
    place *places = calloc(most, sizeof *places);
    for (size_t i = 0; places && (port = get(entry, i)); i++)
        for (size_t at = 0; starts[i] >= 0 && at < rota_type_count(port->type); at++)
            places[(*count)++] = (place){i, (int64_t)casadi_index(port->type, at)};
    return places;
}

static rota_status read_layout(problem *self, const rota_tensor *pattern, rota_error *error) {
    self->input_starts = copy_of(pattern[INPUT_STARTS]);
    self->output_starts = copy_of(pattern[OUTPUT_STARTS]);
    if (!self->input_starts || !self->output_starts)
        return rota_fail_memory(error);
    self->columns = list_places(self->entry, rota_entry_input, self->input_starts, &self->width);
    self->rows = list_places(self->entry, rota_entry_output, self->output_starts, &self->height);
    return self->columns && self->rows ? ROTA_OK : rota_fail_memory(error);
}

static rota_status refuse_stranger(const rota_entry *entry, rota_error *error) {
    return rota_fail(error, ROTA_INVALID,
                     "the entry \"%s\" is not one that derivatives= added: give it another name",
                     rota_entry_name(entry));
}

/* Reads the next derivative, if the program has it. */
static rota_status read_derivative(problem *self, rota_instance *instance, rota_error *error) {
    bool is_hessian = self->order == 1;
    const rota_entry *values = find_added(self, is_hessian ? "hessian" : "jacobian");
    const rota_entry *pattern =
        find_added(self, is_hessian ? "hessian_sparsity" : "jacobian_sparsity");
    if (!values || !pattern)
        return ROTA_OK;
    ROTA_TRY(check_entry(values, error));
    if (!has_ports_of_a_derivative(self, values, pattern, is_hessian))
        return refuse_stranger(values, error);
    const rota_tensor *found = rota_instance_outputs(instance, pattern);
    ROTA_TRY(rota_call(instance, pattern, NULL, 0, found, PATTERN_PORTS, NULL, error));
    if (!is_hessian)
        ROTA_TRY(read_layout(self, found, error));

    derivative *matrix = is_hessian ? &self->hessian : &self->jacobian;
    *matrix = (derivative){values, copy_of(found[INDPTR]), copy_of(found[INDICES]),
                           rota_type_count(found[INDICES].type)};
    if (!matrix->indptr || !matrix->indices)
        return rota_fail_memory(error);
    if (!is_vector(found[INDPTR].type, self->width + 1) || !is_compressed(self, matrix, is_hessian))
        return refuse_stranger(pattern, error);
    self->order++;
    return ROTA_OK;
}

static rota_status read_problem(problem *self, const char *path, const char *name,
                                rota_error *error) {
    ROTA_TRY(rota_program_load(path, &self->program, error));
    self->entry =
        name ? rota_program_find_entry(self->program, name) : rota_program_main(self->program);
    if (!self->entry)
        return rota_fail(error, ROTA_INVALID, "no entry is named \"%s\"", name ? name : "main");
    ROTA_TRY(check_entry(self->entry, error));
    self->input_count = rota_entry_input_count(self->entry);
    self->output_count = rota_entry_output_count(self->entry);
    for (size_t i = 0; i < self->input_count; i++)
        self->argument_size += rota_type_count(rota_entry_input(self->entry, i)->type);

    rota_instance *instance = NULL;
    ROTA_TRY(rota_instance_create(self->program, NULL, &instance, error));
    rota_status status = read_derivative(self, instance, error);
    if (status == ROTA_OK && self->order == 1)
        status = read_derivative(self, instance, error);
    rota_instance_destroy(instance);
    return status;
}

rota_status problem_open(const char *path, const char *entry, problem **opened, rota_error *error) {
    problem *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    workspace *first = NULL;
    rota_status status = read_problem(self, path, entry, error);
    if (status == ROTA_OK)
        status = problem_take(self, &first, error);
    if (status != ROTA_OK) {
        problem_close(self);
        return status;
    }
    problem_give_back(self, first);
    *opened = self;
    return ROTA_OK;
}

void problem_close(problem *self) {
    if (!self)
        return;
    for (workspace *next = NULL; self->idle; self->idle = next) {
        next = self->idle->next;
        rota_instance_destroy(self->idle->instance);
        free(self->idle);
    }
    free(self->jacobian.indptr);
    free(self->jacobian.indices);
    free(self->hessian.indptr);
    free(self->hessian.indices);
    free(self->rows);
    free(self->columns);
    free(self->input_starts);
    free(self->output_starts);
    rota_program_release(self->program);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
