/* The JSON reader, with jansson's as the reference. */
#include "base/checked.h"
#include "base/json.h"
#include "random.h"
#include "support.h"

static const char *const samples[] = {
    "{\"a\": [0, -0, 12, -3.5, 1e3, 2E-2, 0.1e+1, true, false, null], \"b\": {\"\": {}}, \"a\": "
    "[]}",
    "[9223372036854775807, -9223372036854775808, 1.7976931348623157e308, 5e-324, 1e-999]",
    "[\"\\\"\\\\\\/\\b\\f\\n\\r\\t\", \"\\u0001\\u007f\\u0080\\u07FF\\u0800\\uffff\"]",
    "{\"\\ud83d\\ude00\\udbff\\udfff\":"
    "\r\n\t\"\x7F\xC2\x80\xE0\xA0\x80\xED\x9F\xBF\xF4\x8F\xBF\xBF\"}",
    " \"alone\" ",
    "-10",
};

/* Returns whether the text is JSON. */
static bool agrees(const char *text, size_t size, size_t flags) {
    json_t *ours;
    rota_status status = rota_json_parse(text, size, flags, &ours, &error);
    /* jansson takes a 0 byte that follows a number or a word for a space. */
    json_t *theirs = memchr(text, 0, size) ? NULL : json_loadb(text, size, flags, NULL);
    if (theirs ? !json_equal(ours, theirs) : status != ROTA_INVALID || ours)
        fail_msg("%.*s: %s", (int)size, text, status ? error.message : "accepted");
    json_decref(ours);
    json_decref(theirs);
    return status == ROTA_OK;
}

TEST(it_agrees_with_jansson_on_good_and_damaged_texts) {
    static const char letters[] = "\"\\u0189dDeE+-.,:[]{} \nx\x1F\x80\x90\xA0\xBF\xC1\xED\xF0\xF5";
    size_t accepted = 0;
    for (size_t i = 0; i < ROTA_COUNT(samples); i++)
        assert_true(agrees(samples[i], strlen(samples[i]), JSON_DECODE_ANY));
    for (size_t round = 0; round < 100000; round++) {
        char text[128];
        size_t size =
            (size_t)snprintf(text, sizeof text, "%s", samples[round % ROTA_COUNT(samples)]);
        for (size_t changes = 1 + random_below(2); changes > 0; changes--) {
            size_t at = random_below(size);
            if (random_below(3))
                text[at] = letters[random_below(sizeof letters)];
            else
                memmove(text + at, text + at + 1, --size - at);
        }
        size = random_below(8) ? size : random_below(size);
        accepted +=
            agrees(text, size,
                   random_below(2) * JSON_DECODE_ANY | random_below(2) * JSON_REJECT_DUPLICATES);
    }
    assert_in_range(accepted, 2000, 50000);
}

TEST(nesting_has_the_same_limit) {
    static char text[2 * (JSON_PARSER_MAX_DEPTH + 1)];
    memset(text, '[', sizeof text / 2);
    memset(text + sizeof text / 2, ']', sizeof text / 2);
    assert_true(agrees(text + 1, sizeof text - 2, 0));
    assert_false(agrees(text, sizeof text, 0));
    assert_non_null(strstr(error.message, "limit of 2048"));
}

TEST(a_refusal_counts_lines_and_characters) {
    static const char text[] = "[\"\\n\",\n \"\xC3\xA9\" 2]";
    assert_fails(rota_json_parse(text, strlen(text), 0, &(json_t *){0}, &error), ROTA_INVALID,
                 "line 2, column 6: expected a comma or ]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_jansson_on_good_and_damaged_texts),
        cmocka_unit_test(nesting_has_the_same_limit),
        cmocka_unit_test(a_refusal_counts_lines_and_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
