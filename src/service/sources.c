#include "service/sources.h"

#include "base/error.h"
#include "base/hash.h"
#include "store/store.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENDING ".rota"
#define MODEL_FILE "model" ENDING

enum {
    MOST_VERSION_DIGITS = 18
};

/* In the order in which they win a name. */
typedef enum source_kind {
    A_FOLDER,
    A_FILE,
    SOURCE_KINDS
} source_kind;

/* With room for one more name than a path can have, so that opening it fails and says why. */
typedef struct joined {
    char text[PATH_MAX + NAME_MAX + 2];
} joined;

static joined join(const char *directory, const char *name) {
    joined path;
    snprintf(path.text, sizeof path.text, "%.*s/%.*s", PATH_MAX, directory, NAME_MAX, name);
    return path;
}

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Takes the last part off the path, and returns it. */
static const char *cut_last_part(char *path) {
    char *slash = strrchr(path, '/');
    if (!slash)
        return "";
    for (char *at = slash; at >= path && *at == '/'; at--)
        *at = '\0';
    return slash + 1;
}

void name_from_path(const char *path, char name[NAME_MAX + 1]) {
    snprintf(name, NAME_MAX + 1, "%s", last_part(path));
    char *dot = strrchr(name, '.');
    if (dot && dot != name)
        *dot = '\0';
}

json_int_t record_number(json_t *object, const char *key) {
    json_t *number = json_object_get(object, key);
    return json_is_integer(number) ? json_integer_value(number) : UNNUMBERED;
}

/* As in Triton, 007 is not a version. */
static json_int_t version_named(const char *name) {
    size_t digits = strspn(name, "0123456789");
    if (digits == 0 || name[digits] || digits > MOST_VERSION_DIGITS || (*name == '0' && digits > 1))
        return UNNUMBERED;
    return strtoll(name, NULL, 10);
}

static bool is_directory(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static bool is_program_file(const char *name) {
    const char *dot = strrchr(name, '.');
    return *name != '.' && dot && strcasecmp(dot, ENDING) == 0;
}

/* Paths need not be UTF-8. */
static void set_path(json_t *object, const char *key, const char *path) {
    json_object_set_new(object, key, json_string_nocheck(path));
}

/* UNNUMBERED unless the path, as it was typed, ends in NAME/VERSION/model.rota. */
static json_int_t read_layout(const char *path, char name[NAME_MAX + 1]) {
    char rest[sizeof(joined)];
    snprintf(rest, sizeof rest, "%s", path);
    if (strcmp(cut_last_part(rest), MODEL_FILE) != 0)
        return UNNUMBERED;
    json_int_t version = version_named(cut_last_part(rest));
    if (version == UNNUMBERED || check_program_name(last_part(rest), &(rota_error){0}) != ROTA_OK)
        return UNNUMBERED;
    snprintf(name, NAME_MAX + 1, "%.*s", NAME_MAX, last_part(rest));
    return version;
}

json_t *describe_path(const char *path, const char *name) {
    joined whole;
    char own_name[NAME_MAX + 1];
    snprintf(whole.text, sizeof whole.text, "%s", path);
    for (size_t end = strlen(whole.text); end > 1 && whole.text[end - 1] == '/';)
        whole.text[--end] = '\0';
    joined inner = join(whole.text, MODEL_FILE);
    if (read_layout(inner.text, own_name) != UNNUMBERED && access(inner.text, F_OK) == 0)
        whole = inner;
    json_t *described = json_pack("{sb}", "is_directory", is_directory(whole.text));
    set_path(described, "path", whole.text);
    if (!json_is_true(json_object_get(described, "is_directory"))) {
        json_int_t version = read_layout(whole.text, own_name);
        if (version == UNNUMBERED)
            name_from_path(whole.text, own_name);
        else
            json_object_set_new(described, "version", json_integer(version));
        name = name ? name : own_name;
    }
    if (name)
        set_path(described, "name", name);
    return described;
}

ROTA_PRINTF(3) static void note(listing *self, const char *path, const char *format, ...) {
    char why[sizeof(joined) + 128] = "they are past the limit of what is logged";
    va_list arguments;
    va_start(arguments, format);
    if (json_object_size(self->notes) < MAX_NOTES)
        vsnprintf(why, sizeof why, format, arguments);
    else
        path = "further files";
    va_end(arguments);
    json_object_set_new_nocheck(self->notes, path, json_string_nocheck(why));
}

typedef struct entries {
    struct dirent **items;
    int count;
} entries;

static void free_entries(entries *self) {
    while (self->count > 0)
        free(self->items[--self->count]);
    free((void *)self->items);
    self->items = NULL;
}

static int is_entry(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Numbers in names are in their order. After a failure there are none. */
static rota_status read_entries(const char *path, entries *found, rota_error *error) {
    *found = (entries){0};
    int count = scandir(path, &found->items, is_entry, versionsort);
    if (count < 0)
        return rota_fail_errno(error, "cannot read the directory");
    found->count = count;
    if (count <= MAX_DIRECTORY_ENTRIES)
        return ROTA_OK;
    free_entries(found);
    return rota_fail(error, ROTA_LIMIT, "its %d entries are past the limit of %d", count,
                     MAX_DIRECTORY_ENTRIES);
}

/* A link is followed, so that one which is pointed elsewhere counts as a change. */
static uint64_t stamp_file(json_t *file, uint64_t stamp) {
    const char *path = record_text(file, "path");
    struct stat facts = {0};
    stat(path, &facts);
    uint64_t words[] = {(uint64_t)record_number(file, "version"),
                        facts.st_ino,
                        (uint64_t)facts.st_size,
                        (uint64_t)facts.st_mtim.tv_sec,
                        (uint64_t)facts.st_mtim.tv_nsec,
                        (uint64_t)facts.st_ctim.tv_sec,
                        (uint64_t)facts.st_ctim.tv_nsec};
    return rota_hash(words, sizeof words, rota_hash_text(path, stamp));
}

/* `path` may be null. */
static json_t *make_file(const char *path, json_int_t version) {
    json_t *file = json_object();
    if (path)
        set_path(file, "path", path);
    if (version != UNNUMBERED)
        json_object_set_new(file, "version", json_integer(version));
    return file;
}

/* Takes over `files`. */
static void add_source(listing *self, const char *name, const char *path, json_int_t rank,
                       json_t *files) {
    json_t *source = json_pack("{sI so}", "rank", rank, "files", files), *file;
    uint64_t stamp = 0;
    size_t index;
    json_array_foreach(files, index, file) stamp = stamp_file(file, stamp);
    json_object_set_new(source, "stamp", json_integer((json_int_t)(stamp >> 1)));
    set_path(source, "path", path);
    json_t *rival = json_object_get(self->sources, name);
    bool wins = !rival || rank < record_number(rival, "rank");
    if (rival && strcmp(record_text(rival, "path"), path) != 0)
        note(self, record_text(wins ? rival : source, "path"), "\"%s\" comes from %s instead", name,
             record_text(wins ? source : rival, "path"));
    if (wins)
        json_object_set_nocheck(self->sources, name, source);
    json_decref(source);
}

static void add_file(listing *self, const char *name, const char *path, json_int_t rank,
                     json_int_t version) {
    add_source(self, name, path, rank, json_pack("[o]", make_file(path, version)));
}

static bool check_name(listing *self, const char *name, const char *path) {
    rota_error error;
    bool is_valid = check_program_name(name, &error) == ROTA_OK;
    if (!is_valid)
        note(self, path, "%s", error.message);
    return is_valid;
}

/* model.rota, or else the folder's only program. A folder that cannot be read is taken to have
 * one, whose load then says what is wrong. */
static bool find_model_file(const char *folder, joined *path) {
    *path = join(folder, MODEL_FILE);
    if (access(path->text, F_OK) == 0 || errno != ENOENT)
        return true;
    entries all;
    read_entries(folder, &all, &(rota_error){0});
    size_t count = 0;
    for (int i = 0; i < all.count; i++)
        if (is_program_file(all.items[i]->d_name) && count++ == 0)
            *path = join(folder, all.items[i]->d_name);
    free_entries(&all);
    return count == 1;
}

static bool is_version(const char *folder, const char *name) {
    struct stat facts;
    return version_named(name) != UNNUMBERED &&
           (stat(join(folder, name).text, &facts) != 0 || S_ISDIR(facts.st_mode));
}

/* The caller owns the files. Null if no version has one. */
static json_t *list_versions(const char *folder, const entries *all) {
    json_t *files = json_array();
    bool has_any = false;
    for (int i = all->count - 1; i >= 0 && json_array_size(files) < MAX_TRIED_VERSIONS; i--) {
        const char *name = all->items[i]->d_name;
        if (!is_version(folder, name))
            continue;
        joined path;
        bool has_file = find_model_file(join(folder, name).text, &path);
        has_any |= has_file;
        json_array_append_new(files, make_file(has_file ? path.text : NULL, version_named(name)));
    }
    if (has_any)
        return files;
    json_decref(files);
    return NULL;
}

/* What a reader might take to be in use. Labels and the like are not worth a line. */
static void note_unused(listing *self, const char *folder, const entries *all, json_t *files) {
    for (int i = 0; i < all->count; i++) {
        const char *name = all->items[i]->d_name;
        joined path = join(folder, name);
        if (strcmp(name, "config.pbtxt") == 0)
            note(self, path.text,
                 "it is not read: the highest version serves, its file gives the inputs and "
                 "outputs, and --config the settings");
        else if (*name != '.' && version_named(name) == UNNUMBERED && is_directory(path.text))
            note(self, path.text, "a version's name is a whole number, with no 0 before it");
    }
    size_t index;
    json_t *file;
    json_array_foreach(files, index, file) {
        char name[24];
        if (json_object_get(file, "path"))
            break;
        snprintf(name, sizeof name, "%lld", record_number(file, "version"));
        note(self, join(folder, name).text, "it has no " MODEL_FILE);
    }
}

static void add_folder(listing *self, const char *name, const char *folder, const entries *all,
                       json_int_t rank) {
    json_t *files = list_versions(folder, all);
    joined bare = join(folder, MODEL_FILE);
    bool has_bare = access(bare.text, F_OK) == 0;
    if (!files && !has_bare) {
        note(self, folder,
             "it has no VERSION/" MODEL_FILE ": other frameworks' models must be exported first");
        return;
    }
    if (files && has_bare)
        note(self, bare.text, "the numbered versions beside it are served instead");
    files = files ? files : json_pack("[o]", make_file(bare.text, UNNUMBERED));
    note_unused(self, folder, all, files);
    if (check_name(self, name, folder))
        add_source(self, name, folder, rank * SOURCE_KINDS + A_FOLDER, files);
    else
        json_decref(files);
}

static void add_entry(listing *self, const char *directory, const char *entry, json_int_t rank) {
    joined path = join(directory, entry);
    char name[NAME_MAX + 1];
    entries all = {0};
    rota_error error;
    struct stat facts;
    if (*entry == '.' || strcmp(entry, "lost+found") == 0) {
        note(self, path.text, "it is %s", *entry == '.' ? "hidden" : "the file system's own");
    } else if (stat(path.text, &facts) != 0) {
        rota_error_set_errno(&error, "cannot open");
        note(self, path.text, "%s", error.message);
    } else if (S_ISDIR(facts.st_mode)) {
        if (read_entries(path.text, &all, &error) == ROTA_OK)
            add_folder(self, entry, path.text, &all, rank);
        else
            note(self, path.text, "%s", error.message);
    } else if (!is_program_file(entry)) {
        note(self, path.text, "its name does not end in " ENDING);
    } else {
        name_from_path(entry, name);
        if (check_name(self, name, path.text))
            add_file(self, name, path.text, rank * SOURCE_KINDS + A_FILE, UNNUMBERED);
    }
    free_entries(&all);
}

/* With programs beside them, numbered folders are programs too. */
static bool is_one_programs(const char *path, const entries *all) {
    json_t *files = list_versions(path, all);
    bool is_so = files != NULL;
    json_decref(files);
    for (int i = 0; is_so && i < all->count; i++)
        is_so = !is_program_file(all->items[i]->d_name) ||
                strcmp(all->items[i]->d_name, MODEL_FILE) == 0;
    return is_so;
}

static void add_directory(listing *self, const char *path, const char *name, json_int_t rank) {
    entries all;
    rota_error error;
    if (read_entries(path, &all, &error) != ROTA_OK) {
        note(self, path, "%s", error.message);
        rota_error_prefix(&error, "%s", path);
        self->failure = self->failure.status ? self->failure : error;
        return;
    }
    char real[PATH_MAX];
    if (!name && is_one_programs(path, &all))
        name = last_part(*last_part(path) == '.' && realpath(path, real) ? real : path);
    if (name)
        add_folder(self, name, path, &all, rank);
    else if (all.count == 0)
        note(self, path, "it is empty");
    for (int i = 0; !name && i < all.count; i++)
        add_entry(self, path, all.items[i]->d_name, rank);
    free_entries(&all);
}

listing list_sources(json_t *paths) {
    listing self = {json_object(), json_object()};
    size_t index;
    json_t *each;
    json_array_foreach(paths, index, each) {
        const char *path = record_text(each, "path");
        const char *name = json_string_value(json_object_get(each, "name"));
        /* What was named for one program goes before what a directory happens to hold. */
        json_int_t rank = (json_int_t)index + (name ? 0 : (json_int_t)json_array_size(paths));
        if (json_is_true(json_object_get(each, "is_directory")))
            add_directory(&self, path, name, rank);
        else
            add_file(&self, name, path, rank * SOURCE_KINDS + A_FILE,
                     record_number(each, "version"));
    }
    return self;
}

void clear_listing(listing *self) {
    json_decref(self->sources);
    json_decref(self->notes);
    *self = (listing){0};
}
