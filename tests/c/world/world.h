/* A simulated fleet: real replicas and leaders, on a pretend network, etcd, disk and program.
 * What must always hold is checked as it runs. */
#ifndef ROTA_TESTS_WORLD_H
#define ROTA_TESTS_WORLD_H

#include "../support.h"
#include "base/checked.h"
#include "placement/leader.h"
#include "placement/replica.h"

#define LEASE_NS MILLISECONDS(2000)
#define MAX_VERSIONS 32
#define ROBOTS 6
#define ITERATIONS 4
#define FAILING_INPUT ((uint64_t)1 << 63)
#define RUN_INPUT ((uint64_t)1 << 62)

#define ensure(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            give_up(#condition, __FILE__, __LINE__);                                               \
    } while (0)
_Noreturn void give_up(const char *condition, const char *file, int line);

/* Every state that any machine has reached, as a tree. A state's blob holds its index. */
typedef struct history_node {
    uint64_t parent, input, digest, number;
} history_node;

/* One input, which a client may send several times. Its index is its value; 0 is the runs' first.
 */
typedef struct tracked_input {
    bool is_acknowledged; /* with success, and not provisionally */
    uint64_t node;        /* that the reply came from */
} tracked_input;

typedef struct etcd_view {
    const plan *plan;
    uint64_t plan_revision;
    const wish *wish;
    const report *reports[MAX_MACHINES];
    uint64_t joined[MAX_MACHINES]; /* the revision of a member's key, or 0 */
} etcd_view;

typedef struct node {
    machine number;
    replica *replica;           /* null while it is down */
    uint64_t life, incarnation; /* of its server, and of its replica */
    uint64_t thaws_at;
    machine_set cut_from, hears;
    bool lacks_etcd;
    uint64_t heard_at[MAX_MACHINES];
    uint64_t arrival[MAX_MACHINES][2]; /* of the last message to it, by sender and lane */
    uint64_t message_ns; /* that its link takes for each one with a payload, inwards */
    uint64_t part_ns;

    uint64_t sync_ns; /* the most that its disk takes */
    unsigned version; /* of the program, which outlasts a crash */
    uint64_t own_tip; /* the last state that it answered from locally, until that is replaced */

    uint64_t upgrade, busy_until; /* the wish that it is staging, and when it is next done */
    unsigned staged;
    upgrade_stage stage;
    bool is_holding, is_switching, joins_later, cannot_stage;
    size_t calls_out;

    uint64_t engine_state;
    engine_job *job;
    uint64_t due_at;

    etcd_view view;
    size_t seen_changes;
    uint64_t renewed_at;
    bool knows_plan, is_due_to_lead, is_writing, is_publishing, has_published;
    report published;
    leader_clock clock;

    uint64_t frames, shown_era, shown_epoch, shown_number, shown_at, shown_node, longest_gap;
} node;

typedef enum program_form {
    ONE_ENTRY,
    SHARED_MODULE,   /* its iterative entry only reads */
    SESSIONS_MODULE, /* that one writes, and there is no main */
} program_form;

enum {
    WRITES,
    READS,
    ITERATES,
    ENTRIES
};

typedef struct request {
    placed_call call;
    unsigned client;
    uint64_t input;
    struct robot *robot; /* or null */
    uint64_t session, made_at;
    size_t line;                   /* of the fleet's states, when it was made */
    uint64_t tip;                  /* that had been answered from then */
    uint64_t steps, streamed_from; /* of its stream, and the state that they came from */
} request;

typedef struct world_options {
    uint64_t seed;
    machine machines;
    unsigned parts;
    uint64_t period_ns;
    alone_policy alone;
    bool stores_calls;
    uint64_t call_ns;
    unsigned loss;     /* of messages, in thousandths */
    uint64_t delay_ns; /* the most, of a message or of news from etcd */
    bool reorders;
    bool has_failing_parts;
    bool has_heavy_parts; /* the later ones cost up to four times the first */
    program_form form;
    session_limits sessions;
} world_options;

typedef struct world_state {
    world_options options;
    uint64_t now;
    node nodes[MAX_MACHINES];
    etcd_view etcd;
    bool etcd_is_down;
    history_node *history;
    tracked_input *inputs;
    size_t history_count, input_count;
    size_t calls_out, answered, provisional, failed, epochs, upgrades, recoveries, kept;
    size_t streamed, expired, crowded_out, largest_batch;
    size_t states_sent, states_stored, sessions_stored;
    bool has_one_line; /* no user has replaced a state since the sessions began */
    unsigned versions;
    unsigned shapes[MAX_VERSIONS]; /* the state carries over between versions of one shape */
} world_state;

extern world_state world;

/* world.c */

typedef void event_function(node *at, void *data);

void begin_world(world_options options);
void end_world(void);
uint64_t below(uint64_t limit);
uint64_t some_delay(void);

/* It is put off while the node is frozen. If the node has died since, `at` is null. */
void schedule(uint64_t at_time, node *at, event_function *function, void *data);
void pass_time(uint64_t nanoseconds);
bool pass_until(bool (*is_so)(void), uint64_t nanoseconds);

/* Grows an array that holds `count` items, to take one more. */
void *grown(void *items, size_t count, size_t size);

/* node.c */
void boot(node *self);
void crash(node *self);

/* As a server does for a new version: the replica is closed, and made anew from the disk. */
void load_version(node *self, unsigned version);
bool are_linked(const node *a, const node *b);
bool is_up(const node *self);
void observe(node *self);
void after_event(node *self);

/* Clients 1 and up have an id, and try another machine if theirs dies. Client 0 has none. */
placed_call *call_from(node *origin, unsigned client, bool fails); /* null unless it is still out */
placed_call *call_with_priority(node *origin, int32_t priority);
placed_call *read_from(node *origin, unsigned entry, bool streams);
void call_as_stranger(node *origin); /* with a client id that is never used again */
void set_run_input(node *origin, uint64_t value);
void forget_clients(void);
uint64_t new_input(void);
placed_call *hand_in(node *origin, request wanted);

/* For a call that has succeeded, and ran on this state. */
void check_stream(const request *asked, uint64_t state);

/* sessions.c */
void begin_sessions(void);
void end_sessions(void);
session_table *sessions_on(const node *self);
bool has_same_sessions(const session_table *a, const session_table *b);

/* A numbered call. If that robot's last may not have been applied, it makes that one again. */
void call_on_session(node *origin, unsigned robot, unsigned entry, bool starts, bool ends);

/* Calls with no numbers and any priorities, all at once. */
void burst_on_session(node *origin, unsigned robot, unsigned count);
void use_any_session(node *origin);
void check_session_answer(const request *asked);

/* Every robot begins afresh, with a new id. */
void abandon_sessions(void);

/* The table has each robot's session as it was last answered, unless that may have expired. */
void check_live_sessions(const session_table *stored);

/* etcd.c */
void begin_etcd(void);
void end_etcd(void);
void tend_lease(node *self);
void publish_and_lead(node *self);
bool is_current(const node *self);
void revoke_lease(machine number);
machine leader_in(const etcd_view *view);
void lose_etcd_data(void);
fleet_view view_from(const etcd_view *records);

/* The donor is the machine that it names first. */
void make_wish(rota_place mode, const char *text, bool is_forced);
uint64_t commit_wish(wish made);

/* disk.c */
void begin_disks(void);
void end_disks(void);
uint64_t store_on_disk(void *node, const state_change *change);
void sync_disk(node *self);

/* Keeps some of what was not synced, from the oldest on. */
void cut_power(node *self);
void erase_disk(node *self);
uint64_t stored_state(const node *self);
const state_extras *stored_extras(const node *self);
const session_table *stored_sessions(const node *self);

/* upgrades.c */
void ask_for_upgrade(node *asked, bool resets, bool changes_shape);
void tend_versions(node *self);
report report_of(const node *self);

/* lineage.c */
void begin_lineage(void);
void end_lineage(void);
bool descends_from(uint64_t state, uint64_t ancestor);
void note_plan(const plan *before, const plan *next);
void note_acknowledged(node *by, uint64_t input, uint64_t state);
void note_tip(request *made);
void check_read(const node *by, const request *asked, uint64_t state);
void note_kept(uint64_t state);
void check_step(const node *owner, uint64_t state);
void check_replacement(node *self, uint64_t state);

/* No input is in it twice, and it has all that the fleet has answered since a user last chose a
 * copy. */
void check_lineage(uint64_t state);

/* Each acknowledged input is on some disk, as it was answered: in a state, or in a kept copy. */
void check_nothing_is_lost(void);

/* program.c */
offer simulated_program(unsigned version);
unsigned version_of(const offer *program);
blob_sizes simulated_sizes(void);
const rota_entry *simulated_entry(unsigned index);
uint64_t value_in(const blob *of);
blob *blob_with(uint64_t value);

/* Its outputs after a step before the last. The caller owns them. */
blob *iterated(uint64_t state, uint64_t step);

/* Does the job, and returns how long it takes. */
uint64_t do_job(node *self, engine_job *job);

/* Returns the one state that all of it was made from. */
uint64_t check_frame(const frame *made);

#endif
