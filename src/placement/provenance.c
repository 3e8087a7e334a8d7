/* A version byte, and then each field in little-endian order. */
#include "placement/provenance.h"

#include "base/error.h"

#include <string.h>

#define VERSION 1
#define STORED_BYTES 503

/* Reading and writing walk the same fields. */
typedef struct cursor {
    char *at;
    bool reads, is_damaged;
} cursor;

static void pass(cursor *self, void *field, size_t size) {
    memcpy(self->reads ? field : self->at, self->reads ? self->at : field, size);
    self->at += size;
}

/* An enum or a bool, which takes one byte. */
static uint8_t pass_small(cursor *self, unsigned value, unsigned most) {
    uint8_t byte = (uint8_t)value;
    pass(self, &byte, 1);
    self->is_damaged |= byte > most;
    return byte;
}

static void pass_count(cursor *self, uint64_t *count) {
    pass(self, count, sizeof *count);
    self->is_damaged |= *count > INT64_MAX;
}

static void pass_position(cursor *self, position *at) {
    pass_count(self, &at->epoch);
    pass_count(self, &at->step);
}

static size_t pass_size(cursor *self, uint64_t size) {
    pass_count(self, &size);
    return size;
}

static void pass_limits(cursor *self, session_limits *of) {
    of->count = pass_size(self, of->count);
    of->bytes = pass_size(self, of->bytes);
    pass_count(self, &of->idle_ns);
}

static void pass_wish(cursor *self, wish *of) {
    of->id = pass_small(self, of->id != 0, 1); /* its revision means nothing to a new etcd */
    of->mode = pass_small(self, of->mode, ROTA_PLACE_SPLIT);
    of->spec.kind = pass_small(self, of->spec.kind, MEASURED);
    pass(self, &of->spec.count, 1);
    pass(self, of->spec.machines, MAX_MACHINES);
    pass(self, of->program.hash, HASH_ROOM - 1);
    of->program.place = pass_small(self, of->program.place, ROTA_PLACE_SPLIT);
    pass(self, &of->program.part_count, 1);
    of->program.alone = pass_small(self, of->program.alone, ALONE_UNSTATED);
    pass_count(self, &of->program.period_ns);
    pass_limits(self, &of->program.sessions);
    pass(self, &of->donor, 1);
    of->is_forced = pass_small(self, of->is_forced, 1);
    of->is_upgrade = pass_small(self, of->is_upgrade, 1);
    of->resets = pass_small(self, of->resets, 1);
}

static void pass_layout(cursor *self, layout *of) {
    of->mode = pass_small(self, of->mode, ROTA_PLACE_SPLIT);
    pass(self, &of->members, sizeof of->members);
    pass(self, &of->source, 1);
    pass_position(self, &of->from);
    pass(self, of->renderers, ROTA_MAX_PARTS);
    pass(self, &of->renderer_count, 1);
    of->resets = pass_small(self, of->resets, 1);
}

static void pass_plan(cursor *self, plan *of) {
    pass_count(self, &of->era);
    pass_count(self, &of->serial);
    of->phase = pass_small(self, of->phase, STARTING);
    pass_count(self, &of->epoch);
    pass_layout(self, &of->layout);
    pass(self, &of->invited, sizeof of->invited);
    pass_position(self, &of->floor);
    pass_count(self, &of->origin);
    pass_position(self, &of->base);
    pass_wish(self, &of->wish);
    pass_wish(self, &of->trying);
    of->is_undoing = pass_small(self, of->is_undoing, 1);
}

static void pass_all(cursor *self, provenance *of) {
    pass_small(self, VERSION, VERSION);
    pass_position(self, &of->position);
    of->has_own_calls = pass_small(self, of->has_own_calls, 1);
    pass_count(self, &of->since);
    of->number = pass_small(self, of->number, MAX_MACHINES - 1);
    pass_plan(self, &of->plan);
}

blob *write_provenance(const provenance *self) {
    provenance copy = *self;
    blob *made = new_blob(STORED_BYTES);
    if (made)
        pass_all(&(cursor){made->data}, &copy);
    return made;
}

rota_status read_provenance(const blob *stored, provenance *read, rota_error *error) {
    *read = (provenance){0};
    unsigned version = stored->size > 0 ? (uint8_t)stored->data[0] : 0;
    if (version > VERSION)
        return rota_fail(
            error, ROTA_UNSUPPORTED,
            "its stored placement has version %u, and this Rota reads %d: upgrade Rota", version,
            VERSION);
    cursor from = {stored->data, true, version != VERSION || stored->size != STORED_BYTES};
    if (!from.is_damaged)
        pass_all(&from, read);
    if (from.is_damaged || !is_possible_plan(&read->plan))
        return rota_fail(error, ROTA_INVALID,
                         "its stored placement is damaged: restore or reset its state");
    return ROTA_OK;
}
