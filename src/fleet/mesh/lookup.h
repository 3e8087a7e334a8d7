/* From HOST:PORT to libzmq's endpoints. Left to itself, libzmq would try only a name's first
 * address, and would wait for the name server on the thread that sends the heartbeats. */
#ifndef ROTA_FLEET_MESH_LOOKUP_H
#define ROTA_FLEET_MESH_LOOKUP_H

#include <rota/base.h>

#define MAX_HOST_ENDPOINTS 8
#define ENDPOINT_ROOM 96

typedef struct host_and_port {
    char host[256];
    uint16_t port;
} host_and_port;

typedef struct endpoints {
    size_t count;
    char each[MAX_HOST_ENDPOINTS][ENDPOINT_ROOM]; /* such as tcp://[::1]:7000 */
    int failure;                                  /* getaddrinfo's */
} endpoints;

/* These return false if the text is malformed. An IPv6 address has brackets before a port, and may
 * have them alone. */
bool parse_host(const char *text, size_t length, host_and_port *place);
bool parse_host_and_port(const char *text, host_and_port *place);

/* Waits for the name server, unless told to take only a numeric address. Any thread. */
void find_endpoints(const host_and_port *place, bool is_numeric, endpoints *found);

typedef struct host_lookup host_lookup;

/* The same on a thread of its own. The caller owns the result, which is null on failure. */
host_lookup *begin_lookup(const host_and_port *place);

/* Null until it is done. The result is part of the lookup. */
const endpoints *lookup_result(host_lookup *self);

/* Does not wait. Null is ignored. */
void drop_lookup(host_lookup *self);

#endif
