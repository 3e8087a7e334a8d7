#include "random.h"
#include "support.h"

#include "base/checked.h"
#include "program/program.h"

#include <pthread.h>
#include <signal.h>

#define MILLISECOND ((uint64_t)1000 * 1000)
#define HOUR (MILLISECOND * 1000 * 3600)

/* The outputs of the countdown program, and the numbers on which its step fails, crashes and hangs.
 */
enum {
    TOTAL,
    SIZE,
    COPIED,
    CURSED = 666,
    FATAL = 7777,
    ENDLESS = 8888
};

/* Every case runs in this process, and then on a resident of each back end. */
static const char *backend;
static rota_resident *resident;
static uint64_t grace_ns = HOUR, timeout_ns; /* for the next one only */

static rota_status create(rota_program *program, const rota_batcher_options *options,
                          rota_batcher **created) {
    if (!backend || !program)
        return rota_batcher_create(program, options, created, &error);
    const rota_file *file = &program->file;
    rota_resident_destroy(resident);
    assert_ok(rota_resident_create_memory(
        file->contents.data, file->contents.size,
        ROTA_RESIDENT_OPTIONS(.backend = backend, .grace_ns = grace_ns, .timeout_ns = timeout_ns),
        &resident, &error));
    grace_ns = HOUR;
    timeout_ns = 0;
    return rota_resident_create_batcher(resident, options, created, &error);
}

/* The batcher under test. Unless it has a thread, it moves only in `run_until`. */
static rota_batcher *batcher;
static rota_driver *driver;
static size_t output_count;

#define run_until(condition)                                                                       \
    while (!(condition))                                                                           \
    rota_driver_run(driver, ROTA_NO_DEADLINE)

/* Takes over the program. */
static void start(rota_program *program, rota_drive drive, rota_batcher_options *options) {
    assert_ok(rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = drive), &driver, &error));
    options->driver = driver;
    assert_ok(create(program, options, &batcher));
    output_count = rota_program_output_count(program);
    rota_program_release(program);
}

static void stop(void) {
    rota_batcher_destroy(batcher);
    rota_driver_destroy(driver);
}

static rota_group_stats stats(void) {
    rota_group_stats found = {sizeof found};
    assert_ok(rota_group_get_stats(rota_batcher_group(batcher), &found, &error));
    return found;
}

static rota_program *load(const char *path) {
    rota_program *program;
    assert_ok(rota_program_load(path, &program, &error));
    return program;
}

/* A program that copies x to y, and turns an empty loop `turns` times if the first row's x is 1.
 * With `has_state`, y is the x of the request before. */
static rota_program *load_delay(bool has_state, const char *more_keys, const char *turns) {
    char text[2048];
    snprintf(text, sizeof text,
             "%s %s 'entries': [{"
             "'inputs': [{'name': 'x', 'type': 'i32[]'}], 'outputs': [{'name': 'y', 'type': "
             "'i32[]'}], 'steps': [%s,"
             "{'op': 'conditional', 'condition': {'buffer': 'x', 'type': 'i32[]'}, 'branches': "
             "[[], [{'op': 'while', 'count': %s, 'body': []}], []]}]}]",
             has_state ? "'state': [{'name': 'last', 'type': 'i32[]'}]," : "", more_keys,
             has_state ? "{'op': 'copy', 'from': 'last', 'to': 'y'},"
                         "{'op': 'copy', 'from': 'x', 'to': 'last'}"
                       : "{'op': 'copy', 'from': 'x', 'to': 'y'}",
             turns);
    return load_keys(text);
}

#define FOR_EVER "9000000000000000000"

typedef struct job {
    int32_t input;
    int32_t outputs[3];
    rota_handle handle;
    uint64_t enough; /* steps, after which its stream ends it */
    uint64_t streamed;
    bool has_wrong_stream;

    rota_status status;
    uint64_t steps;
    char message[128];
    _Atomic int completions;
} job;

static int32_t total_after(int32_t first, uint64_t steps) {
    return (int32_t)steps * (2 * first - (int32_t)steps + 1) / 2;
}

static bool check_stream(void *data, uint64_t step) {
    job *self = data;
    self->has_wrong_stream |=
        step != ++self->streamed || self->outputs[TOTAL] != total_after(self->input, step);
    return step != self->enough;
}

static void record(const rota_result *result) {
    job *self = result->data;
    self->status = result->status;
    self->steps = result->steps;
    snprintf(self->message, sizeof self->message, "%s", result->message);
    self->completions++;
}

static rota_status offer(job *self, rota_batcher_request *request, rota_deadline until,
                         rota_error *why) {
    rota_tensor outputs[3];
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = ROTA_SCALAR(ROTA_I32, &self->outputs[i]);
    request->data = self;
    request->complete = request->complete ? request->complete : record;
    return rota_batcher_submit(batcher, &ROTA_SCALAR(ROTA_I32, &self->input), 1, outputs,
                               output_count, request, until, &self->handle, why);
}

#define submit(self, ...)                                                                          \
    assert_ok(offer(self, ROTA_BATCHER_REQUEST(__VA_ARGS__), ROTA_NO_WAIT, &error))

static void finish(job *jobs, size_t count) {
    for (size_t i = 0; i < count; i++)
        run_until(jobs[i].completions);
}

static void assert_counted_down(const job *self) {
    assert_string_equal(self->message, "");
    assert_int_equal(self->completions, 1);
    assert_int_equal(self->status, ROTA_OK);
    assert_int_equal(self->steps, self->input);
    assert_int_equal(self->outputs[TOTAL], total_after(self->input, self->steps));
    assert_false(self->has_wrong_stream);
}

static void assert_ended(const job *self, rota_status status, const char *words) {
    assert_int_equal(self->completions, 1);
    assert_int_equal(self->status, status);
    assert_non_null(strstr(self->message, words));
}

TEST(requests_join_and_leave_between_steps) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job slow = {50};
    job quick = {3};
    submit(&slow, .on_step = check_stream);
    run_until(slow.streamed == 10);
    submit(&quick);
    finish(&quick, 1);
    assert_int_equal(slow.streamed, backend ? 14 : 13); /* a worker had step 11 already */
    finish(&slow, 1);
    assert_counted_down(&slow);
    assert_counted_down(&quick);
    assert_int_equal(stats().iterations, 50);
    stop();
}

TEST(a_step_takes_the_cheapest_sizes) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS(.most_active = 1000));
    for (size_t count = 1; count <= 9; count++) {
        job jobs[9] = {0};
        for (size_t i = 0; i < count; i++) {
            jobs[i].input = 2;
            submit(&jobs[i]);
        }
        finish(jobs, count);
        bool is_split = count == 5 && !(backend && getenv("ROTA_TEST_BACKEND")); /* as 4 + 1 */
        assert_int_equal(jobs[0].outputs[SIZE], count == 1 ? 1 : count <= 4 || is_split ? 4 : 8);
        assert_int_equal(jobs[4].outputs[SIZE], count < 5 ? 0 : is_split ? 1 : 8);
        assert_int_equal(jobs[8].outputs[SIZE], count == 9);
    }
    stop();
}

TEST(a_member_moves_only_to_fill_a_hole) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS(.most_active = 4));
    job jobs[5] = {{20}, {2}, {20}, {20}, {2}};
    for (size_t i = 0; i < 5; i++)
        submit(&jobs[i], .on_step = check_stream);
    /* The fifth replaces the second. When it leaves, one moves and padding takes that one's row. */
    const int32_t copied[] = {4, 0, 1, 0, 2, 0};
    for (size_t step = 0; step < ROTA_COUNT(copied); step++) {
        run_until(jobs[0].streamed > step);
        assert_int_equal(jobs[0].outputs[COPIED], copied[step]);
    }
    finish(jobs, 5);
    stop();
}

TEST(a_stream_can_end_its_request) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[2] = {{30, .enough = 4}, {9}};
    submit(&jobs[0], .on_step = check_stream, .max_steps = 4);
    submit(&jobs[1], .on_step = check_stream);
    finish(jobs, 2);
    assert_ended(&jobs[0], ROTA_OK, "");
    assert_int_equal(jobs[0].outputs[TOTAL], total_after(30, 4));
    assert_counted_down(&jobs[1]);
    assert_int_equal(jobs[1].streamed, 9);
    stop();
}

TEST(the_step_limit_ends_a_request_with_its_last_outputs) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[4] = {{500}, {500}, {500}, {7}};
    const uint64_t asked[] = {0, 5000, 7, 7};
    for (size_t i = 0; i < 4; i++)
        submit(&jobs[i], .max_steps = asked[i]);
    finish(jobs, 4);
    for (size_t i = 0; i < 3; i++) {
        assert_ended(&jobs[i], ROTA_LIMIT, "limit of steps");
        assert_int_equal(jobs[i].steps, i < 2 ? 100 : 7);
        assert_int_equal(jobs[i].outputs[TOTAL], total_after(500, jobs[i].steps));
    }
    assert_counted_down(&jobs[3]);
    stop();
}

TEST(a_member_that_fails_does_so_alone) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[12] = {{CURSED + 5}, {9}, {0}, {3},      {CURSED + 5}, {40},
                    {6},          {2}, {8}, {CURSED}, {1},          {12}};
    for (size_t i = 0; i < ROTA_COUNT(jobs); i++)
        submit(&jobs[i], .on_step = check_stream);
    finish(jobs, ROTA_COUNT(jobs));
    for (const job *each = jobs; each < jobs + ROTA_COUNT(jobs); each++)
        if (each->input >= CURSED)
            assert_ended(each, ROTA_FAILED, "cursed");
        else if (each->input == 0)
            assert_ended(each, ROTA_FAILED, "nothing to count");
        else
            assert_counted_down(each);
    assert_int_equal(jobs[0].streamed, 5);
    stop();
}

static bool has_process(void) {
    return backend && strcmp(backend, "thread") != 0;
}

static rota_resident_status worker_status(void) {
    rota_resident_status found = {sizeof found};
    assert_ok(rota_resident_get_status(resident, &found, &error));
    return found;
}

/* Three streams, and after their fifth step a fourth request. */
static void join_streams(job jobs[4]) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    for (size_t i = 0; i < 3; i++)
        submit(&jobs[i], .on_step = check_stream);
    run_until(jobs[0].streamed == 5);
    submit(&jobs[3], .on_step = check_stream);
}

static void finish_streams(job jobs[4], size_t culprit, rota_status status, const char *words) {
    finish(jobs, 4);
    for (size_t i = 0; i < 4; i++) {
        if (i == culprit)
            assert_ended(&jobs[i], status, words);
        else
            assert_counted_down(&jobs[i]);
        assert_true(!jobs[i].has_wrong_stream &&
                    (i == culprit || jobs[i].streamed == jobs[i].steps));
    }
    stop();
}

TEST(a_member_that_crashes_does_so_alone) {
    for (size_t culprit = 1; has_process() && culprit < 4; culprit += 2) {
        job jobs[4] = {{30}, {12}, {9}, {20}};
        int32_t good_steps = culprit == 1 ? 8 : 0;
        jobs[culprit].input = FATAL + good_steps;
        join_streams(jobs);
        finish_streams(jobs, culprit, ROTA_CRASHED, "the worker");
        assert_int_equal(jobs[culprit].streamed, good_steps);
        assert_int_equal(worker_status().crashes, 2);
    }
}

TEST(a_member_that_runs_past_the_timeout_fails_alone) {
    if (!has_process())
        return;
    grace_ns = MILLISECOND;
    timeout_ns = 400 * MILLISECOND;
    job jobs[4] = {{30}, {12}, {20}, {ENDLESS + 2}};
    join_streams(jobs);
    finish_streams(jobs, 3, ROTA_EXPIRED, "timeout");
}

TEST(a_member_that_hangs_and_has_gone_stalls_nobody) {
    if (!has_process())
        return;
    grace_ns = MILLISECOND;
    job jobs[4] = {{30}, {12}, {20}, {ENDLESS + 2}};
    join_streams(jobs);
    run_until(jobs[3].streamed == 2);
    run_until(stats().iterations > jobs[0].streamed); /* the step that hangs is out */
    assert_true(rota_group_cancel(rota_batcher_group(batcher), jobs[3].handle));
    finish_streams(jobs, 3, ROTA_CANCELLED, "cancelled");
}

TEST(streams_outlive_a_worker_that_dies_between_steps) {
    if (!has_process())
        return;
    job jobs[4] = {{30}, {12}, {20}, {3}};
    join_streams(jobs);
    assert_ok(rota_resident_halt(resident, ROTA_NO_DEADLINE, &error));
    assert_int_equal(kill(worker_status().pid, SIGKILL), 0);
    await(worker_status().crashes == 1);
    assert_ok(rota_resident_resume(resident, &error));
    finish_streams(jobs, SIZE_MAX, ROTA_OK, "");
}

static bool count_step(void *data, uint64_t step) {
    job *self = data;
    self->has_wrong_stream |= step != ++self->streamed || self->outputs[0] != self->input;
    return step < 20;
}

/* Its steps give x back, and its `begin` never ends if the low byte of x is set. */
static rota_program *load_endless_begin(void) {
    return load_keys(
        "'batch': [1, 2], 'max_steps': 100, 'member': [{'name': 'kept', 'type': 'i32[]'}, "
        "{'name': 'no', 'type': 'bool[]'}], "
        "'entries': [{'name': 'begin', 'inputs': [{'name': 'x', 'type': 'i32[]'}], 'steps': ["
        "{'op': 'copy', 'from': 'x', 'to': 'kept'}, "
        "{'op': 'copy', 'from': {'buffer': 'x', 'type': 'bool[]'}, 'to': 'no'}, {'op': 'while', "
        "'condition': {'buffer': 'x', 'type': 'bool[]'}, 'test': [], 'body': []}]}, "
        "{'name': 'step', 'outputs': [{'name': 'y', 'type': 'i32[]'}, {'name': 'done', 'type': "
        "'bool[]'}], 'steps': [{'op': 'copy', 'from': 'kept', 'to': 'y'}, "
        "{'op': 'copy', 'from': 'no', 'to': 'done'}]}]");
}

TEST(a_loop_in_a_member_that_has_gone_is_stopped_and_the_other_replayed) {
    for (int is_cancelled = 0; is_cancelled < 2; is_cancelled++) {
        start(load_endless_begin(), ROTA_OWN_THREAD, ROTA_BATCHER_OPTIONS(.linger_ns = HOUR));
        job jobs[2] = {{256}, {1}};
        submit(&jobs[0], .on_step = count_step);
        submit(&jobs[1], .deadline = is_cancelled ? 0 : rota_after(20 * MILLISECOND));
        await(stats().iterations > 0 || jobs[1].completions);
        if (is_cancelled)
            assert_true(rota_group_cancel(rota_batcher_group(batcher), jobs[1].handle));
        rota_group_close(rota_batcher_group(batcher), ROTA_DRAIN);
        await(jobs[0].completions && jobs[1].completions);
        assert_ended(&jobs[1], is_cancelled ? ROTA_CANCELLED : ROTA_EXPIRED, "");
        assert_ended(&jobs[0], ROTA_OK, "");
        assert_true(jobs[0].steps == 20 && !jobs[0].has_wrong_stream);
        stop();
    }
}

TEST(a_call_that_fails_does_so_alone) {
    start(load(HALVE), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[9] = {{7}, {10}, {12}, {0}, {2}, {4}, {6}, {8}, {9}};
    for (size_t i = 0; i < ROTA_COUNT(jobs); i++)
        submit(&jobs[i]);
    finish(jobs, ROTA_COUNT(jobs));
    for (const job *each = jobs; each < jobs + ROTA_COUNT(jobs); each++) {
        bool is_good = each->input > 0 && each->input % 2 == 0;
        assert_ended(each, is_good ? ROTA_OK : ROTA_FAILED, is_good ? "" : "cannot be halved");
        assert_int_equal(each->outputs[0], is_good ? each->input / 2 : 0);
    }
    assert_int_equal(stats().iterations, 3);
    stop();
}

TEST(a_cancel_spares_the_neighbours) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS(.most_active = 3));
    job jobs[5] = {{20}, {21}, {22}, {23}, {24}};
    for (size_t i = 0; i < 5; i++)
        submit(&jobs[i], .on_step = check_stream);
    run_until(jobs[0].streamed == 2);
    assert_true(rota_group_cancel(rota_batcher_group(batcher), jobs[0].handle));
    assert_true(rota_group_cancel(rota_batcher_group(batcher), jobs[3].handle));
    finish(jobs, 5);
    for (size_t i = 0; i < 5; i++)
        if (i % 3 == 0)
            assert_ended(&jobs[i], ROTA_CANCELLED, "cancelled");
        else
            assert_counted_down(&jobs[i]);
    assert_int_equal(jobs[3].steps, 0);
    stop();
}

TEST(a_deadline_spares_the_neighbours) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[3] = {{50}, {50}, {50}};
    rota_deadline soon = rota_after(20 * MILLISECOND);
    submit(&jobs[0], .deadline = soon);
    submit(&jobs[1], .deadline = rota_after(HOUR), .on_step = check_stream);
    submit(&jobs[2], .deadline = ROTA_NO_WAIT);
    run_until(jobs[1].streamed == 3);
    await(rota_now() > soon);
    finish(jobs, 3);
    assert_ended(&jobs[0], ROTA_EXPIRED, "deadline");
    assert_counted_down(&jobs[1]);
    assert_ended(&jobs[2], ROTA_EXPIRED, "deadline");
    stop();
}

TEST(a_step_stops_at_its_members_last_deadline) {
    start(load_delay(false, "'batch': [2],", FOR_EVER), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[3] = {{1}, {1}, {5}};
    rota_deadline last = rota_after(60 * MILLISECOND);
    submit(&jobs[0], .deadline = last);
    submit(&jobs[1], .deadline = last - 30 * MILLISECOND);
    finish(jobs, 2);
    assert_true(rota_now() >= last);
    submit(&jobs[2]);
    finish(jobs, 3);
    assert_int_equal(jobs[2].outputs[0], 5);
    assert_ended(&jobs[0], ROTA_EXPIRED, "deadline");
    assert_ended(&jobs[1], ROTA_EXPIRED, "deadline");
    assert_int_equal(stats().expired, 2);
    stop();
}

TEST(a_step_goes_on_for_a_member_with_no_deadline) {
    start(load_delay(false, "'batch': [2],", "20000000"), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[2] = {{1}, {1}};
    submit(&jobs[0]);
    submit(&jobs[1], .deadline = rota_after(2 * MILLISECOND));
    finish(jobs, 2);
    assert_ended(&jobs[0], ROTA_OK, "");
    stop();
}

/* A function that copies x to y, and never ends if the low byte of the first row's x is set. */
static rota_program *load_endless(void) {
    return load_keys("'batch': [1, 2], 'entries': [{'inputs': [{'name': 'x', 'type': 'i32[]'}], "
                     "'outputs': [{'name': 'y', 'type': 'i32[]'}], 'steps': ["
                     "{'op': 'copy', 'from': 'x', 'to': 'y'}, {'op': 'while', 'condition': "
                     "{'buffer': 'x', 'type': 'bool[]'}, 'test': [], 'body': []}]}]");
}

TEST(a_loop_stops_at_one_members_deadline_and_the_other_runs_again) {
    start(load_endless(), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job jobs[2] = {{1}, {256}};
    submit(&jobs[0], .deadline = rota_after(20 * MILLISECOND));
    submit(&jobs[1]);
    finish(jobs, 2);
    assert_ended(&jobs[0], ROTA_EXPIRED, "deadline");
    assert_ended(&jobs[1], ROTA_OK, "");
    assert_int_equal(jobs[1].outputs[0], 256);
    assert_int_equal(jobs[1].steps, 1);
    stop();
}

TEST(a_loop_stops_for_a_cancel_and_for_a_close) {
    start(load_endless(), ROTA_OWN_THREAD, ROTA_BATCHER_OPTIONS(.linger_ns = HOUR));
    job jobs[3] = {{1}, {256}, {1}};
    submit(&jobs[0]);
    submit(&jobs[1]);
    await(stats().iterations == 1);
    assert_true(rota_group_cancel(rota_batcher_group(batcher), jobs[0].handle));
    await(jobs[1].completions);
    assert_ended(&jobs[0], ROTA_CANCELLED, "cancelled");
    assert_ended(&jobs[1], ROTA_OK, "");
    assert_int_equal(jobs[1].outputs[0], 256);

    uint64_t before = stats().iterations;
    submit(&jobs[2]);
    rota_group_close(rota_batcher_group(batcher), ROTA_DRAIN);
    await(stats().iterations > before);
    rota_group_close(rota_batcher_group(batcher), ROTA_CANCEL_ALL);
    await(jobs[2].completions);
    assert_ended(&jobs[2], ROTA_CANCELLED, "");
    stop();
}

TEST(state_passes_from_request_to_request_in_the_queues_order) {
    start(load_delay(true, "", FOR_EVER), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS(.ageing_ns = HOUR));
    job jobs[4] = {{10}, {1}, {30}, {40}};
    submit(&jobs[0]);
    submit(&jobs[1], .deadline = rota_after(30 * MILLISECOND));
    submit(&jobs[2]);
    submit(&jobs[3], .priority = 1);
    finish(jobs, 4);
    assert_int_equal(jobs[3].outputs[0], 0);
    assert_int_equal(jobs[0].outputs[0], 40);
    assert_ended(&jobs[1], ROTA_EXPIRED, "deadline");
    assert_int_equal(jobs[2].outputs[0], 10);
    assert_int_equal(stats().largest_vector, 1);
    stop();
}

TEST(a_step_on_state_in_place_is_never_left_half_done) {
    start(load_delay(true, "'in_place': true,", backend ? FOR_EVER : "20000000"), ROTA_YOUR_LOOP,
          ROTA_BATCHER_OPTIONS());
    job jobs[2] = {{1}, {5}};
    submit(&jobs[0], .deadline = rota_after(2 * MILLISECOND));
    submit(&jobs[1]);
    finish(jobs, 2);
    bool has_finished = !backend && jobs[0].steps; /* only a resident can put the state back */
    assert_int_equal(jobs[0].status, has_finished ? ROTA_OK : ROTA_EXPIRED);
    assert_int_equal(jobs[1].outputs[0], has_finished);
    stop();
}

TEST(destroying_stops_a_step_that_would_never_end) {
    start(load_delay(false, "", FOR_EVER), ROTA_OWN_THREAD, ROTA_BATCHER_OPTIONS());
    job jobs[2] = {{1}, {1}};
    submit(&jobs[0]);
    submit(&jobs[1]);
    await(stats().iterations > 0);
    stop();
    assert_ended(&jobs[0], ROTA_CANCELLED, "");
    assert_ended(&jobs[1], ROTA_CANCELLED, "");
}

TEST(data_may_be_misaligned_and_a_point_may_tell_the_end) {
    start(load(COUNTDOWN), ROTA_OWN_THREAD, ROTA_BATCHER_OPTIONS());
    rota_timeline *ended;
    assert_ok(rota_timeline_create(0, NULL, &ended, &error));
    _Alignas(4) char bytes[17] = {0};
    const rota_tensor all[] = {ROTA_SCALAR(ROTA_I32, bytes + 1), ROTA_SCALAR(ROTA_I32, bytes + 5),
                               ROTA_SCALAR(ROTA_I32, bytes + 9), ROTA_SCALAR(ROTA_I32, bytes + 13)};
    memcpy(bytes + 1, &(int32_t){4}, 4);
    assert_ok(rota_batcher_submit(batcher, all, 1, all + 1, 3,
                                  ROTA_BATCHER_REQUEST(.signal = {ended, 1}), ROTA_NO_WAIT, NULL,
                                  &error));
    assert_ok(rota_timeline_wait(ended, 1, ROTA_NO_DEADLINE, &error));
    assert_memory_equal(bytes + 5, &(int32_t){10}, 4);

    memset(bytes, 0, sizeof bytes);
    assert_ok(rota_batcher_submit(batcher, all, 1, all + 1, 3,
                                  ROTA_BATCHER_REQUEST(.signal = {ended, 2}), ROTA_NO_WAIT, NULL,
                                  &error));
    assert_fails(rota_timeline_wait(ended, 2, ROTA_NO_DEADLINE, &error), ROTA_FAILED,
                 "nothing to count");
    stop();
    rota_timeline_release(ended);
}

TEST(a_bad_request_is_refused_and_takes_no_room) {
    start(load(HALVE), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS(.capacity = 1));
    job good = {8};
    const rota_tensor *fine = &ROTA_SCALAR(ROTA_I32, &good.input);
    const rota_batcher_request *plain = ROTA_BATCHER_REQUEST(.complete = record);
    const struct {
        const rota_tensor *input, *output;
        const rota_batcher_request *request;
        const char *words;
    } cases[] = {
        {&ROTA_SCALAR(ROTA_F32, &good), fine, plain, "input \"x\": expected i32[], got f32[]"},
        {fine, &ROTA_TENSOR(ROTA_I32, &good, 2), plain, "output \"half\": expected i32[], got"},
        {&ROTA_SCALAR(ROTA_I32, NULL), fine, plain, "the data is null"},
        {NULL, fine, plain, "input \"x\" is missing"},
        {fine, fine, NULL, "the request is null"},
        {fine, fine, ROTA_BATCHER_REQUEST(), "`complete` or `signal`"},
        {fine, fine, &(rota_batcher_request){0}, "size"},
        {fine, fine, ROTA_BATCHER_REQUEST(.complete = record, .priority = 5000), "priority"},
    };
    for (size_t i = 0; i < ROTA_COUNT(cases); i++)
        assert_fails(rota_batcher_submit(batcher, cases[i].input, 1, cases[i].output, 1,
                                         cases[i].request, ROTA_NO_WAIT, NULL, &error),
                     ROTA_INVALID, cases[i].words);
    submit(&good);
    assert_fails(offer(&(job){2}, ROTA_BATCHER_REQUEST(), ROTA_NO_WAIT, &error), ROTA_FULL, "full");
    rota_group_close(rota_batcher_group(batcher), ROTA_DRAIN);
    finish(&good, 1);
    assert_int_equal(good.outputs[0], 4);
    assert_fails(offer(&good, ROTA_BATCHER_REQUEST(), ROTA_NO_WAIT, &error), ROTA_CLOSED, "closed");
    stop();
}

TEST(a_batcher_that_cannot_be_made_says_why) {
    rota_program *halve = load(HALVE);
    assert_fails(create(NULL, NULL, &batcher), ROTA_INVALID, "null");
    assert_fails(create(halve, ROTA_BATCHER_OPTIONS(.capacity = UINT32_MAX), &batcher), ROTA_LIMIT,
                 "limit");
    assert_null(batcher);
    rota_program_release(halve);
}

TEST(a_request_names_its_entry_if_none_is_the_main_one) {
    start(load_keys("'entries': [{'name': 'a', 'steps': []}, {'name': 'b', 'steps': []}]"),
          ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS());
    job call = {0};
    rota_batcher_request *request = ROTA_BATCHER_REQUEST(.data = &call, .complete = record);
    assert_fails(
        rota_batcher_submit(batcher, NULL, 0, NULL, 0, request, ROTA_NO_WAIT, NULL, &error),
        ROTA_INVALID, "\"main\"");
    request->entry = "b";
    assert_ok(rota_batcher_submit(batcher, NULL, 0, NULL, 0, request, ROTA_NO_WAIT, NULL, &error));
    finish(&call, 1);
    assert_ended(&call, ROTA_OK, "");
    stop();
}

static void record_and_submit_next(const rota_result *result) {
    job *self = result->data;
    if (self[1].input)
        offer(self + 1, ROTA_BATCHER_REQUEST(.complete = record_and_submit_next), ROTA_NO_WAIT,
              NULL);
    record(result);
}

TEST(a_completion_may_submit_into_its_own_room) {
    start(load(COUNTDOWN), ROTA_YOUR_LOOP, ROTA_BATCHER_OPTIONS(.capacity = 1));
    job jobs[4] = {{3}, {1}, {5}};
    submit(&jobs[0], .complete = record_and_submit_next);
    finish(jobs, 3);
    for (size_t i = 0; i < 3; i++)
        assert_counted_down(&jobs[i]);
    stop();
}

enum {
    THREADS = 4,
    JOBS_EACH = 500
};

static void *submit_and_cancel(void *argument) {
    job *jobs = argument;
    for (size_t i = 0; i < JOBS_EACH; i++) {
        offer(&jobs[i], ROTA_BATCHER_REQUEST(.on_step = i % 2 ? check_stream : NULL),
              ROTA_NO_DEADLINE, NULL);
        if (i % 7 == 2)
            rota_group_cancel(rota_batcher_group(batcher), jobs[i - 2].handle);
    }
    return NULL;
}

TEST(threads_submit_and_cancel_among_failures) {
    rota_pool *pool = make_pool(2);
    start(load(COUNTDOWN), ROTA_OWN_THREAD, ROTA_BATCHER_OPTIONS(.pool = pool, .capacity = 12));
    job *jobs = calloc((size_t)THREADS * JOBS_EACH, sizeof *jobs);
    for (size_t i = 0; i < (size_t)THREADS * JOBS_EACH; i++)
        jobs[i].input = (random_below(30) ? 1 : CURSED) + (int32_t)random_below(20);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, submit_and_cancel, jobs + i * JOBS_EACH);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    rota_point drained = rota_group_close(rota_batcher_group(batcher), ROTA_DRAIN);
    assert_ok(rota_timeline_wait(drained.timeline, drained.value, ROTA_NO_DEADLINE, &error));
    for (size_t i = 0; i < (size_t)THREADS * JOBS_EACH; i++)
        if (i % JOBS_EACH % 7 == 0 && jobs[i].status == ROTA_CANCELLED)
            assert_ended(&jobs[i], ROTA_CANCELLED, "cancelled");
        else if (jobs[i].input >= CURSED)
            assert_ended(&jobs[i], ROTA_FAILED, "cursed");
        else
            assert_counted_down(&jobs[i]);
    stop();
    free(jobs);
    rota_pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_join_and_leave_between_steps),
        cmocka_unit_test(a_step_takes_the_cheapest_sizes),
        cmocka_unit_test(a_member_moves_only_to_fill_a_hole),
        cmocka_unit_test(a_stream_can_end_its_request),
        cmocka_unit_test(the_step_limit_ends_a_request_with_its_last_outputs),
        cmocka_unit_test(a_member_that_fails_does_so_alone),
        cmocka_unit_test(a_member_that_crashes_does_so_alone),
        cmocka_unit_test(a_member_that_runs_past_the_timeout_fails_alone),
        cmocka_unit_test(a_member_that_hangs_and_has_gone_stalls_nobody),
        cmocka_unit_test(streams_outlive_a_worker_that_dies_between_steps),
        cmocka_unit_test(a_loop_in_a_member_that_has_gone_is_stopped_and_the_other_replayed),
        cmocka_unit_test(a_call_that_fails_does_so_alone),
        cmocka_unit_test(a_cancel_spares_the_neighbours),
        cmocka_unit_test(a_deadline_spares_the_neighbours),
        cmocka_unit_test(a_step_stops_at_its_members_last_deadline),
        cmocka_unit_test(a_step_goes_on_for_a_member_with_no_deadline),
        cmocka_unit_test(a_loop_stops_at_one_members_deadline_and_the_other_runs_again),
        cmocka_unit_test(a_loop_stops_for_a_cancel_and_for_a_close),
        cmocka_unit_test(state_passes_from_request_to_request_in_the_queues_order),
        cmocka_unit_test(a_step_on_state_in_place_is_never_left_half_done),
        cmocka_unit_test(destroying_stops_a_step_that_would_never_end),
        cmocka_unit_test(data_may_be_misaligned_and_a_point_may_tell_the_end),
        cmocka_unit_test(a_bad_request_is_refused_and_takes_no_room),
        cmocka_unit_test(a_batcher_that_cannot_be_made_says_why),
        cmocka_unit_test(a_request_names_its_entry_if_none_is_the_main_one),
        cmocka_unit_test(a_completion_may_submit_into_its_own_room),
        cmocka_unit_test(threads_submit_and_cancel_among_failures),
    };
    int failures = 0;
    const char *only = getenv("ROTA_TEST_BACKEND");
    const char *const backends[] = {only, "thread", "process"};
    for (size_t i = 0; i < (only ? 1 : ROTA_COUNT(backends)); i++) {
        backend = backends[i];
        failures += cmocka_run_group_tests_name(backend ? backend : "local", tests, NULL, NULL);
    }
    rota_resident_destroy(resident);
    return failures;
}
