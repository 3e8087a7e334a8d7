/* A log of what "update" steps have overwritten, so that a failed call can be undone without a
 * copy of a whole cache.
 *
 * A state is cut into chunks, and each is logged before its first write. So no loop can fill the
 * log, and a call touches only as much of it as it writes. One thread at a time. */
#ifndef ROTA_PROGRAM_UNDO_H
#define ROTA_PROGRAM_UNDO_H

#include <stddef.h>
#include <stdint.h>

typedef struct rota_undo {
    char **states; /* one for each row; the caller sets those of a run before it starts */
    size_t state_size;
    uint8_t *is_logged; /* a bit for each chunk of each row */
    struct rota_undo_record *records;
    size_t count;
} rota_undo;

/* The bytes that a log needs for that many states at once. */
size_t rota_undo_size(size_t state_size, size_t rows);

/* An empty log in that much memory, which is zeros and aligned. The caller keeps the memory. */
rota_undo rota_undo_over(char *memory, size_t state_size, size_t rows);

/* Before a write of `size` bytes, at least one, at `data` in the row's state. */
void rota_undo_note(rota_undo *undo, size_t row, const char *data, size_t size);

/* Both empty the log. The first puts the states back, and with them any bytes that share a chunk
 * with what was noted, as those were at that moment. */
void rota_undo_restore(rota_undo *undo);
void rota_undo_forget(rota_undo *undo);

#endif
