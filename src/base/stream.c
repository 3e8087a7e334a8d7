#include "base/stream.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

typedef struct gathering {
    char **data;
    size_t *size, room;
    bool is_short;
} gathering;

static ssize_t gather(void *cookie, const char *bytes, size_t count) {
    gathering *self = cookie;
    size_t needed = *self->size + count + 1;
    if (!self->is_short && needed > self->room) {
        self->room = rota_max(needed, 2 * self->room);
        char *grown = realloc(*self->data, self->room);
        self->is_short = !grown;
        *self->data = grown ? grown : *self->data;
    }
    if (self->is_short)
        return 0;
    memcpy(*self->data + *self->size, bytes, count);
    *self->size += count;
    (*self->data)[*self->size] = '\0';
    return (ssize_t)count;
}

static int tell(void *cookie, off64_t *offset, int whence) {
    const gathering *self = cookie;
    if (whence != SEEK_CUR || *offset != 0)
        return -1;
    *offset = (off64_t)*self->size;
    return 0;
}

static int finish(void *cookie) {
    gathering *self = cookie;
    gather(self, "", 0);
    int outcome = self->is_short ? EOF : 0;
    if (self->is_short) {
        free(*self->data);
        *self->data = NULL;
        *self->size = 0;
    }
    free(self);
    return outcome;
}

FILE *rota_open_memory_stream(char **data, size_t *size) {
    *data = NULL;
    *size = 0;
    gathering *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (gathering){data, size};
    FILE *stream = fopencookie(self, "w", (cookie_io_functions_t){NULL, gather, tell, finish});
    if (!stream)
        free(self);
    return stream;
}
