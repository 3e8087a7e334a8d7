#include "fleet/records.h"

#include "base/checked.h"
#include "formats/contents.h"

#include <stdio.h>
#include <string.h>

#define MAX_COUNT (INT64_MAX - ((int64_t)1 << 32)) /* so that adding to a serial never wraps */
#define ERA_OF_VERSION_1 1

static const char *const modes[] = {"local", "pin", "split"};
static const char *const kinds[] = {"all", "listed", "per-part", "auto"};
static const char *const policies[] = {"show", "run", "stop", "unstated"};
static const char *const stages[] = {"none", "staged", "drained", "failed"};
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

static json_t *write_limits(const session_limits *self) {
    return json_pack("{sI sI sI}", "count", (json_int_t)self->count, "bytes",
                     (json_int_t)self->bytes, "idle_ns", (json_int_t)self->idle_ns);
}

static json_t *write_offer(const offer *self) {
    return json_pack("{ss ss si ss sI so}", "sha256", self->hash, "place", modes[self->place],
                     "parts", self->part_count, "alone", policies[self->alone], "period_ns",
                     (json_int_t)self->period_ns, "sessions", write_limits(&self->sessions));
}

static json_t *write_position(position at) {
    return json_pack("[II]", (json_int_t)at.epoch, (json_int_t)at.step);
}

json_t *write_wish(const wish *self) {
    return json_pack("{sI ss so so si sb sb sb}", "id", (json_int_t)self->id, "mode",
                     modes[self->mode], "spec", write_spec(&self->spec), "program",
                     write_offer(&self->program), "donor", self->donor, "forced", self->is_forced,
                     "upgrade", self->is_upgrade, "resets", self->resets);
}

static json_t *write_layout(const layout *self) {
    return json_pack("{ss so si so so sb}", "mode", modes[self->mode], "members",
                     write_machine_set(self->members), "source", self->source, "from",
                     write_position(self->from), "renderers",
                     write_machines(self->renderers, self->renderer_count), "resets", self->resets);
}

json_t *write_plan(const plan *self) {
    return json_pack("{sI sI ss sI so so so sI so so so sb sI so sI so}", "era",
                     (json_int_t)self->era, "serial", (json_int_t)self->serial, "phase",
                     phases[self->phase], "epoch", (json_int_t)self->epoch, "layout",
                     write_layout(&self->layout), "invited", write_machine_set(self->invited),
                     "floor", write_position(self->floor), "origin", (json_int_t)self->origin,
                     "base", write_position(self->base), "wish", write_wish(&self->wish), "trying",
                     write_wish(&self->trying), "undoing", self->is_undoing, "draining",
                     (json_int_t)self->draining, "balanced", write_spec(&self->balanced),
                     "answered", (json_int_t)self->answered, "refusal", json_text(self->refusal));
}

json_t *write_report(const report *self) {
    return json_pack(
        "{so sb so sb so sI sI so so sb sb sI sI ss so si}", "program", write_offer(&self->program),
        "ready", self->is_ready, "refusal", json_text(self->refusal), "joins_later",
        self->joins_later, "hears", write_machine_set(self->hears), "stopped",
        (json_int_t)self->stopped, "left", (json_int_t)self->left, "position",
        write_position(self->position), "proposal", write_spec(&self->proposal), "local",
        self->runs_locally, "own_calls", self->has_own_calls, "since", (json_int_t)self->since,
        "upgrade", (json_int_t)self->upgrade, "stage", stages[self->stage], "remembered",
        self->remembered.era ? write_plan(&self->remembered) : json_null(), "number", self->number);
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
    return read_count(json_object_get(json, key), MAX_COUNT, is_sound);
}

static bool truth_at(json_t *json, const char *key) {
    return json_is_true(json_object_get(json, key));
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

alone_policy alone_policy_named(const char *word) {
    return read_word(word, policies, ALONE_UNSTATED, &(bool){true});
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

static alone_policy read_policy(json_t *json, bool *is_sound) {
    if (json_object_get(json, "alone"))
        return WORD_AT(json, "alone", policies, is_sound);
    return truth_at(json, "stops_alone") ? ALONE_STOPS : ALONE_UNSTATED;
}

/* A record of version 1 has none. */
static session_limits read_limits(json_t *json, bool *is_sound) {
    if (!json)
        return (session_limits){0};
    return (session_limits){read_count(json_object_get(json, "count"), MAX_SESSIONS, is_sound),
                            count_at(json, "bytes", is_sound), count_at(json, "idle_ns", is_sound)};
}

static offer read_offer(json_t *json, bool *is_sound) {
    offer read = {.place = WORD_AT(json, "place", modes, is_sound),
                  .part_count =
                      (uint8_t)read_count(json_object_get(json, "parts"), ROTA_MAX_PARTS, is_sound),
                  .alone = read_policy(json, is_sound),
                  .period_ns = count_at(json, "period_ns", is_sound),
                  .sessions = read_limits(json_object_get(json, "sessions"), is_sound)};
    read_text(json_object_get(json, "sha256"), read.hash, sizeof read.hash, is_sound);
    return read;
}

static position read_position(json_t *json, bool *is_sound) {
    return (position){read_count(json_array_get(json, 0), INT64_MAX, is_sound),
                      read_count(json_array_get(json, 1), INT64_MAX, is_sound)};
}

static wish wish_in(json_t *json, bool *is_sound) {
    wish read = {count_at(json, "id", is_sound),
                 WORD_AT(json, "mode", modes, is_sound),
                 .program = read_offer(json_object_get(json, "program"), is_sound),
                 .donor = read_machine(json_object_get(json, "donor"), is_sound),
                 .is_forced = truth_at(json, "forced"),
                 .is_upgrade = truth_at(json, "upgrade"),
                 .resets = truth_at(json, "resets")};
    read.spec = read_spec(json_object_get(json, "spec"), read.program.part_count, is_sound);
    *is_sound &= is_possible_wish(&read);
    return read;
}

bool read_wish(json_t *json, uint64_t revision, wish *read) {
    bool is_sound = true;
    *read = wish_in(json, &is_sound);
    read->id = revision;
    return is_sound;
}

static layout read_layout(json_t *json, bool *is_sound) {
    layout read = {WORD_AT(json, "mode", modes, is_sound),
                   read_machine_set(json_object_get(json, "members"), is_sound),
                   read_machine(json_object_get(json, "source"), is_sound),
                   read_position(json_object_get(json, "from"), is_sound),
                   .resets = truth_at(json, "resets")};
    read.renderer_count =
        read_machines(json_object_get(json, "renderers"), read.renderers, ROTA_MAX_PARTS, is_sound);
    return read;
}

/* No disk of that version has a position. The last owner's has the latest state. */
static void fill_in_version_1(plan *read, uint64_t revision) {
    read->era = ERA_OF_VERSION_1;
    read->serial = rota_max(revision, read->epoch);
    read->floor = (position){read->epoch, 0};
    read->layout.from = (position){0};
    if (read->phase != STARTING && !read->is_undoing)
        read->layout.source = read->layout.renderers[0];
}

static void read_version_2(json_t *json, plan *read, bool *is_sound) {
    read->era = count_at(json, "era", is_sound);
    read->serial = count_at(json, "serial", is_sound);
    read->invited = read_machine_set(json_object_get(json, "invited"), is_sound);
    read->floor = read_position(json_object_get(json, "floor"), is_sound);
    read->origin = count_at(json, "origin", is_sound);
    read->base = read_position(json_object_get(json, "base"), is_sound);
    read->draining = count_at(json, "draining", is_sound);
}

bool read_plan(json_t *json, uint64_t revision, plan *read) {
    bool is_sound = true;
    *read = (plan){.phase = WORD_AT(json, "phase", phases, &is_sound),
                   .epoch = count_at(json, "epoch", &is_sound),
                   .layout = read_layout(json_object_get(json, "layout"), &is_sound),
                   .wish = wish_in(json_object_get(json, "wish"), &is_sound),
                   .trying = wish_in(json_object_get(json, "trying"), &is_sound),
                   .is_undoing = truth_at(json, "undoing"),
                   .answered = count_at(json, "answered", &is_sound)};
    if (json_object_get(json, "era"))
        read_version_2(json, read, &is_sound);
    else
        fill_in_version_1(read, revision);
    read->balanced =
        read_spec(json_object_get(json, "balanced"), planned_program(read)->part_count, &is_sound);
    read_text(json_object_get(json, "refusal"), read->refusal, REASON_ROOM, &is_sound);
    return is_sound && is_possible_plan(read);
}

bool read_report(json_t *json, report *read) {
    bool is_sound = true;
    *read = (report){read_offer(json_object_get(json, "program"), &is_sound)};
    if (!json_object_get(json, "since")) { /* of version 1 */
        snprintf(read->refusal, REASON_ROOM, "it runs an older Rota: upgrade that server");
        return is_sound;
    }
    read->is_ready = truth_at(json, "ready");
    read_text(json_object_get(json, "refusal"), read->refusal, REASON_ROOM, &is_sound);
    read->joins_later = truth_at(json, "joins_later");
    read->hears = read_machine_set(json_object_get(json, "hears"), &is_sound);
    read->left = count_at(json, "left", &is_sound);
    read->proposal =
        read_spec(json_object_get(json, "proposal"), read->program.part_count, &is_sound);
    read->runs_locally = truth_at(json, "local");
    read->has_own_calls = truth_at(json, "own_calls");
    read->stopped = count_at(json, "stopped", &is_sound);
    read->position = read_position(json_object_get(json, "position"), &is_sound);
    read->since = count_at(json, "since", &is_sound);
    read->upgrade = count_at(json, "upgrade", &is_sound);
    read->stage = WORD_AT(json, "stage", stages, &is_sound);
    read->number = read_machine(json_object_get(json, "number"), &is_sound);
    json_t *remembered = json_object_get(json, "remembered");
    return is_sound && (json_is_null(remembered) || read_plan(remembered, 0, &read->remembered));
}
