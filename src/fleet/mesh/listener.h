/* The one port at which every peer's connections arrive, and the check of their keys. */
#ifndef ROTA_FLEET_MESH_LISTENER_H
#define ROTA_FLEET_MESH_LISTENER_H

#include "fleet/keys.h"
#include "fleet/mesh/wire.h"

typedef struct mesh_listener {
    void *socket, *monitor; /* the monitor tells of each connection that closes, by descriptor */
    void *doorman;          /* libzmq asks it about each key */
    uint16_t port;
    blob *pieces[MAX_PIECES];
} mesh_listener;

/* `self` starts as zeros. Close it even after a failure. */
rota_status open_mesh_listener(mesh_listener *self, void *context, const key_pair *keys,
                               const char *host, uint16_t port, rota_error *error);
void close_mesh_listener(mesh_listener *self);

typedef struct knock {
    bool is_allowed;
    curve_key key;
    char address[64];
} knock;

/* Lets in or refuses one connection. Returns false if none is waiting. */
bool answer_knock(mesh_listener *self, const allow_list *list, knock *answered);

typedef struct arrival {
    curve_key key;       /* that the sender has proved to hold */
    uint32_t connection; /* a later one has a higher number, which may wrap */
    int fd;              /* libzmq's, which may close it at any time */
    mesh_header header;
    const char *flaw; /* static text, if it is to be dropped */
    size_t count, bytes;
    blob *const *pieces;
} arrival;

/* Returns false if nothing is waiting. Otherwise release it, before taking the next. */
bool take_arrival(mesh_listener *self, arrival *taken);
void release_arrival(arrival *taken);

#endif
