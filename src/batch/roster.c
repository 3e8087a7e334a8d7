#include "batch/roster.h"

#include "base/checked.h"
#include "batch/iteration.h"
#include "program/cost.h"

#include <stdlib.h>

/* A member of a function's batch. */
typedef struct candidate {
    rota_member *member;
    double cost; /* alone */
} candidate;

/* Each array has room for all of a step's members. */
struct rota_roster {
    rota_instance *instance;
    rota_iteration **iterations; /* by entry, or null */
    rota_turn turn;
    uint64_t step_ns;
    rota_member **chosen;
    candidate *candidates;
    const rota_arguments **requests;
    const rota_sizes **sizes;
    rota_split *splits;
    const rota_entry *split_entry; /* for `split_count` of whose requests those are */
    size_t split_count;
    rota_arena arena;
};

static bool make_room(rota_roster *self, size_t most) {
    const rota_program *program = self->instance->program;
    rota_arena *arena = &self->arena;
    self->iterations = rota_arena_alloc(arena, program->entry_count, sizeof *self->iterations);
    self->turn.errors = rota_arena_alloc(arena, most, sizeof *self->turn.errors);
    self->turn.rows = rota_arena_alloc(arena, most, sizeof *self->turn.rows);
    self->chosen = rota_arena_alloc(arena, most, sizeof *self->chosen);
    self->candidates = rota_arena_alloc(arena, most, sizeof *self->candidates);
    self->requests = rota_arena_alloc(arena, most, sizeof *self->requests);
    self->sizes = rota_arena_alloc(arena, most, sizeof *self->sizes);
    self->splits = rota_arena_alloc(arena, most + 1, sizeof *self->splits);
    bool has_room = self->iterations && self->turn.errors && self->turn.rows && self->chosen &&
                    self->candidates && self->requests && self->sizes && self->splits;
    for (size_t i = 0; has_room && i < program->entry_count; i++)
        if (program->entries[i].kind == ROTA_KIND_ITERATIVE)
            has_room = (self->iterations[i] =
                            rota_iteration_create(self->instance, &program->entries[i], arena));
    return has_room;
}

size_t rota_most_members(const rota_program *program) {
    size_t most = 1;
    for (size_t i = 0; i < program->entry_count; i++)
        most = rota_max(most, program->entries[i].most_rows);
    return most;
}

rota_status rota_roster_create(rota_instance *instance, size_t most_members, rota_roster **created,
                               rota_error *error) {
    *created = NULL;
    rota_roster *self = calloc(1, sizeof *self);
    if (!self) {
        rota_instance_destroy(instance);
        return rota_fail_memory(error);
    }
    self->instance = instance;
    self->turn.step_ns = instance->program->has_long_begin ? &self->step_ns : NULL;
    rota_status status = make_room(self, most_members) ? ROTA_OK : rota_fail_memory(error);
    if (status == ROTA_OK)
        *created = self;
    else
        rota_roster_destroy(self);
    return status;
}

void rota_roster_destroy(rota_roster *self) {
    if (!self)
        return;
    rota_instance_destroy(self->instance);
    rota_arena_free(&self->arena);
    free(self);
}

rota_instance *rota_roster_instance(rota_roster *self) {
    return self->instance;
}

static const rota_arguments *arguments_of(const rota_member *member) {
    return &rota_order_of(member)->arguments;
}

/* A failed batch has changed nothing, so each of its members can be tried alone. */
static void call(rota_roster *self, const rota_variant *variant, size_t first, size_t count) {
    rota_error error;
    rota_status status = rota_call_padded(self->instance, variant, self->requests + first, count,
                                          self->turn.shared_state, &self->turn.extras, &error);
    for (size_t i = first; i < first + count; i++)
        if (status == ROTA_OK)
            self->chosen[i]->verdict = ROTA_DONE;
        else if (status == ROTA_FAILED && count > 1)
            call(self, rota_cheapest_variant(variant->entry->variants, self->sizes[i]), i, 1);
        else
            rota_fail_member(&self->turn, self->chosen[i], &error);
}

/* Shell's sort, since qsort may allocate. Equals keep their order. */
static void put_dearest_first(rota_roster *self, const rota_entry *entry, size_t count) {
    candidate *all = self->candidates;
    for (size_t i = 0; i < count; i++)
        all[i] = (candidate){
            self->chosen[i],
            rota_cheapest_variant(entry->variants, &arguments_of(self->chosen[i])->sizes)->cost};
    for (size_t gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (size_t i = gap; i < count; i++) {
            candidate one = all[i];
            size_t at = i;
            for (; at >= gap &&
                   (all[at - gap].cost < one.cost ||
                    (all[at - gap].cost == one.cost && all[at - gap].member > one.member));
                 at -= gap)
                all[at] = all[at - gap];
            all[at] = one;
        }
    }
    for (size_t i = 0; i < count; i++)
        self->chosen[i] = all[i].member;
}

static void call_chosen(rota_roster *self, const rota_entry *entry, size_t count) {
    if (entry->size_count > 0 && entry->most_rows > 1)
        put_dearest_first(self, entry, count);
    for (size_t i = 0; i < count; i++) {
        self->requests[i] = arguments_of(self->chosen[i]);
        self->sizes[i] = &self->requests[i]->sizes;
    }
    if (entry->size_count > 0 || entry != self->split_entry || count != self->split_count)
        rota_split_requests(entry->variants, entry->size_count ? self->sizes : NULL, count,
                            SIZE_MAX, self->splits);
    self->split_entry = entry;
    self->split_count = count;
    for (size_t first = 0; first < count; first += self->splits[first].count)
        call(self, self->splits[first].variant, first, self->splits[first].count);
}

/* Without "sessions", a variant's rows all see one state, so a member with another runs alone. So
 * does one that writes the shared state. */
static bool runs_alone(const rota_arguments *request) {
    return request->state ? !request->entry->program->has_sessions : request->entry->writes_state;
}

static void step_function(rota_roster *self, const rota_entry *entry, rota_member *members,
                          size_t count) {
    size_t chosen = 0;
    for (rota_member *each = members; each < members + count; each++) {
        bool is_alone = count > 1 && entry->reads_state && runs_alone(arguments_of(each));
        if (is_alone && chosen > 0) {
            call_chosen(self, entry, chosen);
            chosen = 0;
        }
        self->chosen[chosen++] = each;
        if (is_alone || each + 1 == members + count) {
            call_chosen(self, entry, chosen);
            chosen = 0;
        }
    }
}

static void step_iterative(rota_roster *self, const rota_entry *entry, rota_member *members,
                           size_t count) {
    static const rota_error refusal = {
        ROTA_INVALID,
        "an iterative entry's requests can have sessions only in a program made with them"};
    bool refuses_sessions = entry->reads_state && !entry->program->has_sessions;
    size_t chosen = 0;
    for (rota_member *each = members; each < members + count; each++)
        if (refuses_sessions && arguments_of(each)->state)
            rota_fail_member(&self->turn, each, &refusal);
        else
            self->chosen[chosen++] = each;
    if (chosen > 0)
        rota_iteration_step(self->iterations[entry->index], &self->turn, self->chosen, chosen);
}

void rota_roster_step(rota_roster *self, rota_member *members, size_t count,
                      const rota_call_options *options) {
    static const rota_call_options none;
    options = options ? options : &none;
    self->turn.members = members;
    self->turn.shared_state =
        (options->session ? options->session : &self->instance->session)->state;
    self->turn.extras.deadline = options->deadline;
    self->turn.extras.cancel = options->cancel;
    if (count == 0)
        return;
    const rota_entry *entry = arguments_of(members)->entry;
    (entry->kind == ROTA_KIND_ITERATIVE ? step_iterative : step_function)(self, entry, members,
                                                                          count);
}

bool rota_roster_finish(rota_roster *self, const rota_member *member) {
    const rota_iteration *iteration = self->iterations[arguments_of(member)->entry->index];
    return iteration && rota_iteration_finish(iteration, member, self->turn.shared_state);
}
