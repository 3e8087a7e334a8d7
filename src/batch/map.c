#include "batch/map.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/tuning.h"
#include "batch/batcher.h"
#include "program/program.h"

#include <stdlib.h>

/* A request in flight, or a free place for one. */
typedef struct flight {
    rota_mapper *mapper;
    struct flight *next_free;
    rota_handle handle;
    size_t index;
} flight;

struct rota_mapper {
    rota_driver *driver;
    rota_batcher *batcher;
    rota_program *program; /* by which the stacks are laid out */
    rota_tensor *tensors;
    flight *flights, *free;
    size_t capacity;

    const rota_map *map;
    size_t in_flight, ended;
    bool is_stopped;
};

static rota_status prepare(rota_mapper *self, rota_program *program, rota_batcher_maker *make,
                           void *source, rota_error *error) {
    /* The batch is topped up between every two steps, so nothing needs to queue. */
    const rota_entry *batching = program->main;
    self->capacity = batching ? batching->most_rows : 1;
    ROTA_TRY(
        rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &self->driver, error));
    ROTA_TRY(make(
        source, ROTA_BATCHER_OPTIONS(.driver = self->driver, .capacity = (uint32_t)self->capacity),
        &self->batcher, error));
    self->batcher->ends_at_a_stop = true;
    self->tensors =
        calloc(rota_program_input_count(program) + rota_program_output_count(program) + 1,
               sizeof *self->tensors);
    self->flights = calloc(self->capacity, sizeof *self->flights);
    if (!self->tensors || !self->flights)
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
    free(self->tensors);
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

static void on_complete(const rota_result *result) {
    flight *request = result->data;
    rota_mapper *self = request->mapper;
    const rota_map *map = self->map;
    request->next_free = self->free;
    self->free = request;
    self->in_flight--;
    bool was_cut_short = result->status == ROTA_CANCELLED ||
                         (result->status == ROTA_EXPIRED && rota_has_passed(map->deadline));
    if (was_cut_short || (result->status != ROTA_OK && self->is_stopped)) {
        self->is_stopped = true;
        return;
    }
    map->has_ended[request->index] = true;
    self->ended++;
    if (result->status != ROTA_OK && map->on_failure)
        self->is_stopped =
            !map->on_failure(map->context, request->index, result->status, result->message);
}

static rota_status submit(rota_mapper *self, size_t index, rota_error *error) {
    const rota_map *map = self->map;
    const rota_entry *batching = self->program->main;
    size_t inputs = batching->inputs.count;
    for (size_t i = 0; i < inputs + batching->outputs.count; i++) {
        const rota_buffer *port =
            i < inputs ? &batching->inputs.items[i] : &batching->outputs.items[i - inputs];
        char *data = port->size ? (char *)map->stacks[i] + index * port->size : NULL;
        self->tensors[i] = (rota_tensor){port->port.type, data};
    }
    flight *request = self->free;
    request->index = index;
    ROTA_TRY(rota_batcher_submit(
        self->batcher, self->tensors, inputs, self->tensors + inputs, batching->outputs.count,
        ROTA_BATCHER_REQUEST(.data = request, .deadline = map->deadline,
                             .max_steps = map->max_steps, .on_step = map->on_step ? on_step : NULL,
                             .complete = on_complete),
        ROTA_NO_WAIT, &request->handle, error));
    self->free = request->next_free;
    self->in_flight++;
    return ROTA_OK;
}

static rota_status run_until_stopped(rota_mapper *self, rota_error *error) {
    const rota_map *map = self->map;
    for (size_t next = 0;;) {
        for (; next < map->count && self->free; next++)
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

rota_status rota_mapper_run(rota_mapper *self, const rota_map *map, rota_error *error) {
    self->map = map;
    self->ended = 0;
    self->is_stopped = false;
    self->batcher->cancel = map->cancel;
    rota_status status = run_until_stopped(self, error);
    self->is_stopped = true;
    for (size_t i = 0; self->in_flight > 0 && i < self->capacity; i++)
        rota_group_cancel(rota_mapper_group(self), self->flights[i].handle);
    while (self->in_flight > 0)
        rota_driver_run(self->driver, ROTA_NO_DEADLINE);
    self->batcher->cancel = NULL;
    return status;
}
