/* Threads for work that would hold up the event loop, such as parsing a large body. Items are their
 * senders' memory, as in an inbox. */
#ifndef ROTA_THREADS_WORK_QUEUE_H
#define ROTA_THREADS_WORK_QUEUE_H

#include "base/memory.h"
#include "threads/inbox.h"

#include <event2/event.h>

#define MAX_WORK_THREADS 16

/* From this size, a body or a reply costs more to convert than to hand to another thread. */
#define LARGE_WORK_BYTES ((size_t)64 << 10)

typedef struct work_queue work_queue;

typedef struct work_item {
    inbox_item item;
    work_queue *queue;
    size_t bytes;
    void (*work)(struct work_item *self);
    void (*after)(struct work_item *self);
} work_item;

/* The caller owns `*queue`, and closes it even after a failure. */
rota_status work_queue_open(struct event_base *base, work_queue **queue, rota_error *error);

/* For the loop's thread, once the loop has ended. The first waits until every `after` has run, and
 * the second does that too. Null is ignored. */
void work_queue_finish(work_queue *self);
void work_queue_close(work_queue *self);

/* On the loop. `work` runs on another thread, and then `after` on the loop, never before this
 * returns. Items end in any order: `bytes` says how long this one is, so that the longest leave a
 * thread for the others. */
void work_queue_post(work_queue *self, work_item *item, size_t bytes, void (*work)(work_item *),
                     void (*after)(work_item *));

/* These are for the loop, which the return of much memory to the system would hold up. */

void work_queue_free(work_queue *self, void *block, size_t size); /* `self` may be null */
void work_queue_free_arena(work_queue *self, rota_arena *arena, size_t size);
void work_queue_trim(work_queue *self); /* as malloc_trim */

#endif
