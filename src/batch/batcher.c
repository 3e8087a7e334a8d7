/* A batcher's creation and its end. */
#include "batch/batcher.h"

#include "base/checked.h"
#include "base/sized.h"

#include <stdlib.h>

static rota_claim_kind access_of(const rota_entry *entry) {
    if (!entry->reads_state || !rota_keeps_state(entry->program))
        return ROTA_UNORDERED;
    if (entry->writes_state)
        return ROTA_WRITER;
    return entry->kind == ROTA_KIND_ITERATIVE ? ROTA_ITERATIVE_READER : ROTA_READER;
}

void rota_batcher_follow(rota_batcher *self, const rota_entry *entry, const rota_entry *successor) {
    if (self->orders_shared)
        self->lanes[entry->index].access = access_of(successor);
}

static rota_status make_lanes(rota_batcher *self, rota_error *error) {
    const rota_program *program = self->program;
    if (!(self->lanes = rota_arena_alloc(&self->arena, program->entry_count, sizeof *self->lanes)))
        return rota_fail_memory(error);
    size_t served = 0;
    for (size_t i = 0; i < program->entry_count; i++)
        served += !program->entries[i].is_stage;
    self->has_lanes = served > 1;
    self->orders_shared = self->has_lanes || program->has_sessions;
    for (size_t i = 0; i < program->entry_count; i++)
        rota_batcher_follow(self, &program->entries[i], &program->entries[i]);
    return ROTA_OK;
}

static uint32_t most_active_in(void *context, size_t lane) {
    const rota_batcher *self = context;
    return (uint32_t)self->program->entries[lane].most_rows;
}

static rota_status make_group(rota_batcher *self, const rota_batcher_options *options,
                              rota_error *error) {
    const rota_remote_step *remote = self->remote;
    size_t largest = rota_most_members(self->program);
    size_t most_active = options->most_active ? rota_min(options->most_active, largest) : largest;
    rota_group_layer layer = {self->has_lanes ? self->program->entry_count : 1,
                              self->has_lanes ? most_active_in : NULL, rota_batcher_holds,
                              self->orders_shared ? rota_batcher_release_due : NULL,
                              rota_batcher_note_leaver};
    return rota_group_create_with(
        ROTA_GROUP_OPTIONS(.driver = options->driver, .weight = options->weight,
                           .capacity = options->capacity, .most_active = (uint32_t)most_active,
                           .ageing_ns = options->ageing_ns, .linger_ns = options->linger_ns,
                           .context = self, .step = remote ? NULL : rota_take_local_step,
                           .complete = rota_batcher_complete,
                           .start = remote ? remote->start : NULL,
                           .collect = remote ? remote->collect : NULL,
                           .hint_cancel = remote ? remote->hint_cancel : NULL),
        &layer, &self->group, error);
}

static rota_status make_bookings(rota_batcher *self, rota_error *error) {
    size_t capacity = self->group->options.capacity;
    size_t ports = rota_most_ports(self->program);
    self->bookings = rota_arena_alloc(&self->arena, capacity, sizeof *self->bookings);
    self->claims = rota_arena_alloc(&self->arena, capacity, sizeof *self->claims);
    const void **addresses =
        (const void **)rota_arena_alloc(&self->arena, capacity * ports, sizeof *addresses);
    if (!self->bookings || !self->claims || !addresses)
        return rota_fail_memory(error);
    for (size_t i = 0; i < capacity; i++)
        self->bookings[i].order.arguments.inputs = addresses + i * ports;
    return ROTA_OK;
}

static rota_status share(rota_batcher *self, rota_session *session, rota_error *error) {
    if (self->remote)
        return rota_fail(error, ROTA_INVALID,
                         "a resident's batcher shares the resident's state: give the session to "
                         "each request instead");
    ROTA_TRY(rota_session_check(session, self->program, error));
    self->local.shared = self->shared = session;
    return ROTA_OK;
}

static rota_status prepare(rota_batcher *self, const rota_batcher_options *given,
                           rota_error *error) {
    rota_batcher_options options;
    ROTA_TRY(rota_read_options(rota_batcher_options, session, given, &options, error));
    ROTA_TRY(make_lanes(self, error));
    if (!self->remote)
        ROTA_TRY(rota_local_step_create(self, options.pool, error));
    if (options.session)
        ROTA_TRY(share(self, options.session, error));
    ROTA_TRY(make_group(self, &options, error));
    return make_bookings(self, error);
}

ROTA_COLD rota_status rota_batcher_create_with(rota_program *program, rota_remote_step *remote,
                                               const rota_batcher_options *options,
                                               rota_batcher **created, rota_error *error) {
    *created = NULL;
    rota_batcher *self = rota_zeroed_lines(1, sizeof *self);
    if (!self) {
        if (remote)
            remote->destroy(remote);
        return rota_fail_memory(error);
    }
    rota_program_retain(program);
    self->program = program;
    self->remote = remote;
    self->holder = rota_new_session_holder();
    rota_status status = prepare(self, options, error);
    if (status == ROTA_OK)
        *created = self;
    else
        rota_batcher_destroy(self);
    return status;
}

rota_status rota_batcher_create(rota_program *program, const rota_batcher_options *options,
                                rota_batcher **batcher, rota_error *error) {
    *batcher = NULL;
    if (!program)
        return rota_fail(error, ROTA_INVALID, "the program is null");
    return rota_batcher_create_with(program, NULL, options, batcher, error);
}

void rota_batcher_destroy(rota_batcher *self) {
    if (!self)
        return;
    rota_cancel_request(&self->local.is_going);
    rota_group_destroy(self->group);
    if (self->remote)
        self->remote->destroy(self->remote);
    rota_roster_destroy(self->local.roster);
    rota_arena_free(&self->arena);
    rota_program_release(self->program);
    free(self);
}

rota_group *rota_batcher_group(rota_batcher *self) {
    return self ? self->group : NULL;
}
