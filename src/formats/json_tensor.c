#include "formats/json_tensor.h"

#include "base/error.h"
#include "base/tensor.h"
#include "formats/element.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *describe(json_t *json) {
    return json_is_array(json)    ? "a list"
           : json_is_object(json) ? "an object"
           : json_is_string(json) ? "a string"
           : json_is_number(json) ? "a number"
           : json_is_null(json)   ? "null"
                                  : "true or false";
}

/* What parse_json leaves of a whole number past int64. */
static bool is_long_whole(const char *text) {
    const char *digits = text + (*text == '-');
    size_t count = strspn(digits, "0123456789");
    return count >= 19 && !digits[count];
}

static rota_status read_real(json_t *json, rota_dtype dtype, long double *value,
                             rota_error *error) {
    const char *text = json_is_string(json) ? json_string_value(json) : "";
    if (json_is_integer(json))
        *value = json_integer_value(json);
    else if (json_is_real(json))
        *value = json_real_value(json);
    else if (json_is_boolean(json) && dtype == ROTA_BOOL)
        *value = json_is_true(json);
    else if (strcmp(text, "NaN") == 0 || strcmp(text + (*text == '-'), "Infinity") == 0)
        *value = strtod(text, NULL);
    else if (is_long_whole(text) && isinf(strtod(text, NULL)))
        return rota_fail(error, ROTA_INVALID, "it is out of range for %s", rota_dtype_name(dtype));
    else if (is_long_whole(text))
        *value = strchr("fc", rota_dtype_kind(dtype)) ? strtod(text, NULL) : strtold(text, NULL);
    else
        return rota_fail(error, ROTA_INVALID, "expected a number, got %s", describe(json));
    return ROTA_OK;
}

/* JSON does not tell 3 from 3.0, so an integer may be rounded to a float. */
static rota_status read_element(json_t *json, rota_dtype dtype, void *to, rota_error *error) {
    long double parts[2] = {0, 0};
    if (rota_dtype_kind(dtype) == 'c' && json_array_size(json) == 2) {
        ROTA_TRY(read_real(json_array_get(json, 0), dtype, &parts[0], error));
        ROTA_TRY(read_real(json_array_get(json, 1), dtype, &parts[1], error));
    } else {
        ROTA_TRY(read_real(json, dtype, &parts[0], error));
    }
    bool is_integer = json_is_integer(json) && !strchr("fc", rota_dtype_kind(dtype));
    return store_element((element){parts[0], (double)parts[1], is_integer}, dtype, to, error);
}

/* `path` is where `json` lies, as in "[2][0]". `*to` moves on as elements are stored. */
static rota_status read_nested(json_t *json, rota_type type, char *path, char **to,
                               rota_error *error) {
    if (type.rank == 0) {
        rota_status status = read_element(json, type.dtype, *to, error);
        if (status != ROTA_OK && *path)
            rota_error_prefix(error, "at %s", path);
        *to += rota_dtype_size(type.dtype);
        return status;
    }
    if (!json_is_array(json))
        return rota_fail(error, ROTA_INVALID, "at %s: expected a list of %" PRId64 ", got %s", path,
                         type.dims[0], describe(json));
    if (json_array_size(json) != (size_t)type.dims[0])
        return rota_fail(error, ROTA_INVALID,
                         "at %s: expected a list of %" PRId64 ", got one of %zu", path,
                         type.dims[0], json_array_size(json));
    char *end = path + strlen(path);
    for (size_t i = 0; i < json_array_size(json); i++) {
        snprintf(end, 24, "[%zu]", i);
        ROTA_TRY(read_nested(json_array_get(json, i), rota_item_type(type), path, to, error));
    }
    return ROTA_OK;
}

rota_type json_tensor_shape(json_t *json, rota_type wanted, int64_t dims[ROTA_MAX_RANK]) {
    rota_type found = {wanted.dtype, 0, dims};
    for (json_t *first = json; json_is_array(first) && found.rank < ROTA_MAX_RANK;
         first = json_array_get(first, 0))
        dims[found.rank++] = (int64_t)json_array_size(first);
    if (rota_dtype_kind(found.dtype) == 'c' && found.rank > wanted.rank &&
        dims[found.rank - 1] == 2)
        found.rank--;
    return found;
}

rota_status read_json_tensor(json_t *json, rota_tensor tensor, rota_error *error) {
    /* The shape is the likeliest thing to be wrong. */
    int64_t dims[ROTA_MAX_RANK] = {0};
    rota_type found = json_tensor_shape(json, tensor.type, dims);
    bool ends_early = rota_type_count(found) == 0 && found.rank < tensor.type.rank;
    if (!ends_early && !rota_same_shape(found, tensor.type))
        return rota_fail(error, ROTA_INVALID, "expected %s, got shape %s",
                         rota_type_text(tensor.type).text, strchr(rota_type_text(found).text, '['));
    char path[24 * (ROTA_MAX_RANK + 1) + 1] = "";
    char *to = tensor.data;
    return read_nested(json, tensor.type, path, &to, error);
}

static void print_real(FILE *stream, double value, bool is_double) {
    if (!isfinite(value)) {
        fputs(isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"", stream);
        return;
    }
    char text[32];
    for (int digits = is_double ? 15 : 6;; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        double back = strtod(text, NULL);
        if (is_double ? back == value : (float)back == (float)value)
            break;
    }
    fprintf(stream, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void print_element(FILE *stream, rota_dtype dtype, const void *from) {
    element value = load_element(dtype, from);
    bool is_double = dtype == ROTA_F64 || dtype == ROTA_C128;
    if (dtype == ROTA_BOOL) {
        fputs(value.real != 0 ? "true" : "false", stream);
    } else if (value.is_integer) {
        fprintf(stream, "%.0Lf", value.real);
    } else if (rota_dtype_kind(dtype) == 'c') {
        fputc('[', stream);
        print_real(stream, (double)value.real, is_double);
        fputs(", ", stream);
        print_real(stream, value.imaginary, is_double);
        fputc(']', stream);
    } else {
        print_real(stream, (double)value.real, is_double);
    }
}

void print_json_tensor(FILE *stream, rota_tensor tensor) {
    rota_type type = tensor.type;
    if (type.rank == 0) {
        print_element(stream, type.dtype, tensor.data);
        return;
    }
    rota_type inner = rota_item_type(type);
    fputc('[', stream);
    for (size_t i = 0; i < (size_t)type.dims[0]; i++) {
        fputs(i ? ", " : "", stream);
        print_json_tensor(stream,
                          (rota_tensor){inner, (char *)tensor.data + i * rota_type_size(inner)});
    }
    fputc(']', stream);
}
