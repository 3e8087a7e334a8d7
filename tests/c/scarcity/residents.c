/* Residents on each back end of the CPU. The shortage is the host's. */
#include "../residents.h"
#include "base/cpu.h"
#include "sweep.h"

static rota_bytes first, second;

static rota_bytes kept(rota_bytes built) {
    char *copy = malloc(built.size);
    assert_non_null(copy);
    return (rota_bytes){memcpy(copy, built.data, built.size), built.size};
}

#define OPTIONS(...) ROTA_RESIDENT_OPTIONS(.backend = backend, .threads = 2, __VA_ARGS__)

static rota_status tally(rota_resident *self, int64_t count, int64_t version) {
    result got;
    ROTA_TRY(call_on(self, ECHO, 0, &got, NULL, &error));
    expect(got.value == count && got.version == version);
    return ROTA_OK;
}

/* For the scenarios whose subject comes after the creation, which another has swept. */
static rota_resident *create_in_plenty(rota_bytes program, const rota_resident_options *options) {
    uint64_t before = shortage->requests;
    uint64_t last = atomic_exchange(&shortage->last, 0);
    rota_resident *made;
    check_outcome(rota_resident_create_memory(program.data, program.size, options, &made, &error));
    shortage->requests = before;
    shortage->last = last;
    return made;
}

SCENARIO(resident_with_a_task) {
    OWNED(resident, self);
    OWNED(task, task);
    ROTA_TRY(rota_resident_create(UNRULY, OPTIONS(.nodes = 2), &self, &error));
    ROTA_TRY(rota_task_open(self, NULL, ROTA_NO_DEADLINE, &task, &error));
    ((int64_t *)rota_task_inputs(task)->data)[1] = 7;
    ROTA_TRY(rota_task_publish(task, ROTA_NO_DEADLINE, &error));
    ROTA_TRY(rota_task_wait(task, ROTA_NO_DEADLINE, &error));
    expect(((result *)rota_task_outputs(task)->data)->value == 7);
    return rota_resident_get_status(self, &(rota_resident_status){sizeof(rota_resident_status)},
                                    &error);
}

static rota_bytes preparing;

static rota_bytes build_preparing(void) {
    static char text[] =
        "{'cpu': {'arch': '" ROTA_ARCH "', 'features': []}, 'params': [{'name': 'w', 'type': "
        "'f32[1,1]', 'value': {'offset': 0, 'size': 4}}], 'prepare': {'outputs': [{'name': "
        "'square', 'type': 'f32[1,1]'}], 'steps': [{'op': 'matmul', 'a': 'w', 'b': 'w', 'out': "
        "'square'}]}, 'entries': [{'outputs': [{'name': 'y', 'type': 'f32[1,1]'}], 'steps': "
        "[{'op': 'matmul', 'a': 'w', 'b': 'square', 'out': 'y'}]}]}";
    swap_quotes(text);
    rota_pages file;
    size_t size;
    assert_ok(rota_file_assemble((rota_bytes){text, strlen(text)},
                                 &(rota_bytes){(char *)&(float){3}, 4}, 1, &file, &size, &error));
    return (rota_bytes){file.data, size};
}

SCENARIO(resident_with_prepared_and_packed_weights) {
    OWNED(resident, self);
    float y = 0;
    ROTA_TRY(rota_resident_create_memory(preparing.data, preparing.size, OPTIONS(.nodes = 1), &self,
                                         &error));
    ROTA_TRY(
        rota_resident_call(self, NULL, NULL, 0, &ROTA_TENSOR(ROTA_F32, &y, 1, 1), 1, NULL, &error));
    expect(y == 27);
    return ROTA_OK;
}

SCENARIO(resident_with_a_batcher) {
    static rota_file file;
    if (!file.data.data)
        ROTA_TRY(rota_file_open(COUNTDOWN, &file, &error));
    OWNED(resident, self);
    OWNED(batcher, batcher);
    self = create_in_plenty(file.contents, OPTIONS());
    ROTA_TRY(rota_resident_create_batcher(self, NULL, &batcher, &error));
    return count_down(batcher);
}

/* After a failure nothing has changed, so the version that was serving goes on with its state. */
static rota_status goes_on(rota_resident *self, rota_status change, int64_t count, int64_t from,
                           int64_t to) {
    check_outcome(change);
    if (change != ROTA_OK)
        end_shortage();
    rota_status status = tally(self, count, change == ROTA_OK ? to : from);
    expect(change == ROTA_OK || status == ROTA_OK);
    return change == ROTA_OK ? status : change;
}

SCENARIO(resident_upgraded_and_rolled_back) {
    OWNED(resident, self);
    self = create_in_plenty(first, OPTIONS());
    ROTA_TRY(tally(self, 1, 1));
    ROTA_TRY(goes_on(
        self, rota_resident_upgrade_memory(self, second.data, second.size, NULL, &error), 2, 1, 2));
    return goes_on(self, rota_resident_rollback(self, NULL, &error), 3, 2, 1);
}

/* Whatever became of it, it can be started with its state once the shortage is over. */
static rota_status recovers(rota_resident *self, int64_t count) {
    end_shortage();
    expect(rota_resident_start(self, ROTA_NO_DEADLINE, &error) == ROTA_OK);
    expect(tally(self, count, 1) == ROTA_OK);
    return ROTA_OK;
}

SCENARIO(resident_stopped_and_started) {
    static int64_t words[STATE_WORDS];
    const rota_tensor *state = &ROTA_TENSOR(ROTA_I64, words, STATE_WORDS);
    OWNED(resident, self);
    self = create_in_plenty(first, OPTIONS());
    ROTA_TRY(tally(self, 1, 1));
    ROTA_TRY(rota_resident_get_state(self, state, 1, ROTA_NO_DEADLINE, &error));
    ROTA_TRY(rota_resident_reset(self, ROTA_NO_DEADLINE, &error));
    ROTA_TRY(rota_resident_set_state(self, state, 1, ROTA_NO_DEADLINE, &error));
    ROTA_TRY(rota_resident_stop(self, ROTA_NO_DEADLINE, &error));
    check_outcome(rota_resident_start(self, ROTA_NO_DEADLINE, &error));
    return recovers(self, 2);
}

SCENARIO(resident_that_runs_by_itself) {
    OWNED(resident, self);
    self = create_in_plenty(
        first, OPTIONS(.is_stopped = true, .policy = ROTA_PERIODIC, .period_ns = HOUR));
    ROTA_TRY(rota_resident_grant(self, 1, self, &error));
    ROTA_TRY(rota_resident_set_inputs(self, &ROTA_TENSOR(ROTA_I64, (int64_t[2]){0}, 2), 1, &error));
    ROTA_TRY(rota_resident_start(self, ROTA_NO_DEADLINE, &error));
    ROTA_TRY(rota_timeline_wait(rota_resident_runs(self), 1, ROTA_NO_DEADLINE, &error));
    result got;
    ROTA_TRY(rota_resident_get_outputs(self, &ROTA_TENSOR(ROTA_I64, &got, 2), 1, NULL, &error));
    expect(got.value == 1);
    return ROTA_OK;
}

static void note_the_end_of_a_restart(void *context, rota_news news, const char *text) {
    (void)text;
    if (news == ROTA_NEWS_CRASHED)
        rota_timeline_signal(context, 1, NULL);
    bool has_crashed = rota_timeline_wait(context, 1, ROTA_NO_WAIT, NULL) == ROTA_OK;
    if (has_crashed && (news == ROTA_NEWS_SERVING || news == ROTA_NEWS_FAILED))
        rota_timeline_signal(context, 2, NULL);
}

SCENARIO(resident_restarted_after_a_crash) {
    OWNED(timeline, stages);
    OWNED(resident, self);
    ROTA_TRY(rota_timeline_create(0, NULL, &stages, &error));
    self = create_in_plenty(first, OPTIONS(.backoff_ns = 1, .most_crashes = 3, .context = stages,
                                           .on_news = note_the_end_of_a_restart));
    ROTA_TRY(tally(self, 1, 1));
    expect(call_on(self, EXIT, 1, &(result){0}, NULL, &error) == ROTA_CRASHED);
    ROTA_TRY(rota_timeline_wait(stages, 2, ROTA_NO_DEADLINE, &error));
    return recovers(self, 2);
}

int test_residents(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resident_with_a_task),
        cmocka_unit_test(resident_with_prepared_and_packed_weights),
        cmocka_unit_test(resident_with_a_batcher),
        cmocka_unit_test(resident_upgraded_and_rolled_back),
        cmocka_unit_test(resident_stopped_and_started),
        cmocka_unit_test(resident_that_runs_by_itself),
    };
    const struct CMUnitTest crashes[] = {cmocka_unit_test(resident_restarted_after_a_crash)};
    preparing = build_preparing();
    first = kept(TALLY);
    second = kept(BUILD(STATE_WORDS, .is_second = true));
    int failures = run_on_every_backend(tests);
    backend = "process";
    return failures + cmocka_run_group_tests(crashes, NULL, NULL);
}
