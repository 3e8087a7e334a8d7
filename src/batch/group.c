/* A group as other threads see it. */
#include "batch/group.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/sized.h"
#include "timeline/timeline.h"

#include <inttypes.h>
#include <stdlib.h>

/* So that a rank, which is a time plus 2,000 of these, fits a word. It is over 50 days. */
#define LONGEST_AGEING ((uint64_t)1 << 52)

static rota_status check_options(const rota_group_options *options, rota_error *error) {
    if (!options)
        return rota_fail(error, ROTA_INVALID, "the options are null");
    ROTA_TRY(rota_check_options(rota_group_options, options, error));
    if (options->step ? options->start || options->collect || options->perform
                      : !options->start || !options->collect)
        return rota_fail(error, ROTA_INVALID, "give either `step`, or `start` and `collect`");
    uint32_t most = (uint32_t)rota_max(options->capacity, options->most_active);
    if (most > ROTA_MAX_CAPACITY)
        return rota_fail(error, ROTA_LIMIT, "%u requests is past a group's limit of %d", most,
                         ROTA_MAX_CAPACITY);
    if (options->weight > ROTA_MAX_WEIGHT)
        return rota_fail(error, ROTA_LIMIT, "a weight of %u is past the limit of %d",
                         options->weight, ROTA_MAX_WEIGHT);
    return ROTA_OK;
}

static rota_group_options with_defaults(rota_group_options options) {
    if (!options.capacity)
        options.capacity = (uint32_t)rota_max(options.most_active, 1024);
    if (!options.most_active || options.most_active > options.capacity)
        options.most_active = options.capacity;
    if (!options.weight)
        options.weight = 1;
    options.ageing_ns = options.ageing_ns ? rota_min(options.ageing_ns, LONGEST_AGEING) : 100000000;
    return options;
}

static bool make_lanes(rota_group *group) {
    const rota_group_layer *layer = &group->layer;
    TAILQ_INIT(&group->turns);
    if (!(group->lane = group->lanes = rota_zeroed_lines(layer->lane_count, sizeof(rota_lane))))
        return false;
    for (size_t i = 0; i < layer->lane_count; i++) {
        rota_lane *lane = &group->lanes[i];
        size_t most = group->options.most_active;
        if (layer->most_active)
            most = rota_min(most, layer->most_active(group->options.context, i));
        lane->most_active = (uint32_t)most;
        lane->vector.first_hole = UINT32_MAX;
        /* Between steps, each member may leave a hole and be resumed at the end. A null follows. */
        lane->vector.seats = calloc(2 * most + 1, sizeof(rota_seat *));
        lane->vector.members = rota_zeroed_lines(most, sizeof(rota_member));
        if (!lane->vector.seats || !lane->vector.members)
            return false;
    }
    return true;
}

static rota_status prepare(rota_group *group, rota_error *error) {
    rota_group_options *options = &group->options;
    if (!rota_hand_in_init(&group->hand_in, options->capacity) || !make_lanes(group))
        return rota_fail_memory(error);
    ROTA_TRY(rota_timeline_create(0, NULL, &group->life, error));
    ROTA_TRY(rota_offload_init(group, error));
    if (!options->driver) {
        ROTA_TRY(rota_driver_create(NULL, &options->driver, error));
        group->owns_driver = true;
    }
    return rota_driver_adopt(options->driver, group, error);
}

static void free_group(rota_group *group) {
    if (group->owns_driver)
        rota_driver_destroy(group->options.driver);
    if (group->fork_depth == rota_fork_depth())
        rota_offload_free(group);
    rota_timeline_release(group->life);
    rota_hand_in_free(&group->hand_in);
    for (size_t i = 0; group->lanes && i < group->layer.lane_count; i++) {
        free(group->lanes[i].vector.members);
        free(group->lanes[i].vector.seats);
    }
    free(group->lanes);
    free(group);
}

ROTA_COLD rota_status rota_group_create_with(const rota_group_options *options,
                                             const rota_group_layer *layer, rota_group **created,
                                             rota_error *error) {
    *created = NULL;
    ROTA_TRY(check_options(options, error));
    rota_group *group = rota_zeroed_lines(1, sizeof *group);
    if (!group)
        return rota_fail_memory(error);
    group->options = with_defaults(*options);
    group->layer = *layer;
    group->fork_depth = rota_fork_depth();
    rota_status status = prepare(group, error);
    if (status == ROTA_OK)
        *created = group;
    else
        free_group(group);
    return status;
}

rota_status rota_group_create(const rota_group_options *options, rota_group **created,
                              rota_error *error) {
    return rota_group_create_with(options, &(rota_group_layer){.lane_count = 1}, created, error);
}

static bool is_inherited(const rota_group *group) {
    return group->fork_depth != rota_fork_depth();
}

void rota_group_destroy(rota_group *group) {
    if (!group)
        return;
    rota_driver *driver = group->options.driver;
    if (!is_inherited(group)) {
        rota_hand_in_wish(&group->hand_in, ROTA_WISH_CANCEL | ROTA_WISH_LEAVE);
        rota_driver_wake(driver);
        rota_deadline patience = driver->has_thread ? ROTA_NO_DEADLINE : ROTA_NO_WAIT;
        while (rota_timeline_wait(group->life, ROTA_GROUP_DETACHED, patience, NULL) != ROTA_OK)
            rota_driver_run(driver, ROTA_NO_DEADLINE);
    }
    free_group(group);
    rota_driver_release(driver);
}

static rota_status check_request(const rota_group *group, const rota_request *request,
                                 rota_error *error) {
    if (!request)
        return rota_fail(error, ROTA_INVALID, "the request is null");
    ROTA_TRY(rota_check_options(rota_request, request, error));
    if (request->priority > ROTA_MAX_PRIORITY || request->priority < -ROTA_MAX_PRIORITY)
        return rota_fail(error, ROTA_INVALID, "priority %d is not from -%d to %d",
                         request->priority, ROTA_MAX_PRIORITY, ROTA_MAX_PRIORITY);
    if (group->options.budget && request->charge > group->options.budget)
        return rota_fail(error, ROTA_LIMIT,
                         "a charge of %" PRIu64 " can never fit the group's budget of %" PRIu64,
                         request->charge, group->options.budget);
    if (request->signal.timeline)
        ROTA_TRY(rota_check_signal(request->signal, error));
    if (is_inherited(group))
        return rota_fail(error, ROTA_CLOSED, "the group belongs to the parent of this process");
    return ROTA_OK;
}

/* Whether room can come only after this thread has gone on. */
static bool would_wait_for_itself(const rota_group *group) {
    for (const rota_driver *driver = rota_running_driver; driver; driver = driver->outer)
        if (driver == group->options.driver)
            return true;
    return group->offload.has_helper && pthread_equal(group->offload.helper, pthread_self());
}

static rota_status take_seat(rota_group *group, rota_deadline until, rota_seat **seat,
                             rota_error *error) {
    rota_status status = rota_hand_in_take(&group->hand_in, seat);
    if (status == ROTA_FULL && until != ROTA_NO_WAIT && !would_wait_for_itself(group))
        status = rota_hand_in_await(&group->hand_in, until, seat);
    if (status == ROTA_FULL)
        return rota_fail(error, ROTA_FULL, "the group is full");
    return status == ROTA_OK ? ROTA_OK : rota_fail(error, ROTA_CLOSED, "the group is closed");
}

rota_status rota_group_reserve(rota_group *group, const rota_request *request, rota_deadline until,
                               rota_seat **reserved, rota_error *error) {
    rota_status status = check_request(group, request, error);
    if (status == ROTA_OK)
        status = take_seat(group, until, reserved, error);
    if (status != ROTA_OK) {
        atomic_fetch_add_explicit(&group->hand_in.rejected, 1, memory_order_relaxed);
        return status;
    }
    rota_seat *seat = *reserved;
    seat->data = request->data;
    seat->charge = group->options.budget ? request->charge : 0;
    seat->deadline = request->deadline;
    seat->signal = request->signal;
    seat->priority = request->priority;
    rota_timeline_retain(seat->signal.timeline);
    return ROTA_OK;
}

void rota_group_post(rota_group *group, rota_seat *seat, rota_handle *handle) {
    if (handle)
        *handle = rota_seat_handle(seat);
    rota_hand_in_post(&group->hand_in, seat);
    rota_driver_wake(group->options.driver);
}

rota_status rota_group_submit(rota_group *group, const rota_request *request, rota_deadline until,
                              rota_handle *handle, rota_error *error) {
    if (!group)
        return rota_fail(error, ROTA_INVALID, "the group is null");
    rota_seat *seat;
    ROTA_TRY(rota_group_reserve(group, request, until, &seat, error));
    rota_group_post(group, seat, handle);
    return ROTA_OK;
}

static bool flag(rota_group *group, rota_handle handle, unsigned which) {
    if (!group || is_inherited(group) || !rota_hand_in_flag(&group->hand_in, handle, which))
        return false;
    rota_driver_wake(group->options.driver);
    return true;
}

bool rota_group_cancel(rota_group *group, rota_handle handle) {
    return flag(group, handle, ROTA_FLAG_CANCEL);
}

bool rota_group_resume(rota_group *group, rota_handle handle) {
    return flag(group, handle, ROTA_FLAG_RESUME);
}

rota_point rota_group_close(rota_group *group, rota_closing how) {
    if (!group)
        return (rota_point){0};
    if (is_inherited(group))
        return (rota_point){group->life, 0};
    rota_hand_in_wish(&group->hand_in, how == ROTA_DRAIN ? ROTA_WISH_CLOSE : ROTA_WISH_CANCEL);
    rota_driver_wake(group->options.driver);
    return (rota_point){group->life, ROTA_GROUP_FINISHED};
}

static uint64_t count_queued(const rota_group *group) {
    for (;;) {
        uint64_t dequeued = group->tallies.dequeued;
        uint64_t accepted = rota_hand_in_accepted(&group->hand_in);
        if (dequeued == group->tallies.dequeued)
            return accepted - dequeued;
    }
}

rota_status rota_group_get_stats(const rota_group *group, rota_group_stats *stats,
                                 rota_error *error) {
    if (!group)
        return rota_fail(error, ROTA_INVALID, "the group is null");
    const rota_tallies *tallies = &group->tallies;
    uint64_t iterations = tallies->iterations;
    rota_group_stats all = {
        .queued = count_queued(group),
        .ready = tallies->ready,
        .blocked = tallies->blocked,
        .reserved = tallies->reserved,
        .iterations = iterations,
        .completed = tallies->completed,
        .cancelled = tallies->cancelled,
        .failed = tallies->failed,
        .expired = tallies->expired,
        .rejected = group->hand_in.rejected,
        .preempted = tallies->preempted,
        .largest_vector = tallies->largest_vector,
        .mean_vector = iterations ? (double)tallies->member_steps / (double)iterations : 0,
        .offloads = tallies->offloads,
        .offload_timeouts = tallies->offload_timeouts,
        .offload_errors = tallies->offload_errors,
        .hand_ins = tallies->hand_ins,
    };
    return rota_fill_sized(stats, &all, sizeof all, "rota_group_stats", error);
}
