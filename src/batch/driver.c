/* A driver's turns, and its sleep between them.
 *
 * While it is awake it makes no system call, and nobody makes one for it. For a driver in the
 * caller's loop, awake also means that its bell is left ringing. */
#include "batch/driver.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/numa.h"
#include "base/sized.h"
#include "base/wait.h"
#include "batch/group.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

ROTA_THREAD_LOCAL const rota_driver *rota_running_driver;

void rota_driver_ring(rota_driver *driver) {
    rota_sleep sleep = atomic_exchange(&driver->sleep, ROTA_AWAKE);
    if (sleep == ROTA_ASLEEP_AT_GATE) {
        rota_gate_open(&driver->gate, false);
    } else if (sleep == ROTA_ASLEEP_IN_POLL) {
        rota_gate_note_opener(&driver->gate);
        eventfd_write(driver->bell, 1);
    }
}

static bool add_to_epoll(rota_driver *driver, int fd, uint32_t *events) {
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP, {events}};
    return epoll_ctl(driver->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

bool rota_driver_listen(rota_driver *driver, int fd, uint32_t *events) {
    bool is_added = add_to_epoll(driver, fd, events);
    driver->listened += is_added;
    return is_added;
}

void rota_driver_unlisten(rota_driver *driver, int fd) {
    epoll_ctl(driver->epoll, EPOLL_CTL_DEL, fd, NULL);
    driver->listened--;
}

static void read_events(rota_driver *driver) {
    struct epoll_event events[64];
    int count = epoll_wait(driver->epoll, events, ROTA_COUNT(events), 0);
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr)
            *(uint32_t *)events[i].data.ptr = events[i].events;
}

rota_status rota_driver_adopt(rota_driver *driver, rota_group *group, rota_error *error) {
    if (driver->fork_depth != rota_fork_depth())
        return rota_fail(error, ROTA_INVALID, "the driver belongs to the parent of this process");
    if (atomic_fetch_add(&driver->group_count, 1) >= ROTA_MAX_GROUPS) {
        atomic_fetch_sub(&driver->group_count, 1);
        return rota_fail(error, ROTA_LIMIT, "the driver has %d groups, which is the limit",
                         ROTA_MAX_GROUPS);
    }
    atomic_fetch_add(&driver->references, 1);
    rota_group *newest = atomic_load(&driver->joining);
    do
        group->next = newest;
    while (!atomic_compare_exchange_weak(&driver->joining, &newest, group));
    rota_driver_wake(driver);
    return ROTA_OK;
}

static void welcome(rota_driver *driver) {
    for (rota_group *group = atomic_exchange(&driver->joining, NULL), *next; group; group = next) {
        next = group->next;
        group->next = driver->groups;
        driver->groups = group;
    }
}

static void detach(rota_driver *driver, rota_group *group) {
    rota_offload_detach(group);
    atomic_fetch_sub(&driver->group_count, 1);
    driver->events++;
    rota_timeline *life = group->life; /* the signal lets the owner free the group */
    rota_timeline_retain(life);
    rota_timeline_signal(life, ROTA_GROUP_DETACHED, NULL);
    rota_timeline_release(life);
}

/* At least a nanosecond, so that groups take turns even if the clock is coarse. */
static void bill(rota_group *group, uint64_t elapsed) {
    elapsed += group->time_left_over + 1;
    group->time_used += elapsed / group->options.weight;
    group->time_left_over = elapsed % group->options.weight;
}

/* Returns whether the group has a step to run. A collect is the rest of a step, so it is billed. */
static bool attend(rota_driver *driver, rota_group *group, rota_moment *now) {
    if (!driver->groups->next || !rota_offload_has_news(group))
        return rota_group_attend(group, now);
    uint64_t began = driver->clock();
    bool has_step = rota_group_attend(group, now);
    bill(group, driver->clock() - began);
    return has_step;
}

/* Returns the group with a step to run that has had the least time for its weight. */
static rota_group *attend_to_all(rota_driver *driver) {
    bool is_stopping = atomic_load(&driver->is_stopping);
    if (atomic_load(&driver->joining))
        welcome(driver);
    if (driver->listened)
        read_events(driver);
    rota_moment now = {driver};
    rota_group *chosen = NULL;
    for (rota_group **link = &driver->groups, *group; (group = *link);) {
        if (is_stopping)
            rota_hand_in_wish(&group->hand_in, ROTA_WISH_CANCEL | ROTA_WISH_LEAVE);
        /* An idle group saves up no time. */
        group->time_used = rota_max(group->time_used, driver->time_used);
        bool has_step = attend(driver, group, &now);
        if (group->is_finished && group->wishes & ROTA_WISH_LEAVE &&
            !rota_offload_is_performing(group)) {
            *link = group->next;
            detach(driver, group);
            continue;
        }
        if (has_step && (!chosen || group->time_used < chosen->time_used))
            chosen = group;
        link = &group->next;
    }
    return chosen;
}

/* Returns whether it ran a step. */
static bool take_turn(rota_driver *driver) {
    driver->is_in_turn = true;
    driver->outer = rota_running_driver;
    rota_running_driver = driver;
    rota_group *group = attend_to_all(driver);
    if (group && !driver->groups->next) {
        rota_step_run(group);
    } else if (group) {
        uint64_t began = driver->clock();
        rota_step_run(group);
        driver->time_used = group->time_used;
        bill(group, driver->clock() - began);
    }
    rota_running_driver = driver->outer;
    driver->is_in_turn = false;
    return group != NULL;
}

static bool has_news(rota_driver *driver) {
    for (rota_group *group = driver->groups; group; group = group->next)
        if (rota_group_has_news(group))
            return true;
    return atomic_load(&driver->joining) != NULL;
}

static rota_deadline next_time(const rota_driver *driver) {
    rota_deadline next = ROTA_NO_DEADLINE;
    for (const rota_group *group = driver->groups; group; group = group->next)
        next = rota_earlier(next, rota_group_next_time(group));
    return next;
}

/* Has all news from now on wake the driver. Returns whether there is none so far. */
static bool settle(rota_driver *driver, rota_sleep how, bool knows_of_stop) {
    ROTA_STORE_FIRST(&driver->sleep, how);
    for (rota_group *group = driver->groups; group; group = group->next)
        rota_offload_watch(group);
    return !has_news(driver) && atomic_load(&driver->is_stopping) == knows_of_stop;
}

/* After a turn with no step: leaves the descriptor readable only if there is more to do. Returns
 * whether there is none. */
static bool doze(rota_driver *driver, bool knows_of_stop) {
    eventfd_read(driver->bell, &(eventfd_t){0});
    if (!settle(driver, ROTA_ASLEEP_IN_POLL, knows_of_stop)) {
        if (atomic_exchange(&driver->sleep, ROTA_AWAKE) != ROTA_AWAKE && !driver->has_thread)
            eventfd_write(driver->bell, 1);
        return false;
    }
    rota_deadline next = next_time(driver);
    if (next != driver->timer_at)
        timerfd_settime(driver->timer, TFD_TIMER_ABSTIME,
                        &(struct itimerspec){.it_value = rota_timespec(next)}, NULL);
    driver->timer_at = next;
    return true;
}

static void sleep_until(rota_driver *driver, rota_deadline until, bool knows_of_stop) {
    if (driver->has_thread && !driver->listened) {
        uint32_t openings = atomic_load(&driver->gate.openings);
        if (settle(driver, ROTA_ASLEEP_AT_GATE, knows_of_stop))
            rota_gate_sleep(&driver->gate, false, openings, until);
    } else if (doze(driver, knows_of_stop)) {
        rota_await_readable(driver->epoll, until);
    }
    if (driver->has_thread)
        atomic_store(&driver->sleep, ROTA_AWAKE);
}

/* After a turn with no step: returns when there may be more to do, or at `deadline`. */
static void await_work(rota_driver *driver, rota_deadline deadline, bool knows_of_stop) {
    rota_deadline until = rota_earlier(deadline, next_time(driver));
    rota_vigil vigil = {&driver->gate, &driver->patience, until};
    bool has_come = false;
    while (!has_come && !driver->listened && rota_vigil_spin(&vigil))
        has_come = has_news(driver);
    if (!has_come && !rota_has_passed(until))
        sleep_until(driver, until, knows_of_stop);
    rota_vigil_end(&vigil);
}

static void *run_until_stopped(void *argument) {
    rota_driver *driver = argument;
    for (;;) {
        bool is_stopping = atomic_load(&driver->is_stopping);
        bool has_stepped = take_turn(driver);
        if (is_stopping && !driver->groups && !atomic_load(&driver->joining))
            return NULL;
        if (!has_stepped)
            await_work(driver, ROTA_NO_DEADLINE, is_stopping);
    }
}

bool rota_driver_run(rota_driver *driver, rota_deadline deadline) {
    if (!driver || driver->has_thread || driver->is_in_turn ||
        driver->fork_depth != rota_fork_depth())
        return false;
    uint64_t events = driver->events;
    bool has_stepped = take_turn(driver);
    if (!has_stepped && driver->events == events && deadline != ROTA_NO_WAIT) {
        await_work(driver, deadline, false);
        has_stepped = take_turn(driver);
    }
    if (!has_stepped)
        return !doze(driver, false);
    rota_driver_wake(driver);
    return true;
}

bool rota_driver_poll(rota_driver *driver) {
    uint64_t events = driver->events;
    driver->is_polled = true;
    bool has_stepped = take_turn(driver);
    driver->is_polled = false;
    rota_driver_wake(driver);
    return has_stepped || driver->events != events;
}

static rota_status start(rota_driver *driver, const rota_driver_options *options,
                         rota_error *error) {
    if ((driver->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (driver->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (driver->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
        !add_to_epoll(driver, driver->bell, NULL) || !add_to_epoll(driver, driver->timer, NULL))
        return rota_fail_errno(error, "cannot make a driver");
    driver->cpus = options->cpus ? *options->cpus : rota_cpus_allowed();
    driver->has_thread = options->drive == ROTA_OWN_THREAD;
    atomic_init(&driver->sleep, driver->has_thread ? ROTA_AWAKE : ROTA_ASLEEP_IN_POLL);
    if (!driver->has_thread)
        return ROTA_OK;
    ROTA_TRY(rota_thread_start(&driver->thread, "rota-driver", run_until_stopped, driver, error));
    if (options->cpus && pthread_setaffinity_np(driver->thread, sizeof driver->cpus,
                                                (const cpu_set_t *)&driver->cpus) != 0) {
        ROTA_STORE_FIRST(&driver->is_stopping, true);
        rota_driver_wake(driver);
        pthread_join(driver->thread, NULL);
        return rota_fail(error, ROTA_INVALID, "this process may use none of the driver's CPUs");
    }
    return ROTA_OK;
}

ROTA_COLD rota_status rota_driver_create(const rota_driver_options *options, rota_driver **created,
                                         rota_error *error) {
    static const rota_driver_options defaults = {sizeof defaults};
    *created = NULL;
    options = options ? options : &defaults;
    ROTA_TRY(rota_check_options(rota_driver_options, options, error));
    if (options->drive != ROTA_OWN_THREAD && options->drive != ROTA_YOUR_LOOP)
        return rota_fail(error, ROTA_INVALID, "expected ROTA_OWN_THREAD or ROTA_YOUR_LOOP");
    rota_driver *driver = rota_zeroed_lines(1, sizeof *driver);
    if (!driver)
        return rota_fail_memory(error);
    atomic_init(&driver->references, 1);
    driver->epoll = driver->bell = driver->timer = -1;
    driver->fork_depth = rota_fork_depth();
    driver->clock = rota_now;
    rota_status status = start(driver, options, error);
    if (status == ROTA_OK)
        *created = driver;
    else
        rota_driver_release(driver);
    return status;
}

void rota_driver_destroy(rota_driver *driver) {
    if (driver && driver->fork_depth == rota_fork_depth()) {
        ROTA_STORE_FIRST(&driver->is_stopping, true);
        rota_driver_wake(driver);
        if (driver->has_thread)
            pthread_join(driver->thread, NULL);
        else
            run_until_stopped(driver);
    }
    rota_driver_release(driver);
}

void rota_driver_release(rota_driver *driver) {
    if (!driver || atomic_fetch_sub(&driver->references, 1) > 1)
        return;
    const int fds[] = {driver->timer, driver->bell, driver->epoll};
    for (size_t i = 0; i < ROTA_COUNT(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(driver);
}

int rota_driver_fd(const rota_driver *driver) {
    return driver ? driver->epoll : -1;
}
