#include "batch/roster.h"
#include "program/file.h"

#include "support.h"

#include "base/cpu.h"

#include <stdalign.h>

enum {
    PARTS = 4,
    PIXELS = 16, /* in a part */
    TAG = 3
};

static rota_program *stripes;
static const rota_entry *advance, *part, *whole;

typedef struct state {
    int32_t level;
    uint64_t frame_number;
} state;

typedef struct frame {
    alignas(ROTA_ALIGNMENT) int32_t pixels[PARTS * PIXELS];
    uint64_t shown[PARTS];
    uint8_t tag[PARTS * TAG];
} frame;

static int load_stripes(void **unused) {
    (void)unused;
    assert_ok(rota_program_load(STRIPES, &stripes, &error));
    advance = rota_program_find_entry(stripes, "advance");
    part = rota_program_find_entry(stripes, "part");
    whole = rota_program_find_entry(stripes, "main");
    return 0;
}

static int release_stripes(void **unused) {
    (void)unused;
    rota_program_release(stripes);
    return 0;
}

static rota_instance *make_instance(rota_pool *pool) {
    rota_instance *instance;
    assert_ok(rota_instance_create(stripes, pool, &instance, &error));
    return instance;
}

static void copy_state(rota_instance *instance, state *ours, bool inwards) {
    rota_tensor tensors[] = {{rota_program_state(stripes, 0)->type, &ours->level},
                             {rota_program_state(stripes, 1)->type, &ours->frame_number}};
    assert_ok((inwards ? rota_instance_set_state : rota_instance_get_state)(instance, tensors, 2,
                                                                            &error));
}

static void assert_state(rota_instance *instance, int32_t level, uint64_t frame_number) {
    state found;
    copy_state(instance, &found, false);
    assert_int_equal(found.level, level);
    assert_int_equal(found.frame_number, frame_number);
}

static rota_status call(rota_instance *instance, const rota_entry *entry, int32_t input,
                        void *const outputs[3]) {
    rota_tensor tensors[3];
    size_t count = rota_entry_output_count(entry);
    for (size_t i = 0; outputs && i < count; i++)
        tensors[i] = (rota_tensor){rota_entry_output(entry, i)->type, outputs[i]};
    return rota_call(instance, entry, &(rota_tensor){rota_entry_input(entry, 0)->type, &input}, 1,
                     outputs ? tensors : NULL, count, NULL, &error);
}

static rota_status draw(rota_instance *instance, int32_t rise, frame *out) {
    return call(instance, whole, rise, (void *[]){out->pixels, out->tag, out->shown});
}

static rota_status draw_part(rota_instance *instance, int32_t index, size_t at, frame *out) {
    return call(instance, part, index,
                (void *[]){out->pixels + at * PIXELS, out->tag + at * TAG, out->shown + at});
}

static void assert_port(const rota_port *port, const char *name, const char *type) {
    assert_string_equal(port->name, name);
    assert_string_equal(rota_type_text(port->type).text, type);
}

TEST(a_request_is_a_whole_frame) {
    assert_int_equal(rota_program_kind(stripes), ROTA_KIND_FRAMES);
    assert_string_equal(rota_kind_name(ROTA_KIND_FRAMES), "frames");
    assert_int_equal(rota_program_part_count(stripes), PARTS);
    assert_int_equal(rota_program_place(stripes), ROTA_PLACE_SPLIT);
    assert_port(rota_program_input(stripes, 0), "rise", "i32[]");
    assert_port(rota_program_output(stripes, 0), "pixels", "i32[8,8]");
    assert_port(rota_program_output(stripes, 1), "tag", "u8[12]");
    assert_port(rota_program_output(stripes, 2), "shown", "u64[4]");
    assert_int_equal(rota_program_state_count(stripes), 2);
    assert_port(rota_program_state(stripes, 1), "frame_number", "u64[]");

    rota_program *other;
    assert_ok(rota_program_load(FIXTURE, &other, &error));
    assert_int_equal(rota_program_part_count(other), 0);
    assert_int_equal(rota_program_place(other), ROTA_PLACE_LOCAL);
    rota_program_release(other);
}

TEST(a_frame_equals_its_parts_on_another_instance) {
    rota_pool *pool = make_pool(2);
    rota_instance *owner = make_instance(pool);
    rota_instance *follower = make_instance(NULL);
    for (int32_t number = 1; number <= 3; number++) {
        frame joined = {0};
        frame pieces = {0};
        assert_ok(draw(owner, 5, &joined));
        for (int32_t i = 0; i < PARTS * PIXELS; i++)
            assert_int_equal(joined.pixels[i], 100 + 5 * number + i);
        assert_int_equal(joined.shown[PARTS - 1], number);

        state sent;
        copy_state(owner, &sent, false);
        copy_state(follower, &sent, true);
        for (int32_t index = PARTS - 1; index >= 0; index--)
            assert_ok(draw_part(follower, index, (size_t)index, &pieces));
        assert_memory_equal(joined.pixels, pieces.pixels, sizeof joined.pixels);
        assert_memory_equal(joined.tag, pieces.tag, sizeof joined.tag);
        assert_memory_equal(joined.shown, pieces.shown, sizeof joined.shown);
        assert_state(follower, 100 + 5 * number, (uint64_t)number);
    }
    rota_instance_destroy(owner);
    rota_instance_destroy(follower);
    rota_pool_destroy(pool);
}

TEST(a_frame_may_lie_at_any_address) {
    rota_instance *instance = make_instance(NULL);
    frame expected;
    assert_ok(draw(instance, 1, &expected));
    for (size_t shift = 1; shift <= ROTA_ALIGNMENT; shift++) {
        alignas(ROTA_ALIGNMENT) char found[3][512] = {0};
        char wanted[3][512] = {0};
        memcpy(wanted[0] + shift, expected.pixels, sizeof expected.pixels);
        memcpy(wanted[1] + shift, expected.tag, sizeof expected.tag);
        memcpy(wanted[2] + shift, expected.shown, sizeof expected.shown);
        assert_ok(rota_instance_reset(instance, &error));
        assert_ok(call(instance, whole, 1,
                       (void *[]){found[0] + shift, found[1] + shift, found[2] + shift}));
        assert_memory_equal(found, wanted, sizeof found);
    }
    rota_instance_destroy(instance);
}

TEST(only_a_successful_advance_raises_the_frame_number) {
    rota_instance *instance = make_instance(NULL);
    frame out = {0};
    assert_state(instance, 100, 0);
    assert_ok(call(instance, advance, 2, NULL));
    assert_fails(call(instance, advance, -1, NULL), ROTA_FAILED, "cannot fall");
    assert_fails(draw(instance, -1, &out), ROTA_FAILED, "cannot fall");
    assert_fails(draw(instance, 564, &out), ROTA_FAILED, "part 2: kernel \"draw_row\"");
    assert_state(instance, 102, 1);
    /* The part that failed was written straight into the frame. */
    assert_int_equal(out.pixels[32], 666 + 32);

    copy_state(instance, &(state){7, UINT32_MAX}, true);
    assert_ok(draw(instance, 0, &out));
    assert_state(instance, 7, (uint64_t)1 << 32);
    assert_ok(rota_instance_reset(instance, &error));
    assert_state(instance, 100, 0);
    rota_instance_destroy(instance);
}

TEST(an_index_out_of_range_is_refused) {
    rota_instance *instance = make_instance(NULL);
    frame out = {0};
    assert_fails(draw_part(instance, PARTS, 0, &out), ROTA_INVALID,
                 "input \"index\": expected a part from 0 to 3, got 4");
    assert_fails(draw_part(instance, -1, 0, &out), ROTA_INVALID, "got -1");
    assert_int_equal(out.pixels[0], 0);
    rota_instance_destroy(instance);
}

TEST(a_roster_serves_frames) {
    rota_roster *roster;
    rota_instance *stepped;
    assert_ok(rota_instance_create(stripes, NULL, &stepped, &error));
    assert_ok(rota_roster_create(stepped, 1, &roster, &error));
    rota_instance *instance = rota_roster_instance(roster);
    const rota_entry *entry = rota_program_main(stripes);
    void *outputs[8];
    for (size_t i = 0; i < rota_entry_output_count(entry); i++)
        outputs[i] = rota_instance_outputs(instance, entry)[i].data;
    for (int32_t rise = 1; rise <= 2; rise++) {
        rota_member member = {&(rota_member_order){{entry, (const void *[]){&rise}, outputs}}};
        rota_roster_step(roster, &member, 1, NULL);
        assert_int_equal(member.verdict, ROTA_DONE);
    }
    assert_int_equal(((const int32_t *)outputs[0])[63], 103 + 63);
    assert_state(instance, 103, 2);
    rota_roster_destroy(roster);
}

static rota_status load(const char *keys, const char *entries) {
    char text[2048];
    snprintf(text, sizeof text, "%s, 'entries': [%s]", keys, entries);
    rota_program *program;
    rota_status status = try_load_keys(text, &program);
    rota_program_release(program);
    return status;
}

#define BUFFERS(key, name, type) "'" key "': [{'name': '" name "', 'type': '" type "'}]"
#define STATE BUFFERS("state", "s", "i32[]")
#define COPY(from, to) "{'op': 'copy', 'from': '" from "', 'to': '" to "'}"
#define MAIN "{'steps': []}"
#define ADVANCE "{'name': 'advance', 'steps': []}"
#define PART_WITH(index, out, steps)                                                               \
    "{'name': 'part', 'inputs': [{'name': 'i', 'type': '" index "'}], "                            \
    "'outputs': [{'name': 'y', 'type': '" out "'}], 'steps': [" steps "]}"
#define PART PART_WITH("i32[]", "i32[]", COPY("i", "y"))
#define BOTH ADVANCE "," PART

TEST(impossible_frames_are_refused) {
    static const char *const cases[][3] = {
        {"'parts': 0", BOTH, "1 or more"},
        {"'parts': 1.5", BOTH, "\"parts\" must be a whole number"},
        {"'parts': 2, 'batch': [2]", BOTH, "\"batch\" cannot go with \"parts\""},
        {"'parts': 2, 'member': []", BOTH, "\"member\" cannot go with \"parts\""},
        {"'parts': 2, " BUFFERS("state", "frame_number", "u64[]"), BOTH, "without declaring it"},
        {"'parts': 2", ADVANCE, "needs an entry \"part\""},
        {"'parts': 2", PART, "needs an entry \"advance\""},
        {"'parts': 2", BOTH "," PART, "two entries are named \"part\""},
        {"'parts': 2", BOTH "," MAIN, "the loader makes entry \"main\""},
        {"'parts': 2", "{'name': 'advance', 'outputs': [{}], 'steps': []}," PART,
         "entry \"advance\": it writes the state, and has no outputs"},
        {"'parts': 2",
         "{'name': 'advance', 'steps': [" COPY("frame_number", "frame_number") "]}," PART,
         "\"frame_number\" cannot be written"},
        {"'parts': 2", ADVANCE ", {'name': 'part', 'steps': []}", "one input must be an i32[]"},
        {"'parts': 2", ADVANCE "," PART_WITH("i64[]", "i64[]", COPY("i", "y")), "must be an i32[]"},
        {"'parts': 2",
         ADVANCE ", {'name': 'part', " BUFFERS("inputs", "i", "i32[]") ", 'steps': []}",
         "entry \"part\": it has no outputs"},
        {"'parts': 2, " STATE, ADVANCE "," PART_WITH("i32[]", "i32[]", COPY("i", "s")),
         "entry \"part\": step 0: \"to\": state \"s\" cannot be written"},
        {"'parts': 2",
         ADVANCE "," PART_WITH("i32[]", "u64[2]",
                               "{'op': 'counter', 'out': 'y', 'start': 0, 'increment': 1}"),
         "a part depends only on the state and its index"},
    };
    assert_ok(load("'parts': 1", BOTH));
    assert_ok(
        load("'parts': 32, " STATE, BOTH ", {'name': 'other', 'steps': [" COPY("s", "s") "]}"));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_fails(load(cases[i][0], cases[i][1]), ROTA_BAD_PROGRAM, cases[i][2]);
    assert_fails(load("'parts': 33", BOTH), ROTA_LIMIT, "limit of 32");
    assert_fails(
        load("'parts': 2", ADVANCE "," PART_WITH("i32[]", "u8[1099511627776]", COPY("y", "y"))),
        ROTA_LIMIT, "entry \"main\": output \"y\"");
}

TEST(a_place_must_suit_the_kind) {
    assert_ok(load("'place': 'pin', " STATE, MAIN));
    assert_ok(load("'place': 'pin', 'parts': 2", BOTH));
    assert_fails(load("'place': 'pin'", MAIN), ROTA_BAD_PROGRAM, "kind is function");
    assert_fails(load("'place': 'split', " STATE, MAIN), ROTA_BAD_PROGRAM, "kind is stateful");
    assert_fails(load("'place': 'pin', 'max_steps': 1, " BUFFERS("member", "m", "u8[]"), MAIN),
                 ROTA_BAD_PROGRAM, "kind is iterative");
    assert_fails(load("'place': 'moon'", MAIN), ROTA_BAD_PROGRAM, "not \"moon\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_a_whole_frame),
        cmocka_unit_test(a_frame_equals_its_parts_on_another_instance),
        cmocka_unit_test(a_frame_may_lie_at_any_address),
        cmocka_unit_test(only_a_successful_advance_raises_the_frame_number),
        cmocka_unit_test(an_index_out_of_range_is_refused),
        cmocka_unit_test(a_roster_serves_frames),
        cmocka_unit_test(impossible_frames_are_refused),
        cmocka_unit_test(a_place_must_suit_the_kind),
    };
    return cmocka_run_group_tests(tests, load_stripes, release_stripes);
}
