#include "cli/server/download.h"

#include "base/stream.h"
#include "cli/server/display.h"
#include "program/file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void put_reply(const client *server, FILE *stream) {
    if (server->json) {
        print_json(stream, server->json, JSON_COMPACT);
        fputc('\n', stream);
    } else {
        fwrite(server->reply.data, 1, server->reply.size, stream);
    }
}

static rota_status write_to_stream(const client *server, const char *path, rota_error *error) {
    FILE *stream = fopen(path, "we");
    if (!stream)
        return rota_fail_errno(error, "cannot write %s", path);
    put_reply(server, stream);
    bool has_failed = ferror(stream);
    if (fclose(stream) != 0 || has_failed)
        return rota_fail_errno(error, "cannot write %s", path);
    return ROTA_OK;
}

/* A file is replaced in one step, so that a failed save leaves the last one whole. */
static rota_status write_reply(const client *server, const char *path, rota_error *error) {
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return write_to_stream(server, path, error);
    if (!server->json)
        return rota_file_replace(path, server->reply, error);
    char *text = NULL;
    size_t size = 0;
    FILE *stream = rota_open_memory_stream(&text, &size);
    if (stream)
        put_reply(server, stream);
    rota_status status = !stream || (ferror(stream) | fclose(stream))
                             ? rota_fail_memory(error)
                             : rota_file_replace(path, (rota_bytes){text, size}, error);
    free(text);
    return status;
}

exit_code download(client *server, const client_request *request, const char *path) {
    exit_code code = ask_server(server, request, EXIT_FAILED);
    if (code != EXIT_DONE)
        return code;
    rota_error error;
    if (strcmp(path, "-") == 0)
        put_reply(server, stdout);
    else if (write_reply(server, path, &error) != ROTA_OK)
        return report(EXIT_FAILED, &error);
    return EXIT_DONE;
}
