/* From a path to a handler. docs/openapi.json describes each. */
#include "base/checked.h"
#include "server/server.h"
#include "server/store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SEGMENTS = 7
};

/* In a pattern, * is any name, and @ the name of a loaded program. Under /v2/models, that may be
 * followed by /versions/N. */
typedef struct route {
    enum evhttp_cmd_type method;
    const char *pattern;
    access_level level;
    handler *handle;
} route;

#define GET EVHTTP_REQ_GET
#define POST EVHTTP_REQ_POST
#define PUT EVHTTP_REQ_PUT

static const route routes[] = {
    {POST, "v2/models/@/infer", FOR_USERS, handle_infer},
    {POST, "v2/models/@/generate", FOR_USERS, handle_generate},
    {POST, "v2/models/@/generate_stream", FOR_USERS, handle_generate_stream},
    {GET, "v2/health/live", FOR_ANYONE, handle_live},
    {GET, "v2/health/ready", FOR_ANYONE, handle_ready},
    {GET, "v2", FOR_USERS, handle_server_metadata},
    {GET, "v2/models/stats", FOR_USERS, handle_all_stats},
    {GET, "v2/models/@", FOR_USERS, handle_model_metadata},
    {GET, "v2/models/@/ready", FOR_USERS, handle_model_ready},
    {GET, "v2/models/@/config", FOR_USERS, handle_model_config},
    {GET, "v2/models/@/stats", FOR_USERS, handle_model_stats},
    {POST, "v2/repository/index", FOR_USERS, handle_index},
    {POST, "v2/repository/models/*/load", FOR_THE_OWNER, handle_repository_load},
    {POST, "v2/repository/models/*/unload", FOR_THE_OWNER, handle_unload},
    {GET, "rota/programs", FOR_USERS, handle_programs},
    {GET, "rota/programs/@", FOR_USERS, handle_program},
    {PUT, "rota/programs/*", FOR_THE_OWNER, handle_upload},
    {EVHTTP_REQ_DELETE, "rota/programs/*", FOR_THE_OWNER, handle_forget},
    {POST, "rota/programs/*/start", FOR_THE_OWNER, handle_start},
    {POST, "rota/programs/*/stop", FOR_THE_OWNER, handle_stop},
    {POST, "rota/programs/*/reset", FOR_THE_OWNER, handle_reset},
    {POST, "rota/programs/*/rollback", FOR_THE_OWNER, handle_rollback},
    {GET, "rota/programs/*/state", FOR_THE_OWNER, handle_get_state},
    {PUT, "rota/programs/*/state", FOR_THE_OWNER, handle_set_state},
    {GET, "rota/programs/@/trace", FOR_USERS, handle_trace},
    {PUT, "rota/programs/@/inputs", FOR_USERS, handle_set_inputs},
    {GET, "rota/programs/@/latest", FOR_USERS, handle_latest},
    {GET, "rota/programs/*/placement", FOR_USERS, handle_get_placement},
    {PUT, "rota/programs/*/placement", FOR_THE_OWNER, handle_place},
    {GET, "rota/fleet", FOR_USERS, handle_fleet},
    {EVHTTP_REQ_DELETE, "rota/fleet/machines/*", FOR_THE_OWNER, handle_forget_machine},
    {GET, "metrics", FOR_USERS, handle_metrics},
    {GET, "*", FOR_ANYONE, handle_asset},
};

typedef struct path {
    char *segments[MOST_SEGMENTS];
    size_t count;
    char *version;
} path;

model *find_model(const server *self, const char *name) {
    model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        if (strcmp(each->name, name) == 0)
            return each;
    }
    return NULL;
}

rota_status check_name(const char *name, rota_error *error) {
    json_t *clean = json_text(name);
    bool is_plain = clean && strcmp(json_string_value(clean), name) == 0;
    json_decref(clean);
    if (!is_plain || !*name || *name == '.' || strlen(name) > MAX_NAME_BYTES ||
        strpbrk(name, "/\\") || strcmp(name, "stats") == 0)
        return rota_fail(
            error, ROTA_INVALID,
            "a program's name has 1 to %d bytes of UTF-8, no slash or control character, "
            "and no dot first; nor is it \"stats\"",
            MAX_NAME_BYTES);
    return ROTA_OK;
}

static void free_path(path *self) {
    while (self->count > 0)
        free(self->segments[--self->count]);
    free(self->version);
}

/* Each is decoded after the split, so an encoded slash stays inside its segment. */
static bool split_path(const char *text, path *self) {
    char *copy =
        text && *text == '/' ? memcpy(sure_malloc(strlen(text)), text + 1, strlen(text)) : NULL;
    bool is_whole = copy != NULL;
    for (char *rest = copy, *segment; is_whole && (segment = strsep(&rest, "/"));) {
        size_t size = 0;
        char *decoded = self->count < MOST_SEGMENTS ? evhttp_uridecode(segment, 0, &size) : NULL;
        if (decoded)
            self->segments[self->count++] = decoded;
        is_whole = decoded && strlen(decoded) == size;
    }
    free(copy);
    if (self->count >= 5 && strcmp(self->segments[1], "models") == 0 &&
        strcmp(self->segments[3], "versions") == 0) {
        free(self->segments[3]);
        self->version = self->segments[4];
        self->count -= 2;
        memmove(self->segments + 3, self->segments + 5, (self->count - 3) * sizeof *self->segments);
    }
    return is_whole;
}

static bool matches(const char *pattern, const path *given, const char **name) {
    for (size_t i = 0; i < given->count; i++) {
        size_t length = strcspn(pattern, "/");
        const char *segment = given->segments[i];
        if (*pattern == '*' || *pattern == '@')
            *name = segment;
        else if (length == 0 || strncmp(pattern, segment, length) != 0 || segment[length])
            return false;
        pattern += length + (pattern[length] == '/');
    }
    return !*pattern;
}

static bool find_loaded(call *asked, const char *version) {
    model *found = asked->model = find_model(asked->server, asked->name);
    if (!found || !found->record || strcmp(record_text(found->record, "status"), "unloaded") == 0) {
        reply_with_error(asked->request, HTTP_NOTFOUND, "no program named \"%.200s\" is loaded",
                         asked->name);
        return false;
    }
    if (!version)
        return true;
    char serving[24];
    snprintf(serving, sizeof serving, "%lld",
             json_integer_value(json_object_get(found->record, "version")));
    if (strcmp(serving, version) != 0)
        reply_with_error(asked->request, HTTP_NOTFOUND, "\"%s\" is at version %s, not %.40s",
                         found->name, serving, version);
    return strcmp(serving, version) == 0;
}

static void follow(const route *chosen, const connection *from, call *asked, const char *version) {
    const server *self = asked->server;
    if (!admit(self, from, asked->request, chosen->level))
        return;
    if (self->is_draining)
        add_header(asked->request, "Connection", "close");
    if ((self->is_draining || !self->is_ready) && !self->is_releasing &&
        (chosen->method != GET || chosen->level == FOR_THE_OWNER))
        reply_with_error(asked->request, HTTP_SERVUNAVAIL, "the server is %s",
                         self->is_draining ? "shutting down" : "starting");
    else if (!strchr(chosen->pattern, '@') || find_loaded(asked, version))
        chosen->handle(asked);
}

static void dispatch(server *self, const connection *from, request *asked, const path *given) {
    enum evhttp_cmd_type method = evhttp_request_get_command(asked);
    char allowed[64] = "";
    for (const route *each = routes; each < routes + ROTA_COUNT(routes); each++) {
        call found = {self, asked};
        if (!matches(each->pattern, given, &found.name))
            continue;
        if (each->method == (method == EVHTTP_REQ_HEAD ? GET : method)) {
            follow(each, from, &found, given->version);
            return;
        }
        const char *word = each->method == GET    ? "GET"
                           : each->method == POST ? "POST"
                           : each->method == PUT  ? "PUT"
                                                  : "DELETE";
        if (!strstr(allowed, word))
            snprintf(allowed + strlen(allowed), sizeof allowed - strlen(allowed), "%s%s",
                     *allowed ? ", " : "", word);
    }
    if (*allowed) {
        add_header(asked, "Allow", allowed);
        reply_with_error(asked, HTTP_BADMETHOD, "this route takes only %s", allowed);
    } else {
        reply_with_error(asked, HTTP_NOTFOUND, "there is no such route: /openapi.json lists them");
    }
}

void route_request(request *asked, void *argument) {
    server *self = argument;
    connection *from = connection_of(self, asked);
    if (!from) {
        reply_with_error(asked, HTTP_SERVUNAVAIL, "the connection has closed");
        return;
    }
    note_request(from, asked);
    path given = {0};
    if (split_path(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(asked)), &given))
        dispatch(self, from, asked, &given);
    else
        reply_with_error(asked, HTTP_NOTFOUND, "there is no such route: /openapi.json lists them");
    free_path(&given);
}
