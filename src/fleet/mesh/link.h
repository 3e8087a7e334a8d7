/* One peer: its four connections, its heartbeats, and whether it counts as heard. */
#ifndef ROTA_FLEET_MESH_LINK_H
#define ROTA_FLEET_MESH_LINK_H

#include "fleet/mesh.h"
#include "fleet/mesh/dialer.h"
#include "fleet/mesh/listener.h"

#define MESH_BEAT_MS 100

/* The latest connection over which the peer sends one lane. */
typedef struct inlet {
    bool is_known, is_open, is_silent;
    uint32_t connection;
    int fd;
    uint64_t active_at;
} inlet;

/* All zeros is one that is stopped. */
typedef struct mesh_link {
    dialer out;
    inlet in[MESH_LANES];
    bool hears_us;     /* by its last heartbeat */
    bool told_hearing; /* what our last one said */
    bool had_reprieve; /* in this silence */
    bool is_of_other_version;
    uint8_t version;
    rota_deadline beat_at[MESH_LANES];
    rota_deadline reprieve_until;
    rota_deadline redial_at;
} mesh_link;

void stop_link(mesh_link *self);

/* Sends heartbeats, makes connections and notices silence. `was_stalled` says that this process has
 * not run for a while. Returns when to tend it again, at the latest. */
rota_deadline tend_link(mesh_link *self, uint64_t now, bool was_stalled);

/* Whether this is the first to come over its connection. Every closing that the listener has
 * reported must be noted before such a one is, since descriptors are used again. */
bool opens_connection(const mesh_link *self, const arrival *taken);

/* Takes a sound arrival as a sign of life. Returns false if a later connection has overtaken it. */
bool note_arrival(mesh_link *self, const arrival *taken, uint64_t now);

/* Returns whether the connection was one of this peer's. */
bool note_closing(mesh_link *self, int fd);

/* Static text on why it is not heard, or null if it is. */
const char *link_trouble(const mesh_link *self);

#endif
