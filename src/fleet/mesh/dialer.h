/* The two connections over which we send to one peer, and the making of them. */
#ifndef ROTA_FLEET_MESH_DIALER_H
#define ROTA_FLEET_MESH_DIALER_H

#include "fleet/keys.h"
#include "fleet/mesh/lookup.h"
#include "fleet/mesh/wire.h"

/* What a mesh's dialers share. */
typedef struct dialer_home {
    void *context;
    int watcher; /* an epoll descriptor, whose events carry the number of the peer */
    key_pair keys;
} dialer_home;

typedef struct outlet {
    void *socket, *monitor;
    bool is_ready; /* its handshake is done */
    rota_deadline retry_at;
} outlet;

/* All zeros is one that is stopped. */
typedef struct dialer {
    const dialer_home *home;
    machine number;
    curve_key key;
    host_and_port place;
    bool has_host_name;
    host_lookup *lookup;
    rota_deadline look_up_at;
    endpoints found;
    size_t turn; /* which of them to try */
    outlet lanes[MESH_LANES];
    const char *trouble; /* static text on why the last try failed */
} dialer;

/* `home` must outlive it. It connects when it is next tended. */
void start_dialer(dialer *self, const dialer_home *home, machine number, const curve_key *key,
                  const host_and_port *place);
void stop_dialer(dialer *self);

/* Opens what is due. Returns when to do so again, if ever. */
rota_deadline tend_dialer(dialer *self, uint64_t now);

/* For when the watcher names this peer. Tend it afterwards. */
void read_dialer_events(dialer *self, uint64_t now);

/* Closes both connections, so that new ones are made. */
void redial(dialer *self);

/* Sends all or nothing. */
bool dialer_send(dialer *self, lane by, mesh_kind kind, blob *const *pieces, size_t count);

#endif
