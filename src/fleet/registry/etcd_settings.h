/* The user's options for etcd, checked and in the form that requests need. */
#ifndef ROTA_FLEET_ETCD_SETTINGS_H
#define ROTA_FLEET_ETCD_SETTINGS_H

#include "fleet/registry.h"

#define MAX_ENDPOINTS 16
#define MAX_ENDPOINT_BYTES 300

typedef struct etcd_settings {
    char endpoints[MAX_ENDPOINTS][MAX_ENDPOINT_BYTES]; /* each is scheme://host:port */
    unsigned endpoint_count;
    const char *ca_file, *cert_file, *key_file;
    char *login; /* the body of a request for a token; null without a user */
} etcd_settings;

/* `self` starts as zeros. The caller frees `self->login`. */
rota_status read_etcd_settings(const etcd_options *options, etcd_settings *self, rota_error *error);

#endif
