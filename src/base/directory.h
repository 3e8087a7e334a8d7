#ifndef ROTA_BASE_DIRECTORY_H
#define ROTA_BASE_DIRECTORY_H

#include <rota/base.h>

#include <sys/types.h>

/* As `mkdir -p`: makes whichever of `path` and its parents are missing, each with `mode`.
 * With a null `error`, errno is left with the cause of a failure. */
rota_status rota_make_directories(const char *path, mode_t mode, rota_error *error);

/* As `rm -r`: links are removed, not followed. Returns false if something is left. */
bool rota_remove_directory(const char *path);

#endif
