/* Getting and setting a served program's parameters or state by name. The request's `action` is
 * "params" or "state", and its `query` is an object, to which these add. */
#ifndef ROTA_CLI_SERVER_TENSORS_H
#define ROTA_CLI_SERVER_TENSORS_H

#include "cli/server/client.h"

/* The `format` that a path's extension asks for, or null. */
const char *format_for_path(const char *path);

/* Prints each name with its type, or their values as JSON. */
exit_code print_served_types(client *server, client_request asked);
exit_code print_served_values(client *server, client_request asked);

/* Sends what the arguments hold, each a FILE or NAME=VALUE, as one change. */
exit_code send_values(client *server, client_request asked, char *const *arguments, size_t count);

#endif
