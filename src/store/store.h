/* The state directory, which docs/durability.md describes: its index, and the files that the index
 * names. Any thread, between opening and closing. */
#ifndef ROTA_STORE_STORE_H
#define ROTA_STORE_STORE_H

#include "program/file.h"
#include "state/ledger.h"

#include <jansson.h>
#include <limits.h>
#include <pthread.h>

#define STORE_VERSION 2
#define MAX_PROGRAM_NAME 128 /* bytes */

typedef struct store {
    char path[PATH_MAX];
    char anchor[32]; /* if others could rename that: a way to it that they cannot change */
    int directory, lock_file;

    pthread_mutex_t lock;
    json_t *programs;       /* by name, a record. Both are replaced, and never changed. */
    json_t *pins;           /* by name of file, a count */
    _Atomic bool is_unsure; /* of which index the disk has, so no file is removed */
} store;

typedef struct digest {
    char text[65];
} digest;

digest digest_of(rota_bytes bytes);
client_id client_id_of(const char *client); /* as it is stored, and sent to peers */
rota_status random_digest(digest *made, rota_error *error);

rota_status check_program_name(const char *name, rota_error *error);

/* Makes the directory if need be, and locks it. Close it even after a failure. */
rota_status store_open(store *self, const char *path, rota_error *error);
void store_close(store *self);

typedef struct store_path {
    char text[PATH_MAX + 256];
} store_path;

/* `folder` is "programs", "state", "synced", "show", "replaced" or ".". */
store_path path_in_store(const store *self, const char *folder, const char *name);

/* Syncs the file if it is there, or with an empty name the folder. */
rota_status store_sync(const store *self, const char *folder, const char *name, rota_error *error);

/* Replaces the file in one step, and returns once that is on the disk. Fails with ROTA_SYSTEM. */
rota_status store_write(const store *self, const char *folder, const char *name,
                        rota_bytes contents, rota_error *error);

/* Fails with ROTA_INVALID if another program, or one of its models, has the name of this one or of
 * one of its record's models. */
rota_status store_check_names(store *self, const char *name, json_t *record, rota_error *error);

/* Replaces one record of the index in one step, after that check; null removes it. It works on a
 * full disk. Files that are then neither named nor pinned are removed. */
rota_status store_put_record(store *self, const char *name, json_t *record, rota_error *error);

/* A record that failed may be on the disk all the same. This puts back the index that holds, and is
 * quick unless that is needed. No call is durable before it has succeeded. */
rota_status store_settle(store *self, rota_error *error);

/* Keeps the files whose names begin with this digest, until as many calls have unpinned them. */
void store_pin(store *self, const char *name);
void store_unpin(store *self, const char *name);

/* Checks a program's file and keeps a copy under its digest, which is pinned unless this fails. */
rota_status store_add_program(store *self, rota_bytes file, digest name, rota_error *error);

static inline const char *record_text(json_t *record, const char *key) {
    const char *text = json_string_value(json_object_get(record, key));
    return text ? text : "";
}

#endif
