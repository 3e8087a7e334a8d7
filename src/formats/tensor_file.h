/* A program's parameters or state, as a .safetensors or .npz file. Any thread; one at a time for
 * each set. */
#ifndef ROTA_FORMATS_TENSOR_FILE_H
#define ROTA_FORMATS_TENSOR_FILE_H

#include "formats/buffer.h"
#include "formats/port_names.h"

/* Tensors for some of a program's parameters, or some pieces of its state. Set the first two
 * fields, and zero the rest. */
typedef struct tensor_set {
    const rota_buffers *ports; /* they must outlive the set */
    const char *group;         /* "params" or "state" */

    /* Each has its port's own name and type, and memory that the set owns. */
    rota_named_tensor *items;
    size_t count;

    port_names names, dotted_names;
    bool *is_given;
    rota_arena arena;
} tensor_set;

/* These add a file's tensors to the set. Its contents decide how it is read, and are not trusted:
 * nothing is unpacked or allocated for a tensor until it is known to fit a port.
 *
 * A name may have or lack the group's prefix, and may have "/" for ".". The shape must be the
 * port's. So must the element type, except that the 64-bit types are converted.
 *
 * They fail with ROTA_INVALID if the file is damaged or empty, or a tensor fits no port or is given
 * twice; with ROTA_LIMIT; with ROTA_UNSUPPORTED if .npz needs libzip; or as the system does. The
 * set is then good only for freeing. */
rota_status read_tensor_bytes(tensor_set *self, rota_bytes contents, rota_error *error);
rota_status read_tensor_file(tensor_set *self, const char *path, rota_error *error);

/* The same, but it takes .npy and JSON too, and a 0 follows `contents`. They are for the port
 * `name`, or those under it; "" is the whole group. JSON needs memory in proportion to its size. */
rota_status read_tensor_value(tensor_set *self, const char *name, rota_bytes contents,
                              rota_error *error);

/* Fails with ROTA_INVALID, and names the port, unless each has a tensor. */
rota_status check_tensor_set_is_whole(const tensor_set *self, rota_error *error);

/* Gives an empty set a tensor of zeros for each port, in order, as `rota_program_get_params` and
 * `rota_session_get_state` need them. */
rota_status make_whole_tensor_set(tensor_set *self, rota_error *error);

void tensor_set_free(tensor_set *self);

typedef enum tensor_format {
    NO_TENSOR_FORMAT,
    SAFETENSORS_FORMAT,
    NPZ_FORMAT,
} tensor_format;

tensor_format tensor_format_of_path(const char *path); /* by its extension */
tensor_format tensor_format_of_bytes(rota_bytes contents);

/* Appends a whole file. Fails with ROTA_INVALID if the format lacks a tensor's element type. */
rota_status write_tensor_bytes(buffer *to, tensor_format format, const rota_named_tensor *tensors,
                               size_t count, rota_error *error);

/* The extension chooses the format, and any other is ROTA_INVALID. Replaces `path` in one step. */
rota_status write_tensor_file(const char *path, const rota_named_tensor *tensors, size_t count,
                              rota_error *error);

#endif
