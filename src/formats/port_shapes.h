/* The shapes that a port takes, when some of its axes may vary. Any thread. */
#ifndef ROTA_FORMATS_PORT_SHAPES_H
#define ROTA_FORMATS_PORT_SHAPES_H

#include <rota/program.h>

bool port_varies(const rota_port *port);

/* Whether the shape has the port's fixed axes, and is within the bounds of the others. Only
 * `rota_find_sizes` can say whether an entry serves it. */
bool port_admits(const rota_port *port, rota_type shape);

/* Such as "f32[n,3] with n up to 1000". */
rota_text port_bounds_text(const rota_port *port);

#endif
