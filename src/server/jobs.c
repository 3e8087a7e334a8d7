#include "server/jobs.h"

#include "base/thread.h"
#include "base/wait.h"

#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct jobs {
    server *server;
    STAILQ_HEAD(, job) waiting; /* the first is running */
    size_t count;

    pthread_t thread;
    bool has_thread;
    job *current; /* null tells the thread to end */
    sem_t has_job, is_answered;

    int bell;
    struct event *event;
    void (*_Atomic function)(void *);
    void *argument;
} jobs;

void on_loop(server *self, void (*function)(void *), void *argument) {
    self->jobs->argument = argument;
    self->jobs->function = function;
    eventfd_write(self->jobs->bell, 1);
    rota_await_semaphore(&self->jobs->is_answered);
}

static void answer_bell(evutil_socket_t fd, short events, void *argument) {
    (void)events;
    jobs *self = argument;
    eventfd_read(fd, &(eventfd_t){0});
    void (*function)(void *) = atomic_exchange(&self->function, NULL);
    if (!function)
        return;
    function(self->argument);
    sem_post(&self->is_answered);
}

static void release(job *done) {
    json_decref(done->settings);
    free(done->owned);
    rota_pages_unmap(&done->snapshot);
}

static void begin_first(jobs *self) {
    self->current = STAILQ_FIRST(&self->waiting);
    sem_post(&self->has_job);
}

static void finish(void *argument) {
    jobs *self = argument;
    job *done = STAILQ_FIRST(&self->waiting);
    done->finish(done);
    STAILQ_REMOVE_HEAD(&self->waiting, link);
    release(done);
    free(done);
    if (--self->count > 0)
        begin_first(self);
}

static void *work(void *argument) {
    jobs *self = argument;
    for (rota_await_semaphore(&self->has_job); self->current;
         rota_await_semaphore(&self->has_job)) {
        job *current = self->current;
        current->outcome.status = current->work(current, &current->outcome);
        on_loop(self->server, finish, self);
    }
    return NULL;
}

rota_status queue_job(server *owner, job wanted, rota_error *error) {
    jobs *self = owner->jobs;
    /* The server's own jobs are few, and must get in. */
    if (wanted.request && self->count >= MAX_JOBS) {
        release(&wanted);
        return rota_fail(error, ROTA_FULL, "%d control actions are waiting already", MAX_JOBS);
    }
    job *queued = sure_malloc(sizeof *queued);
    *queued = wanted;
    queued->server = owner;
    STAILQ_INSERT_TAIL(&self->waiting, queued, link);
    if (self->count++ == 0)
        begin_first(self);
    return ROTA_OK;
}

rota_status start_jobs(server *owner, rota_error *error) {
    jobs *self = owner->jobs = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->server = owner;
    STAILQ_INIT(&self->waiting);
    sem_init(&self->has_job, 0, 0);
    sem_init(&self->is_answered, 0, 0);
    if ((self->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        !(self->event =
              event_new(owner->base, self->bell, EV_READ | EV_PERSIST, answer_bell, self)) ||
        event_add(self->event, NULL) != 0)
        return rota_fail_errno(error, "cannot start the server");
    ROTA_TRY(rota_thread_start(&self->thread, "rota-control", work, self, error));
    self->has_thread = true;
    return ROTA_OK;
}

void end_jobs(server *owner) {
    jobs *self = owner->jobs;
    if (!self)
        return;
    if (self->has_thread) {
        self->current = NULL;
        sem_post(&self->has_job);
        pthread_join(self->thread, NULL);
    }
    if (self->event)
        event_free(self->event);
    if (self->bell >= 0)
        close(self->bell);
    free(self);
}
