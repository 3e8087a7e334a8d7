/* The state directory, which docs/server.md describes. Only one job at a time may use it.
 *
 * A change is staged on disk, then done, and then committed by a rename, which needs no room. So a
 * full disk refuses an action before it has any effect, and a kill leaves the old index or the new.
 */
#ifndef ROTA_SERVER_STORE_H
#define ROTA_SERVER_STORE_H

#include "program/file.h"

#include <jansson.h>
#include <limits.h>

#define STORE_VERSION 1

typedef struct store {
    char path[PATH_MAX];
    int directory, lock;
    /* By name, a record: the hashes of its "file" and its "previous" one, its "version", its
     * "status" (running, stopped or unloaded), its "settings", the "source" path, and the "state"
     * file's name. */
    json_t *programs;
    json_t *staged;
} store;

typedef struct digest {
    char text[65];
} digest;

digest digest_of(rota_bytes bytes);

/* Makes the directory if need be, and locks it. Close it even after a failure. */
rota_status store_open(store *self, const char *path, rota_error *error);
void store_close(store *self);

typedef struct store_path {
    char text[PATH_MAX + 160];
} store_path;

/* `folder` is "programs", "state", "show" or ".". */
store_path path_in_store(const store *self, const char *folder, const char *name);

/* Replaces the file in one step, and returns once that is on the disk. */
rota_status store_write(const store *self, const char *folder, const char *name,
                        rota_bytes contents, rota_error *error);

/* A null `record` removes the name. */
rota_status store_stage(store *self, const char *name, json_t *record, rota_error *error);
rota_status store_commit(store *self, rota_error *error);

/* Forgets what was staged, and removes the files that no record names. */
void store_tidy(store *self);

static inline const char *record_text(json_t *record, const char *key) {
    const char *text = json_string_value(json_object_get(record, key));
    return text ? text : "";
}

#endif
