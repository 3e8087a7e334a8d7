#include "fleet/registry/etcd_settings.h"

#include "base/error.h"
#include "formats/contents.h"

#include <curl/curl.h>
#include <string.h>

#define MAX_PASSWORD_BYTES 4096

static bool has_part(CURLU *url, CURLUPart which) {
    char *text = NULL;
    bool has = curl_url_get(url, which, &text, 0) == CURLUE_OK && strcmp(text, "/") != 0;
    curl_free(text);
    return has;
}

static bool spell_endpoint(const char *typed, char spelled[MAX_ENDPOINT_BYTES]) {
    CURLU *url = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool is_good = url && curl_url_set(url, CURLUPART_URL, typed, 0) == CURLUE_OK &&
                   curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                   curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                   (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
                   !has_part(url, CURLUPART_USER) && !has_part(url, CURLUPART_PATH) &&
                   !has_part(url, CURLUPART_QUERY) && !has_part(url, CURLUPART_FRAGMENT);
    if (is_good) {
        curl_url_get(url, CURLUPART_PORT, &port, 0);
        is_good = snprintf(spelled, MAX_ENDPOINT_BYTES, "%s://%s:%s", scheme, host,
                           port ? port : "2379") < MAX_ENDPOINT_BYTES;
    }
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(url);
    return is_good;
}

static rota_status add_endpoint(etcd_settings *self, const char *text, size_t length,
                                rota_error *error) {
    if (self->endpoint_count == MAX_ENDPOINTS)
        return rota_fail(error, ROTA_LIMIT, "etcd may have at most %d endpoints", MAX_ENDPOINTS);
    if (memchr(text, '@', length))
        return rota_fail(error, ROTA_INVALID,
                         "an endpoint of etcd cannot hold a user: give a user and a password file");
    bool has_certificates = self->ca_file || self->cert_file;
    const char *scheme = memmem(text, length, "://", 3) ? ""
                         : has_certificates             ? "https://"
                                                        : "http://";
    char typed[MAX_ENDPOINT_BYTES];
    char *spelled = self->endpoints[self->endpoint_count++];
    if (snprintf(typed, sizeof typed, "%s%.*s", scheme, (int)length, text) >= MAX_ENDPOINT_BYTES ||
        !spell_endpoint(typed, spelled))
        return rota_fail(error, ROTA_INVALID,
                         "\"%.*s\" cannot be an endpoint of etcd: write HOST:PORT, "
                         "http://HOST:PORT or https://HOST:PORT",
                         length < 100 ? (int)length : 100, text);
    if (has_certificates && strncmp(spelled, "https:", 6) != 0)
        return rota_fail(error, ROTA_INVALID,
                         "%s would not use the certificates given for etcd: write https://",
                         spelled);
    return ROTA_OK;
}

static rota_status read_endpoints(etcd_settings *self, const char *list, rota_error *error) {
    static const char between[] = ", \t\r\n";
    for (list += strspn(list, between); *list; list += strspn(list, between)) {
        size_t length = strcspn(list, between);
        ROTA_TRY(add_endpoint(self, list, length, error));
        list += length;
    }
    if (self->endpoint_count == 0)
        return rota_fail(error, ROTA_INVALID, "etcd needs an endpoint, such as localhost:2379");
    return ROTA_OK;
}

static rota_status check_pem(const char *path, const char *what, const char *mark,
                             rota_error *error) {
    if (!path)
        return ROTA_OK;
    rota_bytes text;
    ROTA_TRY_IN(read_contents(path, &text, error), error, "the %s for etcd, %s", what, path);
    bool has_mark = memmem(text.data, text.size, mark, strlen(mark)) != NULL;
    free((void *)text.data);
    if (!has_mark)
        return rota_fail(error, ROTA_INVALID, "%s holds no %s in PEM form", path, what);
    return ROTA_OK;
}

static rota_status read_login(const etcd_options *options, char **login, rota_error *error) {
    rota_bytes file;
    ROTA_TRY_IN(read_contents(options->password_file, &file, error), error,
                "the password for etcd, %s", options->password_file);
    rota_bytes line = file;
    if (starts_with(line, "\xEF\xBB\xBF"))
        line = (rota_bytes){line.data + 3, line.size - 3};
    while (line.size > 0 && (line.data[line.size - 1] == '\n' || line.data[line.size - 1] == '\r'))
        line.size--;
    if (line.size > 0 && line.size <= MAX_PASSWORD_BYTES && !memchr(line.data, '\n', line.size)) {
        json_t *body =
            json_pack("{ssss%}", "name", options->user, "password", line.data, line.size);
        *login = json_dumps(body, JSON_COMPACT);
        json_decref(body);
    }
    free((void *)file.data);
    if (!*login)
        return rota_fail(error, ROTA_INVALID,
                         "%s must hold the password for etcd: one line of 1 to %d bytes in UTF-8",
                         options->password_file, MAX_PASSWORD_BYTES);
    return ROTA_OK;
}

rota_status read_etcd_settings(const etcd_options *options, etcd_settings *self,
                               rota_error *error) {
    if (!options->user != !options->password_file)
        return rota_fail(error, ROTA_INVALID,
                         "etcd needs both a user and a password file, or neither");
    if (options->key_file && !options->cert_file)
        return rota_fail(error, ROTA_INVALID, "the private key for etcd needs its certificate");
    self->ca_file = options->ca_file;
    self->cert_file = options->cert_file;
    self->key_file = options->key_file ? options->key_file : options->cert_file;
    ROTA_TRY(read_endpoints(self, options->endpoints ? options->endpoints : "", error));
    ROTA_TRY(check_pem(self->ca_file, "CA certificate", "CERTIFICATE-----", error));
    ROTA_TRY(check_pem(self->cert_file, "client certificate", "CERTIFICATE-----", error));
    ROTA_TRY(check_pem(self->key_file, "private key", "PRIVATE KEY-----", error));
    return options->user ? read_login(options, &self->login, error) : ROTA_OK;
}
