/* Show regions: whole frames from a writer that never waits, its end, and files that are none. */
#include "show_frames.h"
#include "support.h"

#include "base/tuning.h"
#include "show/region.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MILLISECOND ((uint64_t)1000 * 1000)
#define PATH "scene"

static test_outputs outputs;
static rota_show_writer *writer;
static rota_show *show;
static pid_t child;

typedef struct frame {
    uint8_t *picture;
    uint64_t stamp;
    rota_frame_info info;
    rota_error error;
} frame;

static frame got;

static frame make_frame(void) {
    return (frame){malloc(outputs.items[0].size + 1), .info = {sizeof(rota_frame_info)}};
}

static rota_status read_into(frame *into, uint64_t after, rota_deadline until, rota_error *why) {
    const rota_tensor tensors[] = {{outputs.items[0].port.type, into->picture},
                                   {outputs.items[1].port.type, NULL},
                                   ROTA_SCALAR(ROTA_U64, &into->stamp)};
    return rota_show_read(show, after, until, tensors, 3, &into->info, why);
}

static bool is_whole(const frame *read) {
    const rota_frame_info *is = &read->info;
    rota_frame_info was = info_for(is->sequence);
    size_t size = outputs.items[0].size;
    return read->stamp == is->sequence && is->epoch == was.epoch && is->number == was.number &&
           is->wait_ns == was.wait_ns && is->mode == was.mode && is->is_alone == was.is_alone &&
           is->owner == was.owner && is->part_count == was.part_count &&
           memcmp(is->renderers, was.renderers, sizeof was.renderers) == 0 &&
           (size == 0 || (read->picture[0] == (uint8_t)is->sequence &&
                          memcmp(read->picture, read->picture + 1, size - 1) == 0));
}

static void write_here(int64_t rows) {
    describe_outputs(&outputs, rows);
    assert_ok(rota_show_writer_create(PATH, &outputs.all, &writer, &error));
    assert_ok(rota_show_open(PATH, &show, &error));
    got = make_frame();
}

/* Another process shows this many frames as fast as it can, and then waits to be killed. */
static void write_elsewhere(int64_t rows, uint64_t frames) {
    describe_outputs(&outputs, rows);
    child = fork_at_rest();
    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (rota_show_writer_create(PATH, &outputs.all, &writer, NULL) != ROTA_OK)
            _exit(1);
        for (uint64_t shown = 0; shown < frames;)
            show_frame(writer, &outputs, ++shown);
        for (;;)
            pause();
    }
    await(access(PATH, F_OK) == 0);
    assert_ok(rota_show_open(PATH, &show, &error));
    got = make_frame();
}

static int clean_up(void **unused __attribute__((unused))) {
    if (child > 0 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    rota_show_close(show);
    rota_show_writer_destroy(writer);
    free(got.picture);
    unlink(PATH);
    child = 0, show = NULL, writer = NULL, got.picture = NULL;
    return 0;
}

TEST(the_latest_whole_frame_is_on_show) {
    write_here(2);
    assert_int_equal(rota_show_output_count(show), 3);
    assert_string_equal(rota_show_output(show, 0)->name, "picture");
    assert_string_equal(rota_type_text(rota_show_output(show, 1)->type).text, "f32[0,3]");
    assert_null(rota_show_output(show, 3));
    assert_fails(read_into(&got, 0, ROTA_NO_WAIT, &error), ROTA_EXPIRED, "no frame");
    for (uint64_t sequence = 1; sequence < 70; sequence++) {
        uint64_t before = rota_now();
        show_frame(writer, &outputs, sequence);
        memset(rota_show_writer_begin(writer), 0xEE, outputs.all.size);
        assert_ok(read_into(&got, 0, ROTA_NO_WAIT, &error));
        assert_true(got.info.sequence == sequence && is_whole(&got));
        assert_in_range(got.info.shown_at, before, rota_now());
    }
    assert_fails(read_into(&got, 69, rota_after(MILLISECOND), &error), ROTA_EXPIRED, "sequence 69");
    assert_int_equal(got.info.sequence, 69);
}

TEST(a_frame_may_have_no_outputs) {
    assert_ok(rota_show_writer_create(PATH, &(rota_buffers){0}, &writer, &error));
    assert_ok(rota_show_open(PATH, &show, &error));
    rota_show_writer_begin(writer);
    rota_show_writer_commit(writer, info_for(1));
    assert_ok(rota_show_read(show, 0, ROTA_NO_WAIT, NULL, 0, NULL, &error));
}

TEST(arguments_are_checked_before_any_wait_and_the_info_keeps_its_size) {
    write_here(0);
    assert_fails(rota_show_read(show, 0, 0, &ROTA_SCALAR(ROTA_U64, &got.stamp), 1, NULL, &error),
                 ROTA_INVALID, "\"nothing\" is missing");
    assert_fails(rota_show_read(show, 0, 0, NULL, 0, &(rota_frame_info){0}, &error), ROTA_INVALID,
                 "sizeof(rota_frame_info)");
    assert_fails(rota_show_read(NULL, 0, 0, NULL, 0, NULL, &error), ROTA_INVALID, "null");
    show_frame(writer, &outputs, 1);
    rota_frame_info two[2];
    memset(two, 0xFF, sizeof two);
    two[0].size = offsetof(rota_frame_info, epoch);
    assert_ok(rota_show_read(show, 0, 0, NULL, 0, two, &error));
    assert_true(two[0].sequence == 1 && two[0].epoch == UINT64_MAX);
    two[0].size = sizeof two;
    assert_ok(rota_show_read(show, 0, 0, NULL, 0, two, &error));
    assert_true(two[0].size == sizeof two && two[0].epoch == 101 && two[1].number == 0);
}

/* Returns what went wrong, or null. A reader that is always overtaken must still come back. */
static void *read_for_a_while(void *unused __attribute__((unused))) {
    frame read = make_frame();
    const char *trouble = NULL;
    for (uint64_t end = rota_after(300 * MILLISECOND); !trouble && rota_now() < end;) {
        uint64_t last = read.info.sequence;
        rota_status status = read_into(&read, last, end, NULL);
        if (status != ROTA_EXPIRED)
            trouble = status != ROTA_OK            ? rota_status_name(status)
                      : read.info.sequence <= last ? "the sequence did not rise"
                      : !is_whole(&read)           ? "a frame was torn"
                                                   : NULL;
    }
    free(read.picture);
    return (void *)trouble;
}

TEST(no_reader_gets_a_torn_frame_from_a_writer_going_flat_out) {
    for (const int64_t *rows = (int64_t[]){0, 4, 1080, -1}; *rows >= 0; rows++) {
        write_elsewhere(*rows, UINT64_MAX);
        assert_ok(rota_show_read(show, 2, ROTA_NO_DEADLINE, NULL, 0, NULL, &error));
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, read_for_a_while, NULL), 0);
        void *troubles[2] = {read_for_a_while(NULL)};
        pthread_join(thread, &troubles[1]);
        if (troubles[0] || troubles[1])
            fail_msg("%s", (char *)troubles[!troubles[0]]);
        /* Killed at any point of a frame, it leaves the one before. */
        kill(child, SIGKILL);
        assert_fails(read_into(&got, UINT64_MAX, ROTA_NO_DEADLINE, &error), ROTA_CLOSED, "gone");
        assert_ok(read_into(&got, 2, ROTA_NO_WAIT, &error));
        assert_true(is_whole(&got));
        clean_up(NULL);
    }
}

/* Half of the reader's memory faults, and the writer shows two frames before the copy goes on. */
static uint64_t shown, overtakes_left;
static char *trap;

static void overtake(int number __attribute__((unused)), siginfo_t *fault,
                     void *context __attribute__((unused))) {
    size_t half = outputs.items[0].size / 2;
    bool is_second = (char *)fault->si_addr >= trap + half;
    mprotect(trap + is_second * half, half, PROT_READ | PROT_WRITE);
    if (overtakes_left == 0)
        return;
    overtakes_left--;
    mprotect(trap + !is_second * half, half, PROT_READ);
    show_frame(writer, &outputs, ++shown);
    show_frame(writer, &outputs, ++shown);
}

TEST(an_overtaken_reader_tries_again_until_its_deadline) {
    write_here(512);
    size_t size = outputs.items[0].size;
    show_frame(writer, &outputs, shown = 1);
    trap = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    frame slow = {(uint8_t *)trap, .info = {sizeof slow.info}};
    struct sigaction former;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = overtake, .sa_flags = SA_SIGINFO},
              &former);
    overtakes_left = 9;
    rota_status patient = read_into(&slow, 0, ROTA_NO_DEADLINE, NULL);
    bool was_whole = slow.info.sequence == 19 && is_whole(&slow);
    overtakes_left = 1000; /* far more than fit in the time */
    mprotect(trap, size, PROT_READ);
    rota_status hasty = read_into(&slow, 0, rota_after(MILLISECOND), &error);
    sigaction(SIGSEGV, &former, NULL);
    munmap(trap, size);
    assert_true(patient == ROTA_OK && was_whole);
    assert_fails(hasty, ROTA_EXPIRED, "faster than");
}

static void *follow_to_the_end(void *seen) {
    while (read_into(&got, got.info.sequence, ROTA_NO_DEADLINE, &got.error) == ROTA_OK)
        atomic_store((_Atomic uint64_t *)seen, got.info.sequence);
    return NULL;
}

TEST(a_waiting_reader_hears_of_each_frame_and_of_the_close) {
    write_here(1);
    _Atomic uint64_t seen = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, follow_to_the_end, &seen), 0);
    uint64_t began = rota_now();
    for (uint64_t sequence = 1; sequence <= 100; sequence++) {
        show_frame(writer, &outputs, sequence);
        await(seen == sequence);
    }
    assert_true(rota_now() - began < 50ULL * ROTA_SHOW_PATROL_NS); /* so it was woken */
    rota_show_writer_destroy(writer);
    writer = NULL;
    pthread_join(thread, NULL);
    assert_int_equal(got.error.status, ROTA_CLOSED);
    assert_int_equal(lstat(PATH, &(struct stat){0}), -1);
}

TEST(a_waiting_reader_hears_of_a_kill_and_the_next_writer_takes_the_link) {
    write_elsewhere(1, 3);
    _Atomic uint64_t seen = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, follow_to_the_end, &seen), 0);
    await(seen == 3);
    kill(child, SIGKILL);
    pthread_join(thread, NULL);
    assert_int_equal(got.error.status, ROTA_CLOSED);
    waitpid(child, NULL, 0);
    child = 0;
    rota_show *again;
    assert_fails(rota_show_open(PATH, &again, &error), ROTA_NOT_FOUND, "server running");
    assert_ok(rota_show_writer_create(PATH, &outputs.all, &writer, &error));
    assert_ok(rota_show_open(PATH, &again, &error));
    rota_show_close(again);
}

TEST(a_writer_leaves_the_link_of_its_successor) {
    write_here(1);
    rota_show_writer *old = writer;
    assert_ok(rota_show_writer_create(PATH, &(rota_buffers){0}, &writer, &error));
    rota_show_writer_destroy(old);
    assert_fails(read_into(&got, 0, ROTA_NO_WAIT, &error), ROTA_CLOSED, "again");
    rota_show_close(show);
    assert_ok(rota_show_open(PATH, &show, &error));
    assert_int_equal(rota_show_output_count(show), 0);
    assert_fails(rota_show_writer_create("none/" PATH, &outputs.all, &old, &error), ROTA_NOT_FOUND,
                 "cannot make the link");
}

static rota_status try_path(const char *path) {
    rota_show *opened;
    rota_status status = rota_show_open(path, &opened, &error);
    if (status == ROTA_OK)
        status = rota_show_read(opened, 0, ROTA_NO_DEADLINE, NULL, 0, NULL, &error);
    rota_show_close(opened);
    return status;
}

/* Copies the region into `fd`, which it closes, and reads that with `size` bytes changed. */
static rota_status try_copy(int fd, size_t at, uint64_t value, size_t size) {
    static char bytes[1 << 16];
    int original = open(PATH, O_RDONLY);
    ssize_t length = read(original, bytes, sizeof bytes);
    memcpy(bytes + at, &value, size);
    assert_true(length > 0 && write(fd, bytes, (size_t)length) == length);
    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    rota_status status = try_path(path);
    close(original);
    close(fd);
    return status;
}

#define try_bytes(...) try_copy(memfd_create("copy", MFD_ALLOW_SEALING), __VA_ARGS__)
#define try_field(field, value)                                                                    \
    try_bytes(offsetof(rota_show_table, field), value, sizeof(((rota_show_table *)0)->field))

TEST(a_damaged_region_is_refused) {
    write_here(1);
    show_frame(writer, &outputs, 1);
    show_frame(writer, &outputs, 2);
    assert_ok(try_bytes(0, 0, 0));
    assert_fails(try_field(shape.magic, 1), ROTA_INVALID, "ROTASHOW");
    assert_fails(try_field(shape.version, 2), ROTA_UNSUPPORTED, "version 2");
    assert_fails(try_field(shape.table_size, 64), ROTA_INVALID, "sizes");
    assert_fails(try_field(shape.frame_size, outputs.all.size + (1ULL << 63)), ROTA_INVALID,
                 "sizes");
    assert_fails(try_field(shape.port_count, UINT32_MAX), ROTA_INVALID, "ports");
    assert_fails(try_field(ports[0].name_at, 1 << 20), ROTA_INVALID, "name");
    assert_fails(try_field(ports[0].dtype, 99), ROTA_INVALID, "type");
    assert_fails(try_field(ports[2].rank, 33), ROTA_INVALID, "type");
    assert_fails(try_field(ports[1].dims[1], UINT64_MAX), ROTA_INVALID, "type");
    assert_fails(try_field(ports[0].dims[0], 2), ROTA_INVALID, "outside the frame");
    assert_fails(try_field(ports[2].offset, UINT64_MAX - 3), ROTA_INVALID, "outside the frame");
    assert_fails(try_field(latest, 7), ROTA_INVALID, "neither buffer");
    size_t table_size = rota_round_up(offsetof(rota_show_table, ports[3]) + 23, ROTA_ALIGNMENT);
    assert_fails(try_bytes(table_size - 1, 'x', 1), ROTA_INVALID, "name");
    assert_fails(try_bytes(table_size + offsetof(rota_show_buffer, facts.part_count), 33, 1),
                 ROTA_INVALID, "33 parts");
}

TEST(other_files_are_refused_at_once) {
    write_here(1);
    assert_fails(try_path("missing"), ROTA_NOT_FOUND, "missing: there is no show region");
    assert_fails(try_path("."), ROTA_INVALID, "not a regular file");
    assert_int_equal(mkfifo("other", 0600), 0);
    assert_fails(try_path("other"), ROTA_INVALID, "not a regular file");
    unlink("other");
    assert_fails(try_copy(open("other", O_RDWR | O_CREAT, 0600), 0, 0, 0), ROTA_INVALID, "sealed");
    unlink("other");
    assert_fails(try_copy(memfd_create("unsealed", 0), 0, 0, 0), ROTA_INVALID, "sealed");
    char target[64] = "";
    assert_true(readlink(PATH, target, sizeof target - 1) > 0 && symlink(target, "other") == 0);
    assert_fails(try_path("other"), ROTA_INVALID, "another program");
    unlink("other");
    show_frame(writer, &outputs, 1);
    assert_int_equal(symlink(PATH, "other"), 0);
    assert_ok(try_path("other"));
    unlink("other");
}

#define show_test(name) cmocka_unit_test_teardown(name, clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        show_test(the_latest_whole_frame_is_on_show),
        show_test(a_frame_may_have_no_outputs),
        show_test(arguments_are_checked_before_any_wait_and_the_info_keeps_its_size),
        show_test(no_reader_gets_a_torn_frame_from_a_writer_going_flat_out),
        show_test(an_overtaken_reader_tries_again_until_its_deadline),
        show_test(a_waiting_reader_hears_of_each_frame_and_of_the_close),
        show_test(a_waiting_reader_hears_of_a_kill_and_the_next_writer_takes_the_link),
        show_test(a_writer_leaves_the_link_of_its_successor),
        show_test(a_damaged_region_is_refused),
        show_test(other_files_are_refused_at_once),
    };
    char home[] = "/tmp/rota-show-XXXXXX";
    if (!mkdtemp(home) || chdir(home) != 0)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return rmdir(home) != 0 || failures; /* which also finds a draft of a link left behind */
}
