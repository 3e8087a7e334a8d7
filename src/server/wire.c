#include "server/wire.h"

#include "base/error.h"
#include "base/tensor.h"
#include "formats/element.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                              1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                              1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

wire_type to_wire(rota_type type, int64_t rows) {
    static const char *const names[] = {
        [ROTA_BOOL] = "BOOL",  [ROTA_I8] = "INT8",  [ROTA_I16] = "INT16",  [ROTA_I32] = "INT32",
        [ROTA_I64] = "INT64",  [ROTA_U8] = "UINT8", [ROTA_U16] = "UINT16", [ROTA_U32] = "UINT32",
        [ROTA_U64] = "UINT64", [ROTA_F16] = "FP16", [ROTA_BF16] = "BF16",  [ROTA_F32] = "FP32",
        [ROTA_F64] = "FP64"};
    wire_type wire;
    wire.dtype = type.dtype == ROTA_C64    ? ROTA_F32
                 : type.dtype == ROTA_C128 ? ROTA_F64
                 : type.dtype > ROTA_F64   ? ROTA_U8
                                           : type.dtype;
    wire.name = names[wire.dtype];
    wire.rank = 0;
    if (rows != NO_ROWS)
        wire.dims[wire.rank++] = rows;
    for (uint32_t axis = 0; axis < type.rank; axis++)
        wire.dims[wire.rank++] = type.dims[axis];
    if (rota_dtype_kind(type.dtype) == 'c')
        wire.dims[wire.rank++] = 2;
    return wire;
}

json_t *wire_shape(const wire_type *type) {
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < type->rank; axis++)
        json_array_append_new(shape, json_integer(type->dims[axis]));
    return shape;
}

/* The text ends in a bracket, so no scan for a number runs past it. */
typedef struct reader {
    const char *at, *end;
    rota_dtype dtype;
    char *to;
    size_t count; /* of elements so far */
    rota_error *error;
} reader;

static char peek(reader *self) {
    while (self->at < self->end &&
           (*self->at == ' ' || *self->at == '\n' || *self->at == '\t' || *self->at == '\r'))
        self->at++;
    return (char)(self->at < self->end ? *self->at : '\0');
}

static inline bool take(reader *self, const char *word) {
    size_t length = strlen(word);
    bool is_there = (size_t)(self->end - self->at) >= length && memcmp(self->at, word, length) == 0;
    self->at += is_there ? length : 0;
    return is_there;
}

static bool read_word(reader *self, element *value) {
    static const struct {
        const char *word;
        double value;
    } words[] = {{"true", 1},
                 {"false", 0},
                 {"NaN", NAN},
                 {"Infinity", INFINITY},
                 {"-Infinity", -INFINITY},
                 {"\"NaN\"", NAN},
                 {"\"Infinity\"", INFINITY},
                 {"\"-Infinity\"", -INFINITY}};
    for (size_t i = self->dtype == ROTA_BOOL ? 0 : 2; i < sizeof words / sizeof *words; i++)
        if (take(self, words[i].word)) {
            value->real = words[i].value;
            return true;
        }
    return false;
}

/* As strtof, which would be a sixth of a small request's time. Plain decimals are read as doubles
 * that are off by an ulp or two, which matters only next to a tie between two floats. */
static float read_single(const char *text, char **end) {
    const uint64_t tie = (uint64_t)1 << (DBL_MANT_DIG - FLT_MANT_DIG - 1);
    const char *at = text + (*text == '-');
    const char *point = NULL;
    uint64_t digits = 0;
    for (; (*at >= '0' && *at <= '9' && digits < UINT64_MAX / 16) || (*at == '.' && !point); at++)
        if (*at == '.')
            point = at + 1;
        else
            digits = digits * 10 + (uint64_t)(*at - '0');
    size_t places = point ? (size_t)(at - point) : 0;
    if (isalnum((unsigned char)*at) || places >= sizeof tens / sizeof *tens)
        return strtof(text, end);
    double value = (double)digits / tens[places];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (bits % (2 * tie) - (tie - 4) <= 8)
        return strtof(text, end);
    *end = (char *)at;
    return (float)(*text == '-' ? -value : value);
}

static rota_status read_element(reader *self) {
    peek(self);
    const char *digits = self->at + (*self->at == '-');
    char *to = self->to + self->count * rota_dtype_size(self->dtype);
    char *end;
    element value = {0};
    if (!isdigit((unsigned char)*digits) || (digits[1] | 0x20) == 'x') {
        if (!read_word(self, &value))
            return rota_fail(self->error, ROTA_INVALID, "expected a number");
    } else if (self->dtype == ROTA_F32) { /* by far the commonest, so it skips the long double */
        float single = read_single(self->at, &end);
        self->at = end;
        memcpy(to, &single, sizeof single);
        return isinf(single) ? rota_fail(self->error, ROTA_INVALID, "it is out of range for f32")
                             : ROTA_OK;
    } else {
        value.real =
            rota_dtype_kind(self->dtype) == 'f' ? strtod(self->at, &end) : strtold(self->at, &end);
        self->at = end;
        if (isinf(value.real))
            return rota_fail(self->error, ROTA_INVALID, "it is out of range for %s",
                             rota_dtype_name(self->dtype));
    }
    return store_element(value, self->dtype, to, self->error);
}

static rota_status read_list(reader *self, const int64_t *dims, uint32_t rank) {
    if (rank == 0) {
        ROTA_TRY_IN(read_element(self), self->error, "element %zu", self->count);
        self->count++;
        return ROTA_OK;
    }
    if (peek(self) != '[')
        return rota_fail(self->error, ROTA_INVALID, "at element %zu: expected a list of %" PRId64,
                         self->count, *dims);
    self->at++;
    for (int64_t i = 0; i < *dims; i++) {
        if (peek(self) == ']')
            return rota_fail(self->error, ROTA_INVALID,
                             "expected a list of %" PRId64 ", got one of %" PRId64, *dims, i);
        if (i > 0 && !take(self, ","))
            return rota_fail(self->error, ROTA_INVALID, "expected a comma before element %zu",
                             self->count);
        ROTA_TRY(read_list(self, dims + 1, rank - 1));
    }
    if (peek(self) != ']')
        return rota_fail(self->error, ROTA_INVALID, "expected a list of %" PRId64 ", got more",
                         *dims);
    self->at++;
    return ROTA_OK;
}

rota_status read_wire_data(rota_bytes text, const wire_type *type, char *to, rota_error *error) {
    reader self = {text.data + 1, text.data + text.size, type->dtype, to, 0, error};
    bool is_nested = peek(&self) == '[' && type->rank > 1;
    self.at = text.data;
    int64_t count = (int64_t)rota_type_count((rota_type){type->dtype, type->rank, type->dims});
    return is_nested ? read_list(&self, type->dims, type->rank) : read_list(&self, &count, 1);
}

/* As "%.9g" from 0.0001 to a billion, in a tenth of its time. A float times such a power of ten is
 * exact as a double. Returns 0 for any other value. */
static int print_single(char *text, float value) {
    double size = fabs((double)value);
    if (!(size >= 1e-4 && size < 1e9))
        return 0;
    int places = 0;
    while (size * tens[places] < 1e8)
        places++;
    uint32_t digits = (uint32_t)lrint(size * tens[places]);
    for (; places > 0 && digits % 10 == 0; places--)
        digits /= 10;
    char backwards[16];
    int count = 0;
    for (int place = 0; digits > 0 || place <= places; place++, digits /= 10) {
        if (place == places && places > 0)
            backwards[count++] = '.';
        backwards[count++] = (char)('0' + digits % 10);
    }
    if (value < 0)
        backwards[count++] = '-';
    for (int i = 0; i < count; i++)
        text[i] = backwards[count - 1 - i];
    return count;
}

static int print_element(char *text, size_t room, rota_dtype dtype, const char *from) {
    if (dtype == ROTA_F32) {
        float single;
        memcpy(&single, from, sizeof single);
        int length = print_single(text, single);
        if (length > 0)
            return length;
    }
    if (dtype == ROTA_BOOL)
        return snprintf(text, room, *from ? "true" : "false");
    element value = load_element(dtype, from);
    double real = (double)value.real;
    if (value.is_integer)
        return real < 0 ? snprintf(text, room, "%" PRId64, (int64_t)value.real)
                        : snprintf(text, room, "%" PRIu64, (uint64_t)value.real);
    if (!isfinite(real))
        return snprintf(text, room,
                        isnan(real) ? "\"NaN\""
                        : real > 0  ? "\"Infinity\""
                                    : "\"-Infinity\"");
    /* Some readers would take "-0" for an integer, and lose its sign. */
    return snprintf(text, room, real == 0 ? "%.*f" : "%.*g",
                    real == 0           ? 1
                    : dtype == ROTA_F64 ? 17
                                        : 9,
                    real);
}

void write_wire_data(struct evbuffer *to, rota_dtype dtype, const char *data, size_t size) {
    enum {
        LONGEST = 32
    };
    char text[4096];
    size_t used = 0;
    for (size_t at = 0; at < size; at += rota_dtype_size(dtype)) {
        if (used + LONGEST >= sizeof text) {
            evbuffer_add(to, text, used);
            used = 0;
        }
        if (at > 0)
            text[used++] = ',';
        used += (size_t)print_element(text + used, LONGEST, dtype, data + at);
    }
    evbuffer_add(to, text, used);
}
