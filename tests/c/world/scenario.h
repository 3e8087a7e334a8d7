/* For tests that take the simulated fleet through one chosen sequence of events. */
#ifndef ROTA_TESTS_SCENARIO_H
#define ROTA_TESTS_SCENARIO_H

#include "world.h"

#define SECONDS(count) MILLISECONDS(1000 * (count))
#define AT_30_HZ (SECONDS(1) / 30)
#define SCENARIO(test) cmocka_unit_test_teardown(test, end_scenario)

void begin_scenario(unsigned machines, unsigned parts, uint64_t period_ns);
int end_scenario(void **unused);
bool has_answer(void);
void await_answer(void);
void wish_for(rota_place mode, const char *text);
void place_from(const char *machine_text);
void place(rota_place mode, const char *text);
const char *renderers(void);
const char *role_on(machine number);
uint64_t frames_in(machine number, uint64_t nanoseconds);
void cut_off(machine number, bool is_cut, bool from_etcd);
bool is_serving(machine number);

/* Makes a call. Returns whether it was answered with success within a second. */
bool is_answered(machine number);

bool is_stopping(void);
void crash_all(void);
void boot_all(void);

#endif
