/* Which shapes an input may come in. Its own shape, after an axis of rows if the entry is batched,
 * always means just that. Any other may have further axes of 1 before and after the port's own, as
 * long as that leaves one way to read it. */
#include "base/tensor.h"
#include "formats/port_shapes.h"
#include "inference/rules.h"

#include <inttypes.h>
#include <stdio.h>

static rota_status refuse_shape(const rota_entry *entry, const rota_port *port,
                                const given_input *given, const char *note, rota_error *error) {
    wire_type declared = declared_wire(port, entry->is_batched ? ANY_ROWS : NO_ROWS);
    declared.rank -= given->form == IN_ARRAY_FILE && rota_dtype_kind(port->type.dtype) == 'c';
    char text[24 * MAX_GIVEN_RANK] = "a long one";
    if (given->rank <= MAX_GIVEN_RANK) {
        size_t used = (size_t)snprintf(text, sizeof text, "[");
        for (size_t axis = 0; axis < given->rank; axis++)
            used += (size_t)snprintf(text + used, sizeof text - used, "%s%" PRId64, axis ? "," : "",
                                     given->dims[axis]);
        snprintf(text + used, sizeof text - used, "]");
    }
    return refuse(error, "expected the shape %s, got %s%s",
                  strchr(rota_type_text(wire_tensor_type(&declared)).text, '['), text, note);
}

/* `own` is the port's shape, with -1 for an axis that varies. */
static bool fits_at(const wire_type *own, const given_input *given, size_t start, bool is_batched) {
    for (size_t axis = 0; axis < given->rank; axis++) {
        int64_t wanted = axis < start               ? (axis == 0 && is_batched ? -1 : 1)
                         : axis - start < own->rank ? own->dims[axis - start]
                                                    : 1;
        if (given->dims[axis] < 0 || (wanted >= 0 && given->dims[axis] != wanted))
            return false;
    }
    return true;
}

static shape_reading reading_at(const given_input *given, size_t start, bool is_batched) {
    return (shape_reading){is_batched && start > 0 ? given->dims[0] : NO_ROWS, start};
}

static bool agree(const given_input *given, size_t rank, shape_reading a, shape_reading b) {
    return (a.axis == NO_ROWS ? 1 : a.axis) == (b.axis == NO_ROWS ? 1 : b.axis) &&
           memcmp(given->dims + a.start, given->dims + b.start, rank * sizeof *given->dims) == 0;
}

rota_status read_shape(const rota_entry *entry, const rota_port *port, const given_input *given,
                       shape_reading *reading, rota_error *error) {
    bool is_batched = entry->is_batched;
    wire_type own = entry->size_count ? declared_wire(port, NO_ROWS) : to_wire(port->type, NO_ROWS);
    if (given->form == IN_ARRAY_FILE)
        own.rank = port->type.rank;
    if (given->rank < own.rank || given->rank > MAX_GIVEN_RANK)
        return refuse_shape(entry, port, given, "", error);
    size_t extra = given->rank - own.rank;
    *reading = reading_at(given, extra, is_batched);
    if (extra <= is_batched && fits_at(&own, given, extra, is_batched))
        return ROTA_OK;
    bool is_found = false;
    for (size_t start = 0; start <= extra; start++) {
        if (!fits_at(&own, given, start, is_batched))
            continue;
        shape_reading next = reading_at(given, start, is_batched);
        if (is_found && !agree(given, own.rank, *reading, next))
            return refuse_shape(entry, port, given, ", which can be read in more than one way",
                                error);
        *reading = next;
        is_found = true;
    }
    /* `rota_find_sizes` refuses this one, and names the sizes. */
    bool is_for_sizes = port_varies(port) && own.rank == port->type.rank && extra <= is_batched &&
                        (extra == 0 || given->dims[0] >= 0);
    return is_found || is_for_sizes ? ROTA_OK : refuse_shape(entry, port, given, "", error);
}
