/* Who may ask for what, by any transport. docs/deploy.md gives the reasons. */
#ifndef ROTA_SERVER_GUARD_H
#define ROTA_SERVER_GUARD_H

#include "server/serve.h"

#define TOKEN_ROOM 256

/* From the most open. The first two need no token, and take no body. */
typedef enum access_level {
    FOR_PROBES, /* health, which tells nothing, and so answers to any name */
    FOR_ANYONE,
    FOR_MONITORS, /* as for users, and also by a Kubernetes Service's name */
    FOR_USERS,
    FOR_THE_OWNER,
} access_level;

typedef struct guard {
    const serve_options *options;
    bool is_public; /* it listens beyond loopback, so even a request needs the token */
    char token[TOKEN_ROOM], request_token[TOKEN_ROOM]; /* the second may be empty */
} guard;

/* Set the first two fields before this. */
rota_status guard_choose_tokens(guard *self, const store *disk, rota_error *error);

/* What a request says of itself. Each text is a header's value, or null. */
typedef struct credentials {
    const char *host; /* or the authority */
    const char *origin, *authorization;
    bool is_local; /* it came by the Unix socket */
} credentials;

typedef enum verdict {
    ADMITTED,
    UNAUTHENTICATED, /* the token is missing or wrong */
    FORBIDDEN,       /* the host or the origin is refused */
} verdict;

/* Explains a refusal in `why`, which it otherwise leaves alone. Any thread. */
verdict guard_judge(const guard *self, credentials given, access_level level, rota_error *why);

#endif
