#include "cli/server/client.h"

#include "base/json.h"
#include "base/stream.h"
#include "cli/server/display.h"
#include "formats/contents.h"
#include "formats/reserve.h"
#include "store/store.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    CONNECT_SECONDS = 10,
    OK = 200,
    BAD_REQUEST = 400,
    UNAUTHORIZED = 401,
    NOT_FOUND = 404,
    TOO_LARGE = 413
};

const own_option client_options[] = {ADDRESS_OPTIONS, {0}};

static void forget_reply(client *self) {
    free((void *)self->reply.data);
    json_decref(self->json);
    self->reply = (rota_bytes){0};
    self->json = NULL;
    self->http_status = 0;
}

static void put_escaped(FILE *stream, char before, const char *text) {
    fputc(before, stream);
    for (; *text; text++)
        fprintf(stream, isalnum((unsigned char)*text) || strchr("-._~", *text) ? "%c" : "%%%02X",
                (unsigned char)*text);
}

static bool set_url(const client *self, const client_request *asked) {
    char *url = NULL;
    size_t size;
    FILE *stream = rota_open_memory_stream(&url, &size);
    if (!stream)
        return false;
    fprintf(stream, "%s/%s", *self->address.socket ? "http://localhost" : self->address.place,
            asked->collection);
    if (asked->name)
        put_escaped(stream, '/', asked->name);
    if (asked->action)
        put_escaped(stream, '/', asked->action);
    char separator = '?';
    const char *key;
    json_t *value;
    json_object_foreach(asked->query, key, value) {
        put_escaped(stream, separator, key);
        put_escaped(stream, '=', json_string_value(value));
        separator = '&';
    }
    bool is_set = fclose(stream) == 0 && curl_easy_setopt(self->curl, CURLOPT_URL, url) == CURLE_OK;
    free(url);
    return is_set;
}

static void set_destination(CURL *curl, const address *to) {
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    if (to->is_direct)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (*to->socket)
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, to->socket);
    if (to->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, to->ca_file);
    if (*to->token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, to->token);
    }
}

static rota_status transfer(client *self, const client_request *asked, FILE *reply,
                            rota_error *error) {
    CURL *curl = self->curl;
    if (!set_url(self, asked))
        return rota_fail_memory(error);
    char cause[CURL_ERROR_SIZE] = "";
    struct curl_slist more = {(char *)asked->header};
    struct curl_slist headers = {(char *)"Content-Type: application/octet-stream",
                                 asked->header ? &more : NULL};
    set_destination(curl, &self->address);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, asked->timeout_ms);
    if (strcmp(asked->method, "GET") != 0) {
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, asked->method);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, &headers);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)asked->body.size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, asked->body.size ? asked->body.data : "");
    }
    CURLcode outcome = curl_easy_perform(curl);
    if (outcome == CURLE_OK)
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &self->http_status);
    curl_easy_reset(curl); /* the connection stays open */
    if (outcome == CURLE_OK)
        return ROTA_OK;
    /* For a socket, curl's own account names a port that was never tried. */
    return rota_fail(error, ROTA_SYSTEM, "no answer from the server at %s: %s", self->address.place,
                     *cause && !*self->address.socket ? cause : curl_easy_strerror(outcome));
}

static rota_status explain_refusal(const client *self, rota_error *error) {
    const char *cause = json_string_value(json_object_get(self->json, "error"));
    if (self->http_status == UNAUTHORIZED)
        return rota_fail(error, ROTA_FAILED, "%s",
                         *self->address.token
                             ? "the server does not accept this token"
                             : "the server needs its token: give --token-file, or set ROTA_TOKEN");
    if (cause)
        return rota_fail(error, ROTA_FAILED, "%s", cause);
    if (self->http_status == TOO_LARGE)
        return rota_fail(error, ROTA_LIMIT, "the request is past the server's --max-body");
    return rota_fail(error, ROTA_FAILED, "%s answered with the HTTP status %ld",
                     self->address.place, self->http_status);
}

rota_status send_request(client *self, const client_request *asked, rota_error *error) {
    forget_reply(self);
    FILE *reply = rota_open_memory_stream((char **)&self->reply.data, &self->reply.size);
    if (!reply)
        return rota_fail_memory(error);
    rota_status status = transfer(self, asked, reply, error);
    if (fclose(reply) != 0)
        return rota_fail_memory(error);
    ROTA_TRY(status);
    if ((!asked->gives_bytes || self->http_status != OK) &&
        rota_json_parse(self->reply.data, self->reply.size, 0, &self->json, NULL) == ROTA_NO_MEMORY)
        return rota_fail_memory(error);
    if (self->http_status != OK)
        return explain_refusal(self, error);
    if (!asked->gives_bytes && !json_is_object(self->json))
        return rota_fail(error, ROTA_FAILED, "%s does not answer as a Rota server does",
                         self->address.place);
    return ROTA_OK;
}

/* What the server refuses in such a request is the session or the piece that it names. */
static bool names_part_of_state(const client_request *asked) {
    return json_object_get(asked->query, "session") || json_object_get(asked->query, "name");
}

exit_code ask_server(client *self, const client_request *asked, exit_code if_refused) {
    rota_error error;
    if (asked->name && check_program_name(asked->name, &error) != ROTA_OK)
        return report(EXIT_USAGE, &error);
    if (send_request(self, asked, &error) == ROTA_OK)
        return EXIT_DONE;
    if (names_part_of_state(asked))
        if_refused = EXIT_BAD_INPUT;
    return report_foreign(self->http_status == BAD_REQUEST ? if_refused
                          : self->http_status == NOT_FOUND ? EXIT_BAD_PROGRAM
                                                           : EXIT_FAILED,
                          &error);
}

rota_status fetch_programs(client *self, long timeout_ms, rota_error *error) {
    ROTA_TRY(send_request(self, &(client_request){"GET", "rota/programs", .timeout_ms = timeout_ms},
                          error));
    if (!json_is_array(json_object_get(self->json, "programs")))
        return rota_fail(error, ROTA_FAILED, "%s does not answer as a Rota server does",
                         self->address.place);
    return ROTA_OK;
}

exit_code with_client(const options *given, exit_code (*use)(client *self, const options *given)) {
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return report(EXIT_FAILED, &(rota_error){ROTA_SYSTEM, "libcurl cannot start"});
    client self = {.curl = curl_easy_init()};
    rota_error error;
    rota_status status = find_address(given, &self.address, &error);
    if (!self.curl)
        status = rota_fail_memory(&error);
    exit_code code = status == ROTA_OK
                         ? use(&self, given)
                         : report(status == ROTA_INVALID ? EXIT_USAGE : EXIT_FAILED, &error);
    forget_reply(&self);
    close_address(&self.address);
    curl_easy_cleanup(self.curl);
    curl_global_cleanup();
    return code;
}
