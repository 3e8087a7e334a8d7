/* Pools, timelines, submitted work, batch groups and show regions. */
#include "../show_frames.h"
#include "batch/map.h"
#include "sweep.h"

#include <sys/eventfd.h>
#include <unistd.h>

DROPPED_BY(mapper, destroy)
DROPPED_BY(show_writer, destroy)

static int readable_fd;
static rota_program *countdown, *halve;
static char show_home[] = "/tmp/rota-scarcity-XXXXXX";
static char show_path[64];

static rota_status reach(rota_timeline *timeline, uint64_t value) {
    return rota_timeline_wait(timeline, value, ROTA_NO_DEADLINE, &error);
}

static const char *tick(const rota_kernel_frame *frame) {
    ++*(_Atomic int *)frame->args->data;
    return NULL;
}

SCENARIO(pool_with_a_dispatch) {
    OWNED(pool, pool);
    ROTA_TRY(rota_pool_create(4, &pool, &error));
    _Atomic int ticks = 0;
    ROTA_TRY(rota_pool_dispatch(pool, tick, (rota_dim3){64, 1, 1}, &(rota_kernel_arg){&ticks}, 1,
                                &error));
    expect(ticks == 64 && rota_cpu_count() >= 1);
    return ROTA_OK;
}

SCENARIO(timelines_of_each_kind) {
    static uint64_t counter = 3;
    OWNED(waiter, waiter);
    OWNED(timeline, local);
    OWNED(timeline, shared);
    OWNED(timeline, imported);
    OWNED(timeline, follower);
    OWNED(alarm, alarm);
    ROTA_TRY(rota_waiter_create(ROTA_OWN_THREAD, &waiter, &error));
    ROTA_TRY(rota_timeline_create(0, waiter, &local, &error));
    ROTA_TRY(rota_timeline_create_shared(0, waiter, &shared, &error));
    ROTA_TRY(rota_timeline_import(rota_timeline_share(shared), waiter, &imported, &error));
    ROTA_TRY(rota_timeline_follow(&counter, waiter, &follower, &error));
    ROTA_TRY(rota_alarm_create(&alarm, &error));
    ROTA_TRY(rota_alarm_set(alarm, (rota_point){imported, 2}, &error));
    ROTA_TRY(rota_timeline_signal_when_readable(local, 1, readable_fd, ROTA_NO_DEADLINE, &error));
    ROTA_TRY(rota_timeline_signal(shared, 2, &error));
    rota_point points[] = {{local, 1}, {imported, 2}, {follower, 3}};
    return rota_wait_all(points, ROTA_COUNT(points), ROTA_NO_DEADLINE, &error);
}

SCENARIO(waiter_in_a_loop_and_a_wait_for_many) {
    OWNED(waiter, waiter);
    OWNED(timeline, timeline);
    ROTA_TRY(rota_waiter_create(ROTA_YOUR_LOOP, &waiter, &error));
    ROTA_TRY(rota_timeline_create(0, waiter, &timeline, &error));
    rota_point points[ROTA_MAX_POINTS];
    for (size_t i = 0; i < ROTA_COUNT(points); i++)
        points[i] = (rota_point){timeline, i + 2};
    rota_status status =
        rota_wait_any(points, ROTA_COUNT(points), rota_after(1000000), NULL, &error);
    expect(status != ROTA_OK);
    ROTA_TRY(status == ROTA_EXPIRED ? ROTA_OK : status);
    ROTA_TRY(rota_timeline_signal_when_readable(timeline, 1, readable_fd, 0, &error));
    rota_waiter_run(waiter, ROTA_NO_DEADLINE);
    return reach(timeline, 1);
}

SCENARIO(submitted_call_and_dispatch) {
    OWNED(pool, pool);
    OWNED(instance, instance);
    OWNED(timeline, timeline);
    ROTA_TRY(rota_pool_create(2, &pool, &error));
    ROTA_TRY(rota_instance_create(halve, pool, &instance, &error));
    ROTA_TRY(rota_timeline_create(0, NULL, &timeline, &error));
    rota_point points[] = {{timeline, 1}, {timeline, 2}, {timeline, 3}};
    int32_t numbers[] = {42, 0};
    ROTA_TRY(rota_submit_call(instance, rota_program_find_entry(halve, "main"),
                              &ROTA_SCALAR(ROTA_I32, numbers), 1,
                              &ROTA_SCALAR(ROTA_I32, numbers + 1), 1,
                              ROTA_SUBMIT_OPTIONS(points, 1, points + 1, 1), &error));
    ROTA_TRY(rota_timeline_signal(timeline, 1, &error));
    ROTA_TRY(reach(timeline, 2));
    _Atomic int ticks = 0;
    ROTA_TRY(rota_submit_dispatch(pool, tick, (rota_dim3){8, 1, 1}, &(rota_kernel_arg){&ticks}, 1,
                                  ROTA_SUBMIT_OPTIONS(points + 1, 1, points + 2, 1), &error));
    ROTA_TRY(reach(timeline, 3));
    expect(numbers[1] == 21 && ticks == 8);
    return ROTA_OK;
}

static rota_status start(void *context, rota_member *members, size_t count,
                         rota_operation *operation, rota_error *failure) {
    (void)members, (void)count, (void)failure;
    operation->fence = *(rota_fence *)context;
    operation->fd = readable_fd;
    return ROTA_OK;
}

static void perform(void *context, rota_member *members, size_t count) {
    (void)context, (void)members, (void)count;
}

static rota_status collect(void *context, rota_member *members, size_t count, rota_ending ending,
                           rota_error *failure) {
    (void)context, (void)ending, (void)failure;
    for (size_t i = 0; i < count; i++)
        members[i].verdict = ROTA_DONE;
    return ROTA_OK;
}

static rota_status take_a_split_step(rota_driver *driver, rota_fence fence) {
    OWNED(timeline, done);
    OWNED(group, group);
    ROTA_TRY(rota_timeline_create(0, NULL, &done, &error));
    ROTA_TRY(rota_group_create(ROTA_GROUP_OPTIONS(driver, .context = &fence, .start = start,
                                                  .collect = collect, .perform = perform),
                               &group, &error));
    ROTA_TRY(rota_group_submit(group, ROTA_REQUEST(.signal = {done, 1}), 0, NULL, &error));
    return reach(done, 1);
}

SCENARIO(groups_with_split_steps) {
    OWNED(driver, driver);
    rota_cpus cpus = rota_cpus_near("/sys/class/net/lo");
    ROTA_TRY(rota_driver_create(ROTA_DRIVER_OPTIONS(.cpus = &cpus), &driver, &error));
    ROTA_TRY(take_a_split_step(driver, ROTA_ON_FD));
    return take_a_split_step(NULL, ROTA_ON_HELPER);
}

rota_status count_down(rota_batcher *batcher) {
    OWNED(timeline, done);
    ROTA_TRY(rota_timeline_create(0, NULL, &done, &error));
    int32_t numbers[] = {0, 0, 0, 4};
    bool is_done = false;
    rota_tensor outputs[] = {ROTA_SCALAR(ROTA_I32, numbers), ROTA_SCALAR(ROTA_I32, numbers + 1),
                             ROTA_SCALAR(ROTA_I32, numbers + 2), ROTA_SCALAR(ROTA_BOOL, &is_done)};
    ROTA_TRY(rota_batcher_submit(batcher, &ROTA_SCALAR(ROTA_I32, numbers + 3), 1, outputs,
                                 rota_program_output_count(countdown),
                                 ROTA_BATCHER_REQUEST(.signal = {done, 1}), 0, NULL, &error));
    ROTA_TRY(reach(done, 1));
    expect(numbers[0] == 10);
    return ROTA_OK;
}

SCENARIO(batcher_on_a_shared_driver) {
    OWNED(driver, driver);
    OWNED(batcher, batcher);
    ROTA_TRY(rota_driver_create(NULL, &driver, &error));
    ROTA_TRY(
        rota_batcher_create(countdown, ROTA_BATCHER_OPTIONS(.driver = driver), &batcher, &error));
    return count_down(batcher);
}

SCENARIO(map_of_a_stack) {
    OWNED(mapper, mapper);
    ROTA_TRY(rota_mapper_create(halve, NULL, &mapper, &error));
    int32_t wholes[] = {2, 4, 6, 8, 10};
    int32_t halves[5] = {0};
    ROTA_TRY(
        rota_mapper_run(mapper, &(rota_map){5, (void *[]){wholes, halves}, (bool[5]){0}}, &error));
    expect(memcmp(halves, (int32_t[]){1, 2, 3, 4, 5}, sizeof halves) == 0);
    return ROTA_OK;
}

SCENARIO(show_region_written_and_read) {
    snprintf(show_path, sizeof show_path, "%s/region", show_home);
    test_outputs outputs;
    describe_outputs(&outputs, 1);
    OWNED(show_writer, writer);
    OWNED(show, show);
    ROTA_TRY(rota_show_writer_create(show_path, &outputs.all, &writer, &error));
    show_frame(writer, &outputs, 1);
    ROTA_TRY(rota_show_open(show_path, &show, &error));
    rota_frame_info info = {sizeof info};
    ROTA_TRY(rota_show_read(show, 0, ROTA_NO_DEADLINE, NULL, 0, &info, &error));
    expect(info.epoch == info_for(1).epoch);
    return ROTA_OK;
}

int test_engines(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pool_with_a_dispatch),
        cmocka_unit_test(timelines_of_each_kind),
        cmocka_unit_test(waiter_in_a_loop_and_a_wait_for_many),
        cmocka_unit_test(submitted_call_and_dispatch),
        cmocka_unit_test(groups_with_split_steps),
        cmocka_unit_test(batcher_on_a_shared_driver),
        cmocka_unit_test(map_of_a_stack),
        cmocka_unit_test(show_region_written_and_read),
    };
    readable_fd = eventfd(1, EFD_CLOEXEC);
    if (readable_fd < 0 || !mkdtemp(show_home) || rota_program_load(HALVE, &halve, NULL) ||
        rota_program_load(COUNTDOWN, &countdown, NULL))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(show_path);
    rmdir(show_home);
    return failures;
}
