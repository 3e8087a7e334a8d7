/* A simulated fleet: real members and leaders, on a pretend network, etcd and program.
 * What must always hold is checked as it runs. */
#ifndef ROTA_TESTS_WORLD_H
#define ROTA_TESTS_WORLD_H

#include "../support.h"
#include "base/checked.h"
#include "placement/leader.h"
#include "placement/member.h"

#define LEASE_NS MILLISECONDS(2000)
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
    bool is_acknowledged; /* by a placed program, and not provisionally */
    uint64_t node;        /* that the reply came from */
} tracked_input;

typedef struct etcd_view {
    const plan *plan;
    const wish *wish;
    const report *reports[MAX_MACHINES];
    uint64_t joined[MAX_MACHINES]; /* the revision of a member's key, or 0 */
} etcd_view;

typedef struct node {
    machine number;
    member *member; /* null while it is down */
    uint64_t life;
    uint64_t thaws_at;
    machine_set cut_from, hears;
    bool lacks_etcd;
    uint64_t heard_at[MAX_MACHINES];
    uint64_t arrival[MAX_MACHINES][2]; /* of the last message to it, by sender and lane */
    uint64_t message_ns; /* that its link takes for each one with a payload, inwards */
    uint64_t part_ns;

    uint64_t engine_state, stored_state;
    engine_job *job;
    uint64_t due_at;

    etcd_view view;
    size_t seen_changes;
    uint64_t renewed_at;
    bool knows_plan, is_due_to_lead, is_writing, is_publishing, has_published;
    report published;
    leader_clock clock;

    uint64_t frames, shown_epoch, shown_number, shown_at, shown_node, longest_gap;
} node;

typedef struct world_options {
    uint64_t seed;
    machine machines;
    unsigned parts;
    uint64_t period_ns;
    bool stops_alone;
    unsigned loss;     /* of messages, in thousandths */
    uint64_t delay_ns; /* the most, of a message or of news from etcd */
    bool reorders;
    bool has_failing_parts;
    bool has_heavy_parts; /* the later ones cost up to four times the first */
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
    size_t calls_out, answered, provisional, failed, epochs;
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
void observe(node *self);
void after_event(node *self);

/* Clients 1 and up have an id, and try another machine if theirs dies. Client 0 has none. */
void call_from(node *origin, unsigned client, bool fails);
void set_run_input(node *origin);
void forget_clients(void);

/* etcd.c */
void begin_etcd(void);
void end_etcd(void);
void tend_lease(node *self);
void publish_and_lead(node *self);
bool is_current(const node *self);
void revoke_lease(machine number);
machine leader_in(const etcd_view *view);
void make_wish(rota_place mode, const char *text);

/* program.c */
offer simulated_program(void);
blob_sizes simulated_sizes(void);
uint64_t value_in(const blob *of);
blob *blob_with(uint64_t value);

/* Does the job, and returns how long it takes. */
uint64_t do_job(node *self, engine_job *job);

/* Returns the one state that all of it was made from. */
uint64_t check_frame(const frame *made);

/* Each acknowledged input is in the state, as it was answered, and none is twice.
 */
void check_lineage(uint64_t state);

#endif
