/* The compiler's own preprocessor would settle each #if for the CPU, so only #include is followed.
 */
#include "cli/portable.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/stream.h"
#include "formats/contents.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_NESTING = 32,
    MOST_BYTES = 16 << 20
};

typedef struct gatherer {
    const compile_request *request;
    FILE *text;
    bool is_portable;
    const char *open_files[MOST_NESTING];
    size_t depth;
    json_t *only_once; /* paths */
    rota_error *error;
} gatherer;

/* What follows `word` if the line is that directive, and otherwise null. */
static const char *directive(const char *line, const char *word) {
    line += strspn(line, " \t");
    if (*line++ != '#')
        return NULL;
    line += strspn(line, " \t");
    size_t length = strlen(word);
    return strncmp(line, word, length) == 0 ? line + length + strspn(line + length, " \t") : NULL;
}

/* Devices have what these declare built in. */
static bool is_provided(const char *name) {
    static const char *const headers[] = {"rota/portable.h", "rota/kernel.h", "math.h",
                                          "stdbool.h",       "stddef.h",      "stdint.h"};
    for (size_t i = 0; i < ROTA_COUNT(headers); i++)
        if (strcmp(headers[i], name) == 0)
            return true;
    return false;
}

static bool find_in(const char *base, int base_length, const char *directory, const char *name,
                    char found[PATH_MAX]) {
    char path[3 * PATH_MAX];
    if (*name == '/' || *directory == '/')
        base_length = 0;
    snprintf(path, sizeof path, "%.*s/%s/%s", base_length, base, *name == '/' ? "" : directory,
             name);
    return realpath(path, found) != NULL;
}

/* The value of the flag at `*at` if it begins with `prefix`, as in -DX or in -D X. */
static const char *flag_value(json_t *flags, size_t *at, const char *prefix) {
    const char *flag = json_string_value(json_array_get(flags, *at));
    if (strncmp(flag, prefix, 2) != 0)
        return NULL;
    return flag[2] ? flag + 2 : json_string_value(json_array_get(flags, ++*at));
}

static bool find_header(const gatherer *self, const char *name, bool is_quoted,
                        char found[PATH_MAX]) {
    const char *includer = self->open_files[self->depth - 1];
    const char *home = self->request->directory;
    if ((is_quoted &&
         find_in(includer, (int)(strrchr(includer, '/') - includer), "", name, found)) ||
        find_in(home, INT_MAX, "", name, found))
        return true;
    for (size_t i = 0; i < json_array_size(self->request->cflags); i++) {
        const char *directory = flag_value(self->request->cflags, &i, "-I");
        if (directory && find_in(home, INT_MAX, directory, name, found))
            return true;
    }
    return false;
}

static void mark_line(const gatherer *self, size_t number) {
    const char *name = strrchr(self->open_files[self->depth - 1], '/') + 1;
    fprintf(self->text, "#line %zu \"%.*s\"\n", number, (int)strcspn(name, "\"\\\n"), name);
}

static rota_status add_file(gatherer *self, const char *path);

static rota_status add_line(gatherer *self, const char *line, size_t number) {
    const char *pragma = directive(line, "pragma");
    const char *target = directive(line, "include");
    char name[PATH_MAX] = "";
    char path[PATH_MAX];
    if (target && (*target == '"' || *target == '<'))
        snprintf(name, sizeof name, "%.*s", (int)strcspn(target + 1, "\">"), target + 1);
    self->is_portable |= strcmp(name, "rota/portable.h") == 0;
    if (pragma && strncmp(pragma, "once", 4) == 0) {
        json_object_set_new_nocheck(self->only_once, self->open_files[self->depth - 1],
                                    json_true());
        line = "";
    } else if (is_provided(name)) {
        line = "";
    } else if (*name && find_header(self, name, *target == '"', path)) {
        ROTA_TRY(add_file(self, path));
        mark_line(self, number + 1);
        return ROTA_OK;
    }
    fprintf(self->text, "%s\n", line);
    return ROTA_OK;
}

static rota_status add_lines(gatherer *self, char *rest) {
    if (strncmp(rest, "\xEF\xBB\xBF", 3) == 0)
        rest += 3;
    mark_line(self, 1);
    size_t number = 1;
    for (char *line; (line = strsep(&rest, "\n")); number++) {
        size_t length = strlen(line);
        if (length > 0 && line[length - 1] == '\r')
            line[length - 1] = '\0';
        ROTA_TRY(add_line(self, line, number));
    }
    return ROTA_OK;
}

static rota_status add_file(gatherer *self, const char *path) {
    bool is_repeat = json_object_get(self->only_once, path);
    for (size_t i = 0; i < self->depth; i++)
        is_repeat |= strcmp(self->open_files[i], path) == 0;
    if (is_repeat || self->depth == MOST_NESTING || ftell(self->text) > MOST_BYTES) {
        if (!is_repeat)
            fprintf(self->text, "#error headers are past the limit of %d deep or 16 MiB\n",
                    MOST_NESTING);
        return ROTA_OK;
    }
    rota_bytes contents;
    ROTA_TRY(read_contents(path, &contents, self->error));
    char *text = strndup(contents.data, contents.size);
    free((void *)contents.data);
    self->open_files[self->depth++] = path;
    rota_status status = text ? add_lines(self, text) : rota_fail_memory(self->error);
    self->open_files[--self->depth] = NULL;
    free(text);
    return status;
}

static void add_macros(const gatherer *self) {
    for (size_t i = 0; i < json_array_size(self->request->cflags); i++) {
        const char *macro = flag_value(self->request->cflags, &i, "-D");
        if (!macro)
            continue;
        size_t length = strcspn(macro, "=");
        fprintf(self->text, "#define %.*s %s\n", (int)length, macro,
                macro[length] ? macro + length + 1 : "1");
    }
}

static rota_status add_sources(gatherer *self, bool *are_portable) {
    add_macros(self);
    *are_portable = true;
    for (size_t i = 0; *are_portable && i < json_array_size(self->request->sources); i++) {
        const char *name = json_string_value(json_array_get(self->request->sources, i));
        char path[PATH_MAX];
        if (!find_in(self->request->directory, INT_MAX, "", name, path))
            return rota_fail_errno(self->error, "cannot open %s", name);
        /* A later source may get the header through one that is written in only once. */
        self->is_portable &= json_object_size(self->only_once) > 0;
        ROTA_TRY(add_file(self, path));
        *are_portable = self->is_portable;
    }
    return ROTA_OK;
}

rota_status gather_portable_source(const compile_request *request, rota_bytes *source,
                                   rota_error *error) {
    char *data = NULL;
    size_t size = 0;
    gatherer self = {request, rota_open_memory_stream(&data, &size), .only_once = json_object(),
                     .error = error};
    bool are_portable = false;
    rota_status status = self.text ? add_sources(&self, &are_portable) : rota_fail_memory(error);
    if (self.text && (ferror(self.text) | fclose(self.text)))
        status = rota_fail_memory(error);
    json_decref(self.only_once);
    *source = (rota_bytes){0};
    if (status == ROTA_OK && are_portable)
        *source = (rota_bytes){data, size};
    else
        free(data);
    return status;
}
