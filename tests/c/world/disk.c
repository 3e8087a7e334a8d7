/* A journal on each machine. It writes changes in order, and a power cut takes any that were not
 * synced. One that no reply waits for is synced only along with a later one. */
#include "world.h"

typedef struct written_change {
    STAILQ_ENTRY(written_change) link;
    uint64_t serial, state;
    blob *run_input, *placement;
    session_table sessions;
    bool replaces_receipts;
    size_t receipt_count;
    receipt receipts[];
} written_change;

typedef struct disk {
    uint64_t state, latest_state; /* synced, and after all changes */
    session_table sessions, latest_sessions;
    state_extras extras;
    STAILQ_HEAD(, written_change) unsynced;
    uint64_t serial, awaited;
    bool is_syncing;
} disk;

static disk disks[MAX_MACHINES];

static void apply(disk *self, const written_change *next) {
    spare_lines spares;
    ensure(reserve_lines(&spares, next->receipt_count));
    self->state = next->state;
    ensure(apply_sessions(&self->sessions, &next->sessions, 0));
    if (next->run_input)
        replace_blob(&self->extras.run_input, next->run_input);
    if (next->placement)
        replace_blob(&self->extras.placement, next->placement);
    if (next->replaces_receipts)
        clear_ledger(&self->extras.receipts);
    for (size_t i = 0; i < next->receipt_count; i++)
        write_receipt(&self->extras.receipts, &spares, &next->receipts[i]);
}

static void take_through(disk *self, uint64_t serial, bool applies) {
    for (written_change *next; (next = STAILQ_FIRST(&self->unsynced)) && next->serial <= serial;
         free(next)) {
        STAILQ_REMOVE_HEAD(&self->unsynced, link);
        if (applies)
            apply(self, next);
        release_blob(next->run_input);
        release_blob(next->placement);
        clear_sessions(&next->sessions);
        for (size_t i = 0; i < next->receipt_count; i++)
            release_blob(next->receipts[i].reply);
    }
}

static void end_sync(node *self, void *serial);

static void begin_sync(node *self) {
    disk *own = &disks[self->number];
    uint64_t most = below(8) ? self->sync_ns / 8 : self->sync_ns;
    own->is_syncing = true;
    schedule(world.now + most / 4 + below(most + 1), self, end_sync, (void *)own->serial);
}

static void end_sync(node *self, void *serial) {
    if (!self)
        return;
    disk *own = &disks[self->number];
    take_through(own, (uintptr_t)serial, true);
    own->is_syncing = false;
    if (own->awaited > (uintptr_t)serial)
        begin_sync(self);
    replica_note_stored(self->replica, (uintptr_t)serial, world.now);
}

/* Each call must be one that was made from the state before it. */
static uint64_t replay(uint64_t state, const state_change *change) {
    for (size_t i = 0; i < change->call_count; i++) {
        uint64_t input, next;
        memcpy(&input, change->calls[i].input.data, sizeof input);
        memcpy(&next, change->calls[i].output.data, sizeof next);
        ensure(world.history[next].parent == state && world.history[next].input == input);
        state = next;
    }
    return state;
}

/* The changes must lead to just the sessions that the replica has. */
static void write_sessions(node *self, const state_change *change, written_change *into) {
    disk *own = &disks[self->number];
    open_sessions(&into->sessions);
    ensure(!change->sessions || copy_sessions(&into->sessions, change->sessions));
    ensure(apply_sessions(&own->latest_sessions, &into->sessions, 0));
    ensure(has_same_sessions(&own->latest_sessions, sessions_on(self)));
    ensure(own->latest_sessions.count <= world.options.sessions.count);
    ensure(!change->state || world.options.form != SESSIONS_MODULE);
    world.sessions_stored += into->sessions.count;
}

uint64_t store_on_disk(void *context, const state_change *change) {
    node *self = context;
    disk *own = &disks[self->number];
    size_t count = 0;
    const ledger_line *line =
        change->receipts ? lines_after(change->receipts, change->receipts_after, &count) : NULL;
    written_change *made = malloc(sizeof *made + count * sizeof *made->receipts);
    ensure(made);
    own->latest_state = change->state ? value_in(change->state) : replay(own->latest_state, change);
    ensure(!change->keeps_state || (!change->state && change->call_count == 0));
    world.states_stored += change->state && change->receipts;
    if (change->replaces_receipts)
        check_replacement(self, own->latest_state);
    *made = (written_change){.serial = ++own->serial,
                             own->latest_state,
                             retain_blob(change->run_input),
                             retain_blob(change->placement),
                             .replaces_receipts = change->replaces_receipts};
    for (; line; line = TAILQ_NEXT(line, link))
        retain_blob((made->receipts[made->receipt_count++] = line->receipt).reply);
    write_sessions(self, change, made);
    STAILQ_INSERT_TAIL(&own->unsynced, made, link);
    own->awaited = change->is_awaited ? own->serial : own->awaited;
    if (change->is_awaited && !own->is_syncing)
        begin_sync(self);
    return own->serial;
}

void sync_disk(node *self) {
    take_through(&disks[self->number], UINT64_MAX, true);
}

void cut_power(node *self) {
    disk *own = &disks[self->number];
    const written_change *oldest = STAILQ_FIRST(&own->unsynced);
    if (oldest && below(2))
        take_through(own, oldest->serial + below(own->serial - oldest->serial + 1), true);
    take_through(own, UINT64_MAX, false);
    own->latest_state = own->state;
    clear_sessions(&own->latest_sessions);
    ensure(copy_sessions(&own->latest_sessions, &own->sessions));
    own->is_syncing = false;
    own->awaited = 0;
}

void erase_disk(node *self) {
    disk *own = &disks[self->number];
    own->state = own->latest_state = self->own_tip = 0;
    replace_blob(&own->extras.placement, NULL);
    clear_ledger(&own->extras.receipts);
    clear_sessions(&own->sessions);
    clear_sessions(&own->latest_sessions);
}

const session_table *stored_sessions(const node *self) {
    return &disks[self->number].sessions;
}

uint64_t stored_state(const node *self) {
    return disks[self->number].state;
}

const state_extras *stored_extras(const node *self) {
    return &disks[self->number].extras;
}

void begin_disks(void) {
    for (disk *each = disks; each < disks + world.options.machines; each++) {
        *each = (disk){.extras.run_input = blob_with(0)};
        open_ledger(&each->extras.receipts, SIZE_MAX);
        open_sessions(&each->sessions);
        open_sessions(&each->latest_sessions);
        STAILQ_INIT(&each->unsynced);
    }
}

void end_disks(void) {
    for (machine each = 0; each < world.options.machines; each++) {
        erase_disk(&world.nodes[each]);
        release_blob(disks[each].extras.run_input);
    }
}
