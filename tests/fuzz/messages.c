/* What one replica of three hears in an epoch. The seeds are what it hears from real replicas.
 *
 * A word chooses the machine and the placement. Each message is then words for its sender and its
 * count, and for each piece a word for its size and its bytes. All are of 8 bytes. */
#include "rig/replicas.h"

#define MACHINES 3

enum {
    PLACEMENTS = 4, /* pinned; split between 0 and 1; that again, measured; pinned with sessions */
    WITH_SESSIONS = 3,
    EPOCH = 5,
    MOST_PIECES = 8,
    MOST_MESSAGES = 64
};

static unsigned parts_in(size_t placement) {
    return placement && placement != WITH_SESSIONS ? 4 : 0;
}

/* Machine 1 has the state, and 0 is to be the owner. */
static void enter_epoch(host *self, size_t placement) {
    rota_place mode = parts_in(placement) ? ROTA_PLACE_SPLIT : ROTA_PLACE_PIN;
    plan shown = {
        1, EPOCH, STOPPING,
        .layout = {mode, only(MACHINES) - 1, 1, .renderers = {0, 0, 1, 1},
                   parts_in(placement) ? 4 : 1},
        .wish = {
            1, mode, {placement == 2 ? MEASURED : ALL_MACHINES}, offer_with(parts_in(placement))}};
    show_plan(self, &shown);
    shown.serial++;
    shown.phase = RUNNING;
    shown.epoch = EPOCH;
    show_plan(self, &shown);
}

static rota_bytes take(rota_bytes *from, size_t size) {
    rota_bytes taken = {from->data, rota_min(size, from->size)};
    size_t used = rota_min(rota_round_up(taken.size, 8), from->size);
    *from = (rota_bytes){from->data + used, from->size - used};
    return taken;
}

static size_t take_word(rota_bytes *from) {
    uint16_t word = 0;
    rota_bytes taken = take(from, 8);
    memcpy(&word, taken.data, rota_min(taken.size, sizeof word));
    return word;
}

static bool hear_next(host *self, rota_bytes *rest) {
    machine from = (machine)(take_word(rest) % MAX_MACHINES);
    size_t count = take_word(rest) % (MOST_PIECES + 1);
    blob *pieces[MOST_PIECES] = {0};
    for (size_t i = 0; i < count; i++) {
        rota_bytes piece = take(rest, take_word(rest));
        pieces[i] = copy_to_blob(piece.data, piece.size);
    }
    release_blob(answer_for_absent_replica(pieces, count));
    bool is_sound =
        succeeds(replica_receive(self->replica, from, pieces, count, self->now, &error));
    for (size_t i = 0; i < count; i++)
        release_blob(pieces[i]);
    return is_sound;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rota_bytes rest = {(const char *)data, size};
    size_t choice = take_word(&rest);
    size_t placement = choice / MACHINES % PLACEMENTS;
    host self;
    open_host(&self, choice % MACHINES, parts_in(placement), placement == WITH_SESSIONS);
    enter_epoch(&self, placement);
    bool are_sound = rest.size > 0;
    for (size_t i = 0; i < MOST_MESSAGES && rest.size > 0; i++) {
        make_call(&self);
        are_sound &= hear_next(&self, &rest);
        work(&self, TICK_NS);
    }
    close_host(&self);
    accepted_count += are_sound;
    return 0;
}

/* By receiver, all that was sent to it. */
static struct {
    char data[8192];
    size_t size, heard;
} tapes[MACHINES];

static void put(machine to, const void *data, size_t size) {
    memcpy(tapes[to].data + tapes[to].size, data, size);
    tapes[to].size += rota_round_up(size, 8);
}

static void record(machine from, machine to, blob *const *pieces, size_t count) {
    if (tapes[to].size + 1024 > sizeof tapes->data)
        return;
    put(to, (uint64_t[]){from, count}, 16);
    for (size_t i = 0; i < count; i++) {
        put(to, &(uint64_t){pieces[i]->size}, 8);
        put(to, pieces[i]->data, pieces[i]->size);
    }
}

static void hear_tape(host *self) {
    size_t *heard = &tapes[self->number].heard;
    rota_bytes rest = {tapes[self->number].data + *heard, tapes[self->number].size - *heard};
    for (*heard += rest.size; rest.size > 0;)
        ensure(hear_next(self, &rest));
}

static void add_conversation(size_t placement) {
    host hosts[MACHINES];
    memset(tapes, 0, sizeof tapes);
    for (machine each = 0; each < MACHINES; each++) {
        put(each, &(uint64_t){placement * MACHINES + each}, 8);
        tapes[each].heard = 8;
        open_host(&hosts[each], each, parts_in(placement), placement == WITH_SESSIONS);
        hosts[each].on_send = record;
    }
    for (machine each = 0; each < MACHINES; each++)
        enter_epoch(&hosts[each], placement);
    for (size_t turn = 0; turn < 8 * MACHINES; turn++) {
        host *self = &hosts[turn % MACHINES];
        make_call(self);
        hear_tape(self);
        work(self, TICK_NS);
    }
    for (machine each = 0; each < MACHINES; each++) {
        ensure(describe_replica(hosts[each].replica).frames > 0 ||
               (placement == WITH_SESSIONS && hosts[each].calls > 1));
        add_seed((rota_bytes){tapes[each].data, tapes[each].size});
        close_host(&hosts[each]);
    }
}

void make_seeds(void) {
    for (size_t placement = 0; placement < PLACEMENTS; placement++)
        add_conversation(placement);
}
