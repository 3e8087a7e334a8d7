/* A directory of CURVE keys: NAME.key holds a machine's secret key, and `allowed` has a line
 * `NAME PUBLIC_KEY` for each machine that may take part. Any thread may call these. */
#ifndef ROTA_FLEET_KEYS_H
#define ROTA_FLEET_KEYS_H

#include "placement/machines.h"

#define ALLOW_LIST_FILE "allowed"
#define SECRET_KEY_SUFFIX ".key"
#define CURVE_KEY_LENGTH 40
#define CURVE_KEY_BYTES 32
#define MAX_ALLOWED_MACHINES 256
#define MAX_KEY_FILE_BYTES (256 << 10)

typedef struct curve_key {
    char text[CURVE_KEY_LENGTH + 1]; /* Z85 */
} curve_key;

typedef struct key_pair {
    curve_key public, secret;
} key_pair;

typedef struct allowed_machine {
    char name[MAX_MACHINE_NAME + 1];
    curve_key key;
    unsigned line;
} allowed_machine;

typedef struct allow_list {
    size_t count;
    allowed_machine machines[MAX_ALLOWED_MACHINES];
} allow_list;

/* Fails with ROTA_NOT_FOUND, or ROTA_INVALID if it is damaged or other users may read it. */
rota_status read_key_pair(const char *directory, const char *name, key_pair *keys,
                          rota_error *error);

/* Reads the list for the machine `name`, which must be in it with the key `own`. Fails with
 * ROTA_NOT_FOUND, ROTA_INVALID or ROTA_LIMIT, and then leaves `*list` as it was. */
rota_status read_allow_list(const char *directory, const char *name, const curve_key *own,
                            allow_list *list, rota_error *error);

/* The result is part of the list, or null. */
const allowed_machine *find_allowed_name(const allow_list *list, const char *name);
const allowed_machine *find_allowed_key(const allow_list *list, const char *key);

typedef enum key_outcome {
    KEY_MADE,
    KEY_LISTED,    /* the secret key was there, and the list lacked it */
    KEY_KEPT,      /* both were there */
    KEY_ELSEWHERE, /* it is listed, and its secret key has been taken away */
} key_outcome;

/* Makes whichever of the directory, the secret key and its line are missing, each in one step. It
 * never replaces a key, and fails with ROTA_INVALID if the two files disagree. */
rota_status make_machine_key(const char *directory, const char *name, key_outcome *outcome,
                             rota_error *error);

#endif
