#include "cli/input_tensor.h"

#include "base/checked.h"
#include "base/tensor.h"
#include "formats/port_shapes.h"

#include <stdio.h>

/* An empty list has no way to show the axes after its first. For an axis that varies, it is more
 * likely a request with nothing in it than a stack of none. */
static rota_type find_shape(const stored_array *array, const rota_port *port,
                            int64_t dims[JSON_MAX_RANK]) {
    rota_type one = port->type;
    rota_type found = stored_type(array, one, dims);
    if (!array->json || found.rank != 1 || dims[0] != 0 || one.rank == 0 || one.dims[0] == 0 ||
        port_varies(port))
        return found;
    memcpy(dims + 1, one.dims, one.rank * sizeof *dims);
    return (rota_type){one.dtype, one.rank + 1, dims};
}

static const rota_port *port_of(const stack *requests, size_t index) {
    return rota_entry_input(requests->entry, index);
}

static rota_status read_whole(stack *requests, size_t index, rota_type one,
                              const stored_array *array, rota_error *error) {
    one.dtype = port_of(requests, index)->type.dtype;
    ROTA_TRY(make_whole(requests, &requests->inputs, index, one, error));
    return load_array(array, requests->inputs.whole[index], error);
}

static rota_status read_json_request(stack *requests, size_t index, size_t request,
                                     const json_node *json, rota_error *error) {
    int64_t dims[JSON_MAX_RANK];
    rota_type type;
    ROTA_TRY(json_port_type(json, port_of(requests, index), dims, &type, error));
    ROTA_TRY(requests->has_axis
                 ? make_ragged(requests, &requests->inputs, index, request, type, error)
                 : make_whole(requests, &requests->inputs, index, type, error));
    return read_json_tensor(json, request_tensor(requests, &requests->inputs, index, request),
                            error);
}

/* Each request of a stack may have sizes of its own. */
static rota_status read_varying_json(stack *requests, size_t index, const stored_array *array,
                                     rota_error *error) {
    if (!requests->has_axis)
        return read_json_request(requests, index, 0, array->json, error);
    ROTA_TRY(outline_split_list(array->outline, array->json));
    size_t request = 0;
    for (const json_node *item = array->json->first; item; item = item->next, request++)
        ROTA_TRY_IN(read_json_request(requests, index, request, item, error), error, "request %zu",
                    request);
    return ROTA_OK;
}

/* `fits` says whether `found` is what the requests so far call for. */
static rota_status read_varying(stack *requests, size_t index, const stored_array *array,
                                rota_type found, bool fits, rota_error *error) {
    bool has_an_item_each = found.rank > 0 && found.dims[0] == (int64_t)requests->count;
    if (array->json && (!requests->has_axis || (has_an_item_each && requests->count > 0)))
        return read_varying_json(requests, index, array, error);
    if (fits)
        return read_whole(requests, index, requests->has_axis ? rota_item_type(found) : found,
                          array, error);
    const rota_port *port = port_of(requests, index);
    char wanted[2 * sizeof(rota_text)];
    if (requests->has_axis)
        snprintf(wanted, sizeof wanted, "%zu of %s", requests->count, port_bounds_text(port).text);
    else
        snprintf(wanted, sizeof wanted, "%s", port_bounds_text(port).text);
    return refuse_array(array, port->type, wanted, error);
}

static rota_status explain_disagreement(const input_reader *self, rota_error *error) {
    if (self->requests->has_axis)
        return rota_fail(error, ROTA_INVALID, "%s, since \"%s\" is a stack of %zu requests",
                         error->message, self->first, self->requests->count);
    return rota_fail(error, ROTA_INVALID, "%s, since \"%s\" is one request and not a stack",
                     error->message, self->first);
}

/* Such an array is more likely the wrong file than the wrong shape. */
static bool is_far_too_large(const stack *requests, rota_type found) {
    return rota_type_size(found) > rota_max((size_t)64 << 20, 32 * requests->entry->inputs.size);
}

rota_status read_input_tensor(input_reader *self, size_t index, const stored_array *array,
                              rota_error *error) {
    stack *requests = self->requests;
    const rota_port *port = port_of(requests, index);
    int64_t dims[JSON_MAX_RANK];
    rota_type found = find_shape(array, port, dims);
    bool is_one = port_admits(port, found);
    bool is_stack =
        self->may_be_stack && found.rank > 0 && port_admits(port, rota_item_type(found));
    if (!self->first) {
        self->first = port->name;
        requests->has_axis = is_stack;
        requests->count = is_stack ? (size_t)found.dims[0] : 1;
    }
    bool fits = requests->has_axis ? is_stack && found.dims[0] == (int64_t)requests->count : is_one;
    rota_status status = port_varies(port)
                             ? read_varying(requests, index, array, found, fits, error)
                             : read_whole(requests, index, port->type, array, error);
    if (status != ROTA_INVALID || fits)
        return status;
    if (is_one || is_stack)
        return explain_disagreement(self, error);
    if (!array->json && is_far_too_large(requests, found))
        return rota_fail(error, status, "%s, which is far more than any input", error->message);
    return status;
}
