#include "support.h"

#include "base/cpu.h"
#include "base/directory.h"
#include "base/error.h"
#include "base/half.h"
#include "base/tensor.h"
#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

TEST(types_round_trip_through_text) {
    static const char *const texts[] = {"f32[1,64]", "bool[]", "c128[0,3]", "bf16[7]"};
    int64_t dims[ROTA_MAX_RANK];
    rota_type type;
    for (size_t i = 0; i < 4; i++) {
        assert_ok(rota_type_parse(texts[i], &type, dims, &error));
        assert_string_equal(rota_type_text(type).text, texts[i]);
    }
    assert_ok(rota_type_parse("i64[2, 3]", &type, dims, &error));
    assert_int_equal(rota_type_size(type), 48);
}

TEST(bad_types_are_refused) {
    static const char *const texts[] = {"f32",      "f32[",   "f32[-1]", "f32[2]x",
                                        "f32[2 3]", "f32[,]", "f32[a]"};
    int64_t dims[ROTA_MAX_RANK];
    rota_type type;
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        assert_fails(rota_type_parse(texts[i], &type, dims, &error), ROTA_INVALID, "not a type");
    assert_fails(rota_type_parse("float[2]", &type, dims, &error), ROTA_INVALID, "element type");
    assert_fails(rota_type_parse("u8[0,99999999999999999999,4]", &type, dims, &error), ROTA_LIMIT,
                 "1 TiB");
    assert_fails(
        rota_type_parse("u8[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]",
                        &type, dims, &error),
        ROTA_LIMIT, "32 dimensions");
}

TEST(a_long_message_is_cut_between_characters_and_keeps_its_cause) {
    char text[801] = "";
    for (size_t i = 0; i < 800; i += 2)
        snprintf(text + i, 3, "\xC3\xA9");
    rota_error_set(&error, ROTA_FAILED, "%s", text);
    assert_int_equal(strlen(error.message), 506);

    rota_error_set(&error, ROTA_FAILED, "the cause");
    for (int i = 0; i < 200; i++)
        rota_error_prefix(&error, "step %d", i);
    assert_non_null(strstr(error.message, "step 1: step 0: the cause"));
}

TEST(foreign_text_comes_out_as_clean_utf8) {
    static const char cases[][2][16] = {{"a\tb\n\x1B[0m\x7F", "a b ?[0m?"},
                                        {"\xC3\xA9\xE2\x82\xAC\xF0\x9F\x99\x82", "é€🙂"},
                                        {"\xC0\x80\xC2\x9B", "????"},
                                        {"\xED\xA0\x80\xF4\x90\x80\x80", "???????"},
                                        {"0123456789abcd\xC3\xA9", "0123456789abcd?"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[16];
        rota_copy_foreign_text(text, sizeof text, cases[i][0]);
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(directories_are_made_and_removed_whole) {
    char root[] = "/tmp/rota-directories-XXXXXX";
    char path[PATH_MAX + 1];
    assert_non_null(mkdtemp(root));
    snprintf(path, sizeof path, "%s/a//b/", root);
    for (int round = 0; round < 2; round++)
        assert_ok(rota_make_directories(path, 0700, &error));
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0700);

    char linking[] = "/tmp/rota-directories-XXXXXX";
    assert_non_null(mkdtemp(linking));
    char link[sizeof linking + 8];
    snprintf(link, sizeof link, "%s/link", linking);
    assert_int_equal(symlink(root, link), 0);
    assert_true(rota_remove_directory(linking));
    assert_int_equal(access(path, F_OK), 0);
    assert_true(rota_remove_directory(root));
    assert_int_equal(access(root, F_OK), -1);
    assert_false(rota_remove_directory(root));

    assert_fails(rota_make_directories("/dev/null/a/b", 0700, &error), ROTA_SYSTEM,
                 "cannot make the directory /dev/null/a: Not a directory");
    memset(path, '/', PATH_MAX);
    path[PATH_MAX] = '\0';
    assert_fails(rota_make_directories(path, 0700, &error), ROTA_SYSTEM, "too long");
}

TEST(half_floats_round_to_even) {
    for (uint32_t bits = 0; bits < 0x7BFF; bits++) {
        float low = rota_from_f16((uint16_t)bits);
        float middle = (low + rota_from_f16((uint16_t)(bits + 1))) / 2;
        assert_int_equal(rota_to_f16(-low), bits | 0x8000);
        assert_int_equal(rota_to_f16(middle), bits + bits % 2);
        assert_int_equal(rota_to_f16(nextafterf(middle, 0)), bits);
        assert_int_equal(rota_to_f16(nextafterf(middle, INFINITY)), bits + 1);
    }
    assert_true(rota_from_f16(1) == 0x1p-24F && rota_from_f16(0x7BFF) == 65504);
    assert_int_equal(rota_to_f16(65520), 0x7C00);
    assert_true(isnan(rota_from_f16(rota_to_f16(NAN))) && isnan(rota_from_bf16(rota_to_bf16(NAN))));
    assert_int_equal(rota_to_bf16(1.00390625F), 0x3F80);
    assert_int_equal(rota_to_bf16(1.01171875F), 0x3F82);
}

static void write_under(const char *root, const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

TEST(the_tightest_cgroup_quota_counts) {
    char root[] = "/tmp/rota-cgroup-XXXXXX";
    assert_non_null(mkdtemp(root));
    assert_int_equal(rota_cgroup_cpus(root), 0);
    write_under(root, "proc/self/cgroup", "0::/a/b\n");
    write_under(root, "sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
    assert_int_equal(rota_cgroup_cpus(root), 0);
    write_under(root, "sys/fs/cgroup/a/b/cpu.max", "650000 100000\n");
    assert_int_equal(rota_cgroup_cpus(root), 7);
    write_under(root, "sys/fs/cgroup/cpu.max", "300000 100000\n");
    assert_int_equal(rota_cgroup_cpus(root), 3);

    write_under(root, "proc/self/cgroup", "3:cpuset:/x\n2:cpu,cpuacct:/docker/1\n");
    write_under(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    write_under(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(rota_cgroup_cpus(root), 0);
    write_under(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(rota_cgroup_cpus(root), 1);
    rota_remove_directory(root);
}

TEST(cpu_features_agree_with_the_compilers_runtime) {
#if defined(__x86_64__)
#define AGREES(name) assert_int_equal(rota_cpu_has(name), __builtin_cpu_supports(name) != 0)
    AGREES("sse4.2");
    AGREES("avx2");
    AGREES("fma");
    AGREES("bmi2");
    AGREES("sse4a");
    AGREES("avx512f");
    AGREES("avx512vl");
    AGREES("xop");
#endif
    assert_false(rota_cpu_has("no-such-thing"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_round_trip_through_text),
        cmocka_unit_test(bad_types_are_refused),
        cmocka_unit_test(a_long_message_is_cut_between_characters_and_keeps_its_cause),
        cmocka_unit_test(foreign_text_comes_out_as_clean_utf8),
        cmocka_unit_test(directories_are_made_and_removed_whole),
        cmocka_unit_test(half_floats_round_to_even),
        cmocka_unit_test(the_tightest_cgroup_quota_counts),
        cmocka_unit_test(cpu_features_agree_with_the_compilers_runtime),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
