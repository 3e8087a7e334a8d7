/* A driver's insides. */
#ifndef ROTA_BATCH_DRIVER_H
#define ROTA_BATCH_DRIVER_H

#include "base/clock.h"
#include "base/gate.h"
#include "base/thread.h"
#include "base/tuning.h"

#include <rota/batch.h>

#include <stdalign.h>

typedef enum rota_sleep {
    ROTA_AWAKE,
    ROTA_ASLEEP_IN_POLL,
    ROTA_ASLEEP_AT_GATE, /* which is cheaper, if there is no descriptor to hear */
} rota_sleep;

struct rota_driver {
    _Atomic size_t references; /* the owner's, and one for each group */
    _Atomic size_t group_count;
    int epoll, bell, timer;
    unsigned fork_depth;
    bool has_thread;
    pthread_t thread;
    rota_cpus cpus;
    uint64_t (*clock)(void); /* rota_now, unless a test has put its own */

    /* A driver sets this and then looks for news. Others leave news and then look at this. */
    alignas(ROTA_LINE) _Atomic rota_sleep sleep;
    rota_gate gate;
    _Atomic(rota_group *) joining;
    _Atomic bool is_stopping;

    /* Only the thread that runs it touches these. */
    alignas(ROTA_LINE) rota_group *groups;
    uint64_t time_used; /* that of the group which stepped last */
    size_t listened;    /* descriptors of operations */
    rota_deadline timer_at;
    rota_patience patience;
    bool is_in_turn, is_polled;
    const rota_driver *outer; /* the one from whose callback it is being run */
    uint64_t events;          /* counts what its caller may be waiting for, other than steps */
};

/* The driver whose callback this thread is in, if any. */
extern ROTA_THREAD_LOCAL const rota_driver *rota_running_driver;

/* The time, which is read only if somebody asks, and then once. */
typedef struct rota_moment {
    const rota_driver *driver;
    uint64_t now;
} rota_moment;

static inline uint64_t rota_moment_get(rota_moment *moment) {
    return moment->now ? moment->now : (moment->now = moment->driver->clock());
}

/* Any thread. */
void rota_driver_ring(rota_driver *driver);

static inline void rota_driver_wake(rota_driver *driver) {
    if (atomic_load(&driver->sleep) != ROTA_AWAKE)
        rota_driver_ring(driver);
}

/* For a loop that has other work to go back to: takes one turn, and leaves the descriptor readable,
 * so that nobody has to wake the driver. Returns whether a step began or ended. */
bool rota_driver_poll(rota_driver *driver);

/* Any thread. From here on the driver attends to the group, which holds a reference to it. */
rota_status rota_driver_adopt(rota_driver *driver, rota_group *group, rota_error *error);
void rota_driver_release(rota_driver *driver);

/* rota_driver_near, given the CPUs of the device's node. */
rota_driver *rota_driver_within(const rota_cpus *cpus, rota_driver *const *drivers, size_t count);

/* On the driver: has it store the descriptor's events in `*events`. Sets errno if it cannot. */
bool rota_driver_listen(rota_driver *driver, int fd, uint32_t *events);
void rota_driver_unlisten(rota_driver *driver, int fd);

#endif
