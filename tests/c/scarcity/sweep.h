/* Runs a scenario once for each thing that it asks of the system, with that thing refused. */
#ifndef ROTA_TESTS_SWEEP_H
#define ROTA_TESTS_SWEEP_H

#include "../support.h"
#include "base/error.h"
#include "injector.h"

/* It gives back all that it made, and returns its first failure, with the message in `error`.
 * Its first run has no shortage, so that is when it may prepare what it keeps. */
typedef rota_status scenario(void);

/* Each run is in a process of its own. Returns how many went wrong, and prints why unless quiet. */
size_t count_mishaps(scenario *run, bool is_quiet);

#define SCENARIO(name)                                                                             \
    static rota_status run_##name(void);                                                           \
    TEST(name) {                                                                                   \
        assert_int_equal(count_mishaps(run_##name, false), 0);                                     \
    }                                                                                              \
    static rota_status run_##name(void)

/* For a result that must be right if there is one at all. */
#define expect(condition)                                                                          \
    ((condition) ? (void)0 : mishap("%s:%d: not so: %s", __FILE__, __LINE__, #condition))
ROTA_PRINTF(1) _Noreturn void mishap(const char *format, ...);

/* Ends the run unless the status is success, or a shortage that `error` explains. */
void check_outcome(rota_status status);

/* OWNED(pool, x) declares a rota_pool * that is destroyed with its scope. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define OWNED(kind, name) __attribute__((cleanup(drop_##kind))) rota_##kind *name = NULL
#define DROPPED_BY(kind, how)                                                                      \
    static inline void drop_##kind(rota_##kind **owned) {                                          \
        rota_##kind##_##how(*owned);                                                               \
    }
DROPPED_BY(program, release)
DROPPED_BY(pool, destroy)
DROPPED_BY(instance, destroy)
DROPPED_BY(timeline, release)
DROPPED_BY(waiter, destroy)
DROPPED_BY(alarm, destroy)
DROPPED_BY(driver, destroy)
DROPPED_BY(group, destroy)
DROPPED_BY(batcher, destroy)
DROPPED_BY(resident, destroy)
DROPPED_BY(task, close)
DROPPED_BY(show, close)

/* Has a batcher of the countdown program add up 4 + 3 + 2 + 1. */
rota_status count_down(rota_batcher *batcher);

int test_programs(void);
int test_engines(void);
int test_residents(void);

#endif
