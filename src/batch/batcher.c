#include "batch/batcher.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/sized.h"
#include "batch/group.h"
#include "program/instance.h"

#include <stdlib.h>

/* The driver is in the step, so it is from there that it hears of cancels. */
static bool is_step_unwanted(void *context) {
    rota_batcher *self = context;
    const rota_hand_in *hand_in = &self->group->hand_in;
    if (atomic_load_explicit(&hand_in->wishes, memory_order_relaxed) & ROTA_WISH_CANCEL)
        return true;
    if (!atomic_load_explicit(&hand_in->flagged, memory_order_relaxed))
        return false;
    size_t gone = 0;
    for (size_t place = self->stepping.first; place < self->stepping.end; place++) {
        const rota_seat *seat = self->group->vector.seats[place];
        gone += atomic_load_explicit(&seat->word, memory_order_relaxed) & ROTA_FLAG_CANCEL ||
                rota_has_passed(seat->deadline);
    }
    if (gone > 0 && self->stops_for_leavers && !self->stop_at)
        self->stop_at = rota_after(rota_leaver_grace(self));
    return gone == self->stepping.end - self->stepping.first || (gone > 0 && self->stops_for_any) ||
           rota_has_passed(self->stop_at);
}

static rota_call_options prepare_step(const rota_batcher *self, const rota_member *members,
                                      size_t count) {
    rota_call_options options = {sizeof options, ROTA_NO_WAIT, self->cancel};
    rota_deadline first = ROTA_NO_DEADLINE;
    for (size_t i = 0; i < count; i++) {
        options.deadline = rota_before_step(&members[i], options.deadline);
        first = rota_earlier(first, ((rota_booking *)members[i].data)->deadline);
    }
    if (self->stops_for_any)
        options.deadline = first;
    else if (self->stops_for_leavers && first)
        options.deadline =
            rota_earlier(options.deadline, rota_add_capped(first, rota_leaver_grace(self)));
    if (!self->program->main->is_batched && self->program->state.count > 0) {
        /* A call that can be stopped has to save the state first, and one in place cannot. */
        options.cancel = NULL;
        if (self->ends_at_a_stop ? rota_must_finish(self->program) : self->program->in_place)
            options.deadline = ROTA_NO_DEADLINE;
    }
    return options;
}

static rota_status step(void *context, rota_member *members, size_t count, rota_error *error) {
    (void)error;
    rota_batcher *self = context;
    rota_member_range range = self->stepping = rota_choose_members(members, count);
    self->stop_at = ROTA_NO_DEADLINE;
    uint64_t began = self->stops_for_leavers ? rota_now() : 0;
    rota_call_options options = prepare_step(self, members + range.first, range.end - range.first);
    rota_roster_step(self->roster, members + range.first, range.end - range.first, &options);
    if (began && members[range.first].verdict != ROTA_ERROR)
        rota_time_step(self, began);
    for (size_t i = 0; i < count; i++) {
        /* One that was stopped goes on, unless the group finds that it has gone. */
        bool goes_on = rota_was_stopped(&members[i]) && !rota_is_cancelled(self->cancel);
        if (i < range.first || i >= range.end || (goes_on && self->stops_for_leavers))
            rota_sit_out(&members[i]);
        else if (goes_on && self->stops_for_any)
            rota_run_again(&members[i]);
        else
            rota_after_step(&members[i]);
    }
    return ROTA_OK;
}

static void note_leaver(void *context, const void *data) {
    ((rota_batcher *)context)->leaving = *(const rota_booking *)data;
}

static void complete(void *context, const rota_result *result) {
    rota_batcher *self = context;
    rota_booking *booking = &self->leaving;
    if (self->remote)
        self->remote->note_end(self->remote, booking);
    /* A remote step copies, so no operation ever has the caller's buffers. */
    rota_result theirs = {booking->data, result->handle, result->status, result->message,
                          result->steps - booking->sat_out};
    if (booking->complete)
        booking->complete(&theirs);
}

static rota_status make_bookings(rota_batcher *self, rota_error *error) {
    const rota_entry *batching = self->program->main;
    size_t capacity = self->group->options.capacity;
    size_t ports = batching->inputs.count + batching->outputs.count;
    self->bookings = rota_arena_alloc(&self->arena, capacity, sizeof *self->bookings);
    void **addresses = rota_arena_alloc(&self->arena, capacity * ports, sizeof *addresses);
    if (!self->bookings || !addresses)
        return rota_fail_memory(error);
    for (size_t i = 0; i < capacity; i++, addresses += ports)
        self->bookings[i].order = (rota_member_order){
            {batching, (const void **)addresses, addresses + batching->inputs.count}};
    return ROTA_OK;
}

static rota_status make_roster(rota_batcher *self, rota_pool *pool, rota_error *error) {
    const rota_program *program = self->program;
    ROTA_TRY(
        rota_roster_create(self->program, pool, program->main->most_rows, &self->roster, error));
    self->stop_test = (rota_stop_test){is_step_unwanted, self};
    self->stops_for_any = rota_stops_for_any(program);
    self->stops_for_leavers =
        program->kind == ROTA_KIND_ITERATIVE && rota_program_may_not_end(program);
    if (rota_program_may_not_end(program) && !(program->in_place && rota_keeps_state(program)))
        rota_roster_instance(self->roster)->stop_test = &self->stop_test;
    return ROTA_OK;
}

static rota_status prepare(rota_batcher *self, const rota_batcher_options *options,
                           rota_error *error) {
    static const rota_batcher_options defaults = {sizeof defaults};
    options = options ? options : &defaults;
    ROTA_TRY(rota_check_options(rota_batcher_options, options, error));
    const rota_remote_step *remote = self->remote;
    if (!self->program->main)
        return rota_fail(error, ROTA_INVALID,
                         "the program has several entries, and none is named \"main\"");
    if (!remote)
        ROTA_TRY(make_roster(self, options->pool, error));
    const rota_entry *batching = self->program->main;
    size_t largest = batching->most_rows;
    size_t most_active = options->most_active ? rota_min(options->most_active, largest) : largest;
    ROTA_TRY(rota_group_create(
        ROTA_GROUP_OPTIONS(.driver = options->driver, .weight = options->weight,
                           .capacity = options->capacity, .most_active = (uint32_t)most_active,
                           .ageing_ns = options->ageing_ns, .linger_ns = options->linger_ns,
                           .context = self, .step = remote ? NULL : step, .complete = complete,
                           .start = remote ? remote->start : NULL,
                           .collect = remote ? remote->collect : NULL,
                           .hint_cancel = remote ? remote->hint_cancel : NULL),
        &self->group, error));
    self->group->note_leaver = note_leaver;
    return make_bookings(self, error);
}

rota_status rota_batcher_create_with(rota_program *program, rota_remote_step *remote,
                                     const rota_batcher_options *options, rota_batcher **created,
                                     rota_error *error) {
    *created = NULL;
    rota_batcher *self = calloc(1, sizeof *self);
    if (!self) {
        if (remote)
            remote->destroy(remote);
        return rota_fail_memory(error);
    }
    rota_program_retain(program);
    self->program = program;
    self->remote = remote;
    self->cancel = &self->is_going;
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
    rota_cancel_request(&self->is_going);
    rota_group_destroy(self->group);
    if (self->remote)
        self->remote->destroy(self->remote);
    rota_roster_destroy(self->roster);
    rota_arena_free(&self->arena);
    rota_program_release(self->program);
    free(self);
}

rota_group *rota_batcher_group(rota_batcher *self) {
    return self ? self->group : NULL;
}

rota_status rota_batcher_submit(rota_batcher *self, const rota_tensor *inputs, size_t input_count,
                                const rota_tensor *outputs, size_t output_count,
                                const rota_batcher_request *request, rota_deadline until,
                                rota_handle *handle, rota_error *error) {
    if (!self || !request)
        return rota_fail(error, ROTA_INVALID, "the %s is null", self ? "request" : "batcher");
    ROTA_TRY(rota_check_options(rota_batcher_request, request, error));
    if (!request->complete && !request->signal.timeline)
        return rota_fail(
            error, ROTA_INVALID,
            "nothing would tell when the request ends: give it `complete` or `signal`");
    const rota_entry *batching = self->program->main;
    ROTA_TRY(rota_check_tensors(&batching->inputs, inputs, input_count, "input", error));
    ROTA_TRY(rota_check_tensors(&batching->outputs, outputs, output_count, "output", error));

    rota_seat *seat;
    ROTA_TRY(
        rota_group_reserve(self->group,
                           ROTA_REQUEST(.priority = request->priority,
                                        .deadline = request->deadline, .signal = request->signal),
                           until, &seat, error));
    rota_booking *booking = seat->data = &self->bookings[seat - self->group->hand_in.seats];
    for (size_t i = 0; i < batching->inputs.count; i++)
        booking->order.arguments.inputs[i] = inputs[i].data;
    for (size_t i = 0; i < batching->outputs.count; i++)
        booking->order.arguments.outputs[i] = outputs[i].data;
    booking->order.steps = 0;
    uint64_t max_steps = request->max_steps ? request->max_steps : UINT64_MAX;
    *booking = (rota_booking){booking->order,    request->data,
                              request->deadline, rota_min(max_steps, batching->max_steps),
                              request->on_step,  request->complete};
    rota_group_post(self->group, seat, handle);
    return ROTA_OK;
}
