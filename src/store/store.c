#include "store/store.h"

#include "base/error.h"
#include "formats/contents.h"
#include "store/directory.h"
#include "store/models.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX STORE_INDEX
#define RESERVE "reserve"

enum {
    RESERVE_SLACK = 16 << 10,
    COMPARED_BYTES = 64 << 10
};

digest digest_of(rota_bytes bytes) {
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)bytes.data, bytes.size, hash);
    digest result;
    for (size_t i = 0; i < sizeof hash; i++)
        snprintf(result.text + 2 * i, 3, "%02x", hash[i]);
    return result;
}

client_id client_id_of(const char *client) {
    unsigned char hash[SHA256_DIGEST_LENGTH];
    client_id id;
    memcpy(&id, SHA256((const unsigned char *)client, strlen(client), hash), sizeof id);
    return id;
}

rota_status random_digest(digest *made, rota_error *error) {
    char noise[32];
    if (getrandom(noise, sizeof noise, 0) != sizeof noise)
        return rota_fail_errno(error, "cannot get random bytes");
    *made = digest_of((rota_bytes){noise, sizeof noise});
    return ROTA_OK;
}

rota_status check_program_name(const char *name, rota_error *error) {
    json_t *clean = json_text(name);
    bool is_plain = clean && strcmp(json_string_value(clean), name) == 0;
    json_decref(clean);
    if (!is_plain || !*name || *name == '.' || strlen(name) > MAX_PROGRAM_NAME ||
        strpbrk(name, "/\\") || strcmp(name, "stats") == 0)
        return rota_fail(
            error, ROTA_INVALID,
            "a program's name has 1 to %d bytes of UTF-8, no slash or control character, "
            "and no dot first; nor is it \"stats\"",
            MAX_PROGRAM_NAME);
    return ROTA_OK;
}

store_path path_in_store(const store *self, const char *folder, const char *name) {
    store_path path;
    snprintf(path.text, sizeof path.text, "%s/%.16s/%.224s",
             *self->anchor ? self->anchor : self->path, folder, name);
    return path;
}

rota_status store_sync(const store *self, const char *folder, const char *name, rota_error *error) {
    store_path path = path_in_store(self, folder, name);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    rota_status status = (fd < 0 ? errno == ENOENT && *name : fsync(fd) == 0)
                             ? ROTA_OK
                             : rota_fail_errno(error, "cannot write %s", path.text);
    if (fd >= 0)
        close(fd);
    return status;
}

rota_status store_write(const store *self, const char *folder, const char *name,
                        rota_bytes contents, rota_error *error) {
    if (rota_file_replace(path_in_store(self, folder, name).text, contents, error) == ROTA_OK)
        return store_sync(self, folder, "", error);
    return error->status = ROTA_SYSTEM;
}

static bool begins_with_digest(const char *text) {
    return strspn(text, "0123456789abcdef") == sizeof(digest) - 1;
}

static bool is_needed(const store *self, const char *file) {
    digest start;
    snprintf(start.text, sizeof start.text, "%.64s", file);
    const char *name;
    json_t *record;
    json_object_foreach(self->programs, name, record) {
        static const char *const keys[] = {"file", "previous", "state"};
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
            if (strcmp(record_text(record, keys[i]), start.text) == 0)
                return true;
    }
    return json_object_get(self->pins, start.text);
}

/* The directory may be one in which the user keeps other things. */
static void tidy_folder(const store *self, const char *folder) {
    DIR *listing = opendir(path_in_store(self, folder, "").text);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *file = entry->d_name;
        bool is_draft = strncmp(file, INDEX ".", strlen(INDEX ".")) == 0 &&
                        (strstr(file, ".tmp") || strstr(file, ".new"));
        if (*folder == '.' ? is_draft : begins_with_digest(file) && !is_needed(self, file))
            unlinkat(dirfd(listing), file, 0);
    }
    if (listing)
        closedir(listing);
}

static void tidy(const store *self) {
    if (self->is_unsure)
        return;
    tidy_folder(self, "programs");
    tidy_folder(self, "state");
    tidy_folder(self, "synced");
}

static void fill_reserve(const store *self, size_t index_size) {
    int fd = openat(self->directory, RESERVE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    posix_fallocate(fd, 0, (off_t)(index_size + RESERVE_SLACK));
    close(fd);
}

/* Writes the index into the reserve, padded to its size, and makes the old index the reserve. No
 * block is freed, since a journal that waits for room would take it. */
static bool swap_with_reserve(const store *self, rota_bytes contents) {
    /* Until the last swap is synced, the reserve may be the index that a power cut would leave. */
    int fd =
        fsync(self->directory) == 0 ? openat(self->directory, RESERVE, O_WRONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    struct stat facts;
    bool is_written = fstat(fd, &facts) == 0 && rota_write_all(fd, contents) &&
                      (facts.st_size <= (off_t)contents.size ||
                       dprintf(fd, "%*s", (int)(facts.st_size - (off_t)contents.size), "") > 0) &&
                      fsync(fd) == 0;
    close(fd);
    return is_written &&
           renameat2(self->directory, RESERVE, self->directory, INDEX, RENAME_EXCHANGE) == 0;
}

/* Takes over `programs`. A full disk that cannot swap gets the reserve's room for the draft. */
static rota_status write_index(store *self, json_t *programs, rota_error *error) {
    json_t *index = json_pack("{si so}", "version", STORE_VERSION, "programs", programs);
    char *text = json_dumps(index, JSON_INDENT(2));
    rota_bytes contents = {text, text ? strlen(text) : 0};
    store_path path = path_in_store(self, ".", INDEX);
    rota_status status =
        text ? rota_file_replace(path.text, contents, error) : rota_fail_memory(error);
    if (status != ROTA_OK && text && swap_with_reserve(self, contents))
        status = ROTA_OK;
    if (status != ROTA_OK && text && unlinkat(self->directory, RESERVE, 0) == 0)
        status = rota_file_replace(path.text, contents, error);
    if (status == ROTA_OK)
        self->is_unsure = (status = store_sync(self, ".", "", error)) != ROTA_OK;
    if (status == ROTA_OK) {
        json_decref(self->programs);
        self->programs = json_incref(programs);
        tidy(self);
    }
    if (!self->is_unsure)
        fill_reserve(self, contents.size);
    json_decref(index);
    free(text);
    return status == ROTA_OK ? ROTA_OK : (error->status = ROTA_SYSTEM);
}

rota_status store_check_names(store *self, const char *name, json_t *record, rota_error *error) {
    pthread_mutex_lock(&self->lock);
    rota_status status = check_names_are_free(self->programs, name, record, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static rota_status replace_record(store *self, const char *name, json_t *record,
                                  rota_error *error) {
    json_t *programs = json_copy(self->programs);
    if (record)
        json_object_set(programs, name, record);
    else
        json_object_del(programs, name);
    return write_index(self, programs, error);
}

rota_status store_put_record(store *self, const char *name, json_t *record, rota_error *error) {
    pthread_mutex_lock(&self->lock);
    rota_status status =
        record ? check_names_are_free(self->programs, name, record, error) : ROTA_OK;
    if (status == ROTA_OK)
        status = replace_record(self, name, record, error);
    pthread_mutex_unlock(&self->lock);
    if (status != ROTA_OK)
        store_settle(self, &(rota_error){0});
    return status;
}

rota_status store_settle(store *self, rota_error *error) {
    if (!self->is_unsure)
        return ROTA_OK;
    pthread_mutex_lock(&self->lock);
    rota_status status = write_index(self, json_incref(self->programs), error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static void add_pins(store *self, const char *name, json_int_t change) {
    pthread_mutex_lock(&self->lock);
    json_int_t count = json_integer_value(json_object_get(self->pins, name)) + change;
    if (count > 0)
        json_object_set_new(self->pins, name, json_integer(count));
    else if (json_object_del(self->pins, name) == 0 && !is_needed(self, name))
        tidy(self);
    pthread_mutex_unlock(&self->lock);
}

void store_pin(store *self, const char *name) {
    add_pins(self, name, 1);
}

void store_unpin(store *self, const char *name) {
    add_pins(self, name, -1);
}

static bool has_contents(const char *path, rota_bytes contents) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    char chunk[COMPARED_BYTES];
    size_t done = 0;
    ssize_t count;
    while ((count = read(fd, chunk, sizeof chunk)) > 0 && (size_t)count <= contents.size - done &&
           memcmp(chunk, contents.data + done, (size_t)count) == 0)
        done += (size_t)count;
    close(fd);
    return count == 0 && done == contents.size;
}

rota_status store_add_program(store *self, rota_bytes contents, digest name, rota_error *error) {
    ROTA_TRY(rota_file_check(contents, error));
    store_pin(self, name.text);
    bool is_there = has_contents(path_in_store(self, "programs", name.text).text, contents);
    /* Another job may have just written it, and not synced its name yet. */
    rota_status status = is_there ? store_sync(self, "programs", "", error)
                                  : store_write(self, "programs", name.text, contents, error);
    if (status != ROTA_OK)
        store_unpin(self, name.text);
    return status;
}

static bool is_digest(json_t *record, const char *key) {
    const char *text = record_text(record, key);
    return begins_with_digest(text) && !text[sizeof(digest) - 1];
}

static rota_status check_index(json_t *index, rota_error *error) {
    json_int_t version = json_integer_value(json_object_get(index, "version"));
    json_t *programs = json_object_get(index, "programs");
    if (version > STORE_VERSION)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "version %lld is newer than this Rota reads (%d): upgrade Rota", version,
                         STORE_VERSION);
    if (version < 1 || !json_is_object(programs))
        return rota_fail(error, ROTA_INVALID, "it is not the index of a Rota server");
    const char *name;
    json_t *record;
    json_object_foreach(programs, name, record) {
        ROTA_TRY(check_program_name(name, error));
        if (!is_digest(record, "file") || !is_digest(record, "state") ||
            (json_object_get(record, "previous") && !is_digest(record, "previous")))
            return rota_fail(error, ROTA_INVALID, "the record of \"%s\" is damaged", name);
    }
    return ROTA_OK;
}

/* With a new index, whatever is here would be tidied away. */
static rota_status check_is_unused(const store *self, const char *folder, rota_error *error) {
    DIR *listing = opendir(path_in_store(self, folder, "").text);
    if (!listing)
        return rota_fail_errno(error, "cannot read %s/%s", self->path, folder);
    bool is_used = false;
    for (const struct dirent *entry; !is_used && (entry = readdir(listing));)
        is_used = begins_with_digest(entry->d_name);
    closedir(listing);
    if (is_used)
        return rota_fail(error, ROTA_INVALID,
                         "%s has programs or snapshots but no " INDEX
                         ": put it back, or choose another directory",
                         self->path);
    return ROTA_OK;
}

static rota_status make_index(store *self, rota_error *error) {
    ROTA_TRY(check_is_unused(self, "programs", error));
    ROTA_TRY(check_is_unused(self, "state", error));
    store_sync(self, "..", "", &(rota_error){0}); /* the user need not be able to read it */
    return write_index(self, json_object(), error);
}

/* Version 1 differs only in having no journals. Its server would take them for litter, so the
 * number is raised before the first is made. */
static rota_status read_index(store *self, rota_error *error) {
    store_path path = path_in_store(self, ".", INDEX);
    rota_bytes text;
    rota_status status = read_contents(path.text, &text, error);
    if (status == ROTA_NOT_FOUND)
        return make_index(self, error);
    json_t *index = NULL;
    if (status == ROTA_OK && (status = parse_json(text, &index, error)) == ROTA_OK)
        status = check_index(index, error);
    bool is_current = json_integer_value(json_object_get(index, "version")) == STORE_VERSION;
    self->programs = json_incref(json_object_get(index, "programs"));
    json_decref(index);
    free((void *)text.data);
    ROTA_TRY_IN(status, error, "%s/" INDEX, self->path);
    if (!is_current)
        return write_index(self, json_incref(self->programs), error);
    tidy(self);
    fill_reserve(self, text.size);
    return ROTA_OK;
}

static rota_status open_directory(store *self, const char *path, rota_error *error) {
    state_directory made;
    rota_status status = make_state_directory(path, &made, error);
    self->directory = made.fd;
    memcpy(self->path, made.path, sizeof self->path);
    if (made.is_private)
        snprintf(self->anchor, sizeof self->anchor, "/proc/self/fd/%d", made.fd);
    return status;
}

rota_status store_open(store *self, const char *path, rota_error *error) {
    *self = (store){
        .directory = -1, .lock_file = -1, .lock = PTHREAD_MUTEX_INITIALIZER, .pins = json_object()};
    ROTA_TRY(open_directory(self, path, error));
    if ((self->lock_file = openat(self->directory, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return rota_fail_errno(error, "cannot write %s", path);
    if (flock(self->lock_file, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? rota_fail(error, ROTA_BUSY,
                                                "another server is using %s: stop it, or give this "
                                                "one a --state-dir of its own",
                                                path)
                                    : rota_fail_errno(error, "cannot lock %s", path);
    static const char *const folders[] = {"programs", "state", "synced"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        if (mkdirat(self->directory, folders[i], 0700) != 0 && errno != EEXIST)
            return rota_fail_errno(error, "cannot write %s", path);
    ROTA_TRY(store_sync(self, ".", "", error)); /* a server that was killed may not have */
    ROTA_TRY(read_index(self, error));
    tidy_folder(self, ".");
    return ROTA_OK;
}

void store_close(store *self) {
    json_decref(self->programs);
    json_decref(self->pins);
    if (self->lock_file >= 0)
        close(self->lock_file);
    if (self->directory >= 0)
        close(self->directory);
}
