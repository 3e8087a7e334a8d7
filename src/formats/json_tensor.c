/* An outline has checked the syntax of all that is read here. */
#include "formats/json_tensor.h"

#include "base/tensor.h"
#include "formats/element.h"
#include "formats/number_runs.h"
#include "formats/number_text.h"
#include "formats/port_shapes.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* A complex number's parts are elements of their own. */
typedef struct layout {
    rota_dtype dtype;
    size_t size;
    bool is_complex;
} layout;

static layout layout_of(rota_dtype dtype) {
    rota_dtype part = dtype == ROTA_C64 ? ROTA_F32 : dtype == ROTA_C128 ? ROTA_F64 : dtype;
    return (layout){part, rota_dtype_size(part), part != dtype};
}

static const char *skip_string(const char *at) {
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at;
}

/* Of the list that begins at `at`. */
static int64_t count_items(const char *at) {
    int64_t count = *rota_json_skip_spaces(at + 1) != ']';
    for (size_t depth = 1; depth > 0;) {
        if (*++at == '"')
            at = skip_string(at);
        depth += (size_t)(*at == '[' || *at == '{') - (size_t)(*at == ']' || *at == '}');
        count += depth == 1 && *at == ',';
    }
    return count;
}

rota_type json_tensor_shape(const json_node *json, rota_type wanted, int64_t dims[JSON_MAX_RANK]) {
    rota_type found = {wanted.dtype, 0, dims};
    for (const char *at = json->text.data; *at == '[' && found.rank < JSON_MAX_RANK; found.rank++) {
        dims[found.rank] = found.rank == 0 ? (int64_t)json->count : count_items(at);
        at = rota_json_skip_spaces(at + 1);
    }
    if (layout_of(found.dtype).is_complex && found.rank > wanted.rank && dims[found.rank - 1] == 2)
        found.rank--;
    return found;
}

static rota_status refuse_shape(const char *wanted, rota_type found, rota_error *error) {
    return rota_fail(error, ROTA_INVALID, "expected %s, got shape %s", wanted,
                     strchr(rota_type_text(found).text, '['));
}

rota_status json_port_type(const json_node *json, const rota_port *port,
                           int64_t dims[JSON_MAX_RANK], rota_type *type, rota_error *error) {
    *type = port->type;
    if (!port_varies(port))
        return ROTA_OK;
    *type = json_tensor_shape(json, port->type, dims);
    /* An empty list has no way to show the axes after it. */
    if (type->rank > 0 && dims[type->rank - 1] == 0)
        for (; type->rank < port->type.rank; type->rank++)
            dims[type->rank] = port->type.dims[type->rank];
    return port_admits(port, *type) ? ROTA_OK
                                    : refuse_shape(port_bounds_text(port).text, *type, error);
}

typedef enum null_rule {
    NULL_IS_NO_NUMBER,
    NULL_IS_UNCLEAR,
    NULL_IS_NAN
} null_rule;

typedef struct reader {
    const char *at, *end;
    char *to;
    layout part;
    null_rule nulls;
    char path[24 * JSON_MAX_RANK]; /* of a failure, as in "[2][0]" */
    rota_error *error;
} reader;

static const char *describe(const char *at) {
    return *at == '['                 ? "a list"
           : *at == '{'               ? "an object"
           : *at == '"'               ? "a string"
           : *at == 'n'               ? "null"
           : *at == 't' || *at == 'f' ? "true or false"
                                      : "a number";
}

/* Those that some writers of JSON can only quote: the special ones, and the longest integers. */
static bool is_quoted_number(const char *at) {
    const char *size = at + 1 + (at[1] == '-');
    size_t digits = strspn(size, "0123456789");
    return strncmp(at, "\"NaN\"", 5) == 0 || strncmp(size, "Infinity\"", 9) == 0 ||
           (digits >= 19 && size[digits] == '"');
}

static rota_status read_other_part(reader *self, char *to) {
    char first = *self->at;
    if ((first == 't' || first == 'f') && self->part.dtype == ROTA_BOOL) {
        *to = (char)(first == 't');
        self->at += strlen(first == 't' ? "true" : "false");
        return ROTA_OK;
    }
    if (first == 'n' && self->nulls != NULL_IS_NO_NUMBER &&
        rota_dtype_kind(self->part.dtype) == 'f') {
        if (self->nulls == NULL_IS_UNCLEAR)
            return rota_fail(self->error, ROTA_INVALID,
                             "expected a number, got null, which clients write for both NaN and "
                             "infinity: send binary data, or \"NaN\" or \"Infinity\"");
        self->at += strlen("null");
        return store_element((element){NAN}, self->part.dtype, to, self->error);
    }
    if (first != '"' || !is_quoted_number(self->at))
        return rota_fail(self->error, ROTA_INVALID, "expected a number, got %s",
                         describe(self->at));
    self->at++;
    ROTA_TRY(number_from_text(&self->at, self->end, self->part.dtype, to, self->error));
    self->at++;
    return ROTA_OK;
}

static inline rota_status read_part(reader *self) {
    char *to = self->to;
    self->to += self->part.size;
    bool is_number = *self->at >= '-' && *self->at <= 'N';
    return is_number ? number_from_text(&self->at, self->end, self->part.dtype, to, self->error)
                     : read_other_part(self, to);
}

/* Past a bracket or a comma, and the spaces around it. */
static inline char take_mark(reader *self) {
    const char *mark = rota_json_skip_spaces(self->at);
    self->at = *mark == ']' ? mark + 1 : rota_json_skip_spaces(mark + 1);
    return *mark;
}

static rota_status read_complex(reader *self) {
    if (*self->at != '[' || count_items(self->at) != 2) {
        ROTA_TRY(read_part(self));
        self->to = (char *)memset(self->to, 0, self->part.size) + self->part.size;
        return ROTA_OK;
    }
    for (take_mark(self);;) {
        ROTA_TRY(read_part(self));
        if (take_mark(self) == ']')
            return ROTA_OK;
    }
}

static rota_status fail_at(reader *self, int64_t index, rota_status status) {
    char step[24];
    size_t length = (size_t)snprintf(step, sizeof step, "[%" PRId64 "]", index);
    memmove(self->path + length, self->path, strlen(self->path) + 1);
    memcpy(self->path, step, length);
    return status;
}

static rota_status read_list(reader *self, rota_type type);

static inline rota_status read_item(reader *self, rota_type type) {
    return type.rank > 0           ? read_list(self, type)
           : self->part.is_complex ? read_complex(self)
                                   : read_part(self);
}

static int64_t read_run(reader *self, int64_t most) {
    size_t count = read_f32_run(&self->at, self->end, self->to, (size_t)most);
    self->to += count * sizeof(float);
    self->at = rota_json_skip_spaces(self->at);
    return (int64_t)count;
}

static rota_status read_list(reader *self, rota_type type) {
    const char *start = self->at;
    if (*start != '[')
        return rota_fail(self->error, ROTA_INVALID, "expected a list of %" PRId64 ", got %s",
                         type.dims[0], describe(start));
    take_mark(self);
    bool has_ended = *self->at == ']' && take_mark(self);
    int64_t count = 0;
    for (; !has_ended && count < type.dims[0]; count++) {
        if (type.rank == 1 && type.dtype == ROTA_F32)
            count += read_run(self, type.dims[0] - count - 1);
        rota_status status = read_item(self, rota_item_type(type));
        if (status != ROTA_OK)
            return fail_at(self, count, status);
        has_ended = take_mark(self) == ']';
    }
    if (!has_ended || count < type.dims[0])
        return rota_fail(self->error, ROTA_INVALID,
                         "expected a list of %" PRId64 ", got one of %" PRId64, type.dims[0],
                         count_items(start));
    return ROTA_OK;
}

static rota_status read_tensor(const json_node *json, rota_tensor tensor, null_rule nulls,
                               rota_error *error) {
    reader self;
    self.nulls = nulls;
    self.at = json->text.data;
    self.end = self.at + json->text.size;
    self.to = tensor.data;
    self.part = layout_of(tensor.type.dtype);
    self.path[0] = '\0';
    self.error = error;
    if (read_item(&self, tensor.type) == ROTA_OK)
        return ROTA_OK;
    /* The shape is the likeliest thing to be wrong. */
    int64_t dims[JSON_MAX_RANK] = {0};
    rota_type found = json_tensor_shape(json, tensor.type, dims);
    if (!rota_same_shape(found, tensor.type) && (rota_type_count(tensor.type) || !*self.path))
        return refuse_shape(rota_type_text(tensor.type).text, found, error);
    if (*self.path)
        rota_error_prefix(error, "at %s", self.path);
    return ROTA_INVALID;
}

rota_status read_json_tensor(const json_node *json, rota_tensor tensor, rota_error *error) {
    return read_tensor(json, tensor, NULL_IS_NO_NUMBER, error);
}

rota_status read_json_data(const json_node *json, rota_tensor tensor, bool null_is_nan,
                           rota_error *error) {
    return read_tensor(json, tensor, null_is_nan ? NULL_IS_NAN : NULL_IS_UNCLEAR, error);
}

typedef struct writer {
    buffer *to;
    const char *from;
    layout part;
    size_t comma_size;
} writer;

/* A comma goes before it, unless it is the first of its list. */
static inline void write_part(writer *self, bool is_first) {
    char *at = buffer_reserve(self->to, 2 + LONGEST_NUMBER);
    if (!at)
        return;
    at[0] = ',';
    at[1] = ' ';
    at = number_to_text(at + (is_first ? 0 : self->comma_size), self->part.dtype, self->from);
    self->to->size = (size_t)(at - self->to->data);
    self->from += self->part.size;
}

static void write_list(writer *self, const int64_t *dims, uint32_t rank) {
    buffer_add(self->to, "[", 1);
    for (int64_t i = 0; i < dims[0] && !self->to->has_failed; i++) {
        if (rank == 1) {
            write_part(self, i == 0);
        } else {
            buffer_add(self->to, ", ", i == 0 ? 0 : self->comma_size);
            write_list(self, dims + 1, rank - 1);
        }
    }
    buffer_add(self->to, "]", 1);
}

void write_json_tensor(buffer *to, rota_tensor tensor, bool has_spaces) {
    writer self = {to, tensor.data, layout_of(tensor.type.dtype), 1 + has_spaces};
    int64_t dims[JSON_MAX_RANK + 1];
    uint32_t rank = 0;
    for (; rank < tensor.type.rank; rank++)
        dims[rank] = tensor.type.dims[rank];
    if (self.part.is_complex)
        dims[rank++] = 2;
    if (rank == 0)
        write_part(&self, true);
    else
        write_list(&self, dims, rank);
}

void write_json_string(buffer *to, const char *text) {
    buffer_add(to, "\"", 1);
    for (;; text++) {
        const char *plain = text;
        while ((unsigned char)*text >= ' ' && *text != '"' && *text != '\\')
            text++;
        buffer_add(to, plain, (size_t)(text - plain));
        if (!*text)
            break;
        buffer_printf(to, *text == '"' || *text == '\\' ? "\\%c" : "\\u%04X", *text);
    }
    buffer_add(to, "\"", 1);
}
