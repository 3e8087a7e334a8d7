/* Which directory holds the state. Where other users can write the one that was given, as on a
 * container's volume, it is a private one inside that. Any thread. */
#ifndef ROTA_STORE_DIRECTORY_H
#define ROTA_STORE_DIRECTORY_H

#include <rota/base.h>

#include <limits.h>

#define STORE_INDEX "index.json"

typedef struct state_directory {
    int fd;              /* the caller closes it, unless it is -1 */
    char path[PATH_MAX]; /* others may rename a private one, so reach its files only by `fd` */
    bool is_private;
} state_directory;

/* For the server. It makes what is missing, and fails with ROTA_INVALID unless the directory is
 * this user's alone. */
rota_status make_state_directory(const char *given, state_directory *made, rota_error *error);

/* For a client: a descriptor with O_PATH, or -1 with errno set. Whoever put something else in the
 * place of this user's private directory is not followed. */
int find_state_directory(const char *given);

#endif
