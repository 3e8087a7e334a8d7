/* An input's elements, from the form and the datatype that they came in to its port's. */
#include "base/tensor.h"
#include "inference/rules.h"

#include <inttypes.h>
#include <stdlib.h>

/* `*to` is the type to give the elements. A type that goes as UINT8 comes as its bits in that, and
 * as its values in any other. */
static rota_status find_datatype(const rota_port *port, const given_input *given, rota_dtype *from,
                                 rota_dtype *to, rota_error *error) {
    *from = *to = wire_dtype(port->type.dtype);
    if (is_text(given->datatype, wire_name(*to)))
        return ROTA_OK;
    if (rota_dtype_kind(port->type.dtype) != 'c')
        *to = port->type.dtype;
    *from = dtype_of_wire_name(given->datatype);
    if (*from && is_converted(*from, *to))
        return ROTA_OK;
    rota_bytes name = given->datatype.size ? given->datatype : (rota_bytes){"none", 4};
    return refuse(error, "expected the datatype %s, got %.*s%s",
                  wire_name(wire_dtype(port->type.dtype)), SHOWN(name),
                  *from && *to != ROTA_BOOL ? ": only FP64, INT64 and UINT64 are converted" : "");
}

static rota_status take_bytes(inference *self, const given_input *given, rota_dtype from,
                              rota_type flat, char **data, rota_error *error) {
    size_t count = (size_t)flat.dims[0];
    from = given->dtype ? given->dtype : from;
    size_t size = rota_dtype_size(from);
    if (given->bytes.size != count * size)
        return given->dtype ? refuse(error, "its shape needs %zu elements, and it has %zu", count,
                                     given->bytes.size / size)
                            : refuse(error, "its shape needs %zu bytes, and it has %zu",
                                     count * size, given->bytes.size);
    if (from != flat.dtype || count == 0) {
        KEEP(self, *data, rota_type_size(flat), error);
        return convert_elements(from, given->bytes.data, (rota_tensor){flat, *data}, error);
    }
    *data = (char *)given->bytes.data;
    for (size_t i = 0; from == ROTA_BOOL && i < count; i++)
        (*data)[i] = (char)((*data)[i] != 0);
    return ROTA_OK;
}

/* How the list is nested: not at all, as the shape is, or not even once for a lone number. */
static rota_status find_nesting(const given_input *given, rota_type *type, rota_error *error) {
    const json_node *list = given->json;
    int64_t count = type->dims[0];
    if (!node_is(list, '[') && count == 1)
        type->rank = 0;
    else if (!node_is(list, '['))
        return refuse(error, "its \"data\" must be a list");
    else if (given->rank > 1 && given->rank <= JSON_MAX_RANK &&
             *rota_json_skip_spaces(list->text.data + 1) == '[')
        *type = (rota_type){type->dtype, (uint32_t)given->rank, given->dims};
    else if (list->count != (size_t)count)
        return refuse(error, "expected a list of %" PRId64 ", got one of %zu", count, list->count);
    return ROTA_OK;
}

/* It is read as its own datatype first, so that JSON and bytes give the same. */
static rota_status read_data(inference *self, const given_input *given, rota_dtype from,
                             rota_type flat, char **data, rota_error *error) {
    rota_type listed = {from, 1, flat.dims};
    ROTA_TRY(find_nesting(given, &listed, error));
    KEEP(self, *data, rota_type_size(flat), error);
    if (from == flat.dtype)
        return read_json_data(given->json, (rota_tensor){listed, *data}, given->null_is_nan, error);
    char *wide = malloc(rota_type_size(listed) + 1);
    rota_status status =
        wide ? read_json_data(given->json, (rota_tensor){listed, wide}, given->null_is_nan, error)
             : rota_fail_memory(error);
    if (status == ROTA_OK)
        status = convert_elements(from, wide, (rota_tensor){flat, *data}, error);
    free(wide);
    return status;
}

rota_status fill_input(inference *self, const given_input *given, rota_error *error) {
    const rota_buffer *port = &self->entry->inputs.items[given->port];
    char **data = &self->inputs[given->port];
    size_t size = true_size_in(self, port) * self->rows;
    if (given->form == IN_JSON_VALUE || given->form == IN_ARRAY_FILE) {
        int64_t dims[ROTA_MAX_RANK];
        KEEP(self, *data, size, error);
        rota_tensor row = {true_type_in(self, port, dims), *data};
        return given->json ? read_json_tensor(given->json, row, error) : ROTA_OK;
    }
    rota_dtype from, to;
    ROTA_TRY(find_datatype(&port->port, given, &from, &to, error));
    int64_t count = (int64_t)(size / rota_dtype_size(to));
    return (given->form == IN_BYTES ? take_bytes : read_data)(
        self, given, from, (rota_type){to, 1, &count}, data, error);
}
