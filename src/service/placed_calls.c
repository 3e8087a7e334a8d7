#include "service/placed_calls.h"

#include "base/checked.h"
#include "fleet/hosted_calls.h"

#include <stdlib.h>

static bool is_direct(const executor_call *given) {
    return !given->entry->reads_state && !given->entry->writes_state && !given->session.id.size &&
           !given->sets_run_input;
}

static void refuse(executor_call *given, rota_status status, const char *cause) {
    rota_error_set(&given->outcome, status, "%s", cause);
    given->on_end(given);
}

/* Calls that run here */

typedef struct direct_call {
    call_router *router;
    call_rows rows;
    row items[];
} direct_call;

static void show_direct_step(call_rows *rows, size_t index, uint64_t step) {
    rows->call->on_step(rows->call, index, step);
}

static void end_direct_call(call_rows *rows) {
    direct_call *self = ROTA_CONTAINER(rows, direct_call, rows);
    executor_call *given = rows->call;
    self->router->direct_rows -= given->rows;
    free(self);
    given->on_end(given);
}

/* A member that is cut off may have missed an upgrade, and so refuses these too. */
static void run_directly(call_router *router, executor_call *given) {
    const char *refusal = hosted_get_status(router->hosted).refusal;
    direct_call *self = refusal ? NULL : calloc(1, sizeof *self + given->rows * sizeof(row));
    if (!(given->own = self)) {
        refuse(given, refusal ? ROTA_CLOSED : ROTA_NO_MEMORY, refusal ? refusal : "out of memory");
        return;
    }
    self->router = router;
    self->rows = (call_rows){&router->runner, given, self->items,
                             given->on_step ? show_direct_step : NULL, end_direct_call};
    router->direct_rows += given->rows;
    start_rows(&self->rows, NULL);
}

/* Calls that go to the owner */

typedef struct forwarded_call forwarded_call;

typedef struct forwarded_row {
    forwarded_call *of;
    submitted_call *submitted; /* null unless it is under way */
} forwarded_row;

struct forwarded_call {
    executor_call *given;
    size_t pending;
    uint64_t began;
    forwarded_row rows[];
};

static void cancel_rows(const forwarded_call *self) {
    for (size_t i = 0; i < self->given->rows; i++)
        if (self->rows[i].submitted)
            hosted_cancel(self->rows[i].submitted);
}

static void fail_row(forwarded_call *self, size_t index, const rota_error *cause) {
    executor_call *given = self->given;
    if (given->outcome.status != ROTA_OK)
        return;
    given->outcome = *cause;
    if (given->rows > 1 && cause->status == ROTA_FAILED)
        rota_error_prefix(&given->outcome, "row %zu", index);
    cancel_rows(self);
}

static void release_row(forwarded_call *self) {
    executor_call *given = self->given;
    if (--self->pending > 0)
        return;
    free(self);
    given->on_end(given);
}

static void show_step(void *context, step_output made) {
    const forwarded_row *stepped = context;
    executor_call *given = stepped->of->given;
    size_t index = (size_t)(stepped - stepped->of->rows);
    if (given->outcome.status != ROTA_OK)
        return;
    unpack_outputs(given, index, made.outputs->data);
    given->on_step(given, index, made.number);
}

static void take_reply(executor_call *given, size_t index, const placed_call *answered) {
    const frame *reply = &answered->reply;
    if (reply->is_whole)
        unpack_outputs(given, index, reply->parts[0]->data);
    for (size_t i = 0; !reply->is_whole && i < given->entry->outputs.count; i++)
        unpack_output(given->entry->program, reply, i, given->outputs[i]);
    if (given->on_step)
        given->on_step(given, index, rota_max(answered->stream.last, 1));
}

/* If another machine ran it, or a frame was made for it, only the whole trip is known. */
static void time_row(const forwarded_call *self, const placed_call *answered) {
    step_span span = answered->span.began ? answered->span : (step_span){self->began, rota_now()};
    rota_step_meter *meter = &self->given->meter;
    meter->note(meter, &(rota_metered_step){span.began, span.ended, .is_first = true});
}

static void end_row(void *context, const placed_call *answered) {
    forwarded_row *ended = context;
    forwarded_call *self = ended->of;
    executor_call *given = self->given;
    size_t index = (size_t)(ended - self->rows);
    ended->submitted = NULL;
    given->is_provisional |= answered->is_provisional;
    if (answered->outcome.status == ROTA_OK && !given->sets_run_input)
        time_row(self, answered);
    if (answered->outcome.status != ROTA_OK)
        fail_row(self, index, &answered->outcome);
    else if (given->outcome.status == ROTA_OK && !given->sets_run_input)
        take_reply(given, index, answered);
    release_row(self);
}

/* All but its data. */
static placed_input input_of(const executor_call *given) {
    placed_input made = {.kind = SETS_RUN_INPUT};
    if (!given->sets_run_input)
        made =
            (placed_input){.entry = given->entry,
                           given->session,
                           fingerprint_of(given->entry, &given->sizes, &given->session.id),
                           .streams = given->on_step && given->entry->kind == ROTA_KIND_ITERATIVE};
    if (given->client) {
        made.client = client_id_of(given->client);
        made.sequence = given->sequence;
    }
    return made;
}

static void forward(const call_router *router, executor_call *given) {
    forwarded_call *self = given->own = calloc(1, sizeof *self + given->rows * sizeof *self->rows);
    if (!self) {
        refuse(given, ROTA_NO_MEMORY, "out of memory");
        return;
    }
    *self = (forwarded_call){given, 1, rota_now()};
    hosted_call wanted = {input_of(given), given->priority, given->deadline, show_step, end_row};
    for (size_t i = 0; i < given->rows && given->outcome.status == ROTA_OK; i++) {
        rota_error error;
        self->rows[i].of = self;
        wanted.context = &self->rows[i];
        wanted.input.data = pack_inputs(given, i);
        if (hosted_submit(router->hosted, &wanted, &self->rows[i].submitted, &error) == ROTA_OK)
            self->pending++;
        else
            fail_row(self, i, &error);
    }
    release_row(self);
}

void route_call(call_router *self, executor_call *given) {
    if (is_direct(given))
        run_directly(self, given);
    else
        forward(self, given);
}

void cancel_routed_call(executor_call *given) {
    if (is_direct(given))
        fail_rows(&((direct_call *)given->own)->rows,
                  &(rota_error){ROTA_CANCELLED, "the request was cancelled"});
    else
        cancel_rows(given->own);
}
