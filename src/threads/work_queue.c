#include "threads/work_queue.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/wait.h"

#include <rota/cpus.h>

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    LONG_ITEM_BYTES = 1 << 20,
    NICENESS = 5 /* so that the loop and the workers take a CPU from these threads at once */
};

STAILQ_HEAD(item_list, inbox_item);

struct work_queue {
    inbox done;
    struct event *event;
    size_t unfinished; /* the loop's own count */
    work_item trim;
    bool is_trimming;
    pthread_t threads[MAX_WORK_THREADS];
    size_t thread_count;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_news;
    struct item_list short_items, long_items;
    size_t long_places; /* how many more long items may run now */
    bool takes_long;    /* next, if both kinds wait */
    bool is_closing;
};

static work_item *item_of(inbox_item *base) {
    return ROTA_CONTAINER(base, work_item, item);
}

/* The two kinds take turns, so that neither starves. */
static work_item *take(work_queue *self) {
    bool has_long = self->long_places > 0 && !STAILQ_EMPTY(&self->long_items);
    bool is_long = has_long && (self->takes_long || STAILQ_EMPTY(&self->short_items));
    struct item_list *list = is_long ? &self->long_items : &self->short_items;
    inbox_item *first = STAILQ_FIRST(list);
    if (!first)
        return NULL;
    STAILQ_REMOVE_HEAD(list, link);
    self->long_places -= is_long;
    self->takes_long = !is_long;
    return item_of(first);
}

static void finish(inbox_item *base) {
    work_item *item = item_of(base);
    item->queue->unfinished--;
    item->after(item);
}

static void *serve(void *argument) {
    work_queue *self = argument;
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS); /* of this thread */
    pthread_mutex_lock(&self->lock);
    for (work_item *item; (item = take(self)) || !self->is_closing;) {
        if (!item) {
            pthread_cond_wait(&self->has_news, &self->lock);
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        bool is_long = item->bytes >= LONG_ITEM_BYTES, has_after = item->after;
        item->work(item);
        if (has_after)
            inbox_post(&self->done, &item->item, finish);
        pthread_mutex_lock(&self->lock);
        self->long_places += is_long;
        if (is_long && !STAILQ_EMPTY(&self->long_items))
            pthread_cond_signal(&self->has_news);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

void work_queue_post(work_queue *self, work_item *item, size_t bytes, void (*work)(work_item *),
                     void (*after)(work_item *)) {
    *item = (work_item){.queue = self, bytes, work, after};
    self->unfinished += after != NULL;
    struct item_list *list = bytes >= LONG_ITEM_BYTES ? &self->long_items : &self->short_items;
    pthread_mutex_lock(&self->lock);
    STAILQ_INSERT_TAIL(list, &item->item, link);
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->has_news);
}

static void free_item(work_item *item) {
    free(item);
}

/* The block is its own item. It counts as short, so that memory never waits behind a parse. */
void work_queue_free(work_queue *self, void *block, size_t size) {
    if (self && size >= LONG_ITEM_BYTES)
        work_queue_post(self, block, 0, free_item, NULL);
    else
        free(block);
}

typedef struct arena_item {
    work_item item;
    rota_arena arena;
} arena_item;

static void free_arena(work_item *item) {
    rota_arena arena = ROTA_CONTAINER(item, arena_item, item)->arena;
    rota_arena_free(&arena);
}

void work_queue_free_arena(work_queue *self, rota_arena *arena, size_t size) {
    arena_item *last = size >= LONG_ITEM_BYTES ? rota_arena_alloc(arena, 1, sizeof *last) : NULL;
    if (!last) {
        rota_arena_free(arena);
        return;
    }
    last->arena = *arena;
    *arena = (rota_arena){0};
    work_queue_post(self, &last->item, 0, free_arena, NULL);
}

static void trim(work_item *item) {
    (void)item;
    malloc_trim(0);
}

static void after_trim(work_item *item) {
    item->queue->is_trimming = false;
}

void work_queue_trim(work_queue *self) {
    if (!self->is_trimming)
        work_queue_post(self, &self->trim, 0, trim, after_trim);
    self->is_trimming = true;
}

static void run_done(evutil_socket_t fd, short what, void *done) {
    (void)fd;
    (void)what;
    inbox_run(done);
}

rota_status work_queue_open(struct event_base *base, work_queue **queue, rota_error *error) {
    work_queue *self = *queue = malloc(sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    /* Long items leave one CPU to the loop, and one thread to the short ones. */
    size_t places = rota_min(rota_max(rota_cpu_count(), 2), MAX_WORK_THREADS) - 1;
    *self = (work_queue){.lock = PTHREAD_MUTEX_INITIALIZER,
                         .has_news = PTHREAD_COND_INITIALIZER,
                         .long_places = places};
    STAILQ_INIT(&self->short_items);
    STAILQ_INIT(&self->long_items);
    ROTA_TRY(inbox_open(&self->done, error));
    self->event = event_new(base, self->done.bell, EV_READ | EV_PERSIST, run_done, &self->done);
    if (!self->event || event_add(self->event, NULL) != 0)
        return rota_fail_errno(error, "cannot start the server");
    for (; self->thread_count <= places; self->thread_count++)
        ROTA_TRY(
            rota_thread_start(&self->threads[self->thread_count], "rota-work", serve, self, error));
    return ROTA_OK;
}

void work_queue_finish(work_queue *self) {
    while (self && self->unfinished > 0) {
        rota_await_readable(self->done.bell, ROTA_NO_DEADLINE);
        inbox_run(&self->done);
    }
}

void work_queue_close(work_queue *self) {
    if (!self)
        return;
    work_queue_finish(self);
    pthread_mutex_lock(&self->lock);
    self->is_closing = true;
    pthread_mutex_unlock(&self->lock);
    pthread_cond_broadcast(&self->has_news);
    for (size_t i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    if (self->event)
        event_free(self->event);
    inbox_close(&self->done);
    free(self);
}
