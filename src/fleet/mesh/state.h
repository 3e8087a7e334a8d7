/* What the parts of a mesh share. */
#ifndef ROTA_FLEET_MESH_STATE_H
#define ROTA_FLEET_MESH_STATE_H

#include "base/error.h"
#include "fleet/mesh/link.h"

#include <poll.h>

#define MESH_TEXT_ROOM 640

typedef struct peer {
    char name[MAX_MACHINE_NAME + 1];
    char address[MESH_ADDRESS_ROOM];
    const char *obstacle; /* static text on why it has no link */
    mesh_link link;
} peer;

/* Each has its own rate limit, so that a flood of one cannot hide another. */
typedef enum topic {
    ABOUT_LIST,
    ABOUT_STRANGER,
    ABOUT_MESSAGE,
    TOPICS
} topic;

typedef struct complaint {
    char text[MESH_TEXT_ROOM]; /* empty once told */
    rota_deadline quiet_until;
} complaint;

enum {
    FROM_DIALERS,
    FROM_CALLER,
    FROM_DOORMAN,
    FROM_CLOSINGS,
    FROM_PEERS,
    SOURCES
};

struct mesh {
    mesh_options options;
    dialer_home home;
    mesh_listener listener;
    allow_list allowed;
    rota_error list_error; /* the last one, so that it is told once */
    peer peers[MAX_MACHINES];
    machine_set named, linked, heard, reported;
    bool is_displaced;
    struct pollfd sources[SOURCES];
    bool has_more[SOURCES]; /* libzmq's descriptors tell only of what is new */
    rota_deadline tend_at, reload_at;
    complaint complaints[TOPICS];
    mesh_traffic traffic;
    char answer[MESH_TEXT_ROOM];
};

/* `mesh_wait` tells the latest on each topic. */
ROTA_PRINTF(3) void mesh_complain(mesh *self, topic about, const char *format, ...);

/* A failure leaves the former list in force. */
rota_status mesh_load_list(mesh *self, rota_error *error);

/* For after any change in a link: acts on it, and brings `heard` and `tend_at` up to date. */
void mesh_tend_peer(mesh *self, machine number, uint64_t now, bool was_stalled);
void mesh_tend_all(mesh *self, uint64_t now);

void mesh_unlink_peer(mesh *self, machine number);

#endif
