/* Tensors as nested JSON lists. A complex number is a pair, and the numbers that JSON lacks are the
 * strings "NaN", "Infinity" and "-Infinity". Any thread. */
#ifndef ROTA_FORMATS_JSON_TENSOR_H
#define ROTA_FORMATS_JSON_TENSOR_H

#include "formats/buffer.h"
#include "formats/json_outline.h"

#include <rota/program.h>

#define JSON_MAX_RANK (ROTA_MAX_RANK + 2) /* with an axis of rows, and one of complex parts */

/* The shape that its first elements give it, pointing at `dims`. A last axis of 2 beyond those of a
 * complex `wanted` is the parts of its numbers. */
rota_type json_tensor_shape(const json_node *json, rota_type wanted, int64_t dims[JSON_MAX_RANK]);

/* The true type of a tensor for that port, which is the port's own unless an axis varies. It may
 * point at `dims`, and is within the port's bounds. Fails with ROTA_INVALID. */
rota_status json_port_type(const json_node *json, const rota_port *port,
                           int64_t dims[JSON_MAX_RANK], rota_type *type, rota_error *error);

/* Converts the node's text straight into the tensor's memory. Fails with ROTA_INVALID. */
rota_status read_json_tensor(const json_node *json, rota_tensor tensor, rota_error *error);

/* The same for the protocol's "data", where clients write null for a float that is not finite. */
rota_status read_json_data(const json_node *json, rota_tensor tensor, bool null_is_nan,
                           rota_error *error);

/* With `has_spaces`, one follows each comma. */
void write_json_tensor(buffer *to, rota_tensor tensor, bool has_spaces);

/* `text` is UTF-8. */
void write_json_string(buffer *to, const char *text);

#endif
