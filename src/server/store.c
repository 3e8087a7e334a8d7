#include "server/store.h"

#include "base/directory.h"
#include "server/server.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX "index.json"
#define DRAFT "index.json.new"

digest digest_of(rota_bytes bytes) {
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)bytes.data, bytes.size, hash);
    digest result;
    for (size_t i = 0; i < sizeof hash; i++)
        snprintf(result.text + 2 * i, 3, "%02x", hash[i]);
    return result;
}

store_path path_in_store(const store *self, const char *folder, const char *name) {
    store_path path;
    snprintf(path.text, sizeof path.text, "%s/%.16s/%.128s", self->path, folder, name);
    return path;
}

static rota_status sync_folder(const store *self, const char *folder, rota_error *error) {
    int fd = openat(self->directory, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    rota_status status =
        fd >= 0 && fsync(fd) == 0 ? ROTA_OK : rota_fail_errno(error, "cannot write %s", self->path);
    if (fd >= 0)
        close(fd);
    return status;
}

rota_status store_write(const store *self, const char *folder, const char *name,
                        rota_bytes contents, rota_error *error) {
    if (rota_file_replace(path_in_store(self, folder, name).text, contents, error) == ROTA_OK)
        return sync_folder(self, folder, error);
    return error->status = ROTA_SYSTEM;
}

rota_status store_stage(store *self, const char *name, json_t *record, rota_error *error) {
    json_decref(self->staged);
    self->staged = json_copy(self->programs);
    if (name && !record)
        json_object_del(self->staged, name);
    bool is_set = !record || json_object_set(self->staged, name, record) == 0;
    json_t *index = json_pack("{si sO}", "version", STORE_VERSION, "programs", self->staged);
    char *text = index && is_set ? json_dumps(index, JSON_INDENT(2)) : NULL;
    json_decref(index);
    rota_status status =
        text ? store_write(self, ".", DRAFT, (rota_bytes){text, strlen(text)}, error)
             : rota_fail_memory(error);
    free(text);
    return status;
}

rota_status store_commit(store *self, rota_error *error) {
    if (renameat(self->directory, DRAFT, self->directory, INDEX) != 0)
        return rota_fail_errno(error, "it was done, but will not last a restart: cannot write %s",
                               self->path);
    json_decref(self->programs);
    self->programs = self->staged;
    self->staged = NULL;
    return sync_folder(self, ".", error);
}

/* An object with a key for each file that the index names, or null if memory has run out. */
static json_t *named_files(const store *self) {
    json_t *files = json_object();
    const char *name;
    json_t *record;
    json_object_foreach(self->programs, name, record) {
        static const char *const keys[] = {"file", "previous", "state"};
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
            if (json_object_set_new_nocheck(files, record_text(record, keys[i]), json_true())) {
                json_decref(files);
                return NULL;
            }
    }
    return files;
}

static bool begins_with_digest(const char *text) {
    return strspn(text, "0123456789abcdef") == sizeof(digest) - 1;
}

/* The directory may be one in which the user keeps other things. */
static void tidy_folder(const store *self, const char *folder, const json_t *kept) {
    DIR *listing = opendir(path_in_store(self, folder, "").text);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        bool is_ours = *folder == '.' ? strncmp(entry->d_name, DRAFT, strlen(DRAFT)) == 0
                                      : begins_with_digest(entry->d_name);
        if (is_ours && !json_object_get(kept, entry->d_name))
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    if (listing)
        closedir(listing);
}

void store_tidy(store *self) {
    json_decref(self->staged);
    self->staged = NULL;
    json_t *kept = named_files(self);
    if (!kept)
        return;
    tidy_folder(self, ".", kept);
    tidy_folder(self, "programs", kept);
    tidy_folder(self, "state", kept);
    json_decref(kept);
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
        ROTA_TRY(check_name(name, error));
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

static rota_status read_index(store *self, rota_error *error) {
    store_path path = path_in_store(self, ".", INDEX);
    rota_bytes text;
    rota_status status = read_contents(path.text, &text, error);
    if (status == ROTA_NOT_FOUND) {
        ROTA_TRY(check_is_unused(self, "programs", error));
        ROTA_TRY(check_is_unused(self, "state", error));
        self->programs = json_object();
        ROTA_TRY(store_stage(self, NULL, NULL, error));
        return store_commit(self, error);
    }
    json_t *index = NULL;
    if (status == ROTA_OK && (status = parse_json(text, &index, error)) == ROTA_OK)
        status = check_index(index, error);
    self->programs = json_incref(json_object_get(index, "programs"));
    json_decref(index);
    free((void *)text.data);
    ROTA_TRY_IN(status, error, "%s/" INDEX, self->path);
    return ROTA_OK;
}

static rota_status open_directory(store *self, const char *path, rota_error *error) {
    if (strlen(path) >= PATH_MAX - 256)
        return rota_fail(error, ROTA_LIMIT, "the path of the state directory is too long");
    ROTA_TRY(rota_make_directories(path, 0700, error));
    struct stat facts;
    if (!realpath(path, self->path) ||
        (self->directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        fstat(self->directory, &facts) != 0)
        return rota_fail_errno(error, "cannot open the state directory %s", path);
    if (facts.st_mode & S_IWOTH || facts.st_uid != geteuid())
        return rota_fail(error, ROTA_INVALID,
                         "other users can write %s, and so could put programs there: choose a "
                         "directory of your own",
                         path);
    return ROTA_OK;
}

rota_status store_open(store *self, const char *path, rota_error *error) {
    *self = (store){.directory = -1, .lock = -1};
    ROTA_TRY(open_directory(self, path, error));
    if ((self->lock = openat(self->directory, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return rota_fail_errno(error, "cannot write %s", path);
    if (flock(self->lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? rota_fail(error, ROTA_BUSY,
                                                "another server is using %s: stop it, or give this "
                                                "one a --state-dir of its own",
                                                path)
                                    : rota_fail_errno(error, "cannot lock %s", path);
    if ((mkdirat(self->directory, "programs", 0700) != 0 && errno != EEXIST) ||
        (mkdirat(self->directory, "state", 0700) != 0 && errno != EEXIST))
        return rota_fail_errno(error, "cannot write %s", path);
    ROTA_TRY(read_index(self, error));
    store_tidy(self);
    return ROTA_OK;
}

void store_close(store *self) {
    json_decref(self->programs);
    json_decref(self->staged);
    if (self->lock >= 0)
        close(self->lock);
    if (self->directory >= 0)
        close(self->directory);
}
