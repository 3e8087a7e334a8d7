/* Checks operands against a routine's signature, so that LAPACK never has cause to complain. */
#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "ops/linalg/signature.h"

#include <string.h>

#define MAX_LAPACK_SIDE (1 << 24)
#define MAX_LAPACK_ELEMENTS (1 << 28)

#define refuse(...) rota_fail(error, ROTA_BAD_PROGRAM, __VA_ARGS__)

static size_t size_named(const rota_lapack *lapack, char letter) {
    size_t least = rota_min(lapack->rows, lapack->columns);
    bool is_full = lapack->options[ROTA_OPTION_FULL];
    switch (letter) {
    case 'm':
        return lapack->rows;
    case 'n':
        return lapack->columns;
    case 'e':
        return rota_max(lapack->columns, 1) - 1;
    case 's':
        return rota_lapack_order(lapack);
    case 'u':
        return is_full ? lapack->rows : least;
    case 'v':
        return is_full ? lapack->columns : least;
    default:
        return least;
    }
}

static rota_dtype dtype_of(const rota_parameter *parameter, rota_dtype matrix) {
    switch (parameter->element) {
    case ROTA_AS_REAL:
        return rota_real_dtype(matrix);
    case ROTA_AS_COMPLEX:
        return rota_real_dtype(matrix) == ROTA_F32 ? ROTA_C64 : ROTA_C128;
    case ROTA_AS_INTEGER:
        return ROTA_I32;
    default:
        return matrix;
    }
}

/* Dense and row-major, except that a matrix has its two axes swapped. */
static bool is_laid_out(rota_view view, bool is_matrix) {
    uint32_t rank = view.type.rank;
    int64_t stride = 1;
    for (uint32_t place = rank; place-- > 0;) {
        uint32_t axis = is_matrix && place + 2 >= rank ? 2 * rank - 3 - place : place;
        if (view.type.dims[axis] > 1 && view.strides[axis] != stride)
            return false;
        stride *= view.type.dims[axis];
    }
    return true;
}

static rota_status check_operand(rota_lapack *lapack, const rota_parameter *parameter,
                                 rota_view view, rota_type batch, rota_error *error) {
    int64_t dims[ROTA_MAX_RANK];
    memcpy(dims, batch.dims, batch.rank * sizeof *dims);
    rota_type wanted = {dtype_of(parameter, lapack->dtype), batch.rank, dims};
    size_t size = rota_dtype_size(wanted.dtype);
    for (const char *letter = parameter->shape; *letter; letter++) {
        uint32_t axis = wanted.rank++;
        bool is_free = *letter == '*' && axis < view.type.rank;
        dims[axis] = is_free ? view.type.dims[axis] : (int64_t)size_named(lapack, *letter);
        size *= (size_t)dims[axis];
    }
    if (!rota_same_type(view.type, wanted))
        return refuse("\"%s\" is %s, but must be %s", parameter->key,
                      rota_type_text(view.type).text, rota_type_text(wanted).text);
    bool is_matrix = wanted.rank == batch.rank + 2;
    if (rota_type_count(wanted) > 0 && !is_laid_out(view, is_matrix))
        return refuse("\"%s\" must be dense%s", parameter->key,
                      is_matrix ? ", with column-major matrices" : "");
    lapack->sizes[parameter->role] = size;
    return ROTA_OK;
}

static bool has(const rota_lapack *lapack, rota_role role) {
    for (size_t i = 0; i < lapack->operand_count; i++)
        if (lapack->parameters[i]->role == role)
            return true;
    return false;
}

/* LAPACK works out its workspace in 32 bits: so many blocks of rows, or so many whole matrices. */
static rota_status check_size(const rota_lapack *lapack, rota_error *error) {
    rota_routine routine = lapack->routine;
    bool has_no_workspace = routine == ROTA_POTRF || routine == ROTA_GETRF ||
                            routine == ROTA_TRSM || routine == ROTA_GTSV;
    bool holds_matrices = routine == ROTA_GESDD || routine == ROTA_GESVD || routine == ROTA_SYEVD;
    size_t most_side = has_no_workspace ? INT32_MAX : MAX_LAPACK_SIDE;
    bool is_long = rota_max(lapack->rows, lapack->columns) > most_side;
    if (is_long || (holds_matrices && lapack->rows * lapack->columns > MAX_LAPACK_ELEMENTS))
        return rota_fail(
            error, ROTA_UNSUPPORTED, "%zu by %zu is too large for LAPACK's %s: the limit is %zu %s",
            lapack->rows, lapack->columns, rota_signatures[routine].name,
            is_long ? most_side : MAX_LAPACK_ELEMENTS, is_long ? "a side" : "elements");
    return ROTA_OK;
}

static rota_status check_combination(const rota_lapack *lapack, rota_error *error) {
    rota_routine routine = lapack->routine;
    size_t order = rota_lapack_order(lapack);
    if (lapack->options[ROTA_OPTION_TRANSPOSE] && lapack->options[ROTA_OPTION_ADJOINT])
        return refuse("\"transpose\" and \"adjoint\" exclude each other");
    if ((routine == ROTA_GESDD || routine == ROTA_GESVD) &&
        has(lapack, ROTA_ROLE_LEFT) != has(lapack, ROTA_ROLE_RIGHT))
        return refuse("\"u\" and \"vt\" go together");
    if ((routine == ROTA_GEEV || routine == ROTA_GEES) &&
        has(lapack, ROTA_ROLE_IMAGINARY) == lapack->is_complex)
        return refuse("a real matrix needs \"imaginary\", and a complex one takes none");
    if (routine == ROTA_ORGQR && lapack->columns > lapack->rows)
        return refuse("\"a\" has more columns than rows");
    if ((routine == ROTA_ORGQR || routine == ROTA_ORMQR) &&
        (lapack->reflectors > order ||
         order * lapack->sizes[ROTA_ROLE_TAU] > lapack->sizes[ROTA_ROLE_A]))
        return refuse("\"tau\" has more reflectors than \"a\" holds");
    return check_size(lapack, error);
}

rota_status rota_lapack_check(rota_lapack *lapack, const rota_view *views, rota_error *error) {
    rota_type source = views[0].type;
    lapack->source = lapack->parameters[0]->role;
    lapack->dtype = source.dtype;
    lapack->is_complex = rota_dtype_kind(source.dtype) == 'c';
    if (source.rank < 2 || !(lapack->is_complex || source.dtype == rota_real_dtype(source.dtype)))
        return refuse("\"%s\" is %s, which is not a matrix of f32, f64, c64 or c128",
                      lapack->parameters[0]->key, rota_type_text(source).text);
    rota_type batch = {source.dtype, source.rank - 2, source.dims};
    lapack->rows = (size_t)source.dims[batch.rank];
    lapack->columns = (size_t)source.dims[batch.rank + 1];

    bool has_results = false;
    for (size_t i = 0; i < lapack->operand_count; i++) {
        const rota_parameter *parameter = lapack->parameters[i];
        ROTA_TRY(check_operand(lapack, parameter, views[i], batch, error));
        has_results |= parameter->use != ROTA_IS_READ && lapack->sizes[parameter->role] > 0;
    }
    lapack->batch = has_results ? rota_type_count(batch) : 0;
    lapack->reflectors = lapack->sizes[ROTA_ROLE_TAU] / rota_dtype_size(source.dtype);
    return check_combination(lapack, error);
}
