#include "fleet/inbox.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/wait.h"

#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

rota_status open_inbox(inbox *self, rota_error *error) {
    pthread_mutex_init(&self->lock, NULL);
    STAILQ_INIT(&self->letters);
    self->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return self->bell < 0 ? rota_fail_errno(error, "cannot make an eventfd") : ROTA_OK;
}

void close_inbox(inbox *self) {
    if (self->bell >= 0)
        close(self->bell);
    self->bell = -1;
}

void post_letter(inbox *self, letter *posted, void (*open)(letter *)) {
    posted->open = open;
    pthread_mutex_lock(&self->lock);
    /* Under the lock, since the box may be closed as soon as this letter has been opened. */
    if (STAILQ_EMPTY(&self->letters))
        eventfd_write(self->bell, 1);
    STAILQ_INSERT_TAIL(&self->letters, posted, link);
    pthread_mutex_unlock(&self->lock);
}

typedef struct errand {
    letter letter;
    void (*function)(void *);
    void *argument;
    sem_t is_done;
} errand;

static void run_errand(letter *opened) {
    errand *self = ROTA_CONTAINER(opened, errand, letter);
    self->function(self->argument);
    sem_post(&self->is_done);
}

void post_and_wait(inbox *self, void (*function)(void *), void *argument) {
    errand sent = {.function = function, .argument = argument};
    sem_init(&sent.is_done, 0, 0);
    post_letter(self, &sent.letter, run_errand);
    rota_await_semaphore(&sent.is_done);
    sem_destroy(&sent.is_done);
}

void open_letters(inbox *self) {
    eventfd_read(self->bell, &(eventfd_t){0});
    pthread_mutex_lock(&self->lock);
    letter *each = STAILQ_FIRST(&self->letters);
    STAILQ_INIT(&self->letters);
    pthread_mutex_unlock(&self->lock);
    for (letter *next; each; each = next) {
        next = STAILQ_NEXT(each, link);
        each->open(each);
    }
}
