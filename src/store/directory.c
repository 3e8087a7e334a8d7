#include "store/directory.h"

#include "base/directory.h"
#include "base/error.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRIVATE_MARK "private"

typedef struct private_name {
    char text[24];
} private_name;

static private_name name_private(void) {
    private_name name;
    snprintf(name.text, sizeof name.text, "rota-%u", geteuid());
    return name;
}

static bool is_ours(const struct stat *facts) {
    return facts->st_uid == geteuid() && !(facts->st_mode & S_IWOTH);
}

static bool has_private(int directory) {
    struct stat facts;
    return fstatat(directory, name_private().text, &facts, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Not one that a stranger has left there. */
static bool has_index(int directory, const struct stat *its) {
    struct stat facts;
    return fstatat(directory, STORE_INDEX, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
           (facts.st_uid == geteuid() || facts.st_uid == its->st_uid);
}

/* Once it has been made it stays in use, even if the volume is closed to others later. */
static bool needs_private(int directory, const struct stat *facts) {
    return has_private(directory) ? !(is_ours(facts) && has_index(directory, facts))
                                  : !is_ours(facts);
}

/* It is what was opened that is checked. */
static int open_private(int directory, int flags) {
    int fd = openat(directory, name_private().text, flags | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat facts;
    if (fd < 0 || (fstat(fd, &facts) == 0 && is_ours(&facts)))
        return fd;
    close(fd);
    errno = EPERM;
    return -1;
}

static rota_status tighten(int directory, unsigned depth, rota_error *error);

static rota_status tighten_entry(int directory, const char *name, unsigned depth,
                                 rota_error *error) {
    struct stat facts;
    if (fstatat(directory, name, &facts, AT_SYMLINK_NOFOLLOW) != 0) /* a server has removed it */
        return errno == ENOENT ? ROTA_OK : rota_fail_errno(error, "cannot read %s", name);
    if (facts.st_uid != geteuid() || S_ISLNK(facts.st_mode))
        return rota_fail(error, ROTA_INVALID, "%s is %s: remove it", name,
                         S_ISLNK(facts.st_mode) ? "a link" : "another user's");
    if (!S_ISDIR(facts.st_mode)) {
        fchmodat(directory, name, facts.st_mode & S_IRWXU, 0);
        return ROTA_OK;
    }
    int inner = openat(directory, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inner < 0)
        return rota_fail_errno(error, "cannot read %s", name);
    rota_status status = tighten(inner, depth + 1, error);
    close(inner);
    ROTA_TRY_IN(status, error, "%s", name);
    return ROTA_OK;
}

/* Kubernetes gives a volume's group all of its files at each start. A directory is closed before it
 * is read, so that nothing can be added behind the check. The store has no deeper folders. */
static rota_status tighten(int directory, unsigned depth, rota_error *error) {
    struct stat facts;
    if (fstat(directory, &facts) != 0 ||
        ((facts.st_mode & (S_IRWXG | S_IRWXO)) && fchmod(directory, S_IRWXU) != 0))
        return rota_fail_errno(error, "cannot close it to other users");
    if (depth > 1)
        return ROTA_OK;
    struct dirent **entries;
    int count = scandirat(directory, ".", &entries, NULL, NULL);
    if (count < 0)
        return rota_fail_errno(error, "cannot read");
    rota_status status = ROTA_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (status == ROTA_OK && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            status = tighten_entry(directory, name, depth, error);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* Whether that entry is a private directory of this user's, under whatever name. */
static bool is_marked(int directory, const char *name) {
    int inner = openat(directory, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inner < 0)
        return false;
    struct stat facts;
    bool is_so = fstat(inner, &facts) == 0 && is_ours(&facts) &&
                 fstatat(inner, PRIVATE_MARK, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
                 S_ISREG(facts.st_mode) && facts.st_size == 0;
    close(inner);
    return is_so;
}

/* Whoever can write the volume can rename the private directory. But moving it elsewhere, or
 * emptying it, takes the right to write that directory itself. So it is still to be found here. */
static rota_status check_not_renamed(const state_directory *volume, rota_error *error) {
    struct dirent **entries;
    int count = scandirat(volume->fd, ".", &entries, NULL, NULL);
    if (count < 0)
        return rota_fail_errno(error, "cannot read %s", volume->path);
    rota_status status = ROTA_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (status == ROTA_OK && strcmp(name, "..") != 0 && is_marked(volume->fd, name))
            status = rota_fail(error, ROTA_INVALID,
                               "the state has been renamed: call it %s again, or to start afresh "
                               "move it out of there. It is %s/%s",
                               name_private().text, volume->path, name);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

static rota_status enter_private(state_directory *self, const struct stat *outer,
                                 rota_error *error) {
    /* Starting afresh beside it would look like the loss of all state. */
    if (!has_private(self->fd) && has_index(self->fd, outer))
        return rota_fail(error, ROTA_INVALID,
                         "other users can write %s, and so could have put programs among its "
                         "state: make it this user's alone, or choose another directory",
                         self->path);
    private_name name = name_private();
    if (!is_marked(self->fd, name.text))
        ROTA_TRY(check_not_renamed(self, error));
    size_t length = strlen(self->path);
    snprintf(self->path + length, sizeof self->path - length, "/%s", name.text);
    if (mkdirat(self->fd, name.text, S_IRWXU) == 0 ? fsync(self->fd) != 0 : errno != EEXIST)
        return rota_fail_errno(error, "cannot make the state directory %s", self->path);
    int inner = open_private(self->fd, O_RDONLY);
    if (inner < 0)
        return rota_fail(error, ROTA_INVALID,
                         "%s is a link, or another user's, or other users can write it, and so "
                         "could put programs there: remove it, or choose another directory",
                         self->path);
    close(self->fd);
    self->fd = inner;
    ROTA_TRY_IN(tighten(inner, 0, error), error, "%s", self->path);
    int mark = openat(inner, PRIVATE_MARK, O_RDONLY | O_CREAT | O_CLOEXEC, S_IRUSR);
    if (mark < 0)
        return rota_fail_errno(error, "cannot write %s", self->path);
    close(mark);
    return ROTA_OK;
}

rota_status make_state_directory(const char *given, state_directory *made, rota_error *error) {
    *made = (state_directory){-1};
    if (strlen(given) >= PATH_MAX - 256)
        return rota_fail(error, ROTA_LIMIT, "the path of the state directory is too long");
    ROTA_TRY(rota_make_directories(given, S_IRWXU, error));
    struct stat facts;
    if (!realpath(given, made->path) ||
        (made->fd = open(given, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        fstat(made->fd, &facts) != 0)
        return rota_fail_errno(error, "cannot open the state directory %s", given);
    made->is_private = needs_private(made->fd, &facts);
    return made->is_private ? enter_private(made, &facts, error) : ROTA_OK;
}

int find_state_directory(const char *given) {
    int outer = open(given, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat facts;
    if (outer < 0 || fstat(outer, &facts) != 0 || !has_private(outer) ||
        !needs_private(outer, &facts))
        return outer;
    int inner = open_private(outer, O_PATH), cause = errno;
    close(outer);
    errno = cause;
    return inner;
}
