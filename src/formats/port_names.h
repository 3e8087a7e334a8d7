/* Finds ports by name, in time that grows with the logarithm of their number. */
#ifndef ROTA_FORMATS_PORT_NAMES_H
#define ROTA_FORMATS_PORT_NAMES_H

#include "program/program.h"

#define NO_PORT SIZE_MAX

typedef struct port_name {
    const char *text;
    size_t index;
} port_name;

typedef struct port_names {
    const port_name *sorted;
    size_t count;
} port_names;

/* `room` has an element for each port, and must last as long as the result. */
port_names sort_port_names(const rota_buffers *ports, port_name *room);

/* The same for names that the caller has put in `names`. */
port_names sort_names_in_place(port_name *names, size_t count);

/* The index of the first port whose name is these `length` bytes, or NO_PORT. */
size_t find_port_name(port_names names, const char *name, size_t length);

/* Whether `name` is a branch of the ports, as "params" is of "params.w". */
bool is_port_branch(port_names names, const char *name);

/* The names in order, for a message. A long list ends in "...". */
rota_text list_port_names(const rota_buffers *ports);

#endif
