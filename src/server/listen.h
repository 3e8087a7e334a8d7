/* The sockets: those on the network, and one in the state directory. */
#ifndef ROTA_SERVER_LISTEN_H
#define ROTA_SERVER_LISTEN_H

#include "server/routes.h"

#define URL_ROOM 320

typedef struct addresses {
    char url[URL_ROOM];
    char grpc[URL_ROOM]; /* HOST:PORT, or empty */
} addresses;

/* It also chooses the tokens, which depend on who can reach the address. */
rota_status listen_on_network(router *self, net_transport *grpc, const store *disk, addresses *at,
                              rota_error *error);
rota_status listen_locally(const router *self, const store *disk, rota_error *error);

#endif
