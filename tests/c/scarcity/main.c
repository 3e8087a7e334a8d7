/* Every way of making something, with each allocation, descriptor, mapping, thread and process
 * refused in turn. An argument is a pattern for the names of the tests to run. */
#include "sweep.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

static void (*misstep)(void);
static void *volatile lost;

static void *idle(void *argument) {
    return argument;
}

static void lose_memory(void) {
    lost = strdup("lost");
}

static void lose_descriptor(void) {
    eventfd(0, 0);
}

static void lose_mapping(void) {
    lost = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void lose_thread(void) {
    pthread_create(&(pthread_t){0}, NULL, idle, NULL);
}

static void lose_child(void) {
    if (fork() == 0)
        _exit(0);
}

static void blame_the_file(void) {
    rota_error_set(&error, error.status, "the file is damaged");
}

static void crash(void) {
    _exit(2);
}

static rota_status fail_carelessly(void) {
    OWNED(timeline, timeline);
    rota_status status = rota_timeline_create(0, NULL, &timeline, &error);
    end_shortage();
    if (status != ROTA_OK && misstep)
        misstep();
    return status;
}

TEST(the_sweep_notices_each_kind_of_misstep) {
    assert_int_equal(count_mishaps(fail_carelessly, true), 0);
    void (*const missteps[])(void) = {lose_memory, lose_descriptor, lose_mapping, lose_thread,
                                      lose_child,  blame_the_file,  crash};
    for (size_t i = 0; i < sizeof missteps / sizeof *missteps; i++) {
        misstep = missteps[i];
        assert_true(count_mishaps(fail_carelessly, true) > 0);
    }
}

int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_sweep_notices_each_kind_of_misstep)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    failures += test_engines();
    failures += test_residents();
    return failures + test_programs();
}
