/* Entries, sizes and sessions in one process, without a batcher. */
#include "batch/roster.h"

#include "random.h"
#include "support.h"

static rota_program *program;
static rota_instance *instance;

static void start(rota_program *loaded) {
    program = loaded;
    assert_ok(rota_instance_create(program, NULL, &instance, &error));
}

static void start_sized(void) {
    assert_ok(rota_program_load(SIZED, &program, &error));
    start(program);
}

static void stop(void) {
    rota_instance_destroy(instance);
    rota_program_release(program);
}

static const rota_entry *entry(const char *name) {
    return rota_program_find_entry(program, name);
}

static rota_session *new_session(void) {
    rota_session *session;
    assert_ok(rota_session_create(program, &session, &error));
    return session;
}

static int32_t total_of(rota_session *session) {
    int32_t total;
    assert_ok(rota_session_get_state(
        session, program, &(rota_named_tensor){"total", ROTA_SCALAR(ROTA_I32, &total)}, 1, &error));
    return total;
}

static rota_status add(rota_session *session, const int32_t *x, int64_t count, int32_t *report) {
    return rota_call(instance, entry("add"), &ROTA_TENSOR(ROTA_I32, x, count), 1,
                     &ROTA_TENSOR(ROTA_I32, report, 3), 1, ROTA_CALL_OPTIONS(.session = session),
                     &error);
}

static rota_status spend(rota_session *session, int32_t count, int32_t *out) {
    return rota_call(instance, entry("spend"), &ROTA_SCALAR(ROTA_I32, &count), 1,
                     &ROTA_SCALAR(ROTA_I32, out), 1, ROTA_CALL_OPTIONS(.session = session), &error);
}

TEST(entries_describe_themselves) {
    start_sized();
    assert_int_equal(rota_program_entry_count(program), 3);
    assert_null(rota_program_main(program));
    assert_true(rota_program_has_sessions(program));
    assert_int_equal(rota_entry_kind(entry("add")), ROTA_KIND_STATEFUL);
    assert_int_equal(rota_entry_kind(entry("read")), ROTA_KIND_FUNCTION);
    assert_int_equal(rota_entry_kind(entry("spend")), ROTA_KIND_ITERATIVE);
    assert_true(rota_entry_reads_state(entry("read")) && !rota_entry_writes_state(entry("read")));
    assert_int_equal(rota_entry_batch_size(entry("add"), 2), 16);
    assert_int_equal(rota_entry_batch_size_count(entry("read")), 2);
    assert_int_equal(rota_entry_max_steps(entry("spend")), 10);
    assert_string_equal(rota_entry_size_name(entry("add"), 0), "n");
    assert_int_equal(rota_entry_size_bound(entry("add"), 0), 100000);
    const rota_port *x = rota_entry_input(entry("add"), 0);
    assert_string_equal(rota_port_text(x).text, "i32[n]");
    assert_string_equal(rota_type_text(x->type).text, "i32[100000]");
    assert_null(rota_port_axis(rota_entry_output(entry("add"), 0), 0));
    stop();
}

TEST(each_session_has_its_own_state) {
    start_sized();
    rota_session *a = new_session();
    rota_session *b = new_session();
    int32_t report[3];
    assert_ok(add(a, (int32_t[]){1, 2, 3}, 3, report));
    assert_ok(add(b, (int32_t[]){1, 1, 1, 1, 1}, 5, report));
    assert_ok(add(NULL, (int32_t[]){7, 0, 0, 0}, 4, report));
    assert_fails(add(a, (int32_t[]){-1000}, 1, report), ROTA_FAILED, "overdrawn");
    assert_int_equal(total_of(a), 106);
    assert_int_equal(total_of(b), 105);
    assert_int_equal(total_of(rota_instance_session(instance)), 107);
    assert_ok(rota_session_reset(a, program, &error));
    assert_int_equal(total_of(a), 100);
    rota_session_destroy(a);
    rota_session_destroy(b);
    stop();
}

TEST(an_iterative_request_changes_its_session_only_when_it_is_done) {
    start_sized();
    rota_session *session = new_session();
    int32_t out = 0;
    assert_ok(spend(session, 2, &out));
    assert_int_equal(out, 60);
    assert_fails(spend(session, 5, &out), ROTA_FAILED, "overdrawn");
    assert_int_equal(total_of(session), 60);
    int32_t plenty = 1000;
    assert_ok(rota_session_set_state(
        session, program, &(rota_named_tensor){"state.total", ROTA_SCALAR(ROTA_I32, &plenty)}, 1,
        &error));
    assert_fails(spend(session, 11, &out), ROTA_LIMIT, "max_steps");
    assert_int_equal(out, 800);
    assert_int_equal(total_of(session), 1000);
    rota_session_destroy(session);
    stop();
}

TEST(a_wrong_name_type_or_program_changes_no_session) {
    start_sized();
    rota_session *session = new_session();
    int32_t value = 5;
    rota_named_tensor good = {"total", ROTA_SCALAR(ROTA_I32, &value)};
    rota_named_tensor pieces[][2] = {{good, {"totl", good.tensor}},
                                     {good, {"state.total", good.tensor}},
                                     {{"total", ROTA_SCALAR(ROTA_F32, &value)}, good}};
    const char *words[] = {"no state is named \"totl\": the program has state.total", "twice",
                           "expected i32[], got f32[]"};
    for (size_t i = 0; i < 3; i++)
        assert_fails(rota_session_set_state(session, program, pieces[i], 2, &error), ROTA_INVALID,
                     words[i]);
    rota_program *other = load_keys(
        "'state': [{'name': 'state.total', 'type': 'f32[]'}], 'entries': [{'steps': []}]");
    assert_fails(rota_session_reset(session, other, &error), ROTA_INVALID, "other names or types");
    assert_int_equal(total_of(session), 100);
    rota_program_release(other);
    rota_session_destroy(session);
    stop();
}

TEST(readers_share_a_session_and_a_writer_does_not) {
    start_sized();
    rota_session *session = new_session();
    int32_t out[3];
    assert_ok(rota_session_enter(session, program, false, &error));
    assert_ok(rota_call(instance, entry("read"), NULL, 0, &ROTA_SCALAR(ROTA_I32, out), 1,
                        ROTA_CALL_OPTIONS(.session = session), &error));
    assert_int_equal(*out, 100);
    assert_fails(add(session, (int32_t[]){1}, 1, out), ROTA_BUSY, "session");
    rota_session_leave(session, false);
    assert_ok(add(session, (int32_t[]){1}, 1, out));
    rota_session_destroy(session);
    stop();
}

static void note_end(void *context, rota_status status, const char *message) {
    (void)message;
    *(rota_status *)context = status;
}

TEST(a_submitted_call_keeps_its_sizes_and_its_session) {
    start_sized();
    rota_session *session = new_session();
    rota_timeline *ready;
    assert_ok(rota_timeline_create(0, NULL, &ready, &error));
    int32_t x[] = {1, 2, 3, 4};
    int32_t report[3];
    int64_t length = 3;
    rota_status outcome = ROTA_BUSY;
    assert_ok(rota_submit_call(instance, entry("add"), &(rota_tensor){{ROTA_I32, 1, &length}, x}, 1,
                               &ROTA_TENSOR(ROTA_I32, report, 3), 1,
                               ROTA_SUBMIT_OPTIONS(.wait = &(rota_point){ready, 1}, .wait_count = 1,
                                                   .finished = note_end, .context = &outcome,
                                                   .session = session),
                               &error));
    length = 4;
    assert_ok(rota_timeline_signal(ready, 1, &error));
    assert_int_equal(outcome, ROTA_OK);
    assert_int_equal(total_of(session), 106);
    rota_timeline_release(ready);
    rota_session_destroy(session);
    stop();
}

TEST(options_of_the_first_release_are_taken) {
    start_sized();
    rota_call_options options = {offsetof(rota_call_options, session), .session = (void *)1};
    int32_t out = 0;
    assert_ok(rota_call(instance, entry("read"), NULL, 0, &ROTA_SCALAR(ROTA_I32, &out), 1, &options,
                        &error));
    assert_int_equal(out, 100);
    options.size -= 8;
    assert_fails(rota_call(instance, entry("read"), NULL, 0, &ROTA_SCALAR(ROTA_I32, &out), 1,
                           &options, &error),
                 ROTA_INVALID, "sizeof");
    stop();
}

typedef struct request {
    rota_member_order order;
    void *ports[2];
    int32_t report[3];
    rota_session *session;
} request;

/* Adds `lengths[i]` ones on a session each, or overdraws it if that is negative. */
static void add_together(size_t count, const int32_t *lengths, request *requests) {
    static int32_t ones[100000];
    static const int32_t debt = -1000;
    for (size_t i = 0; i < 100000; i++)
        ones[i] = 1;
    rota_roster *roster;
    rota_member members[16];
    rota_instance *stepped;
    assert_ok(rota_instance_create(program, NULL, &stepped, &error));
    assert_ok(rota_roster_create(stepped, 16, &roster, &error));
    for (size_t i = 0; i < count; i++) {
        request *its = &requests[i];
        *its = (request){.ports = {lengths[i] < 0 ? (void *)&debt : ones, its->report},
                         .session = new_session()};
        its->order.arguments = (rota_arguments){entry("add"),
                                                (const void **)its->ports,
                                                its->ports + 1,
                                                {{abs(lengths[i])}},
                                                its->session->state};
        members[i] = (rota_member){&its->order, i + 1};
    }
    rota_roster_step(roster, members, count, NULL);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(members[i].verdict, lengths[i] < 0 ? ROTA_ERROR : ROTA_DONE);
        assert_int_equal(total_of(requests[i].session), 100 + (lengths[i] < 0 ? 0 : lengths[i]));
        rota_session_destroy(requests[i].session);
    }
    rota_roster_destroy(roster);
}

TEST(five_rows_run_as_four_and_one) {
    start_sized();
    request requests[5];
    add_together(5, (int32_t[]){1, 2, 3, 4, 2}, requests);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(requests[i].report[1], i < 4 ? 4 : 1);
    stop();
}

TEST(a_long_request_does_not_pad_its_short_neighbours) {
    start_sized();
    request requests[5];
    add_together(5, (int32_t[]){1, 2, 90000, 4, 2}, requests);
    for (size_t i = 0; i < 5; i++) {
        assert_int_equal(requests[i].report[1], i == 2 ? 1 : 4);
        assert_int_equal(requests[i].report[2], i == 2 ? 100000 : 4);
    }
    stop();
}

TEST(any_company_gives_each_session_its_own_answer) {
    start_sized();
    for (int round = 0; round < 200; round++) {
        int32_t lengths[16];
        request requests[16];
        size_t count = 1 + random_below(16);
        for (size_t i = 0; i < count; i++)
            lengths[i] = random_below(12) == 0 ? -1 : 1 + (int32_t)random_below(6);
        add_together(count, lengths, requests);
    }
    stop();
}

#define COPY(sizes, from, to)                                                                      \
    "{'sizes': {" sizes "}, 'inputs': [{'name': 'x', 'type': '" from "'}],"                        \
    "'outputs': [{'name': 'y', 'type': '" to "'}],"                                                \
    "'steps': [{'op': 'copy', 'from': {'buffer': 'x', 'type': '" to "'}, 'to': 'y'}]}"

static rota_status copy(rota_tensor input, void *output) {
    int64_t dims[ROTA_MAX_RANK];
    rota_tensor result = {.data = output};
    ROTA_TRY(rota_entry_output_type(entry("main"), &input, 1, 0, dims, &result.type, &error));
    return rota_call(instance, entry("main"), &input, 1, &result, 1, NULL, &error);
}

TEST(every_corner_of_a_padded_tensor_comes_back_dense) {
    start(load_keys(
        "'entries': [" COPY("'rows_in': 3, 'b': 5", "u8[rows_in,2,b,2]", "u8[rows_in,2,b,2]") "]"));
    uint8_t x[60];
    for (size_t i = 0; i < sizeof x; i++)
        x[i] = (uint8_t)(i + 1);
    for (int64_t a = 1; a <= 3; a++)
        for (int64_t b = 1; b <= 5; b++) {
            uint8_t y[61] = {0};
            assert_ok(copy(ROTA_TENSOR(ROTA_U8, x, a, 2, b, 2), y));
            assert_memory_equal(x, y, (size_t)(4 * a * b));
            assert_int_equal(y[4 * a * b], 0);
        }
    stop();
}

TEST(an_axis_may_be_a_formula) {
    start(load_keys("'entries': [" COPY("'n': 9", "u8[2*n + 1]",
                                        "u8[max(0, floordiv(- n + n^2, 5) - mod(n - 4, 3))]") "]"));
    const int64_t expected[] = {0, 0, 0, 2, 3, 4, 8, 10, 12};
    uint8_t x[19] = {0};
    for (int64_t n = 1; n <= 9; n++) {
        int64_t dims[ROTA_MAX_RANK];
        rota_type type;
        assert_ok(rota_entry_output_type(entry("main"), &ROTA_TENSOR(ROTA_U8, NULL, 2 * n + 1), 1,
                                         0, dims, &type, &error));
        assert_int_equal(type.dims[0], expected[n - 1]);
    }
    assert_fails(copy(ROTA_TENSOR(ROTA_U8, x, 6), x), ROTA_INVALID,
                 "input \"x\": expected u8[2*n + 1] with n from 1 to 9, got u8[6]");
    stop();
}

TEST(sizes_that_are_not_served_are_named) {
    start(load_keys("'entries': [" COPY("'n': [2, 2]", "u8[n,n]",
                                        "u8[1]") "," COPY("'n': [4, 6]", "u8[n,n]", "u8[3]") "]"));
    uint8_t x[49] = {7, 8, 9};
    uint8_t y[4] = {0};
    assert_ok(copy(ROTA_TENSOR(ROTA_U8, x, 2, 2), y));
    assert_memory_equal(y, "\7\0", 2);
    assert_string_equal(rota_port_text(rota_entry_output(entry("main"), 0)).text, "u8[?]");
    for (int64_t n = 0; n <= 7; n += n == 1 ? 2 : n == 3 ? 4 : 1)
        assert_fails(copy(ROTA_TENSOR(ROTA_U8, x, n, n), y), ROTA_INVALID,
                     "expected u8[n,n] with n of 2, from 4 to 6, got");
    assert_fails(copy(ROTA_TENSOR(ROTA_U8, x, 4, 5), y), ROTA_INVALID, "with n = 4, got u8[4,5]");
    assert_fails(rota_call(instance, entry("main"), &ROTA_TENSOR(ROTA_U8, x, 4, 4), 1,
                           &ROTA_TENSOR(ROTA_U8, y, 1), 1, NULL, &error),
                 ROTA_INVALID, "output \"y\": expected u8[3] for n = 4, got u8[1]");
    stop();
}

TEST(a_shape_past_its_padding_is_refused) {
    start(load_keys("'entries': [" COPY("'n': 4", "u8[n]", "u8[5 - n]") "]"));
    uint8_t x[4] = {0};
    assert_fails(copy(ROTA_TENSOR(ROTA_U8, x, 1), x), ROTA_INVALID, "not compiled for n = 1");
    stop();
}

TEST(impossible_modules_are_refused) {
    static const char *const cases[][2] = {
        {COPY("'n': 4", "u8[m]", "u8[1]"), "\"sizes\" has no \"m\""},
        {COPY("'n': 4", "u8[4]", "u8[n]"), "\"n\" does not follow"},
        {COPY("'n': 4, 'm': 4", "u8[n + m]", "u8[1]"), "does not follow"},
        {COPY("'n': 0", "u8[n]", "u8[1]"), "from 1 to"},
        {COPY("'n': [3, 2]", "u8[n]", "u8[1]"), "[least, largest]"},
        {COPY("'rows': 2", "u8[1]", "u8[1]"), "cannot be named"},
        {COPY("'n': 4", "u8[n]", "u8[n - 5]"), "is no length"},
        {COPY("'n': 4", "u8[n]", "u8[floordiv(n, 0)]"), "is no length"},
        {COPY("'n': 4", "u8[n]", "u8[n^63]"), "is no length"},
        {COPY("'n': 4", "u8[n +]", "u8[1]"), "expected a number or a size"},
        {COPY("'n': 4", "u8[max(n)]", "u8[1]"), "expected"},
        {COPY("'n': 4", "u8[n]", "u8[1]") "," COPY("'m': 8", "u8[m]", "u8[1]"),
         "the same \"sizes\""},
        {COPY("'n': 4", "u8[n]", "u8[1]") "," COPY("'n': 8", "u8[2*n]", "u8[1]"),
         "different inputs"},
        {"{'name': 'a', 'member': [], 'max_steps': 1}", "needs an entry \"a.begin\""},
        {"{'batch': [1], 'rows': 1, 'steps': []}, {'batch': [2], 'steps': []}", "differ in"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char keys[1024];
        snprintf(keys, sizeof keys, "'entries': [%s]", cases[i][0]);
        assert_fails(try_load_keys(keys, &program), ROTA_BAD_PROGRAM, cases[i][1]);
    }
    assert_fails(try_load_keys("'sessions': true, 'entries': [{'steps': []}]", &program),
                 ROTA_BAD_PROGRAM, "goes with \"state\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_describe_themselves),
        cmocka_unit_test(each_session_has_its_own_state),
        cmocka_unit_test(an_iterative_request_changes_its_session_only_when_it_is_done),
        cmocka_unit_test(a_wrong_name_type_or_program_changes_no_session),
        cmocka_unit_test(readers_share_a_session_and_a_writer_does_not),
        cmocka_unit_test(a_submitted_call_keeps_its_sizes_and_its_session),
        cmocka_unit_test(options_of_the_first_release_are_taken),
        cmocka_unit_test(five_rows_run_as_four_and_one),
        cmocka_unit_test(a_long_request_does_not_pad_its_short_neighbours),
        cmocka_unit_test(any_company_gives_each_session_its_own_answer),
        cmocka_unit_test(every_corner_of_a_padded_tensor_comes_back_dense),
        cmocka_unit_test(an_axis_may_be_a_formula),
        cmocka_unit_test(sizes_that_are_not_served_are_named),
        cmocka_unit_test(a_shape_past_its_padding_is_refused),
        cmocka_unit_test(impossible_modules_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
