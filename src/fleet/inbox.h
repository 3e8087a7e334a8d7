/* Work for another thread, which waits on a descriptor. Letters are their senders' memory, so
 * posting cannot fail, and whoever makes letters bounds their number. */
#ifndef ROTA_FLEET_INBOX_H
#define ROTA_FLEET_INBOX_H

#include <rota/base.h>

#include <pthread.h>
#include <sys/queue.h>

typedef struct letter {
    STAILQ_ENTRY(letter) link;
    void (*open)(struct letter *self); /* it may free the letter, or post it again */
} letter;

typedef struct inbox {
    int bell; /* an eventfd */
    pthread_mutex_t lock;
    STAILQ_HEAD(, letter) letters;
} inbox;

/* Close it even after a failure. */
rota_status open_inbox(inbox *self, rota_error *error);
void close_inbox(inbox *self);

/* Any thread. */
void post_letter(inbox *self, letter *posted, void (*open)(letter *));

/* Has the box's thread run `function`, and waits for that. Any other thread. */
void post_and_wait(inbox *self, void (*function)(void *), void *argument);

/* Opens those that have come, in order. For the box's own thread. */
void open_letters(inbox *self);

#endif
