/* The text of a generated header. docs/typed-c.md describes it. */
#ifndef ROTA_CLI_HEADER_SOURCE_H
#define ROTA_CLI_HEADER_SOURCE_H

#include "formats/buffer.h"
#include "program/program.h"

/* A generated function has a tensor for each on its stack. */
#define MOST_HEADER_PORTS 8192
#define MOST_EMBEDDED_BYTES ((size_t)256 << 20)
#define MOST_HEADER_NAME_BYTES 64

/* Every name that it declares begins with `prefix`, an identifier, and an underscore. Fails with
 * ROTA_LIMIT or ROTA_NO_MEMORY. */
rota_status add_header(buffer *out, const rota_program *program, const char *prefix, bool embeds,
                       rota_error *error);

#endif
