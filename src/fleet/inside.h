/* The fleet's insides. All of it belongs to the fleet's thread. */
#ifndef ROTA_FLEET_INSIDE_H
#define ROTA_FLEET_INSIDE_H

#include "base/checked.h"
#include "base/error.h"
#include "fleet/engine.h"
#include "fleet/fleet.h"
#include "fleet/mesh.h"
#include "placement/leader.h"
#include "show/writer.h"

/* A message's first piece is one of these bytes, and then the program's name. */
typedef enum topic {
    FOR_THE_MEMBER = 'm',
    WANTS_FILE = 'w',
    GIVES_FILE = 'g',
} topic;

typedef struct fetch fetch;

/* A program's name, with all that is known of it here. */
typedef struct placement {
    TAILQ_ENTRY(placement) link;
    fleet *fleet;
    char name[MAX_PROGRAM_NAME + 1];

    plan plan;
    bool plan_is_damaged;
    wish wish;
    report *reports[MAX_MACHINES];
    bool has_news;

    hosted *hosted;
    bool is_explained;
    char absence[REASON_ROOM];
    report published;
    bool is_published;

    fetch *fetch;
    char fetch_failure[REASON_ROOM];
    uint64_t fetch_at;
    bool joins_later;

    leader_clock clock;
    bool is_writing;
    uint64_t lead_at;
} placement;

struct hosted {
    fleet *fleet;
    placement *placement;
    member *member;
    rota_program *program;
    engine engine;
    blob *heading; /* the first piece of its messages */
    rota_show_writer *show;
    frame latest;
    int file;
    size_t file_size;
    blob *settings;
    bool is_faulty;
    uint64_t check_at;
    const char *logged_role;

    rota_timeline *states_given;
    uint64_t states_asked;
    blob *given_state;
};

typedef struct known_machine {
    uint64_t joined; /* the revision of its member's key, or 0 */
    char address[MESH_ADDRESS_ROOM], url[MESH_ADDRESS_ROOM + 16];
} known_machine;

typedef struct order order;

struct fleet {
    const fleet_options *options;
    fleet_host host;
    char address[MESH_ADDRESS_ROOM];
    inbox box;
    mesh *mesh;
    registry *registry;
    pthread_t thread;
    bool has_thread, is_leaving, is_ending;
    _Atomic bool has_been_awaited;
    uint64_t now, tick_at, complain_at;

    machine self, leader;
    bool is_current, was_ever_current, has_news;
    rota_error trouble; /* with etcd */
    machine_set present, hears;
    machine_names names;
    known_machine machines[MAX_MACHINES];

    TAILQ_HEAD(, placement) placements;
    size_t placement_count;
    TAILQ_HEAD(, order) orders;
    size_t order_count;
};

/* fleet.c */

/* For what a peer can cause without end: it is logged only now and then. */
void complain(fleet *self, const char *program, const char *text);

/* directory.c */
void take_in_news(fleet *self);

/* placements.c */
placement *find_placement(const fleet *self, const char *name);

/* Null past the limit, or if memory has run out. */
placement *make_placement(fleet *self, const char *name);
void free_placement(placement *self);
fleet_view view_of(const placement *self);
void tend_placement(placement *self, bool is_tick);
bool is_idle_placement(const placement *self);
blob *new_heading(topic about, const char *name);

/* hosted.c */
void observe_surroundings(hosted *self);
void check_resident(hosted *self);
void log_role(hosted *self);

/* hosted_calls.c */
void return_call(void *hosted, placed_call *answered);

/* fetch.c */
void tend_fetch(placement *self);
void free_fetch(placement *self);
void hear_file_wanted(placement *self, machine from, blob *const *pieces, size_t count);
void hear_file_given(placement *self, machine from, blob *const *pieces, size_t count);

/* orders.c */
void tend_orders(fleet *self);

/* describe.c */
json_t *describe_fleet(fleet *self);
json_t *describe_placement(const placement *self);

#endif
