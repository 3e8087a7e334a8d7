#include "device/cache.h"

#include "base/directory.h"
#include "base/error.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    KEY_LENGTH = 32
};

typedef struct key {
    char text[KEY_LENGTH + 1];
} key;

static key key_of(rota_bytes bytes, uint64_t seed) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data ? bytes.data : "", bytes.size, seed);
    key result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return result;
}

/* What is found there gets run, so nobody else may be able to write it. */
static rota_status make_own_directory(const char *path, rota_error *error) {
    struct stat facts;
    if (rota_make_directories(path, 0700, NULL) != ROTA_OK || stat(path, &facts) != 0 ||
        access(path, W_OK) != 0)
        return rota_fail_errno(error, "cannot write the cache %s (ROTA_CACHE can name another)",
                               path);
    if (facts.st_uid != geteuid() || facts.st_mode & (S_IWGRP | S_IWOTH))
        return rota_fail(error, ROTA_SYSTEM,
                         "others can write the cache %s (ROTA_CACHE can name another)", path);
    return ROTA_OK;
}

/* Returns how many there are, and the path of the one that was used longest ago. */
static size_t find_oldest(const char *root, char oldest[PATH_MAX]) {
    size_t count = 0;
    time_t used = 0;
    DIR *listing = opendir(root);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        struct stat facts;
        if (strspn(entry->d_name, "0123456789abcdef") != KEY_LENGTH || entry->d_name[KEY_LENGTH] ||
            fstatat(dirfd(listing), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (count++ == 0 || facts.st_mtime < used) {
            used = facts.st_mtime;
            snprintf(oldest, PATH_MAX, "%.2048s/%s", root, entry->d_name);
        }
    }
    if (listing)
        closedir(listing);
    return count;
}

rota_status open_cache(rota_bytes program_source, char directory[PATH_MAX], rota_error *error) {
    const char *given = getenv("ROTA_CACHE");
    char root[PATH_MAX];
    if (!given || snprintf(root, sizeof root, "%s", given) > 2048)
        return rota_fail(error, ROTA_INVALID, "the path of the cache is too long");
    ROTA_TRY(make_own_directory(root, error));
    snprintf(directory, PATH_MAX, "%.2048s/%s", root, key_of(program_source, 0).text);
    ROTA_TRY(make_own_directory(directory, error));
    utimensat(AT_FDCWD, directory, NULL, 0);
    char oldest[PATH_MAX];
    while (find_oldest(root, oldest) > ROTA_CACHED_PROGRAMS && strcmp(oldest, directory) != 0 &&
           rota_remove_directory(oldest)) {
    }
    return ROTA_OK;
}

/* An image is stored as the manifest of a program file, for the sake of its checksum. */
static bool recall(const char *path, rota_bytes *image) {
    rota_file file;
    if (rota_file_open(path, &file, NULL) != ROTA_OK)
        return false;
    char *copy = malloc(file.manifest.size + 1);
    if (copy)
        *image =
            (rota_bytes){memcpy(copy, file.manifest.data, file.manifest.size), file.manifest.size};
    rota_file_close(&file);
    return copy != NULL;
}

static void keep(const char *path, rota_bytes image) {
    rota_pages pages;
    size_t size;
    if (rota_file_assemble(image, NULL, 0, &pages, &size, NULL) != ROTA_OK)
        return;
    rota_file_replace(path, (rota_bytes){pages.data, size}, NULL);
    rota_pages_unmap(&pages);
}

rota_status compile_or_recall(const char *directory, const device_driver *driver,
                              const device_facts *facts, const char *source, bool is_live,
                              rota_bytes *image, bool *is_cached, rota_error *error) {
    uint64_t seed = XXH3_64bits_withSeed(facts->name, strlen(facts->name),
                                         XXH3_64bits(facts->driver, strlen(facts->driver)));
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s.%s", directory,
             key_of((rota_bytes){source, strlen(source)}, seed).text, driver->name);
    if ((*is_cached = *is_cached && recall(path, image)))
        return ROTA_OK;
    ROTA_TRY(driver->compile(source, is_live, image, error));
    keep(path, *image);
    return ROTA_OK;
}
