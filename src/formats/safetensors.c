#include "formats/safetensors.h"

#include "base/checked.h"
#include "base/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

#define METADATA "__metadata__"
#define PAST_THE_LIMIT "the .safetensors header is past the limit of 16 MiB"

enum {
    LENGTH_BYTES = sizeof(uint64_t),
    DEEPEST_HEADER = 16
};

static const char *const type_names[ROTA_U4 + 1] = {
    [ROTA_BOOL] = "BOOL",         [ROTA_I8] = "I8",
    [ROTA_I16] = "I16",           [ROTA_I32] = "I32",
    [ROTA_I64] = "I64",           [ROTA_U8] = "U8",
    [ROTA_U16] = "U16",           [ROTA_U32] = "U32",
    [ROTA_U64] = "U64",           [ROTA_F16] = "F16",
    [ROTA_BF16] = "BF16",         [ROTA_F32] = "F32",
    [ROTA_F64] = "F64",           [ROTA_C64] = "C64",
    [ROTA_F8E4M3FN] = "F8_E4M3",  [ROTA_F8E4M3FNUZ] = "F8_E4M3FNUZ",
    [ROTA_F8E5M2] = "F8_E5M2",    [ROTA_F8E5M2FNUZ] = "F8_E5M2FNUZ",
    [ROTA_F8E8M0FNU] = "F8_E8M0", [ROTA_F4E2M1FN] = "F4",
};

static bool is_packed(rota_type type) {
    return type.dtype == ROTA_F4E2M1FN;
}

static size_t stored_size(rota_type type) {
    return rota_type_size(type) / (is_packed(type) ? 2 : 1);
}

static bool fills_bytes(rota_type type) {
    return !is_packed(type) || rota_type_count(type) % 2 == 0;
}

/* The format has no magic number. But no text has the four zeros that end a header's length. */
bool is_safetensors(rota_bytes file) {
    if (file.size < LENGTH_BYTES || memcmp(file.data + 4, (const char[4]){0}, 4) != 0)
        return false;
    return file.size == LENGTH_BYTES ||
           (file.data[LENGTH_BYTES] && strchr("{ \t\r\n", file.data[LENGTH_BYTES]));
}

typedef struct listed_tensor {
    const char *name;
    const json_node *facts;
    uint64_t span[2]; /* where its data begins and ends */
} listed_tensor;

typedef struct reader {
    rota_bytes data;
    json_outline header;
    listed_tensor *tensors;
    size_t count;
    rota_arena arena;
    rota_error *error;
} reader;

static bool read_counts(const json_node *list, size_t least, size_t most, void *to) {
    if (!node_is(list, '[') || list->count < least || list->count > most)
        return false;
    int64_t count = (int64_t)list->count;
    bool is_read =
        read_json_tensor(list, (rota_tensor){{ROTA_I64, 1, &count}, to}, NULL) == ROTA_OK;
    for (int64_t i = 0; is_read && i < count; i++)
        is_read = ((const int64_t *)to)[i] >= 0;
    return is_read;
}

static rota_status describe(const json_node *facts, stored_array *array, rota_error *error) {
    *array = (stored_array){.type.dims = array->dims};
    rota_bytes name = node_string(node_get(facts, "dtype"));
    if (!name.data)
        return rota_fail(error, ROTA_INVALID, "damaged: it has no \"dtype\"");
    for (size_t dtype = 0; dtype < ROTA_COUNT(type_names); dtype++)
        if (type_names[dtype] && is_text(name, type_names[dtype]))
            array->type.dtype = (rota_dtype)dtype;
    if (!array->type.dtype)
        return rota_fail(error, ROTA_INVALID, "Rota has no element type for \"%.*s\"",
                         (int)rota_min(name.size, 40), name.data);
    const json_node *shape = node_get(facts, "shape");
    if (!read_counts(shape, 0, ROTA_MAX_RANK, array->dims))
        return rota_fail(error, ROTA_INVALID, "its \"shape\" is not a list of up to %d sizes",
                         ROTA_MAX_RANK);
    array->type.rank = (uint32_t)shape->count;
    array->is_packed = is_packed(array->type);
    return rota_type_check_size(array->type, error);
}

static rota_status read_span(listed_tensor *tensor, rota_error *error) {
    stored_array array;
    ROTA_TRY(describe(tensor->facts, &array, error));
    uint64_t *span = tensor->span;
    if (!read_counts(node_get(tensor->facts, "data_offsets"), 2, 2, span) || span[1] < span[0])
        return rota_fail(error, ROTA_INVALID,
                         "damaged: its \"data_offsets\" are not a beginning and an end");
    if (span[1] - span[0] != stored_size(array.type) || !fills_bytes(array.type))
        return rota_fail(error, ROTA_INVALID,
                         "damaged: its \"data_offsets\" give it %" PRIu64
                         " bytes, which is not the size of %s",
                         span[1] - span[0], rota_type_text(array.type).text);
    return ROTA_OK;
}

static rota_status list_tensor(reader *self, const json_node *facts) {
    char *name = rota_arena_alloc(&self->arena, facts->key.size + 1, 1);
    if (!name)
        return rota_fail_memory(self->error);
    if (strlen(memcpy(name, facts->key.data, facts->key.size)) != facts->key.size)
        return rota_fail(self->error, ROTA_INVALID, "damaged: a tensor's name has a zero byte");
    listed_tensor *tensor = &self->tensors[self->count++];
    *tensor = (listed_tensor){name, facts};
    ROTA_TRY_IN(read_span(tensor, self->error), self->error, "tensor \"%s\"", name);
    return ROTA_OK;
}

static int earlier_first(const void *left, const void *right) {
    const uint64_t *a = ((const listed_tensor *)left)->span;
    const uint64_t *b = ((const listed_tensor *)right)->span;
    size_t at = a[0] == b[0];
    return (a[at] > b[at]) - (a[at] < b[at]);
}

/* The format has each byte of the data belong to exactly one tensor. */
static rota_status check_spans(const reader *self) {
    uint64_t end = 0;
    for (const listed_tensor *each = self->tensors; each < self->tensors + self->count; each++) {
        if (each->span[0] != end)
            return rota_fail(self->error, ROTA_INVALID, "damaged: tensor \"%s\" %s", each->name,
                             each->span[0] < end ? "overlaps another" : "follows a gap");
        end = each->span[1];
    }
    if (end != self->data.size)
        return rota_fail(self->error, ROTA_INVALID,
                         "%s: the header lists %" PRIu64
                         " bytes of tensors, and the file holds %zu",
                         end > self->data.size ? "truncated" : "damaged", end, self->data.size);
    return ROTA_OK;
}

static rota_status outline_header(reader *self, rota_bytes file) {
    uint64_t length = 0;
    memcpy(&length, file.data, rota_min(file.size, LENGTH_BYTES));
    if (!rota_within(LENGTH_BYTES, length, file.size))
        return rota_fail(self->error, ROTA_INVALID,
                         "truncated: the .safetensors header is cut short");
    if (length > MAX_SAFETENSORS_HEADER)
        return rota_fail(self->error, ROTA_LIMIT, PAST_THE_LIMIT);
    char *text = rota_arena_alloc(&self->arena, length + 1, 1);
    if (!text)
        return rota_fail_memory(self->error);
    memcpy(text, file.data + LENGTH_BYTES, length);
    self->data = (rota_bytes){file.data + LENGTH_BYTES + length, file.size - LENGTH_BYTES - length};
    ROTA_TRY_IN(outline_read(&self->header, (rota_bytes){text, length}, self->error), self->error,
                "damaged: the .safetensors header");
    if (!node_is(self->header.root, '{'))
        return rota_fail(self->error, ROTA_INVALID,
                         "damaged: the .safetensors header is not a JSON object");
    return ROTA_OK;
}

static rota_status read_header(reader *self, rota_bytes file) {
    ROTA_TRY(outline_header(self, file));
    const json_node *root = self->header.root;
    self->tensors = rota_arena_alloc(&self->arena, root->count + 1, sizeof *self->tensors);
    if (!self->tensors)
        return rota_fail_memory(self->error);
    for (const json_node *each = root->first; each; each = each->next)
        if (!is_text(each->key, METADATA))
            ROTA_TRY(list_tensor(self, each));
    qsort(self->tensors, self->count, sizeof *self->tensors, earlier_first);
    return check_spans(self);
}

static rota_status visit_tensors(const reader *self, array_function *visit, void *context) {
    for (const listed_tensor *each = self->tensors; each < self->tensors + self->count; each++) {
        stored_array array;
        ROTA_TRY(describe(each->facts, &array, self->error));
        array.data = self->data.data + each->span[0];
        ROTA_TRY(visit(context, each->name, &array, self->error));
    }
    return ROTA_OK;
}

rota_status read_safetensors(rota_bytes file, array_function *visit, void *context,
                             rota_error *error) {
    reader self = {.header.most_depth = DEEPEST_HEADER, .error = error};
    rota_status status = read_header(&self, file);
    if (status == ROTA_OK)
        status = visit_tensors(&self, visit, context);
    outline_free(&self.header);
    rota_arena_free(&self.arena);
    return status;
}

static rota_status check_writable(rota_named_tensor named, rota_error *error) {
    rota_type type = named.tensor.type;
    bool has_type = (size_t)type.dtype < ROTA_COUNT(type_names) && type_names[type.dtype];
    if (has_type && fills_bytes(type) && strcmp(named.name, METADATA) != 0)
        return ROTA_OK;
    return rota_fail(error, ROTA_INVALID, "a .safetensors file cannot hold \"%s\" (%s): use .npz",
                     named.name, rota_type_text(type).text);
}

typedef struct writer {
    buffer *to;
    size_t count, data_size; /* of the tensors that the header has so far */
} writer;

static void add_facts(writer *self, rota_named_tensor named) {
    rota_type type = named.tensor.type;
    buffer_add_text(self->to, self->count++ ? "," : "");
    write_json_string(self->to, named.name);
    buffer_printf(self->to, ":{\"dtype\":\"%s\",\"shape\":[", type_names[type.dtype]);
    for (uint32_t axis = 0; axis < type.rank; axis++)
        buffer_printf(self->to, "%s%" PRId64, axis ? "," : "", type.dims[axis]);
    buffer_printf(self->to, "],\"data_offsets\":[%zu,%zu]}", self->data_size,
                  self->data_size + stored_size(type));
    self->data_size += stored_size(type);
}

static void add_data(writer *self, rota_named_tensor named) {
    size_t size = stored_size(named.tensor.type);
    const uint8_t *from = named.tensor.data;
    if (!is_packed(named.tensor.type))
        buffer_add(self->to, from, size);
    else
        for (size_t i = 0; i < size; i++, from += 2)
            buffer_add(self->to, &(uint8_t){(uint8_t)((from[0] & 0xF) | from[1] << 4)}, 1);
}

/* With the widest elements first, each tensor is aligned, and none needs a gap. */
static void add_each(writer *self, void (*add)(writer *, rota_named_tensor),
                     const rota_named_tensor *tensors, size_t count) {
    for (size_t width = sizeof(uint64_t); width > 0; width /= 2)
        for (size_t i = 0; i < count; i++)
            if (rota_dtype_size(tensors[i].tensor.type.dtype) == width)
                add(self, tensors[i]);
}

rota_status write_safetensors(buffer *to, const rota_named_tensor *tensors, size_t count,
                              rota_error *error) {
    for (size_t i = 0; i < count; i++)
        ROTA_TRY(check_writable(tensors[i], error));
    writer self = {to};
    size_t start = to->size;
    buffer_printf(to, "%*s{", LENGTH_BYTES, "");
    add_each(&self, add_facts, tensors, count);
    buffer_printf(to, "}%*s", (int)(-(to->size + 1 - start) % LENGTH_BYTES), "");
    if (!buffer_reserve(to, self.data_size))
        return rota_fail_memory(error);
    uint64_t length = to->size - start - LENGTH_BYTES;
    if (length > MAX_SAFETENSORS_HEADER)
        return rota_fail(error, ROTA_LIMIT, PAST_THE_LIMIT ": use .npz");
    memcpy(to->data + start, &length, sizeof length);
    add_each(&self, add_data, tensors, count);
    return ROTA_OK;
}
