#include "fleet/records.h"

#include "base/checked.h"
#include "formats/contents.h"

#include <stdio.h>
#include <string.h>

static const char *const modes[] = {"local", "pin", "split"};
static const char *const kinds[] = {"all", "listed", "per-part", "auto"};
static const char *const phases[] = {"running", "stopping", "starting"};

json_t *write_machines(const machine *list, size_t count) {
    json_t *json = json_array();
    for (size_t i = 0; json && i < count; i++)
        if (json_array_append_new(json, json_integer(list[i])) != 0) {
            json_decref(json);
            return NULL;
        }
    return json;
}

json_t *write_machine_set(machine_set set) {
    machine list[MAX_MACHINES];
    size_t count = 0;
    EACH_MACHINE (each, set)
        list[count++] = each;
    return write_machines(list, count);
}

static json_t *write_spec(const spec *self) {
    return json_pack("{ss so}", "kind", kinds[self->kind], "machines",
                     write_machines(self->machines, self->count));
}

static json_t *write_offer(const offer *self) {
    return json_pack("{ss ss si sb sI}", "sha256", self->hash, "place", modes[self->place], "parts",
                     self->part_count, "stops_alone", self->stops_alone, "period_ns",
                     (json_int_t)self->period_ns);
}

static json_t *write_position(position at) {
    return json_pack("[II]", (json_int_t)at.epoch, (json_int_t)at.step);
}

json_t *write_wish(const wish *self) {
    return json_pack("{sI ss so so si}", "id", (json_int_t)self->id, "mode", modes[self->mode],
                     "spec", write_spec(&self->spec), "program", write_offer(&self->program),
                     "donor", self->donor);
}

json_t *write_plan(const plan *self) {
    const layout *made = &self->layout;
    return json_pack("{ss sI sI s{ss so si so so} so so sb so sI so}", "phase", phases[self->phase],
                     "epoch", (json_int_t)self->epoch, "witnessed", (json_int_t)self->witnessed,
                     "layout", "mode", modes[made->mode], "members",
                     write_machine_set(made->members), "source", made->source, "from",
                     write_position(made->from), "renderers",
                     write_machines(made->renderers, renderer_count(planned_program(self))), "wish",
                     write_wish(&self->wish), "trying", write_wish(&self->trying), "undoing",
                     self->is_undoing, "balanced", write_spec(&self->balanced), "answered",
                     (json_int_t)self->answered, "refusal", json_text(self->refusal));
}

json_t *write_report(const report *self) {
    return json_pack("{so sb so sb so sI sI so so}", "program", write_offer(&self->program),
                     "ready", self->is_ready, "refusal", json_text(self->refusal), "joins_later",
                     self->joins_later, "hears", write_machine_set(self->hears), "stopped",
                     (json_int_t)self->stopped, "left", (json_int_t)self->left, "position",
                     write_position(self->position), "proposal", write_spec(&self->proposal));
}

/* Each of these gives a harmless value for a bad one, and clears `*is_sound`. */

static uint64_t read_count(json_t *json, uint64_t most, bool *is_sound) {
    uint64_t count = (uint64_t)json_integer_value(json);
    if (json_is_integer(json) && count <= most)
        return count;
    *is_sound = false;
    return 0;
}

static uint64_t count_at(json_t *json, const char *key, bool *is_sound) {
    return read_count(json_object_get(json, key), INT64_MAX, is_sound);
}

static machine read_machine(json_t *json, bool *is_sound) {
    return (machine)read_count(json, MAX_MACHINES - 1, is_sound);
}

static unsigned read_word(const char *word, const char *const *words, size_t count,
                          bool *is_sound) {
    for (unsigned i = 0; word && i < count; i++)
        if (strcmp(word, words[i]) == 0)
            return i;
    *is_sound = false;
    return 0;
}

#define WORD_AT(json, key, words, is_sound)                                                        \
    read_word(json_string_value(json_object_get(json, key)), words, ROTA_COUNT(words), is_sound)

bool read_mode(const char *word, rota_place *mode) {
    bool is_sound = true;
    *mode = read_word(word, modes, ROTA_COUNT(modes), &is_sound);
    return is_sound;
}

static void read_text(json_t *json, char *text, size_t room, bool *is_sound) {
    *is_sound &= json_is_string(json) && json_string_length(json) < room;
    snprintf(text, room, "%s", *is_sound ? json_string_value(json) : "");
}

static uint8_t read_machines(json_t *json, machine *list, size_t room, bool *is_sound) {
    size_t count = rota_min(json_array_size(json), room);
    *is_sound &= json_is_array(json) && count == json_array_size(json);
    for (size_t i = 0; i < count; i++)
        list[i] = read_machine(json_array_get(json, i), is_sound);
    return (uint8_t)count;
}

static machine_set read_machine_set(json_t *json, bool *is_sound) {
    machine list[MAX_MACHINES];
    return machines_in(list, read_machines(json, list, MAX_MACHINES, is_sound));
}

static spec read_spec(json_t *json, unsigned part_count, bool *is_sound) {
    spec read = {WORD_AT(json, "kind", kinds, is_sound)};
    read.count =
        read_machines(json_object_get(json, "machines"), read.machines, MAX_MACHINES, is_sound);
    *is_sound &= read.kind != PER_PART || read.count == 0 || read.count == part_count;
    read.kind = read.kind == PER_PART && read.count == 0 ? ALL_MACHINES : read.kind;
    return read;
}

static offer read_offer(json_t *json, bool *is_sound) {
    offer read = {.place = WORD_AT(json, "place", modes, is_sound),
                  .part_count =
                      (uint8_t)read_count(json_object_get(json, "parts"), ROTA_MAX_PARTS, is_sound),
                  .stops_alone = json_is_true(json_object_get(json, "stops_alone")),
                  .period_ns = count_at(json, "period_ns", is_sound)};
    read_text(json_object_get(json, "sha256"), read.hash, sizeof read.hash, is_sound);
    return read;
}

static position read_position(json_t *json, bool *is_sound) {
    return (position){read_count(json_array_get(json, 0), INT64_MAX, is_sound),
                      read_count(json_array_get(json, 1), INT64_MAX, is_sound)};
}

static wish wish_in(json_t *json, bool *is_sound) {
    wish read = {count_at(json, "id", is_sound), WORD_AT(json, "mode", modes, is_sound),
                 .program = read_offer(json_object_get(json, "program"), is_sound),
                 .donor = read_machine(json_object_get(json, "donor"), is_sound)};
    read.spec = read_spec(json_object_get(json, "spec"), read.program.part_count, is_sound);
    *is_sound &= read.mode != ROTA_PLACE_SPLIT || read.program.part_count > 0;
    return read;
}

bool read_wish(json_t *json, uint64_t revision, wish *read) {
    bool is_sound = true;
    *read = wish_in(json, &is_sound);
    read->id = revision;
    return is_sound;
}

static layout read_layout(json_t *json, unsigned count, bool *is_sound) {
    layout read = {WORD_AT(json, "mode", modes, is_sound),
                   read_machine_set(json_object_get(json, "members"), is_sound),
                   read_machine(json_object_get(json, "source"), is_sound),
                   read_position(json_object_get(json, "from"), is_sound)};
    size_t given =
        read_machines(json_object_get(json, "renderers"), read.renderers, ROTA_MAX_PARTS, is_sound);
    machine_set needed = machines_in(read.renderers, given) | only(read.source);
    *is_sound &= given == count && (!read.members || !(needed & ~read.members));
    return read;
}

bool read_plan(json_t *json, uint64_t revision, plan *read) {
    bool is_sound = true;
    *read = (plan){revision,
                   WORD_AT(json, "phase", phases, &is_sound),
                   count_at(json, "epoch", &is_sound),
                   (uint64_t)json_integer_value(json_object_get(json, "witnessed")),
                   .wish = wish_in(json_object_get(json, "wish"), &is_sound),
                   .trying = wish_in(json_object_get(json, "trying"), &is_sound),
                   .is_undoing = json_is_true(json_object_get(json, "undoing")),
                   .answered = count_at(json, "answered", &is_sound)};
    const offer *program = planned_program(read);
    read->layout = read_layout(json_object_get(json, "layout"), renderer_count(program), &is_sound);
    read->balanced = read_spec(json_object_get(json, "balanced"), program->part_count, &is_sound);
    read_text(json_object_get(json, "refusal"), read->refusal, REASON_ROOM, &is_sound);
    bool needs_members = read->phase == STARTING || read->wish.mode != ROTA_PLACE_LOCAL;
    bool has_one_program = read->trying.mode == ROTA_PLACE_LOCAL ||
                           read->trying.program.part_count == program->part_count;
    return is_sound && has_one_program && (read->layout.members || !needs_members);
}

bool read_report(json_t *json, report *read) {
    bool is_sound = true;
    *read = (report){read_offer(json_object_get(json, "program"), &is_sound),
                     json_is_true(json_object_get(json, "ready")),
                     .joins_later = json_is_true(json_object_get(json, "joins_later")),
                     .hears = read_machine_set(json_object_get(json, "hears"), &is_sound),
                     .stopped = count_at(json, "stopped", &is_sound),
                     .left = count_at(json, "left", &is_sound),
                     .position = read_position(json_object_get(json, "position"), &is_sound)};
    read->proposal =
        read_spec(json_object_get(json, "proposal"), read->program.part_count, &is_sound);
    read_text(json_object_get(json, "refusal"), read->refusal, REASON_ROOM, &is_sound);
    return is_sound;
}
