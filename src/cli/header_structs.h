/* A list of ports as a struct of a generated header, nested as their dotted names are. */
#ifndef ROTA_CLI_HEADER_STRUCTS_H
#define ROTA_CLI_HEADER_STRUCTS_H

#include "cli/c_text.h"
#include "program/program.h"

typedef struct port_struct {
    const rota_buffers *ports;
    const rota_entry *sized; /* the entry, if these are its inputs and it has sizes */
    const char *root;        /* such as "out.", which is left out if all the names begin with it */
    c_name name;             /* of the type */

    /* Once it is written. The paths are such as "obs.pos", or null for what has no member. */
    json_t *paths;       /* of each port, and then of each size */
    json_t *shape_paths; /* of each output's true shape */
} port_struct;

/* C has no empty struct, and no empty array. */
bool has_members(const port_struct *self);

/* Adds the typedef, if it has members. The caller frees the paths. */
void add_struct(buffer *out, port_struct *self);

#endif
