#include "sweep.h"

#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SECONDS_FOR_A_RUN = 30,
    MOST_MISHAPS = 12,
};

/* The parent learns from here what became of a run. */
static struct {
    bool was_touched;
    char mishap[1024];
} * report;

void mishap(const char *format, ...) {
    end_shortage();
    va_list args;
    va_start(args, format);
    vsnprintf(report->mishap, sizeof report->mishap, format, args);
    va_end(args);
    if (!shortage->first)
        fprintf(stderr, "with no shortage: %s\n", report->mishap);
    _exit(1);
}

static size_t open_descriptors(void) {
    DIR *directory = opendir("/proc/self/fd");
    expect(directory);
    size_t count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

/* The dynamic linker's mappings do not pass through the injector. */
static size_t mapped_files(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    expect(maps);
    size_t count = 0;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        count += strchr(line, '/') != NULL;
    fclose(maps);
    return count;
}

static bool names_a_shortage(const char *message) {
    return strstr(message, "out of memory") || strstr(message, strerror(ENOMEM)) ||
           strstr(message, strerror(EMFILE)) || strstr(message, strerror(EAGAIN)) ||
           strstr(message, strerror(ENOSPC));
}

void check_outcome(rota_status status) {
    bool is_shortage = shortage->refusals && (status == ROTA_NO_MEMORY || status == ROTA_SYSTEM);
    if (status != ROTA_OK &&
        !(is_shortage && error.status == status && names_a_shortage(error.message)))
        mishap("%s: \"%s\"", rota_status_name(status), error.message);
}

static _Noreturn void run_short(scenario *run, uint64_t nth, bool lasts) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        signal(faults[i], SIG_DFL); /* cmocka's handler would go on to the next test */
    alarm(SECONDS_FOR_A_RUN);
    mallopt(M_PERTURB, 0x5A);
    size_t descriptors = open_descriptors();
    size_t files = mapped_files();
    error = (rota_error){0};

    begin_shortage(nth, lasts);
    rota_status status = run();
    end_shortage();

    report->was_touched = shortage->refusals > 0;
    check_outcome(status);
    expect(shortage->blocks == 0);
    expect(shortage->mapped_pages == 0);
    expect(shortage->threads == 0);
    expect(open_descriptors() == descriptors);
    expect(mapped_files() == files);
    expect(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    _exit(0);
}

static bool goes_well(scenario *run, uint64_t nth, bool lasts) {
    report->was_touched = true;
    report->mishap[0] = '\0';
    pid_t child = fork();
    if (child == 0)
        run_short(run, nth, lasts);
    int ending;
    assert_int_equal(waitpid(child, &ending, 0), child);
    if (WIFSIGNALED(ending))
        snprintf(report->mishap, sizeof report->mishap, "%s", strsignal(WTERMSIG(ending)));
    return ending == 0;
}

size_t count_mishaps(scenario *run, bool is_quiet) {
    report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(report != MAP_FAILED);
    assert_ok(run());
    size_t mishaps = 0;
    uint64_t nth = 0;
    do {
        nth++;
        for (int lasts = 0; lasts <= 1; lasts++) {
            if (goes_well(run, nth, lasts))
                continue;
            mishaps++;
            if (!is_quiet)
                print_error("request %ju refused %s: %s\n", nth, lasts ? "for good" : "once",
                            report->mishap);
        }
    } while (report->was_touched && mishaps < MOST_MISHAPS);
    assert_true(nth > 1);
    if (!is_quiet)
        print_message("%ju points of failure\n", nth - 1);
    munmap(report, sizeof *report);
    return mishaps;
}
