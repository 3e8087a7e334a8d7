#include "batch/map.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/tuning.h"
#include "batch/batcher.h"

#include <stdlib.h>

/* A request in flight, or a free place for one. */
typedef struct flight {
    rota_mapper *mapper;
    struct flight *next_free;
    rota_handle handle;
    size_t index;
    bool is_dropped; /* an earlier request of its session failed */
} flight;

struct rota_mapper {
    rota_driver *driver;
    rota_batcher *batcher;
    rota_program *program; /* by which the stacks are laid out */
    void **addresses;      /* of one request's ports */
    size_t *strides;       /* of their stacks */
    flight *flights, *free;
    size_t capacity;

    const rota_map *map;
    rota_arguments request;
    size_t in_flight, most_in_flight, ended;
    bool is_stopped;
};

static rota_status prepare(rota_mapper *self, rota_program *program, rota_batcher_maker *make,
                           void *source, rota_error *error) {
    /* The batch is topped up between every two steps, so nothing needs to queue. */
    self->capacity = rota_most_members(program);
    ROTA_TRY(
        rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &self->driver, error));
    ROTA_TRY(make(
        source, ROTA_BATCHER_OPTIONS(.driver = self->driver, .capacity = (uint32_t)self->capacity),
        &self->batcher, error));
    self->batcher->is_map = self->batcher->local.ends_at_a_stop = true;
    size_t ports = rota_most_ports(program) + 1;
    self->addresses = (void **)calloc(ports, sizeof *self->addresses);
    self->strides = calloc(ports, sizeof *self->strides);
    self->flights = calloc(self->capacity, sizeof *self->flights);
    if (!self->addresses || !self->strides || !self->flights)
        return rota_fail_memory(error);
    for (flight *each = self->flights; each < self->flights + self->capacity; each++) {
        *each = (flight){self, self->free};
        self->free = each;
    }
    return ROTA_OK;
}

rota_status rota_mapper_create_with(rota_program *program, rota_batcher_maker *make, void *source,
                                    rota_mapper **created, rota_error *error) {
    *created = NULL;
    rota_mapper *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    rota_program_retain(self->program = program);
    rota_status status = prepare(self, program, make, source, error);
    if (status == ROTA_OK)
        *created = self;
    else
        rota_mapper_destroy(self);
    return status;
}

typedef struct local_source {
    rota_program *program;
    rota_pool *pool;
} local_source;

static rota_status make_local(void *source, const rota_batcher_options *options,
                              rota_batcher **batcher, rota_error *error) {
    const local_source *local = source;
    rota_batcher_options with_pool = *options;
    with_pool.pool = local->pool;
    return rota_batcher_create(local->program, &with_pool, batcher, error);
}

rota_status rota_mapper_create(rota_program *program, rota_pool *pool, rota_mapper **mapper,
                               rota_error *error) {
    return rota_mapper_create_with(program, make_local, &(local_source){program, pool}, mapper,
                                   error);
}

void rota_mapper_destroy(rota_mapper *self) {
    if (!self)
        return;
    rota_batcher_destroy(self->batcher);
    rota_driver_destroy(self->driver);
    rota_program_release(self->program);
    free(self->flights);
    free(self->strides);
    free((void *)self->addresses);
    free(self);
}

rota_group *rota_mapper_group(rota_mapper *self) {
    return rota_batcher_group(self->batcher);
}

static bool on_step(void *data, uint64_t step) {
    (void)step;
    const flight *request = data;
    rota_mapper *self = request->mapper;
    if (!self->is_stopped)
        self->is_stopped = !self->map->on_step(self->map->context, request->index);
    return true;
}

static void end_request(rota_mapper *self, size_t index, rota_status status, const char *message) {
    const rota_map *map = self->map;
    map->has_ended[index] = true;
    self->ended++;
    if (status != ROTA_OK && map->on_failure && !self->is_stopped)
        self->is_stopped = !map->on_failure(map->context, index, status, message);
}

/* A loop of calls would not go on after a failure, on the state that lacks that call. */
static void drop_later_requests(rota_mapper *self, size_t failed) {
    const rota_map *map = self->map;
    const rota_session *session = map->sessions[failed];
    for (flight *each = self->flights; each < self->flights + self->capacity; each++)
        if (each->handle && each->index > failed && map->sessions[each->index] == session)
            each->is_dropped = rota_group_cancel(rota_mapper_group(self), each->handle);
    for (size_t i = failed + 1; i < map->count && !self->is_stopped; i++)
        if (map->sessions[i] == session && !map->has_ended[i])
            end_request(self, i, ROTA_CANCELLED, "an earlier request of its session failed");
}

static void on_complete(const rota_result *result) {
    flight *request = result->data;
    rota_mapper *self = request->mapper;
    const rota_map *map = self->map;
    request->handle = 0;
    request->next_free = self->free;
    self->free = request;
    self->in_flight--;
    if (request->is_dropped)
        return;
    bool was_cut_short = result->status == ROTA_CANCELLED ||
                         (result->status == ROTA_EXPIRED && rota_has_passed(map->deadline));
    if (was_cut_short || (result->status != ROTA_OK && self->is_stopped)) {
        self->is_stopped = true;
        return;
    }
    end_request(self, request->index, result->status, result->message);
    if (result->status != ROTA_OK && map->sessions && map->sessions[request->index])
        drop_later_requests(self, request->index);
}

static size_t port_count(const rota_entry *entry) {
    return entry->inputs.count + entry->outputs.count;
}

static rota_status place_request(rota_mapper *self, size_t index, rota_error *error) {
    const rota_map *map = self->map;
    size_t ports = port_count(self->request.entry);
    for (size_t i = 0; i < ports; i++)
        if (map->places)
            self->addresses[i] = map->places[index * ports + i];
        else if (self->strides[i] > 0)
            self->addresses[i] = (char *)map->stacks[i] + index * self->strides[i];
        else
            self->addresses[i] = NULL;
    if (!map->each_sizes)
        return ROTA_OK;
    self->request.sizes = map->each_sizes[index];
    return rota_check_sizes(self->request.entry, &self->request.sizes, error);
}

static rota_session *session_of(const rota_mapper *self, size_t index) {
    const rota_map *map = self->map;
    rota_session *own = map->sessions ? map->sessions[index] : NULL;
    if (self->batcher->remote)
        return own ? own : map->session;
    return own == map->session ? NULL : own;
}

static rota_status submit(rota_mapper *self, size_t index, rota_error *error) {
    const rota_map *map = self->map;
    ROTA_TRY(place_request(self, index, error));
    flight *request = self->free;
    request->index = index;
    request->is_dropped = false;
    ROTA_TRY(rota_batcher_book(
        self->batcher, &self->request,
        ROTA_BATCHER_REQUEST(.data = request, .deadline = map->deadline,
                             .max_steps = map->max_steps, .on_step = map->on_step ? on_step : NULL,
                             .complete = on_complete, .session = session_of(self, index)),
        ROTA_NO_WAIT, &request->handle, error));
    self->free = request->next_free;
    self->in_flight++;
    return ROTA_OK;
}

static rota_status run_until_stopped(rota_mapper *self, rota_error *error) {
    const rota_map *map = self->map;
    for (size_t next = 0;;) {
        for (; next < map->count && self->in_flight < self->most_in_flight; next++)
            if (!map->has_ended[next])
                ROTA_TRY(submit(self, next, error));
        if (self->in_flight == 0)
            return ROTA_OK;
        rota_driver_run(self->driver,
                        self->batcher->remote ? rota_after(ROTA_CANCEL_POLL_NS) : ROTA_NO_DEADLINE);
        if (self->is_stopped || (map->on_turn && !map->on_turn(map->context, self->ended)) ||
            rota_is_cancelled(map->cancel))
            return rota_has_passed(map->deadline)
                       ? rota_fail(error, ROTA_EXPIRED, "the deadline passed")
                       : rota_fail(error, ROTA_CANCELLED, "the map was stopped");
    }
}

static rota_status begin_run(rota_mapper *self, const rota_map *map, rota_error *error) {
    const rota_entry *entry;
    ROTA_TRY(rota_find_request_entry(self->program, map->entry ? map->entry->name : NULL, &entry,
                                     error));
    if (!map->each_sizes)
        ROTA_TRY(rota_check_sizes(entry, &map->sizes, error));
    for (size_t i = 0, inputs = entry->inputs.count; !map->places && i < port_count(entry); i++)
        self->strides[i] = rota_true_size(
            entry, i < inputs ? &entry->inputs.items[i] : &entry->outputs.items[i - inputs],
            &map->sizes);
    self->request = (rota_arguments){entry, (const void **)self->addresses,
                                     self->addresses + entry->inputs.count, map->sizes};
    self->most_in_flight = entry->writes_state && !map->sessions ? 1 : entry->most_rows;
    self->map = map;
    self->ended = 0;
    self->is_stopped = false;
    return ROTA_OK;
}

static void end_run(rota_mapper *self) {
    self->is_stopped = true;
    for (size_t i = 0; self->in_flight > 0 && i < self->capacity; i++)
        rota_group_cancel(rota_mapper_group(self), self->flights[i].handle);
    while (self->in_flight > 0)
        rota_driver_run(self->driver, ROTA_NO_DEADLINE);
}

rota_status rota_mapper_run(rota_mapper *self, const rota_map *map, rota_error *error) {
    ROTA_TRY(begin_run(self, map, error));
    const rota_entry *entry = self->request.entry;
    rota_local_step *local = &self->batcher->local;
    rota_session *shared = entry->reads_state && !self->batcher->remote ? map->session : NULL;
    if (shared)
        ROTA_TRY(rota_session_enter(shared, self->program, entry->writes_state, error));
    local->shared = shared;
    local->cancel = map->cancel;
    self->batcher->refuses_state = map->omits_sessions;
    rota_status status = run_until_stopped(self, error);
    end_run(self);
    self->batcher->refuses_state = false;
    local->cancel = NULL;
    if (shared)
        rota_session_leave(shared, entry->writes_state);
    return status;
}
