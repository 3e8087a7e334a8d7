/* The table of sessions, against an array. */
#include "random.h"
#include "support.h"

#include "state/sessions.h"

#include <string.h>

enum {
    IDS = 200,
    STATE_BYTES = sizeof(uint64_t)
};

/* Each number comes also as a text of the same digits. */
static session_id id_at(size_t index) {
    session_id id = session_id_of_number(UINT64_MAX - index / 2);
    id.is_text = index % 2;
    return id;
}

static void put_value(session_table *table, size_t index, uint64_t value) {
    session_id id = id_at(index);
    blob *state = value ? copy_to_blob(&value, sizeof value) : NULL;
    assert_non_null(put_session(table, &id, state, value));
    release_blob(state);
}

static void check_table(const session_table *table, const uint64_t *values) {
    size_t count = 0;
    for (size_t i = 0; i < IDS; i++) {
        session_id id = id_at(i);
        const session *found = find_session(table, &id);
        assert_int_equal(found != NULL, values[i] != 0);
        if (found)
            assert_memory_equal(found->state->data, &values[i], STATE_BYTES);
        count += found != NULL;
    }
    assert_int_equal(table->count, count);
}

static void copy_by_bytes(const session_table *from, bool are_changes, session_table *to) {
    blob *bytes = encode_sessions(from, STATE_BYTES);
    assert_true(bytes->size <= encoded_sessions_size(from->count, STATE_BYTES));
    open_sessions(to);
    assert_int_equal(decode_sessions(to, (rota_bytes){bytes->data, bytes->size}, STATE_BYTES,
                                     are_changes, 0, NULL),
                     ROTA_OK);
    blob *again = encode_sessions(to, STATE_BYTES);
    assert_int_equal(again->size, bytes->size);
    assert_memory_equal(again->data, bytes->data, bytes->size);
    release_blob(bytes);
    release_blob(again);
}

static void changes_that_travel_as_bytes_give_the_same_table(void **unused) {
    (void)unused;
    uint64_t values[IDS] = {0}, now = 0;
    session_table table, changes, copy;
    open_sessions(&table);
    open_sessions(&changes);
    for (int round = 0; round < 50; round++) {
        for (int i = 0; i < 30; i++) {
            size_t index = random_below(IDS);
            put_value(&changes, index, values[index] = random_below(3) ? ++now : 0);
        }
        copy_by_bytes(&changes, true, &copy);
        assert_true(apply_sessions(&table, &copy, now));
        check_table(&table, values);
        clear_sessions(&changes);
        clear_sessions(&copy);
    }
    copy_by_bytes(&table, false, &copy);
    check_table(&copy, values);
    clear_sessions(&copy);
    clear_sessions(&table);
}

static void the_longest_idle_expires_first(void **unused) {
    (void)unused;
    session_limits limits = {.idle_ns = 100};
    session_table table;
    open_sessions(&table);
    assert_int_equal(next_expiry(&table, &limits), ROTA_NO_DEADLINE);
    put_value(&table, 0, 1);
    put_value(&table, 1, 2);
    assert_int_equal(next_expiry(&table, &limits), 101);
    touch_session(&table, TAILQ_FIRST(&table.all), 3);
    assert_int_equal(next_expiry(&table, &limits), 102);
    clear_sessions(&table);
}

static void damaged_bytes_are_refused(void **unused) {
    (void)unused;
#define BYTES(text)                                                                                \
    { text, sizeof(text) - 1 }
    static const rota_bytes damaged[] = {
        BYTES("\1"),           /* cut in its head */
        BYTES("\2\1a"),        /* in its id */
        BYTES("\1\1a"),        /* in its state */
        BYTES("\0\1s"),        /* with no id */
        BYTES("\1\0as"),       /* a number that is none */
        BYTES("\2\00007s"),    /* or has another spelling */
        BYTES("\1\3a"),        /* ended */
        BYTES("\1\5as"),       /* with an unknown flag */
        BYTES("\1\1as\1\1as"), /* twice */
    };
    for (size_t i = 0; i < sizeof damaged / sizeof *damaged; i++) {
        session_table table;
        open_sessions(&table);
        assert_int_equal(decode_sessions(&table, damaged[i], 1, false, 0, NULL), ROTA_INVALID);
        clear_sessions(&table);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_that_travel_as_bytes_give_the_same_table),
        cmocka_unit_test(the_longest_idle_expires_first),
        cmocka_unit_test(damaged_bytes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
