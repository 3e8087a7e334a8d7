#include "server/routes.h"

#include "base/checked.h"

enum {
    MOST_SEGMENTS = 7
};

/* In a pattern, * is any name, and @ the name of a loaded program. Under /v2/models, it is one
 * of a program's models, and may be followed by /versions/N. */
typedef struct route {
    const char *method;
    const char *pattern;
    access_level level;
    handler *handle;
} route;

static const route routes[] = {
    {"POST", "v2/models/@/infer", FOR_USERS, handle_infer},
    {"POST", "v2/models/@/generate", FOR_USERS, handle_generate},
    {"POST", "v2/models/@/generate_stream", FOR_USERS, handle_generate_stream},
    {"GET", "v2/health/live", FOR_PROBES, handle_live},
    {"GET", "v2/health/ready", FOR_PROBES, handle_ready},
    {"GET", "v2", FOR_USERS, handle_server_metadata},
    {"GET", "v2/models/stats", FOR_USERS, handle_all_stats},
    {"GET", "v2/models/@", FOR_USERS, handle_model_metadata},
    {"GET", "v2/models/@/ready", FOR_USERS, handle_model_ready},
    {"GET", "v2/models/@/config", FOR_USERS, handle_model_config},
    {"GET", "v2/models/@/stats", FOR_USERS, handle_model_stats},
    {"POST", "v2/repository/index", FOR_USERS, handle_index},
    {"POST", "v2/repository/models/*/load", FOR_THE_OWNER, handle_repository_load},
    {"POST", "v2/repository/models/*/unload", FOR_THE_OWNER, handle_unload},
    {"GET", "rota/programs", FOR_USERS, handle_programs},
    {"GET", "rota/programs/@", FOR_USERS, handle_program},
    {"PUT", "rota/programs/*", FOR_THE_OWNER, handle_upload},
    {"DELETE", "rota/programs/*", FOR_THE_OWNER, handle_forget},
    {"POST", "rota/programs/*/start", FOR_THE_OWNER, handle_start},
    {"POST", "rota/programs/*/stop", FOR_THE_OWNER, handle_stop},
    {"POST", "rota/programs/*/reset", FOR_THE_OWNER, handle_reset},
    {"POST", "rota/programs/*/rollback", FOR_THE_OWNER, handle_rollback},
    {"GET", "rota/programs/*/state", FOR_THE_OWNER, handle_get_state},
    {"PUT", "rota/programs/*/state", FOR_THE_OWNER, handle_set_state},
    {"GET", "rota/programs/*/params", FOR_THE_OWNER, handle_get_params},
    {"PUT", "rota/programs/*/params", FOR_THE_OWNER, handle_set_params},
    {"GET", "rota/programs/*/sessions", FOR_THE_OWNER, handle_get_sessions},
    {"DELETE", "rota/programs/*/sessions", FOR_THE_OWNER, handle_end_session},
    {"GET", "rota/programs/@/trace", FOR_USERS, handle_trace},
    {"GET", "rota/programs/@/profile", FOR_USERS, handle_profile},
    {"PUT", "rota/programs/@/inputs", FOR_USERS, handle_set_inputs},
    {"GET", "rota/programs/@/latest", FOR_USERS, handle_latest},
    {"GET", "rota/programs/*/placement", FOR_USERS, handle_get_placement},
    {"PUT", "rota/programs/*/placement", FOR_THE_OWNER, handle_place},
    {"GET", "rota/fleet", FOR_USERS, handle_fleet},
    {"DELETE", "rota/fleet/machines/*", FOR_THE_OWNER, handle_forget_machine},
    {"GET", "metrics", FOR_MONITORS, handle_metrics},
    {"GET", "*", FOR_ANYONE, handle_asset},
};

typedef struct path {
    const char *segments[MOST_SEGMENTS];
    size_t count;
    const char *version;
    char text[MAX_HEADER_BYTES];
} path;

/* Each is decoded after the split, so an encoded slash stays inside its segment. A slash at the end
 * is ignored. */
static bool split_path(const char *text, path *self) {
    size_t length = strlen(text);
    self->count = 0;
    self->version = NULL;
    if (*text != '/' || length > sizeof self->text)
        return false;
    length -= length > 2 && text[length - 1] == '/';
    memcpy(self->text, text + 1, length);
    self->text[length - 1] = '\0';
    bool has_escapes = memchr(text, '%', length);
    for (char *segment = self->text, *end; segment < self->text + length; segment = end + 1) {
        *(end = strchrnul(segment, '/')) = '\0';
        if (self->count == MOST_SEGMENTS || (has_escapes && !http_unescape(segment, false)))
            return false;
        self->segments[self->count++] = segment;
    }
    if (self->count >= 5 && strcmp(self->segments[1], "models") == 0 &&
        strcmp(self->segments[3], "versions") == 0) {
        self->version = self->segments[4];
        self->count -= 2;
        memmove(self->segments + 3, self->segments + 5, (self->count - 3) * sizeof *self->segments);
    }
    return true;
}

static bool matches(const char *pattern, const path *given, const char **name) {
    for (size_t i = 0; i < given->count; i++) {
        const char *rest = given->segments[i];
        if (*pattern == '*' || *pattern == '@') {
            *name = rest;
            rest = "";
            pattern++;
        } else if (!*pattern) {
            return false;
        }
        for (; *rest && *rest == *pattern && *rest != '/'; rest++)
            pattern++;
        if (*rest || (*pattern && *pattern++ != '/'))
            return false;
    }
    return !*pattern;
}

static bool find_loaded(routed *asked, const route *by, const char *version) {
    name_kind kind = *by->pattern != 'v'                ? A_PROGRAM
                     : by->handle == handle_model_ready ? A_MODEL_OR_PROGRAM
                                                        : A_MODEL;
    rota_error error;
    if (find_served(asked->router->service, asked->name, kind, version, &asked->model, &error) ==
        ROTA_OK)
        return true;
    reply_with_failure(asked->http, &error);
    return false;
}

static void refuse_path(http_request *asked, const path *given) {
    char allowed[64] = "";
    for (const route *each = routes; given && each < routes + ROTA_COUNT(routes); each++)
        if (matches(each->pattern, given, &(const char *){0}) && !strstr(allowed, each->method))
            snprintf(allowed + strlen(allowed), sizeof allowed - strlen(allowed), "%s%s",
                     *allowed ? ", " : "", each->method);
    if (*allowed) {
        http_add_header(asked, "Allow", allowed);
        http_reply_error(asked, 405, "this route takes only %s", allowed);
    } else {
        http_reply_error(asked, 404, "there is no such route: /openapi.json lists them");
    }
}

/* By the headers alone, so that the body of a request that is refused is never held. */
static bool pass_guard(const routed *asked, access_level level) {
    http_request *http = asked->http;
    rota_error why;
    verdict judged =
        guard_judge(&asked->router->guard,
                    (credentials){http_header(http, "Host"), http_header(http, "Origin"),
                                  http_header(http, "Authorization"), http_is_local(http)},
                    level, &why);
    if (judged == UNAUTHENTICATED)
        http_add_header(http, "WWW-Authenticate", "Bearer");
    if (judged != ADMITTED)
        http_reply_error(http, judged == UNAUTHENTICATED ? 401 : 403, "%s", why.message);
    return judged == ADMITTED;
}

/* Returns null once it has refused the request. */
static const route *find_route(routed *asked, path *given, bool is_admitted) {
    const service *in = asked->router->service;
    bool is_whole = split_path(http_path(asked->http), given);
    const route *found = routes;
    while (is_whole && found < routes + ROTA_COUNT(routes) &&
           (strcmp(found->method, http_method(asked->http)) != 0 ||
            !matches(found->pattern, given, &asked->name)))
        found++;
    if (!is_whole || found == routes + ROTA_COUNT(routes)) {
        refuse_path(asked->http, is_whole ? given : NULL);
        return NULL;
    }
    if (!is_admitted && !pass_guard(asked, found->level))
        return NULL;
    bool is_control = found->level == FOR_THE_OWNER;
    if (in->is_stopping && (is_control || strcmp(found->method, "GET") != 0)) {
        http_reply_error(asked->http, 503, "the server is shutting down");
        return NULL;
    }
    return !strchr(found->pattern, '@') || find_loaded(asked, found, given->version) ? found : NULL;
}

static void hand_over(const route *to, const routed *asked) {
    http_accept(asked->http);
    to->handle(asked);
}

/* The route is found again, since its program may have gone while the body came. */
static void handle(http_request *http, void *self) {
    path given;
    routed asked = {self, http, ""};
    const route *found = find_route(&asked, &given, true);
    if (found)
        hand_over(found, &asked);
}

/* Routes that anyone may use take no body, so a stranger's is never read. */
void route_request(http_request *http, void *self) {
    path given;
    routed asked = {self, http, ""};
    const route *found = find_route(&asked, &given, false);
    if (found && found->level <= FOR_ANYONE)
        hand_over(found, &asked);
    else if (found)
        http_read_body(http, handle, self);
}

failure_cause cause_of_unavailable(const service *in, const char *text) {
    return in->is_stopping                      ? CAUSE_NOT_READY
           : strcmp(text, "out of memory") == 0 ? CAUSE_OUT_OF_MEMORY
                                                : CAUSE_QUEUE_FULL;
}

static failure_cause cause_for(int code, const char *text, const service *in) {
    switch (code) {
    case 401:
    case 403:
        return CAUSE_DENIED;
    case 404:
        return CAUSE_NOT_FOUND;
    case 413:
        return CAUSE_TOO_LARGE;
    case 503:
        return cause_of_unavailable(in, text);
    default:
        return CAUSE_BAD_REQUEST;
    }
}

/* Not the query, which may hold a session's id. */
void hear_refusal(void *self, const http_request *asked, int code, const char *text) {
    service *in = ((const router *)self)->service;
    rota_error told;
    rota_error_set(&told, ROTA_INVALID, "%s", text);
    if (http_method(asked) && http_path(asked))
        rota_error_prefix(&told, "%s %.200s", http_method(asked), http_path(asked));
    note_refusal(in, cause_for(code, text, in), told.message);
}

static int code_for(rota_status status) {
    switch (status) {
    case ROTA_INVALID:
    case ROTA_BAD_PROGRAM:
    case ROTA_UNSUPPORTED:
    case ROTA_LIMIT:
        return 400;
    case ROTA_NOT_FOUND:
        return 404;
    case ROTA_BUSY:
    case ROTA_EXPIRED:
    case ROTA_CANCELLED:
    case ROTA_CLOSED:
    case ROTA_FULL:
        return 503;
    default:
        return 500;
    }
}

void reply_with_failure(http_request *asked, const rota_error *error) {
    http_reply_error(asked, code_for(error->status), "%s", error->message);
}
