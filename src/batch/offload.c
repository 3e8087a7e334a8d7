/* Split steps: one operation's start, its end, and what follows if it does not end in time. */
#include "base/checked.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/wait.h"
#include "batch/group.h"
#include "timeline/watch.h"

#include <fcntl.h>

static void *help(void *argument) {
    rota_group *group = argument;
    rota_offload *offload = &group->offload;
    for (uint64_t turn = 1;; turn++) {
        if (rota_timeline_wait(offload->asked, turn, ROTA_NO_DEADLINE, NULL) != ROTA_OK)
            return NULL;
        group->options.perform(group->options.context, group->lane->vector.members, offload->count);
        rota_timeline_signal(offload->performed, turn, NULL);
    }
}

rota_status rota_offload_init(rota_group *group, rota_error *error) {
    rota_offload *offload = &group->offload;
    if (!group->options.perform)
        return ROTA_OK;
    ROTA_TRY(rota_timeline_create(0, NULL, &offload->asked, error));
    ROTA_TRY(rota_timeline_create(0, NULL, &offload->performed, error));
    ROTA_TRY(rota_thread_start(&offload->helper, "rota-helper", help, group, error));
    offload->has_helper = true;
    return ROTA_OK;
}

static rota_status hold_fd(rota_group *group, rota_error *error) {
    rota_offload *offload = &group->offload;
    offload->given_fd = offload->operation.fd;
    offload->fd_events = 0;
    int fd = offload->operation.fd = fcntl(offload->given_fd, F_DUPFD_CLOEXEC, 0);
    if (fd >= 0 && rota_driver_listen(group->options.driver, fd, &offload->fd_events))
        return ROTA_OK;
    rota_error_set_errno(error, "cannot poll descriptor %d", offload->given_fd);
    if (fd >= 0)
        close(fd);
    return ROTA_SYSTEM;
}

static rota_status hold_fence(rota_group *group, rota_error *error) {
    rota_offload *offload = &group->offload;
    rota_point *point = &offload->operation.point;
    switch (offload->operation.fence) {
    case ROTA_ON_FD:
        return hold_fd(group, error);
    case ROTA_ON_HELPER:
        if (!offload->has_helper)
            return rota_fail(error, ROTA_INVALID, "the group has no `perform` for its helper");
        *point = (rota_point){offload->performed, ++offload->performances};
        rota_timeline_signal(offload->asked, point->value, NULL);
        break;
    case ROTA_ON_POINT:
        if (!point->timeline)
            return rota_fail(error, ROTA_INVALID, "the operation's point has no timeline");
        if (point->timeline->kind == ROTA_SHARED_TIMELINE)
            ROTA_TRY(rota_timeline_check_waiter(point->timeline, "hearing other processes", error));
        break;
    default:
        return rota_fail(error, ROTA_INVALID, "%d is no kind of fence", offload->operation.fence);
    }
    rota_timeline_retain(point->timeline);
    return ROTA_OK;
}

static void drop_fence(rota_group *group) {
    rota_offload *offload = &group->offload;
    if (offload->operation.fence == ROTA_ON_FD) {
        rota_driver_unlisten(group->options.driver, offload->operation.fd);
        close(offload->operation.fd);
    } else {
        rota_timepoint_cancel(&offload->timepoint);
        offload->is_watched = false;
        rota_timeline_release(offload->operation.point.timeline);
    }
}

static void reclaim(rota_group *group, bool is_safe) {
    group->offload.state = ROTA_OFFLOAD_NONE;
    if (group->options.reclaim)
        group->options.reclaim(group->options.context, is_safe);
}

static void collect_finished(rota_group *group) {
    rota_offload *offload = &group->offload;
    rota_member *members = group->lane->vector.members;
    offload->state = ROTA_OFFLOAD_NONE;
    rota_error error;
    rota_step_clear(&error);
    rota_status status = group->options.collect(group->options.context, members, offload->count,
                                                ROTA_OPERATION_FINISHED, &error);
    for (uint32_t place = 0; offload->has_doomed && place < offload->count; place++) {
        rota_status doom = group->lane->vector.seats[place]->doom;
        rota_member *member = &members[place];
        if (doom && (member->verdict == ROTA_CONTINUE || member->verdict == ROTA_BLOCKED)) {
            member->verdict = ROTA_ERROR;
            member->status = doom;
            member->message = "the request's deadline passed"; /* a cancel brings its own words */
        }
    }
    rota_step_judge(group, offload->count, status, error.message);
}

static void give_up(rota_group *group, rota_ending ending, rota_error *cause) {
    rota_status status = cause->status;
    group->offload.state = ROTA_OFFLOAD_GIVEN_UP;
    if (ending != ROTA_OPERATION_ABORTED)
        rota_tally_add(ending == ROTA_OPERATION_LOST ? &group->tallies.offload_errors
                                                     : &group->tallies.offload_timeouts,
                       1);
    group->options.collect(group->options.context, group->lane->vector.members,
                           group->offload.count, ending, cause);
    rota_step_judge(group, group->offload.count, cause->status ? cause->status : status,
                    cause->message);
}

static void set_deadline(rota_offload *offload, rota_moment *now) {
    uint64_t timeout = offload->operation.timeout_ns;
    offload->deadline = timeout ? rota_add_capped(rota_moment_get(now), timeout) : ROTA_NO_DEADLINE;
}

void rota_offload_start(rota_group *group, uint32_t count) {
    rota_offload *offload = &group->offload;
    offload->operation = (rota_operation){.fd = -1, .timeout_ns = group->options.timeout_ns};
    offload->count = count;
    offload->has_doomed = false;
    rota_error error;
    rota_step_clear(&error);
    rota_status status = group->options.start(group->options.context, group->lane->vector.members,
                                              count, &offload->operation, &error);
    if (status != ROTA_OK) {
        rota_step_judge(group, count, status, error.message);
        return;
    }
    if (offload->operation.fence == ROTA_INLINE) {
        collect_finished(group);
        return;
    }
    rota_tally_add(&group->tallies.offloads, 1);
    offload->state = ROTA_OFFLOAD_OUT;
    set_deadline(offload, &(rota_moment){group->options.driver});
    if (hold_fence(group, &error) != ROTA_OK) {
        give_up(group, ROTA_OPERATION_LOST, &error);
        reclaim(group, false);
    }
}

bool rota_offload_has_news(rota_group *group) {
    rota_offload *offload = &group->offload;
    if (offload->state == ROTA_OFFLOAD_NONE)
        return false;
    if (offload->operation.fence == ROTA_ON_FD)
        return offload->fd_events != 0;
    rota_point point = offload->operation.point;
    return rota_timeline_value(point.timeline) >= point.value ||
           rota_timeline_has_failed(point.timeline);
}

/* For a fence that has news. */
static rota_status fence_status(const rota_offload *offload, rota_error *error) {
    if (offload->operation.fence != ROTA_ON_FD)
        return rota_timeline_failure(offload->operation.point.timeline, error);
    const char *trouble = rota_fence_trouble(offload->operation.fd, offload->fd_events);
    return trouble ? rota_fail(error, ROTA_SYSTEM, "descriptor %d %s", offload->given_fd, trouble)
                   : ROTA_OK;
}

static void end(rota_group *group) {
    rota_error error;
    rota_status status = fence_status(&group->offload, &error);
    drop_fence(group);
    group->options.driver->events++;
    if (group->offload.state == ROTA_OFFLOAD_OUT) {
        if (status == ROTA_OK) {
            collect_finished(group);
            return;
        }
        give_up(group, ROTA_OPERATION_LOST, &error);
    }
    reclaim(group, status == ROTA_OK);
}

void rota_offload_attend(rota_group *group, rota_moment *now) {
    rota_offload *offload = &group->offload;
    if (rota_offload_has_news(group)) {
        end(group);
    } else if (offload->deadline && rota_moment_get(now) >= offload->deadline) {
        if (offload->state == ROTA_OFFLOAD_OUT) {
            set_deadline(offload, now);
            rota_error error;
            rota_error_set(&error, ROTA_EXPIRED, "the step's operation did not end within %g ms",
                           (double)offload->operation.timeout_ns / 1e6);
            give_up(group, ROTA_OPERATION_TIMED_OUT, &error);
        } else {
            offload->state = ROTA_OFFLOAD_STUCK;
            offload->deadline = ROTA_NO_DEADLINE;
        }
    }
}

static void wake_driver(rota_timepoint *timepoint, const rota_event *event) {
    (void)event;
    rota_driver_wake(timepoint->context);
}

/* An awake driver looks at the point itself, which spares the signaller any work. */
void rota_offload_watch(rota_group *group) {
    rota_offload *offload = &group->offload;
    if (offload->state == ROTA_OFFLOAD_NONE || offload->operation.fence == ROTA_ON_FD ||
        offload->is_watched)
        return;
    offload->is_watched = true;
    offload->timepoint = (rota_timepoint){wake_driver, group->options.driver};
    rota_watch_promptly(offload->operation.point, &offload->timepoint);
}

void rota_offload_abort(rota_group *group) {
    if (group->offload.state != ROTA_OFFLOAD_OUT)
        return;
    rota_error error;
    rota_error_set(&error, ROTA_CANCELLED, "the group was closed");
    give_up(group, ROTA_OPERATION_ABORTED, &error);
}

bool rota_offload_is_performing(const rota_group *group) {
    return group->offload.state != ROTA_OFFLOAD_NONE &&
           group->offload.operation.fence == ROTA_ON_HELPER;
}

void rota_offload_detach(rota_group *group) {
    if (rota_offload_has_news(group))
        end(group);
    if (group->offload.state == ROTA_OFFLOAD_NONE)
        return;
    drop_fence(group);
    reclaim(group, false);
}

void rota_offload_free(rota_group *group) {
    rota_offload *offload = &group->offload;
    if (offload->has_helper) {
        rota_timeline_fail(offload->asked, ROTA_CLOSED, NULL);
        pthread_join(offload->helper, NULL);
    }
    rota_timeline_release(offload->asked);
    rota_timeline_release(offload->performed);
}
