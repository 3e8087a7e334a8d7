#include "fuzz.h"

#include "base/cpu.h"
#include "formats/contents.h"
#include "formats/element.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <unistd.h>

rota_error error;
size_t accepted_count;

/* A few bytes may declare a terabyte, which must be refused as it is on a small machine. */
ROTA_API const char *__asan_default_options(void); /* NOLINT(bugprone-reserved-identifier) */
const char *__asan_default_options(void) {         /* NOLINT(bugprone-reserved-identifier) */
    return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=32";
}

/* No file of a target's has to last, and the disk would take most of the time. */
int fsync(int fd) {
    (void)fd;
    return 0;
}

void give_up(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: not so: %s (last error: %s)\n", file, line, condition, error.message);
    abort();
}

bool check_outcome(rota_status status) {
    ensure(status == ROTA_OK || (error.status == status && *error.message));
    return status == ROTA_OK;
}

static size_t swap_quotes(char *text) {
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    return strlen(text);
}

void add_quoted_seed(const char *format, ...) {
    char text[MOST_INPUT_BYTES];
    va_list args;
    va_start(args, format);
    ensure((size_t)vsnprintf(text, sizeof text, format, args) < sizeof text);
    va_end(args);
    add_seed((rota_bytes){text, swap_quotes(text)});
}

size_t for_each_file(const char *pattern, void (*use)(rota_bytes contents)) {
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    for (size_t i = 0; i < count; i++) {
        rota_bytes contents;
        ensure(succeeds(read_contents(found.gl_pathv[i], &contents, &error)));
        use(contents);
        free((void *)contents.data);
    }
    globfree(&found);
    return count;
}

char *exact_memory(size_t size) {
    void *memory = NULL;
    ensure(posix_memalign(&memory, ROTA_ALIGNMENT, size) == 0 && memory);
    return memset(memory, 0, size);
}

char *as_text(const void *data, size_t size) {
    return memcpy(exact_memory(size + 1), data, size);
}

rota_program *program_with(const char *keys) {
    char text[4096];
    snprintf(text, sizeof text, "{'cpu': {'arch': '" ROTA_ARCH "', 'features': []}, %s}", keys);
    rota_bytes manifest = {text, swap_quotes(text)};
    rota_pages file;
    size_t size;
    rota_program *program;
    ensure(succeeds(rota_file_assemble(manifest, NULL, 0, &file, &size, &error)));
    ensure(succeeds(rota_program_load_memory(file.data, size, &program, &error)));
    rota_pages_unmap(&file);
    return program;
}

static int remove_entry(const char *name, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(name);
}

static char scratch[PATH_MAX];

static void remove_scratch(void) {
    nftw(scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_directory(void) {
    if (!*scratch) {
        const char *base = getenv("TMPDIR");
        snprintf(scratch, sizeof scratch, "%s/rota-fuzz-XXXXXX", base && *base ? base : "/tmp");
        ensure(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    }
    return scratch;
}

const char *write_scratch(const char *name, rota_bytes contents) {
    static char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", scratch_directory(), name);
    unlink(path); /* ext4 flushes a file that is cut short */
    FILE *stream = fopen(path, "we");
    ensure(stream && fwrite(contents.data, 1, contents.size, stream) == contents.size);
    ensure(fclose(stream) == 0);
    return path;
}

static bool is_same_number(long double a, long double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

bool have_same_values(rota_tensor a, const void *b) {
    for (size_t at = 0; at < rota_type_size(a.type); at += rota_dtype_size(a.type.dtype)) {
        element first = load_element(a.type.dtype, (const char *)a.data + at);
        element second = load_element(a.type.dtype, (const char *)b + at);
        if (!is_same_number(first.real, second.real) ||
            !is_same_number(first.imaginary, second.imaginary))
            return false;
    }
    return true;
}
