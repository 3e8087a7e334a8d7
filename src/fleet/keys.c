#include "fleet/keys.h"

#include "base/error.h"
#include "formats/contents.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#define BLANKS " \t\r"

typedef struct key_file {
    char path[PATH_MAX];
    mode_t mode;
    rota_bytes contents;
} key_file;

/* The caller frees the contents, even after a failure. */
static rota_status read_key_file(const char *directory, const char *name, const char *suffix,
                                 key_file *file, rota_error *error) {
    file->contents = (rota_bytes){0};
    if (snprintf(file->path, sizeof file->path, "%s/%s%s", directory, name, suffix) >= PATH_MAX)
        return rota_fail(error, ROTA_LIMIT, "the path of the keys' directory is too long");
    struct stat facts;
    if (stat(file->path, &facts) != 0)
        return errno == ENOENT
                   ? rota_fail(error, ROTA_NOT_FOUND,
                               "%s is missing: copy it from where `rota keys` made it", file->path)
                   : rota_fail_errno(error, "cannot read %s", file->path);
    if (!S_ISREG(facts.st_mode) || facts.st_size > MAX_KEY_FILE_BYTES)
        return rota_fail(error, ROTA_INVALID, "%s must be a regular file of at most %d KiB",
                         file->path, MAX_KEY_FILE_BYTES >> 10);
    file->mode = facts.st_mode;
    ROTA_TRY_IN(read_contents(file->path, &file->contents, error), error, "%s", file->path);
    return ROTA_OK;
}

static bool parse_key(rota_bytes word, curve_key *key) {
    if (word.size != CURVE_KEY_LENGTH)
        return false;
    *key = (curve_key){0};
    memcpy(key->text, word.data, word.size);
    uint8_t bytes[CURVE_KEY_BYTES];
    return zmq_z85_decode(bytes, key->text) != NULL;
}

rota_status read_key_pair(const char *directory, const char *name, key_pair *keys,
                          rota_error *error) {
    key_file file;
    rota_status status = read_key_file(directory, name, SECRET_KEY_SUFFIX, &file, error);
    bool is_key = status == ROTA_OK && parse_key(only_word(file.contents), &keys->secret);
    free((void *)file.contents.data);
    ROTA_TRY(status);
    if (file.mode & (S_IRWXG | S_IRWXO))
        return rota_fail(error, ROTA_INVALID,
                         "other users have access to the secret key %s: run `chmod 600` on it",
                         file.path);
    if (!is_key)
        return rota_fail(error, ROTA_INVALID,
                         "%s is not a key of %d Z85 characters: copy it again from where "
                         "`rota keys` made it",
                         file.path, CURVE_KEY_LENGTH);
    if (zmq_curve_public(keys->public.text, keys->secret.text) != 0)
        return rota_fail_errno(error, "libzmq cannot use CURVE");
    return ROTA_OK;
}

const allowed_machine *find_allowed_name(const allow_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->machines[i].name, name) == 0)
            return &list->machines[i];
    return NULL;
}

const allowed_machine *find_allowed_key(const allow_list *list, const char *key) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->machines[i].key.text, key) == 0)
            return &list->machines[i];
    return NULL;
}

static rota_status parse_line(char *text, unsigned line, allow_list *list, rota_error *error) {
    const char *name = strtok_r(text, BLANKS, &text);
    if (!name || *name == '#')
        return ROTA_OK;
    const char *key = strtok_r(NULL, BLANKS, &text);
    const char *rest = strtok_r(NULL, BLANKS, &text);
    allowed_machine entry = {.line = line};
    if (!key || (rest && *rest != '#') || !parse_key((rota_bytes){key, strlen(key)}, &entry.key))
        return rota_fail(error, ROTA_INVALID,
                         "expected a name, a space and a public key of %d Z85 characters",
                         CURVE_KEY_LENGTH);
    ROTA_TRY(check_machine_name(name, error));
    snprintf(entry.name, sizeof entry.name, "%s", name);
    const allowed_machine *same_name = find_allowed_name(list, name);
    const allowed_machine *same_key = find_allowed_key(list, key);
    if (same_name && same_name == same_key)
        return ROTA_OK;
    if (same_name)
        return rota_fail(error, ROTA_INVALID, "%s has another key on line %u: remove one of them",
                         name, same_name->line);
    if (same_key)
        return rota_fail(error, ROTA_INVALID,
                         "%s has the same key as %s on line %u: give each machine its own", name,
                         same_key->name, same_key->line);
    if (list->count == MAX_ALLOWED_MACHINES)
        return rota_fail(error, ROTA_LIMIT, "at most %d machines can be listed",
                         MAX_ALLOWED_MACHINES);
    list->machines[list->count++] = entry;
    return ROTA_OK;
}

static rota_status parse_list(const key_file *file, allow_list *list, rota_error *error) {
    list->count = 0;
    if (file->contents.size == 0)
        return ROTA_OK;
    if (memchr(file->contents.data, 0, file->contents.size))
        return rota_fail(error, ROTA_INVALID, "%s is not plain text: save it as UTF-8", file->path);
    char *text = strndup(file->contents.data, file->contents.size);
    if (!text)
        return rota_fail_memory(error);
    char *rest = text + (starts_with(file->contents, "\xEF\xBB\xBF") ? 3 : 0);
    rota_status status = ROTA_OK;
    for (unsigned line = 1; rest && status == ROTA_OK; line++) {
        status = parse_line(strsep(&rest, "\n"), line, list, error);
        if (status != ROTA_OK)
            rota_error_prefix(error, "%s, line %u", file->path, line);
    }
    free(text);
    return status;
}

static rota_status check_listed_key(const key_file *file, const allowed_machine *entry,
                                    const curve_key *key, rota_error *error) {
    if (strcmp(entry->key.text, key->text) != 0)
        return rota_fail(error, ROTA_INVALID,
                         "%s, line %u: this is not the public key of %s" SECRET_KEY_SUFFIX
                         ": copy both files from the same directory, or remove the line and run "
                         "`rota keys` again",
                         file->path, entry->line, entry->name);
    return ROTA_OK;
}

rota_status read_allow_list(const char *directory, const char *name, const curve_key *own,
                            allow_list *list, rota_error *error) {
    key_file file;
    allow_list fresh;
    rota_status status = read_key_file(directory, ALLOW_LIST_FILE, "", &file, error);
    if (status == ROTA_OK)
        status = parse_list(&file, &fresh, error);
    free((void *)file.contents.data);
    ROTA_TRY(status);
    const allowed_machine *entry = find_allowed_name(&fresh, name);
    if (!entry)
        return rota_fail(error, ROTA_INVALID,
                         "%s does not list this machine, %s: add it with `rota keys`", file.path,
                         name);
    ROTA_TRY(check_listed_key(&file, entry, own, error));
    list->count = fresh.count;
    memcpy(list->machines, fresh.machines, fresh.count * sizeof *fresh.machines);
    return ROTA_OK;
}

/* Unlike a rename, a link never replaces a file. */
static rota_status make_secret(const char *directory, const char *name, key_pair *keys,
                               rota_error *error) {
    if (zmq_curve_keypair(keys->public.text, keys->secret.text) != 0)
        return rota_fail_errno(error, "libzmq cannot make CURVE keys");
    char path[PATH_MAX];
    char draft[PATH_MAX + 8];
    snprintf(path, sizeof path, "%s/%s" SECRET_KEY_SUFFIX, directory, name);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return rota_fail_errno(error, "cannot write %s", path);
    bool written = dprintf(fd, "%s\n", keys->secret.text) == CURVE_KEY_LENGTH + 1 &&
                   fsync(fd) == 0 && link(draft, path) == 0;
    rota_status status = written ? ROTA_OK : rota_fail_errno(error, "cannot write %s", path);
    close(fd);
    unlink(draft);
    return status;
}

static rota_status append_line(const key_file *file, const char *name, const curve_key *key,
                               rota_error *error) {
    rota_bytes former = file->contents.size ? file->contents : (rota_bytes){"", 0};
    const char *end = memchr(former.data, '\r', former.size) ? "\r\n" : "\n";
    bool is_unfinished = former.size > 0 && former.data[former.size - 1] != '\n';
    char *text;
    int size = asprintf(&text, "%.*s%s%s %s%s", (int)former.size, former.data,
                        is_unfinished ? end : "", name, key->text, end);
    if (size < 0)
        return rota_fail_memory(error);
    rota_status status = rota_file_replace(file->path, (rota_bytes){text, (size_t)size}, error);
    free(text);
    return status;
}

static rota_status complete_keys(const char *directory, const char *name, const key_file *file,
                                 key_outcome *outcome, rota_error *error) {
    allow_list list;
    ROTA_TRY(parse_list(file, &list, error));
    key_pair keys;
    rota_status status = read_key_pair(directory, name, &keys, error);
    if (status != ROTA_OK && status != ROTA_NOT_FOUND)
        return status;
    bool has_secret = status == ROTA_OK;
    const allowed_machine *entry = find_allowed_name(&list, name);
    if (entry) {
        *outcome = has_secret ? KEY_KEPT : KEY_ELSEWHERE;
        return has_secret ? check_listed_key(file, entry, &keys.public, error) : ROTA_OK;
    }
    if (list.count == MAX_ALLOWED_MACHINES)
        return rota_fail(error, ROTA_LIMIT, "%s is full with %d machines: remove one first",
                         file->path, MAX_ALLOWED_MACHINES);
    if (!has_secret)
        ROTA_TRY(make_secret(directory, name, &keys, error));
    entry = find_allowed_key(&list, keys.public.text);
    if (entry)
        return rota_fail(error, ROTA_INVALID,
                         "%s" SECRET_KEY_SUFFIX " is a copy of the key of %s: remove it to get a "
                         "new one",
                         name, entry->name);
    *outcome = has_secret ? KEY_LISTED : KEY_MADE;
    return append_line(file, name, &keys.public, error);
}

rota_status make_machine_key(const char *directory, const char *name, key_outcome *outcome,
                             rota_error *error) {
    ROTA_TRY(check_machine_name(name, error));
    if (mkdir(directory, 0700) != 0 && errno != EEXIST)
        return rota_fail_errno(error, "cannot make the directory %s", directory);
    int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0)
        return rota_fail_errno(error, "cannot open the directory %s", directory);
    /* Two commands at once would lose one another's lines. */
    key_file file = {0};
    rota_status status = flock(lock, LOCK_EX) == 0
                             ? read_key_file(directory, ALLOW_LIST_FILE, "", &file, error)
                             : rota_fail_errno(error, "cannot lock %s", directory);
    if (status == ROTA_OK || status == ROTA_NOT_FOUND)
        status = complete_keys(directory, name, &file, outcome, error);
    free((void *)file.contents.data);
    close(lock);
    return status;
}
