/* How many of a journal's transactions are known to be synced, kept outside its log. SQLite takes
 * damage in a log for a write that a kill cut short, and silently drops all that follows it.
 *
 * The count is written after each sync, and is never synced itself. So it may be too low, which is
 * harmless, and is never too high. One thread at a time. */
#ifndef ROTA_STORE_SYNCED_H
#define ROTA_STORE_SYNCED_H

#include "store/store.h"

/* Set the first field to -1, and the others as they say. */
typedef struct synced_count {
    int fd;
    const store *store;
    const char *id; /* the journal's */
} synced_count;

/* 0 if the file is missing or damaged, as after a power cut it may be. */
uint64_t read_synced_count(const synced_count *self);

/* A failure only leaves the count too low. */
void write_synced_count(synced_count *self, uint64_t count);

/* The file stays while there is a log for it to guard. */
void close_synced_count(synced_count *self, bool has_log);

#endif
