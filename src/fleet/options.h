/* How a server joins a fleet. docs/fleet.md is the manual. */
#ifndef ROTA_FLEET_OPTIONS_H
#define ROTA_FLEET_OPTIONS_H

#include "fleet/registry.h"

typedef struct fleet_options {
    etcd_options etcd; /* with no endpoints, there is no fleet */
    const char *fleet, *name;
    const char *keys;
    const char *host, *advertised_host; /* where it listens for peers, and where they dial */
    uint16_t port;
    unsigned lease_seconds;
} fleet_options;

#endif
