#include "server/guard.h"

#include "base/checked.h"
#include "formats/contents.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SHORTEST_TOKEN = 16
};

static rota_status set_token(char token[TOKEN_ROOM], rota_bytes text, rota_error *error) {
    text = only_word(text);
    if (text.size < SHORTEST_TOKEN || text.size >= TOKEN_ROOM)
        return rota_fail(error, ROTA_INVALID,
                         "a token must be %d to %d ASCII characters, with no spaces",
                         SHORTEST_TOKEN, TOKEN_ROOM - 1);
    memcpy(token, text.data, text.size);
    return ROTA_OK;
}

static rota_status read_token(char token[TOKEN_ROOM], const char *path, rota_error *error) {
    rota_bytes text;
    rota_status status = read_contents(path, &text, error);
    if (status == ROTA_OK)
        status = set_token(token, text, error);
    free((void *)text.data);
    ROTA_TRY_IN(status, error, "%s", path);
    return ROTA_OK;
}

rota_status guard_choose_tokens(guard *self, const store *disk, rota_error *error) {
    const char *given = getenv("ROTA_TOKEN");
    if (self->options->request_token_file)
        ROTA_TRY(read_token(self->request_token, self->options->request_token_file, error));
    if (self->options->token_file)
        return read_token(self->token, self->options->token_file, error);
    if (given && *given) {
        ROTA_TRY_IN(set_token(self->token, (rota_bytes){given, strlen(given)}, error), error,
                    "ROTA_TOKEN");
        return ROTA_OK;
    }
    if (self->is_public)
        return rota_fail(error, ROTA_INVALID,
                         "other machines can reach %s, so it needs a token: give --token-file, or "
                         "set ROTA_TOKEN",
                         self->options->host);
    store_path path = path_in_store(disk, ".", "token");
    if (access(path.text, F_OK) != 0) {
        digest token;
        ROTA_TRY(random_digest(&token, error));
        ROTA_TRY(
            store_write(disk, ".", "token", (rota_bytes){token.text, strlen(token.text)}, error));
    }
    return read_token(self->token, path.text, error);
}

static bool is_listed(const char *list, const char *name) {
    for (size_t length; list && *list; list += length + (list[length] == ','))
        if ((length = strcspn(list, ",")) == strlen(name) && strncasecmp(list, name, length) == 0)
            return true;
    return false;
}

/* A page elsewhere can point a name of its own at this machine, but not an address. */
static bool is_our_host(const guard *self, const char *host) {
    char name[256];
    char own[256] = "";
    struct in6_addr address;
    bool is_bracketed = *host == '[';
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + is_bracketed, is_bracketed ? "]" : ":"),
             host + is_bracketed);
    return inet_pton(is_bracketed ? AF_INET6 : AF_INET, name, &address) == 1 ||
           is_listed("localhost", name) || is_listed(self->options->host, name) ||
           is_listed(self->options->allowed_hosts, name) ||
           (gethostname(own, sizeof own - 1) == 0 && is_listed(own, name));
}

static bool is_same_origin(const char *origin, const char *host) {
    const char *after_scheme = strstr(origin, "://");
    return host && after_scheme && strcasecmp(after_scheme + 3, host) == 0;
}

static bool has_token(const char *token, const char *authorization) {
    static const char scheme[] = "Bearer ";
    size_t length = strlen(token);
    return length > 0 && authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0 &&
           strlen(authorization) == strlen(scheme) + length &&
           CRYPTO_memcmp(authorization + strlen(scheme), token, length) == 0;
}

/* The names of Kubernetes' Services, under which no page on the internet can be. */
static bool is_in_cluster(const char *host) {
    static const char *const ends[] = {".svc", ".svc.cluster.local", ".svc.cluster.local."};
    size_t length = strcspn(host, ":");
    for (size_t i = 0; i < ROTA_COUNT(ends); i++) {
        size_t tail = strlen(ends[i]);
        if (length > tail && strncasecmp(host + length - tail, ends[i], tail) == 0)
            return true;
    }
    return false;
}

static bool asks_users_for_token(const guard *self) {
    return self->is_public || *self->request_token;
}

/* A page that has pointed its own name at this machine has no token. So the name matters only where
 * something is given without one. */
static bool accepts_host(const guard *self, credentials given, access_level level) {
    return !given.host || level == FOR_PROBES || asks_users_for_token(self) ||
           (level != FOR_THE_OWNER && has_token(self->token, given.authorization)) ||
           (level == FOR_MONITORS && is_in_cluster(given.host)) || is_our_host(self, given.host);
}

static bool is_allowed(const guard *self, access_level level, const char *authorization) {
    if (level <= FOR_ANYONE || has_token(self->token, authorization))
        return true;
    return level <= FOR_USERS &&
           (!asks_users_for_token(self) || has_token(self->request_token, authorization));
}

verdict guard_judge(const guard *self, credentials given, access_level level, rota_error *why) {
    if (given.is_local)
        return ADMITTED;
    if (!accepts_host(self, given, level)) {
        rota_error_set(why, ROTA_INVALID,
                       "the server does not go by the name \"%.200s\": see --allow-host",
                       given.host);
        return FORBIDDEN;
    }
    if (given.origin && !is_same_origin(given.origin, given.host)) {
        rota_error_set(why, ROTA_INVALID, "pages from \"%.200s\" may not use this server",
                       given.origin);
        return FORBIDDEN;
    }
    if (is_allowed(self, level, given.authorization))
        return ADMITTED;
    rota_error_set(why, ROTA_INVALID,
                   "this needs the server's token, as the header \"Authorization: Bearer TOKEN\", "
                   "or else its Unix socket");
    return UNAUTHENTICATED;
}
