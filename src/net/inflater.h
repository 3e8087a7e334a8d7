/* Undoes gzip or deflate: a little on the loop, and more on the work queue. */
#ifndef ROTA_NET_INFLATER_H
#define ROTA_NET_INFLATER_H

#include "net/net.h"

/* It takes over `output`, which has room for a 0 after it. The outcome is ROTA_LIMIT if that would
 * be past `most`, ROTA_INVALID, ROTA_NO_MEMORY or ROTA_OK. */
typedef void inflated_handler(void *context, buffer output, const rota_error *outcome);

/* Calls `after` once, on the loop, and perhaps before this returns. `packed` is lent until then. */
void net_inflate(net_server *server, rota_bytes packed, size_t most, inflated_handler *after,
                 void *context);

#endif
