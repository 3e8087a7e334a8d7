/* The server's log, on standard error. Any thread. */
#ifndef ROTA_SERVICE_LOG_H
#define ROTA_SERVICE_LOG_H

#include <stdbool.h>

/* One line. `program` and `text` may be null. It waits for a reader that is behind. */
void log_event(const char *event, const char *program, const char *text);

typedef struct log_field {
    const char *key, *text; /* it is left out if the text is null or empty */
} log_field;

/* For a line that a client can cause. If the reader is behind, this writes nothing and returns
 * false, which leaves the room to other events. A null key ends the fields. */
bool log_if_room(const char *event, const log_field *fields);

#endif
