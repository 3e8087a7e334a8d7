#include "cli/compiler.h"

#include "base/checked.h"
#include "base/cpu.h"
#include "base/directory.h"
#include "base/error.h"
#include "formats/contents.h"
#include "formats/reserve.h"

#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The command carries the kernels' headers, so that it works wherever it is copied. */
static const unsigned char kernel_header[] = {
#include "kernel_header.inc"
};

static const unsigned char portable_header[] = {
#include "portable_header.inc"
};

typedef struct path {
    char text[PATH_MAX + 32];
} path;

static path inside(const char *directory, const char *name) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%.2048s/%.2048s", directory, name);
    return joined;
}

static void add_words(json_t *command, const char *words) {
    for (size_t length; words += strspn(words, " "), (length = strcspn(words, " "));
         words += length)
        json_array_append_new(command, json_stringn_nocheck(words, length));
}

static void add_word(json_t *command, const char *word) {
    json_array_append_new(command, json_string_nocheck(word));
}

/* Frees `command`, a list of strings. No shell sees it. */
static rota_status run_in(const char *directory, json_t *command, rota_error *error) {
    size_t count = json_array_size(command);
    char **argv = calloc(count + 1, sizeof *argv);
    for (size_t i = 0; argv && i < count; i++)
        argv[i] = (char *)json_string_value(json_array_get(command, i));
    rota_status status = argv && argv[0] ? ROTA_OK : rota_fail_memory(error);
    if (status == ROTA_OK) {
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        pid_t child = 0;
        int outcome = 0;
        if ((errno = posix_spawn_file_actions_addchdir_np(&actions, directory)) == 0)
            errno = posix_spawnp(&child, argv[0], &actions, NULL, argv, environ);
        if (errno != 0 || waitpid(child, &outcome, 0) < 0)
            status = rota_fail_errno(
                error, "cannot run the C compiler \"%s\" (set CC to name another)", argv[0]);
        else if (outcome != 0)
            status = rota_fail(error, ROTA_FAILED, "the C compiler failed");
        posix_spawn_file_actions_destroy(&actions);
    }
    free(argv);
    json_decref(command);
    return status;
}

static const char *default_cpu(void) {
    if (rota_cpu_has("neon"))
        return "armv8-a";
    return rota_cpu_has("avx2") && rota_cpu_has("fma") && rota_cpu_has("bmi2") ? "x86-64-v3"
                                                                               : "x86-64";
}

static json_t *common_command(const compile_request *request, const char *scratch,
                              const char *output) {
    json_t *command = json_array();
    const char *compiler = getenv("CC");
    add_words(command, compiler && *compiler ? compiler : "cc");
    /* The compiler runs in another directory. */
    char resolved[PATH_MAX];
    const char *first = json_string_value(json_array_get(command, 0));
    if (first && *first != '/' && strchr(first, '/') && getcwd(resolved, sizeof resolved))
        json_array_set_new(command, 0, json_string_nocheck(inside(resolved, first).text));
    add_words(command, "-std=gnu17 -O3 -g -fPIC -fno-math-errno "
                       "-Werror=implicit-function-declaration -Werror=return-type -I. -I");
    add_word(command, scratch);
    /* So that the same source gives the same file, which a server takes for the same version. */
    char mapping[sizeof(path) + 32];
    snprintf(mapping, sizeof mapping, "-ffile-prefix-map=%s=.", scratch);
    add_word(command, mapping);
    json_array_append_new(command,
                          json_sprintf("-march=%s", request->cpu ? request->cpu : default_cpu()));
    json_array_extend(command, request->cflags);
    add_word(command, "-o");
    add_word(command, output);
    return command;
}

/* The compiler's own macros tell instruction sets from tuning flags. */
static rota_status find_features(const compile_request *request, const char *scratch,
                                 json_t *features, rota_error *error) {
    path output = inside(scratch, "macros");
    json_t *command = common_command(request, scratch, output.text);
    add_words(command, "-dM -E -x c /dev/null");
    ROTA_TRY(run_in(request->directory, command, error));
    rota_bytes macros;
    ROTA_TRY(read_contents(output.text, &macros, error));
    const char *macro;
    const char *name;
    for (size_t i = 0; (name = rota_cpu_feature(i, &macro)); i++) {
        char line[96];
        int length = snprintf(line, sizeof line, "#define %s ", macro);
        if (memmem(macros.data, macros.size, line, (size_t)length))
            add_word(features, name);
    }
    free((void *)macros.data);
    return ROTA_OK;
}

static rota_status compile_in(const compile_request *request, const char *scratch,
                              rota_bytes *library, json_t *features, rota_error *error) {
    if (mkdir(inside(scratch, "rota").text, 0700) != 0)
        return rota_fail_errno(error, "cannot write in %s", scratch);
    ROTA_TRY(rota_file_replace(inside(scratch, "rota/kernel.h").text,
                               (rota_bytes){(const char *)kernel_header, sizeof kernel_header},
                               error));
    ROTA_TRY(rota_file_replace(inside(scratch, "rota/portable.h").text,
                               (rota_bytes){(const char *)portable_header, sizeof portable_header},
                               error));
    ROTA_TRY(find_features(request, scratch, features, error));

    path output = inside(scratch, "kernels.so");
    json_t *command = common_command(request, scratch, output.text);
    for (size_t i = 0; i < json_array_size(request->sources); i++) {
        const char *source = json_string_value(json_array_get(request->sources, i));
        add_word(command, *source == '-' || *source == '@' ? inside(".", source).text : source);
    }
    /* -Bsymbolic: a kernel named like a libc function, such as "step", still means itself. */
    add_words(command, "-shared -Wl,-z,defs,-z,noexecstack,-z,text,-Bsymbolic");
    json_array_extend(command, request->ldflags);
    add_word(command, "-lm");
    ROTA_TRY(run_in(request->directory, command, error));
    return read_contents(output.text, library, error);
}

static path workshop;

/* Its usual contents go by name, which takes no memory and no descriptor. */
static void clear_workshop(void) {
    static const char *const usual[] = {"rota/kernel.h", "rota/portable.h", "rota",
                                        "macros",        "kernels.so",      ""};
    for (size_t i = 0; i < ROTA_COUNT(usual); i++)
        remove(inside(workshop.text, usual[i]).text);
    rota_remove_directory(workshop.text);
}

rota_status compile_kernels(const compile_request *request, rota_bytes *library, json_t *features,
                            rota_error *error) {
    const char *base = getenv("TMPDIR");
    workshop = inside(base && *base == '/' ? base : "/tmp", "rota-build-XXXXXX");
    if (!mkdtemp(workshop.text))
        return rota_fail_errno(error, "cannot make %s", workshop.text);
    before_giving_up(clear_workshop);
    rota_status status = compile_in(request, workshop.text, library, features, error);
    before_giving_up(NULL);
    clear_workshop();
    return status;
}
