#include "placement/plan.h"

#include <string.h>

static bool is_possible_list(const machine *list, size_t count, size_t room) {
    bool is_possible = count <= room;
    for (size_t i = 0; is_possible && i < count; i++)
        is_possible = list[i] < MAX_MACHINES;
    return is_possible;
}

static bool is_possible_spec(const spec *self, unsigned part_count) {
    return self->kind <= MEASURED && is_possible_list(self->machines, self->count, MAX_MACHINES) &&
           (self->kind != PER_PART || (self->count > 0 && self->count == part_count));
}

bool is_possible_wish(const wish *self) {
    const offer *program = &self->program;
    return self->mode <= ROTA_PLACE_SPLIT && program->place <= ROTA_PLACE_SPLIT &&
           program->alone <= ALONE_UNSTATED && program->part_count <= ROTA_MAX_PARTS &&
           memchr(program->hash, '\0', HASH_ROOM) && self->donor < MAX_MACHINES &&
           is_possible_spec(&self->spec, program->part_count) &&
           (self->mode != ROTA_PLACE_SPLIT || program->part_count > 0);
}

static bool is_possible_layout(const layout *self) {
    return self->mode <= ROTA_PLACE_SPLIT && self->source < MAX_MACHINES &&
           is_possible_list(self->renderers, self->renderer_count, ROTA_MAX_PARTS) &&
           (!self->members ||
            (self->renderer_count > 0 &&
             !((machines_in(self->renderers, self->renderer_count) | only(self->source)) &
               ~self->members)));
}

/* At a stop, the layout is that of an earlier wish. */
static bool fits_layout(const plan *self) {
    const layout *made = &self->layout;
    if (is_local(self))
        return !made->members;
    if (self->phase == STOPPING)
        return made->members || self->wish.mode == ROTA_PLACE_LOCAL;
    return made->members && made->mode == served_wish(self)->mode &&
           made->renderer_count == renderer_count(planned_program(self));
}

static bool fits_trying(const plan *self) {
    const wish *trying = &self->trying;
    if (!trying->id)
        return !trying->is_upgrade &&
               (self->phase != STARTING || self->wish.mode != ROTA_PLACE_LOCAL);
    if (trying->is_upgrade)
        return self->phase == STOPPING && self->wish.mode != ROTA_PLACE_LOCAL &&
               trying->mode == self->wish.mode;
    return self->phase != RUNNING &&
           (trying->mode == ROTA_PLACE_LOCAL ||
            trying->program.part_count == planned_program(self)->part_count);
}

bool is_possible_plan(const plan *self) {
    return self->phase <= STARTING && self->epoch <= self->serial &&
           is_possible_wish(&self->wish) && is_possible_wish(&self->trying) &&
           is_possible_layout(&self->layout) &&
           is_possible_spec(&self->balanced, planned_program(self)->part_count) &&
           fits_layout(self) && fits_trying(self);
}

upgrade_turn turn_of_upgrade(uint64_t id, const plan *now, const wish *latest) {
    if (now->trying.id == id || now->wish.id == id)
        return SWITCH;
    if (now->answered >= id || latest->id != id)
        return UNSTAGE;
    return now->draining == id ? DRAIN : KEEP_STAGED;
}

bool is_same_offer(const offer *a, const offer *b) {
    return strcmp(a->hash, b->hash) == 0 && a->alone == b->alone && a->period_ns == b->period_ns &&
           a->sessions.count == b->sessions.count && a->sessions.bytes == b->sessions.bytes &&
           a->sessions.idle_ns == b->sessions.idle_ns;
}

bool is_same_report(const report *a, const report *b) {
    return a->is_ready == b->is_ready && a->joins_later == b->joins_later && a->hears == b->hears &&
           a->stopped == b->stopped && a->left == b->left && a->since == b->since &&
           a->runs_locally == b->runs_locally && a->has_own_calls == b->has_own_calls &&
           a->upgrade == b->upgrade && a->stage == b->stage &&
           a->remembered.era == b->remembered.era && a->remembered.serial == b->remembered.serial &&
           is_same_position(a->position, b->position) && a->proposal.count == b->proposal.count &&
           memcmp(a->proposal.machines, b->proposal.machines, a->proposal.count) == 0 &&
           strcmp(a->refusal, b->refusal) == 0 && is_same_offer(&a->program, &b->program);
}
