#include "cli/server/address.h"

#include "formats/contents.h"
#include "server/serve.h"
#include "store/directory.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static rota_status set_token(address *self, rota_bytes text, rota_error *error) {
    text = only_word(text);
    if (text.size == 0 || text.size >= sizeof self->token)
        return rota_fail(error, ROTA_INVALID, "a token is one word of ASCII characters");
    memcpy(self->token, text.data, text.size);
    return ROTA_OK;
}

static rota_status choose_token(address *self, const char *path, rota_error *error) {
    const char *given = getenv("ROTA_TOKEN");
    if (!path && given && *given)
        ROTA_TRY_IN(set_token(self, (rota_bytes){given, strlen(given)}, error), error,
                    "ROTA_TOKEN");
    if (!path)
        return ROTA_OK;
    rota_bytes text;
    rota_status status = read_contents(path, &text, error);
    if (status == ROTA_OK)
        status = set_token(self, text, error);
    free((void *)text.data);
    return status ? rota_fail(error, ROTA_INVALID, "%s: %s", path, error->message) : ROTA_OK;
}

static bool is_loopback(const char *host) {
    struct in_addr number;
    if (inet_pton(AF_INET, host, &number) == 1)
        return ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0;
}

static rota_status use_url(address *self, const char *url, rota_error *error) {
    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/')
        length--;
    snprintf(self->place, sizeof self->place, "%s%.*s", strstr(url, "://") ? "" : "http://",
             (int)length, url);
    bool is_http =
        strncasecmp(self->place, "http://", 7) == 0 || strncasecmp(self->place, "https://", 8) == 0;
    CURLU *parts = curl_url();
    char *host = NULL;
    bool is_valid = parts && is_http && length > 0 && !strpbrk(url, "?#") &&
                    curl_url_set(parts, CURLUPART_URL, self->place, 0) == CURLUE_OK &&
                    curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK;
    self->is_direct = is_valid && is_loopback(host);
    curl_free(host);
    curl_url_cleanup(parts);
    if (!is_valid)
        return rota_fail(error, ROTA_INVALID,
                         "a server's URL is like http://localhost:8000, not \"%s\"", url);
    return ROTA_OK;
}

/* On a shared volume anyone could leave one. A server's is in a directory of its own user's. */
static bool has_own_socket(int directory) {
    struct stat outer, inner;
    if (fstat(directory, &outer) != 0 ||
        fstatat(directory, CONTROL_SOCKET, &inner, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    errno = EPERM;
    return inner.st_uid == outer.st_uid;
}

/* By way of /proc, the directory's path may be longer than a socket's can be. */
static rota_status use_directory(address *self, const char *path, rota_error *error) {
    close_address(self);
    snprintf(self->place, sizeof self->place, "%s", path);
    self->is_direct = true;
    self->directory = find_state_directory(path);
    snprintf(self->socket, sizeof self->socket, "/proc/self/fd/%d/" CONTROL_SOCKET,
             self->directory);
    struct sockaddr_un to = {AF_UNIX};
    memcpy(to.sun_path, self->socket, sizeof self->socket);
    int probe = self->directory < 0 || !has_own_socket(self->directory)
                    ? -1
                    : socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool answers =
        probe >= 0 && (connect(probe, (struct sockaddr *)&to, sizeof to) == 0 || errno == EAGAIN);
    if (!answers)
        rota_error_set_errno(error, "no server answers at %s/" CONTROL_SOCKET, path);
    if (probe >= 0)
        close(probe);
    return answers ? ROTA_OK : ROTA_NOT_FOUND;
}

/* As keys, since a killed server leaves its link, and the next may have the same directory. */
static void list_live_directories(json_t *live) {
    char list[PATH_MAX];
    DIR *entries = server_list(list) ? opendir(list) : NULL;
    if (!entries)
        return;
    for (const struct dirent *each; (each = readdir(entries));) {
        char link[PATH_MAX + NAME_MAX + 2];
        char directory[PATH_MAX];
        address tried = {.directory = -1};
        snprintf(link, sizeof link, "%s/%s", list, each->d_name);
        if (strncmp(each->d_name, "server-", 7) == 0 && realpath(link, directory) &&
            use_directory(&tried, directory, &(rota_error){0}) == ROTA_OK)
            json_object_set_new_nocheck(live, directory, json_null());
        close_address(&tried);
    }
    closedir(entries);
}

static rota_status use_only_one(address *self, json_t *live, rota_error *error) {
    if (json_object_size(live) == 0)
        return rota_fail(error, ROTA_NOT_FOUND,
                         "no server is running: start one with `rota serve`, or give --server or "
                         "--state-dir");
    if (json_object_size(live) == 1)
        return use_directory(self, json_object_iter_key(json_object_iter(live)), error);
    rota_error_set(error, ROTA_INVALID, "%zu servers are running: give --state-dir one of",
                   json_object_size(live));
    const char *separator = "";
    for (void *at = json_object_iter(live); at; at = json_object_iter_next(live, at)) {
        rota_error_set(error, ROTA_INVALID, "%s%s %s", error->message, separator,
                       json_object_iter_key(at));
        separator = ",";
    }
    return ROTA_INVALID;
}

static rota_status find_local(address *self, rota_error *error) {
    char usual[PATH_MAX];
    if (default_state_directory(usual, error) == ROTA_OK &&
        use_directory(self, usual, error) == ROTA_OK)
        return ROTA_OK;
    json_t *live = json_object();
    list_live_directories(live);
    rota_status status = use_only_one(self, live, error);
    json_decref(live);
    return status;
}

rota_status find_address(const options *given, address *found, rota_error *error) {
    *found = (address){.directory = -1, .ca_file = own_value(given, "ca-file")};
    const char *url = own_value(given, "server");
    const char *directory = own_value(given, "state-dir");
    const char *usual_url = getenv("ROTA_SERVER");
    if (url && directory)
        return rota_fail(error, ROTA_INVALID, "give --server or --state-dir, not both");
    if (!url && !directory && usual_url && *usual_url)
        url = usual_url;
    if (!url)
        return directory ? use_directory(found, directory, error) : find_local(found, error);
    ROTA_TRY(use_url(found, url, error));
    return choose_token(found, own_value(given, "token-file"), error);
}

void close_address(address *self) {
    if (self->directory >= 0)
        close(self->directory);
    self->directory = -1;
}
