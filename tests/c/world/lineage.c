/* The promise: an answered input stays in the state. Only a user ends a line of states, by making
 * the program local, by naming a copy or by a reset, and whatever is replaced then is kept. */
#include "world.h"

typedef struct started_epoch {
    uint64_t era, epoch;
    size_t line;
} started_epoch;

typedef struct line {
    uint64_t tip, tip_epoch; /* the latest state that was answered from */
    bool is_void;            /* its start was undone */
} line;

static started_epoch *epochs;
static line *lines;
static uint64_t *kept;
static size_t epoch_count, line_count;

void begin_lineage(void) {
    epoch_count = line_count = 0;
}

void end_lineage(void) {
    free(epochs);
    free(lines);
    free(kept);
    epochs = NULL;
    lines = NULL;
    kept = NULL;
}

bool descends_from(uint64_t state, uint64_t ancestor) {
    while (ancestor && state > ancestor)
        state = world.history[state].parent;
    return !ancestor || state == ancestor;
}

static line *line_of(uint64_t era, uint64_t epoch) {
    size_t index = epoch_count;
    do
        ensure(index-- > 0);
    while (epochs[index].era != era || epochs[index].epoch != epoch);
    return &lines[epochs[index].line];
}

/* With no copy named, the donor's has whatever any copy that stopped for it has answered. */
static void check_donor(const plan *next) {
    uint64_t donated = stored_state(&world.nodes[next->layout.source]);
    EACH_MACHINE (each, next->invited)
        if (world.etcd.reports[each] && world.etcd.reports[each]->stopped == next->epoch)
            ensure(descends_from(donated, world.nodes[each].own_tip));
}

static void note_start(const plan *before, const plan *next) {
    bool is_from_local = next->wish.mode == ROTA_PLACE_LOCAL;
    bool resets = before->trying.resets;
    if (is_from_local && !next->trying.is_forced)
        check_donor(next);
    size_t index = line_count;
    if (is_from_local || resets) {
        lines = grown(lines, line_count, sizeof *lines);
        lines[line_count++] = (line){0};
    } else {
        index = (size_t)(line_of(before->era, before->epoch) - lines);
    }
    epochs = grown(epochs, epoch_count, sizeof *epochs);
    epochs[epoch_count++] = (started_epoch){next->era, next->epoch, index};
    world.upgrades += before->trying.is_upgrade;
}

void note_plan(const plan *before, const plan *next) {
    if (next->phase == STARTING)
        note_start(before, next);
    if (before->is_undoing && before->layout.mode != ROTA_PLACE_LOCAL && is_local(next) &&
        next->era == before->era) {
        line *undone = line_of(before->era, before->epoch);
        ensure(!undone->tip);
        undone->is_void = true;
    }
    world.recoveries += !before->era && next->layout.members;
}

void note_acknowledged(node *by, uint64_t input, uint64_t state) {
    replica_status status = describe_replica(by->replica);
    world.inputs[input] = (tracked_input){true, state};
    if (!status.epoch) /* a frame may be rendered after the role that applied its input has ended */
        by->own_tip = !status.is_placed && descends_from(stored_state(by), state)
                          ? rota_max(by->own_tip, state)
                          : by->own_tip;
    ensure(world.options.parts || descends_from(stored_state(by), state));
    if (!status.epoch || !descends_from(stored_state(by), state))
        return;
    line *own = line_of(status.era, status.epoch);
    ensure(!own->is_void && descends_from(rota_max(state, own->tip), rota_min(state, own->tip)));
    if (state > own->tip)
        *own = (line){state, status.epoch};
}

void note_tip(request *made) {
    made->line = epoch_count ? epochs[epoch_count - 1].line : 0;
    made->tip = epoch_count ? lines[made->line].tip : 0;
}

/* What a reader has seen is never taken back, like a write that was answered. */
void check_read(const node *by, const request *asked, uint64_t state) {
    replica_status status = describe_replica(by->replica);
    if (!status.epoch)
        return;
    line *own = line_of(status.era, status.epoch);
    ensure(own != &lines[asked->line] || descends_from(state, asked->tip));
    ensure(descends_from(stored_state(by), state));
    if (state > own->tip)
        *own = (line){state, status.epoch};
}

void check_step(const node *owner, uint64_t state) {
    replica_status status = describe_replica(owner->replica);
    const line *own = line_of(status.era, status.epoch);
    ensure(status.epoch < own->tip_epoch || descends_from(state, own->tip));
}

void note_kept(uint64_t state) {
    kept = grown(kept, world.kept, sizeof *kept);
    kept[world.kept++] = state;
}

void check_replacement(node *self, uint64_t state) {
    bool is_somewhere = descends_from(state, self->own_tip);
    for (size_t i = 0; i < world.kept; i++)
        is_somewhere |= descends_from(kept[i], self->own_tip);
    ensure(is_somewhere);
    self->own_tip = 0;
}

static bool is_tracked(uint64_t input) {
    return input != 0 && !(input & RUN_INPUT);
}

static void check_for_repeats(uint64_t state, bool *is_found) {
    bool *has_input = calloc(world.input_count, sizeof *has_input);
    ensure(has_input);
    for (; state != 0; state = world.history[state].parent) {
        uint64_t input = world.history[state].input;
        if (is_found)
            is_found[state] = true;
        if (!is_tracked(input))
            continue;
        ensure(!has_input[input]);
        has_input[input] = true;
    }
    free(has_input);
}

void check_lineage(uint64_t state) {
    check_for_repeats(state, NULL);
    ensure(epoch_count > 0 && descends_from(state, lines[epochs[epoch_count - 1].line].tip));
}

void check_nothing_is_lost(void) {
    bool *is_found = calloc(world.history_count, sizeof *is_found);
    ensure(is_found);
    for (machine each = 0; each < world.options.machines; each++)
        check_for_repeats(stored_state(&world.nodes[each]), is_found);
    for (size_t i = 0; i < world.kept; i++)
        check_for_repeats(kept[i], is_found);
    for (size_t input = 1; input < world.input_count; input++)
        ensure(!world.inputs[input].is_acknowledged || is_found[world.inputs[input].node]);
    free(is_found);
}
