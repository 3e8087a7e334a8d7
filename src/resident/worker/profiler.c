/* Chooses the tasks whose steps are timed: the first of each second, while the host wants any. They
 * are consecutive, since every Nth would see only one of two entries that are called in turn. */
#include "base/clock.h"
#include "resident/worker/worker.h"

enum {
    MOST_TIMED_TASKS = 100 /* in a second */
};

static bool take_turn(rota_profiler *self, uint64_t second) {
    if (atomic_exchange_explicit(&self->is_taken, true, memory_order_acquire))
        return false;
    if (second > self->second)
        self->second = second, self->tasks = 0;
    if (self->tasks < MOST_TIMED_TASKS) {
        self->tasks++;
        return true;
    }
    atomic_store_explicit(&self->is_taken, false, memory_order_release);
    return false;
}

rota_step_time *rota_profiler_begin(rota_worker *worker) {
    rota_profiler *self = &worker->profiler;
    rota_profile_words *words = rota_profile_in(worker->annex.data, &worker->layout);
    uint64_t until = ROTA_READ(words->wanted_until, RELAXED);
    if (until == atomic_load_explicit(&self->lapsed, memory_order_relaxed))
        return NULL;
    uint64_t now = rota_now();
    if (now >= until) {
        atomic_store_explicit(&self->lapsed, until, memory_order_relaxed);
        return NULL;
    }
    if (!take_turn(self, now / 1000000000))
        return NULL;
    /* It counts from its start, since so do its steps if the worker dies. */
    __atomic_fetch_add(&words->tasks, 1, __ATOMIC_RELAXED);
    return words->steps;
}

void rota_profiler_end(rota_worker *worker) {
    atomic_store_explicit(&worker->profiler.is_taken, false, memory_order_release);
}
