#include "base/directory.h"

#include "base/error.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

rota_status rota_make_directories(const char *path, mode_t mode, rota_error *error) {
    char partial[PATH_MAX];
    if ((size_t)snprintf(partial, sizeof partial, "%s/", path) >= sizeof partial) {
        errno = ENAMETOOLONG;
        return rota_fail_errno(error, "cannot make the directory %.64s...", path);
    }
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(partial, mode) != 0 && errno != EEXIST)
            return rota_fail_errno(error, "cannot make the directory %s", partial);
    }
    return ROTA_OK;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

bool rota_remove_directory(const char *path) {
    enum {
        MOST_OPEN_DIRECTORIES = 8
    };
    return nftw(path, remove_entry, MOST_OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) == 0;
}
