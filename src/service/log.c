/* Lines such as: 2026-01-02T03:04:05.678Z crashed program="mlp" text="the worker died of SIGSEGV"
 */
#include "service/log.h"

#include "formats/contents.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

static void add_field(const log_field *field) {
    if (!field->text || !*field->text)
        return;
    json_t *quoted = json_text(field->text);
    fprintf(stderr, " %s=", field->key);
    json_dumpf(quoted, stderr, JSON_ENCODE_ANY);
    json_decref(quoted);
}

/* With the stream locked. */
static void write_line(const char *event, const log_field *fields) {
    struct timespec now;
    struct tm parts;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    fprintf(stderr, "%s.%03ldZ %s", date, now.tv_nsec / 1000000, event);
    for (; fields->key; fields++)
        add_field(fields);
    fputc('\n', stderr);
}

void log_event(const char *event, const char *program, const char *text) {
    flockfile(stderr);
    write_line(event, (log_field[]){{"program", program}, {"text", text}, {0}});
    funlockfile(stderr);
}

/* A socket stops being writable well before it is full, but a pipe does not. */
static bool has_room(void) {
    int pipe_size = fcntl(STDERR_FILENO, F_GETPIPE_SZ), unread;
    if (pipe_size > 0 && ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > pipe_size / 8)
        return false;
    struct pollfd polled = {STDERR_FILENO, POLLOUT};
    return poll(&polled, 1, 0) == 1 && polled.revents == POLLOUT;
}

bool log_if_room(const char *event, const log_field *fields) {
    if (ftrylockfile(stderr) != 0)
        return false;
    bool has = has_room();
    if (has)
        write_line(event, fields);
    funlockfile(stderr);
    return has;
}
