#include "formats/port_shapes.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool port_varies(const rota_port *port) {
    for (uint32_t axis = 0; axis < port->type.rank; axis++)
        if (rota_port_axis(port, axis))
            return true;
    return false;
}

bool port_admits(const rota_port *port, rota_type shape) {
    bool admits = shape.rank == port->type.rank;
    for (uint32_t axis = 0; admits && axis < shape.rank; axis++)
        admits = rota_port_axis(port, axis) ? shape.dims[axis] <= port->type.dims[axis]
                                            : shape.dims[axis] == port->type.dims[axis];
    return admits;
}

static bool is_repeated(const rota_port *port, uint32_t axis) {
    for (uint32_t earlier = 0; earlier < axis; earlier++)
        if (rota_port_axis(port, earlier) &&
            strcmp(rota_port_axis(port, earlier), rota_port_axis(port, axis)) == 0)
            return true;
    return false;
}

rota_text port_bounds_text(const rota_port *port) {
    rota_text words = rota_port_text(port);
    const char *before = " with";
    for (uint32_t axis = 0; axis < port->type.rank; axis++) {
        if (!rota_port_axis(port, axis) || is_repeated(port, axis))
            continue;
        size_t used = strlen(words.text);
        snprintf(words.text + used, sizeof words.text - used, "%s %s up to %" PRId64, before,
                 rota_port_axis(port, axis), port->type.dims[axis]);
        before = ",";
    }
    return words;
}
