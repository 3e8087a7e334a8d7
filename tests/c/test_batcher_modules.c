/* One batcher for all of a module's entries, in this process and on each back end. */
#include "banks.h"
#include "random.h"

#include "base/checked.h"
#include "batch/map.h"
#include "resident/resident.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

static bool is_local;
static rota_program *program;
static rota_driver *driver;
static rota_batcher *batcher;
static size_t completions;

#define run_until(condition)                                                                       \
    while (!(condition))                                                                           \
    rota_driver_run(driver, ROTA_NO_DEADLINE)

/* A device has neither sessions nor sizes. */
#define NEEDS_CPU()                                                                                \
    if (is_on_device())                                                                            \
    return

static bool can_crash(void) {
    return !is_local && has_process();
}

static void load(rota_bytes file) {
    if (is_local) {
        assert_ok(rota_program_load_memory(file.data, file.size, &program, &error));
    } else {
        START(file, .grace_ns = HOUR, .most_crashes = UINT32_MAX, .backoff_ns = 1);
        program = rota_resident_program(resident);
    }
}

static rota_status make_batcher(void *unused, const rota_batcher_options *options,
                                rota_batcher **made, rota_error *why) {
    (void)unused;
    return is_local ? rota_batcher_create(program, options, made, why)
                    : rota_resident_create_batcher(resident, options, made, why);
}

static void start_on(rota_bytes file, rota_drive drive) {
    load(file);
    assert_ok(rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = drive), &driver, &error));
    assert_ok(make_batcher(NULL, ROTA_BATCHER_OPTIONS(.driver = driver, .ageing_ns = HOUR),
                           &batcher, &error));
}

#define start(...) start_on(BUILD_BANK(__VA_ARGS__), ROTA_YOUR_LOOP)

static int stop(void **unused) {
    rota_batcher_destroy(batcher);
    rota_driver_destroy(driver);
    rota_program_release(program);
    batcher = NULL;
    driver = NULL;
    program = NULL;
    return end_resident(unused);
}

static rota_group_stats stats(void) {
    rota_group_stats found = {sizeof found};
    assert_ok(rota_group_get_stats(rota_batcher_group(batcher), &found, &error));
    return found;
}

typedef struct job {
    uint32_t x, out;
    rota_session *session;
    uint64_t enough; /* steps, after which its stream ends it */
    bool cancels;    /* itself, just after its first step */

    rota_handle handle;
    uint64_t streamed, steps;
    rota_status status;
    char message[160];
    uint32_t seen_balance; /* of its session, in its completion */
    _Atomic size_t place;  /* among the completions, from 1 */
} job;

static bool stream(void *data, uint64_t step) {
    job *self = data;
    self->streamed = step == self->streamed + 1 ? step : UINT64_MAX;
    if (self->cancels)
        rota_group_cancel(rota_batcher_group(batcher), self->handle);
    return step != self->enough;
}

static void record(const rota_result *ended) {
    job *self = ended->data;
    self->status = ended->status;
    self->steps = ended->steps;
    snprintf(self->message, sizeof self->message, "%s", ended->message);
    if (self->session)
        rota_session_get_state(self->session, program, NAMED_U32("balance", &self->seen_balance), 1,
                               NULL);
    self->place = ++completions;
}

static rota_status offer(job *self, const char *entry, rota_batcher_request *request,
                         rota_error *why) {
    request->entry = entry;
    request->session = self->session;
    request->data = self;
    request->complete = request->complete ? request->complete : record;
    return rota_batcher_submit(batcher, &ROTA_SCALAR(ROTA_U32, &self->x), 1,
                               &ROTA_SCALAR(ROTA_U32, &self->out), 1, request, ROTA_NO_DEADLINE,
                               &self->handle, why);
}

#define submit(self, entry, ...)                                                                   \
    assert_ok(offer(self, entry, ROTA_BATCHER_REQUEST(__VA_ARGS__), &error))

static void assert_gave(const job *self, uint32_t out) {
    run_until(self->place);
    assert_string_equal(self->message, "");
    assert_int_equal(self->status, ROTA_OK);
    assert_int_equal(self->out, out);
}

static void assert_ended(const job *self, rota_status status, const char *words) {
    run_until(self->place);
    assert_int_equal(self->status, status);
    assert_non_null(strstr(self->message, words));
}

static uint32_t ask(const char *entry, uint32_t x) {
    job call = {x};
    submit(&call, entry);
    assert_ended(&call, ROTA_OK, "");
    return call.out;
}

TEST(a_short_call_does_not_wait_for_a_queue_of_long_requests) {
    start(0);
    job long_ones[12] = {0};
    for (size_t i = 0; i < ROTA_COUNT(long_ones); i++) {
        long_ones[i].x = 50;
        submit(&long_ones[i], i % 2 ? "tick" : "watch", .priority = 5, .on_step = stream);
    }
    run_until(long_ones[1].streamed == 3);
    uint64_t before = stats().iterations;
    assert_int_equal(ask("quote", 7), 8);
    assert_int_equal(ask("deposit", 0), 0);
    assert_int_equal(ask("read", 2), 2);
    assert_true(stats().iterations - before <= 3 * 4);
    for (size_t i = 0; i < ROTA_COUNT(long_ones); i++) {
        assert_gave(&long_ones[i], i % 2 ? 50 : 0);
        assert_true(long_ones[i].steps == 50 && long_ones[i].streamed == 50);
    }
}

TEST(a_flood_of_one_entry_starves_no_other) {
    start(0);
    job flood[400] = {0};
    job slow = {20};
    for (size_t i = 0; i < ROTA_COUNT(flood); i++)
        submit(&flood[i], "quote", .priority = ROTA_MAX_PRIORITY);
    submit(&slow, "tick", .priority = -ROTA_MAX_PRIORITY);
    assert_gave(&slow, 20);
    assert_false(flood[100].place);
    assert_gave(&flood[399], 1);
    assert_int_equal(stats().iterations, 100 + 20);
}

TEST(readers_share_a_step_between_the_writers) {
    start(0);
    job calls[11] = {0};
    uint32_t expected[ROTA_COUNT(calls)];
    uint32_t balance = 0;
    for (uint32_t i = 0; i < ROTA_COUNT(calls); i++) {
        bool writes = i % 5 == 0;
        calls[i].x = i + 1;
        balance = writes ? after_deposit(balance, i + 1) : balance;
        expected[i] = writes ? balance : balance + i + 1;
        submit(&calls[i], writes ? "deposit" : "read");
    }
    for (size_t i = 0; i < ROTA_COUNT(calls); i++)
        assert_gave(&calls[i], expected[i]);
    assert_int_equal(stats().iterations, 5);
}

TEST(a_writer_may_go_first_but_a_reader_never_passes_one) {
    start(0);
    job low = {1};
    job high = {2};
    job reader = {0};
    job watcher = {2};
    job dropped = {9};
    submit(&low, "deposit", .priority = -1);
    submit(&dropped, "deposit", .priority = -2);
    submit(&reader, "read", .priority = 9);
    submit(&watcher, "watch", .priority = 9);
    submit(&high, "deposit", .priority = 1);
    assert_true(rota_group_cancel(rota_batcher_group(batcher), dropped.handle));
    assert_gave(&high, 2);
    assert_gave(&low, 7);
    assert_gave(&reader, 7);
    assert_gave(&watcher, 14);
    assert_ended(&dropped, ROTA_CANCELLED, "cancelled");
}

TEST(a_call_that_has_changed_state_succeeds_although_it_is_cancelled) {
    start(.has_sessions = !is_on_device());
    rota_session *session = open_account(program, 1);
    job calls[] = {{5, .cancels = true}, {5, .session = session, .cancels = true}};
    job reader = {0, .cancels = true};
    submit(&calls[0], "deposit", .on_step = stream);
    submit(&calls[1], "deposit", .on_step = stream);
    submit(&reader, "read", .on_step = stream);
    assert_gave(&calls[0], 5);
    assert_gave(&calls[1], 8);
    assert_ended(&reader, ROTA_CANCELLED, "cancelled");
    assert_true(balance_of(session, program) == 8 && ask("read", 0) == 5);
    rota_session_destroy(session);
}

TEST(different_sessions_share_a_step_and_one_fails_alone) {
    NEEDS_CPU();
    start(.has_sessions = true);
    job calls[8] = {0};
    for (uint32_t i = 0; i < 4; i++) {
        calls[i] = (job){i == 2 ? REFUSED : 1, .session = open_account(program, 10 * i)};
        calls[i + 4] = (job){2, .session = calls[i].session};
        submit(&calls[i], "deposit");
        submit(&calls[i + 4], "deposit");
    }
    assert_ended(&calls[2], ROTA_FAILED, "refused");
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t first = i == 2 ? 20 : after_deposit(10 * i, 1);
        assert_gave(&calls[i + 4], after_deposit(first, 2));
        assert_int_equal(calls[i].seen_balance, first);
        assert_int_equal(balance_of(calls[i].session, program), after_deposit(first, 2));
        rota_session_destroy(calls[i].session);
    }
    assert_true(stats().iterations == 2 && ask("read", 0) == 0);
}

TEST(calls_of_a_session_keep_their_order_and_may_leave_it) {
    NEEDS_CPU();
    start(.has_sessions = true);
    rota_session *session = open_account(program, 1);
    job calls[] = {{30}, {2}, {50}, {60}, {0}, {0}, {4}};
    const char *entries[] = {"save", "deposit", "deposit", "deposit", "quote", "read", "deposit"};
    for (size_t i = 0; i < ROTA_COUNT(calls); i++) {
        calls[i].session = session;
        submit(&calls[i], entries[i], .priority = (int32_t)i, .on_step = stream,
               .deadline = i == 3 ? ROTA_NO_WAIT : ROTA_NO_DEADLINE);
    }
    run_until(calls[0].streamed == 3);
    assert_true(rota_group_cancel(rota_batcher_group(batcher), calls[2].handle));
    assert_ended(&calls[2], ROTA_CANCELLED, "cancelled");
    assert_ended(&calls[3], ROTA_EXPIRED, "deadline");
    assert_true(!calls[0].place && calls[2].seen_balance == 1);
    assert_gave(&calls[6], after_deposit(95, 4));
    assert_gave(&calls[0], 31);
    assert_gave(&calls[1], 95);
    assert_gave(&calls[5], 95);
    assert_true(calls[1].place < calls[4].place && calls[4].place < calls[5].place);
    rota_session_destroy(session);
}

TEST(a_session_gets_the_state_of_an_iterative_request_only_from_a_success) {
    NEEDS_CPU();
    start(.has_sessions = true);
    job calls[] = {{9}, {50, .enough = 4}, {REFUSED + 3}, {50}, {50, .cancels = true}, {7}};
    for (size_t i = 0; i < ROTA_COUNT(calls); i++) {
        calls[i].session = open_account(program, 100);
        submit(&calls[i], "save", .on_step = stream, .max_steps = 20);
    }
    assert_gave(&calls[0], 109);
    assert_gave(&calls[1], 104);
    assert_ended(&calls[2], ROTA_FAILED, "refused");
    assert_ended(&calls[3], ROTA_LIMIT, "limit of steps");
    assert_ended(&calls[4], ROTA_CANCELLED, "cancelled");
    assert_gave(&calls[5], 107);
    assert_true(calls[1].steps == 4 && calls[1].streamed == 4);
    for (const job *each = calls; each < calls + ROTA_COUNT(calls); each++) {
        assert_int_equal(balance_of(each->session, program), each->status ? 100 : each->out);
        rota_session_destroy(each->session);
    }
}

TEST(a_program_with_sessions_has_a_state_of_its_own_too) {
    NEEDS_CPU();
    start(.has_sessions = true);
    job in_session = {40, .session = open_account(program, 100)};
    job own[] = {{6}, {1}, {0}};
    submit(&in_session, "save");
    submit(&own[0], "save");
    submit(&own[1], "deposit");
    submit(&own[2], "read");
    assert_gave(&own[2], 19);
    assert_gave(&own[0], 6);
    assert_false(in_session.place);
    assert_gave(&in_session, 140);
    assert_int_equal(in_session.steps, 40);
    rota_session_destroy(in_session.session);

    job cut = {9, .enough = 2};
    submit(&cut, "save", .on_step = stream);
    assert_ended(&cut, is_local ? ROTA_OK : ROTA_INVALID, is_local ? "" : "only in a session");
    assert_int_equal(ask("read", 0), is_local ? 21 : 19);
}

TEST(any_program_with_state_takes_sessions_one_at_a_time) {
    start(0);
    job calls[] = {{1, .session = open_account(program, 5)}, {0}, {REFUSED}, {0}};
    calls[2].session = calls[3].session = calls[0].session;
    const char *entries[] = {"deposit", "read", "deposit", "read"};
    for (size_t i = 0; i < ROTA_COUNT(calls); i++)
        submit(&calls[i], entries[i]);
    assert_gave(&calls[3], 16);
    assert_gave(&calls[1], 0);
    assert_ended(&calls[2], ROTA_FAILED, "refused");
    rota_session_destroy(calls[0].session);
}

static void record_and_destroy(const rota_result *ended) {
    record(ended);
    rota_session_destroy(((job *)ended->data)->session);
}

static void reset_and_record(const rota_result *ended) {
    rota_session_reset(((job *)ended->data)->session, program, NULL);
    record(ended);
}

TEST(a_session_is_in_use_until_its_last_call_completes) {
    start(0);
    rota_session *session = open_account(program, 1);
    job calls[] = {{1, .session = session}, {2, .session = session}};
    submit(&calls[0], "deposit", .complete = reset_and_record);
    submit(&calls[1], "deposit", .complete = record_and_destroy);
    assert_fails(rota_session_reset(session, program, &error), ROTA_BUSY, "in another call");
    if (is_local) {
        rota_batcher *first = batcher;
        assert_ok(make_batcher(NULL, NULL, &batcher, &error));
        assert_fails(offer(&(job){.session = session}, "read", ROTA_BATCHER_REQUEST(), &error),
                     ROTA_BUSY, "in another call");
        rota_batcher_destroy(batcher);
        batcher = first;
    } else {
        const rota_tensor *port = &ROTA_SCALAR(ROTA_U32, &(uint32_t){0});
        assert_fails(rota_resident_call(resident, "read", port, 1, port, 1,
                                        ROTA_CALL_OPTIONS(.session = session), &error),
                     ROTA_BUSY, "in another call");
    }
    assert_gave(&calls[0], 4);
    assert_gave(&calls[1], 2);
}

static void try_to_reset(const rota_result *ended) {
    job *self = ended->data;
    record(ended);
    self->status = rota_session_reset(self->session, program, NULL);
}

TEST(a_completion_cannot_write_under_an_earlier_call_of_its_session) {
    NEEDS_CPU();
    start(.has_sessions = true);
    rota_session *session = open_account(program, 1);
    job calls[] = {{30, .session = session}, {2, .session = session}, {3, .session = session}};
    submit(&calls[0], "save", .on_step = stream);
    submit(&calls[1], "deposit", .complete = try_to_reset);
    run_until(calls[0].streamed == 3);
    submit(&calls[2], "deposit", .complete = try_to_reset, .deadline = ROTA_NO_WAIT);
    assert_true(rota_group_cancel(rota_batcher_group(batcher), calls[1].handle));
    assert_ended(&calls[1], ROTA_BUSY, "cancelled");
    assert_ended(&calls[2], ROTA_BUSY, "deadline");
    assert_gave(&calls[0], 31);
    rota_session_destroy(session);
}

TEST(a_refusal_or_a_close_frees_the_session_and_leaves_it_as_it_was) {
    start(0);
    rota_program *other = load_keys("'state': [{'name': 'a', 'type': 'i32[]'}], 'entries': "
                                    "[{'steps': []}]");
    job calls[3] = {{1}, {2}, {3}};
    assert_ok(rota_session_create(other, &calls[0].session, &error));
    assert_fails(offer(calls, "deposit", ROTA_BATCHER_REQUEST(), &error), ROTA_INVALID,
                 "other names or types");
    rota_session_destroy(calls[0].session);
    rota_program_release(other);
    calls[0].session = calls[1].session = calls[2].session = open_account(program, 1);
    assert_fails(offer(calls, "nothing", ROTA_BATCHER_REQUEST(), &error), ROTA_INVALID, "nothing");
    submit(&calls[0], "deposit");
    submit(&calls[1], "deposit");
    rota_driver_run(driver, ROTA_NO_WAIT);
    rota_group_close(rota_batcher_group(batcher), ROTA_CANCEL_ALL);
    assert_fails(offer(&calls[2], "deposit", ROTA_BATCHER_REQUEST(), &error), ROTA_CLOSED,
                 "closed");
    assert_ended(&calls[1], ROTA_CANCELLED, "closed");
    run_until(calls[0].place);
    assert_int_equal(balance_of(calls[0].session, program), calls[0].status ? 1 : 4);
    rota_session_destroy(calls[0].session);
}

TEST(the_shared_state_may_be_the_callers) {
    load(BUILD_BANK(0));
    rota_session *shared = open_account(program, 4);
    assert_ok(rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &driver, &error));
    assert_fails(make_batcher(NULL, ROTA_BATCHER_OPTIONS(.driver = driver, .session = shared),
                              &batcher, &error),
                 is_local ? ROTA_OK : ROTA_INVALID, is_local ? "" : "the resident's state");
    if (is_local) {
        job calls[] = {{1}, {0, .session = shared}};
        submit(&calls[0], "deposit");
        submit(&calls[1], "read");
        assert_fails(rota_session_reset(shared, program, &error), ROTA_BUSY, "in another call");
        assert_gave(&calls[1], 13);
        assert_true(calls[1].seen_balance == 13 && balance_of(shared, program) == 13);
    }
    rota_session_destroy(shared);
}

/* The second of three watchers goes wrong at its tenth step. */
static void watch_beside(uint32_t trouble, bool changes_state, rota_status status) {
    start(0);
    assert_int_equal(ask("deposit", 5), 5);
    job early = {30};
    job culprit = {trouble + 9};
    job late = {30};
    submit(&early, "watch", .on_step = stream);
    submit(&culprit, "watch");
    run_until(early.streamed == 3);
    uint32_t balance = changes_state ? ask("deposit", 1) : 5;
    submit(&late, "watch", .on_step = stream);
    if (changes_state) {
        assert_ended(&early, ROTA_FAILED, "the state that it read has changed");
        assert_int_equal(early.streamed, 9);
    } else {
        assert_gave(&early, 30 * 5);
        assert_ended(&culprit, status, "");
    }
    assert_gave(&late, 30 * balance);
    assert_true(late.streamed == 30 && culprit.place && culprit.status != ROTA_OK);
    stop(NULL);
}

TEST(a_reader_is_replayed_only_on_the_state_that_it_read) {
    for (int changes_state = 0; changes_state < 2; changes_state++) {
        watch_beside(REFUSED, changes_state, ROTA_FAILED);
        if (can_crash())
            watch_beside(FATAL, changes_state, ROTA_CRASHED);
    }
}

TEST(a_change_from_outside_the_batcher_rules_out_a_replay_too) {
    for (int sets = 0; can_crash() && sets < 2; sets++) {
        start(0);
        job watcher = {1000};
        job ticker = {200};
        submit(&watcher, "watch", .on_step = stream);
        submit(&ticker, "tick", .on_step = stream);
        run_until(watcher.streamed == 3);
        uint32_t amount = 1;
        const rota_tensor *port = &ROTA_SCALAR(ROTA_U32, &amount);
        assert_ok(sets ? rota_resident_set_named_state(resident, NAMED_U32("balance", &amount), 1,
                                                       ROTA_NO_DEADLINE, &error)
                       : rota_resident_call(resident, "deposit", port, 1, port, 1, NULL, &error));
        assert_ok(rota_resident_halt(resident, ROTA_NO_DEADLINE, &error));
        kill_worker();
        assert_ok(rota_resident_resume(resident, &error));
        assert_ended(&watcher, ROTA_FAILED, "the state that it read has changed");
        assert_gave(&ticker, 200);
        assert_int_equal(ticker.streamed, 200);
        stop(NULL);
    }
}

TEST(requests_of_any_size_share_the_batcher) {
    NEEDS_CPU();
    for (int has_sessions = 0; has_sessions < 2; has_sessions++) {
        start(.has_sessions = has_sessions, .has_sizes = true);
        static uint32_t amounts[64];
        static uint32_t balances[64][65];
        job calls[64] = {0};
        for (int64_t n = 1; n <= 64; n++) {
            amounts[n - 1] = (uint32_t)n * 7;
            balances[n - 1][n] = 12345;
            calls[n - 1].session = has_sessions ? open_account(program, 0) : NULL;
            assert_ok(rota_batcher_submit(
                batcher, &ROTA_TENSOR(ROTA_U32, amounts, n), 1,
                &ROTA_TENSOR(ROTA_U32, balances[n - 1], n), 1,
                ROTA_BATCHER_REQUEST(.entry = "deposits", .data = &calls[n - 1], .complete = record,
                                     .session = calls[n - 1].session),
                ROTA_NO_WAIT, NULL, &error));
        }
        for (uint32_t n = 1, balance = 0; n <= 64; n++, balance *= !has_sessions) {
            assert_ended(&calls[n - 1], ROTA_OK, "");
            for (size_t i = 0; i < n; i++)
                assert_int_equal(balances[n - 1][i], balance = after_deposit(balance, amounts[i]));
            assert_int_equal(balances[n - 1][n], 12345);
            rota_session_destroy(calls[n - 1].session);
        }
        const rota_tensor *too_long = &ROTA_TENSOR(ROTA_U32, balances, 65);
        assert_fails(
            rota_batcher_submit(batcher, too_long, 1, too_long, 1,
                                ROTA_BATCHER_REQUEST(.entry = "deposits", .complete = record),
                                ROTA_NO_WAIT, NULL, &error),
            ROTA_INVALID, "n from 1 to 64");
        stop(NULL);
    }
}

static void *upgrade_to(void *file) {
    const rota_bytes *bytes = file;
    rota_resident_upgrade_memory(resident, bytes->data, bytes->size, NULL, NULL);
    return NULL;
}

TEST(an_upgrade_keeps_sessions_and_the_entries_whose_ports_are_unchanged) {
    if (is_local || is_on_device())
        return;
    start(.has_sessions = true);
    job saver = {MOST_STEPS, .session = open_account(program, 0)};
    submit(&saver, "save", .on_step = stream);
    run_until(saver.streamed == 2);
    pthread_t thread;
    rota_bytes next = BUILD_BANK(.has_sessions = true, .has_other_quote = true);
    assert_int_equal(pthread_create(&thread, NULL, upgrade_to, &next), 0);

    /* Once the drain has begun, a new iterative request waits, and short calls still go through. */
    job ticker = {1};
    uint32_t balance = 0;
    do {
        ticker = (job){1};
        submit(&ticker, "tick");
        for (int i = 0; i < 4; i++)
            assert_int_equal(ask("deposit", 1), balance = after_deposit(balance, 1));
    } while (ticker.place);
    assert_true(ask("quote", 1) == 2 && status().version == 1);
    saver.enough = saver.streamed + 1;
    assert_gave(&saver, (uint32_t)saver.enough);
    assert_gave(&ticker, 1);
    pthread_join(thread, NULL);

    job calls[] = {{0, .session = saver.session}, {0}};
    submit(&calls[0], "read");
    submit(&calls[1], "quote");
    assert_gave(&calls[0], saver.out);
    assert_ended(&calls[1], ROTA_CLOSED, "an upgrade has changed entry \"quote\"");
    assert_true(status().version == 2 && ask("read", 0) == balance);
    rota_session_destroy(saver.session);
}

static rota_ring ring(void) {
    pthread_mutex_lock(&resident->lock);
    rota_ring copy = resident->ring;
    pthread_mutex_unlock(&resident->lock);
    return copy;
}

TEST(an_upgrade_outlasts_a_crash_before_the_first_step_that_it_waits_for) {
    if (!can_crash() || is_on_device())
        return;
    start(0);
    pid_t worker = status().pid;
    assert_int_equal(kill(worker, SIGSTOP), 0);
    assert_int_equal(waitid(P_PID, (id_t)worker, &(siginfo_t){0}, WSTOPPED | WNOWAIT), 0);
    job ticker = {3};
    submit(&ticker, "tick");
    while (!ring().has_members)
        rota_driver_run(driver, ROTA_NO_WAIT);
    pthread_t thread;
    rota_bytes next = BUILD_BANK(0);
    assert_int_equal(pthread_create(&thread, NULL, upgrade_to, &next), 0);
    await(ring().is_draining);
    kill_worker();
    assert_gave(&ticker, 3);
    pthread_join(thread, NULL);
    assert_int_equal(status().version, 2);
}

TEST(after_a_reset_to_other_state_only_new_sessions_fit) {
    if (is_local || is_on_device())
        return;
    start(.has_sessions = true);
    job calls[] = {{1, .session = open_account(program, 1)}, {1}};
    assert_ok(upgrade(BUILD_BANK(.has_sessions = true, .has_other_state = true),
                      ROTA_UPGRADE_OPTIONS(.resets = true)));
    rota_program *next = rota_resident_program(resident);
    calls[1].session = open_account(next, 2);
    submit(&calls[0], "deposit");
    submit(&calls[1], "deposit");
    assert_ended(&calls[0], ROTA_INVALID, "other names or types");
    assert_gave(&calls[1], 7);
    assert_true(balance_of(calls[0].session, program) == 1 &&
                balance_of(calls[1].session, next) == 7);
    rota_session_destroy(calls[0].session);
    rota_session_destroy(calls[1].session);
    rota_program_release(next);
}

enum {
    CLIENTS = 3,
    ACCOUNTS = 3, /* of each */
    CALLS = 400
};

typedef struct client {
    pthread_t thread;
    rota_session *sessions[ACCOUNTS];
    job calls[CALLS];
    const char *entries[CALLS];
    bool is_dropped[CALLS];
} client;

static void *bank_away(void *argument) {
    client *self = argument;
    for (size_t i = 0; i < CALLS; i++) {
        if (i >= 8)
            await(self->calls[i - 8].place);
        offer(&self->calls[i], self->entries[i],
              ROTA_BATCHER_REQUEST(.priority = (int32_t)(i % 3), .on_step = stream,
                                   .deadline = i % 11 ? 0 : rota_after(i * 1000)),
              NULL);
        if (i >= 2 && self->is_dropped[i - 2])
            rota_group_cancel(rota_batcher_group(batcher), self->calls[i - 2].handle);
    }
    return NULL;
}

static void plan_calls(client *self) {
    static const char *const entries[] = {"deposit", "deposit", "read", "save"};
    for (size_t i = 0; i < ACCOUNTS; i++)
        self->sessions[i] = open_account(program, 0);
    for (size_t i = 0; i < CALLS; i++) {
        self->entries[i] = entries[random_below(ROTA_COUNT(entries))];
        self->calls[i].x = 1 + (uint32_t)random_below(6);
        self->calls[i].enough = random_below(8);
        if (random_below(25) == 0)
            self->calls[i].x = can_crash() && random_below(8) == 0 ? FATAL : REFUSED;
        self->calls[i].session = self->sessions[random_below(ACCOUNTS)];
        self->is_dropped[i] = random_below(6) == 0;
    }
}

/* Returns the number of successes. */
static size_t audit(client *self, rota_session *session) {
    uint32_t balance = 0;
    size_t successes = 0;
    for (size_t i = 0; i < CALLS; i++) {
        const job *call = &self->calls[i];
        if (call->session != session || call->status != ROTA_OK)
            continue;
        if (*self->entries[i] == 'd')
            balance = after_deposit(balance, call->x);
        else if (*self->entries[i] == 's')
            balance += (uint32_t)(call->enough ? rota_min(call->enough, call->x) : call->x);
        assert_int_equal(call->out, balance + (*self->entries[i] == 'r' ? call->x : 0));
        assert_int_equal(call->seen_balance, balance);
        successes++;
    }
    assert_int_equal(balance_of(session, program), balance);
    rota_session_destroy(session);
    return successes;
}

TEST(a_session_has_just_its_successes_among_cancels_failures_and_kills) {
    NEEDS_CPU();
    start_on(BUILD_BANK(.has_sessions = true), ROTA_OWN_THREAD);
    client *clients = calloc(CLIENTS, sizeof *clients);
    for (client *each = clients; each < clients + CLIENTS; each++)
        plan_calls(each);
    for (client *each = clients; each < clients + CLIENTS; each++)
        assert_int_equal(pthread_create(&each->thread, NULL, bank_away, each), 0);
    for (size_t call = 10; can_crash() && call < CALLS; call += 20) {
        await(clients->calls[call].place);
        for (int32_t pid = 0; !pid || kill(pid, SIGKILL) != 0; pid = status().pid)
            sched_yield();
    }
    for (client *each = clients; each < clients + CLIENTS; each++)
        pthread_join(each->thread, NULL);
    rota_point drained = rota_group_close(rota_batcher_group(batcher), ROTA_DRAIN);
    assert_ok(rota_timeline_wait(drained.timeline, drained.value, ROTA_NO_DEADLINE, &error));
    size_t successes = 0;
    for (client *each = clients; each < clients + CLIENTS; each++)
        for (size_t i = 0; i < ACCOUNTS; i++)
            successes += audit(each, each->sessions[i]);
    assert_true(successes > CLIENTS * CALLS / 2);
    free(clients);
}

static bool note_failure(void *context, size_t index, rota_status status, const char *message) {
    (void)message;
    ((rota_status *)context)[index] = status;
    return true;
}

static void run_map(const char *entry, rota_map map) {
    rota_mapper *mapper;
    bool has_ended[8] = {0};
    map.has_ended = has_ended;
    map.entry = rota_program_find_entry(program, entry);
    assert_ok(rota_mapper_create_with(program, make_batcher, NULL, &mapper, &error));
    assert_ok(rota_mapper_run(mapper, &map, &error));
    for (size_t i = 0; i < map.count; i++)
        assert_true(has_ended[i]);
    rota_mapper_destroy(mapper);
}

TEST(a_map_takes_an_entry_a_session_and_sizes) {
    NEEDS_CPU();
    load(BUILD_BANK(.has_sizes = true));
    rota_session *session = open_account(program, 0);
    uint32_t x[] = {1, 2, 3, 4, 5, 6};
    uint32_t out[6];
    void *stacks[] = {x, out};
    run_map("deposits", (rota_map){2, stacks, .sizes = {{3}}, .session = session});
    assert_memory_equal(out, ((uint32_t[]){1, 5, 18, 58, 179, 543}), sizeof out);
    run_map("read", (rota_map){6, stacks, .session = session});
    assert_true(out[0] == 544 && out[5] == 549);
    assert_ok(rota_session_reset(session, program, &error));
    memset(out, 0, sizeof out);
    run_map("deposits", (rota_map){2, .places = (void *[]){x, out, x + 1, out + 1},
                                   .each_sizes = (rota_sizes[]){{{1}}, {{4}}}, .session = session});
    assert_memory_equal(out, ((uint32_t[]){1, 5, 18, 58, 179, 0}), sizeof out);
    rota_session_destroy(session);
}

TEST(a_map_drops_the_later_requests_of_a_session_that_fails) {
    NEEDS_CPU();
    load(BUILD_BANK(.has_sessions = true));
    rota_session *good = open_account(program, 0);
    rota_session *bad = open_account(program, 0);
    uint32_t x[] = {1, 1, REFUSED, 1, 1, 1, 1, 1};
    uint32_t out[8];
    rota_status failures[8] = {0};
    run_map("deposit",
            (rota_map){8, (void *[]){x, out}, .context = failures, .on_failure = note_failure,
                       .sessions = (rota_session *[]){bad, good, bad, bad, good, NULL, good, bad}});
    assert_memory_equal(failures,
                        ((rota_status[8]){[2] = ROTA_FAILED, ROTA_CANCELLED, [7] = ROTA_CANCELLED}),
                        sizeof failures);
    assert_true(balance_of(good, program) == 13 && balance_of(bad, program) == 1 && out[5] == 1);
    rota_session_destroy(good);
    rota_session_destroy(bad);
}

TEST(options_of_the_first_release_are_accepted) {
    load(BUILD_BANK(.writer_name = "main"));
    assert_ok(rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &driver, &error));
    rota_session *beyond = (rota_session *)&error; /* which must not be read */
    assert_ok(make_batcher(NULL,
                           &(rota_batcher_options){offsetof(rota_batcher_options, session),
                                                   .driver = driver, .session = beyond},
                           &batcher, &error));
    job call = {3};
    assert_ok(offer(&call, "beyond", &(rota_batcher_request){offsetof(rota_batcher_request, entry)},
                    &error));
    assert_gave(&call, 3);
}

#define bank_test(name) cmocka_unit_test_teardown(name, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        bank_test(a_short_call_does_not_wait_for_a_queue_of_long_requests),
        bank_test(a_flood_of_one_entry_starves_no_other),
        bank_test(readers_share_a_step_between_the_writers),
        bank_test(a_writer_may_go_first_but_a_reader_never_passes_one),
        bank_test(a_call_that_has_changed_state_succeeds_although_it_is_cancelled),
        bank_test(different_sessions_share_a_step_and_one_fails_alone),
        bank_test(calls_of_a_session_keep_their_order_and_may_leave_it),
        bank_test(a_session_gets_the_state_of_an_iterative_request_only_from_a_success),
        bank_test(a_program_with_sessions_has_a_state_of_its_own_too),
        bank_test(any_program_with_state_takes_sessions_one_at_a_time),
        bank_test(a_session_is_in_use_until_its_last_call_completes),
        bank_test(a_completion_cannot_write_under_an_earlier_call_of_its_session),
        bank_test(a_refusal_or_a_close_frees_the_session_and_leaves_it_as_it_was),
        bank_test(the_shared_state_may_be_the_callers),
        bank_test(a_reader_is_replayed_only_on_the_state_that_it_read),
        bank_test(a_change_from_outside_the_batcher_rules_out_a_replay_too),
        bank_test(requests_of_any_size_share_the_batcher),
        bank_test(an_upgrade_keeps_sessions_and_the_entries_whose_ports_are_unchanged),
        bank_test(an_upgrade_outlasts_a_crash_before_the_first_step_that_it_waits_for),
        bank_test(after_a_reset_to_other_state_only_new_sessions_fit),
        bank_test(a_session_has_just_its_successes_among_cancels_failures_and_kills),
        bank_test(a_map_takes_an_entry_a_session_and_sizes),
        bank_test(a_map_drops_the_later_requests_of_a_session_that_fails),
        bank_test(options_of_the_first_release_are_accepted),
    };
    is_local = true;
    int failures = getenv("ROTA_TEST_BACKEND") ? 0 : cmocka_run_group_tests(tests, NULL, NULL);
    is_local = false;
    return failures + run_on_every_backend(tests);
}
