/* The fleet's fields, and the functions that its files share. All of it belongs to the fleet's
 * thread, except what a lock guards. */
#ifndef ROTA_FLEET_FLEET_STATE_H
#define ROTA_FLEET_FLEET_STATE_H

#include "base/checked.h"
#include "base/error.h"
#include "fleet/engine.h"
#include "fleet/fleet.h"
#include "fleet/mesh.h"
#include "placement/leader.h"
#include "show/writer.h"

/* A message's first piece is one of these bytes, and then the program's name. */
typedef enum topic {
    FOR_THE_REPLICA = 'm',
    WANTS_FILE = 'w',
    GIVES_FILE = 'g',
} topic;

typedef struct fetch fetch;

/* A version's file and settings, for machines that fetch it. */
typedef struct shared_file {
    offer program;
    int descriptor;
    size_t size;
    blob *settings;
} shared_file;

/* A program's name, with all that is known of it here. */
typedef struct placement {
    TAILQ_ENTRY(placement) link;
    fleet *fleet;
    char name[MAX_PROGRAM_NAME + 1];

    plan plan;
    uint64_t plan_revision;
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
    bool joins_later, has_own_state;

    uint64_t upgrade; /* the last that this machine has taken up */
    upgrade_stage stage;
    char upgrade_failure[REASON_ROOM];
    fleet_upgrade *upgrading; /* while the host is at it */

    json_t *description; /* null if it may have changed */

    leader_clock clock;
    bool is_writing;
    uint64_t lead_at;
} placement;

struct hosted {
    fleet *fleet;
    LIST_ENTRY(hosted) link;
    placement *placement;
    replica *replica;
    rota_program *program;
    engine engine;
    blob *heading;          /* the first piece of its messages */
    rota_show_writer *show; /* null if no entry suits one */
    shared_file file;
    bool is_faulty;
    uint64_t check_at;
    rota_error keeping; /* how the last try to keep its copy ended; the engine writes it */
    rota_error fault;   /* that failure, until `retry_at` */
    uint64_t retry_at;
    const char *logged_role;
    bool had_trouble;
    rota_run_watcher *on_failed_run;
    void *run_context;

    journal *journal;
    bool is_durable, owes_sync;
    inbox_item sync_news;
    _Atomic bool has_sync_news;

    pthread_mutex_t lock; /* for these three, which the fleet's thread alone writes */
    frame latest;
    uint64_t frames;
    hosted_status status;

    rota_timeline *states_given;
    uint64_t states_asked, given_mark;
    bool wants_mark;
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
    bool is_current, was_ever_current, has_news, has_news_to_publish;
    rota_error trouble; /* with etcd */
    machine_set present, hears;
    machine_names names;
    known_machine machines[MAX_MACHINES];

    TAILQ_HEAD(, placement) placements;
    size_t placement_count;
    TAILQ_HEAD(, order) orders;
    size_t order_count;
    inbox_item leaving;
    _Atomic bool has_begun_leaving;

    pthread_mutex_t lock;               /* for the rest */
    json_t *description, *descriptions; /* of the fleet, and of each placement by name */
    LIST_HEAD(, hosted) attached;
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

/* etcd's, or else the one that this machine has stored. */
const plan *known_plan(const placement *self);
fleet_view view_of(const placement *self);
void tend_placement(placement *self, bool is_tick);
bool is_idle_placement(const placement *self);
blob *new_heading(topic about, const char *name);

/* hosted.c */
void observe_surroundings(hosted *self);
void check_resident(hosted *self);
void publish_status(hosted *self);
void log_role(hosted *self);

/* hosted_calls.c */
void return_call(void *hosted, placed_call *answered);
bool return_step(void *hosted, placed_call *call, step_output given);

/* fetch.c */

/* Close it even after a failure. */
rota_status open_shared_file(shared_file *self, const program_version *version, rota_error *error);
void close_shared_file(shared_file *self);
void tend_fetch(placement *self);
void free_fetch(placement *self);
void hear_file_wanted(placement *self, machine from, blob *const *pieces, size_t count);
void hear_file_given(placement *self, machine from, blob *const *pieces, size_t count);

/* upgrades.c */
void tend_upgrade(placement *self);
bool is_switching(const placement *self);

/* Whether it should fetch the latest wish's version, in order to stage it. */
bool wants_upgrade(const placement *self);

/* The host is done with the file that was fetched for this upgrade. */
void note_upgrade_loaded(placement *self, uint64_t id, const rota_error *outcome);
const shared_file *staged_file(const placement *self); /* or null */

/* orders.c */
void tend_orders(fleet *self);

static inline bool has_open_upgrade(const placement *about) {
    return about->wish.is_upgrade && about->wish.id > about->plan.answered;
}

/* `*revision` gets the wish's id once it is written, and must last until `on_end`. Unless `base` is
 * null, the wish is written only while the fleet has the file of that hash. Any thread. */
rota_status order_upgrade(fleet *self, const char *name, const wish *wanted, const char *base,
                          uint64_t *revision, order_callback *on_end, void *context,
                          rota_error *error);

/* describe.c */
void forget_description(placement *self);
void publish_descriptions(fleet *self);

#endif
